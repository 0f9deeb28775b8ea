//! What is special about a PostgreSQL server as a source: its slot, its settings and its failures.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tailrace_e2e::{
    database::Database,
    job::Job,
    postgres::{Postgres, Version},
    process::{Process, output},
    tool,
};

use crate::{
    Lab, Suite,
    postgres_tables::{PARTITIONED, PLAIN, agree},
    tests,
};

pub fn add(suite: &mut Suite) {
    tests!(suite:
        pgbench_survives_kills_of_the_job_and_of_both_servers,
        the_slot_moves_while_idle_and_goes_with_the_job,

        a_source_restored_from_a_snapshot_stops_the_job,
        what_the_watcher_is_refused_shows_in_the_status,
        latest_and_a_stop_position_bound_the_changes,
        mistakes_name_their_remedy,
        tls_is_checked_as_asked,
    );
    let no_yen = (!tool("locales").exists()).then_some("the locale comes from Debian's packages");
    suite.add_unless(
        no_yen,
        "postgres_source::money_keeps_its_currencys_decimals",
        money_keeps_its_currencys_decimals,
    );
}

pub fn pgbench_digest(schema: &str) -> String {
    let digest = |table| {
        format!(
            "SELECT count(*), sum(hashtextextended(t::text, 0)) FROM {schema}.pgbench_{table} t"
        )
    };
    ["accounts", "branches", "tellers", "history"]
        .map(digest)
        .join(" UNION ALL ")
        + " ORDER BY 1"
}

fn pgbench_survives_kills_of_the_job_and_of_both_servers(_: &Lab) -> Result<()> {
    let (source, sink) = (
        Postgres::light(Version::V18, &[])?,
        Postgres::light(Version::V18, &[])?,
    );
    let mut job = Job::new(&source, &sink, "public")?
        .with(json!({"workers": 2, "limits": {"sourceRowsPerSecond": 100_000}}));
    output(&mut source.pgbench("public", "--initialize --quiet --scale=5"))?;
    let log = job.folder.path().join("pgbench");
    let load = || {
        Process::spawn(
            &mut source.pgbench("public", "--no-vacuum --client=3 --time=1200 --rate=300"),
            &log,
        )
    };
    let count = |server: &Postgres, table: &str| {
        anyhow::Ok(
            server
                .value(&format!("SELECT count(*) FROM pgbench_{table}"))?
                .parse::<u32>()?,
        )
    };
    let mut writes = load()?;
    job.start()?;
    job.until("the first chunk", |job| {
        (count(job.sink, "accounts")? > 0)
            .then_some(())
            .context("none yet")
    })?;
    job.kill();
    ensure!(
        count(&sink, "accounts")? < 500_000,
        "the snapshot was over before the kill"
    );
    job.start()?;
    job.until_snapshotted("pgbench_accounts")?;
    for round in 0..6 {
        let goal = count(&source, "history")? + 200;
        job.until("more rows", |job| {
            (count(job.sink, "history")? >= goal)
                .then_some(())
                .context("too few")
        })?;
        writes.ensure_running()?;
        match round {
            1 => sink.restart()?,
            3 => writes = source.restart().and_then(|()| load())?,
            _ => job.start()?,
        }
    }
    job.settle()?;
    job.says("verify", 0, &["the sink equals the source"])?;
    drop(writes);
    source.run(
        "SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE application_name = \
         'pgbench'",
    )?;
    job.agree(&pgbench_digest("public"), &pgbench_digest("public"))?;
    job.terminate()?;
    job.ensure_no_snapshot_repeated()
}

