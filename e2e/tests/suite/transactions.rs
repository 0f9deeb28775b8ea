//! What a reader of a SQL sink sees while the job writes: whole transactions, in order.

use std::{
    sync::atomic::{AtomicBool, AtomicU32, Ordering},
    thread::sleep,
    time::Duration,
};

use anyhow::{Context, Result, anyhow, ensure};
use bson::doc;
use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde_json::json;
use tailrace_e2e::{database::Database, job::Job};

use crate::{Lab, Suite, Tier, shop::restart_with, tests, without_debian, without_mariadb};

type SqlJob<'a> = Job<'a, dyn Database, dyn Database>;

const PEOPLE: u32 = 40;
const CARTS: u32 = 60;
/// Each transaction changes some of them, so that a short backlog fills many batches.
const WIDE_ROWS: u32 = 2000;
const TRANSACTIONS_A_ROUND: u32 = 150;

/// What a lane logs, at the level `debug`, when a staged statement has failed.
const REDONE: &str = "redone in order";

/// Each transaction ends by writing these into `clock`.
const SUMS: [&str; 5] = [
    "SELECT SUM(cents * CAST(SUBSTRING(id, 2) AS DECIMAL) + ASCII(id)) FROM $.people",
    "SELECT SUM(cents * CAST(SUBSTRING(email, 2) AS DECIMAL)) FROM $.people",
    "SELECT COALESCE(SUM(id * cart), 0) + (SELECT SUM(id) FROM $.carts) FROM $.goods",
    "SELECT COALESCE(SUM(n * cents), 0) FROM $.journal",
    "SELECT SUM(n) FROM $.wide",
];

pub fn add(suite: &mut Suite) {
    let pairs = [
        ("8.4", "sink", Tier::Sample),
        ("pg-18", "pg-sink-18", Tier::Sample),
        ("mariadb", "pg-sink-15", Tier::Sample),
        ("pg-15", "sink-8.0", Tier::Sample),
        ("8.0-no-gtids", "pg-sink-18", Tier::Full),
        ("9", "sink-9", Tier::Full),
        ("mariadb", "sink", Tier::Full),
    ];
    for (source, sink, tier) in pairs {
        let obstacle = without_mariadb(source).or(without_debian(&[source, sink]));
        let name = format!("transactions::{source}_to_{sink}::every_read_is_a_state_of_the_source");
        suite.add_to(tier, obstacle, name, move |lab| {
            let (source, sink) = (lab.database(source)?, lab.database(sink)?);
            every_read_is_a_state_of_the_source(lab.job(&*source, &*sink, &tables())?)
        });
    }
    tests!(suite:
        mongodb_transactions_arrive_whole,
        text_keys_unique_keys_and_cascades_are_written_on_several_connections,
        values_trade_places_under_partial_and_expression_indexes,
        a_column_that_postgres_adds_tears_no_transaction,
        a_shards_rows_outlast_a_replay_that_explains_its_sibling_otherwise,
        a_row_that_enters_a_filter_under_a_new_key_arrives,
        a_row_that_moves_between_shards_is_not_merged_away,
        a_null_that_cascades_onward_is_not_overtaken,
        a_child_that_changes_its_key_keeps_the_sinks_own_columns,
        a_commit_that_the_sink_lost_is_written_again,
    );
}

fn values(count: u32, row: impl Fn(u32) -> String) -> String {
    let rows: Vec<_> = (1..=count).map(|n| format!("({})", row(n))).collect();
    rows.join(", ")
}

fn tables() -> String {
    format!(
        "CREATE TABLE clock (id INT PRIMARY KEY, n INT, s0 BIGINT, s1 BIGINT, s2 BIGINT, s3 BIGINT, \
           s4 BIGINT);
         CREATE TABLE people (id VARCHAR(20) PRIMARY KEY, slot INT, \
           email VARCHAR(20) NOT NULL UNIQUE, cents INT);
         CREATE TABLE carts (id INT PRIMARY KEY, slot INT);
         CREATE TABLE goods (id INT PRIMARY KEY, cart INT NOT NULL, \
           FOREIGN KEY (cart) REFERENCES carts (id) ON DELETE CASCADE ON UPDATE CASCADE);
         CREATE TABLE journal (n INT, cents INT);
         CREATE TABLE wide (id INT PRIMARY KEY, n INT, pad VARCHAR(1500));
         INSERT INTO clock (id, n) VALUES (1, 0);
         INSERT INTO people VALUES {};
         INSERT INTO carts VALUES {};
         INSERT INTO wide VALUES {}",
        values(PEOPLE, |n| format!("'p{n}', {n}, 'e{n}', 1000")),
        values(CARTS, |n| format!("{n}, {n}")),
        values(WIDE_ROWS, |n| format!("{n}, 0, REPEAT('x', 1500)")),
    )
}

