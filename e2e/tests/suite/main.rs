//! The tests that run the real program against real servers.
//!
//! A sample of them always runs, and `TAILRACE_MATRIX=full` adds the rest: see [`Tier`].
//!
//! A test that this machine cannot run is reported as ignored, with the reason; under CI it fails.

mod asides;
mod bad_input;
mod cascades;
mod cases;
mod checks;
mod chores;
mod conformance;
mod damage;
mod day_two;
mod debezium;
mod health;
mod hostile_files;
mod iceberg;
mod imports;
mod init;
mod kafka;
mod keyless;
mod kubernetes;
mod late_requests;
mod masks;
mod migrations;
mod mongodb;
mod mysql_harm;
mod mysql_servers;
mod mysql_sink;
mod mysql_source;
mod operations;
mod oracle;
mod plugin;
mod portability;
mod postgres_admin;
mod postgres_cases;
mod postgres_failover;
mod postgres_harm;
mod postgres_pooler;
mod postgres_sink;
mod postgres_source;
mod postgres_tables;
mod progress;
mod records;
mod recovery;
mod repairs;
mod rivals;
mod routing;
mod row_order;
mod schema_changes;
mod shop;
mod snapshots;
mod source_locks;
mod stale_rows;
mod startup;
mod store_faults;
mod store_limits;
mod stores;
mod stream;
mod terminal;
mod transactions;
mod transforms;
mod upgrades;
mod verify;

use std::{
    any::Any,
    cmp::Reverse,
    collections::BTreeMap,
    process::ExitCode,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicU32, Ordering},
    },
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow, bail};
use libtest_mimic::{Arguments, Trial};
use tailrace_e2e::{
    database::Database,
    iceberg::{Catalog, Lake, Readers, Storage},
    job::Job,
    kafka::Kafka,
    minio::Minio,
    mongodb::MongoDb,
    mysql::{Flavor, GTIDS, MySql},
    postgres::{Postgres, Version},
    server::Server,
    stdout::Stdout,
    stores::{ClickHouse, HBase, Redis, Search},
};

/// No test kills a shared MySQL server, so it need never recover its files.
const UNSYNCED: [&str; 2] = ["--skip-innodb-doublewrite", "--innodb-flush-method=nosync"];

/// Tests share servers, which have only so many connections and replication slots.
const MOST_THREADS: usize = 8;

/// Each server has a lock of its own, so that one that is starting delays only its own tests.
type Slot = Mutex<Option<Arc<dyn Any + Send + Sync>>>;

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Servers that tests share, each test in schemas of its own. Tests that disturb a server start
/// their own.
#[derive(Default)]
pub struct Lab {
    servers: Mutex<BTreeMap<&'static str, Arc<Slot>>>,
    schemas: AtomicU32,
}

pub struct Pair {
    pub source: Arc<MySql>,
    pub sink: Arc<MySql>,
    /// It exists in the source.
    pub schema: String,
}

fn start_mysql(name: &str) -> Result<MySql> {
    let source = |flavor: Flavor, options: &[&str]| {
        MySql::source(flavor, &[&UNSYNCED[..], options].concat())
    };
    let sink =
        |flavor: Flavor, options: &[&str]| MySql::sink(flavor, &[&UNSYNCED[..], options].concat());
    match name {
        "sink" => sink(Flavor::MySql84, &[]),
        // Snapshots go to these two by LOAD DATA.
        "sink-8.0" => sink(Flavor::MySql80, &["--local-infile=ON"]),
        "sink-9" => sink(Flavor::MySql9, &["--local-infile=ON"]),
        "8.0" => source(Flavor::MySql80, &GTIDS),
        "8.4" => source(Flavor::MySql84, &GTIDS),
        "9" => source(Flavor::MySql9, &GTIDS),
        "8.0-no-gtids" => source(Flavor::MySql80, &[]),
        "8.4-no-gtids" => source(Flavor::MySql84, &[]),
        "9-no-gtids" => source(Flavor::MySql9, &["--gtid-mode=OFF"]),
        "mariadb" => MySql::source(
            Flavor::MariaDb,
            &["--log-bin-compress=ON", "--binlog-alter-two-phase=ON"],
        ),
        "mariadb-11.8" => MySql::source(Flavor::MariaDb118, &[]),
        _ => bail!("no server is named {name}"),
    }
}

