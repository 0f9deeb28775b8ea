//! Running a job for a year by editing YAML, on one real cluster, with the operator kept to one
//! namespace.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tailrace_e2e::{
    checkpoint::Snapshots,
    cluster::{
        self, ORDERS, Shop, WRITER, Worker, apply, get, kubectl, leader, patch, sibling,
        until_status, until_streaming,
    },
    eventually,
    process::{self, Process, Signal, output},
    repository,
    workload::Writes,
};

use crate::{kubernetes::owned_objects, plugin::plugin};

pub fn scenario() -> Result<()> {
    let shop =
        Shop::with_values("watchNamespaces={shop},networkPolicy.enabled=true,logFormat=json")?;
    let writes = Writes::start(&shop.source, "shop", ORDERS, None)?;
    shop.apply_example()?;
    let resources = json!({"requests": {"cpu": "50m"}});
    let template = json!({
        "metadata": {"labels": {"team": "data"}},
        "spec": {"containers": [{"name": "worker", "resources": resources}]},
    });
    patch(
        "shop",
        &json!({"workers": 2, "podTemplate": template, "checkpoint": {"interval": "1s"}}),
    )?;
    until_streaming("shop", 2)?;
    kubectl("rollout status statefulset shop-tailrace --timeout=2m")?;
    let lives = || {
        kubectl(
            "get pods -l team=data -o jsonpath={.items[*].status.containerStatuses[*].containerID}",
        )
    };
    let before = lives()?;
    ensure!(
        before.split(' ').count() == 2
            && get("pod shop-tailrace-0")?["spec"]["containers"][0]["resources"]["requests"]["cpu"]
                == "50m"
    );
    the_api_explains_itself_and_takes_the_examples()?;
    an_unchanged_job_causes_no_writes()?;
    the_other_replica_takes_over()?;
    edits_apply_while_the_rest_streams(&shop)?;
    operations_run_and_show(&shop)?;
    a_password_is_rotated(&shop)?;
    status_and_logs()?;
    a_scheduled_comparison_shows()?;
    ensure!(lives()? == before, "a pod was restarted");
    lag_grows_while_the_sink_is_away(&shop)?;
    writes.stop()?;
    shop.converge()?;
    deleting_never_hangs(&shop)
}

pub fn until_event(reason: &str, words: &str) -> Result<()> {
    let notes =
        format!("get events --field-selector reason={reason} -o jsonpath={{.items[*].message}}");
    eventually(reason, || {
        kubectl(&notes).and_then(|notes| notes.contains(words).then_some(()).context(notes))
    })
    .with_context(cluster::logs)
}

fn a_scheduled_comparison_shows() -> Result<()> {
    patch("shop", &json!({"verify": {"every": "24h"}}))?;
    let status = until_status("shop", "the comparison", |status| {
        status["verification"].is_object()
    })?;
    ensure!(status["verification"]["unequalTables"] == 0, "{status}");
    kubectl("wait --for=condition=Verified cdcjob/shop --timeout=10s").map(drop)
}

/// The sum of the series that begin so.
fn metric(pod: &str, series: &str) -> Result<f64> {
    let page = cluster::ask(pod, 8080, "GET /metrics")?;
    let values = page
        .lines()
        .filter(|line| line.starts_with(series))
        .filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok());
    values
        .reduce(|sum, value| sum + value)
        .with_context(|| format!("no {series} in {page}"))
}

pub fn operator_metric(series: &str) -> Result<f64> {
    metric(&format!("-n tailrace-system {}", leader()?), series)
}

fn every_documented_metric_is_served(coordinator: &str) -> Result<()> {
    let operator = format!("-n tailrace-system {}", leader()?);
    let pages = cluster::ask(coordinator, 8080, "GET /metrics")?
        + &cluster::ask(&operator, 8080, "GET /metrics")?;
    let manual = std::fs::read_to_string(repository().join("docs/monitoring.md"))?;
    for row in manual.lines().filter(|row| row.starts_with("| `tailrace_")) {
        for name in row.split('`').filter(|word| word.starts_with("tailrace_")) {
            let family = format!("# TYPE {} ", name.trim_end_matches("_total"));
            let is_served = pages.contains(&family);
            let may_be_absent = row.contains("PostgreSQL")
                || [
                    "tailrace_table_lag_seconds",
                    "tailrace_commit_interval_seconds",
                ]
                .contains(&name);
            ensure!(is_served || may_be_absent, "no pod serves {name}");
        }
    }
    Ok(())
}

