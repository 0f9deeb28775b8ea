//! Seeded property tests, with a real server as the oracle. `TAILRACE_SEEDS` runs more seeds.

mod dice;

use anyhow::{Context, Result, ensure};
use rand::{SeedableRng, rngs::StdRng};
use serde_json::Value;
use tailrace_e2e::contents;

use self::dice::Dice;
use crate::{Pair, Suite, Tier, without_mariadb};

pub fn add(suite: &mut Suite) {
    let asked: Option<u64> = std::env::var("TAILRACE_SEEDS")
        .ok()
        .and_then(|text| text.parse().ok());
    let seeds = asked.unwrap_or(3);
    for (source, seed) in ["8.4", "8.0", "9", "mariadb", "mariadb-11.8"]
        .into_iter()
        .flat_map(|source| (0..seeds).map(move |seed| (source, seed)))
    {
        let dice = move || {
            Dice(StdRng::seed_from_u64(
                seed * 16 + source.len() as u64 + u64::from(source.ends_with('0')),
            ))
        };
        // Each source has types of its own, so the sample has values from all.
        suite.add_to(
            Tier::sample_if(asked.is_some() || (seed == 0 && source != "mariadb-11.8")),
            without_mariadb(source),
            format!("oracle::values::{source}::seed_{seed}"),
            move |lab| values(&lab.pair_from(source)?, source, &mut dice()),
        );
        if !source.starts_with("mariadb") {
            let tier = Tier::sample_if(asked.is_some() || (seed == 0 && source == "8.4"));
            let name = format!("oracle::ddl::{source}::seed_{seed}");
            suite.add_to(tier, None, name, move |lab| {
                definitions(&lab.pair_from(source)?, &mut dice())
            });
        }
    }
}

/// The same kinds of values go through the snapshot and then through the binlog. The keyless table
/// is also searched by every value, which must find the very row.
fn values(pair: &Pair, source: &str, dice: &mut Dice) -> Result<()> {
    let known = pair
        .sink
        .rows("SELECT character_set_name FROM information_schema.character_sets")?
        .concat();
    let mut charsets = pair
        .source
        .rows("SELECT character_set_name FROM information_schema.character_sets ORDER BY 1")?
        .concat();
    charsets.retain(|charset| known.contains(charset) && charset != "binary");
    let types = dice.types(source, &charsets);
    let groups: Vec<_> = types.chunks(20).collect();
    let mut session = pair.source.connect()?;
    session.run(&format!(
        "USE {}; SET sql_mode = 'ALLOW_INVALID_DATES', time_zone = '+05:45'",
        pair.schema
    ))?;
    let mut fill = |session: &mut tailrace_e2e::mysql::Session, first: u32| {
        for (number, group) in groups.iter().enumerate() {
            let row = |id| {
                format!(
                    "({id}, {})",
                    group
                        .iter()
                        .map(|(_, value)| if dice.below(12) == 0 {
                            "NULL".into()
                        } else {
                            value(dice)
                        })
                        .collect::<Vec<_>>()
                        .join(", ")
                )
            };
            let rows = (first..first + 60).map(row).collect::<Vec<_>>().join(", ");
            session.run(&format!(
                "INSERT INTO keyed{number} VALUES {rows}; INSERT INTO heap{number} SELECT * FROM \
                 keyed{number} WHERE id >= {first}"
            ))?;
        }
        anyhow::Ok(())
    };
    for (number, group) in groups.iter().enumerate() {
        let columns: Vec<_> = group
            .iter()
            .enumerate()
            .map(|(at, (declaration, _))| format!("c{at} {declaration}"))
            .collect();
        session.run(&format!(
            "CREATE TABLE keyed{number} (id INT PRIMARY KEY, {0}); CREATE TABLE heap{number} (id \
             INT, {0})",
            columns.join(", ")
        ))?;
    }
    fill(&mut session, 0)?;
    let mut job = pair.job()?;
    job.start()?;
    job.converge()
        .and_then(|()| job.settle())
        .context("through the snapshot")?;
    fill(&mut session, 100)?;
    (0..groups.len()).try_for_each(|number| {
        session.run(&format!(
            "UPDATE heap{number} SET id = id + 1000; DELETE FROM heap{number} WHERE id % 7 = 0"
        ))
    })?;
    job.converge().context("through the binlog")?;
    job.terminate()?;
    job.ensure_no_snapshot_repeated()
}