fn start_postgres(name: &str) -> Result<Postgres> {
    let version = if name.ends_with("15") {
        Version::V15
    } else {
        Version::V18
    };
    let server = Postgres::light(version, &[])?;
    if name.starts_with("pg-replica") {
        server.run("GRANT SET ON PARAMETER session_replication_role TO cdc")?;
    }
    Ok(server)
}

impl Lab {
    pub fn server(&self, name: &'static str) -> Result<Arc<MySql>> {
        self.only(name, || start_mysql(name))
    }

    /// The name ends with the version.
    pub fn postgres(&self, name: &'static str) -> Result<Arc<Postgres>> {
        self.only(name, || start_postgres(name))
    }

    pub fn database(&self, name: &'static str) -> Result<Arc<dyn Database>> {
        Ok(if name.starts_with("pg-") {
            self.postgres(name)?
        } else {
            self.server(name)?
        })
    }

    fn only<T: Any + Send + Sync>(
        &self,
        name: &'static str,
        start: impl FnOnce() -> Result<T>,
    ) -> Result<Arc<T>> {
        let slot = lock(&self.servers).entry(name).or_default().clone();
        let mut running = lock(&slot);
        let server: Arc<dyn Any + Send + Sync> = match running.clone() {
            Some(server) => server,
            None => Arc::new(start()?),
        };
        *running = Some(server.clone());
        server
            .downcast()
            .map_err(|_| anyhow!("two servers are named {name}"))
    }

    pub fn kafka(&self) -> Result<Arc<Kafka>> {
        self.only("kafka", Kafka::start)
    }

    pub fn mongodb(&self) -> Result<Arc<MongoDb>> {
        self.only("mongodb", MongoDb::start)
    }

    pub fn search(&self, name: &'static str) -> Result<Arc<Search>> {
        if name == "opensearch" {
            self.only(name, Search::opensearch)
        } else {
            self.only(name, Search::elasticsearch)
        }
    }

    pub fn redis(&self) -> Result<Arc<Redis>> {
        self.only("redis", Redis::start)
    }

    /// A warehouse for one test, whose new tables have this format.
    pub fn lake(&self, storage: Storage, format: u8) -> Result<Lake> {
        let readers = self.only("iceberg-readers", Readers::start)?;
        let bucket = || self.only("iceberg-bucket", || Minio::start("127.0.0.1"));
        match storage {
            Storage::Folder => Lake::in_folder(readers, format),
            Storage::Bucket => Ok(Lake::in_bucket(readers, format, bucket()?)),
            Storage::Catalog => {
                let catalog = self.only("iceberg-catalog", || Catalog::start(bucket()?))?;
                Ok(Lake::in_catalog(readers, format, catalog))
            }
        }
    }

    pub fn any(&self, name: &'static str) -> Result<Arc<dyn Server>> {
        Ok(match name {
            "kafka" => self.kafka()?,
            "mongodb" => self.mongodb()?,
            "opensearch" | "elasticsearch" => self.search(name)?,
            "redis" => self.redis()?,
            "clickhouse" => self.only("clickhouse", ClickHouse::start)?,
            "hbase" => self.only("hbase", HBase::start)?,
            "iceberg" => self.only::<Lake>("iceberg", || self.lake(Storage::Folder, 2))?,
            "stdout" => self.only::<Stdout>("stdout", || Ok(Stdout::default()))?,
            _ if name.starts_with("pg-") => self.postgres(name)?,
            _ => self.server(name)?,
        })
    }

