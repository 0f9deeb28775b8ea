//! The policy that the SQL sinks share: how a job is fenced, which statement each change gets, and
//! when DDL counts as applied. A connector supplies only its dialect's SQL, as a [`Session`] and
//! as [`Statements`].

mod ddl;
mod fence;
mod keyless;
mod session;
mod statements;
mod writer;

pub use self::{
    ddl::{apply_ddl, only_trades_names},
    fence::{check_epoch, fence},
    session::{Resolution, Session},
    statements::{BulkInsert, OnConflict, Record, Statements, Table},
    writer::TableWriter,
};
