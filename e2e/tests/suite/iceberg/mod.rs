//! What is special to the Iceberg sink. PyIceberg and chdb are the judges.

mod access;
mod bank;
mod commands;
mod crashes;
mod delivery;
mod other_engines;
mod own_columns;
mod partitions;
mod rows;
mod schemas;
mod shards;
mod spark;
mod takeovers;
mod types;
mod upkeep;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tailrace_e2e::{
    database::Database,
    iceberg::{Lake, Reader, Storage, Table},
    job::{self, Job},
    server::{self, Rows, Server},
};

use crate::{Suite, Tier};

/// On a new schema, with no tables yet.
type LakeJob<'a> = Job<'a, dyn Database, Lake>;

/// A source, a warehouse and a format version.
type Setting = (&'static str, Storage, u8);

const MYSQL: &str = "8.4";
const POSTGRES: &str = "pg-18";

pub fn add(suite: &mut Suite) {
    for add in [
        crashes::add,
        delivery::add,
        other_engines::add,
        own_columns::add,
        schemas::add,
        types::add,
        rows::add,
        shards::add,
        partitions::add,
        takeovers::add,
        access::add,
        upkeep::add,
        commands::add,
        spark::add,
    ] {
        add(suite);
    }
}

fn add_in(
    suite: &mut Suite,
    tier: Tier,
    name: &str,
    test: fn(&mut LakeJob<'_>) -> Result<()>,
    settings: &[Setting],
) {
    for &(source, storage, format) in settings {
        let name = format!("{name}::{source}_to_{storage:?}_v{format}");
        suite.add_to(tier, None, name, move |lab| {
            let (source, lake) = (lab.database(source)?, lab.lake(storage, format)?);
            let schema = lab.schema();
            source.create_schema(&schema)?;
            let mut job = lake.job(&*source, &schema)?;
            test(&mut job)
        });
    }
}

/// Adds a function as a test in each of some settings, to the tier that is named before them.
macro_rules! lake_test {
    ($suite:ident, $test:ident, $($tier:ident: $settings:expr),+ $(,)?) => {{
        let module = module_path!().trim_start_matches("suite::");
        let name = format!("{}::{}", module, stringify!($test));
        $(super::add_in($suite, $crate::Tier::$tier, &name, $test, &$settings);)+
    }};
}
use lake_test;

/// `t` has a key. `heap` has none, so a change that is repeated shows as an extra row.
const TABLES: &str = "CREATE TABLE t (id INT PRIMARY KEY, v INT); CREATE TABLE heap (n INT);
    INSERT INTO t VALUES (1, 1), (2, 2), (3, 3); INSERT INTO heap VALUES (1), (1)";

/// Changes both of [`TABLES`], however often it is run.
const CHANGE: &str =
    "BEGIN; UPDATE t SET v = v + 1 WHERE id < 3; INSERT INTO heap VALUES (2); COMMIT";

fn write(job: &LakeJob<'_>, sql: &str) -> Result<()> {
    job.source.within(&job.schema, sql)
}

fn table<'a>(job: &LakeJob<'a>, name: &str) -> Table<'a> {
    job.sink.table(&job.target, name)
}

/// Patches `spec.sink.iceberg`.
fn configure(job: &mut LakeJob<'_>, patch: Value) {
    job::merge(&mut job.spec["sink"]["iceberg"], patch);
}

fn secret(key: &str) -> Value {
    json!({"secretKeyRef": {"name": "db", "key": key}})
}

fn ensure_read(lake: &Lake, schema: &str, wanted: &Rows) -> Result<()> {
    for reader in Reader::ALL {
        server::ensure_same(wanted, &lake.read(schema, reader)?)
            .with_context(|| format!("as {reader:?} reads it"))?;
    }
    Ok(())
}

fn until_read<S: Server + ?Sized>(job: &mut Job<'_, S, Lake>, wanted: &Rows) -> Result<()> {
    job.until("the readers' rows", |job| {
        ensure_read(job.sink, &job.target, wanted)
    })
}

/// Waits until both readers have the rows that the source has now.
fn until_equal<S: Server + ?Sized>(job: &mut Job<'_, S, Lake>) -> Result<()> {
    let wanted = job.source.contents(&job.schema)?;
    until_read(job, &wanted)
}

/// For a job that has ended.
fn ensure_equal(job: &LakeJob<'_>) -> Result<()> {
    let wanted = job.source.contents(&job.schema)?;
    ensure_read(job.sink, &job.target, &wanted).with_context(|| job.log())
}

/// Makes tables, and runs the job until they stream.
fn begin(job: &mut LakeJob<'_>, setup: &str) -> Result<()> {
    write(job, setup)?;
    job.start()?;
    until_equal(job)?;
    job.settle()
}

/// Runs SQL in the source, and waits for the readers.
fn follow(job: &mut LakeJob<'_>, change: &str) -> Result<()> {
    write(job, change)?;
    until_equal(job).with_context(|| change.to_owned())
}

/// Stops the job, which must have got here with no new snapshot, and reads the tables once more.
fn finish(job: &mut LakeJob<'_>) -> Result<()> {
    job.terminate()?;
    job.ensure_no_snapshot_repeated()?;
    ensure_equal(job)
}

/// Waits until the catalog has counted this many.
fn until_counted(job: &mut LakeJob<'_>, event: &str, count: u64) -> Result<()> {
    job.until(event, |job| {
        let found = job.sink.door()?.count(event)?;
        ensure!(found >= count, "the catalog has counted {found}");
        Ok(())
    })
}