    /// A job on a new schema of the source, in which `setup` has run.
    pub fn job<'a, S: Database + ?Sized, K: Database + ?Sized>(
        &self,
        source: &'a S,
        sink: &'a K,
        setup: &str,
    ) -> Result<Job<'a, S, K>> {
        let job = Job::new(source, sink, &self.schema())?;
        source.create_schema(&job.schema)?;
        job.write(setup).map(|()| job)
    }

    pub fn pair_from(&self, source: &'static str) -> Result<Pair> {
        let sink = [("8.0", "sink-8.0"), ("9", "sink-9")]
            .into_iter()
            .find(|(version, _)| source.starts_with(version));
        let (source, sink) = (
            self.server(source)?,
            self.server(sink.map_or("sink", |(_, sink)| sink))?,
        );
        let schema = self.schema();
        source.run(&format!("CREATE DATABASE {schema}"))?;
        Ok(Pair {
            source,
            sink,
            schema,
        })
    }

    pub fn pair(&self) -> Result<Pair> {
        self.pair_from("8.4")
    }

    /// A name that no other test has, and that is no prefix of another.
    pub fn schema(&self) -> String {
        format!("s{:04}", self.schemas.fetch_add(1, Ordering::Relaxed))
    }
}

impl Pair {
    pub fn job(&self) -> Result<Job<'_>> {
        Job::new(&*self.source, &*self.sink, &self.schema)
    }

    /// In the source's schema.
    pub fn run(&self, sql: &str) -> Result<()> {
        self.source.run(&format!("USE {}; {sql}", self.schema))
    }
}

/// Which runs a test is in.
///
/// The sample has every behaviour once, and meets every server, version and mode. The full matrix
/// adds the other combinations, and a few tests that take minutes.
#[derive(Clone, Copy, PartialEq)]
pub enum Tier {
    Sample,
    /// Without `TAILRACE_MATRIX=full`, such a test is not even listed.
    Full,
}

impl Tier {
    pub fn sample_if(is_chosen: bool) -> Self {
        if is_chosen { Self::Sample } else { Self::Full }
    }

    fn from_environment() -> Result<Self> {
        match std::env::var("TAILRACE_MATRIX")
            .unwrap_or_default()
            .as_str()
        {
            "" => Ok(Self::Sample),
            "full" => Ok(Self::Full),
            other => bail!("TAILRACE_MATRIX is {other:?}; set it to full, or leave it out"),
        }
    }
}

/// The choice whose turn it is, when they take turns from 0.
pub fn in_turn<T: Copy>(choices: &[T], turn: usize) -> T {
    choices[turn % choices.len()]
}

struct Outcome {
    name: String,
    time: Duration,
    failure: Option<String>,
}

pub struct Suite {
    /// The tier that has been asked for.
    pub tier: Tier,
    lab: Arc<Lab>,
    trials: Vec<Trial>,
    outcomes: Arc<Mutex<Vec<Outcome>>>,
}

impl Suite {
    pub fn add(
        &mut self,
        name: impl Into<String>,
        test: impl FnOnce(&Lab) -> Result<()> + Send + 'static,
    ) {
        self.add_to(Tier::Sample, None, name, test);
    }

    pub fn add_unless(
        &mut self,
        obstacle: Option<&str>,
        name: impl Into<String>,
        test: impl FnOnce(&Lab) -> Result<()> + Send + 'static,
    ) {
        self.add_to(Tier::Sample, obstacle, name, test);
    }

    /// `obstacle` is why this machine cannot run the test.
    pub fn add_to(
        &mut self,
        tier: Tier,
        obstacle: Option<&str>,
        name: impl Into<String>,
        test: impl FnOnce(&Lab) -> Result<()> + Send + 'static,
    ) {
        if tier == Tier::Full && self.tier == Tier::Sample {
            return;
        }
        let name: String = name.into();
        if let Some(why) = obstacle {
            self.trials.push(obstructed(name, why.to_owned()));
            return;
        }
        let lab = self.lab.clone();
        let outcomes = self.outcomes.clone();
        self.trials.push(Trial::test(name.clone(), move || {
            let start = Instant::now();
            let failure = test(&lab).err().map(|error| format!("{error:#}"));
            lock(&outcomes).push(Outcome {
                name,
                time: start.elapsed(),
                failure: failure.clone(),
            });
            match failure {
                Some(text) => Err(text.into()),
                None => Ok(()),
            }
        }));
    }
}

fn obstructed(name: String, why: String) -> Trial {
    if std::env::var_os("CI").is_some() {
        return Trial::test(name, move || {
            Err(format!("cannot run under CI: {why}").into())
        });
    }
    let name = format!("{name} (skipped: {why})");
    Trial::test(name, move || Err(why.into())).with_ignored_flag(true)
}

