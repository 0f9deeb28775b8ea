//! Spark, with a warehouse in a folder as its catalog `lake`.

use std::path::Path;

use anyhow::Result;
use serde_json::json;
use tempfile::TempDir;

use super::peer::Peer;
use crate::{java, server::Cells};

pub struct Spark(Peer);

impl Spark {
    pub fn start(warehouse: &Path) -> Result<Self> {
        let folder = TempDir::new()?;
        java::compile("SparkSql", "spark", folder.path())?;
        let mut command = java::light_java("spark", folder.path());
        for package in ["sun.nio.ch", "java.nio", "sun.util.calendar"] {
            command.arg(format!("--add-opens=java.base/{package}=ALL-UNNAMED"));
        }
        command
            .arg(format!("-Djava.io.tmpdir={}", folder.path().display()))
            .env("SPARK_LOCAL_IP", "127.0.0.1")
            .arg("SparkSql")
            .arg(warehouse);
        Peer::start(command, folder).map(Self)
    }

    pub fn run(&self, sql: &str) -> Result<Vec<Cells>> {
        Ok(serde_json::from_value(self.0.ask(&json!(sql))?)?)
    }
}
