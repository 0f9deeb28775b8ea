//! `tailrace run` on a manifest that kubectl would take too.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    checkpoint::{self, Snapshots, Watch},
    contents,
    database::{self, Database},
    eventually,
    mysql::{Flavor, MySql, PASSWORD},
    process::{self, Process},
    server::{self, Server},
};

/// The one in `TAILRACE_BIN`, or the one that was built beside this program.
pub fn program() -> PathBuf {
    let beside = || {
        std::env::current_exe()
            .ok()?
            .ancestors()
            .map(|folder| folder.join("tailrace"))
            .find(|path| path.is_file())
    };
    std::env::var_os("TAILRACE_BIN")
        .map(PathBuf::from)
        .or_else(beside)
        .unwrap_or_else(|| "tailrace".into())
}

pub fn endpoint(server: &MySql) -> Value {
    json!({
        "host": server.host, "port": server.port, "user": "cdc",
        "password": {"secretKeyRef": {"name": "db", "key": "password"}},
        "tls": {"mode": if server.flavor == Flavor::MariaDb { "Disable" } else { "Require" }},
    })
}

/// As a JSON merge patch does.
pub fn merge(value: &mut Value, patch: Value) {
    let (Value::Object(fields), Value::Object(changes)) = (&mut *value, &patch) else {
        return *value = patch;
    };
    for (name, change) in changes {
        match change {
            Value::Null => drop(fields.remove(name)),
            _ => merge(fields.entry(name).or_insert(Value::Null), change.clone()),
        }
    }
}

pub struct Job<'a, S: ?Sized = MySql, K: ?Sized = MySql> {
    process: Option<Process>,
    pub source: &'a S,
    pub sink: &'a K,
    pub name: String,
    pub schema: String,
    /// The schema in the sink.
    pub target: String,
    pub spec: Value,
    pub secrets: Value,
    pub program: PathBuf,
    pub folder: TempDir,
}

impl<'a, S: Server + ?Sized, K: Server + ?Sized> Job<'a, S, K> {
    /// Captures all of `schema`.
    pub fn new(source: &'a S, sink: &'a K, schema: &str) -> Result<Self> {
        let (folder, (from, source_spec), (to, sink_spec)) =
            (TempDir::new()?, source.spec(), sink.spec());
        let spec = json!({
            "source": {from: source_spec, "tables": [format!("{schema}.*")]},
            "sink": {to: sink_spec},
            "checkpoint": {
                "url": format!("file://{}/state", folder.path().display()),
                "interval": "1s",
            },
        });
        let (name, secrets) = (schema.replace('_', "-"), json!({"password": PASSWORD}));
        let job = Self {
            process: None,
            source,
            sink,
            name,
            schema: schema.into(),
            target: schema.into(),
            spec,
            secrets,
            program: program(),
            folder,
        };
        sink.attach(schema, &job.log_file());
        Ok(job)
    }

    pub fn with(mut self, patch: Value) -> Self {
        merge(&mut self.spec, patch);
        self
    }

    /// Sends the schema to another name.
    pub fn routed(mut self, suffix: &str) -> Self {
        (self.name, self.target) = (
            format!("{}-{suffix}", self.name),
            format!("{}_{suffix}", self.schema),
        );
        self.with(json!({"routes": [{"match": ["*.*"], "schema": format!("{{schema}}_{suffix}")}]}))
    }

