//! A new snapshot of a table that people are reading.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tailrace_e2e::{
    database::Database,
    eventually,
    job::Job,
    postgres::{Postgres, Version},
    workload::numbers,
};

use crate::{
    Lab, Suite, Tier,
    shop::{Edit, ORDERS, Shop, ShopJob, restart_with, stream, under_traffic, with_shop},
    store_faults::clickhouse,
    tests,
};

pub fn add(suite: &mut Suite) {
    for sink in [
        "sink",
        "pg-sink-18",
        "clickhouse",
        "elasticsearch",
        "opensearch",
        "redis",
        "hbase",
    ] {
        let tier = Tier::sample_if(sink != "opensearch");
        suite.add_to(
            tier,
            None,
            format!("asides::{sink}::a_recopy_is_killed_under_a_reader"),
            move |lab| with_shop(lab, "8.4", sink, a_recopy_is_killed_under_a_reader),
        );
        suite.add_to(
            tier,
            None,
            format!("asides::{sink}::a_key_changes_its_type_under_a_reader"),
            move |lab| with_shop(lab, "8.4", sink, a_key_changes_its_type_under_a_reader),
        );
    }
    for sink in ["sink", "pg-sink-18"] {
        suite.add(
            format!("asides::{sink}::a_table_that_leaves_the_job_is_untouched"),
            move |lab| a_table_that_leaves_the_job_is_untouched(lab, sink),
        );
        suite.add(
            format!("asides::{sink}::a_row_that_the_owner_forbids_can_be_skipped"),
            move |lab| a_row_that_the_owner_forbids_can_be_skipped(lab, sink),
        );
    }
    tests!(suite:
        what_the_owner_added_stays_in_postgres,
        what_the_owner_added_stays_in_mysql,
        columns_in_mysql_end_with_their_new_types,
        a_narrower_key_in_postgres_keeps_the_owners_references,
        a_lost_aside_empties_no_clickhouse_table,
        tables_that_cascades_tie_are_read_in_chunks_under_cascades,
    );
}

/// A snapshot of the orders then takes a few seconds.
fn slow() -> Value {
    json!({"limits": {"sourceRowsPerSecond": 200}, "checkpoint": {"interval": "300ms"}})
}

