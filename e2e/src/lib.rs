//! Real servers and real processes for the tests, the demo and the benchmark. Everything listens on
//! loopback or inside the test cluster's own network, and ends when its value is dropped.

pub mod checkpoint;
pub mod cluster;
pub mod contents;
pub mod database;
pub mod iceberg;
pub mod java;
pub mod job;
pub mod kafka;
pub mod minio;
pub mod mongodb;
pub mod mysql;
pub mod pgbouncer;
pub mod postgres;
pub mod postgres_contents;
pub mod process;
pub mod proxy;
pub mod server;
pub mod stdout;
pub mod stores;
pub mod terminal;
pub mod workload;

use std::{
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::{Context, Result};

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .parent()
        .unwrap_or(Path::new("."))
}

/// Whether a file of `manifests/examples` is for `tailrace run` alone.
pub fn is_local_example(path: &Path) -> bool {
    path.ends_with("local.yaml") || path.ends_with("stdout.yaml")
}

/// Where `scripts/install` put a tool.
pub fn tool(name: &str) -> PathBuf {
    let home = || {
        std::env::var_os("XDG_CACHE_HOME").map_or_else(
            || std::env::home_dir().unwrap_or_default().join(".cache"),
            PathBuf::from,
        )
    };
    std::env::var_os("TAILRACE_TOOLS")
        .map_or_else(|| home().join("tailrace"), PathBuf::from)
        .join(name)
}

/// Tries until it works, and otherwise gives the last error. The limit guards against a hang and is
/// no speed target.
pub fn eventually<T>(what: &str, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let limit = std::env::var("TAILRACE_TEST_PATIENCE")
        .ok()
        .and_then(|text| text.parse().ok())
        .unwrap_or(180);
    let start = Instant::now();
    loop {
        let began = Instant::now();
        match attempt() {
            Err(error) if start.elapsed().as_secs() < limit && !error.is::<Fatal>() => {
                // A costly attempt must leave the CPU to what it waits for.
                let pause = began.elapsed().max(start.elapsed() / 10);
                std::thread::sleep(pause.clamp(Duration::from_millis(20), Duration::from_secs(1)));
            }
            outcome => return outcome.with_context(|| format!("waiting for {what}")),
        }
    }
}

/// An error that waiting cannot mend.
#[derive(Debug)]
pub struct Fatal(pub String);

impl std::fmt::Display for Fatal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Fatal {}
