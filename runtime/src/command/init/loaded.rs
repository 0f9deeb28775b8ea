//! A draft as `tailrace run` would load it, so that what is tried is what is written.

use std::sync::Arc;

use tailrace_core::fault::{Fault, Result};
use tailrace_crds::manifest::Manifests;
use tailrace_import::urls::Draft;

use crate::local::Local;

const SUBJECT: &str = "the job would be invalid";

pub fn local(draft: &Draft) -> Result<Local> {
    let texts = draft.texts()?;
    let mut manifests = Manifests::default();
    manifests.add_file(SUBJECT, texts.job.as_bytes())?;
    if let Some(secret) = &texts.secret {
        manifests.add_file(SUBJECT, secret.as_bytes())?;
    }
    let manifests = Arc::new(manifests);
    let Some((file, job)) = manifests.jobs.first() else {
        return Err(Fault::internal("a draft has no job"));
    };
    Local::new(&manifests, file, job)
}
