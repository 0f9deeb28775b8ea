//! The `CdcJob` API: its types, their validation, and what the operator and the workers tell each
//! other.
//!
//! The YAML is the contract. These Rust items serve Tailrace's own programs and are not published.

pub mod assignment;
pub mod budget;
mod checkpoint;
pub mod document;
mod duration;
pub mod endpoint;
pub mod events;
pub mod health;
pub mod iceberg;
mod invalid;
pub mod json_schema;
pub mod manifest;
pub mod message;
pub mod mongodb;
mod mysql;
pub mod name_regex;
pub mod operation;
pub mod partitioning;
pub mod pods;
mod postgres;
pub mod reason;
mod regex_size;
mod secret;
pub mod selection;
mod sink;
mod source;
pub mod spec;
mod startup;
pub mod status;
pub mod stores;
mod tls;
mod validation;
pub mod yaml;

pub use duration::GoDuration;
pub use invalid::Invalid;
pub use spec::CdcJob;
pub use validation::{MAX_RULES, MAX_TEMPLATE_DEPTH, MAX_TEMPLATE_VALUES, is_object_name};
