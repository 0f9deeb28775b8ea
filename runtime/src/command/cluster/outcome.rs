//! Waits for what comes of an operation, by reading the job's status.

use std::time::Duration;

use tailrace_core::fault::{Fault, Reason, Result};
use tailrace_crds::{
    operation::{Operation, OperationState},
    selection::Patterns,
    status::{CdcJobStatus, LIST_LIMIT, Phase},
};
use tailrace_engine::verify::TableProgress;
use tokio::time::{Instant, sleep};

use super::{
    edit::Request,
    job::{ClusterJob, Found},
};
use crate::command::question::Progress;

const LOOK_EVERY: Duration = Duration::from_secs(1);
/// Status can describe the job as it was before the edit, for as long as an epoch takes to start.
const STALLED_FOR: Duration = Duration::from_secs(20);
const UNSEEN_FOR: Duration = Duration::from_secs(120);

/// Where an operation stands.
#[derive(Debug, PartialEq)]
enum Standing {
    Done(String),
    Failed(String),
    Waiting(String),
    /// It has failed if this lasts.
    Blocked {
        why: String,
        patience: Duration,
    },
}

/// Returns the operation's message once all its work is done.
pub async fn await_outcome(
    job: &ClusterJob,
    name: &str,
    request: &Request,
    patience: Duration,
    progress: Progress,
) -> Result<String> {
    let failure = |why: String| Fault::intervene(Reason::OperationFailed, why);
    let began = Instant::now();
    let mut unblocked_at = began;
    let mut told = String::new();
    loop {
        let standing = match job.get().await {
            Ok(found) => {
                progress.send_replace(snapshots(&found.status));
                standing(&found, name, request)
            }
            Err(fault) => Standing::Blocked {
                why: format!("{fault}; `status` shows what comes of the operation {name}"),
                patience: STALLED_FOR,
            },
        };
        match standing {
            Standing::Done(message) => return Ok(message),
            Standing::Failed(why) => return Err(failure(why)),
            Standing::Blocked { why, patience } if unblocked_at.elapsed() > patience => {
                return Err(failure(why));
            }
            Standing::Blocked { .. } => {}
            Standing::Waiting(what) => {
                unblocked_at = Instant::now();
                if what != told {
                    tracing::info!("{what}");
                    told = what;
                }
            }
        }
        if began.elapsed() > patience {
            return Err(failure(format!(
                "the operation {name} has not ended within --timeout, and goes on; `status` shows \
                 what comes of it"
            )));
        }
        sleep(LOOK_EVERY).await;
    }
}

fn snapshots(status: &CdcJobStatus) -> Vec<TableProgress> {
    let copies = status.progress.iter().flat_map(|progress| &progress.copies);
    copies.map(TableProgress::from).collect()
}

fn standing(found: &Found, name: &str, request: &Request) -> Standing {
    let status = &found.status;
    let own = status.operations.iter().rfind(|known| known.name == name);
    match own {
        Some(own) if own.state == OperationState::Failed => {
            return Standing::Failed(format!("{name}: {}", own.message));
        }
        Some(own) if own.state == OperationState::Succeeded => {
            return aftermath(found, request, &own.message);
        }
        _ => {}
    }
    let listed = &found.resource.spec.operations;
    if !listed.iter().any(|operation| operation.name == name) {
        return Standing::Failed(format!(
            "the operation {name} was taken out of the spec before it ended; if a GitOps tool did \
             that, add it in Git"
        ));
    }
    if let Some(why) = stall(found) {
        return Standing::Blocked {
            why: format!(
                "the job cannot run the operation ({why}). It stays in spec.operations as {name}, \
                 and runs when the job can"
            ),
            patience: STALLED_FOR,
        };
    }
    let Some(own) = own else {
        return unseen(found, name);
    };
    match next_rejected(status, &request.operation) {
        Some(next) => Standing::Blocked {
            why: format!(
                "the skip is pending, as the sink now rejects {next}; a table's rows commit in \
                 batches, so mend or skip each rejected row, and the skip then takes effect"
            ),
            patience: STALLED_FOR / 2,
        },
        None => Standing::Waiting(own.message.clone()),
    }
}

/// The job's explanation, if it needs a person as a whole.
fn stall(found: &Found) -> Option<String> {
    if found.resource.spec.suspend && found.status.phase == Phase::Suspended {
        return Some("it is suspended".into());
    }
    let mut conditions = found.status.conditions.iter();
    let stalled = conditions.find(|condition| condition.type_ == "Stalled")?;
    (stalled.reason != Reason::TableInTrouble.as_str()).then(|| found.explanation())
}

/// Of an operation that status does not list.
fn unseen(found: &Found, name: &str) -> Standing {
    let mut conditions = found.status.conditions.iter();
    if conditions.any(|condition| condition.type_ == "Reconciling") {
        return Standing::Waiting(found.explanation());
    }
    Standing::Blocked {
        why: format!(
            "the job has not taken up the operation {name} ({}); it does not if it has had one of \
             that name, or had not yet started",
            found.explanation()
        ),
        patience: UNSEEN_FOR,
    }
}

/// The rows that are rejected now, if the one to skip is no longer among them.
fn next_rejected(status: &CdcJobStatus, operation: &Operation) -> Option<String> {
    let rejected = status.error_ids();
    let has_moved_on = !rejected.is_empty() && !rejected.contains(operation.skip.as_ref()?);
    has_moved_on.then(|| rejected.join(", "))
}

