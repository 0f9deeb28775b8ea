//! The chart, the operator and its pods on a real cluster. Each scenario gets a cluster of its own.

use std::{process::Command, sync::Arc};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tailrace_e2e::{
    checkpoint::Snapshots,
    cluster::{
        self, ORDERS, Shop, WRITER, Worker, apply, get, helm, kubectl, patch, separate_coordinator,
        until_status, until_streaming,
    },
    database::Database,
    eventually,
    job::merge,
    kafka::Kafka,
    mysql::PASSWORD,
    postgres::{LIGHT, Postgres, Version},
    process::{Process, Signal, output},
    server::{self, Server},
    workload::Writes,
};

use crate::{Suite, Tier, kafka::ensure_unbroken, shop};

type Scenario = fn() -> Result<()>;

const SCENARIOS: [(&str, Tier, Scenario); 8] = [
    ("day_two", Tier::Full, crate::day_two::scenario),
    ("life_cycle", Tier::Sample, life_cycle),
    ("plugin", Tier::Sample, crate::plugin::scenario),
    ("chores", Tier::Sample, crate::chores::scenario),
    ("postgres", Tier::Full, postgres),
    ("kafka", Tier::Full, kafka),
    ("faults_exactly_once", Tier::Sample, || {
        faults("ExactlyOnce")
    }),
    ("faults_two_phase", Tier::Full, || faults("TwoPhase")),
];

pub fn add(suite: &mut Suite) {
    let obstacle = cluster::obstacle();
    for (name, tier, _) in SCENARIOS {
        suite.add_to(
            tier,
            obstacle.as_deref(),
            format!("kubernetes::{name}"),
            move |_| {
                let outcome = cluster::reenter()?.args(["--exact", name]).output()?;
                let said = String::from_utf8_lossy(&outcome.stdout);
                ensure!(
                    outcome.status.success() && said.contains(" 1 passed;"),
                    "{said}{}",
                    String::from_utf8_lossy(&outcome.stderr)
                );
                Ok(())
            },
        );
    }
}

pub fn add_scenarios(suite: &mut Suite) {
    for (name, _, scenario) in SCENARIOS {
        suite.add(name, move |_| scenario());
    }
}

pub fn owned_objects() -> Result<String> {
    kubectl(
        "get statefulsets,services,configmaps,secrets,poddisruptionbudgets,pods -l \
         app.kubernetes.io/managed-by=tailrace-operator -o name",
    )
}

fn life_cycle() -> Result<()> {
    let shop = Shop::open()?;
    let writes = Writes::start(&shop.source, "shop", ORDERS, None)?;
    shop.apply_example()?;
    kubectl("wait --for=condition=Ready cdcjob/shop --timeout=3m").with_context(cluster::logs)?;
    let status = until_streaming("shop", 1)?;
    ensure!(
        status["position"].is_string() && status["lastCheckpointTime"].is_string(),
        "{status}"
    );
    ensure!(std::fs::read_dir(shop.bucket.bucket().join("cdc/shop/shop/manifests"))?.count() > 0);
    let table = kubectl("get cdcjobs")?;
    ensure!(
        table
            .split_whitespace()
            .take(11)
            .eq("NAME READY PHASE WORKERS LAG AGE HEALTH shop True Streaming 1".split(' ')),
        "{table}"
    );
    let objects = kubectl("get statefulsets,configmaps,pods,events -o json")?;
    ensure!(
        !objects.contains("sourcepassword") && !objects.contains("secretkey"),
        "a secret is outside its Secret"
    );
    strangers_get_nothing_but_health()?;

    kubectl("delete pod shop-tailrace-0 --force --grace-period=0")?;
    writes.advance(200)?;
    until_streaming("shop", 1)?;
    helm("upgrade tailrace charts/tailrace --wait --set image.pullPolicy=Never")?;
    eventually("the new pod", || {
        (get("pod shop-tailrace-0")?["spec"]["containers"][0]["imagePullPolicy"] == "Never")
            .then_some(())
            .context("not yet")
    })?;
    writes.stop()?;
    shop.converge()?;
    mistakes_show_in_conditions()?;

    kubectl("delete cdcjob shop")?;
    eventually("its objects to go", || {
        owned_objects().and_then(|left| left.is_empty().then_some(()).context(left))
    })?;
    let before = shop.last_checkpoint("shop")?;
    shop.source.run("DELETE FROM shop.history LIMIT 3")?;
    shop.apply_example()?;
    until_streaming("shop", 1)?;
    shop.converge()?;
    let after = shop.fresh_checkpoint("shop")?;
    ensure!(
        after["header"]["lineage"] == before["header"]["lineage"]
            && Snapshots::of(&after)? == Snapshots::of(&before)?,
        "it took a snapshot instead of resuming"
    );

    helm("uninstall tailrace --wait")?;
    kubectl("get cdcjob shop")?;
    output(
        Command::new("kubectl")
            .args(["apply", "--server-side", "--force-conflicts", "-k"])
            .arg(tailrace_e2e::repository().join("manifests")),
    )?;
    patch("shop", &json!({"suspend": true}))?;
    until_status("shop", "suspension", |status| {
        status["conditions"][0]["reason"] == "Suspended"
    })
    .map(drop)
}

