//! What flows through a job, in terms that belong to no one database, and the traits by which the
//! engine knows a [`Source`](source::Source) and a [`Sink`](sink::Sink).
//!
//! These types implement serde only for the messages between workers. What is stored has structs of
//! its own, in the crate that stores it.

pub mod change;
pub mod charset;
pub mod clock;
pub mod connectors;
pub mod counter;
pub mod ddl;
pub mod fault;
pub mod finding;
pub mod fold;
pub mod json;
pub mod lake;
mod literal;
pub mod lookout;
pub mod net_effect;
pub mod objects;
pub mod position;
pub mod record;
pub mod row;
pub mod schema_change;
pub mod secrets;
pub mod sink;
pub mod snapshot;
pub mod source;
pub mod stamp;
pub mod statement;
pub mod table;
pub mod target;
pub mod vigil;
