//! `tailrace run`.

use tailrace_core::fault::Result;
use tailrace_crds::assignment::JobReport;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::{display::Display, files::Files, scrape::Scrape};

pub async fn run(
    files: &Files,
    scrape: &Scrape,
    stop: CancellationToken,
    display: &Display,
) -> Result<()> {
    let local = files.only()?;
    let (report, reports) = watch::channel(JobReport::default());
    let _metrics = scrape.serve(&local, reports.clone()).await?;
    tokio::select! {
        outcome = local.run(stop, report) => outcome,
        () = display.follow(reports) => Ok(()),
    }
}
