//! PostgreSQL to PostgreSQL, beside the server's own logical replication, on the same work as for
//! MySQL.

use std::{process::Command, time::Duration};

use anyhow::{Result, ensure};
use serde_json::json;
use tailrace_e2e::{
    database::Database,
    job::Job,
    postgres::{DATABASE, Postgres, Version},
    process::output,
};

use crate::{
    meter,
    report::{self, Chart},
};

pub const ROOMY: [&str; 4] = [
    "shared_buffers=1GB",
    "max_wal_size=8GB",
    "checkpoint_timeout=1h",
    "autovacuum=off",
];
const TABLES: [&str; 4] = ["sbtest1", "sbtest2", "sbtest3", "sbtest4"];
const ROWS: u32 = 250_000;

struct Rig {
    source: Postgres,
    sink: Postgres,
}

fn digest(server: &Postgres, schema: &str) -> Result<Vec<Vec<String>>> {
    let one = |table| {
        format!("SELECT count(*), sum(hashtextextended(t::text, 0)) FROM {schema}.{table} t")
    };
    TABLES
        .into_iter()
        .map(|table| Ok(server.rows(&one(table))?.concat()))
        .collect()
}

fn sysbench(server: &Postgres, rows: u32, arguments: &str) -> Result<()> {
    let place = format!(
        "--pgsql-host={} --pgsql-port={} --pgsql-db={DATABASE}",
        server.folder.path().display(),
        server.port
    );
    let line = format!(
        "oltp_write_only --db-driver=pgsql --pgsql-user=postgres {place} --rand-type=uniform \
         --tables=4 --table-size={rows} {arguments}"
    );
    output(
        Command::new("sysbench")
            .args(line.split(' '))
            .env("PGOPTIONS", "-c role=app"),
    )
    .map(drop)
}

/// Asks often, on one connection, so that asking costs little and the end is seen soon.
fn until(server: &Postgres, condition: &str) -> Result<()> {
    let session = server.connect()?;
    for _ in 0..30_000 {
        if session.rows(&format!("SELECT {condition}"))?[0][0] == "t" {
            return Ok(());
        }
        std::thread::sleep(Duration::from_millis(20));
    }
    anyhow::bail!("{condition} never held")
}

impl Rig {
    fn check(&self, schema: &str) -> Result<()> {
        ensure!(
            digest(&self.sink, schema)? == digest(&self.source, "public")?,
            "{schema} differs from the source"
        );
        Ok(())
    }

    fn rest(&self) -> Result<()> {
        self.sink.run("CHECKPOINT")?;
        self.source.run("CHECKPOINT")
    }

    /// A subscription fills tables that exist, with their indexes.
    fn subscribe(&self) -> Result<meter::Usage> {
        sysbench(&self.sink, 0, "prepare")?;
        let (socket, port) = (self.source.folder.path().display(), self.source.port);
        self.rest()?;
        meter::time(|| {
            let place = format!("host={socket} port={port} dbname={DATABASE} user=postgres");
            self.sink.run(&format!(
                "CREATE SUBSCRIPTION peer CONNECTION '{place}' PUBLICATION peer"
            ))?;
            until(
                &self.sink,
                "bool_and(srsubstate IN ('s', 'r')) FROM pg_subscription_rel",
            )
        })
    }

    fn job(&self, run: usize) -> Result<Job<'_, Postgres, Postgres>> {
        let job = Job::new(&self.source, &self.sink, "public")?.routed(&run.to_string());
        self.up_to_now(job.with(json!({"checkpoint": {"interval": "10s"}})))
    }

    fn up_to_now<'a>(
        &self,
        job: Job<'a, Postgres, Postgres>,
    ) -> Result<Job<'a, Postgres, Postgres>> {
        self.rest()?;
        Ok(job.with(json!({
            "source": {
                "stop": {"position": self.source.value("SELECT pg_current_wal_flush_lsn()")?},
            },
        })))
    }
}

pub fn run(runs: usize, chart: &mut Chart) -> Result<()> {
    let start = || Postgres::start(Version::V18, "127.0.0.1", &ROOMY);
    let rig = Rig {
        source: start()?,
        sink: start()?,
    };
    sysbench(&rig.source, ROWS, "--threads=2 prepare")?;
    rig.source.run("VACUUM ANALYZE")?;
    rig.source.run("CREATE PUBLICATION peer FOR ALL TABLES")?;
    rig.source
        .run("ALTER SYSTEM SET synchronous_commit = off")?;
    // Otherwise a subscription that is enabled again may wait seconds for its worker.
    rig.sink
        .run("ALTER SYSTEM SET wal_retrieve_retry_interval = '10ms'")?;
    [&rig.source, &rig.sink]
        .into_iter()
        .try_for_each(|server| server.run("SELECT pg_reload_conf()"))?;
    let mut results: [Vec<meter::Usage>; 4] = Default::default();
    for run in 0..runs {
        results[0].push(rig.subscribe()?);
        until(
            &rig.sink,
            "bool_and(srsubstate = 'r') FROM pg_subscription_rel",
        )?;
        rig.sink.run("ALTER SUBSCRIPTION peer DISABLE")?;
        let mut job = rig.job(run)?;
        results[1].push(meter::to_end(&mut job)?);
        rig.check("public").and_then(|()| rig.check(&job.target))?;

        sysbench(
            &rig.source,
            ROWS,
            "--threads=4 --time=0 --events=100000 run",
        )?;
        rig.source.run(&format!(
            "UPDATE sbtest1 SET pad = 'last of {run}' WHERE id = 1"
        ))?;
        let mut job = rig.up_to_now(job)?;
        results[3].push(meter::to_end(&mut job)?);
        rig.rest()?;
        results[2].push(meter::time(|| {
            rig.sink.run("ALTER SUBSCRIPTION peer ENABLE")?;
            until(
                &rig.sink,
                &format!("EXISTS (SELECT FROM sbtest1 WHERE id = 1 AND pad = 'last of {run}')"),
            )
        })?);
        rig.check("public").and_then(|()| rig.check(&job.target))?;

        job.says("cleanup", 0, &[])?;
        rig.sink.run("DROP SUBSCRIPTION peer")?;
        rig.sink
            .run(&format!("DROP SCHEMA {} CASCADE", job.target))?;
        sysbench(&rig.sink, 0, "cleanup")?;
        rig.source.run("VACUUM")?;
    }
    for (title, name, target, results) in [
        (
            "PostgreSQL: snapshot 1,000,000 rows",
            "copy",
            1.0,
            &results[..2],
        ),
        (
            "PostgreSQL: catch up on 100,000 transactions",
            "catch-up",
            1.5,
            &results[2..],
        ),
    ] {
        chart.begin(title);
        let (theirs, ours) = (
            chart.add("logical replication", &results[0]),
            chart.add("Tailrace", &results[1]),
        );
        report::at_least(
            &format!("{name}: speed over logical replication's"),
            theirs.seconds / ours.seconds,
            "times",
            target,
        );
        report::figure(&format!("{name}: CPU"), ours.cpu_seconds, "s");
        report::figure(&format!("{name}: peak memory"), ours.peak_mib, "MiB");
    }
    Ok(())
}
