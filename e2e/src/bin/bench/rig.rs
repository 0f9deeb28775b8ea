//! The two servers, sysbench's tables in the source, and the check that a schema in the sink equals
//! them.

use std::{
    cell::{Cell, RefCell},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tailrace_e2e::{
    job::Job,
    mysql::{Flavor, GTIDS, MySql, PASSWORD, SINK_GRANTS, SOURCE_GRANTS},
    process::output,
};

pub const SCHEMA: &str = "sbtest";
const ROOMY: [&str; 2] = [
    "--innodb-buffer-pool-size=2G",
    "--innodb-redo-log-capacity=2G",
];
const DURABLE_SINK: [&str; 2] = ["--disable-log-bin", "--innodb-flush-log-at-trx-commit=1"];

pub struct Rig {
    pub source: MySql,
    pub sink: MySql,
    pub tables: Vec<String>,
    pub rows: u32,
    schemas: Cell<u32>,
    /// The source's checksums, and its position when they were taken.
    known: RefCell<(String, Vec<String>)>,
}

impl Rig {
    pub fn empty() -> Result<Self> {
        Self::with_source(Flavor::MySql84)
    }

    pub fn with_source(flavor: Flavor) -> Result<Self> {
        let exports = ["--secure-file-priv=", "--default-time-zone=+00:00"];
        let source = MySql::start(
            flavor,
            "127.0.0.1",
            SOURCE_GRANTS,
            &[&GTIDS[..], &ROOMY, &exports].concat(),
        )?;
        let sink = MySql::start(
            Flavor::MySql84,
            "127.0.0.1",
            SINK_GRANTS,
            &[GTIDS, ROOMY, DURABLE_SINK].concat(),
        )?;
        source.run(&format!("CREATE DATABASE {SCHEMA}"))?;
        Ok(Self {
            source,
            sink,
            tables: Vec::new(),
            rows: 0,
            schemas: Cell::new(0),
            known: RefCell::default(),
        })
    }

    pub fn start(tables: u32, rows: u32) -> Result<Self> {
        Self::empty()?.filled(tables, rows)
    }

    /// With sysbench's tables.
    pub fn filled(self, tables: u32, rows: u32) -> Result<Self> {
        let rig = Self {
            tables: (1..=tables)
                .map(|number| format!("sbtest{number}"))
                .collect(),
            rows,
            ..self
        };
        output(rig.sysbench().args(["--threads=2", "prepare"]))?;
        rig.source.run(&format!(
            "USE {SCHEMA}; ANALYZE TABLE {}",
            rig.tables.join(", ")
        ))?;
        Ok(rig)
    }

    pub fn sysbench(&self) -> Command {
        let mut command = Command::new("sysbench");
        command
            .args([
                "oltp_write_only",
                "--db-driver=mysql",
                "--mysql-user=root",
                "--rand-type=uniform",
            ])
            .args([
                format!("--mysql-socket={}", self.source.socket().display()),
                format!("--mysql-db={SCHEMA}"),
                format!("--tables={}", self.tables.len()),
                format!("--table-size={}", self.rows),
            ]);
        command
    }

    /// One of MySQL's own programs, as root.
    pub fn client(program: &str, server: &MySql) -> Command {
        let mut command = Command::new(Flavor::MySql84.home().join("bin").join(program));
        command.args([
            "--no-defaults",
            "--user=root",
            &format!("--socket={}", server.socket().display()),
        ]);
        command
    }

    /// A job into a schema of its own. Like the other contestants, it does not encrypt.
    pub fn job(&self) -> Result<Job<'_>> {
        self.schemas.set(self.schemas.get() + 1);
        let plain = json!({"mysql": {"tls": {"mode": "Disable"}}});
        let job =
            Job::new(&self.source, &self.sink, SCHEMA)?.routed(&self.schemas.get().to_string());
        Ok(job.with(json!({"source": plain, "sink": plain, "checkpoint": {"interval": "10s"}})))
    }

    pub fn position(&self) -> Result<String> {
        self.source.value("SELECT @@gtid_executed")
    }

    /// Fails unless the schema has the source's rows and indexes.
    pub fn check(&self, schema: &str) -> Result<()> {
        let position = self.position()?;
        if self.known.borrow().0 != position {
            self.known
                .replace((position, checksums(&self.source, SCHEMA)?));
        }
        ensure!(
            checksums(&self.sink, schema)? == self.known.borrow().1,
            "{schema} differs from the source"
        );
        Ok(())
    }

    pub fn check_and_drop(&self, schema: &str) -> Result<()> {
        self.check(schema)?;
        self.sink.run(&format!("DROP DATABASE {schema}"))
    }

    /// Makes the sink a replica of the source, which has all up to `from` and has yet to start.
    pub fn follow_as_replica(&self, from: &str) -> Result<()> {
        self.sink.run(&format!(
            "SET GLOBAL gtid_purged = '{from}', GLOBAL replica_parallel_workers = 4;
             CHANGE REPLICATION SOURCE TO source_host = '127.0.0.1', source_port = {},
               source_user = 'cdc', source_password = '{PASSWORD}', source_auto_position = 1,
               get_source_public_key = 1",
            self.source.port
        ))
    }

    /// Runs the replica until it has all that the source has now.
    pub fn replicate(&self) -> Result<()> {
        self.sink.run("START REPLICA")?;
        let position = self.position()?;
        let wait = format!("SELECT WAIT_FOR_EXECUTED_GTID_SET('{position}', 900)");
        ensure!(
            self.sink.value(&wait)? == "0",
            "the replica did not catch up"
        );
        self.sink.run("STOP REPLICA")
    }

    /// Writes out what the workload and earlier contestants left in memory, so that the next does
    /// not pay for it.
    pub fn rest(&self) -> Result<()> {
        flush_pages(&self.source)?;
        flush_pages(&self.sink)
    }
}

fn flush_pages(server: &MySql) -> Result<()> {
    server.run(
        "SET GLOBAL innodb_max_dirty_pages_pct_lwm = 0, GLOBAL innodb_max_dirty_pages_pct = 0",
    )?;
    tailrace_e2e::eventually("the server to flush", || {
        let dirty = server.rows("SHOW GLOBAL STATUS LIKE 'Innodb_buffer_pool_pages_dirty'")?;
        (dirty[0][1].parse::<u32>()? < 100)
            .then_some(())
            .context("pages are dirty")
    })?;
    server.run(
        "SET GLOBAL innodb_max_dirty_pages_pct = DEFAULT, GLOBAL \
         innodb_max_dirty_pages_pct_lwm = DEFAULT",
    )
}

fn checksums(server: &MySql, schema: &str) -> Result<Vec<String>> {
    let place = format!("WHERE table_schema = '{schema}'");
    let tables = server
        .rows(&format!(
            "SELECT table_name FROM information_schema.tables {place} ORDER BY 1"
        ))?
        .concat();
    ensure!(!tables.is_empty(), "{schema} has no tables");
    let mut session = server.connect()?;
    session.run(&format!("USE {schema}"))?;
    let sums = session
        .rows(&format!("CHECKSUM TABLE {}", tables.join(", ")))?
        .into_iter()
        .map(|row| row[1].clone());
    let indexes = session.rows(&format!(
        "SELECT table_name, index_name, column_name FROM information_schema.statistics {place} \
         ORDER BY 1, 2, 3"
    ))?;
    Ok(sums.chain(indexes.concat()).collect())
}
