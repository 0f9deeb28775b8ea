//! A job from two servers' URLs, for `tailrace init`.

mod draft;
mod endpoint;
mod iceberg;
mod parts;
mod product;
#[cfg(test)]
mod tests;

pub use self::{
    draft::{Draft, Texts},
    endpoint::{Endpoint, TlsWish},
    product::Product,
};