    pub fn manifest(&self) -> Result<PathBuf> {
        let secret = json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": "db"},
            "stringData": self.secrets,
        });
        let job = json!({
            "apiVersion": "tailrace.dev/v1alpha1",
            "kind": "CdcJob",
            "metadata": {"name": self.name},
            "spec": self.spec,
        });
        // A run that has just been started may be reading it.
        let (draft, path) = (
            self.folder.path().join("draft.yaml"),
            self.folder.path().join("job.yaml"),
        );
        std::fs::write(&draft, format!("{secret:#}\n---\n{job:#}\n"))?;
        std::fs::rename(draft, &path)?;
        Ok(path)
    }

    /// Kills the last run, if there is one.
    pub fn start_with(&mut self, environment: &[(&str, &str)]) -> Result<()> {
        self.kill();
        let mut command = Command::new(&self.program);
        command
            .arg("run")
            .arg(self.manifest()?)
            .envs(environment.iter().copied())
            .current_dir(self.folder.path());
        self.process = Some(Process::spawn(&mut command, &self.log_file())?);
        Ok(())
    }

    /// Runs another command on the job's manifest, and returns its exit code and all that it
    /// printed.
    pub fn command(&self, arguments: &str) -> Result<(i32, String)> {
        let mut command = Command::new(&self.program);
        let output = command
            .args(arguments.split(' '))
            .arg(self.manifest()?)
            .current_dir(self.folder.path())
            .output()?;
        Ok((
            process::exit_code(output.status),
            String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into(),
        ))
    }

    /// Fails unless the command exits with `code` and prints all of `words`.
    pub fn says(&self, arguments: &str, code: i32, words: &[&str]) -> Result<String> {
        let (found, said) = self.command(arguments)?;
        ensure!(
            found == code && words.iter().all(|word| said.contains(word)),
            "expected {code} and {words:?}, got {found}:\n{said}"
        );
        Ok(said)
    }

    pub fn until_status(&mut self, what: &str, holds: impl Fn(&Value) -> bool) -> Result<Value> {
        self.until(what, |job| {
            let status: Value = serde_json::from_str(&job.says("status -o json", 0, &[])?)?;
            holds(&status).then(|| status.clone()).context(status)
        })
    }

    /// Adds an operation and starts the job anew, as it reads its files once.
    pub fn operate(&mut self, operation: Value) -> Result<()> {
        let mut operations = self.spec["operations"]
            .as_array()
            .cloned()
            .unwrap_or_default();
        operations.push(operation);
        self.spec["operations"] = operations.into();
        self.start()
    }

    pub fn start(&mut self) -> Result<()> {
        self.start_with(&[])
    }

    pub fn kill(&mut self) {
        self.process = None;
    }

    pub fn process(&mut self) -> Result<&mut Process> {
        self.process
            .as_mut()
            .context("the job has not been started")
    }

    pub fn wait(&mut self) -> Result<i32> {
        self.process()?.wait()
    }

    pub fn terminate(&mut self) -> Result<()> {
        self.process()?.terminate()?;
        let code = self.wait()?;
        ensure!(code == 0, "exit code {code}:\n{}", self.log());
        Ok(())
    }

    fn log_file(&self) -> PathBuf {
        self.folder.path().join("log")
    }

    pub fn log(&self) -> String {
        process::read_log(&self.log_file())
    }

    /// Waits while the job runs.
    pub fn until<T>(
        &mut self,
        what: &str,
        mut attempt: impl FnMut(&Self) -> Result<T>,
    ) -> Result<T> {
        let outcome = eventually(what, || {
            self.process()?
                .ensure_running()
                .and_then(|()| attempt(self))
        });
        outcome.map_err(|error| anyhow::anyhow!("{error:#}\n{}", process::tail(&self.log_file())))
    }

    pub fn until_logged(&mut self, text: &str) -> Result<()> {
        self.until(text, |job| {
            job.log()
                .contains(text)
                .then_some(())
                .context("it is not in the log")
        })
    }

    /// Waits until the sink has the rows that the source has now, whatever kinds of server they
    /// are.
    pub fn catch_up(&mut self) -> Result<()> {
        let wanted = self.source.contents(&self.schema)?;
        self.until("the sink's rows", |job| {
            server::ensure_same(&wanted, &job.sink.contents(&job.target)?)
        })
    }

    /// Lets the running process go on beside the next.
    pub fn detach(&mut self) -> Option<Process> {
        self.process.take()
    }

    pub fn state_folder(&self) -> PathBuf {
        let url = self.spec["checkpoint"]["url"].as_str().unwrap_or_default();
        let folder = Path::new(url.trim_start_matches("file://"));
        folder.join("default").join(&self.name)
    }

    pub fn latest_manifest(&self) -> Result<PathBuf> {
        let entries = std::fs::read_dir(self.state_folder().join("manifests"))?;
        let whole = entries
            .filter_map(|entry| Some(entry.ok()?.path()))
            .filter(|path| !path.to_string_lossy().contains('#'));
        whole.max().context("no checkpoint")
    }

    pub fn checkpoint(&self) -> Result<Value> {
        stored_json(&self.latest_manifest()?)
    }

    /// A checkpoint that has all that the job has done so far. While the job runs, this waits for
    /// up to two intervals, so with a long interval or at a test's end, terminate the job first.
    pub fn fresh_checkpoint(&mut self) -> Result<Value> {
        if let Some(process) = &mut self.process
            && process.exit_code().is_none()
        {
            let mut watch = Watch::default();
            return self.until("a fresh checkpoint", |job| watch.accept(job.checkpoint()?));
        }
        let last = self.checkpoint()?;
        ensure!(
            checkpoint::is_final(&last),
            "the job stopped with no last checkpoint:\n{}",
            self.log()
        );
        Ok(last)
    }

    /// As of [`Job::fresh_checkpoint`].
    pub fn snapshots(&mut self) -> Result<Snapshots> {
        Snapshots::of(&self.fresh_checkpoint()?)
    }

    /// A new snapshot would hide a fault in following the source's changes.
    pub fn ensure_no_snapshot_repeated(&mut self) -> Result<()> {
        let repeated = self.snapshots()?.repeated;
        ensure!(
            repeated == 0,
            "{repeated} snapshot(s) were repeated:\n{}",
            self.log()
        );
        Ok(())
    }

    pub fn ensure_snapshots_finished(&mut self, expected: u64) -> Result<()> {
        let finished = self.snapshots()?.finished;
        ensure!(
            finished == expected,
            "{finished} snapshot(s) have finished, not {expected}:\n{}",
            self.log()
        );
        Ok(())
    }

    /// Waits until a checkpoint has the table's first snapshot as finished.
    pub fn until_snapshotted(&mut self, table: &str) -> Result<()> {
        self.until(&format!("the snapshot of {table}"), |job| {
            let given = job.given(table)?;
            ensure!(given == "All", "the sink has been given: {given}");
            Ok(())
        })
    }

    /// How much of the table the sink has by the last checkpoint: `Nothing`, `Part` or `All`.
    pub fn given(&self, table: &str) -> Result<Value> {
        let catalog = self.catalog()?;
        let entry = catalog.iter().find(|entry| entry[0]["table"] == table);
        Ok(entry.context("no such table")?[1]["given"].clone())
    }

    /// Waits until a checkpoint has been stored with no table waiting or paused.
    pub fn settle(&mut self) -> Result<()> {
        self.until("a checkpoint with nothing paused", Self::is_settled)
    }

    pub fn is_settled(&self) -> Result<()> {
        let checkpoint = self.checkpoint()?;
        let is_live = self
            .entries(&checkpoint)?
            .iter()
            .all(|entry| entry[1]["standing"] != "Wanted");
        ensure!(
            is_live && checkpoint["state"]["gate"] == json!({}),
            "tables are paused"
        );
        Ok(())
    }

    /// The last checkpoint's pairs of a table's name and its entry.
    pub fn catalog(&self) -> Result<Vec<Value>> {
        self.entries(&self.checkpoint()?)
    }

    fn entries(&self, checkpoint: &Value) -> Result<Vec<Value>> {
        let mut entries = Vec::new();
        for page in checkpoint["catalog_pages"].as_array().context("no pages")? {
            let page = stored_json(
                &self
                    .state_folder()
                    .join("blobs")
                    .join(page.as_str().context("no name")?),
            )?;
            entries.extend(page.as_array().into_iter().flatten().cloned());
        }
        Ok(entries)
    }
}