/// The source's application. It is the only writer, so it knows which email each person has.
struct Application {
    dice: StdRng,
    done: u32,
    emails: Vec<u32>,
}

impl Application {
    fn write(&mut self, job: &SqlJob<'_>, count: u32) -> Result<()> {
        let mut script = String::new();
        for _ in 0..count {
            self.done += 1;
            let body = self.transaction(job);
            if !self.done.is_multiple_of(50) {
                script += &format!("BEGIN; {body}; COMMIT;");
                continue;
            }
            let id = format!("'{}-{}'", job.schema, self.done);
            if job.source.kind() == "mysql" {
                script += &format!(
                    "XA START {id}; {body}; XA END {id}; XA PREPARE {id}; XA COMMIT {id};"
                );
            } else {
                job.write(&format!("{script} BEGIN; {body}; PREPARE TRANSACTION {id}"))?;
                job.write(&format!("COMMIT PREPARED {id}"))?;
                script.clear();
            }
        }
        job.write(&format!("{script} SELECT 1"))
    }

    fn transaction(&mut self, job: &SqlJob<'_>) -> String {
        let number = self.done;
        let [a, b] = [(); 2].map(|()| self.dice.random_range(1..=PEOPLE));
        let [from, to] = [(); 2].map(|()| self.dice.random_range(1..=CARTS));
        let cart = |slot| format!("(SELECT id FROM carts WHERE slot = {slot})");
        let first_wide = self.dice.random_range(0..WIDE_ROWS);
        let mut statements = vec![
            format!("UPDATE people SET cents = cents - {to} WHERE slot = {a}"),
            format!("UPDATE people SET cents = cents + {to} WHERE slot = {b}"),
            format!("INSERT INTO goods VALUES ({number}, {})", cart(from)),
            format!("INSERT INTO journal VALUES ({}, {a})", number % 5),
            format!(
                "UPDATE wide SET n = n + 1 WHERE id BETWEEN {first_wide} AND {first_wide} + 24"
            ),
        ];
        let move_goods = format!(
            "UPDATE goods SET cart = {} WHERE cart = {}",
            cart(to),
            cart(from)
        );
        let renew_cart = format!(
            "DELETE FROM carts WHERE slot = {from}; INSERT INTO carts VALUES (1000 + {number}, {from})"
        );
        statements.push(match self.dice.random_range(0..10) {
            0 => self.swap_emails(a, b),
            1 => format!(
                "UPDATE people SET id = 'p{}' WHERE slot = {a}",
                100 + number
            ),
            2 => format!("UPDATE people SET id = UPPER(id) WHERE slot = {a}"),
            3 => format!("{move_goods}; {renew_cart}"),
            4 => renew_cart,
            5 => format!("UPDATE carts SET id = 100000 + {number} WHERE slot = {from}"),
            6 => format!("UPDATE journal SET cents = cents + 1 WHERE n = {}", a % 5),
            7 if job.source.kind() == "postgres" => {
                format!("TRUNCATE journal; INSERT INTO journal VALUES (1, {a}), (1, {a})")
            }
            _ => format!("DELETE FROM journal WHERE cents = {b}"),
        });
        // Too large for a batch.
        if number.is_multiple_of(200) {
            statements.push("UPDATE wide SET n = n + 1".into());
        }
        statements.push(tick(&job.schema));
        statements.join("; ")
    }

    fn swap_emails(&mut self, a: u32, b: u32) -> String {
        self.emails.swap(a as usize, b as usize);
        let (of_a, of_b) = (self.emails[a as usize], self.emails[b as usize]);
        format!(
            "UPDATE people SET email = 'e0' WHERE slot = {a}; \
             UPDATE people SET email = 'e{of_b}' WHERE slot = {b}; \
             UPDATE people SET email = 'e{of_a}' WHERE slot = {a}"
        )
    }
}

