//! What an error of the server means. Its message may hold a row, so a fault's has only its code.

use tailrace_core::fault::{Fault, Reason, Remedy};
use tailrace_net::Remote;

const UNKNOWN_TABLE: u32 = 60;
const UNKNOWN_DATABASE: u32 = 81;
const READONLY: u32 = 164;
const REQUIRED_PASSWORD: u32 = 194;
pub const ALREADY_RUNNING: u32 = 216;
const UNFINISHED: u32 = 341;
const ACCESS_DENIED: u32 = 497;
const AUTHENTICATION_FAILED: u32 = 516;

/// How the names begin of the errors that the same statement would meet again.
const LASTING: [&str; 12] = [
    "CANNOT_PARSE",
    "CANNOT_CONVERT",
    "CANNOT_INSERT",
    "VIOLATED",
    "NO_SUCH_COLUMN",
    "UNKNOWN_IDENTIFIER",
    "BAD_ARG",
    "ILLEGAL",
    "DECIMAL",
    "DUPLICATE",
    "ALTER_OF",
    "TABLE_SIZE",
];

/// The code that a message begins with.
pub fn code_in(message: &str) -> Option<u32> {
    let (code, _) = message.strip_prefix("Code: ")?.split_once('.')?;
    code.parse().ok()
}

/// Whether DDL is done on each replica that is up, and waits in the replication log for the others.
/// A mutation that has failed has the same code.
pub fn awaits_inactive_replicas(message: &str) -> bool {
    code_in(message) == Some(UNFINISHED) && message.contains("some replicas are inactive")
}

pub fn missing() -> Fault {
    Fault::intervene(
        Reason::TargetMissing,
        "the sink's table is gone; add a `recopy` operation",
    )
}

/// For the codes whose names need no asking, or cannot be asked for.
pub fn of_code(remote: &Remote, code: u32) -> Option<Fault> {
    let name = match code {
        UNKNOWN_TABLE | UNKNOWN_DATABASE => return Some(missing()),
        READONLY => "READONLY",
        REQUIRED_PASSWORD => "REQUIRED_PASSWORD",
        ACCESS_DENIED => "ACCESS_DENIED",
        AUTHENTICATION_FAILED => "AUTHENTICATION_FAILED",
        _ => return None,
    };
    Some(remote.denied(format_args!("says {name}")))
}

pub fn of_name(remote: &Remote, name: &str) -> Fault {
    let is_lasting = LASTING.iter().any(|start| name.starts_with(start));
    let remedy = if is_lasting {
        Remedy::Rejected
    } else {
        Remedy::Retry
    };
    remote.fault(remedy, format_args!("says {name}; its query log has more"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mutation_that_failed_is_not_one_that_a_replica_lacks() {
        let awaits = |text| awaits_inactive_replicas(&format!("Code: 341. DB::Exception: {text}"));
        assert!(awaits(
            "Mutation is not finished because some replicas are inactive right now: b."
        ));
        assert!(!awaits("Exception happened during execution of mutation"));
    }
}
