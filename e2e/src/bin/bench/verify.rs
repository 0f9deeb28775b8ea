//! Verifying a million equal rows, and repairing ten of them.

use anyhow::{Result, anyhow};
use serde_json::json;
use tailrace_e2e::{
    database::Database,
    eventually,
    job::Job,
    postgres::{Postgres, Version},
    workload::numbers,
};

use crate::{
    meter::{self, Usage},
    postgres::ROOMY,
    report,
    rig::Rig,
};

const ROWS: u32 = 1_000_000;
const MOST_OF_THE_COPY: f64 = 1.0 / 3.0;
const WRONG_ROWS: f64 = 10.0;
/// The live writes go to the keys up to this.
const BUSY_KEYS: u32 = 1000;

pub fn run(runs: usize) -> Result<()> {
    let rig = Rig::empty()?;
    measure("MySQL", &rig.source, &rig.sink, runs)?;
    drop(rig);
    let start = || Postgres::start(Version::V18, "127.0.0.1", &ROOMY);
    measure("PostgreSQL", &start()?, &start()?, runs)
}

fn measure<D: Database>(kind: &str, source: &D, sink: &D, runs: usize) -> Result<()> {
    report::heading(&format!("{kind}: verify and repair 1,000,000 rows"));
    source.create_schema("big")?;
    source.within("big", &format!(
        "CREATE TABLE t (id INT PRIMARY KEY, k INT NOT NULL, c CHAR(120) NOT NULL, pad CHAR(60) NOT NULL); CREATE INDEX k ON t (k);
         INSERT INTO t SELECT n, n * 1021 % {ROWS}, REPEAT(CONCAT(1000000000 + n, '-'), 10), REPEAT(CONCAT(2000000000 + n, '-'), 5) FROM {}",
        numbers(ROWS)
    ))?;
    source.within(
        "big",
        if source.kind() == "mysql" {
            "ANALYZE TABLE t"
        } else {
            "VACUUM ANALYZE t"
        },
    )?;
    let (mut copies, mut comparisons) = (Vec::new(), Vec::new());
    for run in 0..runs {
        let plain = json!({source.kind(): {"tls": {"mode": "Disable"}}});
        let job = Job::new(source, sink, "big")?.routed(&run.to_string());
        let mut job =
            job.with(json!({"source": plain, "sink": plain, "checkpoint": {"interval": "200ms"}}));
        copies.push(meter::time(|| {
            job.start()?;
            job.until_snapshotted("t")?;
            job.settle()
        })?);
        comparisons.push(meter::time(|| {
            let words = ["compared 1000000 row(s)", "the sink equals the source"];
            job.says("verify", 0, &words).map(drop)
        })?);
        if run + 1 == runs {
            judge(&copies, &comparisons);
            repair(&job)?;
        }
        job.terminate()?;
        job.says("cleanup", 0, &[])?;
        sink.within(&job.target, "DROP TABLE t")?;
    }
    Ok(())
}

fn judge(copies: &[Usage], comparisons: &[Usage]) {
    let [copy, comparison] = [copies, comparisons].map(|runs| meter::typical(runs).seconds);
    report::figure("snapshot", copy, "s");
    report::figure("verify", comparison, "s");
    report::at_most(
        "verify: time over the snapshot's",
        comparison / copy,
        "x",
        MOST_OF_THE_COPY,
    );
}

/// The sink's own triggers count the rows that are written.
fn repair<D: Database>(job: &Job<'_, D, D>) -> Result<()> {
    let (source, sink, target) = (job.source, job.sink, job.target.clone());
    sink.within(&target, "UPDATE t SET k = -1 WHERE id % 170000 = 0; DELETE FROM t WHERE id % 300001 = 0; INSERT INTO t VALUES (1000001, 0, '', ''), (2000000, 0, '', '')")?;
    sink.audit(&target, "t")?;
    let usage = std::thread::scope(|scope| {
        let repairing = scope
            .spawn(|| meter::time(|| job.says("verify --repair", 0, &["repaired 10"]).map(drop)));
        for id in (1..=BUSY_KEYS)
            .cycle()
            .take_while(|_| !repairing.is_finished())
        {
            source.within("big", &format!("UPDATE t SET k = k + 1 WHERE id = {id}"))?;
        }
        repairing
            .join()
            .map_err(|_| anyhow!("the repair panicked"))?
    })?;
    eventually("an equal sink", || {
        job.says("verify", 0, &["the sink equals the source"])
    })?;
    let written = sink.rows(&format!(
        "SELECT id FROM {target}.written WHERE id > {BUSY_KEYS}"
    ))?;
    report::figure("repair of 10 rows, under live writes", usage.seconds, "s");
    report::at_most(
        "rows that it wrote",
        written.len() as f64,
        "rows",
        WRONG_ROWS,
    );
    Ok(())
}