fn the_slot_moves_while_idle_and_goes_with_the_job(lab: &Lab) -> Result<()> {
    let (source, sink) = (
        Postgres::light(Version::V18, &[])?,
        lab.postgres("pg-sink-18")?,
    );
    let traces = || {
        source.value(
            "SELECT (SELECT count(*) FROM pg_replication_slots) + (SELECT count(*) FROM \
             pg_publication)",
        )
    };
    let mut job = lab.job(&source, &*sink, PARTITIONED)?;
    job.says("check", 0, &[])?;
    ensure!(traces()? == "0", "check left something in the source");
    job.start()?;
    agree(&mut job, &["t"])?;
    source.run("CREATE TABLE public.other AS SELECT generate_series(1, 100000)")?;
    let passed = format!(
        "SELECT confirmed_flush_lsn >= '{}' FROM pg_replication_slots",
        source.value("SELECT pg_current_wal_lsn()")?
    );
    job.until("the slot to move", |job| {
        (job.source.value(&passed)? == "t")
            .then_some(())
            .context("it is behind")
    })?;
    job.terminate()?;
    let stored = job.checkpoint()?["state"]["position"]
        .as_object()
        .and_then(|streams| streams.values().find_map(|stream| stream[0][1].as_u64()));
    let confirmed: u64 = source
        .value("SELECT confirmed_flush_lsn - '0/0' FROM pg_replication_slots")?
        .parse()?;
    ensure!(
        stored.is_some_and(|last| confirmed <= last + 1),
        "the slot is past the checkpoint"
    );
    job.says("cleanup", 0, &["removed the replication slot"])?;
    ensure!(traces()? == "0");

    let once = job.with(json!({
        "source": {"startup": {"mode": "SnapshotOnly"}},
        "sink": {"existingRows": "Replace"},
    }));
    once.says("run", 0, &["the job is complete"])?;
    ensure!(
        traces()? == "0",
        "a job that only takes a snapshot has kept its slot"
    );
    once.says("verify", 0, &["the sink equals the source"])
        .map(drop)
}

fn a_source_restored_from_a_snapshot_stops_the_job(lab: &Lab) -> Result<()> {
    let (source, sink) = (
        Postgres::light(Version::V18, &[])?,
        lab.postgres("pg-sink-18")?,
    );
    let (data, snapshot) = (
        source.folder.path().join("data"),
        source.folder.path().join("snapshot"),
    );
    let mut job = lab.job(
        &source,
        &*sink,
        "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)",
    )?;
    let ids = format!("SELECT id FROM {}.t ORDER BY 1", job.target);
    job.start()?;
    agree(&mut job, &["t"])?;
    source.kill();
    output(
        Command::new("cp")
            .arg("--archive")
            .arg(&data)
            .arg(&snapshot),
    )?;
    source.restart()?;
    // A restart alone is no reason to stop.
    job.write("INSERT INTO t VALUES (10)")?;
    job.until_sink_has(&ids, "1 10")?;
    let read = source.value("SELECT pg_current_wal_insert_lsn()")?;
    job.kill();

    source.kill();
    std::fs::remove_dir_all(&data)?;
    std::fs::rename(&snapshot, &data)?;
    source.restart()?;
    job.write("INSERT INTO t VALUES (20)")?;
    source.run("CREATE TABLE public.filler AS SELECT generate_series(1, 100000)")?;
    job.write("INSERT INTO t VALUES (21)")?;
    ensure!(source.value(&format!("SELECT pg_current_wal_insert_lsn() > '{read}'"))? == "t");
    job.start()?;
    ensure!(
        job.wait()? == 1 && job.log().contains("the source has gone back in time"),
        "{}",
        job.log()
    );
    ensure!(sink.rows(&ids)?.concat() == ["1", "10"]);
    job.operate(json!({"name": "over", "reset": {"mode": "Initial"}}))?;
    job.until_sink_has(&ids, "1 20 21")
}

fn what_the_watcher_is_refused_shows_in_the_status(lab: &Lab) -> Result<()> {
    let (source, sink) = (lab.postgres("pg-18")?, lab.postgres("pg-sink-18")?);
    let mut job = lab.job(&*source, &*sink, PARTITIONED)?;
    job.start()?;
    agree(&mut job, &["t"])?;
    source.run(&format!(
        "CREATE TABLE {0}.t3 PARTITION OF {0}.t FOR VALUES FROM (20) TO (30)",
        job.schema
    ))?;
    job.until_status("the refusal", |status| {
        status["troubledTables"]
            .to_string()
            .contains("cannot keep the publication")
    })?;
    source.run(&format!("ALTER TABLE {}.t3 OWNER TO app", job.schema))?;
    job.until_status("it to pass", |status| status["troubledTables"].is_null())
        .map(drop)
}

