//! A program that is slow to start, and so stays to answer each line of JSON with another.

use std::{
    io::{BufRead, BufReader, Write},
    net::Shutdown,
    os::{fd::OwnedFd, unix::net::UnixStream},
    process::{Child, Command},
    sync::{Mutex, PoisonError},
    time::Duration,
};

use anyhow::{Context, Result, bail};
use serde_json::Value;
use tempfile::TempDir;

use crate::{Fatal, process::tail};

/// It guards against a hang.
const LONGEST_ANSWER: Duration = Duration::from_secs(300);

pub struct Peer {
    child: Child,
    link: Mutex<BufReader<UnixStream>>,
    folder: TempDir,
}

impl Peer {
    /// Its log goes into `folder`.
    pub fn start(mut command: Command, folder: TempDir) -> Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_read_timeout(Some(LONGEST_ANSWER))?;
        let child = command
            .stdin(OwnedFd::from(theirs.try_clone()?))
            .stdout(OwnedFd::from(theirs))
            .stderr(std::fs::File::create(folder.path().join("log"))?)
            .spawn();
        let program = command.get_program();
        Ok(Self {
            child: child
                .with_context(|| format!("starting {program:?} (has scripts/install run?)"))?,
            link: Mutex::new(BufReader::new(ours)),
            folder,
        })
    }

    pub fn ask(&self, request: &Value) -> Result<Value> {
        let mut link = self.link.lock().unwrap_or_else(PoisonError::into_inner);
        let mut line = String::new();
        let sent = link.get_mut().write_all(format!("{request}\n").as_bytes());
        if sent.and_then(|()| link.read_line(&mut line)).unwrap_or(0) == 0 {
            // A late answer would be taken for that of the next request.
            let _ = link.get_ref().shutdown(Shutdown::Both);
            let log = tail(&self.folder.path().join("log"));
            return Err(Fatal(format!("no answer to {request}:\n{log}")).into());
        }
        let mut answer: Value = serde_json::from_str(&line)?;
        if let Some(error) = answer["error"].as_str() {
            bail!("{error}");
        }
        Ok(answer["ok"].take())
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