fn column(dice: &mut Dice) -> String {
    let kinds = [
        "INT",
        "INT(4) ZEROFILL",
        "BIGINT UNSIGNED",
        "BOOL",
        "DECIMAL(8,2)",
        "NUMERIC",
        "FLOAT(30)",
        "REAL",
        "BIT(3)",
        "YEAR",
        "DATETIME(3)",
        "TIME",
        "CHAR",
        "CHAR(8) BINARY",
        "VARCHAR(12)",
        "VARCHAR(20) CHARACTER SET latin1",
        "NVARCHAR(9)",
        "VARCHAR(6) COLLATE utf8mb4_bin",
        "VARBINARY(9)",
        "TEXT",
        "TEXT(70)",
        "TINYTEXT CHARSET utf8",
        "BLOB(300)",
        "JSON",
        "ENUM('1','b ')",
        "SET('1','y')",
    ];
    format!(
        "{}{}{}",
        dice.pick(&kinds),
        dice.pick(&["", "", " NOT NULL", " NULL"]),
        dice.pick(&["", "", "", " COMMENT 'a, b'", " UNIQUE"])
    )
}

fn clause(dice: &mut Dice, other: &str) -> String {
    let [a, b] = [(); 2].map(|()| dice.pick(&["a", "b", "c", "D", "`e e`", "f"]));
    let [index, new_index] = [(); 2].map(|()| dice.pick(&["a", "a_2", "b", "c", "i", "j"]));
    let place = dice.pick(&["", "", " FIRST", &format!(" AFTER {b}")]);
    let charset = dice.pick(&["latin1", "utf8mb4", "utf8mb3", "ascii"]);
    match dice.below(20) {
        0..=3 => format!("ADD {a} {}{place}", column(dice)),
        4 => format!("DROP {a}"),
        5 | 6 => format!("MODIFY {a} {}{place}", column(dice)),
        7 => format!("CHANGE {a} {b} {}{place}", column(dice)),
        8 => format!("RENAME COLUMN {a} TO {b}"),
        9 => {
            format!(
                "ADD {} ({a}, {b})",
                dice.pick(&[
                    "KEY",
                    "UNIQUE",
                    "INDEX i",
                    "CONSTRAINT j UNIQUE",
                    "PRIMARY KEY"
                ])
            )
        }
        10 => format!(
            "ADD {} ({a}{})",
            dice.pick(&["KEY", "UNIQUE", "PRIMARY KEY"]),
            dice.pick(&["", "(6)", " DESC"])
        ),
        11 | 12 => format!("DROP INDEX {index}"),
        13 => "DROP PRIMARY KEY".into(),
        14 => format!("RENAME INDEX {index} TO {new_index}"),
        15 => format!("DEFAULT CHARSET = {charset}"),
        16 => format!("CONVERT TO CHARACTER SET {charset}"),
        17 => format!(
            "ALTER {a} {}",
            dice.pick(&["SET DEFAULT '1'", "DROP DEFAULT"])
        ),
        18 => format!(
            "ADD {}FOREIGN KEY ({a}) REFERENCES {other} (id)",
            dice.pick(&["", &format!("CONSTRAINT k{} ", other.len())])
        ),
        _ => dice.pick(&[
            "ALGORITHM = COPY",
            "COMMENT = 'x'",
            "ENGINE = InnoDB",
            "FORCE",
        ]),
    }
}

