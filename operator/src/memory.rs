//! What the operator remembers of each job between passes.

use std::{
    collections::HashMap,
    sync::{Mutex, MutexGuard, PoisonError},
    time::Instant,
};

use kube::{
    ResourceExt,
    runtime::reflector::{ObjectRef, Store},
};
use tailrace_crds::{Invalid, assignment::Assignment, status::CdcJobStatus};

use crate::{guarded::Guarded, owned::Applied, tls_secret::Known, workers::Workers};

/// What spares the next pass some work. All of it can be found again after a restart.
#[derive(Default)]
pub struct Memory {
    pub assignment: Option<Box<Assignment>>,
    pub workers: Workers,
    pub tls: Known,
    /// The generation that was last validated, and what came of it.
    pub validated: Option<(Option<i64>, Result<(), Invalid>)>,
    /// The generation whose Secrets were found.
    pub checked: Option<i64>,
    pub applied: Applied,
    /// The status that was last written, and when.
    pub status: Option<(CdcJobStatus, Instant)>,
    pub suspending_since: Option<Instant>,
    pub deleting_since: Option<Instant>,
}

type ByUid = HashMap<String, (ObjectRef<Guarded>, Memory)>;

/// Every job's [`Memory`]. Each is out of the map while its job's pass runs.
pub struct Memories {
    jobs: Store<Guarded>,
    by_uid: Mutex<ByUid>,
}

impl Memories {
    pub fn new(jobs: Store<Guarded>) -> Self {
        Self {
            jobs,
            by_uid: Mutex::default(),
        }
    }

    pub fn take(&self, job: &Guarded) -> Memory {
        let mut by_uid = self.lock();
        if let Some((_, memory)) = by_uid.remove(&job.uid().unwrap_or_default()) {
            return memory;
        }
        // The map grows only with a new job, so this is the time to forget the deleted ones.
        by_uid.retain(|uid, (reference, _)| self.exists(uid, reference));
        Memory::default()
    }

    pub fn put_back(&self, job: &Guarded, memory: Memory) {
        let uid = job.uid().unwrap_or_default();
        self.lock().insert(uid, (ObjectRef::from_obj(job), memory));
    }

    fn exists(&self, uid: &str, reference: &ObjectRef<Guarded>) -> bool {
        let job = self.jobs.get(reference);
        job.is_some_and(|job| job.uid().as_deref() == Some(uid))
    }

    fn lock(&self) -> MutexGuard<'_, ByUid> {
        self.by_uid.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
