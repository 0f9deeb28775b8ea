//! The command line.

mod answer;
mod check;
mod cleanup;
mod cluster;
mod completions;
mod display;
mod files;
mod import;
mod init;
mod metrics;
mod operation;
mod output;
mod pod;
mod question;
mod rejected;
mod run;
mod schema;
mod scrape;
mod shutdown;
mod status;
mod subject;
mod table;
mod verify;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use tailrace_core::fault::{Remedy, Result};
use tailrace_crds::message::printable;

use self::{
    display::{Display, LogFormat},
    files::Files,
    shutdown::{EXIT_BAD_INPUT, EXIT_FAILED, run_to_end, stop_on_signal},
};

/// Change data capture: keeps one data store in step with another.
///
/// Exit codes: 0 finished or stopped cleanly, 1 failed, 2 bad input. Logs go to standard error.
#[derive(Parser)]
#[command(name = "tailrace", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[arg(
        long,
        global = true,
        env = "TAILRACE_LOG_FORMAT",
        default_value = "text"
    )]
    log_format: LogFormat,
}

#[derive(Subcommand)]
enum Command {
    /// Write a job for two servers, and show its tables and the grants that it lacks.
    Init(init::Options),
    /// Run a CdcJob here, with no cluster, until it completes or is interrupted.
    Run {
        #[command(flatten)]
        files: Files,
        #[command(flatten)]
        scrape: scrape::Scrape,
    },
    /// Test every precondition on the source, the sink and the store, and show where each table
    /// will go.
    Check(check::Options),
    /// Compare the sink with the source, while the job runs, and list the keys that differ.
    Verify(verify::Options),
    /// Show what a job is doing, in a cluster or here.
    Status(status::Options),
    /// Show the key of each row that the sink rejects, and the sink's reason.
    Rejected(rejected::Options),
    #[command(flatten)]
    Operation(operation::Verb),
    /// Print a CdcJob and its Secret for a job of Debezium, SeaTunnel, Flink CDC, Flink SQL or
    /// TiCDC.
    Import(import::Options),
    /// Remove a stopped job's checkpoints, its ledger and its replication slot. The sink's tables
    /// stay.
    Cleanup(cleanup::Options),
    /// Print a script with which a shell completes these commands.
    Completions(completions::Options),
    /// Print a JSON Schema of a job's file, for editors.
    Schema,
    /// Be one of a job's pods. The operator runs this.
    Worker(pod::Options),
    /// In a pod, answer a command that was given the job's name.
    #[command(hide = true)]
    Answer,
    /// Keep a temporary pod running for `answer`.
    #[command(hide = true)]
    Idle,
}

/// Runs the `tailrace` program with the process's own arguments.
pub fn main() -> ExitCode {
    let Arguments {
        command,
        log_format,
    } = Arguments::parse();
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let shows_progress = matches!(
        command,
        Command::Run { .. } | Command::Verify(_) | Command::Operation(_)
    );
    let display = Display::install(shows_progress, log_format);
    let outcome = run_to_end(dispatch(command, &display));
    display.clear();
    let Err(fault) = outcome else {
        return ExitCode::SUCCESS;
    };
    match log_format {
        LogFormat::Text => eprintln!("error: {}", printable(&fault.message)),
        LogFormat::Json => tracing::error!(reason = fault.reason.as_str(), "{fault}"),
    }
    match fault.remedy {
        Remedy::Edit => ExitCode::from(EXIT_BAD_INPUT),
        _ => ExitCode::from(EXIT_FAILED),
    }
}

async fn dispatch(command: Command, display: &Display) -> Result<()> {
    match command {
        Command::Init(options) => init::run(options).await,
        Command::Completions(options) => {
            completions::run(&options, Arguments::command());
            Ok(())
        }
        Command::Schema => {
            schema::run();
            Ok(())
        }
        Command::Run { files, scrape } => {
            run::run(&files, &scrape, stop_on_signal()?, display).await
        }
        Command::Worker(options) => pod::run(options, stop_on_signal()?).await,
        Command::Check(options) => check::run(options).await,
        Command::Verify(options) => verify::run(options, display).await,
        Command::Status(options) => status::run(options).await,
        Command::Import(options) => import::run(options),
        Command::Rejected(options) => rejected::run(options).await,
        Command::Operation(verb) => operation::run(verb, display).await,
        Command::Cleanup(options) => cleanup::run(options).await,
        Command::Answer => answer::run().await,
        Command::Idle => answer::idle(stop_on_signal()?).await,
    }
}
