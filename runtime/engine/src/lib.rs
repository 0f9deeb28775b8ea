//! Everything between a source and a sink that does not depend on which they are.
//!
//! | Modules | I/O | Job |
//! |---|---|---|
//! | `state`, `ledger`, `stored` | None | What checkpoints and the sink record, and its formats |
//! | `scope`, `planner` | None | What becomes of each table, row and schema change |
//! | `machine` | None | One epoch as a state machine: events in, actions out |
//! | `coordinator` | Yes | Feeds the machine, and carries out its actions |
//! | `worker` | Yes | Writes what the coordinator sends |
//! | `lake` | Yes | Stages changes for a sink of files, and commits them |
//! | `epoch`, `supervisor`, `store` | Yes | Starts and restarts epochs, and keeps checkpoints |
//! | `retention` | Yes | Removes savepoints, rows and results that have expired |
//! | `check`, `verify`, `cleanup` | Yes | Act on a job from outside |

mod audit;
mod backoff;
pub mod check;
pub mod cleanup;
mod coordinator;
mod counters;
mod coverage;
mod crash;
mod epoch;
#[cfg(any(test, feature = "fuzzing"))]
pub mod fuzzing;
mod host;
pub mod job;
mod lake;
mod ledger;
mod limits;
mod machine;
mod planner;
pub mod protocol;
mod rejected_row;
mod rejection;
mod retention;
mod scope;
mod shares;
mod state;
mod stop;
mod store;
mod stored;
pub mod supervisor;
pub mod verify;
pub mod worker;

#[cfg(test)]
mod simulation;

pub use self::{host::Host, limits::Limits, rejected_row::RejectedRow};
