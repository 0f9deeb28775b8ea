//! The kinds of table that a PostgreSQL source can have, and what its WAL shows of each.

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tailrace_e2e::{checkpoint::Snapshots, database::Database, job::Job, postgres::Postgres};

use crate::{Lab, Suite, Tier, in_turn, without_debian};

pub type PgJob<'a> = Job<'a, Postgres, Postgres>;
type Test = fn(PgJob<'_>) -> Result<()>;

/// Each runs after its setup: from both versions, or in the sample from one.
const ON_EACH_VERSION: [(&str, &str, Test); 6] = [
    (
        "partitions_are_one_table",
        PARTITIONED,
        partitions_are_one_table,
    ),
    (
        "every_replica_identity_is_followed",
        IDENTITIES,
        every_replica_identity_is_followed,
    ),
    (
        "unchanged_toast_values_stay",
        TOASTED,
        unchanged_toast_values_stay,
    ),
    (
        "changes_that_the_wal_hides_are_found",
        PLAIN,
        changes_that_the_wal_hides_are_found,
    ),
    (
        "a_backlog_of_column_changes_is_followed",
        PLAIN,
        a_backlog_of_column_changes_is_followed,
    ),
    (
        "the_applications_updates_never_fail",
        PLAIN,
        the_applications_updates_never_fail,
    ),
];

pub fn add(suite: &mut Suite) {
    let sources = ["pg-15", "pg-18"];
    for source in sources {
        for (number, (name, setup, test)) in ON_EACH_VERSION.into_iter().enumerate() {
            let run = move |lab: &Lab| {
                test(lab.job(
                    &*lab.postgres(source)?,
                    &*lab.postgres("pg-sink-18")?,
                    setup,
                )?)
            };
            suite.add_to(
                Tier::sample_if(source == in_turn(&sources, number + 1)),
                without_debian(&[source]),
                format!("postgres_tables::{source}::{name}"),
                run,
            );
        }
    }
}

pub const PLAIN: &str = "CREATE TYPE mood AS ENUM ('sad', 'ok');
    CREATE TABLE t (id int PRIMARY KEY, a int NOT NULL, b int, code text UNIQUE, moods mood[]);
    INSERT INTO t SELECT n, n, -n, 'c' || n, '{sad}' FROM generate_series(1, 50) n";

/// Waits until each table's rows print the same.
pub fn agree(job: &mut PgJob<'_>, tables: &[&str]) -> Result<()> {
    for table in tables {
        let query = format!(
            "SELECT to_jsonb(t)::text FROM {}.{table} t ORDER BY 1",
            job.schema
        );
        job.agree(&query, &query)?;
    }
    job.settle()
}

/// By the last checkpoint, which is enough to wait on.
fn snapshots_so_far(job: &PgJob<'_>) -> Result<u64> {
    Ok(Snapshots::of(&job.checkpoint()?)?.finished)
}

pub const PARTITIONED: &str = "CREATE TABLE t (id int, day int, v text, PRIMARY KEY (id, day)) \
                           PARTITION BY RANGE (day);
    CREATE TABLE t1 PARTITION OF t FOR VALUES FROM (0) TO (10);
    CREATE TABLE t2 (v text, gone int, day int NOT NULL, id int NOT NULL); ALTER TABLE t2 DROP \
                           gone;
    ALTER TABLE t ATTACH PARTITION t2 FOR VALUES FROM (10) TO (20);
    INSERT INTO t SELECT n, n % 20, 'v' FROM generate_series(1, 100) n;
    CREATE TABLE bare (day int, v text) PARTITION BY LIST (day); CREATE TABLE bare1 PARTITION OF \
                           bare FOR VALUES IN (1);
    INSERT INTO bare VALUES (1, 'a'), (1, 'a')";

fn partitions_are_one_table(mut job: PgJob<'_>) -> Result<()> {
    job.start()?;
    agree(&mut job, &["t", "bare"])?;
    for change in [
        "UPDATE t SET day = 15, v = 'moved' WHERE id < 4; DELETE FROM t WHERE day = 12; UPDATE \
         bare SET v = 'b'",
        "CREATE TABLE t3 PARTITION OF t FOR VALUES FROM (20) TO (30); INSERT INTO t VALUES (1, \
         25, 'new')",
        "ALTER TABLE t ADD w int DEFAULT 4; UPDATE t SET w = 5 WHERE day = 15",
        "TRUNCATE t; INSERT INTO t SELECT n, n, 'again' FROM generate_series(1, 29) n",
        "VACUUM FULL @.t3",
    ] {
        if change.starts_with("VACUUM") {
            job.source.run(&change.replace('@', &job.schema))
        } else {
            job.write(change)
        }?;
        let unnamed = format!(
            "SELECT relid FROM pg_partition_tree('{}.t') WHERE relid NOT IN (SELECT prrelid FROM \
             pg_publication_rel)",
            job.schema
        );
        job.until("each partition to be pinned", |job| {
            job.source
                .rows(&unnamed)?
                .is_empty()
                .then_some(())
                .context("no")
        })?;
        agree(&mut job, &["t", "bare"]).context(change)?;
        // Between two looks at the catalogs, a new column and a TRUNCATE could also be a rewrite.
        job.until("a look at the catalogs", |job| {
            for entry in job.catalog()? {
                let notes = entry[1]["standing"]["Live"]["notes"].as_str();
                ensure!(!notes.context("no notes")?.contains(r#""version":"""#));
            }
            Ok(())
        })?;
    }
    job.ensure_snapshots_finished(2)?;
    ensure!(job.sink.tables(&job.target)?.len() == 2, "{}", job.log());
    for change in [
        "TRUNCATE t1",
        "CREATE TABLE t4 (LIKE t); INSERT INTO t4 VALUES (1, 35, 'brought'); ALTER TABLE t ATTACH \
         PARTITION t4 FOR VALUES FROM (30) TO (40)",
        "DROP TABLE t2",
        "CREATE TABLE bare2 PARTITION OF bare FOR VALUES IN (2); INSERT INTO bare VALUES (2, \
         'c'); UPDATE bare SET v = 'd'",
    ] {
        job.write(change)?;
        agree(&mut job, &["t", "bare"]).context(change)?;
    }
    job.kill();
    job.write(
        "CREATE TABLE t5 PARTITION OF t FOR VALUES FROM (50) TO (60); INSERT INTO t VALUES (1, \
         55, 'brief')",
    )?;
    job.write("DROP TABLE t5; INSERT INTO t VALUES (2, 25, 'last')")?;
    job.start()?;
    agree(&mut job, &["t"])?;
    job.kill();
    let unlogged = job.write("ALTER TABLE t3 SET UNLOGGED");
    ensure!(
        unlogged.is_err_and(|error| format!("{error:#}").contains("publication")),
        "its rows could pass unseen"
    );
    job.write("ALTER TABLE t DETACH PARTITION t3; DELETE FROM t3 WHERE id = 2")?;
    let named = |publications: &str| {
        format!(
            "SELECT count(*) FROM pg_publication p JOIN pg_publication_rel ON prpubid = p.oid \
             WHERE prrelid = '{}.t3'::regclass AND {publications}",
            job.schema
        )
    };
    let (carried, pinned) = (named("pubdelete"), named("NOT pubdelete"));
    ensure!(
        job.source.value(&carried)? == "0",
        "its later rows would be taken for the root's"
    );
    job.start()?;
    agree(&mut job, &["t", "t3"])?;
    job.until("its pin to go", |job| {
        (job.source.value(&pinned)? == "0")
            .then_some(())
            .context("no")
    })
}

const IDENTITIES: &str = "CREATE TABLE standard (id int PRIMARY KEY, code int NOT NULL, v text);
    CREATE TABLE whole (LIKE standard INCLUDING ALL); ALTER TABLE whole REPLICA IDENTITY FULL;
    CREATE TABLE nothing (LIKE standard INCLUDING ALL); ALTER TABLE nothing REPLICA IDENTITY \
                          NOTHING;
    CREATE TABLE indexed (LIKE standard INCLUDING ALL); CREATE UNIQUE INDEX by_code ON indexed \
                          (code);
    ALTER TABLE indexed REPLICA IDENTITY USING INDEX by_code;
    CREATE TABLE keyless (LIKE standard);
    CREATE TABLE postponed (LIKE standard, PRIMARY KEY (id) DEFERRABLE);
    CREATE TABLE parent (LIKE standard INCLUDING ALL); CREATE TABLE heir () INHERITS (parent); \
                          INSERT INTO heir VALUES (1, 1, 'own')";

fn every_replica_identity_is_followed(mut job: PgJob<'_>) -> Result<()> {
    let tables = [
        "standard",
        "whole",
        "nothing",
        "indexed",
        "keyless",
        "postponed",
    ];
    let each = |job: &PgJob<'_>, sql: &str| {
        tables
            .iter()
            .try_for_each(|table| job.write(&sql.replace('@', table)))
    };
    each(
        &job,
        "INSERT INTO @ SELECT n, n, 'v' FROM generate_series(1, 20) n",
    )?;
    let kept = Job::new(job.source, job.sink, &job.schema)?
        .with(json!({"source": {"postgres": {"replicaIdentity": "Keep"}}}));
    kept.says("run", 1, &["REPLICA IDENTITY FULL"])?;
    job.says("check", 0, &["keyless can be given REPLICA IDENTITY FULL"])?;
    job.start()?;
    agree(&mut job, &tables)?;
    each(
        &job,
        "UPDATE @ SET v = 'new' WHERE id < 5; UPDATE @ SET id = -id WHERE id = 6; UPDATE @ SET \
         code = -code WHERE id = 7; DELETE FROM @ WHERE id = 8",
    )?;
    job.write(
        "UPDATE postponed SET id = id + 1; INSERT INTO parent VALUES (1, 1, 'p'); UPDATE parent \
         SET code = 2",
    )?;
    agree(&mut job, &tables)?;
    job.until_sink_has(
        &format!(
            "SELECT * FROM {0}.parent UNION ALL SELECT * FROM {0}.heir",
            job.target
        ),
        "1,2,p 1,2,own",
    )?;
    let full = format!(
        "SELECT relname FROM pg_class WHERE relnamespace = '{}'::regnamespace AND relreplident = \
         'f' ORDER BY 1",
        job.schema
    );
    ensure!(
        job.source.rows(&full)?.concat() == ["heir", "keyless", "nothing", "postponed", "whole"]
    );
    job.terminate()?;
    job.ensure_no_snapshot_repeated()
}

const TOASTED: &str = "CREATE TABLE t (id int PRIMARY KEY, n int, body text); ALTER TABLE t ALTER \
                       body SET STORAGE EXTERNAL;
    INSERT INTO t SELECT n, 0, repeat(md5(n::text), 300) FROM generate_series(1, 400) n";

fn unchanged_toast_values_stay(job: PgJob<'_>) -> Result<()> {
    let mut job = job.with(json!({"limits": {"sourceRowsPerSecond": 300}}));
    job.start()?;
    job.until("the snapshot to end under updates", |job| {
        job.write("UPDATE t SET n = n + 1 WHERE id % 100 = 1")?;
        ensure!(snapshots_so_far(job)? > 0, "not yet");
        Ok(())
    })?;
    job.write(
        "UPDATE t SET id = -id WHERE id < 4; UPDATE t SET n = 9 WHERE id = -1; UPDATE t SET body \
         = NULL WHERE id = 5",
    )?;
    agree(&mut job, &["t"])?;
    ensure!(
        job.source.value(&format!(
            "SELECT relreplident FROM pg_class WHERE oid = '{}.t'::regclass",
            job.schema
        ))? == "d"
    );
    job.terminate()?;
    job.ensure_snapshots_finished(1)
}

fn changes_that_the_wal_hides_are_found(mut job: PgJob<'_>) -> Result<()> {
    job.start()?;
    agree(&mut job, &["t"])?;
    for change in [
        "ALTER TABLE t ALTER a DROP NOT NULL; UPDATE t SET a = NULL WHERE id = 1",
        "ALTER TYPE mood ADD VALUE 'so, so' BEFORE 'ok'",
        "ALTER TYPE mood ADD VALUE 'glad'; COMMIT; UPDATE t SET moods = '{glad,\"so, so\"}' WHERE \
         id = 2",
        "ALTER TABLE t ADD at timestamptz DEFAULT now(), ADD tags text[] DEFAULT '{a,\"b c\"}'",
        "CLUSTER t USING t_pkey",
    ] {
        job.write(change)?;
        let labels = format!("SELECT enum_range(NULL::{}.mood)", job.schema);
        job.agree(&labels, &labels)?;
        agree(&mut job, &["t"]).context(change)?;
        if !change.starts_with("CLUSTER") {
            job.ensure_snapshots_finished(1).context(change)?;
        }
    }
    for change in [
        "ALTER TABLE t ALTER b TYPE int USING b * 2",
        "ALTER TABLE t ADD dice float8 DEFAULT random()",
        "ALTER TABLE t DROP dice, ADD dice float8",
        "ALTER TABLE t RENAME a TO x; ALTER TABLE t RENAME b TO a; ALTER TABLE t RENAME x TO b; \
         UPDATE t SET a = 0 WHERE id = 3",
        "ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'",
        "ALTER TABLE t DROP CONSTRAINT t_code_key; UPDATE t SET code = 'same'",
        "ALTER TABLE t SET UNLOGGED; DELETE FROM t WHERE id = 9; ALTER TABLE t SET LOGGED",
    ] {
        // The server refuses the last for a published table, which is as good.
        job.write(change).or_else(|error| {
            error
                .to_string()
                .contains("publication")
                .then_some(())
                .ok_or(error)
        })?;
        agree(&mut job, &["t"]).context(change)?;
    }
    Ok(())
}

fn a_backlog_of_column_changes_is_followed(mut job: PgJob<'_>) -> Result<()> {
    job.start()?;
    agree(&mut job, &["t"])?;
    job.terminate()?;
    job.write(
        "BEGIN; ALTER TABLE t ADD c int; UPDATE t SET b = 1 WHERE id = 1; UPDATE t SET c = id; \
         ALTER TABLE t ALTER c SET NOT NULL; COMMIT;
         BEGIN; ALTER TABLE t RENAME b TO bee; UPDATE t SET bee = 2 WHERE id = 2; COMMIT;
         BEGIN; ALTER TABLE t DROP a, ADD d text DEFAULT 'x'; INSERT INTO t (id, c) VALUES (0, 0); \
         COMMIT",
    )?;
    job.start()?;
    agree(&mut job, &["t"])?;
    job.terminate()?;
    job.ensure_snapshots_finished(1)?;
    job.write(
        "BEGIN; ALTER TABLE t ADD e int DEFAULT 1; UPDATE t SET e = 5 WHERE id = 1; COMMIT; ALTER \
         TABLE t DROP e, ADD e int DEFAULT 2",
    )?;
    job.start()?;
    agree(&mut job, &["t"])
}

fn the_applications_updates_never_fail(job: PgJob<'_>) -> Result<()> {
    let tables = [format!("{}.*", job.schema), "!*.other".into()];
    let mut job = job.with(json!({"source": {"tables": tables}}));
    job.start()?;
    agree(&mut job, &["t"])?;
    job.write(
        "CREATE TABLE other (n int); CREATE TABLE late (n int); INSERT INTO other VALUES (1); \
         INSERT INTO late VALUES (1)",
    )?;
    job.until("the new table", |job| {
        job.write("UPDATE other SET n = n + 1; UPDATE late SET n = n + 1")
            .map_err(|error| tailrace_e2e::Fatal(error.to_string()))?;
        ensure!(snapshots_so_far(job)? == 2, "not yet");
        Ok(())
    })?;
    agree(&mut job, &["late"])?;
    // No one can stop this DDL, so the job mends it.
    job.write("ALTER TABLE t DROP CONSTRAINT t_pkey")?;
    job.until("updates to work", |job| {
        job.write("UPDATE t SET id = 1 WHERE id < 3")
    })?;
    agree(&mut job, &["t"])?;
    let published = format!(
        "SELECT DISTINCT tablename FROM pg_publication_tables WHERE schemaname = '{}'",
        job.schema
    );
    job.spec["source"]["tables"] = json!([format!("{}.t", job.schema)]);
    job.start()?;
    job.until("a removed table to be unpublished", |job| {
        (job.source.rows(&published)?.concat() == ["t"])
            .then_some(())
            .context("not yet")
    })
}
