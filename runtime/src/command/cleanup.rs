//! `tailrace cleanup`.

use tailrace_core::fault::Result;

use super::{
    files::bad_input,
    output::print,
    question::{Progress, Question},
    subject::{Place, Subject},
};

/// The arguments of `tailrace cleanup`.
#[derive(clap::Args)]
pub struct Options {
    /// Also remove its savepoints, skipped rows and results of verifying.
    #[arg(long)]
    all: bool,
    /// Remove its ledger even if that goes with no checkpoint here.
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    subject: Subject,
}

pub async fn run(options: Options) -> Result<()> {
    let Options {
        all,
        force,
        subject,
    } = options;
    let place = subject.open()?;
    // A job that is stalled or complete stores no checkpoints, but would start afresh at once.
    if let Place::Cluster(job) = &place
        && !job.get().await?.resource.spec.suspend
    {
        return Err(bad_input(
            "the job is not suspended; set spec.suspend first, or delete the job under \
             `deletionPolicy: Delete`",
        ));
    }
    let question = Question::Cleanup { all, force };
    let done: Vec<String> = place.ask(question, Progress::default()).await?;
    if done.is_empty() {
        print("there was nothing to remove");
    }
    for line in done {
        print(line);
    }
    Ok(())
}