/// Runs `test` while a reader requires every order from the tenth on to be in the sink.
fn under_a_reader(
    job: &mut ShopJob<'_>,
    test: impl FnOnce(&mut ShopJob<'_>) -> Result<()>,
) -> Result<()> {
    let (sink, schema) = (job.sink, job.target.clone());
    let read = |_| {
        // It lists the tables and then reads each, and an aside may go in between.
        let contents = eventually("a read", || sink.contents(&schema))?;
        let orders = contents.get("orders").context("the orders are gone")?;
        let ids = orders.iter().filter_map(|row| row.get("id")?.parse().ok());
        let seen = ids.filter(|id| (10..=ORDERS).contains(id)).count();
        ensure!(
            seen == (10..=ORDERS).count(),
            "a reader saw only {seen} of the orders"
        );
        std::thread::sleep(Duration::from_millis(50));
        Ok(())
    };
    under_traffic(read, |reader| {
        test(job)?;
        reader.advance_by(2)
    })
}

/// Each run is killed in the middle of the snapshot, and the source loses an order each time.
fn kill_during_the_snapshot(shop: &Shop, job: &mut ShopJob<'_>) -> Result<()> {
    for workers in [1, 3, 2] {
        restart_with(job, workers)?;
        std::thread::sleep(Duration::from_millis(900));
        shop.edit(&job.schema, &[Edit::Remove(3 + workers), Edit::Count(20)])?;
    }
    job.start()?;
    job.until("the second snapshot", |job| {
        ensure!(job.checkpoint()?["state"]["snapshots_finished"] == 2);
        job.is_settled()
    })?;
    job.catch_up()
}

fn a_recopy_is_killed_under_a_reader(shop: &Shop, mut job: ShopJob<'_>) -> Result<()> {
    stream(&mut job)?;
    job.terminate()?;
    // A recopy discards the table's changes, this one among them.
    shop.edit(&job.schema, &[Edit::Remove(2)])?;
    let recopy = json!({"operations": [{"name": "again", "recopy": ["*.orders"]}]});
    let mut job = job.with(slow()).with(recopy);
    under_a_reader(&mut job, |job| kill_during_the_snapshot(shop, job))
}

fn a_key_changes_its_type_under_a_reader(shop: &Shop, mut job: ShopJob<'_>) -> Result<()> {
    let Shop::Sql(source) = shop else {
        unreachable!("the source is MySQL");
    };
    stream(&mut job)?;
    job.terminate()?;
    shop.edit(&job.schema, &[Edit::Remove(2)])?;
    source.within(
        &job.schema,
        &source.retype("orders", "id", "VARCHAR(12) NOT NULL"),
    )?;
    let recopy = json!({"operations": [{"name": "again", "recopy": ["*.orders"]}]});
    let mut job = job.with(slow()).with(recopy);
    under_a_reader(&mut job, |job| kill_during_the_snapshot(shop, job))
}

fn asides(sink: &dyn Database, state_schema: &str) -> Result<usize> {
    let query = format!(
        "SELECT table_name FROM information_schema.tables WHERE table_schema = '{state_schema}' AND table_name LIKE '%aside%'"
    );
    Ok(sink.rows(&query)?.len())
}

fn a_table_that_leaves_the_job_is_untouched(lab: &Lab, sink: &'static str) -> Result<()> {
    let (source, sink) = (lab.database("8.4")?, lab.database(sink)?);
    let setup = format!(
        "CREATE TABLE other (id INT PRIMARY KEY); CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t SELECT n FROM {}",
        numbers(5000)
    );
    let job = lab.job(&*source, &*sink, &setup)?;
    let (schema, state_schema) = (job.schema.clone(), format!("{}_state", job.schema));
    let mut job = job.with(json!({"sink": {"stateSchema": state_schema}}));
    job.mirror_and_stop()?;

    job.write("DELETE FROM t WHERE id <= 100")?;
    job.spec["limits"] = json!({"sourceRowsPerSecond": 10});
    job.operate(json!({"name": "again", "recopy": ["*.t"]}))?;
    job.until("an aside", |_| {
        ensure!(asides(&*sink, &state_schema)? == 1);
        Ok(())
    })?;
    job.spec["source"]["tables"] = json!([format!("{schema}.other")]);
    job.start()?;
    job.until("the aside to go", |_| {
        ensure!(asides(&*sink, &state_schema)? == 0);
        Ok(())
    })?;
    job.settle()?;
    job.until_sink_has(&format!("SELECT COUNT(*) FROM {schema}.t"), "5000")
}

fn a_row_that_the_owner_forbids_can_be_skipped(lab: &Lab, sink: &'static str) -> Result<()> {
    let (source, sink) = (lab.database("8.4")?, lab.database(sink)?);
    let setup = "CREATE TABLE t (id INT PRIMARY KEY, v INT); INSERT INTO t VALUES (1, 1), (2, 2)";
    let mut job = lab.job(&*source, &*sink, setup)?;
    job.mirror_and_stop()?;
    sink.within(
        &job.target,
        "ALTER TABLE t ADD CONSTRAINT small CHECK (v < 100)",
    )?;
    job.write("DELETE FROM t WHERE id = 2; INSERT INTO t VALUES (3, 3), (4, 400)")?;
    job.operate(json!({"name": "again", "recopy": ["*.t"]}))?;
    let status = job.until_status("the row's id", |status| {
        status["troubledTables"][0]["errorId"].is_string()
    })?;
    let ids = format!("SELECT id FROM {}.t ORDER BY 1", job.target);
    job.until_sink_has(&ids, "1 2")?;
    job.operate(json!({"name": "skip", "skip": status["troubledTables"][0]["errorId"]}))?;
    job.until_sink_has(&ids, "1 3")
}

const PEOPLE: &str = "CREATE TABLE people (id INT PRIMARY KEY, name VARCHAR(9), pay INT); \
    INSERT INTO people VALUES (1, 'ann', 10), (2, 'bob', 20), (3, 'cy', 30)";

/// A changed transform, with a wider column and one row less.
fn snapshot_people_again<S, K>(job: &mut Job<'_, S, K>, widened: &str) -> Result<()>
where
    S: Database + ?Sized,
    K: Database + ?Sized,
{
    job.write(&job.source.retype("people", widened, "BIGINT"))?;
    job.write("UPDATE people SET pay = 11 WHERE id = 1")?;
    job.spec["transforms"] = json!([{"match": ["*.people"], "where": "pay < 30"}]);
    job.start()?;
    job.until_sink_has(
        &format!("SELECT id, pay FROM {}.people ORDER BY 1", job.target),
        "1,11 2,20",
    )?;
    job.settle()
}

fn what_the_owner_added_stays_in_postgres(lab: &Lab) -> Result<()> {
    let (source, sink) = (lab.postgres("pg-18")?, Postgres::light(Version::V18, &[])?);
    sink.run("GRANT SET ON PARAMETER session_replication_role TO cdc")?;
    let mut job = lab.job(&*source, &sink, PEOPLE)?;
    job.write("ALTER TABLE people REPLICA IDENTITY FULL")?;
    job.mirror_and_stop()?;
    let schema = job.target.clone();
    sink.run(&format!(
        "SET search_path = {schema}; CREATE ROLE analyst; SET ROLE cdc;
         GRANT SELECT ON people TO analyst;
         ALTER TABLE people ENABLE ROW LEVEL SECURITY;
         CREATE POLICY first ON people TO analyst USING (id = 1);
         CREATE VIEW names AS SELECT id, name FROM people; GRANT SELECT ON names TO analyst;
         CREATE INDEX by_name ON people (name); COMMENT ON TABLE people IS 'staff';
         CREATE TRIGGER quiet BEFORE UPDATE OF id ON people FOR EACH ROW EXECUTE FUNCTION suppress_redundant_updates_trigger();
         CREATE TABLE notes (person int REFERENCES people); INSERT INTO notes VALUES (1)"
    ))?;
    let additions = format!(
        "SELECT relrowsecurity, relacl, obj_description(c.oid),
           (SELECT string_agg(polname, ',') FROM pg_policy WHERE polrelid = c.oid),
           (SELECT string_agg(tgname, ',') FROM pg_trigger WHERE tgrelid = c.oid AND NOT tgisinternal),
           (SELECT string_agg(conname, ',') FROM pg_constraint WHERE confrelid = c.oid),
           to_regclass('{schema}.by_name'),
           (SELECT relacl::text || relowner FROM pg_class WHERE oid = '{schema}.names'::regclass)
         FROM pg_class c WHERE oid = '{schema}.people'::regclass"
    );
    let before = sink.rows(&additions)?;
    ensure!(!before.concat().contains(&"\\N".into()), "{before:?}");
    snapshot_people_again(&mut job, "id")?;
    let after = sink.rows(&additions)?;
    ensure!(after == before, "{after:?}, not {before:?}");
    job.until_sink_has(
        &format!("SELECT pg_typeof(id), name FROM {schema}.names WHERE id = 1"),
        "bigint,ann",
    )
}

fn what_the_owner_added_stays_in_mysql(lab: &Lab) -> Result<()> {
    let (source, sink) = (lab.server("8.4")?, lab.server("sink")?);
    let mut job = lab.job(&*source, &*sink, PEOPLE)?;
    job.mirror_and_stop()?;
    let schema = job.target.clone();
    sink.run(&format!(
        "USE {schema}; CREATE VIEW names AS SELECT id, name FROM people;
         ALTER TABLE people ADD INDEX by_name (name), COMMENT 'staff';
         CREATE TRIGGER quiet BEFORE DELETE ON people FOR EACH ROW SET @deleted = OLD.id;
         CREATE TABLE notes (person INT, FOREIGN KEY (person) REFERENCES people (id));
         INSERT INTO notes VALUES (1)"
    ))?;
    snapshot_people_again(&mut job, "pay")?;
    let additions = format!(
        "SELECT table_comment FROM information_schema.tables WHERE table_schema = '{schema}' AND table_name = 'people'
         UNION ALL SELECT trigger_name FROM information_schema.triggers WHERE trigger_schema = '{schema}'
         UNION ALL SELECT unique_constraint_name FROM information_schema.referential_constraints WHERE constraint_schema = '{schema}'
         UNION ALL SELECT data_type FROM information_schema.columns WHERE table_schema = '{schema}' AND table_name = 'people' AND column_name = 'pay'
         UNION ALL SELECT index_name FROM information_schema.statistics WHERE table_schema = '{schema}' AND column_name = 'name'
         UNION ALL SELECT name FROM {schema}.names WHERE id = 1"
    );
    job.until_sink_has(&additions, "staff quiet PRIMARY bigint by_name ann")
}

/// Neither type holds the other, so each column is text for a while.
fn columns_in_mysql_end_with_their_new_types(lab: &Lab) -> Result<()> {
    let (source, sink) = (lab.server("8.4")?, lab.server("sink")?);
    let setup = "CREATE TABLE t (id INT PRIMARY KEY, n INT, state ENUM('a', 'b'), email VARCHAR(20), UNIQUE (email(5)));
        INSERT INTO t VALUES (1, -1, 'b', 'ann')";
    let mut job = lab.job(&*source, &*sink, setup)?;
    job.mirror_and_stop()?;
    let schema = job.target.clone();
    sink.within(
        &schema,
        "ALTER TABLE t ADD INDEX (state), ADD CHECK (id > 0), ADD own INT; UPDATE t SET own = 7",
    )?;
    job.write("UPDATE t SET n = 0, state = 'a'; ALTER TABLE t MODIFY n INT UNSIGNED, MODIFY state ENUM('a', 'c'); UPDATE t SET n = 4000000000, state = 'c'")?;
    job.operate(json!({"name": "again", "recopy": ["*.t"]}))?;
    job.until_sink_has(
        &format!("SELECT n, state, own FROM {schema}.t"),
        "4000000000,c,7",
    )?;
    let types = format!(
        "SELECT column_type FROM information_schema.columns WHERE table_schema = '{schema}' AND column_name IN ('n', 'state') ORDER BY column_name"
    );
    job.until_sink_has(&types, "int unsigned enum('a','c')")?;
    job.settle()?;
    let checks = format!(
        "SELECT COUNT(*) FROM information_schema.check_constraints WHERE constraint_schema = '{schema}'"
    );
    job.until_sink_has(&checks, "1")
}

fn a_narrower_key_in_postgres_keeps_the_owners_references(lab: &Lab) -> Result<()> {
    let (source, sink) = (lab.postgres("pg-18")?, lab.postgres("pg-replica-18")?);
    let setup = "CREATE TABLE t (id varchar(50) PRIMARY KEY, v int); INSERT INTO t VALUES ('a', 1)";
    let mut job = lab.job(&*source, &*sink, setup)?;
    job.mirror_and_stop()?;
    sink.within(
        &job.target,
        "CREATE TABLE notes (t varchar(50) REFERENCES t); INSERT INTO notes VALUES ('a')",
    )?;
    job.write("ALTER TABLE t ALTER id TYPE varchar(20); UPDATE t SET v = 2")?;
    job.operate(json!({"name": "again", "recopy": ["*.t"]}))?;
    job.until_sink_has(
        &format!(
            "SELECT v FROM {0}.t JOIN {0}.notes ON notes.t = t.id",
            job.target
        ),
        "2",
    )
}

fn a_lost_aside_empties_no_clickhouse_table(lab: &Lab) -> Result<()> {
    let (source, sink) = (lab.server("8.4")?, clickhouse(lab)?);
    with_shop(lab, "8.4", "clickhouse", |_, mut job| {
        stream(&mut job)?;
        job.terminate()?;
        let schema = job.schema.clone();
        source.within(
            &schema,
            "DELETE FROM orders WHERE id = 2; ALTER TABLE orders MODIFY id VARCHAR(12)",
        )?;
        let mut job = job.with(slow());
        under_a_reader(&mut job, |job| {
            job.start()?;
            let aside = job.until("an aside with rows", |_| {
let query = format!("SELECT name FROM system.tables WHERE database = '{schema}' AND name LIKE '%aside%' AND total_rows > 0");
let name = sink.run(&query)?;
ensure!(!name.trim().is_empty());
Ok(name)
})?;
            job.kill();
            sink.run(&format!("DROP TABLE {schema}.{} SYNC", aside.trim()))?;
            job.start()?;
            let key = format!(
                "SELECT type FROM system.columns WHERE database = '{schema}' AND table = 'orders' AND name = 'id'"
            );
            job.until("the new key", |_| {
                ensure!(sink.run(&key)?.trim() == "String");
                Ok(())
            })?;
            job.catch_up()
        })
    })
}

fn tables_that_cascades_tie_are_read_in_chunks_under_cascades(lab: &Lab) -> Result<()> {
    let (source, sink) = (lab.database("8.4")?, lab.database("pg-sink-18")?);
    let setup = format!(
        "CREATE TABLE team (id INT PRIMARY KEY);
         CREATE TABLE player (id INT PRIMARY KEY, team INT, FOREIGN KEY (team) REFERENCES team (id) ON DELETE CASCADE ON UPDATE CASCADE);
         INSERT INTO team SELECT n FROM {}; INSERT INTO player SELECT n, 1 + n % 2000 FROM {}",
        numbers(2000),
        numbers(6000)
    );
    let mut job = lab.job(&*source, &*sink, &setup)?;
    job.spec["limits"] = json!({"sourceRowsPerSecond": 4000});
    job.spec["checkpoint"]["interval"] = "300ms".into();
    let schema = job.schema.clone();
    let cascade = |number: u32| {
        let (gone, moved) = (2 * number + 1, 2 * number + 2);
        let sql = format!(
            "DELETE FROM team WHERE id = {gone}; UPDATE team SET id = -id WHERE id = {moved}"
        );
        source.within(&schema, &sql)
    };
    under_traffic(cascade, |traffic| {
        for workers in [2, 3] {
            restart_with(&mut job, workers)?;
            traffic.advance()?;
        }
        job.until_snapshotted("player")?;
        traffic.advance()
    })?;
    job.mirror()?;
    job.ensure_no_snapshot_repeated()
}