impl<S: Server + ?Sized, K: Database + ?Sized> Job<'_, S, K> {
    pub fn until_sink_has(&mut self, sql: &str, expected: &str) -> Result<()> {
        self.until(sql, |job| {
            let found = job
                .sink
                .rows(sql)?
                .iter()
                .map(|row| row.join(","))
                .collect::<Vec<_>>()
                .join(" ");
            ensure!(found == expected, "found {found:?}, not {expected:?}");
            Ok(())
        })
    }
}

impl<S: Database + ?Sized, K: Database + ?Sized> Job<'_, S, K> {
    /// The same as [`Job::converge`], between any two kinds of server.
    pub fn mirror(&mut self) -> Result<()> {
        let wanted = self.source.tables(&self.schema)?;
        self.until("the sink to equal the source", |job| {
            database::ensure_same(&wanted, &job.sink.tables(&job.target)?)
        })
    }

    /// Runs the job until the sink equals the source and nothing is paused, and stops it cleanly.
    pub fn mirror_and_stop(&mut self) -> Result<()> {
        self.start()?;
        self.mirror()?;
        self.settle()?;
        self.terminate()
    }

    /// Waits until the two queries give the same rows.
    pub fn agree(&mut self, of_source: &str, of_sink: &str) -> Result<()> {
        let wanted = self.source.rows(of_source)?;
        ensure!(!wanted.is_empty(), "{of_source} gives no rows");
        self.until("the sink's rows", |job| {
            database::ensure_same_rows(&format!("{of_sink:.80}"), &wanted, &job.sink.rows(of_sink)?)
        })
    }

    /// Runs statements in the source's schema.
    pub fn write(&self, sql: &str) -> Result<()> {
        self.source.within(&self.schema, sql)
    }
}

impl Job<'_> {
    /// Waits until the sink equals the source as it is now.
    pub fn converge(&mut self) -> Result<()> {
        let wanted = contents::read(self.source, &self.schema)?;
        self.until("the sink to equal the source", |job| {
            contents::ensure_equal(job.source, &wanted, job.sink, &job.target)
        })
    }

    pub fn ensure_equal(&self) -> Result<()> {
        contents::ensure_equal(
            self.source,
            &contents::read(self.source, &self.schema)?,
            self.sink,
            &self.target,
        )
        .with_context(|| self.log())
    }
}

fn stored_json(path: &Path) -> Result<Value> {
    Ok(serde_json::from_str(
        std::fs::read_to_string(path)?
            .split_once('\n')
            .context("no header")?
            .1,
    )?)
}