/// The slowest tests, and each failure on one line, for whoever sees only the end of the output.
fn summarise(outcomes: &mut [Outcome]) {
    if outcomes.is_empty() {
        return;
    }
    outcomes.sort_by_key(|outcome| Reverse(outcome.time));
    eprintln!("slowest:");
    for outcome in outcomes.iter().take(10) {
        eprintln!("{:7.1}s {}", outcome.time.as_secs_f64(), outcome.name);
    }
    for outcome in outcomes.iter() {
        if let Some(text) = &outcome.failure {
            eprintln!("{}: {:.1500}", outcome.name, text.replace('\n', " | "));
        }
    }
}

/// Adds each function as a test, under its module's name: `tests!(suite: a, b)` to the sample, and
/// `tests!(suite, Full: a, b)` to the full matrix alone.
#[macro_export]
macro_rules! tests {
    ($suite:ident: $($test:ident),+ $(,)?) => {
        $crate::tests!($suite, Sample: $($test),+)
    };
    ($suite:ident, $tier:ident: $($test:ident),+ $(,)?) => {{
        let module = module_path!().trim_start_matches("suite::");
        $(
            let name = format!("{}::{}", module, stringify!($test));
            $suite.add_to($crate::Tier::$tier, None, name, $test);
        )+
    }};
}

pub fn without_mariadb(source: &str) -> Option<&'static str> {
    let flavor = match source {
        "mariadb" => Flavor::MariaDb,
        "mariadb-11.8" => Flavor::MariaDb118,
        _ => return None,
    };
    (!flavor.home().exists()).then_some("MariaDB comes from Debian's packages")
}

pub fn without_debian(servers: &[&str]) -> Option<&'static str> {
    let is_absent =
        servers.iter().any(|name| name.ends_with("15")) && !Version::V15.home().exists();
    is_absent.then_some("PostgreSQL 15 comes from Debian's packages")
}

fn main() -> Result<ExitCode> {
    let mut suite = Suite {
        tier: Tier::from_environment()?,
        lab: Arc::default(),
        trials: Vec::new(),
        outcomes: Arc::default(),
    };
    if tailrace_e2e::cluster::is_inside() {
        kubernetes::add_scenarios(&mut suite);
        return Ok(libtest_mimic::run(&Arguments::from_args(), suite.trials).exit_code());
    }
    for add in [
        transactions::add,
        progress::add,
        health::add,
        terminal::add,
        init::add,
        row_order::add,
        keyless::add,
        recovery::add,
        verify::add,
        operations::add,
        checks::add,
        snapshots::add,
        asides::add,
        repairs::add,
        cascades::add,
        source_locks::add,
        rivals::add,
        damage::add,
        hostile_files::add,
        postgres_admin::add,
        postgres_failover::add,
        postgres_harm::add,
        postgres_pooler::add,
        mysql_servers::add,
        mysql_harm::add,
        bad_input::add,
        startup::add,
        schema_changes::add,
        routing::add,
        oracle::add,
        postgres_source::add,
        postgres_tables::add,
        postgres_sink::add,
        postgres_cases::add,
        migrations::add,
        mysql_source::add,
        mysql_sink::add,
        masks::add,
        portability::add,
        transforms::add,
        imports::add,
        cases::add,
        kubernetes::add,
        // Last, as their servers take some of the machine even when idle.
        conformance::add,
        iceberg::add,
        stale_rows::add,
        kafka::add,
        debezium::add,
        stream::add,
        stores::add,
        records::add,
        store_faults::add,
        store_limits::add,
        late_requests::add,
        mongodb::add,
        upgrades::add,
    ] {
        add(&mut suite);
    }
    let mut arguments = Arguments::from_args();
    // A test spends much of its time waiting for a checkpoint or a server.
    let threads = 2 * std::thread::available_parallelism()?.get();
    arguments
        .test_threads
        .get_or_insert(threads.min(MOST_THREADS));
    let conclusion = libtest_mimic::run(&arguments, suite.trials);
    summarise(&mut lock(&suite.outcomes));
    Ok(conclusion.exit_code())
}
