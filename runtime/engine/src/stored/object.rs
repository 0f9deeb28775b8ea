//! Every object in the store is a header line, `tailrace <kind> <version> <crc32>`, and a body.
//!
//! From version 3 on, the checksum also covers the words before it. So a version whose digit is
//! damaged is taken neither for an earlier one nor for a later.

use std::fmt;

use tailrace_core::fault::{Fault, Reason, Result};

const VERSION: u32 = 3;
const HEADER_COVERED_FROM: u32 = 3;
const LONGEST_HEADER: usize = 64;

/// What an object's body is.
#[derive(Clone, Copy)]
pub enum Kind {
    Manifest,
    Page,
    Rows,
    Request,
    Receipt,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Manifest => "manifest",
            Self::Page => "page",
            Self::Rows => "rows",
            Self::Request => "request",
            Self::Receipt => "receipt",
        })
    }
}

/// The CRC-32 of a label and the body after it, in hexadecimal.
pub fn crc32(label: &str, body: &[u8]) -> String {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(label.as_bytes());
    hasher.update(body);
    format!("{:08x}", hasher.finalize())
}

fn checksum(kind: Kind, version: u32, body: &[u8]) -> String {
    if version < HEADER_COVERED_FROM {
        return crc32("", body);
    }
    crc32(&format!("tailrace {kind} {version}"), body)
}

pub fn wrap(kind: Kind, body: &[u8]) -> Vec<u8> {
    let sum = checksum(kind, VERSION, body);
    let header = format!("tailrace {kind} {VERSION} {sum}\n");
    [header.as_bytes(), body].concat()
}

/// Returns where the body begins. `url` is for errors.
pub fn check(kind: Kind, object: &[u8], url: &str) -> Result<usize> {
    let end = object
        .iter()
        .take(LONGEST_HEADER)
        .position(|&byte| byte == b'\n')
        .unwrap_or_default();
    let line = String::from_utf8_lossy(&object[..end]);
    let words: Vec<_> = line.split(' ').collect();
    if let ["tailrace", found, version, sum, ..] = words[..]
        && let Ok(version) = version.parse::<u32>()
    {
        let is_sum_of = |version: u32| sum == checksum(kind, version, &object[end + 1..]);
        if (1..=VERSION).contains(&version) && found == kind.to_string() && is_sum_of(version) {
            return Ok(end + 1);
        }
        if version > VERSION && !(1..=VERSION).any(is_sum_of) {
            return Err(Fault::newer_format(url, version, VERSION));
        }
    }
    Err(corrupt(kind, url, "does not match its checksum"))
}

pub fn corrupt(kind: Kind, url: &str, what: &str) -> Fault {
    let message = match kind {
        Kind::Manifest | Kind::Page => format!(
            "the checkpoint is corrupt: {url} {what}. Restore that object from a backup, or start \
             the job over under a new spec.checkpoint.id with `existingRows: Replace`"
        ),
        Kind::Rows => format!(
            "the checkpoint is corrupt: {url} {what}. Restore that object from a backup, or add a \
             `recopy` operation for the paused tables, whose rows it holds"
        ),
        Kind::Request => format!("the request {url} {what}; ask for the repair again"),
        Kind::Receipt => format!("the receipt {url} {what}; remove it"),
    };
    Fault::intervene(Reason::CorruptCheckpoint, message)
}
