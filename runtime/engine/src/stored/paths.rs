//! Where the objects are that no checkpoint refers to, below a job's folder in the store.

pub const SAVEPOINTS: &str = "savepoints";
pub const SKIPPED_ROWS: &str = "skipped";
pub const VERIFY_RESULTS: &str = "verified";
pub const MANIFEST_COPY: &str = "manifest-copy";
/// Has the era of the last checkpoint whose commits are known to be in a lake.
pub const RECEIPT: &str = "committed";
pub const REPAIR_REQUEST: &str = "repair-request";
/// Stands for a scheduled comparison where an operation has its name, which cannot begin so.
pub const SCHEDULED: &str = "_scheduled";
/// Likewise for the comparison after an ALTER of a shard.
pub const ALTERED: &str = "_altered";
/// How the name of a repair request begins, which an operation's cannot.
pub const REQUESTED: &str = "_repair-";

/// From the store's root, as `spec.source.startup.savepoint` gives it.
pub fn savepoint(job: &str, name: &str) -> String {
    format!("{job}/{SAVEPOINTS}/{name}")
}

/// The id of the job that a savepoint is from.
pub fn job_of_savepoint(path: &str) -> Option<&str> {
    path.rsplit_once(&format!("/{SAVEPOINTS}/"))
        .map(|(job, _)| job)
}

pub fn skipped_row(id: &str) -> String {
    format!("{SKIPPED_ROWS}/{id}.json")
}

/// A row that the sink rejects, and that nobody has skipped.
pub fn pending_row(id: &str) -> String {
    format!("{SKIPPED_ROWS}/{id}.pending.json")
}

pub fn verify_result(operation: &str) -> String {
    format!("{VERIFY_RESULTS}/{operation}.json")
}

pub fn checksum_of(document: &str) -> String {
    format!("{document}.crc32")
}

/// What a document, or its checksum, is named for: its file's name less the endings.
pub fn stem_of(file: &str) -> Option<&str> {
    let document = file.strip_suffix(".crc32").unwrap_or(file);
    document.strip_suffix(".json")
}
