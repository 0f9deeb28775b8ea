//! Logins, vended credentials, and a catalog or a bucket that refuses.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tailrace_e2e::{
    eventually,
    iceberg::{
        BUCKET_WAREHOUSE, Fate,
        Storage::{Bucket, Catalog},
        bucket_properties,
    },
    minio::Minio,
    server::Server,
};

use super::{
    CHANGE, LakeJob, MYSQL, POSTGRES, TABLES, begin, configure, ensure_read, finish, follow,
    lake_test, secret, until_counted, until_equal, until_read, write,
};
use crate::Suite;

pub fn add(suite: &mut Suite) {
    lake_test!(suite, a_token_is_shown_to_the_catalog_alone, Sample: [(MYSQL, Catalog, 2)]);
    lake_test!(suite, oauth_and_vended_credentials_suffice, Sample: [(MYSQL, Catalog, 3)]);
    lake_test!(suite, a_catalog_that_refuses_loses_nothing,
        Sample: [(MYSQL, Catalog, 2)],
        Full: [(POSTGRES, Catalog, 3)],
    );
    lake_test!(suite, a_table_that_is_denied_can_be_left_out, Sample: [(MYSQL, Catalog, 2)]);
    lake_test!(suite, a_bucket_that_refuses_loses_nothing,
        Sample: [(MYSQL, Bucket, 2)],
        Full: [(POSTGRES, Catalog, 3)],
    );
}

const CATALOG_REFUSED: [&str; 2] = ["catalog", "refused"];
const BUCKET_REFUSED: [&str; 1] = ["the warehouse refused access"];

/// The job may exit meanwhile, or go on trying.
fn until_reported(job: &LakeJob<'_>, logged_before: usize, words: &[&str]) -> Result<()> {
    eventually("the refusal", || {
        let log = job.log().split_off(logged_before);
        let says_it = |line: &str| words.iter().all(|word| line.contains(word));
        ensure!(log.lines().any(says_it), "no line has {words:?}:\n{log}");
        Ok(())
    })
}

fn ensure_untold(text: &str, secrets: &[&str]) -> Result<()> {
    let is_told = secrets.iter().any(|secret| text.contains(secret));
    ensure!(!is_told, "a secret is in:\n{text}");
    Ok(())
}

fn a_token_is_shown_to_the_catalog_alone(job: &mut LakeJob<'_>) -> Result<()> {
    let (right, wrong) = ("the-right-token", "the-wrong-token");
    job.sink.door()?.demand_token(right)?;
    configure(job, json!({"catalog": {"token": secret("token")}}));
    write(job, TABLES)?;
    job.secrets["token"] = wrong.into();
    ensure_untold(&job.says("check", 1, &CATALOG_REFUSED)?, &[wrong])?;

    job.secrets["token"] = right.into();
    ensure_untold(&job.says("check", 0, &["heap"])?, &[right])?;
    job.start()?;
    until_equal(job)?;
    ensure_untold(&job.says("status -o json", 0, &[])?, &[right])?;
    ensure_untold(&job.log(), &[right])
}

/// Temporary keys, as a catalog gives them.
fn vended(bucket: &Minio) -> Result<Value> {
    let mut properties = bucket_properties(bucket);
    for (variable, value) in bucket.keys_allowing(&["s3:*"])? {
        let name = match variable {
            "AWS_ACCESS_KEY_ID" => "s3.access-key-id",
            "AWS_SECRET_ACCESS_KEY" => "s3.secret-access-key",
            "AWS_SESSION_TOKEN" => "s3.session-token",
            _ => continue,
        };
        properties[name] = value.into();
    }
    Ok(properties)
}

