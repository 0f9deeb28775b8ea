//! A program on a pseudo-terminal, as a person would run it.

use std::{
    io::{Read, Write},
    num::NonZeroU16,
    process::{Child, Command, ExitStatus},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    thread::JoinHandle,
};

use anyhow::{Context, Result, ensure};
use pty_process::{Size, blocking::Pty};

use crate::{Fatal, eventually};

const ROWS: u16 = 50;
pub const COLUMNS: u16 = 110;
/// What Ctrl-C types.
pub const INTERRUPT: &str = "\x03";

/// The program is killed when this is dropped.
pub struct Terminal {
    child: Child,
    line: Arc<Line>,
    /// It ends once the program has, and all its output has been read.
    reader: JoinHandle<()>,
}

struct Line {
    pty: Pty,
    output: Mutex<Vec<u8>>,
}

impl Line {
    fn output(&self) -> MutexGuard<'_, Vec<u8>> {
        self.output.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn read_to_end(&self) {
        let mut buffer = [0; 4096];
        while let Ok(count @ 1..) = (&self.pty).read(&mut buffer) {
            self.output().extend_from_slice(&buffer[..count]);
        }
    }
}

impl Terminal {
    /// The terminal is the program's three standard streams and its `/dev/tty`. It is an xterm with
    /// colours, unless the command sets `TERM` or `NO_COLOR`. The command is used up.
    pub fn start(command: &mut Command) -> Result<Self> {
        let mut command = std::mem::replace(command, Command::new(""));
        if !command.get_envs().any(|(name, _)| name == "TERM") {
            command.env("TERM", "xterm-256color");
        }
        if !command.get_envs().any(|(name, _)| name == "NO_COLOR") {
            command.env_remove("NO_COLOR");
        }
        let starting = format!("starting {:?}", command.get_program());
        let (pty, pts) = pty_process::blocking::open()?;
        pty.resize(Size::new(ROWS, COLUMNS))?;
        let child = pty_process::blocking::Command::from(command)
            .spawn(pts)
            .context(starting)?;
        let line = Arc::new(Line {
            pty,
            output: Mutex::default(),
        });
        let read = line.clone();
        Ok(Self {
            child,
            line,
            reader: std::thread::spawn(move || read.read_to_end()),
        })
    }

    /// Enter is `\r`.
    pub fn type_keys(&mut self, text: &str) -> Result<()> {
        Ok((&self.line.pty).write_all(text.as_bytes())?)
    }

    /// Waits while the program runs.
    pub fn until<T>(
        &mut self,
        what: &str,
        mut attempt: impl FnMut(&Self) -> Result<T>,
    ) -> Result<T> {
        let outcome = eventually(what, || {
            let has_ended = self.reader.is_finished();
            match attempt(self) {
                Err(error) if has_ended => Err(Fatal(format!("it ended first: {error:#}")).into()),
                outcome => outcome,
            }
        });
        outcome.with_context(|| format!("the screen:\n{}\n", self.screen().join("\n")))
    }

    /// Waits until the text is anywhere in the transcript.
    pub fn until_shown(&mut self, text: &str) -> Result<()> {
        self.until(text, |terminal| {
            ensure!(terminal.transcript().contains(text), "it was not shown");
            Ok(())
        })
    }

    /// All output so far, as it was written.
    pub fn raw(&self) -> String {
        String::from_utf8_lossy(&self.line.output()).into_owned()
    }

    /// All output so far, without escape sequences. What has been erased is there too.
    pub fn transcript(&self) -> String {
        console::strip_ansi_codes(&self.raw()).replace("\r\n", "\n")
    }

    /// The lines that a person sees now, down to the last that is not blank.
    pub fn screen(&self) -> Vec<String> {
        let size = |count| NonZeroU16::new(count).unwrap_or(NonZeroU16::MIN);
        let mut emulator = vt100::Parser::new(size(ROWS), size(COLUMNS), 0);
        emulator.process(&self.line.output());
        let rows = emulator.screen().rows(0, COLUMNS);
        let mut lines: Vec<_> = rows.map(|row| row.trim_end().to_owned()).collect();
        while lines.last().is_some_and(String::is_empty) {
            lines.pop();
        }
        lines
    }

    /// Returns once the transcript is whole.
    pub fn wait(&mut self) -> Result<ExitStatus> {
        let status = eventually("the program to end", || {
            ensure!(self.reader.is_finished(), "its terminal is still open");
            self.child.try_wait()?.context("it still runs")
        });
        status.with_context(|| format!("the screen:\n{}\n", self.screen().join("\n")))
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
