//! `tailrace completions`.

use clap_complete::aot::{Shell, generate};

use super::output::print;

/// The arguments of `tailrace completions`.
#[derive(clap::Args)]
pub struct Options {
    /// The shell that is to load the script.
    shell: Shell,
}

pub fn run(options: &Options, mut program: clap::Command) {
    // The library panics if it cannot write, as to a pipe that has closed.
    let mut script: Vec<u8> = Vec::new();
    generate(options.shell, &mut program, "tailrace", &mut script);
    print(String::from_utf8_lossy(&script).trim_end());
}
