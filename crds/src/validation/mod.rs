//! The rules that a spec must meet beyond its types, the same in a cluster and outside one.

mod checkpoint;
mod field;
mod iceberg;
mod operation;
mod server;
mod sink;
mod size;
mod source;

use std::time::Duration;

use serde_json::Value;

pub use self::field::is_object_name;
pub use self::size::{MAX_RULES, MAX_TEMPLATE_DEPTH, MAX_TEMPLATE_VALUES};
use self::{
    field::{check_duration, check_patterns, check_secret, require},
    server::check_server,
};
use crate::{
    budget::Budget,
    invalid::Invalid,
    spec::{CdcJob, CdcJobSpec, Restart, Throttles, Transform, Verify},
};

impl CdcJob {
    /// Fails with the first rule that the job breaks.
    pub fn validate(&self, in_cluster: bool) -> Result<(), Invalid> {
        self.validate_within(in_cluster, &mut Budget::default())
    }

    /// The same, for one of the jobs of a file.
    pub(crate) fn validate_within(
        &self,
        in_cluster: bool,
        budget: &mut Budget,
    ) -> Result<(), Invalid> {
        size::check(&self.spec, budget)?;
        self.check_rules(in_cluster)
    }

    /// The rules other than those of size and of single patterns, which are the same anywhere.
    pub fn check_rules(&self, in_cluster: bool) -> Result<(), Invalid> {
        let spec = &self.spec;
        let name = self.metadata.name.as_deref().unwrap_or_default();
        require(
            is_object_name(name),
            "metadata.name",
            "must be lower-case letters, digits, '-' and '.'",
        )?;

        source::check(&spec.source)?;
        sink::check(spec, in_cluster)?;
        for endpoint in spec.endpoints() {
            check_server(endpoint.path, endpoint.host, endpoint.port, endpoint.tls)?;
        }
        for (index, transform) in spec.transforms.iter().enumerate() {
            check_transform(&format!("spec.transforms[{index}]"), transform)?;
        }
        sink::check_state_schema(&spec.sink)?;
        checkpoint::check(self, in_cluster)?;
        iceberg::check(self, in_cluster)?;
        require(
            (1..=128).contains(&spec.workers),
            "spec.workers",
            "must be from 1 to 128; to stop, set suspend",
        )?;
        require(
            (1..=4096).contains(&spec.key_groups),
            "spec.keyGroups",
            "must be from 1 to 4096",
        )?;
        check_restart(&spec.restart)?;
        operation::check(spec)?;
        check_verify(spec)?;
        check_limits(&spec.limits)?;
        if let Some(template) = &spec.pod_template {
            check_pod_template(template)?;
        }
        for (field, value) in spec.secret_values() {
            check_secret(&field, value, in_cluster)?;
        }
        Ok(())
    }
}

fn check_transform(field: &str, transform: &Transform) -> Result<(), Invalid> {
    check_patterns(&format!("{field}.match"), &transform.patterns)?;
    let acts = transform.select.is_some()
        || transform.filter.is_some()
        || !transform.primary_key.is_empty();
    require(
        acts,
        field,
        "needs at least one of select, where and primaryKey",
    )
}

fn check_restart(restart: &Restart) -> Result<(), Invalid> {
    if let Some(attempts) = restart.attempts {
        require(
            (0..=1_000_000).contains(&attempts),
            "spec.restart.attempts",
            "must be from 0 to 1000000; for no end, leave it out",
        )?;
    }
    if let Some(delay) = &restart.delay {
        check_duration("spec.restart.delay", delay)?;
    }
    Ok(())
}

fn check_verify(spec: &CdcJobSpec) -> Result<(), Invalid> {
    let Some(verify) = &spec.verify else {
        return Ok(());
    };
    require(
        !spec.sink.takes_events(),
        "spec.verify",
        "needs a sink with tables to compare; remove it",
    )?;
    let range = Duration::from_secs(1)..=Duration::from_secs(8760 * 3600);
    let is_valid = verify
        .every
        .get()
        .is_some_and(|every| range.contains(&every));
    require(is_valid, "spec.verify.every", Verify::EVERY_MESSAGE)
}

fn check_limits(limits: &Throttles) -> Result<(), Invalid> {
    require(
        limits.source_rows_per_second.is_none_or(|rows| rows >= 1),
        "spec.limits.sourceRowsPerSecond",
        "must be at least 1",
    )?;
    require(
        limits.sink_connections.is_none_or(|count| count >= 4),
        "spec.limits.sinkConnections",
        "must be at least 4",
    )
}

fn check_pod_template(template: &Value) -> Result<(), Invalid> {
    let Some(parts) = template.as_object() else {
        return Ok(());
    };
    for (name, part) in parts {
        require(
            matches!(name.as_str(), "metadata" | "spec") && part.is_object(),
            "spec.podTemplate",
            "may hold only the mappings `metadata` and `spec`, as a pod does",
        )?;
    }
    Ok(())
}