fn tick(schema: &str) -> String {
    let mut assignments = "n = n + 1".to_owned();
    for (at, sum) in SUMS.iter().enumerate() {
        assignments += &format!(", s{at} = ({})", sum.replace('$', schema));
    }
    format!("UPDATE clock SET {assignments}")
}

/// Gives the clock, and by how much each sum differs from the one that the source had then.
fn audit(schema: &str) -> String {
    let mut columns = "n".to_owned();
    for (at, sum) in SUMS.iter().enumerate() {
        columns += &format!(", s{at} - ({})", sum.replace('$', schema));
    }
    format!("SELECT {columns} FROM {schema}.clock")
}

/// Runs `test` while the query is asked over and over. Its first column must never fall, and the
/// others must be 0. The test is given the last value of the first.
fn under_reads(
    sink: &dyn Database,
    query: &str,
    test: impl FnOnce(&AtomicU32) -> Result<()>,
) -> Result<()> {
    let (seen, has_ended) = (AtomicU32::new(0), AtomicBool::new(false));
    let read = || {
        let mut states = 0;
        while !has_ended.load(Ordering::Relaxed) {
            let answer = sink.rows(query)?.concat();
            let clock = answer[0].parse()?;
            let last = seen.swap(clock, Ordering::Relaxed);
            ensure!(clock >= last, "the sink went back from {last} to {clock}");
            let is_whole = answer[1..].iter().all(|difference| difference == "0");
            ensure!(is_whole, "the source never had {answer:?}");
            states += u32::from(clock != last);
            sleep(Duration::from_millis(5));
        }
        ensure!(states > 1, "the reader saw only {states} state(s)");
        Ok(())
    };
    std::thread::scope(|scope| {
        let reader =
            scope.spawn(|| read().inspect_err(|_| seen.store(u32::MAX, Ordering::Relaxed)));
        let outcome = test(&seen);
        has_ended.store(true, Ordering::Relaxed);
        let reads = reader.join().map_err(|_| anyhow!("the reader panicked"))?;
        reads.and(outcome)
    })
}

/// Someone else locks the row that every batch needs, and meanwhile alters a table that the later
/// batches have written ahead.
fn meddle(sink: &dyn Database, schema: &str, round: u32) -> Result<()> {
    let lock = sink.hold(&format!("SELECT n FROM {schema}.clock FOR UPDATE"))?;
    let alter = format!("ALTER TABLE wide ALTER COLUMN n SET DEFAULT {round}");
    std::thread::scope(|scope| {
        sleep(Duration::from_millis(300));
        let alteration = scope.spawn(|| sink.within(schema, &alter));
        sleep(Duration::from_millis(300));
        drop(lock);
        alteration
            .join()
            .map_err(|_| anyhow!("the ALTER panicked"))?
    })
}

fn every_read_is_a_state_of_the_source(mut job: SqlJob<'_>) -> Result<()> {
    job.write(&tick(&job.schema))?;
    job.start()?;
    job.mirror()?;
    job.settle()?;
    let mut application = Application {
        dice: StdRng::seed_from_u64(0),
        done: 0,
        emails: (0..=PEOPLE).collect(),
    };
    let (sink, schema) = (job.sink, job.target.clone());
    under_reads(sink, &audit(&schema), |seen| {
        application.write(&job, TRANSACTIONS_A_ROUND)?;
        for (round, workers) in (1..).zip([3, 1, 2]) {
            job.kill();
            application.write(&job, 2 * TRANSACTIONS_A_ROUND)?;
            let before = seen.load(Ordering::Relaxed);
            restart_with(&mut job, workers)?;
            if workers == 1 {
                meddle(sink, &schema, round)?;
            }
            job.until("some of the backlog", |_| {
                let clock = seen.load(Ordering::Relaxed);
                ensure!(clock > before || clock == u32::MAX, "none yet");
                Ok(())
            })?;
        }
        meddle(sink, &schema, 4)?;
        application.write(&job, TRANSACTIONS_A_ROUND)?;
        job.mirror()
    })
    .with_context(|| job.log())?;
    job.terminate()?;
    ensure!(!job.log().contains("pausing"), "{}", job.log());
    job.ensure_no_snapshot_repeated()
}

