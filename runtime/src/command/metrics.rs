//! A worker's Prometheus metrics. The job's own come from the pod that coordinates it.

use std::sync::atomic::AtomicU64;

use prometheus_client::{
    encoding::text,
    metrics::{
        counter::ConstCounter,
        family::Family,
        gauge::{ConstGauge, Gauge},
    },
    registry::Registry,
};
use tailrace_crds::{CdcJob, assignment::JobReport};
use tailrace_engine::worker::Counters;

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub fn render(job: &CdcJob, counters: &Counters, report: Option<&JobReport>) -> String {
    let labels = [
        ("job_namespace", &job.metadata.namespace),
        ("job_name", &job.metadata.name),
    ];
    let labels = labels
        .into_iter()
        .map(|(label, value)| (label.into(), value.clone().unwrap_or_default().into()));
    let mut registry = Registry::with_prefix_and_labels("tailrace", labels);
    register_counters(&mut registry, counters);
    let coordinates = ConstGauge::new(f64::from(report.is_some()));
    registry.register(
        "worker_coordinator",
        "Whether this worker coordinates the job",
        coordinates,
    );
    if let Some(report) = report {
        register_lag(&mut registry, report);
        register_job(&mut registry, report);
        register_tables(&mut registry, report);
        if let Some(interval) = job.spec.sink.commit_interval() {
            registry.register(
                "commit_interval_seconds",
                "How often an Iceberg sink commits, and so how much lag is intended",
                ConstGauge::new(interval.as_secs_f64()),
            );
        }
    }
    let mut page = String::new();
    let _ = text::encode(&mut page, &registry);
    page
}

fn register_counters(registry: &mut Registry, counters: &Counters) {
    registry.register(
        "worker_changes",
        "Changes that this worker's lanes have written",
        counters.changes.clone(),
    );
    registry.register(
        "worker_copied_rows",
        "Rows of snapshots that this worker has written",
        counters.copied_rows.clone(),
    );
    registry.register(
        "worker_commits",
        "Transactions that this worker's lanes have committed or prepared",
        counters.commits.clone(),
    );
    registry.register(
        "worker_redone_batches",
        "Batches that this worker's lanes have rolled back, to write them again in order",
        counters.redone_batches.clone(),
    );
    registry.register(
        "worker_skipped_rows",
        "Rows left out by skip operations",
        counters.skipped_rows.clone(),
    );
    registry.register(
        "worker_write_seconds",
        "Time that this worker's lanes have spent writing",
        counters.write_seconds.clone(),
    );
    registry.register(
        "worker_table_commits",
        "Commits of changes to Iceberg tables",
        counters.table_commits.clone(),
    );
    registry.register(
        "worker_table_commit_seconds",
        "Time spent on those commits, and on compacting after them",
        counters.table_commit_seconds.clone(),
    );
    registry.register(
        "worker_compacted_files",
        "Data files of Iceberg tables that compaction has replaced",
        counters.compacted_files.clone(),
    );
    registry.register(
        "worker_upkeep_failures",
        "Failed attempts to compact an Iceberg table, or to remove its old snapshots and files",
        counters.upkeep_failures.clone(),
    );
}

fn seconds(millis: i64) -> f64 {
    millis as f64 / 1000.0
}

