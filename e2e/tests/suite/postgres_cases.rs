//! The SQL cases of `e2e/postgres-cases`, from PostgreSQL to PostgreSQL. `docs/development.md`
//! describes their parts.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, Result, ensure};
use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde_json::json;
use tailrace_e2e::{
    Fatal,
    job::Job,
    postgres::Postgres,
    postgres_contents::{self, UNCAPTURED},
    repository,
};

use crate::{Lab, Suite, Tier, in_turn};

pub type PgJob<'a> = Job<'a, Postgres, Postgres>;

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Live,
    /// The changes are made while the job is down, and it is killed as it works through them.
    Killed,
}

pub fn add(suite: &mut Suite) {
    let folder = std::fs::read_dir(repository().join("e2e/postgres-cases"));
    let mut files: Vec<_> = folder
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
        .collect();
    files.sort();
    assert!(!files.is_empty(), "e2e/postgres-cases is empty");
    for (number, file) in files.into_iter().enumerate() {
        let sampled = in_turn(&[Mode::Live, Mode::Live, Mode::Live, Mode::Killed], number);
        for (mode, label) in [(Mode::Live, "live"), (Mode::Killed, "killed")] {
            let (case, file) = (
                file.file_stem().unwrap_or_default().to_string_lossy(),
                file.clone(),
            );
            let name = format!("postgres_cases::{case}::{label}");
            suite.add_to(Tier::sample_if(mode == sampled), None, name, move |lab| {
                let text = std::fs::read_to_string(file)?;
                let case = Case::parse(&text);
                with_databases(lab, case.part("database"), |job| case.run(job, mode))
            });
        }
    }
}

/// Runs a job over a whole new database on each side.
pub fn with_databases(
    lab: &Lab,
    options: &str,
    test: impl FnOnce(PgJob<'_>) -> Result<()>,
) -> Result<()> {
    let name = lab.schema();
    let source = lab.postgres("pg-18")?.database(&name, options)?;
    let sink = lab.postgres("pg-replica-18")?.database(&name, "")?;

    test(
        Job::new(&source, &sink, &name)?
            .with(json!({"source": {"tables": ["*.*", format!("!{UNCAPTURED}*.*")]}})),
    )?;
    source.drop_database()?;
    sink.drop_database()
}

/// Waits until the sink has the source's tables, columns and rows, and no table is paused.
pub fn converge(job: &mut PgJob<'_>) -> Result<()> {
    let wanted = postgres_contents::read(job.source)?;
    job.until("the sink to equal the source", |job| {
        job.is_settled()?;
        postgres_contents::ensure_equal(&wanted, &postgres_contents::read(job.sink)?)
    })
}

/// As the tables' owner, a line at a time.
fn execute(server: &Postgres, script: &str) -> Result<()> {
    let session = server.connect()?;
    session.run("SET ROLE app")?;
    script
        .lines()
        .filter(|line| !line.starts_with("--"))
        .try_for_each(|line| session.run(line))
}

struct Case<'a>(BTreeMap<&'a str, &'a str>);

impl<'a> Case<'a> {
    fn parse(text: &'a str) -> Self {
        Self(
            text.split("\n-- @")
                .skip(1)
                .filter_map(|part| part.split_once('\n'))
                .collect(),
        )
    }

    fn part(&self, name: &str) -> &'a str {
        self.0.get(name).map_or("", |text| text.trim())
    }

    fn run(&self, mut job: PgJob<'_>, mode: Mode) -> Result<()> {
        if !self.part("spec").is_empty() {
            job = job.with(serde_json::from_str(self.part("spec"))?);
        }
        execute(
            job.source,
            "CREATE TABLE step (id int PRIMARY KEY, n int); INSERT INTO step VALUES (1, 0)",
        )?;
        execute(job.source, self.part("before"))?;
        execute(job.sink, self.part("sink"))?;
        job.start()?;
        job.until_sink_has("SELECT n FROM step", "0")?;
        job.settle()?;
        execute(job.sink, self.part("copied"))?;
        let kept = self.kept(job.sink)?;
        if mode == Mode::Killed {
            job.kill();
        }
        execute(job.source, self.part("during"))?;
        execute(job.source, "UPDATE step SET n = 1")?;
        if mode == Mode::Killed {
            let mut dice = StdRng::seed_from_u64(self.part("during").len() as u64);
            for _ in 0..3 {
                job.start()?;
                std::thread::sleep(Duration::from_millis(dice.random_range(50..700)));
            }
            job.start()?;
        }
        job.until_sink_has("SELECT n FROM step", "1")?;
        self.judge(&mut job)?;
        let now = self.kept(job.sink)?;
        ensure!(now == kept, "{now:?} was {kept:?}:\n{}", job.log());
        Ok(())
    }

    fn kept(&self, sink: &Postgres) -> Result<Vec<Vec<String>>> {
        let mut answers = Vec::new();
        for query in self.part("kept").lines() {
            answers.extend(sink.connect()?.rows(query)?);
        }
        Ok(answers)
    }

    fn judge(&self, job: &mut PgJob<'_>) -> Result<()> {
        if self.part("hidden").is_empty() && self.part("says").is_empty() {
            converge(job)?;
            execute(job.source, self.part("afterwards"))?;
            converge(job)?;
        }
        job.until("the status and the sink to be as the case says", |job| {
            let status = job.says("status", 0, &[])?;
            let outcome = self.part("says").lines().try_for_each(|words| {
                status
                    .contains(words)
                    .then_some(())
                    .with_context(|| format!("{words:?} is not in\n{status}"))
            });
            let outcome = outcome.and_then(|()| self.ensure_answers(job.sink));
            // Last, so that it covers all that those waited for.
            let rows = format!("{:?}", postgres_contents::read(job.sink)?);
            match self
                .part("hidden")
                .lines()
                .find(|secret| rows.contains(secret) || job.log().contains(secret))
            {
                Some(secret) => Err(Fatal(format!("{secret} has leaked: {rows}")).into()),
                None => outcome,
            }
        })
    }

    fn ensure_answers(&self, sink: &Postgres) -> Result<()> {
        for line in self.part("answers").lines() {
            let (query, expected) = line
                .split_once("; -- ")
                .context("an answer needs its rows")?;
            let found = sink
                .connect()?
                .rows(query)?
                .iter()
                .map(|row| row.join(","))
                .collect::<Vec<_>>()
                .join(" ");
            ensure!(
                found == expected,
                "{query} gives {found:?}, not {expected:?}"
            );
        }
        Ok(())
    }
}