fn money_keeps_its_currencys_decimals(lab: &Lab) -> Result<()> {
    let yen = Postgres::light(Version::V18, &["lc_monetary=ja_JP.UTF-8"])?;
    let (mysql, dollars) = (lab.server("sink")?, lab.postgres("pg-sink-18")?);
    let setup = "CREATE TABLE t (id int PRIMARY KEY, price money, prices money[]); INSERT INTO t \
                 VALUES (1, 1000, '{123456}')";
    let mut job = lab.job(&yen, &yen, setup)?.routed("copy");
    let mut as_text = Job::new(&yen, &*mysql, &job.schema)?;
    job.start()?;
    as_text.start()?;
    job.settle()?;
    as_text.settle()?;
    job.write("INSERT INTO t VALUES (2, -5, NULL)")?;
    let amounts = format!(
        "SELECT price::numeric, prices[1]::numeric FROM {}.t ORDER BY id",
        job.target
    );
    job.until_sink_has(&amounts, "1000,123456 -5,\\N")?;
    as_text.until_sink_has(
        &format!("SELECT price, prices FROM {}.t", job.schema),
        "$1000,{$123456} -$5,\\N",
    )?;
    let mut misread = Job::new(&yen, &*dollars, &job.schema)?;
    misread.start()?;
    misread.until_logged("the source's lc_monetary")
}

fn latest_and_a_stop_position_bound_the_changes(lab: &Lab) -> Result<()> {
    let (source, sink) = (lab.postgres("pg-18")?, lab.postgres("pg-sink-18")?);
    let mut job = lab
        .job(&*source, &*sink, PLAIN)?
        .with(json!({"source": {"startup": {"mode": "Latest"}}}));
    let ids = format!("SELECT id FROM {}.t ORDER BY 1", job.target);
    job.start()?;
    job.until_logged(" starts at ")?;
    job.kill();
    job.write("INSERT INTO t (id, a) VALUES (101, 0)")?;
    let stop = source.value("SELECT pg_current_wal_insert_lsn()")?;
    source.run("SELECT txid_current(), pg_switch_wal()")?;
    job.write("INSERT INTO t (id, a) VALUES (102, 0)")?;
    let job = job.with(json!({"source": {"stop": {"position": stop}}}));
    job.says("run", 0, &["the job is complete"])?;
    ensure!(
        sink.rows(&ids)?.concat() == ["101"],
        "{:?}",
        sink.rows(&ids)?
    );
    Ok(())
}

fn mistakes_name_their_remedy(lab: &Lab) -> Result<()> {
    let (source, sink) = (
        Postgres::light(
            Version::V18,
            &["wal_level=replica", "max_prepared_transactions=0"],
        )?,
        lab.postgres("pg-sink-18")?,
    );
    let job = lab.job(&source, &*sink, PLAIN)?;
    source.run("ALTER ROLE cdc NOREPLICATION; REVOKE app FROM cdc")?;
    job.says(
        "check",
        1,
        &[
            "wal_level = logical",
            "ALTER ROLE cdc REPLICATION",
            "GRANT CREATE ON DATABASE shop TO cdc",
            "GRANT app TO cdc",
        ],
    )?;
    let reversed = lab
        .job(&*sink, &source, PLAIN)?
        .with(json!({"sink": {"delivery": "TwoPhase"}}));
    reversed.says(
        "check",
        1,
        &[
            "max_prepared_transactions",
            "GRANT CREATE ON DATABASE shop TO cdc",
        ],
    )?;
    let source = lab.postgres("pg-18")?;
    for (mistake, code, words) in [
        (
            json!({"postgres": {"database": "absent"}}),
            2,
            "spec.source.postgres.database",
        ),
        (
            json!({"postgres": {"user": "postgres"}}),
            1,
            "spec.source.postgres.user",
        ),
        (
            json!({"postgres": {"tls": {"mode": "Require"}}}),
            1,
            "does not offer TLS",
        ),
        (
            json!({"startup": {"mode": "Earliest"}}),
            2,
            "cannot start in the past",
        ),
        (json!({"stop": {"position": "12"}}), 2, "must be an LSN"),
        (
            json!({"mysql": {"host": "a", "user": "b"}}),
            2,
            "exactly one of",
        ),
    ] {
        lab.job(&*source, &*sink, PLAIN)?
            .with(json!({"source": mistake}))
            .says("run", code, &[words])?;
    }
    let mut unlogged = lab.job(&*source, &*sink, "CREATE UNLOGGED TABLE t (n int)")?;
    unlogged.spec["source"]["tables"] = json!([format!("{}.t", unlogged.schema)]);
    unlogged.says("run", 1, &["SET LOGGED"])?;
    lab.job(&*source, &*source, PLAIN)?
        .says("run", 2, &["its own output"])?;
    let hidden = "CREATE TABLE t AS SELECT 1 n; ALTER TABLE t ENABLE ROW LEVEL SECURITY, FORCE \
                  ROW LEVEL SECURITY";
    let mut job = lab.job(&*source, &*sink, hidden)?;
    job.start()?;
    job.until_logged("row-level security")
}

