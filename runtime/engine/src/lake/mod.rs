//! Exactly-once delivery to a sink whose tables are files, and have no transactions to prepare.
//!
//! Workers change no table. They *stage* changes and lists of files in the checkpoint store, and
//! report them. DDL is staged too. What is staged counts only once a checkpoint lists it, and an
//! epoch starts from a checkpoint, so nothing is staged twice and a replaced worker leaves only
//! litter.
//!
//! A checkpoint at which a table stands at one position of the source turns all that was staged for
//! it into one *commit*, with a mark that no other has. The commit is made once the checkpoint is
//! stored, and again by each epoch that starts from there. It lands at most once: the table takes the
//! mark with the rows, a table that has it is left alone, and a commit lands only on the version that
//! was read. So a lost reply does no harm, and a replaced coordinator can only do its successor's work.
//!
//! Each commit names the mark before it. A table that has another, or that someone else has changed,
//! gets no commit, and is stopped or snapshotted again.

mod commit;
mod tender;
mod verdict;
mod writer;

pub use self::{
    commit::{Expectation, Publisher, are_made},
    tender::Tender,
    writer::open_writer,
};