fn strangers_get_nothing_but_health() -> Result<()> {
    let address = get("pod shop-tailrace-0")?["status"]["podIP"]
        .as_str()
        .context("no address")?
        .to_owned();
    let ask = |port, request| cluster::ask("shop-tailrace-0", port, request);
    ensure!(
        ask(8080, "GET /healthz")?.contains(" 200 ")
            && ask(8080, "POST /v1/assignment")?.contains(" 404 ")
    );
    ensure!(!ask(7400, "POST /v1/assignment")?.contains("HTTP"));
    let handshake = Command::new("openssl")
        .args([
            "s_client",
            "-tls1_2",
            "-alpn",
            "h2",
            "-connect",
            &format!("{address}:7400"),
        ])
        .stdin(std::process::Stdio::null())
        .output()?;
    ensure!(
        !handshake.status.success() && String::from_utf8_lossy(&handshake.stderr).contains("alert"),
        "a client with no certificate was let in"
    );
    Ok(())
}

fn mistakes_show_in_conditions() -> Result<()> {
    let shop = get("cdcjob shop")?;
    let job = |name: &str, mistake: Value| apply(&cluster::sibling(name, &shop, mistake));
    let password = |name: &str, key: &str| {
        json!({
            "source": {"mysql": {"password": {"secretKeyRef": {"name": name, "key": key}}}},
        })
    };
    for (mistake, words) in [
        (json!({"sink": {"existingrows": "Keep"}}), "unknown field"),
        (json!({"workers": "two"}), "spec.workers"),
        (json!({"checkpoint": null}), "spec.checkpoint is required"),
        (
            json!({"checkpoint": {"url": "file:///tmp"}}),
            "does not outlive its pod",
        ),
        (json!({"checkpoint": {"interval": "10"}}), "with its unit"),
        (
            json!({"checkpoint": {"s3": {"workloadIdentity": {}}}}),
            "exactly one of credentials",
        ),
        (json!({"source": {"mysql": null}}), "needs a server"),
        (
            json!({"sink": {"mysql": null, "stdout": {}}}),
            "rows in the pods' logs",
        ),
        (
            json!({"sink": {"mysql": null, "redis": {"host": "a"}, "delivery": "TwoPhase"}}),
            "cannot give that delivery",
        ),
        (
            json!({"sink": {"mysql": null, "iceberg": {}}}),
            "needs a warehouse",
        ),
        (
            json!({"sink": {"mysql": null, "iceberg": {"warehouse": "file:///a"}}}),
            "does not outlive its pod",
        ),
        (
            json!({"sink": {"mysql": null, "iceberg": {"catalog": {"uri": "https://a:b@c"}}}}),
            "no credentials in it",
        ),
        (
            json!({"sink": {"mysql": null, "iceberg": {"catalog": {"uri": "https://c"}}, "delivery": "AtLeastOnce"}}),
            "always written exactly once",
        ),
        (
            json!({"source": {"startup": {"mode": "Timestamp"}}}),
            "give both or neither",
        ),
        (
            json!({"source": {"stop": {"timestamp": "noon"}}}),
            "date-time",
        ),
        (
            json!({"sink": {"mysql": {"password": {"env": "X"}}}}),
            "`tailrace run` only",
        ),
        (
            json!({"sink": {"mysql": {"tls": {"mode": "VerifyCA"}}}}),
            "needs a ca",
        ),
        (
            json!({"operations": [{"name": "a"}]}),
            "exactly one of recopy",
        ),
        (
            json!({"operations": [{"name": "a", "savepoint": {}}, {"name": "a", "savepoint": {}}]}),
            "Duplicate",
        ),
        (
            json!({"operations": [{"name": "a", "reset": {"mode": "SnapshotOnly"}}]}),
            "cannot have mode",
        ),
        (
            json!({"limits": {"sinkConnections": 1}}),
            "greater than or equal to 4",
        ),
    ] {
        ensure!(
            job("refused", mistake).is_err_and(|error| error.to_string().contains(words)),
            "{words}"
        );
    }
    ensure!(
        patch("shop", &json!({"keyGroups": 4}))
            .is_err_and(|error| error.to_string().contains("immutable"))
    );
    let mistakes = [
        (
            "a",
            json!({"source": {"tables": ["shop"]}}),
            "InvalidSpec",
            "spec.source.tables[0]",
        ),
        (
            "b",
            password("absent", "password"),
            "SecretMissing",
            "create it",
        ),
        (
            "c",
            password("shop-db", "sink-password"),
            "AccessDenied",
            "spec.source.mysql.user",
        ),
        (
            "d",
            json!({"source": {"tables": ["shpo.*"]}}),
            "NoSuchTable",
            "spelling",
        ),
        ("e", json!({}), "TargetNotEmpty", "existingRows"),
        (
            "f",
            json!({"checkpoint": {"url": "s3://absent"}}),
            "StoreRefused",
            "create it",
        ),
        (
            "g",
            json!({"checkpoint": {"id": "shop/shop"}}),
            "AnotherOwner",
            "stop it first",
        ),
        (
            "h",
            json!({"podTemplate": {"spec": {"nodeSelectr": {}}}}),
            "InvalidSpec",
            "spec.podTemplate",
        ),
    ];
    mistakes
        .iter()
        .try_for_each(|(name, mistake, ..)| job(name, mistake.clone()))?;
    for (name, _, reason, remedy) in mistakes {
        let stalled = until_status(name, reason, |status| {
            status["conditions"][1]["type"] == "Stalled"
        })?["conditions"][1]
            .clone();
        ensure!(
            stalled["reason"] == reason && stalled["message"].to_string().contains(remedy),
            "{stalled}"
        );
        kubectl(&format!("delete cdcjob {name}"))?;
    }
    until_streaming("shop", 1).map(drop)
}

