//! The one word that tells a healthy job from a sick one.

use std::time::Duration;

use crate::status::{CdcJobStatus, Delay, Health, Phase};

/// The default of the chart's `metrics.rules.lagSeconds`.
pub const LAGGING_ABOVE_SECONDS: i64 = 300;

/// The worst that the rest of the status shows. One that was read from a checkpoint has no
/// conditions. Lag counts from the end of the sink's `commit_interval`, if it has one.
pub fn judge(status: &CdcJobStatus, commit_interval: Option<Duration>) -> Health {
    let intended_seconds = commit_interval.unwrap_or_default().as_secs();
    let most_lag = LAGGING_ABOVE_SECONDS.saturating_add_unsigned(intended_seconds);
    let holds = |kind: &str| {
        let mut conditions = status.conditions.iter();
        conditions.any(|condition| condition.type_ == kind && condition.status == "True")
    };
    let has_troubled_tables = !status.troubled_tables.is_empty();
    let verification = status.verification.as_ref();
    if holds("Stalled") || status.phase == Phase::Failed || has_troubled_tables {
        Health::Stalled
    } else if verification.is_some_and(|last| last.unequal_tables > 0) {
        Health::Unequal
    } else if holds("Reconciling") || matches!(status.phase, Phase::Pending | Phase::Recovering) {
        Health::NotReady
    } else if lag_without_first_snapshots(status) > Some(most_lag) {
        Health::Lagging
    } else if !status.stale_tables.is_empty() {
        Health::StaleRows
    } else if !status.warnings.is_empty() {
        Health::Warning
    } else if status.phase == Phase::Suspended {
        Health::Suspended
    } else {
        Health::Healthy
    }
}

/// A first snapshot takes as long as its table is large, with nothing wrong.
fn lag_without_first_snapshots(status: &CdcJobStatus) -> Option<i64> {
    if status.behind_tables.is_empty() {
        return status.lag_seconds;
    }
    let mut lag = status.log_lag_seconds;
    for table in &status.behind_tables {
        if table.reason != Delay::FirstSnapshot {
            lag = lag.max(Some(table.lag_seconds));
        }
    }
    lag
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn health(mut status: Value) -> Health {
        if status["phase"].is_null() {
            status["phase"] = "Streaming".into();
        }
        judge(&serde_json::from_value(status).unwrap(), None)
    }

    fn only(kind: &str) -> Value {
        json!([{
            "type": kind, "status": "True", "reason": "Why", "message": "",
            "lastTransitionTime": "2030-01-01T00:00:00Z",
        }])
    }

    #[test]
    fn each_sickness_has_its_word() {
        let notes = json!([{"table": "a.b", "message": ""}]);
        let verified = |unequal: i64| json!({"time": "", "unequalTables": unequal, "message": ""});
        for (status, expected) in [
            (json!({"conditions": only("Ready")}), Health::Healthy),
            (json!({"phase": "Completed"}), Health::Healthy),
            (json!({"verification": verified(0)}), Health::Healthy),
            (json!({"lagSeconds": 300}), Health::Healthy),
            (json!({"lagSeconds": 301}), Health::Lagging),
            (json!({"conditions": only("Stalled")}), Health::Stalled),
            (json!({"phase": "Failed"}), Health::Stalled),
            (json!({"troubledTables": notes}), Health::Stalled),
            (json!({"verification": verified(1)}), Health::Unequal),
            (json!({"conditions": only("Reconciling")}), Health::NotReady),
            (json!({"phase": "Recovering"}), Health::NotReady),
            (json!({"staleTables": notes}), Health::StaleRows),
            (json!({"warnings": ["soon"]}), Health::Warning),
            (json!({"phase": "Suspended"}), Health::Suspended),
        ] {
            assert_eq!(health(status.clone()), expected, "{status}");
        }
    }

    #[test]
    fn waiting_for_the_next_commit_is_healthy() {
        for (lag, expected) in [(3900, Health::Healthy), (3901, Health::Lagging)] {
            let status = json!({"phase": "Streaming", "lagSeconds": lag});
            let status = serde_json::from_value(status).unwrap();
            assert_eq!(judge(&status, Some(Duration::from_secs(3600))), expected);
        }
    }

    #[test]
    fn a_first_snapshot_is_healthy_and_hides_no_other_lag() {
        let status = |log: i64, other: i64| {
            json!({
                "lagSeconds": 9000,
                "logLagSeconds": log,
                "behindTables": [
                    {"table": "a.big", "lagSeconds": 9000, "reason": "FirstSnapshot"},
                    {"table": "a.b", "lagSeconds": other, "reason": "SchemaChange"},
                ],
            })
        };
        assert_eq!(health(status(1, 2)), Health::Healthy);
        assert_eq!(health(status(301, 2)), Health::Lagging);
        assert_eq!(health(status(1, 301)), Health::Lagging);
    }
}