fn the_api_explains_itself_and_takes_the_examples() -> Result<()> {
    ensure!(kubectl("explain cdcjob.spec.operations.skip")?.contains("errorId"));
    for example in repository()
        .join("manifests/examples")
        .read_dir()?
        .flatten()
        .filter(|entry| !tailrace_e2e::is_local_example(&entry.path()))
    {
        kubectl(&format!(
            "create -n default --dry-run=server --warnings-as-errors -f {}",
            example.path().display()
        ))?;
    }
    let peers = &get("networkpolicy shop-tailrace")?["spec"]["ingress"][0];
    ensure!(
        peers["ports"][0]["port"] == 7400
            && peers["from"][1].to_string().contains("tailrace-system"),
        "{peers}"
    );
    let may = |namespace: &str| {
        kubectl(&format!(
            "auth can-i get secrets -n {namespace} --as \
             system:serviceaccount:tailrace-system:tailrace-operator"
        ))
    };
    ensure!(
        may("shop").is_ok() && may("default").is_err(),
        "the operator is not kept to its namespace"
    );
    kubectl("autoscale cdcjob shop --min=2 --max=3")?;
    eventually("the autoscaler to read the scale", || {
        (get("hpa shop")?["status"]["currentReplicas"] == 2)
            .then_some(())
            .context("not yet")
    })?;
    kubectl("delete hpa shop").map(drop)
}