fn tls_is_checked_as_asked(lab: &Lab) -> Result<()> {
    let folder = tempfile::TempDir::new()?;
    let [ours, theirs] = [(); 2].map(|()| rcgen::generate_simple_self_signed(["localhost".into()]));
    let (ours, theirs, cert, key) = (
        ours?,
        theirs?,
        folder.path().join("cert"),
        folder.path().join("key"),
    );
    std::fs::write(&cert, ours.cert.pem())?;
    std::fs::write(&key, ours.signing_key.serialize_pem())?;
    output(Command::new("chmod").arg("600").arg(&key))?;
    let files = [
        format!("ssl_cert_file={}", cert.display()),
        format!("ssl_key_file={}", key.display()),
    ];
    let server = Postgres::light(Version::V18, &["ssl=on", &files[0], &files[1]])?;
    std::fs::write(
        server.folder.path().join("data/pg_hba.conf"),
        "local all all trust\nhostssl all all all scram-sha-256\n",
    )?;
    server.restart()?;
    let ca = |key: &str| json!({"secretKeyRef": {"name": "db", "key": key}});
    for (host, tls, code, words) in [
        (
            "localhost",
            json!({"mode": "VerifyFull", "ca": ca("ours")}),
            0,
            "the job is complete",
        ),
        (
            "127.0.0.1",
            json!({"mode": "VerifyCA", "ca": ca("ours")}),
            0,
            "the job is complete",
        ),
        (
            "127.0.0.1",
            json!({"mode": "Require"}),
            0,
            "the job is complete",
        ),
        (
            "127.0.0.1",
            json!({"mode": "VerifyFull", "ca": ca("ours")}),
            1,
            "TLS with the source",
        ),
        (
            "localhost",
            json!({"mode": "VerifyCA", "ca": ca("theirs")}),
            1,
            "TLS with the source",
        ),
        ("localhost", json!({"mode": "VerifyFull"}), 1, "tls.ca"),
        (
            "localhost",
            json!({"mode": "VerifyFull", "ca": ca("password")}),
            2,
            "not usable PEM",
        ),
        ("localhost", json!({"mode": "Disable"}), 1, "pg_hba.conf"),
    ] {
        let side = json!({"host": host, "tls": tls});
        let patch = json!({
            "source": {"postgres": side, "startup": {"mode": "SnapshotOnly"}},
            "sink": {"postgres": {"tls": {"mode": "Require"}}},
        });
        let mut job = lab.job(&server, &server, PLAIN)?.routed("copy").with(patch);
        (job.secrets["ours"], job.secrets["theirs"]) =
            (ours.cert.pem().into(), theirs.cert.pem().into());
        job.says("run", code, &[words])?;
    }
    Ok(())
}
