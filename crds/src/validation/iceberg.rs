//! The rules for `spec.sink.iceberg`.

use std::{collections::BTreeMap, mem::discriminant};

use url::Url;

use super::{
    checkpoint::{bucket_of, check_s3, is_retention},
    field::{check_duration, check_patterns, require},
    server::check_tls,
};
use crate::{
    checkpoint::RETENTION_MESSAGE,
    iceberg::{IcebergCatalog, IcebergSink, IcebergTables, why_not_settable},
    invalid::Invalid,
    message,
    partitioning::{PartitionField, PartitionTransform},
    sink::Delivery,
    spec::CdcJob,
    tls::TlsMode,
};

const PATH: &str = "spec.sink.iceberg";
const MAX_TABLE_RULES: usize = 1000;
const MAX_PARTITION_FIELDS: usize = 16;
const MAX_PROPERTIES: usize = 100;
const MAX_TEXT_BYTES: usize = 1024;

pub fn check(job: &CdcJob, in_cluster: bool) -> Result<(), Invalid> {
    let Some(sink) = &job.spec.sink.iceberg else {
        return Ok(());
    };
    require(
        job.spec.sink.delivery != Some(Delivery::AtLeastOnce),
        "spec.sink.delivery",
        "Iceberg is always written exactly once; leave it out",
    )?;
    check_storage(sink, in_cluster)?;
    check_apart(job, sink)?;
    if let Some(catalog) = &sink.catalog {
        check_catalog(catalog)?;
    }
    require(
        matches!(sink.format_version, 2 | 3),
        format!("{PATH}.formatVersion"),
        "must be 2 or 3",
    )?;
    check_duration(&format!("{PATH}.commitInterval"), &sink.commit_interval)?;
    require(
        is_retention(&sink.snapshot_retention),
        format!("{PATH}.snapshotRetention"),
        RETENTION_MESSAGE,
    )?;
    require(
        sink.tables.len() <= MAX_TABLE_RULES,
        format!("{PATH}.tables"),
        &format!("has more than {MAX_TABLE_RULES} entries; let one match several tables"),
    )?;
    for (index, rule) in sink.tables.iter().enumerate() {
        check_tables(&format!("{PATH}.tables[{index}]"), rule)?;
    }
    Ok(())
}

fn check_storage(sink: &IcebergSink, in_cluster: bool) -> Result<(), Invalid> {
    require(
        sink.warehouse.is_some() || sink.catalog.is_some(),
        PATH,
        "needs a warehouse, such as s3://bucket/prefix, or a catalog",
    )?;
    let s3_field = format!("{PATH}.s3");
    if let Some(warehouse) = &sink.warehouse {
        let field = format!("{PATH}.warehouse");
        let is_folder = warehouse.starts_with("file:///");
        require(
            is_folder || bucket_of(warehouse).is_some(),
            &field,
            "must be s3://bucket/prefix or file:///absolute/folder, with no credentials in it; a \
             catalog's name for a warehouse goes in catalog.warehouse",
        )?;
        require(
            is_plain_location(warehouse),
            &field,
            "may not have ?, # or a control character, nor a part that is empty, . or ..",
        )?;
        if is_folder {
            require(
                !in_cluster,
                &field,
                "a folder does not outlive its pod; use s3://bucket/prefix",
            )?;
            require(
                sink.s3.is_none(),
                &s3_field,
                "has no meaning with a file:// warehouse; remove it",
            )?;
        } else {
            require(
                sink.s3.is_some() || sink.catalog.is_some(),
                &s3_field,
                "is needed with no catalog: give it credentials or `workloadIdentity: {}`",
            )?;
        }
    }
    match &sink.s3 {
        Some(s3) => check_s3(&s3_field, Some(s3)),
        None => Ok(()),
    }
}

/// The tables' metadata holds the location as text, and every reader must take it for one place.
fn is_plain_location(url: &str) -> bool {
    let place = url.trim_start_matches("file:///");
    let place = place.trim_start_matches("s3://");
    let mut parts = place.strip_suffix('/').unwrap_or(place).split('/');
    !url.contains(|c: char| c == '?' || c == '#' || c.is_control())
        && parts.all(|part| !matches!(part, "" | "." | ".."))
}