fn an_unchanged_job_causes_no_writes() -> Result<()> {
    until_streaming("shop", 2)?;
    let figures = || {
        anyhow::Ok((
            operator_metric(r#"tailrace_operator_writes_total{kind="status"}"#)?,
            operator_metric("tailrace_operator_reconciles_total")?,
        ))
    };
    let objects = || {
        [
            "StatefulSet",
            "Service",
            "ConfigMap",
            "PodDisruptionBudget",
            "NetworkPolicy",
            "Secret",
        ]
        .map(|kind| {
            operator_metric(&format!(
                r#"tailrace_operator_writes_total{{kind="{kind}"}}"#
            ))
            .ok()
        })
    };
    let (start, written, (statuses, passes)) = (std::time::Instant::now(), objects(), figures()?);
    let (later, _) = eventually("twenty passes", || {
        figures().and_then(|now| (now.1 > passes + 20.0).then_some(now).context("too few"))
    })?;
    ensure!(
        objects() == written && !written.contains(&None),
        "{written:?} became {:?}",
        objects()
    );
    ensure!(
        later - statuses <= 2.0 + start.elapsed().as_secs_f64() / 5.0,
        "status is not throttled"
    );
    ensure!(operator_metric(r#"tailrace_job_ready{job_namespace="shop",job_name="shop"}"#)? == 1.0);
    Ok(())
}

fn the_other_replica_takes_over() -> Result<()> {
    let first = leader()?;
    let frozen = Worker::find(&first)?;
    frozen.signal(Signal::SIGSTOP)?;
    patch("shop", &json!({"restart": {"delay": "500ms"}}))?;
    until_streaming("shop", 2)?;
    ensure!(leader()? != first && operator_metric("tailrace_operator_leader")? == 1.0);
    frozen.signal(Signal::SIGCONT)?;
    eventually("the old leader to give way", || {
        (metric(
            &format!("-n tailrace-system {first}"),
            "tailrace_operator_leader",
        )? == 0.0)
            .then_some(())
            .context("it leads")
    })
}

fn until_sink_has(shop: &Shop, sql: &str, expected: &str) -> Result<()> {
    eventually(sql, || {
        shop.sink
            .value(sql)
            .and_then(|found| (found == expected).then_some(()).context(found))
    })
    .with_context(cluster::logs)
}

fn edits_apply_while_the_rest_streams(shop: &Shop) -> Result<()> {
    shop.source.run(
        "CREATE DATABASE more; CREATE TABLE more.t (id INT PRIMARY KEY); INSERT INTO more.t \
         VALUES (1)",
    )?;
    patch("shop", &json!({"source": {"tables": ["shop.*", "more.*"]}}))?;
    until_sink_has(shop, "SELECT COUNT(*) FROM more.t", "1")?;
    patch(
        "shop",
        &json!({"routes": [{"match": ["more.*"], "table": "moved"}]}),
    )?;
    until_sink_has(shop, "SELECT COUNT(*) FROM more.moved", "1")?;
    patch("shop", &json!({"source": {"tables": ["shop.*"]}}))?;
    until_status("shop", "the table to go", |status| {
        status["progress"]["tables"] == 3
    })?;
    shop.source
        .run("INSERT INTO more.t VALUES (2); INSERT INTO shop.history VALUES (0, 0)")?;
    until_sink_has(
        shop,
        "SELECT COUNT(*) FROM shop.history WHERE customer = 0",
        "1",
    )?;
    until_sink_has(shop, "SELECT COUNT(*) FROM more.t, more.moved", "1")
}

/// Returns the operation's message.
fn operate(operation: Value, state: &str) -> Result<String> {
    patch("shop", &json!({"operations": [operation]}))?;
    let find = |status: &Value| {
        status["operations"]
            .as_array()?
            .iter()
            .find(|done| done["name"] == operation["name"] && done["state"] != "Pending")
            .cloned()
    };
    let done = find(&until_status("shop", "the operation", |status| {
        find(status).is_some()
    })?)
    .context("it is gone")?;
    ensure!(done["state"] == state, "{done}");
    Ok(done["message"].to_string())
}

fn operations_run_and_show(shop: &Shop) -> Result<()> {
    shop.sink.run(
        "CREATE TRIGGER shop.no BEFORE INSERT ON shop.orders FOR EACH ROW IF NEW.id = 777777 THEN \
         SIGNAL SQLSTATE '45000'; END IF",
    )?;
    shop.source
        .run("INSERT INTO shop.orders (id, customer) VALUES (777777, 1)")?;
    let status = until_status("shop", "the rejected row", |status| {
        status["troubledTables"][0]["errorId"].is_string()
    })?;
    ensure!(
        status["conditions"][1]["type"] == "Stalled" && status["phase"] == "Streaming",
        "{status}"
    );
    until_event("TableInTrouble", "shop.orders")?;
    let id = status["troubledTables"][0]["errorId"]
        .as_str()
        .context("no id")?;
    operate(json!({"name": "bad-row", "skip": id}), "Succeeded")?;
    ensure!(
        shop.bucket
            .bucket()
            .join(format!("cdc/shop/shop/skipped/{id}.json"))
            .exists()
    );
    let message = operate(json!({"name": "audit", "verify": ["shop.*"]}), "Failed")?;
    ensure!(
        message.contains("1 key(s) differ") && !message.contains("777777"),
        "{message}"
    );
    until_event("OperationFailed", "audit")?;
    // A new snapshot keeps the table's triggers.
    shop.sink.run("DROP TRIGGER shop.no")?;
    operate(
        json!({"name": "mend", "recopy": ["shop.orders"]}),
        "Succeeded",
    )?;
    operate(
        json!({"name": "audit-again", "verify": ["shop.*"]}),
        "Succeeded",
    )?;
    operate(
        json!({"name": "start-over", "reset": {"mode": "Initial"}}),
        "Succeeded",
    )?;
    until_streaming("shop", 2).map(drop)
}

fn a_password_is_rotated(shop: &Shop) -> Result<()> {
    shop.sink.run("ALTER USER cdc IDENTIFIED BY 'rotated'")?;
    for session in shop
        .sink
        .rows("SELECT id FROM information_schema.processlist WHERE user = 'cdc'")?
        .concat()
    {
        let _ = shop.sink.run(&format!("KILL {session}"));
    }
    until_status("shop", "the refusal", |status| {
        status["conditions"][0]["reason"] == "AccessDenied"
    })?;
    kubectl(&format!(
        "patch secret shop-db -p {}",
        json!({"stringData": {"sink-password": "rotated"}})
    ))?;
    until_streaming("shop", 2).map(drop)
}

fn status_and_logs() -> Result<()> {
    let status = |arguments: &str| {
        let mut command = plugin()?;
        command
            .args(["status", "shop", "-n", "shop"])
            .args(arguments.split_whitespace());
        anyhow::Ok(command)
    };
    let said = output(&mut status("")?)?;
    let words = [
        "shop/shop",
        "Streaming",
        "Lag:",
        "changes/s",
        "shop-tailrace-0   0-127",
        "shop-tailrace-1   0-127",
        "coordinator",
        "audit",
        "CHECKPOINT",
    ];
    ensure!(words.iter().all(|word| said.contains(word)), "{said}");
    let log = tempfile::NamedTempFile::new()?;
    let _watch = Process::spawn(&mut status("--watch -o json")?, log.path())?;
    eventually("two statuses", || {
        let statuses = process::read_log(log.path())
            .lines()
            .map(serde_json::from_str)
            .collect::<Result<Vec<Value>, _>>()?;
        (statuses.len() > 1 && statuses[1]["progress"]["changesPerSecond"].as_u64() > Some(0))
            .then_some(())
            .context("too few")
    })?;
    for pod in [
        "shop-tailrace-0".into(),
        format!("-n tailrace-system {}", leader()?),
    ] {
        let lines = kubectl(&format!("logs {pod}"))?;
        ensure!(
            lines
                .lines()
                .all(|line| serde_json::from_str::<Value>(line).is_ok())
                && !lines.contains("rotated"),
            "{lines}"
        );
    }
    Ok(())
}

fn lag_grows_while_the_sink_is_away(shop: &Shop) -> Result<()> {
    let coordinator = cluster::separate_coordinator(2)?;
    // Its pod may be new.
    eventually("the writer to count its changes", || {
        ensure!(metric(WRITER, "tailrace_worker_changes_total")? > 0.0);
        Ok(())
    })?;
    ensure!(metric(WRITER, "tailrace_lag_seconds").is_err());
    every_documented_metric_is_served(&coordinator)?;
    shop.sink.kill();
    eventually("the lag to show", || {
        (metric(&coordinator, "tailrace_lag_seconds")? > 4.0)
            .then_some(())
            .context("it looks healthy")
    })?;
    until_status("shop", "the lag to show", |status| {
        status["lagSeconds"].as_u64() > Some(3)
    })?;
    shop.sink.restart()?;
    until_streaming("shop", 2).map(drop)
}

fn deleting_never_hangs(shop: &Shop) -> Result<()> {
    let model = get("cdcjob shop")?;
    let records = |name: &str| {
        let manifests = shop
            .bucket
            .bucket()
            .join(format!("cdc/shop/{name}/manifests"))
            .read_dir()
            .map_or(0, Iterator::count);
        anyhow::Ok((
            manifests > 0,
            !shop
                .sink
                .rows(&format!(
                    "SELECT 1 FROM tailrace.jobs WHERE id = 'shop/{name}'"
                ))?
                .is_empty(),
        ))
    };
    patch(
        "shop",
        &json!({"suspend": true, "operations": [{"name": "last", "savepoint": {}}]}),
    )?;
    let status = until_status("shop", "suspension", |status| {
        status["conditions"][0]["reason"] == "Suspended"
    })?;
    ensure!(
        status["operations"]
            .to_string()
            .contains("shop/shop/savepoints/last"),
        "{status}"
    );
    shop.source.run("DELETE FROM shop.history LIMIT 5")?;
    let common = json!({"workers": 1, "operations": null, "deletionPolicy": "Delete"});
    let job =
        |name: &str, own: Value| apply(&sibling(name, &sibling(name, &model, common.clone()), own));
    job(
        "heir",
        json!({
            "source": {
                "startup": {"mode": "Savepoint", "savepoint": "shop/shop/savepoints/last"},
            },
        }),
    )?;
    job(
        "doomed",
        json!({
            "source": {"tables": ["more.*"]},
            "routes": [{"match": ["*.*"], "schema": "doomed"}],
        }),
    )?;
    shop.converge()?;
    until_streaming("heir", 1)?;
    let snapshots = Snapshots::of(&shop.fresh_checkpoint("heir")?)?;
    ensure!(
        snapshots.finished == 0,
        "it took a snapshot instead of resuming"
    );
    until_streaming("doomed", 1)?;
    ensure!(records("heir")? == (true, true));
    // A job that names another's checkpoint must leave it alone.
    job(
        "twin",
        json!({"checkpoint": {"id": "shop/shop"}, "suspend": true}),
    )?;
    until_status("twin", "its finalizer", |_| true)?;
    kubectl("delete cdcjob twin --timeout=2m")?;
    until_event("CleanupAbandoned", "left alone")?;
    ensure!(records("shop")? == (true, true));
    kubectl("delete cdcjob heir --cascade=foreground --timeout=2m")?;
    ensure!(records("heir")? == (false, false), "{}", cluster::logs());
    patch("shop", &json!({"deletionPolicy": "Delete"}))?;
    until_status("shop", "the edit", |_| true)?;
    kubectl("delete cdcjob shop --timeout=2m")?;
    ensure!(records("shop")? == (false, false), "{}", cluster::logs());
    until_event("CleanedUp", "removed")?;
    shop.converge()?;

    shop.sink.kill();
    kubectl("delete namespace shop --timeout=3m").with_context(cluster::logs)?;
    ensure!(owned_objects()?.is_empty());
    Ok(())
}