fn mongodb_transactions_arrive_whole(lab: &Lab) -> Result<()> {
    let (source, sink, schema) = (lab.mongodb()?, lab.database("pg-sink-18")?, lab.schema());
    for collection in ["checking", "savings"] {
        let create = doc! {"create": collection, "changeStreamPreAndPostImages": {"enabled": true}};
        source.run(&schema, create)?;
        let accounts: Vec<_> = (0..300).map(|id| doc! {"_id": id, "n": 0}).collect();
        source.run(&schema, doc! {"insert": collection, "documents": accounts})?;
    }
    let mut job = Job::new(&*source, &*sink, &schema)?
        .with(json!({"source": {"mongodb": {"updates": "PostImage"}}}));
    job.start()?;
    job.catch_up()?;
    job.settle()?;
    let sum = |table| format!("(SELECT sum((document::jsonb ->> 'n')::int) FROM {schema}.{table})");
    let query = format!("SELECT {0}, {0} + {1}", sum("checking"), sum("savings"));
    under_reads(&*sink, &query, |_| {
        for round in 0..60 {
            let add = |collection, n| {
                let update = doc! {"q": {"_id": {"$lte": 5 * round}}, "u": {"$inc": {"n": n}}, "multi": true};
                doc! {"update": collection, "updates": [update]}
            };
            source.transact(&schema, vec![add("checking", 1), add("savings", -1)])?;
            if round % 20 == 10 {
                restart_with(&mut job, 2)?;
            }
        }
        job.catch_up()
    })
}

fn text_keys_unique_keys_and_cascades_are_written_on_several_connections(lab: &Lab) -> Result<()> {
    let (source, sink) = (lab.database("8.4")?, lab.database("sink")?);
    let tables = format!(
        "CREATE TABLE people (id VARCHAR(20) PRIMARY KEY, email VARCHAR(20) UNIQUE, pad TEXT, \
           UNIQUE ((LOWER(email))));
         CREATE TABLE carts (id VARCHAR(20) PRIMARY KEY, person VARCHAR(20), \
           FOREIGN KEY (person) REFERENCES people (id) ON DELETE CASCADE);
         INSERT INTO people VALUES {}",
        values(2000, |n| format!("'p{n}', 'e{n}', ''"))
    );
    let mut job = lab.job(&*source, &*sink, &tables)?;
    job.mirror_and_stop()?;
    let note = "FOR EACH ROW INSERT INTO writers VALUES";
    sink.within(
        &job.target,
        &format!(
            "CREATE TABLE writers (what TEXT, id BIGINT);
             CREATE TRIGGER a AFTER UPDATE ON people {note} ('people', CONNECTION_ID());
             CREATE TRIGGER b AFTER INSERT ON carts {note} ('carts', CONNECTION_ID())"
        ),
    )?;
    let mut backlog = String::new();
    for n in 1..=1000 {
        backlog += &format!(
            "BEGIN; UPDATE people SET email = 'new{n}', pad = REPEAT('x', 10000) WHERE id = 'p{n}';
             INSERT INTO carts VALUES ('c{n}', 'p{n}'), ('d{n}', 'P{0}');
             DELETE FROM people WHERE id = 'p{0}'; COMMIT;",
            1000 + n
        );
    }
    job.write(&backlog)?;
    job.start_with(&[("RUST_LOG", "debug")])?;
    let schema = job.target.clone();
    let carts = format!("SELECT * FROM {schema}.carts ORDER BY id");
    job.agree(&carts, &carts)?;
    let writers = format!("SELECT COUNT(DISTINCT id) > 1 FROM {schema}.writers GROUP BY what");
    job.until_sink_has(&writers, "1 1")?;
    let log = job.log();
    ensure!(!log.contains(REDONE), "{log}");
    Ok(())
}

fn values_trade_places_under_partial_and_expression_indexes(lab: &Lab) -> Result<()> {
    let (source, sink) = (lab.database("pg-18")?, lab.database("pg-sink-18")?);
    let indexes = "CREATE UNIQUE INDEX ON people (lower(email));
                   CREATE UNIQUE INDEX ON people (team) WHERE leads";
    let tables = format!(
        "CREATE TABLE people (id INT PRIMARY KEY, email TEXT, team INT, leads BOOL); {indexes};
         INSERT INTO people VALUES (1, 'a', 1, false), (2, 'b', 1, true)"
    );
    let mut job = lab.job(&*source, &*sink, &tables)?;
    job.start()?;
    job.mirror()?;
    job.settle()?;
    sink.within(&job.target, indexes)?;
    job.terminate()?;
    job.start_with(&[("RUST_LOG", "debug")])?;
    job.write(
        "UPDATE people SET email = 'c', leads = false WHERE id = 2;
         UPDATE people SET email = 'B', leads = true WHERE id = 1;
         UPDATE people SET email = 'A' WHERE id = 2",
    )?;
    job.mirror()?;
    let log = job.log();
    ensure!(log.contains(REDONE) && !log.contains("pausing"), "{log}");
    Ok(())
}

