//! A bad day on a real cluster, met with `kubectl tailrace` alone, by a user who has the chart's
//! role and no password.

use std::{path::PathBuf, process::Command};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tailrace_e2e::{
    cluster::{self, Shop, get, kubectl, patch, until_status, until_streaming},
    eventually,
    job::program,
    process::output,
};

use crate::health;

/// Of the row that the sink rejects. They are too long to turn up in a log by chance.
const KEY: &str = "918273645546";
const NOTE: &str = "not-for-the-logs";

pub fn scenario() -> Result<()> {
    let shop = Shop::with_values("replicas=1")?;
    shop.apply_example()?;
    patch("shop", &json!({"checkpoint": {"interval": "1s"}}))?;
    until_streaming("shop", 1)?;
    let admin = User::new("oncall", "tailrace-operate")?;
    let viewer = User::new("viewer", "tailrace-view")?;

    let checked = admin.succeeds("check shop")?;
    ensure!(checked.contains("shop.orders -> shop.orders"), "{checked}");
    let error_id = a_rejected_row_is_found(&shop, &admin)?;
    for arguments in ["rejected shop".into(), format!("skip shop {error_id}")] {
        let refusal = viewer.fails(&arguments, 1)?;
        ensure!(refusal.contains("orbidden"), "{refusal}");
    }
    a_row_is_skipped(&admin, &error_id)?;
    a_table_is_repaired(&shop, &admin)?;
    a_table_is_snapshotted_again(&shop, &admin)?;
    nothing_shows_the_row()?;
    a_suspended_job_answers(&shop, &admin)
}

/// A service account with one of the chart's roles in the job's namespace.
struct User {
    kubeconfig: PathBuf,
}

impl User {
    fn new(name: &str, role: &str) -> Result<Self> {
        kubectl(&format!("create serviceaccount {name}"))?;
        kubectl(&format!(
            "create rolebinding {name} --clusterrole={role} --serviceaccount=shop:{name}"
        ))?;
        let token = kubectl(&format!("create token {name}"))?;
        let mut config: Value = serde_json::from_str(&kubectl("config view --raw -o json")?)?;
        config["users"][0]["user"] = json!({"token": token.trim()});
        let kubeconfig = PathBuf::from(std::env::var("CLUSTER_DIR")?)
            .join("state")
            .join(name);
        std::fs::write(&kubeconfig, config.to_string())?;
        let mut secrets = Command::new("kubectl");
        secrets
            .args(["get", "secrets", "-n", "shop"])
            .env("KUBECONFIG", &kubeconfig);
        ensure!(output(&mut secrets).is_err(), "{name} can read Secrets");
        Ok(Self { kubeconfig })
    }

    fn command(&self, arguments: &str) -> Result<Command> {
        let mut command = plugin()?;
        command
            .args(arguments.split(' '))
            .args(["-n", "shop"])
            .env("KUBECONFIG", &self.kubeconfig);
        Ok(command)
    }

    fn succeeds(&self, arguments: &str) -> Result<String> {
        output(&mut self.command(arguments)?).with_context(cluster::logs)
    }

    /// Returns both of its outputs.
    fn fails(&self, arguments: &str, exit_code: i32) -> Result<String> {
        let outcome = self.command(arguments)?.output()?;
        let said = String::from_utf8([outcome.stdout, outcome.stderr].concat())?;
        ensure!(
            outcome.status.code() == Some(exit_code),
            "{arguments}: {}: {said}",
            outcome.status
        );
        Ok(said)
    }
}

/// `kubectl tailrace`, which finds the program under test.
pub fn plugin() -> Result<Command> {
    let program = program();
    let folder = program.parent().context("no folder")?;
    let path = format!("{}:{}", folder.display(), std::env::var("PATH")?);
    let mut command = Command::new("kubectl");
    command.arg("tailrace").env("PATH", path);
    Ok(command)
}

/// Returns its id.
fn a_rejected_row_is_found(shop: &Shop, user: &User) -> Result<String> {
    ensure!(user.succeeds("rejected shop")? == "the sink rejects no row\n");
    shop.sink.run(&format!(
        "ALTER TABLE shop.orders ADD CONSTRAINT polite CHECK (note <> '{NOTE}')"
    ))?;
    shop.source.run(&format!(
        "INSERT INTO shop.orders (id, customer, note) VALUES ({KEY}, 1, '{NOTE}')"
    ))?;
    health::cluster_shows_rejected_table("shop.orders")?;

    let text = user.succeeds("rejected shop")?;
    ensure!(text.contains(KEY) && text.contains("polite"), "{text}");
    let rows: Value = serde_json::from_str(&user.succeeds("rejected cdcjob/shop -o json")?)?;
    ensure!(
        rows[0]["after"]["note"] == NOTE && rows[1].is_null(),
        "{rows}"
    );
    nothing_shows_the_row()?;
    Ok(rows[0]["errorId"].as_str().context("no id")?.into())
}

