//! `verify` does not depend on the order in which a server stores its rows.

use anyhow::Result;
use tailrace_e2e::{database::Database, workload::numbers};

use crate::{Lab, Suite, tests};

/// More than can wait for their twins, and few enough for one chunk.
const ROWS: u32 = 300_000;

pub fn add(suite: &mut Suite) {
    tests!(suite: a_sink_that_stores_its_rows_backwards_is_verified);
}

fn a_sink_that_stores_its_rows_backwards_is_verified(lab: &Lab) -> Result<()> {
    let (source, sink) = (lab.server("8.4")?, lab.postgres("pg-sink-18")?);
    let setup = format!(
        "CREATE TABLE t (id INT PRIMARY KEY) SELECT n id FROM {}",
        numbers(ROWS)
    );
    let mut job = lab.job(&*source, &*sink, &setup)?;
    job.start()?;
    job.until_snapshotted("t")?;
    job.settle()?;
    job.terminate()?;
    sink.within(
        &job.target,
        "CREATE INDEX backwards ON t (id DESC); CLUSTER t USING backwards; DROP INDEX backwards",
    )?;
    job.says("verify", 0, &[&format!("{ROWS} row(s), equal")])?;
    sink.within(&job.target, "DELETE FROM t WHERE id = 150000")?;
    job.says("verify", 1, &["row(s), 1 key(s) differ", "150000"])?;
    Ok(())
}
