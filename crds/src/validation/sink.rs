//! The rules for `spec.sink`.

use super::{
    field::{check_duration, exactly_one, is_key_character, require},
    server::check_addresses,
};
use crate::{
    events::{Events, KafkaSink},
    invalid::Invalid,
    sink::{Delivery, Sink},
    spec::{CdcJobSpec, Policy},
    stores::RedisSink,
};

pub fn check(spec: &CdcJobSpec, in_cluster: bool) -> Result<(), Invalid> {
    let sink = &spec.sink;
    let given = [
        sink.mysql.is_some(),
        sink.postgres.is_some(),
        sink.kafka.is_some(),
        sink.clickhouse.is_some(),
        sink.elasticsearch.is_some(),
        sink.redis.is_some(),
        sink.hbase.is_some(),
        sink.iceberg.is_some(),
        sink.stdout.is_some(),
    ];
    let kinds = "needs a server: exactly one of `mysql`, `postgres`, `kafka`, `clickhouse`, \
                 `elasticsearch`, `redis`, `hbase`, `iceberg` and `stdout: {}`";
    require(exactly_one(&given), "spec.sink", kinds)?;
    let possible = match sink.delivery() {
        Delivery::TwoPhase => sink.is_relational() || sink.iceberg.is_some(),
        Delivery::ExactlyOnce => sink.is_relational() || sink.kafka.is_some(),
        Delivery::AtLeastOnce => true,
    };
    require(
        possible,
        "spec.sink.delivery",
        "this sink cannot give that delivery; leave it out",
    )?;
    let keeps_shape = spec.schema_changes.policy == Policy::Ignore;
    let remedy =
        "Ignore is for MySQL and PostgreSQL sinks; name the columns in a transform's select";
    require(
        sink.is_relational() || !keeps_shape,
        "spec.schemaChanges.policy",
        remedy,
    )?;
    if let Some(stdout) = &sink.stdout {
        require(
            !in_cluster,
            "spec.sink.stdout",
            "would put rows in the pods' logs; it works with `tailrace run` only",
        )?;
        check_events("spec.sink.stdout.events", &stdout.events)?;
    }
    if let Some(hbase) = &sink.hbase {
        let valid = is_name(&hbase.family) && !hbase.family.starts_with('.');
        require(valid, "spec.sink.hbase.family", NAME)?;
    }
    if let Some(redis) = &sink.redis {
        check_redis(redis)?;
    }
    if let Some(kafka) = &sink.kafka {
        check_kafka(kafka)?;
    }
    Ok(())
}

pub fn check_state_schema(sink: &Sink) -> Result<(), Invalid> {
    let field = "spec.sink.stateSchema";
    if sink.postgres.is_some() {
        let bytes = sink.state_schema.len();
        require(
            bytes <= 63,
            field,
            "must have at most 63 bytes in PostgreSQL",
        )?;
    }
    let characters = sink.state_schema.chars().count();
    require(
        (1..=64).contains(&characters),
        field,
        "must have 1 to 64 characters",
    )
}

const NAME: &str = "must be letters, digits, '-', '_' and '.'";

fn is_name(text: &str) -> bool {
    !text.is_empty() && text.chars().all(is_key_character)
}

fn check_events(field: &str, events: &Events) -> Result<(), Invalid> {
    require(is_name(&events.name), format!("{field}.name"), NAME)?;
    let mut filled = events.topic.clone();
    for placeholder in ["{name}", "{schema}", "{table}"] {
        filled = filled.replace(placeholder, "x");
    }
    require(
        is_name(&filled),
        format!("{field}.topic"),
        &format!("{NAME}, with {{name}}, {{schema}} and {{table}}"),
    )
}

fn check_kafka(kafka: &KafkaSink) -> Result<(), Invalid> {
    require(
        (1..=32).contains(&kafka.brokers.len()),
        "spec.sink.kafka.brokers",
        "needs from 1 to 32 brokers",
    )?;
    check_addresses("spec.sink.kafka", "brokers", &kafka.brokers, &kafka.tls)?;
    for (name, count, most) in [
        ("partitions", kafka.partitions, 100_000),
        ("replicationFactor", kafka.replication_factor, 1000),
    ] {
        let fits = count.is_none_or(|count| (1..=most).contains(&count));
        require(
            fits,
            format!("spec.sink.kafka.{name}"),
            &format!("must be from 1 to {most}"),
        )?;
    }
    check_duration(
        "spec.sink.kafka.transactionTimeout",
        &kafka.transaction_timeout,
    )?;
    check_events("spec.sink.kafka.events", &kafka.events)
}

/// A table's keys are found by their beginning, which must therefore be its own.
fn check_redis(redis: &RedisSink) -> Result<(), Invalid> {
    let is_prefix = |prefix: &str| {
        let rest = prefix.replace("{schema}:", "").replace("{table}:", "");
        prefix.contains("{schema}:") && prefix.contains("{table}:") && !rest.contains(['{', '}'])
    };
    let message = "must have {schema} and {table}, each before a colon, and must end with {key}";
    require(
        redis.key.strip_suffix("{key}").is_some_and(is_prefix),
        "spec.sink.redis.key",
        message,
    )
}
