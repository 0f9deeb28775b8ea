//! Jobs in a cluster. All goes through kubectl, so every way of logging in to a cluster works, and
//! the user's own RBAC decides what they may do.

mod edit;
mod exec;
mod job;
mod kubectl;
mod outcome;
mod temporary_pod;

pub use self::{
    edit::{Request, submit},
    exec::ask,
    job::ClusterJob,
    kubectl::Kubectl,
    outcome::await_outcome,
};