/// A cleanup empties folders of the job's, and other engines remove what they do not know from a
/// table's. So the job's folder may not hold the warehouse, nor be where a schema or a table would.
fn check_apart(job: &CdcJob, sink: &IcebergSink) -> Result<(), Invalid> {
    let (Some(checkpoint), Some(warehouse)) = (&job.spec.checkpoint, &sink.warehouse) else {
        return Ok(());
    };
    if let (Some(one), Some(other)) = (&checkpoint.s3, &sink.s3)
        && one.endpoint != other.endpoint
    {
        return Ok(());
    }
    let url = checkpoint.url.trim_end_matches('/');
    let folder = format!("{url}/{}/", job.checkpoint_id());
    let warehouse = format!("{}/", warehouse.trim_end_matches('/'));
    let below_warehouse = folder.strip_prefix(&warehouse);
    let may_be_a_table = below_warehouse.is_some_and(|rest| rest.matches('/').count() <= 2);
    require(
        !may_be_a_table && !warehouse.starts_with(&folder),
        format!("{PATH}.warehouse"),
        "would mix tables with the job's checkpoints; give it and spec.checkpoint.url a prefix each",
    )
}

fn check_catalog(catalog: &IcebergCatalog) -> Result<(), Invalid> {
    let path = format!("{PATH}.catalog");
    require(
        is_web(&catalog.uri) && !catalog.uri.contains('?'),
        format!("{path}.uri"),
        "must be a REST catalog's http:// or https:// URL, with no credentials or query in it",
    )?;
    require(
        catalog.token.is_none() || catalog.oauth.is_none(),
        &path,
        "takes a token or oauth, not both",
    )?;
    if let Some(oauth) = &catalog.oauth {
        require(
            !oauth.client_id.is_empty(),
            format!("{path}.oauth.clientId"),
            "must not be empty",
        )?;
        require(
            oauth.token_uri.as_deref().is_none_or(is_web),
            format!("{path}.oauth.tokenUri"),
            "must be an http:// or https:// URL with no credentials in it",
        )?;
    }
    let Some(tls) = &catalog.tls else {
        return Ok(());
    };
    let field = format!("{path}.tls");
    require(
        catalog.uri.starts_with("https://"),
        &field,
        "has no meaning with an http:// uri; remove it, or use https://",
    )?;
    require(
        tls.mode != TlsMode::Disable,
        format!("{field}.mode"),
        "cannot be Disable; for no TLS, use an http:// uri",
    )?;
    check_tls(&field, tls)
}

fn is_web(text: &str) -> bool {
    let is_stray = |c: char| c == '@' || c == '#' || c.is_whitespace() || c.is_control();
    (text.starts_with("http://") || text.starts_with("https://"))
        && !text.contains(is_stray)
        && Url::parse(text).is_ok()
}

fn check_tables(path: &str, rule: &IcebergTables) -> Result<(), Invalid> {
    check_patterns(&format!("{path}.match"), &rule.matches)?;
    require(
        !rule.partition_by.is_empty() || !rule.properties.is_empty(),
        path,
        "needs at least one of partitionBy and properties",
    )?;
    check_partitioning(&format!("{path}.partitionBy"), &rule.partition_by)?;
    check_properties(&format!("{path}.properties"), &rule.properties)
}

fn check_partitioning(path: &str, texts: &[String]) -> Result<(), Invalid> {
    require(
        texts.len() <= MAX_PARTITION_FIELDS,
        path,
        &format!("may have {MAX_PARTITION_FIELDS} entries at most"),
    )?;
    let mut earlier: Vec<PartitionField> = Vec::new();
    for (index, text) in texts.iter().enumerate() {
        let field = format!("{path}[{index}]");
        require(
            text.len() <= MAX_TEXT_BYTES,
            &field,
            "is longer than 1 KiB; shorten it",
        )?;
        let entry: PartitionField = text
            .parse()
            .map_err(|why: String| Invalid::new(&field, why))?;
        require(
            !earlier.iter().any(|other| are_redundant(other, &entry)),
            &field,
            "divides a column in the way that an earlier entry does; keep one of them",
        )?;
        earlier.push(entry);
    }
    Ok(())
}

