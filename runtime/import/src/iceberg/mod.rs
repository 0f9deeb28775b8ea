//! An Iceberg sink. The peers all use Iceberg's Java library, and so share its properties.

mod catalog;
mod sink;
mod tables;

pub use self::{
    catalog::read_catalog,
    sink::{Bucket, Catalog, Iceberg},
    tables::{every_table, read_format_version, read_partitioning, read_properties, settle_policy},
};
