//! Has a long read of the source give way.
//!
//! A read keeps DDL from its table, and every query of the application then queues behind that DDL.
//! So beside a read that lasts, another connection looks for such a queue, and ends the read.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use tokio_util::task::AbortOnDropHandle;

use crate::fault::{Fault, Reason, Remedy, Result};

/// Most reads are over by then, and need no second connection.
const BEGINS_AFTER: Duration = Duration::from_secs(1);

/// It stops looking when it is dropped. The default one never looks.
#[derive(Default)]
pub struct Lookout {
    alarm: Alarm,
    _task: Option<AbortOnDropHandle<()>>,
}

/// Is raised before the read is ended.
#[derive(Clone, Default)]
pub struct Alarm(Arc<AtomicBool>);

impl Alarm {
    pub fn raise(&self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

impl Lookout {
    /// The time between two looks.
    pub const EVERY: Duration = Duration::from_millis(250);

    /// `watch` returns once it has ended the read. If it fails, it is begun again.
    pub fn keep<F>(watch: impl Fn(Alarm) -> F + Send + 'static) -> Self
    where
        F: Future<Output = Result<()>> + Send,
    {
        let alarm = Alarm::default();
        let own = alarm.clone();
        let task = tokio::spawn(async move {
            loop {
                tokio::time::sleep(BEGINS_AFTER).await;
                match watch(own.clone()).await {
                    Ok(()) => return,
                    Err(fault) => tracing::debug!("cannot look for DDL that waits: {fault}"),
                }
            }
        });
        Self {
            alarm,
            _task: Some(AbortOnDropHandle::new(task)),
        }
    }

    /// Takes what came of a statement of the read.
    pub fn explain<T>(&self, outcome: Result<T>) -> Result<T> {
        if self.alarm.0.load(Ordering::Relaxed) {
            let message = "its snapshot gave way to a statement in the source that waited for it";
            return Err(Fault::new(Remedy::Contended, Reason::LockConflict, message));
        }
        outcome
    }
}
