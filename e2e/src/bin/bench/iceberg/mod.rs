//! The Iceberg sink, on a folder with no catalog.

pub mod reads;
mod warehouse;
pub mod writes;