/// The example's Secret and bucket, between two PostgreSQL servers, with a transform.
fn postgres() -> Result<()> {
    let shop = Shop::open()?;
    let node = &shop.source.host;
    let (source, sink) = (
        Postgres::start(Version::V18, node, &LIGHT)?,
        Postgres::start(Version::V18, node, &LIGHT)?,
    );
    output(&mut source.pgbench("public", "--initialize --quiet"))?;
    let load = "--no-vacuum --client=2 --time=1200 --rate=100";
    let mut writes = Process::spawn(
        &mut source.pgbench("public", load),
        &source.folder.path().join("pgbench"),
    )?;
    shop.apply_example()?;
    let side = |server: &Postgres| json!({"mysql": null, "postgres": server.endpoint()});
    let spec = json!({
        "source": side(&source),
        "sink": side(&sink),
        "routes": null,
        "workers": 3,
        "deletionPolicy": "Delete",
    });
    let mut job = cluster::sibling("pg", &get("cdcjob shop")?, spec);
    kubectl("delete cdcjob shop")?;
    job["spec"]["source"]["tables"] = json!(["public.*"]);
    job["spec"]["transforms"] =
        json!([{"match": ["*.pgbench_tellers"], "select": "*", "where": "tid > 0"}]);
    apply(&json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": "db"},
        "stringData": {"password": PASSWORD},
    }))?;
    apply(&job)?;
    let coordinator = |workers| {
        anyhow::Ok(
            until_streaming("pg", workers)?["coordinator"]
                .as_str()
                .context("no coordinator")?
                .to_owned(),
        )
    };
    let frozen = Worker::find(&coordinator(3)?)?;
    frozen.signal(Signal::SIGSTOP)?;
    let history = "SELECT count(*) FROM pgbench_history";
    let goal = source.value(history)?.parse::<u32>()? + 100;
    eventually("rows to flow", || {
        (sink.value(history)?.parse::<u32>()? > goal)
            .then_some(())
            .context("too few")
    })
    .with_context(cluster::logs)?;
    frozen.signal(Signal::SIGCONT)?;
    until_streaming("pg", 3)?;
    kubectl("scale cdcjob pg --replicas=2")?;
    eventually("the metric", || {
        let page = cluster::ask(&coordinator(2)?, 8080, "GET /metrics")?;
        page.contains("tailrace_retained_log_bytes{")
            .then_some(())
            .context(page)
    })?;
    writes.ensure_running()?;
    drop(writes);
    let digest = crate::postgres_source::pgbench_digest("public");
    eventually("the sink to equal the source", || {
        (sink.rows(&digest)? == source.rows(&digest)?)
            .then_some(())
            .context("it differs")
    })
    .with_context(cluster::logs)?;
    kubectl("delete cdcjob pg")?;
    ensure!(
        source
            .rows("SELECT slot_name FROM pg_replication_slots")?
            .is_empty(),
        "the slot outlived its job"
    );
    Ok(())
}