/// Iceberg takes one unit of time for a column, since days already tell the year.
fn are_redundant(one: &PartitionField, other: &PartitionField) -> bool {
    use PartitionTransform::{Day, Hour, Month, Year};
    let is_time = |field: &PartitionField| matches!(field.transform, Year | Month | Day | Hour);
    let is_same_function = discriminant(&one.transform) == discriminant(&other.transform);
    one.column == other.column && (is_same_function || (is_time(one) && is_time(other)))
}

fn check_properties(path: &str, properties: &BTreeMap<String, String>) -> Result<(), Invalid> {
    require(
        properties.len() <= MAX_PROPERTIES,
        path,
        &format!("may have {MAX_PROPERTIES} entries at most"),
    )?;
    for (name, value) in properties {
        let field = format!("{path}.{}", message::key(name));
        require(
            (1..=MAX_TEXT_BYTES).contains(&name.len()) && value.len() <= MAX_TEXT_BYTES,
            &field,
            "needs a name, and may have 1 KiB at most in its name and in its value",
        )?;
        if let Some(why) = why_not_settable(name, value) {
            return Err(Invalid::new(field, why));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::manifest::Manifests;

    const BUCKET: &str = "warehouse: 's3://lake/cdc', s3: {workloadIdentity: {}}";
    const SECRET: &str = "{secretKeyRef: {name: lake, key: k}}";

    /// `more` is further fields of the sink.
    fn load(iceberg: &str, more: &str) -> Result<CdcJob, Invalid> {
        let text = format!(
            "apiVersion: tailrace.dev/v1alpha1\nkind: CdcJob\nmetadata: {{name: shop}}\nspec:\n  \
             source: {{mysql: {{host: a, user: cdc}}, tables: ['shop.*']}}\n  \
             checkpoint: {{url: 's3://lake/state', interval: 5s, s3: {{workloadIdentity: {{}}}}}}\n  \
             sink: {{iceberg: {{{iceberg}}}{more}}}\n"
        );
        let mut manifests = Manifests::default();
        manifests.add_file("job.yaml", text.as_bytes())?;
        Ok(manifests.jobs.remove(0).1)
    }

    fn assert_refused(iceberg: &str, expected: &str) {
        let error = load(iceberg, "").unwrap_err().to_string();
        assert!(
            error.contains(expected) && !error.contains("hunter2"),
            "{iceberg}: {error}"
        );
    }

    #[test]
    fn a_warehouse_or_a_catalog_is_enough() {
        for iceberg in [
            BUCKET,
            "warehouse: 's3://lake/', s3: {workloadIdentity: {}}",
            "catalog: {uri: 'https://c:8181/api/catalog', warehouse: 'arn:aws:a/b'}",
            "catalog: {uri: 'http://c'}, warehouse: 's3://lake/cdc', formatVersion: 3",
        ] {
            assert_eq!(load(iceberg, "").unwrap().validate(true), Ok(()));
        }
        let folder = load("warehouse: 'file:///lake'", "").unwrap();
        let error = folder.validate(true).unwrap_err();
        assert_eq!(error.field, "spec.sink.iceberg.warehouse");
    }

    #[test]
    fn delivery_is_exactly_once_at_each_commit() {
        for delivery in ["ExactlyOnce", "TwoPhase"] {
            load(BUCKET, &format!(", delivery: {delivery}")).unwrap();
        }
        let error = load(BUCKET, ", delivery: AtLeastOnce").unwrap_err();
        assert!(error.message.contains("always written exactly once"));
        let spec = load(BUCKET, "").unwrap().spec;
        let interval = spec.checkpoint_interval().unwrap().get();
        assert_eq!(interval, Some(Duration::from_secs(60)));
    }

    #[test]
    fn bad_places_name_their_field() {
        for (iceberg, expected) in [
            ("", "iceberg: needs a warehouse"),
            ("warehouse: lake", "warehouse: must be s3://"),
            ("warehouse: 's3://a:hunter2@b/c'", "warehouse: must be"),
            ("warehouse: 's3://b/../c'", "warehouse: may not have"),
            ("warehouse: 'file:///a?b'", "warehouse: may not have"),
            ("warehouse: 's3://b/c'", "s3: is needed"),
            ("warehouse: 's3://b/c', s3: {}", "s3: needs exactly one"),
            ("warehouse: 'file:///a', s3: {}", "s3: has no meaning"),
            ("catalog: {uri: 'thrift://c'}", "catalog.uri: must be"),
            ("catalog: {uri: 'https://a:hunter2@c'}", "catalog.uri"),
            ("catalog: {uri: 'https://c?token=hunter2'}", "catalog.uri"),
            ("catalog: {uri: 'https://c:port'}", "catalog.uri"),
            ("catalog: {uri: 'http://c', tls: {}}", "tls: has no meaning"),
            (
                "catalog: {uri: 'https://c', tls: {mode: Disable}}",
                "tls.mode: cannot be",
            ),
            (
                "catalog: {uri: 'https://c', token: hunter2}",
                "token: has the wrong type",
            ),
        ] {
            assert_refused(iceberg, expected);
        }
        let oauth = format!("oauth: {{clientId: a, clientSecret: {SECRET}}}");
        let both = format!("catalog: {{uri: 'https://c', token: {SECRET}, {oauth}}}");
        assert_refused(&both, "not both");
        for place in ["state", "state/default/shop", "state/default/shop/blobs"] {
            assert_refused(&BUCKET.replace("cdc", place), "would mix tables");
        }
    }

    #[test]
    fn bad_settings_name_their_field() {
        for (setting, expected) in [
            ("formatVersion: 1", "formatVersion: must be 2 or 3"),
            ("commitInterval: '60'", "commitInterval: must be"),
            ("snapshotRetention: 0s", "snapshotRetention: must be"),
            ("tables: [{match: [a]}]", "tables[0].match[0]: the pattern"),
            ("tables: [{match: []}]", "tables[0].match: needs"),
            ("tables: [{match: [a.b]}]", "tables[0]: needs"),
        ] {
            assert_refused(&format!("{BUCKET}, {setting}"), expected);
        }
        let rule = |rule: &str| format!("{BUCKET}, tables: [{{match: [a.b], {rule}}}]");
        for (setting, expected) in [
            ("partitionBy: ['week(t)']", "partitionBy[0]: is not"),
            ("partitionBy: [t, t]", "partitionBy[1]: divides"),
            ("partitionBy: ['year(t)', 'day(t)']", "[1]: divides"),
            ("properties: {a: 1}", "properties.a: has the wrong type"),
            ("properties: {tailrace.epoch: a}", "tailrace.epoch: is"),
            ("properties: {format-version: '3'}", "formatVersion"),
            ("properties: {write.data.path: a}", "write.data.path: "),
            ("properties: {write.format.default: orc}", "Parquet"),
        ] {
            assert_refused(&rule(setting), expected);
        }
        let sound = "partitionBy: ['day(t)', 'bucket(4, t)', 'day(u)'], \
                     properties: {write.format.default: PARQUET, owner: null}";
        let sink = load(&rule(sound), "").unwrap().spec.sink.iceberg.unwrap();
        assert_eq!(sink.tables[0].properties.len(), 1);
    }

    #[test]
    fn every_secret_is_listed_for_the_pods() {
        let keys = format!("credentials: {{accessKeyId: {SECRET}, secretAccessKey: {SECRET}}}");
        let oauth = format!("oauth: {{clientId: a, clientSecret: {SECRET}}}");
        for (login, field) in [
            (format!("token: {SECRET}"), "catalog.token"),
            (oauth, "catalog.oauth.clientSecret"),
        ] {
            let catalog = format!("uri: 'https://c', tls: {{ca: {SECRET}}}, {login}");
            let job = load(&format!("s3: {{{keys}}}, catalog: {{{catalog}}}"), "").unwrap();
            let values = job.spec.secret_values();
            let fields: Vec<String> = values.into_iter().map(|(field, _)| field).collect();
            let expected = [
                "s3.credentials.accessKeyId",
                "s3.credentials.secretAccessKey",
                field,
                "catalog.tls.ca",
            ];
            assert_eq!(fields, expected.map(|field| format!("{PATH}.{field}")));
        }
    }
}
