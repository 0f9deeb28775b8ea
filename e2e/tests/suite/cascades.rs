//! What MySQL's foreign keys do, which its binlog does not show, arrives in every sink that keeps rows.

use anyhow::{Result, ensure};
use serde_json::json;
use tailrace_core::charset::Equality;
use tailrace_e2e::{
    database::Database,
    job::Job,
    server::{self, Server},
};

use crate::{Lab, Suite, Tier, tests};

/// How much of the parent the job has.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Parent {
    Whole,
    Filtered,
    NotCaptured,
}

pub fn add(suite: &mut Suite) {
    for sink in [
        "sink",
        "pg-sink-18",
        "clickhouse",
        "elasticsearch",
        "redis",
        "hbase",
        "iceberg",
    ] {
        for parent in [Parent::Whole, Parent::Filtered, Parent::NotCaptured] {
            let tier = Tier::sample_if(sink.contains("sink") || parent == Parent::Whole);
            let name = format!("cascades::{sink}::the_parent_is_{parent:?}");
            suite.add_to(tier, None, name, move |lab| {
                cascades_arrive(lab, &*lab.any(sink)?, parent)
            });
        }
    }
    tests!(suite:
        postgres_repeats_cascades_over_plain_text_and_repairs_the_rest,
        the_collations_that_count_as_caseless_are,
    );
}

const TEAMS: &str = "CREATE TABLE team (code VARCHAR(9) PRIMARY KEY, size INT);
    CREATE TABLE player (id INT PRIMARY KEY, team VARCHAR(9), FOREIGN KEY (team) REFERENCES team (code) ON DELETE CASCADE ON UPDATE CASCADE);
    CREATE TABLE goal (id INT PRIMARY KEY, player INT, FOREIGN KEY (player) REFERENCES player (id) ON DELETE SET NULL);
    INSERT INTO team VALUES ('red', 1), ('blue', 2), ('grey', 3), ('pink', 4);
    INSERT INTO player VALUES (1, 'red'), (2, 'RED'), (3, 'Blue'), (4, 'grey'), (5, 'pink');
    INSERT INTO goal VALUES (1, 1), (2, 2), (3, 3), (4, 4)";

fn cascades_arrive(lab: &Lab, sink: &dyn Server, parent: Parent) -> Result<()> {
    let pair = lab.pair()?;
    pair.run(TEAMS)?;
    let schema = &pair.schema;
    let mut job = Job::new(&*pair.source, sink, schema)?.with(match parent {
        Parent::Whole => json!({}),
        Parent::Filtered => json!({"transforms": [{"match": ["*.team"], "where": "size > 2"}]}),
        Parent::NotCaptured => json!({"source": {"tables": [format!("{schema}.*"), "!*.team"]}}),
    });
    let agree = |job: &mut Job<'_, _, _>| {
        let mut wanted = pair.source.contents(schema)?;
        wanted.remove("team");
        job.until("the children", |_| {
            let mut found = sink.contents(schema)?;
            found.remove("team");
            server::ensure_same(&wanted, &found)
        })
    };
    job.start()?;
    agree(&mut job)?;
    job.settle()?;
    pair.run(
        "DELETE FROM team WHERE code = 'red'; UPDATE team SET code = 'navy' WHERE code = 'blue'",
    )?;
    agree(&mut job)?;
    job.kill();
    pair.run("ALTER TABLE team ADD note INT; DELETE FROM team WHERE code = 'grey'")?;
    job.start()?;
    agree(&mut job)?;
    job.settle()?;
    pair.run("DELETE FROM team WHERE code = 'navy'")?;
    agree(&mut job)
}

fn postgres_repeats_cascades_over_plain_text_and_repairs_the_rest(lab: &Lab) -> Result<()> {
    let (source, sink) = (lab.server("8.4")?, lab.postgres("pg-sink-18")?);
    let mut job = lab.job(&*source, &*sink, TEAMS)?;
    job.start()?;
    job.mirror()?;
    job.settle()?;
    job.write(
        "DELETE FROM team WHERE code = 'red'; UPDATE team SET code = 'BLUE' WHERE code = 'blue'",
    )?;
    job.mirror()?;
    ensure!(!job.log().contains("repairing"), "{}", job.log());

    job.write("INSERT INTO player VALUES (6, 'gréy'); DELETE FROM team WHERE code = 'grey'")?;
    job.mirror()?;
    job.ensure_no_snapshot_repeated()
}

/// Two characters of plain text must be equal just if they are the same letter, and two are never one.
fn the_collations_that_count_as_caseless_are(lab: &Lab) -> Result<()> {
    let source = lab.server("8.4")?;
    let all = "SELECT collation_name, character_set_name FROM information_schema.collations";
    let mut tried = 0;
    for row in Database::rows(&*source, all)? {
        let (collation, charset) = (&row[0], &row[1]);
        if Equality::of(Some(collation)) != Equality::Caseless {
            continue;
        }
        tried += 1;
        let query = format!(
            "WITH RECURSIVE codes (n) AS (SELECT 33 UNION ALL SELECT n + 1 FROM codes WHERE n < 126),
             one AS (SELECT CHAR(n USING ascii) c FROM codes),
             texts AS (SELECT c FROM one UNION ALL SELECT CONCAT(a.c, b.c) FROM one a, one b)
             SELECT COUNT(DISTINCT CONVERT(c USING {charset}) COLLATE {collation}) FROM texts"
        );
        // The 94 characters hold 26 letters twice.
        let distinct: u32 = source.value(&query)?.parse()?;
        ensure!(
            distinct == 68 + 68 * 68,
            "{collation} tells {distinct} texts apart"
        );
    }
    ensure!(tried > 3, "only {tried} collations count");
    Ok(())
}
