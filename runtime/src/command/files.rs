//! The manifests that a command is given, and the job in them.

use std::{
    io::Read,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use tailrace_core::fault::{Fault, Reason, Result};
use tailrace_crds::{GoDuration, budget::Budget, document::MAX_FILE_BYTES, manifest::Manifests};
use tailrace_engine::job::Job;
use tailrace_transform::Recipe;

use crate::local::Local;

/// The files that a command reads its job from.
#[derive(clap::Args)]
pub struct Files {
    /// Manifests with the CdcJob and the Secrets that it refers to; - is standard input.
    #[arg(required = true, value_name = "FILE")]
    pub files: Vec<PathBuf>,
}

pub fn bad_input(message: impl Into<String>) -> Fault {
    Fault::edit(Reason::InvalidSpec, message)
}

/// Reads a flag's value.
pub fn duration(text: &str) -> Result<Duration, &'static str> {
    GoDuration::from(text)
        .get()
        .ok_or("must be a duration such as 30s")
}

/// `-` is standard input. It stops one byte past the limit, where the file's reader refuses it, so
/// a pipe that never ends takes no more.
pub fn read(file: &Path) -> Result<Vec<u8>> {
    let most = MAX_FILE_BYTES as u64 + 1;
    let mut bytes = Vec::new();
    let read = if file == Path::new("-") {
        std::io::stdin().take(most).read_to_end(&mut bytes)
    } else {
        std::fs::File::open(file).and_then(|file| file.take(most).read_to_end(&mut bytes))
    };
    read.map_err(|error| bad_input(format!("cannot read {}: {error}", file.display())))?;
    Ok(bytes)
}

impl Files {
    /// Fails unless they hold a job.
    pub fn load(&self) -> Result<Arc<Manifests>> {
        let mut manifests = Manifests::default();
        for file in &self.files {
            manifests.add_file(&file.to_string_lossy(), &read(file)?)?;
        }
        if manifests.jobs.is_empty() {
            return Err(bad_input(
                "the files hold no CdcJob (apiVersion: tailrace.dev/v1alpha1, kind: CdcJob)",
            ));
        }
        for jobs in manifests.jobs.chunk_by(|a, b| a.0 == b.0) {
            let mut budget = Budget::default();
            for (file, job) in jobs {
                Recipe::check(&job.spec.transforms, &mut budget)
                    .map_err(|fault| fault.about(file))?;
            }
        }
        Ok(Arc::new(manifests))
    }

    /// Fails unless they hold exactly one job.
    pub fn only(&self) -> Result<Local> {
        let manifests = self.load()?;
        match &manifests.jobs[..] {
            [(file, job)] => Local::new(&manifests, file, job),
            many => Err(bad_input(format!(
                "the files hold {} CdcJobs; give each a command of its own",
                many.len()
            ))),
        }
    }

    pub fn job(&self) -> Result<Job> {
        self.only()?.open()
    }
}