/// Events cross between pods, whose transactions end as the pods are killed, frozen and scaled
/// away.
fn kafka() -> Result<()> {
    let example = Shop::open()?;
    let broker = Kafka::cluster(&example.source.host, 1)?;
    let secrets = json!({"password": PASSWORD, "ca": broker.certificate});
    apply(&json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": "db"},
        "stringData": secrets,
    }))?;
    example.apply_example()?;
    let (mut sink, source) = (broker.spec().1, Arc::new(example.source));
    let orders = shop::Shop::in_database(source.clone(), "store")?;
    merge(&mut sink, broker.secured("ScramSha512", "password"));
    let spec = json!({
        "source": {"tables": ["store.*"]},
        "sink": {"mysql": null, "kafka": sink},
        "routes": null,
        "workers": 3,
        "checkpoint": {"interval": "1s"},
    });
    let job = cluster::sibling("events", &get("cdcjob shop")?, spec);
    kubectl("delete cdcjob shop")?;
    apply(&job)?;
    orders.under_writes("store", |traffic| {
        let catch_up = || {
            let wanted = source.contents("store")?;
            eventually("the events", || {
                server::ensure_same(&wanted, &broker.contents("store")?)
            })
        };
        let flow = || {
            traffic
                .advance()
                .and_then(|()| traffic.paused(catch_up))
                .with_context(cluster::logs)
        };
        for signal in [Signal::SIGKILL, Signal::SIGSTOP] {
            let status = until_streaming("events", 3)?;
            let coordinator =
                Worker::find(status["coordinator"].as_str().context("no coordinator")?)?;
            coordinator.signal(signal)?;
            flow()?;
            (signal == Signal::SIGSTOP)
                .then(|| coordinator.signal(Signal::SIGCONT))
                .transpose()?;
        }
        kubectl("scale cdcjob events --replicas=2")?;
        until_streaming("events", 2).and_then(|_| flow())
    })?;
    ensure_unbroken(&broker.records("cdc.store.")?)
}

