//! Programs that run on the JVM.

use std::{path::Path, process::Command};

use anyhow::Result;

use crate::{process::output, repository, tool};

/// With the jars of `library`, and the classes and settings in `folder`.
pub fn java(library: &str, folder: &Path) -> Command {
    let mut command = Command::new(tool("java").join("bin/java"));
    command
        .arg("-cp")
        .arg(format!(
            "{}:{}/lib/*",
            folder.display(),
            tool(library).display()
        ))
        .current_dir(folder);
    command
}

/// The same, set to start quickly and stay small.
pub fn light_java(library: &str, folder: &Path) -> Command {
    let mut command = java(library, folder);
    command.args([
        "-XX:TieredStopAtLevel=1",
        "-XX:+UseSerialGC",
        "-Xmx1g",
        "-Djava.net.preferIPv4Stack=true",
    ]);
    command
}

/// Compiles one of the programs in `e2e/peers` into `folder`, with the jars of `library`.
pub fn compile(class: &str, library: &str, folder: &Path) -> Result<()> {
    let mut command = Command::new(tool("java").join("bin/javac"));
    command.args([
        "-J-XX:TieredStopAtLevel=1",
        "-Xlint:all,-path,-classfile",
        "-Werror",
        "-proc:none",
        "-cp",
    ]);
    command
        .arg(tool(library).join("lib/*"))
        .arg("-d")
        .arg(folder);
    output(command.arg(repository().join(format!("e2e/peers/{class}.java")))).map(drop)
}

/// Writes a properties file, and returns its name.
pub fn properties(folder: &Path, name: &str, lines: &str) -> Result<String> {
    let name = format!("{name}.properties");
    std::fs::write(folder.join(&name), lines)?;
    Ok(name)
}
