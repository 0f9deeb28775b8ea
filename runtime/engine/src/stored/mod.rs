//! The stored formats of checkpoints, paused rows and ledger entries.
//!
//! Each has structs of its own here, so renaming a type or a field elsewhere changes no byte. What
//! a release stored must open whole in every later one: a field is never renamed or removed, and a
//! new one needs a default. A field has a default only if an earlier version may lack it.

pub mod checkpoint;
mod definitions;
pub mod entry;
mod format;
pub mod object;
pub mod paths;
mod position;
pub mod rows;
pub mod staged;
mod steps;
mod targets;

#[cfg(test)]
mod damage_tests;
#[cfg(test)]
mod tests;

pub use self::{format::Format, position::stop_text};
