//! Tables that are not where the job left them, and jobs that go on from another's.

use anyhow::{Result, ensure};
use serde_json::json;
use tailrace_e2e::{
    iceberg::{
        Reader,
        Storage::{Catalog, Folder},
    },
    job::merge,
};

use super::{
    CHANGE, LakeJob, MYSQL, TABLES, begin, finish, follow, lake_test, table, until_equal, write,
};
use crate::Suite;

pub fn add(suite: &mut Suite) {
    lake_test!(suite, a_lost_table_comes_back_and_a_strangers_is_left_alone, Sample: [(MYSQL, Catalog, 2)]);
    lake_test!(suite, a_job_goes_on_from_a_savepoint, Sample: [(MYSQL, Folder, 2)]);
    lake_test!(suite, another_kind_of_sink_needs_a_reset, Sample: [(MYSQL, Folder, 2)]);
}

fn a_lost_table_comes_back_and_a_strangers_is_left_alone(job: &mut LakeJob<'_>) -> Result<()> {
    begin(job, TABLES)?;
    job.terminate()?;
    table(job, "heap").remove()?;
    job.start()?;
    follow(job, CHANGE)?;
    job.settle()?;

    job.terminate()?;
    let t = table(job, "t");
    t.remove()?;
    t.create()?;
    t.append(&json!([{"id": 50, "v": 50}]))?;
    let theirs = t.rows(Reader::PyIceberg)?;
    job.start()?;
    job.until_status("the table to stop", |status| {
        status.to_string().contains("someone else has written")
    })?;
    job.terminate()?;
    job.spec["operations"] = json!([{"name": "again", "reset": {}}]);
    job.says("run", 1, &["already has rows"])?;
    ensure!(t.rows(Reader::PyIceberg)? == theirs);
    Ok(())
}

fn a_job_goes_on_from_a_savepoint(job: &mut LakeJob<'_>) -> Result<()> {
    begin(job, TABLES)?;
    follow(job, CHANGE)?;
    job.operate(json!({"name": "kept", "savepoint": {}}))?;
    let path = format!("default/{}/savepoints/kept", job.name);
    job.until_status("the savepoint", |status| status.to_string().contains(&path))?;
    // The tables are ahead of the savepoint, and `heap` would show a replay.
    follow(job, CHANGE)?;
    finish(job)?;
    write(job, CHANGE)?;

    job.name += "-new";
    let startup = json!({"mode": "Savepoint", "savepoint": path});
    merge(
        &mut job.spec,
        json!({"operations": [], "source": {"startup": startup}}),
    );
    job.start()?;
    until_equal(job)?;
    follow(job, CHANGE)
}

fn another_kind_of_sink_needs_a_reset(job: &mut LakeJob<'_>) -> Result<()> {
    begin(job, TABLES)?;
    job.terminate()?;
    job.spec["sink"] = json!({"stdout": {}});
    job.says("run", 1, &["the sink lacks rows", "reset"])
        .map(drop)
}