fn a_row_is_skipped(user: &User, error_id: &str) -> Result<()> {
    let refusal = user.fails("skip shop row-0000000000000000", 2)?;
    ensure!(refusal.contains(error_id), "{refusal}");
    let said = user.succeeds(&format!("skip shop {error_id}"))?;
    ensure!(said.contains("left out of the sink"), "{said}");
    health::cluster_shows_no_table_behind()?;
    let saved = user.succeeds(&format!("rejected shop --id {error_id}"))?;
    ensure!(saved.contains(KEY), "{saved}");
    Ok(())
}

fn a_table_is_repaired(shop: &Shop, user: &User) -> Result<()> {
    shop.sink
        .run("ALTER TABLE shop.orders DROP CHECK polite; DELETE FROM shop.orders WHERE id = 7")?;
    let verdict = user.fails("verify shop", 1)?;
    ensure!(
        verdict.contains("2 key(s) differ") && verdict.contains(KEY),
        "{verdict}"
    );
    let verdict = user.fails("verify shop --record", 1)?;
    ensure!(
        verdict.contains("shop.orders") && !verdict.contains(KEY),
        "{verdict}"
    );
    let said = user.succeeds("repair shop shop.orders")?;
    ensure!(said.contains("repair"), "{said}");
    user.succeeds("verify shop")?;
    shop.converge()?;

    shop.sink.run("DELETE FROM shop.customers WHERE id = 3")?;
    let said = user.succeeds("verify shop --repair --table shop.customers")?;
    ensure!(said.contains("equal after repairing 1"), "{said}");
    shop.converge()
}

/// The command waits for the snapshot, so the sink is whole as soon as it ends.
fn a_table_is_snapshotted_again(shop: &Shop, user: &User) -> Result<()> {
    let count = "SELECT COUNT(*) FROM shop.orders";
    shop.sink.run("DELETE FROM shop.orders WHERE id < 100")?;
    user.succeeds("recopy shop shop.orders")?;
    ensure!(shop.sink.value(count)? == shop.source.value(count)?);
    let refusal = user.fails("recopy shop shop.absent", 1)?;
    ensure!(refusal.contains("match no captured table"), "{refusal}");
    let listed = &get("cdcjob shop")?["spec"]["operations"];
    ensure!(listed[1].is_null(), "finished operations stay: {listed}");
    Ok(())
}

fn nothing_shows_the_row() -> Result<()> {
    for arguments in [
        "get cdcjob shop -o json",
        "get events -o json",
        "logs shop-tailrace-0",
        "logs -n tailrace-system -l app.kubernetes.io/name --tail -1",
    ] {
        let shown = kubectl(arguments)?;
        ensure!(shown.contains("shop"), "{arguments} shows nothing");
        ensure!(!shown.contains(KEY) && !shown.contains(NOTE), "{shown}");
    }
    Ok(())
}

/// With no worker, a temporary pod answers.
fn a_suspended_job_answers(shop: &Shop, user: &User) -> Result<()> {
    let refusal = user.fails("cleanup shop", 2)?;
    ensure!(refusal.contains("not suspended"), "{refusal}");
    let said = user.succeeds("savepoint shop --name before-move --suspend")?;
    ensure!(said.contains("savepoints/before-move"), "{said}");
    until_status("shop", "suspension", |status| {
        status["phase"] == "Suspended"
    })?;
    user.succeeds("verify shop")?;
    let refusal = user.fails("repair shop", 2)?;
    ensure!(refusal.contains("suspended"), "{refusal}");

    user.succeeds("cleanup shop")?;
    let folder = shop.bucket.bucket().join("cdc/shop/shop");
    let count = |name: &str| folder.join(name).read_dir().map_or(0, Iterator::count);
    ensure!(count("manifests") == 0 && count("savepoints") > 0);
    eventually("the temporary pods to go", || {
        let pods = kubectl("get pods -o name")?;
        ensure!(pods.is_empty(), "{pods}");
        Ok(())
    })
}
