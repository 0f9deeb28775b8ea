//! One node of OpenSearch or of Elasticsearch.

use std::{path::Path, process::Command};

use anyhow::{Context, Result};
use reqwest::Method;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Backup, get, http};
use crate::{
    eventually,
    mysql::PASSWORD,
    process::{Process, free_port, output},
    server::{Rows, Server, cells},
    tool,
};

/// That of `docs/stores.md`, and no more.
const ROLE: &str =
    "cdc: {indices: [{names: ['s*', 'tailrace.marks'], privileges: [manage, read, write]}]}";

pub struct Search {
    _process: Process,
    port: u16,
    _folder: TempDir,
}

/// Both servers refuse to be root.
fn unprivileged(program: &Path) -> Command {
    if !nix::unistd::geteuid().is_root() {
        return Command::new(program);
    }
    let mut command = Command::new("unshare");
    command
        .args(["--user", "--map-user=65534", "--map-group=65534"])
        .arg(program);
    command
}

/// Returns the port.
fn configure(home: &Path, folder: &Path, name: &str, option: &str, settings: &str) -> Result<u16> {
    output(
        Command::new("cp")
            .arg("-R")
            .arg(home.join("config"))
            .arg(folder),
    )?;
    let (own, port) = (folder.display(), free_port()?);
    std::fs::create_dir(folder.join("tmp"))?;
    let options = format!(
        "-Xms768m\n-Xmx768m\n-XX:TieredStopAtLevel=1\n-Djava.io.tmpdir={own}/tmp\n{option}\n"
    );
    std::fs::write(folder.join("config/jvm.options"), options)?;
    let settings = format!(
        "discovery.type: single-node\nnetwork.host: 127.0.0.1\nhttp.port: {port}\ntransport.port: \
         {}\npath.data: {own}/data\npath.logs: \
         {own}/logs\ncluster.routing.allocation.disk.threshold_enabled: false\n{settings}",
        free_port()?
    );
    std::fs::write(folder.join(format!("config/{name}.yml")), settings)?;
    Ok(port)
}

impl Search {
    pub fn opensearch() -> Result<Self> {
        let (home, folder) = (tool("opensearch"), TempDir::new()?);
        let mut command = unprivileged(&home.join("libexec/opensearch/bin/opensearch"));
        command
            .env("OPENSEARCH_JAVA_HOME", home.join("lib/jvm"))
            .env("OPENSEARCH_TMPDIR", folder.path());
        command.env("OPENSEARCH_PATH_CONF", folder.path().join("config"));
        let agent = "-javaagent:agent/opensearch-agent.jar";
        let settings = format!("path.repo: {}/backups\n", folder.path().display());
        let port = configure(
            &home.join("libexec/opensearch"),
            folder.path(),
            "opensearch",
            agent,
            &settings,
        )?;
        Self::launch(command, port, folder)
    }

    /// It wants the account `cdc`.
    pub fn elasticsearch() -> Result<Self> {
        let (home, folder) = (tool("elasticsearch").join("server"), TempDir::new()?);
        let settings =
            "xpack.security.enabled: true\nxpack.security.autoconfiguration.enabled: false\n";
        let port = configure(&home, folder.path(), "elasticsearch", "", settings)?;
        let program = |name: &str| {
            let mut command = unprivileged(&home.join("bin").join(name));
            command
                .env("ES_JAVA_HOME", tool("java").join("lib/jvm"))
                .env("ES_TMPDIR", folder.path().join("tmp"));
            command.env("ES_PATH_CONF", folder.path().join("config"));
            command
        };
        std::fs::write(folder.path().join("config/roles.yml"), ROLE)?;
        output(
            program("elasticsearch-users").args(["useradd", "cdc", "-p", PASSWORD, "-r", "cdc"]),
        )?;
        Self::launch(program("elasticsearch"), port, folder)
    }

    fn launch(mut command: Command, port: u16, folder: TempDir) -> Result<Self> {
        let mut process = Process::spawn(&mut command, &folder.path().join("log"))?;
        eventually("the search server to start", || {
            process
                .ensure_running()
                .and_then(|()| http(Method::POST, port, "/started/_doc", "{}"))
        })?;
        Ok(Self {
            _process: process,
            port,
            _folder: folder,
        })
    }

    pub fn get(&self, path: &str) -> Result<Value> {
        get(self.port, path)
    }

    pub fn put(&self, path: &str, body: &Value) -> Result<()> {
        http(Method::PUT, self.port, path, &body.to_string()).map(drop)
    }

    pub fn post(&self, path: &str, body: &Value) -> Result<()> {
        http(Method::POST, self.port, path, &body.to_string()).map(drop)
    }

    /// A snapshot, in OpenSearch, of every index whose name begins with `prefix`.
    pub fn back_up(&self, prefix: &str) -> Result<Backup<'_>> {
        let (repository, indices) = (format!("/_snapshot/{prefix}"), format!("{prefix}*"));
        self.put(
            &repository,
            &json!({"type": "fs", "settings": {"location": prefix}}),
        )?;
        let contents = json!({"indices": indices, "include_global_state": false});
        self.put(
            &format!("{repository}/only?wait_for_completion=true"),
            &contents,
        )?;
        Ok(Box::new(move || {
            http(Method::POST, self.port, &format!("/{indices}/_close"), "")?;
            self.post(
                &format!("{repository}/only/_restore?wait_for_completion=true"),
                &json!({}),
            )
        }))
    }
}

impl Server for Search {
    fn spec(&self) -> (&'static str, Value) {
        ("elasticsearch", super::endpoint(self.port))
    }

    fn contents(&self, schema: &str) -> Result<Rows> {
        http(
            Method::POST,
            self.port,
            &format!("/{schema}.*/_refresh"),
            "",
        )?;
        let (found, mut rows) = (
            get(
                self.port,
                &format!("/{schema}.*/_search?size=10000&allow_partial_search_results=false"),
            )?,
            Rows::new(),
        );
        for hit in found["hits"]["hits"].as_array().context("no hits")? {
            let (mut row, about) = (cells(&hit["_source"]), cells(hit));
            // A collection's `_id` is the document's.
            row.extend(
                row.contains_key("document")
                    .then(|| ("_id".into(), about["_id"].clone())),
            );
            // An index that has been replaced goes by its alias.
            let index = &about["_index"][schema.len() + 1..];
            let table = index
                .split_once("@tailrace")
                .map_or(index, |(alias, _)| alias);
            rows.entry(table.into()).or_default().push(row);
        }
        Ok(rows)
    }

    fn spoil(&self, schema: &str, table: &str, key: &str) -> Result<()> {
        http(
            Method::DELETE,
            self.port,
            &format!("/{schema}.{table}/_doc/{key}"),
            "",
        )
        .map(drop)
    }
}
