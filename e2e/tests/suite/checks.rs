//! `tailrace check`, and the same checks when a job starts.

use std::process::Command;

use anyhow::{Result, ensure};
use serde_json::json;
use tailrace_e2e::{
    checkpoint,
    job::{Job, program},
    mysql::{Flavor, MySql, PASSWORD},
    process::output,
    repository,
};

use crate::{Lab, Suite, bad_input::refused, tests};

pub fn add(suite: &mut Suite) {
    tests!(suite:
        every_fault_is_listed_with_the_statement_that_mends_it,
        privileges_may_come_from_a_role,
        a_server_id_in_use_is_refused,
        offline_needs_no_server_and_no_secret,
        every_example_is_valid,
    );
}

fn every_fault_is_listed_with_the_statement_that_mends_it(_: &Lab) -> Result<()> {
    let source = MySql::start(
        Flavor::MySql84,
        "127.0.0.1",
        "SELECT",
        &["--binlog-format=MIXED"],
    )?;
    let sink = MySql::start(
        Flavor::MySql84,
        "127.0.0.1",
        "USAGE",
        &[
            "--read-only",
            "--sql-generate-invisible-primary-key=ON",
            "--xa-detach-on-prepare=OFF",
        ],
    )?;
    source.run(
        "CREATE DATABASE shop; CREATE TABLE shop.heap (n INT); CREATE TABLE shop.t (id INT \
         PRIMARY KEY)",
    )?;
    let mut job = Job::new(&source, &sink, "shop")?
        .routed("copy")
        .with(json!({"sink": {"delivery": "TwoPhase"}}));
    let mut said = job.says(
        "check",
        1,
        &[
            "binlog_format = MIXED",
            "REPLICATION SLAVE, REPLICATION CLIENT",
            "XA_RECOVER_ADMIN",
            "`tailrace`.*",
        ],
    )?;
    // The tables can only be looked at once the binlog can.
    for _ in 0..2 {
        // The blocks of SQL at the end repeat these.
        for line in said.lines().filter(|line| !line.ends_with(';')) {
            let server = if line.contains("the source") {
                &source
            } else {
                &sink
            };
            let statement = ["GRANT ", "SET GLOBAL "]
                .iter()
                .find_map(|start| Some(&line[line.find(start)?..]));
            statement
                .map(|statement| {
                    server.run(statement.split(", put that").next().unwrap_or_default())
                })
                .transpose()?;
        }
        said = job.command("check")?.1;
    }
    job.says(
        "check",
        0,
        &[
            "shop.t -> shop_copy.t\n",
            "shop.heap -> shop_copy.heap  (no key",
        ],
    )?;
    ensure!(
        sink.rows("SHOW DATABASES WHERE `Database` IN ('tailrace', 'shop_copy')")?
            .is_empty(),
        "check wrote to the sink"
    );
    sink.run("CREATE DATABASE shop_copy; CREATE TABLE shop_copy.t (id INT)")?;
    job.says("check", 1, &["has no primary or unique key on (`id`)"])?;
    refused(&mut job, 1, &["has no primary or unique key on (`id`)"])?;
    sink.run("DROP TABLE shop_copy.t")?;
    source.run("INSERT INTO shop.t VALUES (1)")?;
    job.start()?;
    job.converge()?;
    job.says("check", 0, &["the source still logs the job's position"])
        .map(drop)
}

fn privileges_may_come_from_a_role(lab: &Lab) -> Result<()> {
    let pair = lab.pair()?;
    let user = &pair.schema;
    pair.run("CREATE TABLE heap (n INT)")?;
    for server in [&pair.source, &pair.sink] {
        server.run(&format!(
            "CREATE ROLE {user}_role; GRANT ALL ON *.* TO {user}_role; CREATE USER {user} \
             IDENTIFIED BY '{PASSWORD}' DEFAULT ROLE {user}_role"
        ))?;
    }
    let account = json!({"mysql": {"user": user}});
    pair.job()?
        .with(json!({"source": account, "sink": account}))
        .says("check", 0, &[])
        .map(drop)
}

fn a_server_id_in_use_is_refused(lab: &Lab) -> Result<()> {
    let pair = lab.pair()?;
    pair.run("CREATE TABLE t (id INT PRIMARY KEY)")?;
    let id = json!({"source": {"mysql": {"serverId": 5752}}});
    let (mut first, mut second) = (
        pair.job()?.with(id.clone()),
        pair.job()?.routed("other").with(id),
    );
    first.start()?;
    first.settle()?;
    second.says(
        "check",
        1,
        &["another replica or job reads the source as 5752"],
    )?;
    refused(&mut second, 1, &["spec.source.mysql.serverId", "5752"])?;
    first.says("check", 0, &[])?;
    first.says("verify", 0, &[])?;
    let epoch = checkpoint::epoch(&first.fresh_checkpoint()?)?;
    ensure!(epoch == 1, "it was disturbed:\n{}", first.log());
    Ok(())
}

fn offline_needs_no_server_and_no_secret(lab: &Lab) -> Result<()> {
    let pair = lab.pair()?;
    let nowhere = json!({
        "mysql": {"host": "absent.invalid", "password": {"secretKeyRef": {"name": "absent"}}},
    });
    let job = pair
        .job()?
        .with(json!({"source": nowhere, "sink": nowhere}));
    job.says("check --offline", 0, &["is valid, for `tailrace run` only"])?;
    job.says("check --offline --cluster", 2, &["spec.checkpoint.url"])?;
    let job = job.with(json!({"operations": [{"name": "a", "skip": "that one"}]}));
    job.says(
        "check --offline",
        2,
        &["spec.operations[0].skip", "errorId"],
    )
    .map(drop)
}

fn every_example_is_valid(_: &Lab) -> Result<()> {
    let examples: Vec<_> = repository()
        .join("manifests/examples")
        .read_dir()?
        .flatten()
        .map(|entry| entry.path())
        .collect();
    ensure!(examples.len() > 2);
    for example in examples {
        let strict = (!tailrace_e2e::is_local_example(&example)).then_some("--cluster");
        output(
            Command::new(program())
                .args(["check", "--offline"])
                .args(strict)
                .arg(example),
        )?;
    }
    Ok(())
}
