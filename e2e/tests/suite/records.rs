//! What a user can see of a rejected row, and how long the store keeps such records.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tailrace_e2e::{
    job::Job,
    minio::{ACCESS_KEY, Minio, SECRET_KEY},
    mysql::PASSWORD,
    server::Server,
};

use crate::{
    Lab, Pair, Suite, Tier,
    bad_input::refused,
    shop::{Edit, with_shop},
    tests,
};

pub fn add(suite: &mut Suite) {
    for (sink, trigger) in [("sink", MYSQL_TRIGGER), ("pg-replica-18", POSTGRES_TRIGGER)] {
        suite.add(
            format!("records::a_rejected_row_shows_only_where_it_is_asked_for::{sink}"),
            move |lab| a_rejected_row_shows_only_where_it_is_asked_for(lab, sink, trigger),
        );
    }
    for sink in ["elasticsearch", "opensearch"] {
        suite.add_to(
            Tier::sample_if(sink == "elasticsearch"),
            None,
            format!("records::a_store_gives_its_reason::{sink}"),
            move |lab| a_store_gives_its_reason(lab, sink),
        );
    }
    tests!(suite:
        postgres_gives_its_detail_but_not_its_own_columns,
        a_store_that_fails_does_not_hide_a_rejection,
        records_expire_as_told_and_no_others,
        records_are_read_and_expire_in_a_bucket,
        a_retention_out_of_range_is_refused,
    );
}

const TRACE: [(&str, &str); 1] = [("RUST_LOG", "trace")];
const USERS: &str = "CREATE TABLE users (id INT PRIMARY KEY, note VARCHAR(40))";
const MYSQL_TRIGGER: &str = "CREATE TRIGGER polite AFTER INSERT ON users FOR EACH ROW BEGIN
    IF NEW.note LIKE 'CANARY%' AND NOT EXISTS (SELECT 1 FROM pardons) THEN
        SET @why = CONCAT('no ', NEW.note); SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = @why;
    END IF; END";
const POSTGRES_TRIGGER: &str = "CREATE FUNCTION polite() RETURNS trigger LANGUAGE plpgsql
    SET search_path FROM CURRENT AS $$ BEGIN
    IF NEW.note LIKE 'CANARY%' AND NOT EXISTS (SELECT 1 FROM pardons) THEN
        RAISE 'no %', NEW.note;
    END IF; RETURN NULL; END $$;
    CREATE TRIGGER polite AFTER INSERT ON users FOR EACH ROW EXECUTE FUNCTION polite();
    ALTER TABLE users ENABLE ALWAYS TRIGGER polite";

/// What `tailrace rejected` gives for the one rejected row, once that has this key.
fn rejected<S, K>(job: &mut Job<'_, S, K>, key: i64) -> Result<Value>
where
    S: Server + ?Sized,
    K: Server + ?Sized,
{
    job.until("the rejected row", |job| {
        let rows: Value = serde_json::from_str(&job.says("rejected -o json", 0, &[])?)?;
        ensure!(rows[0]["key"] == json!({"id": key}), "{rows}");
        Ok(rows[0].clone())
    })
}

fn id_of(row: &Value) -> Result<&str> {
    row["errorId"].as_str().context("no errorId")
}

fn sink_said(row: &Value, words: &str) -> bool {
    let said = row["sinkError"].as_str();
    said.is_some_and(|said| said.contains(words))
}

/// At any depth. A folder that is missing has none.
fn files_below(folder: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let path = entry.path();
        if path.is_dir() {
            files.extend(files_below(&path));
        } else {
            files.push(path);
        }
    }
    files.sort();
    files
}

fn ensure_empty(folder: &Path) -> Result<()> {
    let files = files_below(folder);
    ensure!(files.is_empty(), "{files:?} remain");
    Ok(())
}