/// Updates rows in every key group, and waits until the sink has them.
fn flows(shop: &Shop, what: &str) -> Result<()> {
    shop.source.run("UPDATE shop.pulse SET beat = beat + 1")?;
    let sum = "SELECT SUM(beat) FROM shop.pulse";
    let wanted = shop.source.value(sum)?;
    eventually(&format!("rows to flow {what}"), || {
        (shop.sink.value(sum)? == wanted)
            .then_some(())
            .context("the sink is behind")
    })
    .with_context(cluster::logs)
}

fn faults(delivery: &str) -> Result<()> {
    let mut shop = Shop::open()?;
    shop.source.run(&format!(
        "CREATE TABLE shop.pulse (id INT PRIMARY KEY, beat INT) SELECT n id, 0 beat FROM {}",
        tailrace_e2e::workload::numbers(500)
    ))?;
    let writes = Writes::start(&shop.source, "shop", ORDERS, Some(150))?;
    shop.apply_example()?;
    patch(
        "shop",
        &json!({"workers": 5, "sink": {"delivery": delivery}, "checkpoint": {"interval": "1s"}}),
    )?;
    let coordinator = separate_coordinator(5)?;
    for pod in [WRITER, &coordinator] {
        Worker::find(pod)?.signal(Signal::SIGKILL)?;
        flows(&shop, &format!("after {pod} was killed"))?;
    }
    for freezes_coordinator in [false, true] {
        let coordinator = separate_coordinator(5)?;
        let worker = Worker::find(if freezes_coordinator {
            &coordinator
        } else {
            WRITER
        })?;
        worker.signal(Signal::SIGSTOP)?;
        flows(&shop, "while a pod is frozen")?;
        worker.signal(Signal::SIGCONT)?;
    }
    let worker = Worker::find(&separate_coordinator(5)?)?;
    worker.cut_off(true)?;
    flows(&shop, "while the coordinator is cut off")?;
    worker.cut_off(false)?;
    until_streaming("shop", 5)?;

    let lives = || {
        kubectl(
            "get pods shop-tailrace-0 shop-tailrace-1 -o \
             jsonpath={.items[*].status.containerStatuses[*].containerID}",
        )
    };
    let before = lives()?;
    for workers in [2, 4] {
        kubectl(&format!("scale cdcjob shop --replicas={workers}"))?;
        until_streaming("shop", workers)?;
        flows(&shop, "after scaling")?;
    }
    ensure!(lives()? == before, "a pod that stayed was restarted");

    separate_coordinator(4)?;
    kubectl("scale -n tailrace-system deployment tailrace-operator --replicas=0")?;
    kubectl("wait -n tailrace-system --for=delete pods --all --timeout=1m")?;
    Worker::find(WRITER)?.signal(Signal::SIGKILL)?;
    flows(&shop, "with no operator")?;
    kubectl("scale -n tailrace-system deployment tailrace-operator --replicas=1")?;
    shop.sink.restart()?;
    flows(&shop, "after the sink restarted")?;
    shop.bucket.restart()?;
    flows(&shop, "after the bucket restarted")?;

    shop.sink.run(
        "CREATE TRIGGER shop.no BEFORE UPDATE ON shop.pulse FOR EACH ROW SIGNAL SQLSTATE '45000' \
         SET MESSAGE_TEXT = 'closed'",
    )?;
    shop.source.run("UPDATE shop.pulse SET beat = beat + 1")?;
    until_status("shop", "the sink's error", |status| {
        status["conditions"][1]["message"]
            .to_string()
            .contains("said: closed")
    })?;
    shop.sink.run("DROP TRIGGER shop.no")?;
    until_streaming("shop", 4)?;

    patch("shop", &json!({"suspend": true}))?;
    until_status("shop", "suspension", |status| {
        status["phase"] == "Suspended"
    })?;
    ensure!(
        shop.sink.rows("XA RECOVER")?.is_empty(),
        "branches were left behind"
    );
    writes.stop()?;
    patch("shop", &json!({"suspend": false}))?;
    shop.converge()
}