/// Whatever DDL the server accepts, the job's own record of each table must equal
/// `information_schema`.
fn definitions(pair: &Pair, dice: &mut Dice) -> Result<()> {
    pair.run(
        "CREATE TABLE parent (id INT PRIMARY KEY); CREATE TABLE t (a INT, b VARCHAR(20), c INT \
         NOT NULL); CREATE TABLE u LIKE t",
    )?;
    let mut job = pair.job()?;
    job.start()?;
    job.settle()?;
    let mut session = pair.source.connect()?;
    session.run(&format!(
        "USE {}; SET sql_mode = '', foreign_key_checks = 0",
        pair.schema
    ))?;
    let mut accepted = Vec::new();
    for round in 1..=6 {
        while accepted.len() < round * 12 {
            let (table, clauses) = (
                dice.pick(&["t", "u"]),
                (0..=dice.below(3))
                    .map(|_| clause(dice, "parent"))
                    .collect::<Vec<_>>()
                    .join(", "),
            );
            let statement = match dice.below(25) {
                0 => "RENAME TABLE t TO v, u TO t, v TO u".into(),
                1 => "DROP TABLE u; CREATE TABLE u LIKE t".into(),
                // The job snapshots the table again after these two, and would then agree for the
                // wrong reason.
                _ if clauses.contains("CONVERT")
                    && ["ADD ", "MODIFY", "CHANGE"]
                        .iter()
                        .any(|verb| clauses.contains(verb)) =>
                {
                    continue;
                }
                _ if clauses.matches("CHANGE").count()
                    + clauses.matches("RENAME COLUMN").count()
                    > 0
                    && clauses.contains(", ") =>
                {
                    continue;
                }
                _ => format!("ALTER TABLE {table} {clauses}"),
            };
            if session.run(&statement).is_ok() {
                session.run(&format!(
                    "DELETE FROM {table}; INSERT IGNORE INTO {table} VALUES ()"
                ))?;
                accepted.push(statement);
            } else {
                // A rejected RENAME INDEX leaves a mark on the open table, which no binlog shows.
                session.run("FLUSH LOCAL TABLES t, u")?;
            }
        }
        let wanted = contents::read(&pair.source, &pair.schema)?;
        let agreed = job.until("the tracked definitions", |job| {
            job.catalog()?
                .iter()
                .try_for_each(|entry| compare(entry, &wanted))
        });
        let checked = agreed.and_then(|()| job.converge());
        checked.with_context(|| after(&accepted))?;
    }
    job.terminate()?;
    job.ensure_no_snapshot_repeated()
        .with_context(|| after(&accepted))
}

fn after(statements: &[String]) -> String {
    format!("after:\n{};\n", statements.join(";\n"))
}

fn compare(entry: &Value, wanted: &contents::Contents) -> Result<()> {
    let text = |value: &Value| {
        if value.is_null() {
            "\\N".into()
        } else {
            value.as_str().map_or(value.to_string(), String::from)
        }
    };
    let (name, def) = (text(&entry[0]["table"]), &entry[1]["standing"]["Live"]);
    let table = wanted.get(&name).context("the table is gone")?;
    let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let describe = |column: &Value| {
        [
            text(&column["name"]),
            text(&column["type_sql"]),
            if column["nullable"] == true {
                "YES"
            } else {
                "NO"
            }
            .into(),
            text(&column["collation"]),
        ]
    };
    let columns: Vec<_> = list(&def["columns"]).iter().map(describe).collect();
    let expected: Vec<_> = table
        .columns
        .iter()
        .map(|column| [0, 2, 3, 4].map(|at| column[at].clone()))
        .collect();
    ensure!(
        columns == expected,
        "{name} is tracked as {columns:?}, and is {expected:?}"
    );
    let mut indexes = Vec::new();
    for index in list(&def["indexes"]) {
        let non_unique =
            u8::from(index["kind"] != "Primary" && index["kind"] != "Unique").to_string();
        let describe = |(part, number): (&Value, u32)| {
            vec![
                text(&index["name"]),
                number.to_string(),
                text(&part["column"]),
                non_unique.clone(),
                text(&part["prefix"]),
            ]
        };
        indexes.extend(list(&index["parts"]).iter().zip(1..).map(describe));
    }
    indexes.sort();
    ensure!(
        indexes == table.indexes,
        "{name} is tracked with {indexes:?}, and has {:?}",
        table.indexes
    );
    Ok(())
}