/// While the row is rejected, status must point to the command and have none of its values.
fn ensure_withheld<S, K>(job: &mut Job<'_, S, K>, value: &str) -> Result<()>
where
    S: Server + ?Sized,
    K: Server + ?Sized,
{
    let status = job.until_status("the pointer to the command", |status| {
        let notes = status["troubledTables"].to_string();
        notes.contains("`tailrace rejected` shows the row")
    })?;
    let checkpoint = job.until("the checkpoint", |job| job.checkpoint())?;
    let public = format!("{status}\n{checkpoint}\n{}", job.log());
    ensure!(!public.contains(value), "{value} got out:\n{public}");
    Ok(())
}

fn until_operations_end(job: &mut Job<'_>, count: usize) -> Result<()> {
    job.until_status("the operations", |status| {
        let operations = status["operations"].as_array().into_iter().flatten();
        let ended = operations.filter(|operation| operation["state"] != "Pending");
        ended.count() == count
    })?;
    Ok(())
}

fn a_rejected_row_shows_only_where_it_is_asked_for(
    lab: &Lab,
    sink: &'static str,
    trigger: &str,
) -> Result<()> {
    let (source, sink) = (lab.database("8.4")?, lab.database(sink)?);
    let setup = "CREATE TABLE users (id INT PRIMARY KEY, note VARCHAR(40), passport VARCHAR(40));
        INSERT INTO users VALUES (1, 'fine', 'MASKED'), (2, 'CANARY-2', 'MASKED')";
    let job = lab.job(&*source, &*sink, setup)?;
    let schema = job.schema.clone();
    let mut job = job.with(json!({
        "checkpoint": {"interval": "300ms"},
        "transforms": [{"match": [format!("{schema}.users")], "select": "id, note"}],
    }));
    sink.create_schema(&schema)?;
    sink.within(&schema, &format!("{USERS}; CREATE TABLE pardons (id INT)"))?;
    sink.within(&schema, trigger)?;
    job.start_with(&TRACE)?;

    let of_snapshot = rejected(&mut job, 2)?;
    ensure!(
        sink_said(&of_snapshot, "no CANARY-2")
            && of_snapshot["table"] == format!("{schema}.users")
            && of_snapshot["after"] == json!({"id": 2, "note": "CANARY-2"})
            && !of_snapshot.to_string().contains("MASKED"),
        "{of_snapshot}"
    );
    ensure_withheld(&mut job, "CANARY")?;
    job.spec["operations"] = json!([{"name": "leave-out", "skip": id_of(&of_snapshot)?}]);
    job.start_with(&TRACE)?;
    job.until_snapshotted("users")?;

    job.write("INSERT INTO users VALUES (3, 'CANARY-3', 'MASKED')")?;
    let of_log = rejected(&mut job, 3)?;
    ensure!(sink_said(&of_log, "no CANARY-3"), "{of_log}");
    let folder = job.state_folder().join("skipped");
    let pending = folder.join(format!("{}.pending.json", id_of(&of_log)?));
    let written = fs::metadata(&pending)?.modified()?;
    job.kill();
    let earlier = job.log().len();
    job.start_with(&TRACE)?;
    job.until("another attempt", |job| {
        ensure!(job.log()[earlier..].contains("will be retried"), "none yet");
        Ok(())
    })?;
    ensure!(
        fs::metadata(&pending)?.modified()? == written,
        "it was written again"
    );
    ensure_withheld(&mut job, "CANARY")?;

    sink.within(&schema, "INSERT INTO pardons VALUES (1)")?;
    job.until_sink_has(&format!("SELECT id FROM {schema}.users ORDER BY id"), "1 3")?;
    let skipped = folder.join(format!("{}.json", id_of(&of_snapshot)?));
    job.until("only the skipped row to remain", |_| {
        let files = files_below(&folder);
        ensure!(files.len() == 2 && files[0] == skipped, "{files:?}");
        Ok(())
    })?;
    let saved: Value = serde_json::from_slice(&fs::read(skipped)?)?;
    ensure!(
        saved["key"] == json!({"id": 2}) && sink_said(&saved, "no CANARY-2"),
        "{saved}"
    );
    Ok(())
}

fn postgres_gives_its_detail_but_not_its_own_columns(lab: &Lab) -> Result<()> {
    let (source, sink) = (lab.database("8.4")?, lab.database("pg-replica-18")?);
    let mut job = lab.job(&*source, &*sink, USERS)?;
    job.start_with(&TRACE)?;
    job.until_snapshotted("users")?;
    sink.within(
        &job.schema,
        "ALTER TABLE users ADD own text DEFAULT 'PRIVATE', ADD CONSTRAINT polite CHECK (id <> 1)",
    )?;
    job.write("INSERT INTO users VALUES (1, 'CANARY-1')")?;
    let row = rejected(&mut job, 1)?;
    ensure!(
        sink_said(&row, "violates check constraint") && !row.to_string().contains("PRIVATE"),
        "{row}"
    );

    sink.within(
        &job.schema,
        "ALTER TABLE users DROP CONSTRAINT polite, ADD EXCLUDE (note WITH =)",
    )?;
    job.until_sink_has(&format!("SELECT id FROM {}.users", job.schema), "1")?;
    job.write("INSERT INTO users VALUES (2, 'CANARY-1')")?;
    let row = rejected(&mut job, 2)?;
    ensure!(sink_said(&row, "DETAIL: Key (note)=(CANARY-1)"), "{row}");
    ensure_withheld(&mut job, "CANARY")
}

fn a_store_gives_its_reason(lab: &Lab, sink: &'static str) -> Result<()> {
    let server = lab.search(sink)?;
    with_shop(lab, "8.4", sink, |shop, mut job| {
        let mappings = json!({"mappings": {"properties": {"id": {"type": "short"}}}});
        server.put(&format!("/{}.orders", job.schema), &mappings)?;
        job.start_with(&TRACE)?;
        job.settle()?;
        shop.edit(&job.schema, &[Edit::Add(777_777)])?;
        let row = rejected(&mut job, 777_777)?;
        ensure!(
            sink_said(&row, "777777") && sink_said(&row, "out of range"),
            "{row}"
        );
        ensure_withheld(&mut job, "out of range")
    })
}

/// Starts the job, and has the sink reject the row 1.
fn reject_a_row(pair: &Pair, job: &mut Job<'_>) -> Result<()> {
    pair.run(USERS)?;
    job.start()?;
    job.until_sink_has(&format!("SELECT COUNT(*) FROM {}.users", pair.schema), "0")?;
    pair.run("INSERT INTO users VALUES (0, 'fine')")?;
    job.converge()?;
    pair.sink.run(&format!(
        "ALTER TABLE {}.users ADD CONSTRAINT polite CHECK (id <> 1)",
        pair.schema
    ))?;
    pair.run("INSERT INTO users VALUES (1, 'CANARY-1')")
}

fn a_store_that_fails_does_not_hide_a_rejection(lab: &Lab) -> Result<()> {
    let pair = lab.pair()?;
    let mut job = pair.job()?;
    // Nothing can be put below a file.
    let obstacle = job.state_folder().join("skipped");
    fs::create_dir_all(job.state_folder())?;
    fs::write(&obstacle, "")?;
    reject_a_row(&pair, &mut job)?;
    job.until_status("the rejection", |status| {
        let note = &status["troubledTables"][0];
        note["errorId"].is_string() && note["message"].to_string().contains("not yet saved")
    })?;
    fs::remove_file(obstacle)?;
    let row = rejected(&mut job, 1)?;
    ensure!(sink_said(&row, "'polite' is violated"), "{row}");
    Ok(())
}

fn records_expire_as_told_and_no_others(lab: &Lab) -> Result<()> {
    const SKIPPED: &str = "skipped/row-0123456789abcdef.json";
    let pair = lab.pair()?;
    pair.run(USERS)?;
    let mut job = pair
        .job()?
        .with(json!({"checkpoint": {"interval": "300ms"}}));
    let folder = job.state_folder();
    let savepoints = format!("default/{}/savepoints", job.name);
    let checkpoint = job.spec["checkpoint"].clone();

    // Its checkpoints lie where a savepoint of the other job would.
    let mut inner = pair
        .job()?
        .routed("inner")
        .with(json!({"checkpoint": checkpoint}))
        .with(json!({"checkpoint": {"id": format!("{savepoints}/inner")}}));
    inner.start()?;
    inner.until_status("a checkpoint", |status| status["phase"] == "Streaming")?;
    inner.terminate()?;
    let of_inner = files_below(&folder.join("savepoints/inner"));
    ensure!(!of_inner.is_empty(), "the inner job has stored nothing");

    job.spec["operations"] = json!([
        {"name": "kept", "savepoint": {}},
        {"name": "tailrace.cut", "savepoint": {}},
        {"name": "inner", "savepoint": {}},
        {"name": "audit", "verify": ["*.*"]},
        {"name": "tailrace.audit", "verify": ["*.*"]},
    ]);
    job.start()?;
    until_operations_end(&mut job, 5)?;
    job.terminate()?;
    let neighbour = folder.with_file_name(format!("{}-b", job.name));
    let strangers = [
        neighbour.join(SKIPPED),
        folder.join("skipped/notes.json"),
        folder.join("skipped/nested").join(SKIPPED),
        folder.join("verified/_scheduled.json"),
    ];
    for path in strangers.iter().chain([&folder.join(SKIPPED)]) {
        fs::create_dir_all(path.parent().context("no folder")?)?;
        fs::write(path, "{}")?;
    }
    let long_ago = SystemTime::now() - Duration::from_secs(8 * 24 * 3600);
    for path in files_below(folder.parent().context("no folder")?) {
        File::open(path)?.set_modified(long_ago)?;
    }

    job.start()?;
    job.until_logged("tailrace.audit.json, which had expired")?;
    job.terminate()?;
    for (name, stays) in [
        ("verified/tailrace.audit.json", false),
        ("verified/tailrace.audit.json.crc32", false),
        ("verified/audit.json", true),
        ("savepoints/kept/manifest-copy", true),
        ("savepoints/tailrace.cut/manifest-copy", true),
        (SKIPPED, true),
    ] {
        ensure!(folder.join(name).exists() == stays, "{name}");
    }

    // As a sweep that is cut short leaves it.
    fs::remove_file(folder.join("savepoints/tailrace.cut/manifest-copy"))?;
    fs::remove_dir_all(folder.join("savepoints/tailrace.cut/manifests"))?;
    job.spec["checkpoint"]["retention"] =
        json!({"savepoints": "1s", "skippedRows": "24h", "verifyResults": "24h"});
    job.start()?;
    job.until("the named records to expire", |_| {
        ensure_empty(&folder.join("savepoints/kept"))?;
        ensure_empty(&folder.join("savepoints/tailrace.cut"))?;
        for name in [SKIPPED, "verified/audit.json", "verified/audit.json.crc32"] {
            ensure!(!folder.join(name).exists(), "{name} remains");
        }
        Ok(())
    })?;
    job.terminate()?;
    for path in strangers.iter().chain(&of_inner) {
        ensure!(path.exists(), "{} is gone", path.display());
    }

    let startup = json!({"mode": "Savepoint", "savepoint": format!("{savepoints}/kept")});
    let mut late = pair
        .job()?
        .with(json!({"checkpoint": checkpoint, "source": {"startup": startup}}));
    late.name += "-late";
    refused(&mut late, 2, &["there is none", "retention"])
}

fn records_are_read_and_expire_in_a_bucket(lab: &Lab) -> Result<()> {
    let bucket = Minio::start("127.0.0.1")?;
    let pair = lab.pair()?;
    let mut job = pair.job()?.with(json!({"checkpoint": bucket.checkpoint()}));
    job.secrets = json!({"password": PASSWORD, "id": ACCESS_KEY, "secret": SECRET_KEY});
    reject_a_row(&pair, &mut job)?;
    let row = rejected(&mut job, 1)?;
    ensure!(
        row["after"]["note"] == "CANARY-1" && sink_said(&row, "'polite' is violated"),
        "{row}"
    );
    job.spec["operations"] = json!([
        {"name": "leave-out", "skip": id_of(&row)?},
        {"name": "kept", "savepoint": {}},
        {"name": "audit", "verify": ["*.*"]},
    ]);
    job.start()?;
    until_operations_end(&mut job, 3)?;
    let folder = bucket.bucket().join("cdc/default").join(&job.name);
    let folders = ["savepoints", "skipped", "verified"].map(|name| folder.join(name));
    for folder in &folders {
        ensure!(!files_below(folder).is_empty(), "{folder:?} is empty");
    }

    job.spec["checkpoint"]["retention"] =
        json!({"savepoints": "1s", "skippedRows": "1s", "verifyResults": "1s"});
    job.start()?;
    job.until("all to expire", |_| {
        for folder in &folders {
            ensure_empty(folder)?;
        }
        Ok(())
    })?;
    pair.run("DELETE FROM users WHERE id = 1; INSERT INTO users VALUES (2, 'fine')")?;
    job.converge()
}

fn a_retention_out_of_range_is_refused(lab: &Lab) -> Result<()> {
    let pair = lab.pair()?;
    for (name, period) in [
        ("savepoints", "0"),
        ("skippedRows", "30d"),
        ("verifyResults", "87601h"),
    ] {
        let mut job = pair
            .job()?
            .with(json!({"checkpoint": {"retention": {name: period}}}));
        let field = format!("spec.checkpoint.retention.{name}");
        refused(&mut job, 2, &[&field, "from 1s to 87600h"])?;
    }
    Ok(())
}
