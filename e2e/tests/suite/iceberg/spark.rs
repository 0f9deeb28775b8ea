//! Spark as a reader, and its own upkeep between two runs of the job.

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tailrace_e2e::{
    iceberg::{Spark, Storage::Folder},
    server::{self, Rows, Server},
};

use super::{
    LakeJob, MYSQL, POSTGRES,
    bank::{Bank, until_commits},
    configure,
    crashes::kill_and_rescale,
    ensure_equal, lake_test, table, until_equal,
};
use crate::Suite;

pub fn add(suite: &mut Suite) {
    lake_test!(suite, spark_reads_and_rewrites_the_tables,
        Full: [(MYSQL, Folder, 2), (POSTGRES, Folder, 3)],
    );
}

/// The first is partitioned.
const NAMES: [&str; 2] = ["accounts", "entries"];

fn ensure_spark_agrees(job: &LakeJob<'_>, spark: &Spark) -> Result<()> {
    let mut found = Rows::new();
    for name in NAMES {
        let rows = spark.run(&format!("SELECT * FROM lake.{}.{name}", job.target))?;
        found.insert(name.into(), rows);
    }
    server::ensure_same(&job.source.contents(&job.schema)?, &found).context("as Spark reads it")
}

fn spark_reads_and_rewrites_the_tables(job: &mut LakeJob<'_>) -> Result<()> {
    let rule = json!({"match": ["*.accounts"], "partitionBy": ["month(opened)", "bucket(2, id)"]});
    configure(job, json!({"tables": [rule]}));
    let mut bank = Bank::open(job)?;
    kill_and_rescale(job, &mut bank)?;
    let spark = Spark::start(job.sink.folder()?)?;
    ensure_spark_agrees(job, &spark)?;
    let repeated = job.snapshots()?.repeated;

    let all = ", options => map('rewrite-all', 'true')";
    for (procedure, options) in [
        ("rewrite_position_delete_files", all),
        ("rewrite_manifests", ""),
        ("rewrite_data_files", all),
    ] {
        for name in NAMES {
            let table = format!("'{}.{name}'", job.target);
            spark.run(&format!(
                "CALL lake.system.{procedure}(table => {table}{options})"
            ))?;
        }
        job.start()?;
        bank.under_writes(job, |job, _| until_commits(job, 3))?;
        until_equal(job)?;
        job.terminate()?;
        ensure_spark_agrees(job, &spark).context(procedure)?;
    }
    ensure_equal(job)?;
    ensure!(job.snapshots()?.repeated == repeated, "{}", job.log());
    let snapshots = table(job, "accounts").snapshots()?;
    let has_sparks = snapshots.iter().any(|snapshot| snapshot.position.is_none());
    ensure!(has_sparks, "Spark has committed nothing");
    Ok(())
}
