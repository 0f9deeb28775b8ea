//! A job's checkpoints in the object store, which also decides who the coordinator is.

mod documents;
mod failure;
mod manifests;
mod objects;
mod old_lags;
mod pages;
mod series;

pub use self::{
    objects::Store,
    old_lags::Undated,
    series::{Series, load_state},
};