/// The WAL shows the change only with the table's next row, in the middle of a transaction. The job
/// is stopped just before the sink's DDL.
fn a_column_that_postgres_adds_tears_no_transaction(lab: &Lab) -> Result<()> {
    let (source, sink) = (lab.database("pg-18")?, lab.database("pg-sink-18")?);
    let tables = "CREATE TABLE a (id INT PRIMARY KEY); CREATE TABLE b (id INT PRIMARY KEY)";
    let mut job = lab.job(&*source, &*sink, tables)?;
    job.mirror_and_stop()?;
    job.write("ALTER TABLE b ADD n INT")?;
    job.write(
        "TRUNCATE a; INSERT INTO a VALUES (1); SELECT pg_logical_emit_message(true, 'other', '');
         INSERT INTO b VALUES (1, 1)",
    )?;
    job.start_with(&[("TAILRACE_CRASH_AT", "control-recorded")])?;
    ensure!(job.wait()? == 137, "{}", job.log());
    let early = sink.rows(&format!("SELECT id FROM {}.a", job.target))?;
    ensure!(early.is_empty(), "a row came before the DDL");
    job.start()?;
    job.mirror()?;
    job.ensure_no_snapshot_repeated()
}

/// The first run pauses both shards at the new column. It crashes before a checkpoint has that, and
/// the replay finds the altered shard gone.
fn a_shards_rows_outlast_a_replay_that_explains_its_sibling_otherwise(lab: &Lab) -> Result<()> {
    let (source, sink) = (lab.database("pg-18")?, lab.database("pg-sink-18")?);
    let tables = "CREATE TABLE a (id INT PRIMARY KEY); CREATE TABLE b (id INT PRIMARY KEY)";
    let job = lab.job(&*source, &*sink, tables)?;
    let route = json!({"match": [format!("{}.*", job.schema)], "table": "merged", "shared": true});
    let mut job = job.with(json!({"routes": [route]}));
    job.start()?;
    job.settle()?;
    job.terminate()?;
    job.write(
        "INSERT INTO b VALUES (1); ALTER TABLE a ADD n INT; INSERT INTO a VALUES (2, 2);
         INSERT INTO b VALUES (3)",
    )?;
    job.start_with(&[("TAILRACE_CRASH_AT", "steps-queued")])?;
    ensure!(job.wait()? == 137, "{}", job.log());
    let rows = format!("SELECT id FROM {}.merged ORDER BY id", job.target);
    ensure!(sink.rows(&rows)?.concat() == ["1"], "nothing is replayed");
    job.write("DROP TABLE a")?;
    job.start()?;
    job.until_sink_has(&rows, "1 3")
}

/// Runs the changes as a backlog, and so in one batch.
fn in_one_batch(job: &mut SqlJob<'_>, changes: &str) -> Result<()> {
    job.start()?;
    job.until_logged("streaming")?;
    job.settle()?;
    job.terminate()?;
    job.write(&format!("BEGIN; {changes}; COMMIT"))?;
    job.start()
}

fn a_row_that_enters_a_filter_under_a_new_key_arrives(lab: &Lab) -> Result<()> {
    let (source, sink) = (lab.database("pg-18")?, lab.database("pg-sink-18")?);
    let table = "CREATE TABLE t (id INT PRIMARY KEY, code INT UNIQUE); INSERT INTO t VALUES (1, 1)";
    let job = lab.job(&*source, &*sink, table)?;
    let filter = json!({"match": [format!("{}.t", job.schema)], "where": "code > 5"});
    let mut job = job.with(json!({"transforms": [filter]}));
    in_one_batch(&mut job, "UPDATE t SET id = 2, code = 9")?;
    job.until_sink_has(&format!("SELECT * FROM {}.t", job.target), "2,9")
}