fn register_lag(registry: &mut Registry, report: &JobReport) {
    if let Some(lag) = report.lag_ms {
        registry.register(
            "lag_seconds",
            "How far the sink is behind, in the table that is furthest behind",
            ConstGauge::new(seconds(lag)),
        );
    }
    if let Some(lag) = report.log_lag_ms {
        registry.register(
            "log_lag_seconds",
            "How far the sink is behind, in the tables that stream",
            ConstGauge::new(seconds(lag)),
        );
    }
    let tables = Family::<Vec<(&'static str, String)>, Gauge<f64, AtomicU64>>::default();
    for lag in &report.behind_tables {
        let labels = vec![
            ("table", lag.table.clone()),
            ("reason", format!("{:?}", lag.reason)),
        ];
        tables.get_or_create(&labels).set(seconds(lag.lag_ms));
    }
    registry.register(
        "table_lag_seconds",
        "How far each table of status.behindTables is behind",
        tables,
    );
    registry.register(
        "behind_tables",
        "Tables that do not stream",
        ConstGauge::new(report.behind_count as f64),
    );
}

fn register_job(registry: &mut Registry, report: &JobReport) {
    if let Some(stored) = report.last_checkpoint_ms {
        registry.register(
            "last_checkpoint_timestamp_seconds",
            "When the last checkpoint was stored",
            ConstGauge::new(seconds(stored)),
        );
    }
    if let Some(bytes) = report.retained_log_bytes {
        registry.register(
            "retained_log_bytes",
            "How much WAL the source keeps for the job's replication slot",
            ConstGauge::new(bytes as f64),
        );
    }
    if let Some(bytes) = report.spare_log_bytes {
        registry.register(
            "spare_log_bytes",
            "How much more WAL the source will keep before it gives up the job's replication slot",
            ConstGauge::new(bytes as f64),
        );
    }
    registry.register(
        "warnings",
        "The entries of status.warnings",
        ConstGauge::new(report.warnings.len() as f64),
    );
    registry.register(
        "epoch",
        "Rises with each start, recovery, rescale and edit",
        ConstGauge::new(report.epoch as f64),
    );
    registry.register(
        "workers",
        "Workers that take part",
        ConstGauge::new(report.progress.workers.len() as f64),
    );
}

fn register_tables(registry: &mut Registry, report: &JobReport) {
    registry.register(
        "tables",
        "Captured tables",
        ConstGauge::new(report.progress.tables as f64),
    );
    registry.register(
        "tables_to_copy",
        "Tables that are being snapshotted or wait for that",
        ConstGauge::new(report.progress.tables_to_copy as f64),
    );
    registry.register(
        "troubled_tables",
        "Tables that are stopped or being retried",
        ConstGauge::new(report.troubled_count as f64),
    );
    registry.register(
        "held_tables",
        "Paused tables, whose changes wait",
        ConstGauge::new(report.held_count as f64),
    );
    registry.register(
        "held_bytes",
        "The size of the changes that wait for paused tables",
        ConstGauge::new(report.held_bytes as f64),
    );
    registry.register(
        "copy_rows_remaining",
        "An estimate, for the snapshots under way",
        ConstGauge::new((report.rows_to_copy - report.rows_copied) as f64),
    );
    registry.register(
        "snapshots_finished",
        "Snapshots of tables that have finished, over the job's life",
        ConstCounter::new(report.snapshots_finished),
    );
    registry.register(
        "snapshots_repeated",
        "Snapshots that were called for when the sink already had some of the table, over the \
         job's life",
        ConstCounter::new(report.snapshots_repeated),
    );
    registry.register(
        "repaired_rows",
        "Rows that a comparison found wrong and a repair mended, over the job's life",
        ConstCounter::new(report.rows_repaired),
    );
    if let Some(verification) = &report.verification {
        registry.register(
            "unequal_tables",
            "Tables that the last scheduled comparison found to differ, or could not compare",
            ConstGauge::new(verification.unequal_tables),
        );
    }
}

#[cfg(test)]
mod tests {
    use tailrace_crds::{assignment::TableLag, status::Delay};

    use super::*;

    #[test]
    fn lag_is_that_of_the_table_furthest_behind_whose_name_stays_data() {
        let report = JobReport {
            current_ms: Some(19_500),
            behind_tables: vec![TableLag {
                table: "a.\"b\n".into(),
                reason: Delay::Stopped,
                current_ms: 4500,
                lag_ms: 0,
            }],
            ..JobReport::default()
        };
        let mut registry = Registry::with_prefix("tailrace");
        register_lag(&mut registry, &report.at(20_000));
        let mut page = String::new();
        text::encode(&mut page, &registry).unwrap();
        for line in [
            "tailrace_lag_seconds 15.5",
            "tailrace_log_lag_seconds 0.5",
            r#"tailrace_table_lag_seconds{table="a.\"b\n",reason="Stopped"} 15.5"#,
        ] {
            assert!(page.lines().any(|found| found == line), "{page}");
        }
    }

    #[test]
    fn snapshots_are_counted_under_their_documented_names() {
        let report = JobReport {
            snapshots_finished: 3,
            snapshots_repeated: 1,
            ..JobReport::default()
        };
        let mut registry = Registry::with_prefix("tailrace");
        register_tables(&mut registry, &report);
        let mut page = String::new();
        text::encode(&mut page, &registry).unwrap();
        assert!(page.contains("tailrace_snapshots_finished_total 3\n"));
        assert!(page.contains("tailrace_snapshots_repeated_total 1\n"));
    }
}
