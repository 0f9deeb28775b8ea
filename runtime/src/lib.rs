//! Tailrace's worker and command line, and [`Changes`], which gives a program a job's changes as a
//! stream.

mod changes;
mod command;
mod connectors;
mod credentials;
mod exchange;
mod local;

pub use changes::{Changes, Error, Event};
pub use command::main;
