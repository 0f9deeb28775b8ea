//! Child processes that never outlive their owner's interest in them.

use std::{
    fs::OpenOptions,
    io::{Read, Write},
    net::{TcpListener, TcpStream, ToSocketAddrs},
    os::unix::process::ExitStatusExt,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    sync::atomic::{AtomicU32, Ordering},
};

use anyhow::{Context, Result, ensure};
pub use nix::sys::signal::Signal;
use nix::{sys::signal, unistd::Pid};

pub struct Process {
    child: Child,
    log: PathBuf,
}

impl Process {
    /// Its output is added to `log`.
    pub fn spawn(command: &mut Command, log: &Path) -> Result<Self> {
        let file = OpenOptions::new().create(true).append(true).open(log)?;
        let child = command
            .stdin(Stdio::null())
            .stdout(file.try_clone()?)
            .stderr(file)
            .spawn();
        Ok(Self {
            child: child.with_context(|| {
                format!(
                    "starting {:?} (has scripts/install run?)",
                    command.get_program()
                )
            })?,
            log: log.into(),
        })
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(signal::kill(Pid::from_raw(self.id() as i32), signal)?)
    }

    /// Sends SIGTERM once the process handles it. Any sooner, the signal would simply kill it.
    pub fn terminate(&mut self) -> Result<()> {
        crate::eventually("a handler for SIGTERM", || {
            if self.exit_code().is_some() {
                return Ok(());
            }
            ensure!(self.handles(Signal::SIGTERM)?, "it has none");
            self.signal(Signal::SIGTERM)
        })
    }

    fn handles(&self, signal: Signal) -> Result<bool> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.id()))?;
        let caught = status.lines().find_map(|line| line.strip_prefix("SigCgt:"));
        let mask = u64::from_str_radix(caught.context("no SigCgt")?.trim(), 16)?;
        Ok(mask & (1 << (signal as u32 - 1)) != 0)
    }

    /// `None` while it runs.
    pub fn exit_code(&mut self) -> Option<i32> {
        self.child.try_wait().ok()?.map(exit_code)
    }

    pub fn wait(&mut self) -> Result<i32> {
        crate::eventually("a process to end", || {
            self.exit_code().context("it still runs")
        })
        .with_context(|| tail(&self.log))
    }

    pub fn ensure_running(&mut self) -> Result<()> {
        self.exit_code().map_or(Ok(()), |code| {
            Err(crate::Fatal(format!("it exited with {code}:\n{}", tail(&self.log))).into())
        })
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// If a signal ended the process, its number with a minus sign.
pub fn exit_code(status: ExitStatus) -> i32 {
    status
        .code()
        .unwrap_or_else(|| -status.signal().unwrap_or(1))
}

pub fn read_log(log: &Path) -> String {
    String::from_utf8_lossy(&std::fs::read(log).unwrap_or_default()).into_owned()
}

pub fn tail(log: &Path) -> String {
    let text = read_log(log);
    let lines: Vec<_> = text.lines().collect();
    lines[lines.len().saturating_sub(20)..].join("\n")
}

/// Runs a command to its end and returns its standard output.
pub fn output(command: &mut Command) -> Result<String> {
    let output = command
        .output()
        .with_context(|| format!("starting {:?}", command.get_program()))?;
    ensure!(
        output.status.success(),
        "{command:?} failed: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// A process's answer to an HTTP request, headers and all.
pub fn ask(address: impl ToSocketAddrs, request: &str) -> Result<String> {
    let (mut stream, mut answer) = (TcpStream::connect(address)?, Vec::new());
    write!(stream, "{request} HTTP/1.0\r\n\r\n")?;
    let _ = stream.read_to_end(&mut answer);
    Ok(String::from_utf8_lossy(&answer).into_owned())
}

/// From below the range that outgoing connections use, so it stays free while its server restarts.
pub fn free_port() -> Result<u16> {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    let candidates = (0..2000).map(|_| {
        (10_000 + (std::process::id() * 211 + NEXT.fetch_add(1, Ordering::Relaxed)) % 20_000) as u16
    });
    candidates
        .into_iter()
        .find(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok())
        .context("no free port")
}
