//! How the process ends.
//!
//! An ordinary exit destroys aws-lc's random generator, and a thread that then begins a TLS
//! handshake aborts the process. So the tasks are stopped first, and an end that cannot wait for
//! them runs no exit handlers.

use std::time::Duration;

use tailrace_core::fault::{Fault, Result};
use tokio::{
    runtime::Runtime,
    signal::unix::{SignalKind, signal},
};
use tokio_util::sync::CancellationToken;

pub const EXIT_FAILED: u8 = 1;
pub const EXIT_BAD_INPUT: u8 = 2;

/// Tasks stop at their next `await`. Only a blocking call takes longer, such as a name lookup or a
/// write to a full pipe.
const THREADS_END_WITHIN: Duration = Duration::from_secs(3);

/// Runs `command`, and stops the tasks that it leaves behind.
pub fn run_to_end(command: impl Future<Output = Result<()>>) -> Result<()> {
    let runtime = Runtime::new().map_err(Fault::internal)?;
    let outcome = runtime.block_on(command);
    runtime.shutdown_timeout(THREADS_END_WITHIN);
    outcome
}

/// The first signal asks for a last checkpoint. A second does not wait for it, which loses nothing.
pub fn stop_on_signal() -> Result<CancellationToken> {
    let stop = CancellationToken::new();
    let mut terminate = signal(SignalKind::terminate()).map_err(Fault::internal)?;
    let mut interrupt = signal(SignalKind::interrupt()).map_err(Fault::internal)?;
    let asked = stop.clone();
    tokio::spawn(async move {
        loop {
            tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
            if asked.is_cancelled() {
                signal_hook::low_level::exit(i32::from(EXIT_FAILED));
            }
            tracing::info!("stopping");
            asked.cancel();
        }
    });
    Ok(stop)
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use tokio::sync::oneshot;

    use super::*;

    #[test]
    fn no_task_is_still_running_at_the_end() -> Result<()> {
        let (finish, finished) = mpsc::channel();
        run_to_end(async {
            let (begin, begun) = oneshot::channel();
            tokio::spawn(async move {
                let _ = begin.send(());
                // As if the kernel gave its core to another process.
                std::thread::sleep(Duration::from_millis(100));
                finish.send(())
            });
            begun.await.map_err(Fault::internal)
        })?;
        assert_eq!(finished.try_recv(), Ok(()));
        Ok(())
    }

    #[test]
    fn a_call_that_blocks_for_good_does_not_hold_the_process() -> Result<()> {
        let (release, released) = mpsc::channel();
        run_to_end(async {
            let (begin, begun) = oneshot::channel();
            tokio::task::spawn_blocking(move || {
                let _ = begin.send(());
                released.recv_timeout(Duration::from_secs(60))
            });
            begun.await.map_err(Fault::internal)
        })?;
        assert_eq!(release.send(()), Ok(()), "the call was waited for");
        Ok(())
    }
}