fn oauth_and_vended_credentials_suffice(job: &mut LakeJob<'_>) -> Result<()> {
    let (door, keys) = (job.sink.door()?, vended(job.sink.bucket()?)?);
    let client_secret = "the-clients-secret";
    door.demand_client("cdc", client_secret)?;
    door.vend(&json!({"config": keys}))?;
    let oauth = json!({"clientId": "cdc", "clientSecret": secret("client")});
    configure(
        job,
        json!({"warehouse": null, "s3": null, "catalog": {"oauth": oauth}}),
    );
    write(job, TABLES)?;
    job.secrets["client"] = "another".into();
    job.says("check", 1, &["refused"])?;

    job.secrets["client"] = client_secret.into();
    job.start()?;
    until_equal(job)?;
    // Its token is revoked long before it expires.
    let issued = door.count("tokens")?;
    door.demand_client("cdc", client_secret)?;
    follow(job, CHANGE)?;
    ensure!(door.count("tokens")? > issued, "it got no new token");

    // Newer catalogs give the keys in a member of their own.
    let mut config = keys.clone();
    let mut credentials = json!({});
    for name in [
        "s3.access-key-id",
        "s3.secret-access-key",
        "s3.session-token",
    ] {
        let members = config.as_object_mut().context("no object")?;
        credentials[name] = members.remove(name).context(name)?;
    }
    door.vend(&json!({
        "config": config,
        "storage-credentials": [{"prefix": BUCKET_WAREHOUSE, "config": credentials}],
    }))?;
    job.start()?;
    follow(job, CHANGE)?;
    job.says("verify", 0, &["the sink equals the source"])?;
    let key = keys["s3.secret-access-key"].as_str().context("no key")?;
    ensure_untold(&job.log(), &[client_secret, key, "issued-"])
}

fn a_catalog_that_refuses_loses_nothing(job: &mut LakeJob<'_>) -> Result<()> {
    let door = job.sink.door()?;
    begin(job, TABLES)?;
    for refuses_reads in [false, true] {
        let (before, logged) = (job.source.contents(&job.schema)?, job.log().len());
        door.next_commit(Fate::Refuse)?;
        door.refuse_all(refuses_reads.then_some(403))?;
        write(job, CHANGE)?;
        until_reported(job, logged, &CATALOG_REFUSED)?;
        write(job, CHANGE)?;
        ensure_read(job.sink, &job.target, &before)?;

        job.kill();
        door.next_commit(Fate::Pass)?;
        door.refuse_all(None)?;
        job.start()?;
        until_equal(job)?;
    }
    finish(job)
}

fn a_table_that_is_denied_can_be_left_out(job: &mut LakeJob<'_>) -> Result<()> {
    begin(
        job,
        &format!("{TABLES}; CREATE TABLE old (n INT); INSERT INTO old VALUES (1)"),
    )?;
    write(job, "DROP TABLE old")?;
    follow(job, CHANGE)?;
    job.settle()?;
    let door = job.sink.door()?;
    door.deny("old")?;
    until_counted(job, "refused", 3)?;
    follow(job, CHANGE)?;

    let (mut wanted, logged) = (job.source.contents(&job.schema)?, job.log().len());
    door.deny("heap")?;
    write(job, CHANGE)?;
    until_reported(job, logged, &CATALOG_REFUSED)?;
    job.kill();
    job.spec["source"]["tables"] = json!([format!("{}.t", job.schema)]);
    write(job, CHANGE)?;
    wanted.insert("t".into(), job.source.contents(&job.schema)?["t"].clone());
    job.start()?;
    until_read(job, &wanted)
}

fn a_bucket_that_refuses_loses_nothing(job: &mut LakeJob<'_>) -> Result<()> {
    begin(job, TABLES)?;
    job.terminate()?;
    let (before, logged) = (job.source.contents(&job.schema)?, job.log().len());
    let usual = job.spec.clone();
    let bucket = job.sink.bucket()?;
    let keys = bucket.keys_allowing(&["s3:ListBucket", "s3:GetObject"])?;
    let environment: Vec<_> = keys
        .iter()
        .map(|(variable, value)| (*variable, value.as_str()))
        .collect();
    configure(
        job,
        json!({"s3": {"credentials": null, "workloadIdentity": {}}}),
    );
    write(job, CHANGE)?;
    job.start_with(&environment)?;
    until_reported(job, logged, &BUCKET_REFUSED)?;
    ensure_read(job.sink, &job.target, &before)?;

    job.spec = usual;
    job.start()?;
    follow(job, CHANGE)?;
    finish(job)
}