fn a_row_that_moves_between_shards_is_not_merged_away(lab: &Lab) -> Result<()> {
    let (source, sink) = (lab.database("8.4")?, lab.database("sink")?);
    let tables = "CREATE TABLE a (id INT PRIMARY KEY, n INT); CREATE TABLE b LIKE a;
                  INSERT INTO a VALUES (1, 1)";
    let job = lab.job(&*source, &*sink, tables)?;
    let route = json!({"match": [format!("{}.*", job.schema)], "table": "merged", "shared": true});
    let mut job = job.with(json!({"routes": [route]}));
    in_one_batch(&mut job, "INSERT INTO b VALUES (1, 2); DELETE FROM a")?;
    job.until_sink_has(&format!("SELECT * FROM {}.merged", job.target), "1,2")
}

fn a_null_that_cascades_onward_is_not_overtaken(lab: &Lab) -> Result<()> {
    let (source, sink) = (lab.database("8.4")?, lab.database("sink")?);
    let tables = "CREATE TABLE a (id INT PRIMARY KEY);
        CREATE TABLE b (id INT PRIMARY KEY, a INT UNIQUE, n INT,
          FOREIGN KEY (a) REFERENCES a (id) ON DELETE SET NULL);
        CREATE TABLE c (id INT PRIMARY KEY, a INT, FOREIGN KEY (a) REFERENCES b (a) ON UPDATE CASCADE);
        INSERT INTO a VALUES (1); INSERT INTO b VALUES (1, 1, 0); INSERT INTO c VALUES (1, 1)";
    let mut job = lab.job(&*source, &*sink, tables)?;
    in_one_batch(&mut job, "DELETE FROM a; UPDATE b SET n = 1")?;
    job.mirror()
}

fn a_child_that_changes_its_key_keeps_the_sinks_own_columns(lab: &Lab) -> Result<()> {
    let (source, sink) = (lab.database("8.4")?, lab.database("sink")?);
    let tables = "CREATE TABLE a (id INT PRIMARY KEY);
        CREATE TABLE b (id INT PRIMARY KEY, a INT, FOREIGN KEY (a) REFERENCES a (id) ON DELETE CASCADE);
        INSERT INTO a VALUES (1); INSERT INTO b VALUES (1, 1)";
    let mut job = lab.job(&*source, &*sink, tables)?;
    job.mirror_and_stop()?;
    sink.within(
        &job.target,
        "ALTER TABLE b ADD own INT; UPDATE b SET own = 7",
    )?;
    job.write("UPDATE b SET id = 2")?;
    job.start()?;
    job.until_sink_has(&format!("SELECT * FROM {}.b", job.target), "2,1,7")
}

/// The test undoes the commit by hand, and leaves the job's connections open, as a proxy would.
fn a_commit_that_the_sink_lost_is_written_again(lab: &Lab) -> Result<()> {
    for sink in ["sink", "pg-sink-18"] {
        let (source, sink) = (lab.database("8.4")?, lab.database(sink)?);
        let mut job = lab.job(&*source, &*sink, "CREATE TABLE t (id INT PRIMARY KEY)")?;
        let state = format!("{}_state", job.schema);
        job.spec["sink"]["stateSchema"] = state.clone().into();
        job.spec["checkpoint"]["interval"] = "1h".into();
        job.start()?;
        job.settle()?;
        job.terminate()?;
        let last = job.checkpoint()?["header"]["sequence"].as_u64();
        job.start()?;
        job.until("the epoch's only checkpoint", |job| {
            let sequence = job.checkpoint()?["header"]["sequence"].as_u64();
            ensure!(sequence > last.map(|claim| claim + 1), "none yet");
            Ok(())
        })?;
        let newest = format!("SELECT epoch, entry FROM {state}.lanes ORDER BY epoch DESC LIMIT 1");
        let kept = sink.rows(&newest)?.concat();
        job.write("INSERT INTO t VALUES (1)")?;
        job.mirror()?;
        let undo = format!(
            "BEGIN; UPDATE {state}.lanes SET entry = '{}' WHERE epoch = {}; DELETE FROM t; COMMIT",
            kept[1], kept[0]
        );
        sink.within(&job.target, &undo)?;
        job.write("INSERT INTO t VALUES (2)")?;
        job.mirror()?;
    }
    Ok(())
}