/// An operation succeeds when its snapshots are scheduled, or its savepoint is taken. A person
/// waits for the snapshots, and for the suspension that they asked for.
fn aftermath(found: &Found, request: &Request, message: &str) -> Standing {
    let (status, operation) = (&found.status, &request.operation);
    if request.suspends && status.phase != Phase::Suspended {
        return Standing::Waiting("waiting for the job to be suspended".into());
    }
    if operation.recopy.is_none() && operation.reset.is_none() {
        return Standing::Done(message.into());
    }
    let behind = status.behind_tables.iter().map(|behind| &behind.table);
    let awaited: Vec<_> = behind
        .filter(|table| is_snapshotted(table, operation))
        .collect();
    let mut troubled = status.troubled_tables.iter();
    let trouble = troubled
        .find(|note| awaited.contains(&&note.table))
        .map(|note| format!("{}: {}", note.table, note.message));
    if let Some(why) = stall(found).or(trouble) {
        return Standing::Blocked {
            why: format!("{message}, but the job needs you first: {why}"),
            patience: STALLED_FOR,
        };
    }
    let is_done = match status.phase {
        Phase::Streaming | Phase::Completed => true,
        // Another table's snapshot may take long, or need a person.
        Phase::Snapshotting => awaited.is_empty() && status.behind_tables.len() < LIST_LIMIT,
        _ => false,
    };
    if is_done {
        Standing::Done(format!("{message}; the snapshots are done"))
    } else {
        Standing::Waiting(format!("{message}; waiting for the snapshots"))
    }
}

/// Whether the operation may have asked for a snapshot of `schema.table`, where any of its dots
/// may be the one between the two.
fn is_snapshotted(table: &str, operation: &Operation) -> bool {
    let Some(texts) = &operation.recopy else {
        return true;
    };
    let matches = |patterns: Patterns| {
        let mut dots = table.match_indices('.');
        dots.any(|(at, _)| patterns.matches(&table[..at], &table[at + 1..]))
    };
    // Only the job knows whether its source ignores case.
    [false, true]
        .into_iter()
        .any(|ignores_case| Patterns::new(texts, ignores_case).is_ok_and(matches))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const ROW: &str = "row-0123456789abcdef";

    fn stands(mut operation: Value, mut status: Value) -> Standing {
        operation["name"] = json!("op");
        let conditions = status.get_mut("conditions").and_then(Value::as_array_mut);
        for condition in conditions.into_iter().flatten() {
            condition["status"] = json!("True");
            condition["message"] = json!("why");
            condition["lastTransitionTime"] = json!("2027-01-01T00:00:00Z");
        }
        let resource = json!({
            "metadata": {"name": "shop"},
            "spec": {
                "source": {"tables": []},
                "sink": {},
                "operations": [operation],
                "suspend": status["phase"] == "Suspended",
            },
        });
        let found = Found {
            resource: serde_json::from_value(resource).unwrap(),
            status: serde_json::from_value(status).unwrap(),
        };
        let request = Request {
            operation: serde_json::from_value(operation).unwrap(),
            suspends: false,
        };
        standing(&found, "op", &request)
    }

    fn known(state: &str) -> Value {
        json!([{"name": "op", "state": state, "message": "said"}])
    }

    #[test]
    fn a_recopy_ends_with_its_own_snapshots() {
        let recopy = |phase, behind: &str, troubled: &str| {
            let status = json!({
                "phase": phase,
                "operations": known("Succeeded"),
                "behindTables": [{"table": behind, "lagSeconds": 1, "reason": "Copy"}],
                "troubledTables": [{"table": troubled, "message": "why"}],
            });
            stands(json!({"recopy": ["s.t*"]}), status)
        };
        for (phase, behind) in [
            ("Snapshotting", "s.t"),
            ("Snapshotting", "s.t.x"),
            ("Recovering", "s.u"),
        ] {
            let standing = recopy(phase, behind, "s.u");
            assert!(matches!(standing, Standing::Waiting(_)), "{standing:?}");
        }
        for phase in ["Snapshotting", "Streaming"] {
            let standing = recopy(phase, "s.u", "s.u");
            assert!(matches!(standing, Standing::Done(_)), "{standing:?}");
            let standing = recopy(phase, "s.t", "s.t");
            assert!(matches!(standing, Standing::Blocked { .. }), "{standing:?}");
        }
    }

    #[test]
    fn nothing_waits_long_for_a_suspended_job() {
        for (operation, state) in [
            (json!({"savepoint": {}}), "Pending"),
            (json!({"recopy": ["s.t"]}), "Succeeded"),
        ] {
            let standing = stands(
                operation,
                json!({"phase": "Suspended", "operations": known(state)}),
            );
            assert!(matches!(standing, Standing::Blocked { .. }), "{standing:?}");
        }
    }

    #[test]
    fn a_stalled_job_blocks_an_operation_unless_only_a_table_is_in_trouble() {
        let status = |reason| {
            let conditions = json!([{"type": "Stalled", "reason": reason}]);
            json!({"conditions": conditions, "operations": known("Pending")})
        };
        let repair = json!({"repair": ["s.t"]});
        let standing = stands(repair.clone(), status("AccessDenied"));
        assert!(matches!(standing, Standing::Blocked { .. }), "{standing:?}");
        assert_eq!(
            stands(repair, status("TableInTrouble")),
            Standing::Waiting("said".into())
        );
    }

    #[test]
    fn a_skip_names_the_row_that_it_now_waits_for() {
        let status = |id| {
            let troubled = json!([{"table": "s.t", "message": "", "errorId": id}]);
            json!({"troubledTables": troubled, "operations": known("Pending")})
        };
        let skip = json!({"skip": ROW});
        assert_eq!(
            stands(skip.clone(), status(ROW)),
            Standing::Waiting("said".into())
        );
        let standing = stands(skip, status("row-next"));
        assert!(
            matches!(&standing, Standing::Blocked { why, .. } if why.contains("row-next")),
            "{standing:?}"
        );
    }
}
