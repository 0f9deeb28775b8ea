//! Every object in the store is a header line, `tailrace <kind> <version> <crc32>`, and a body.

use std::fmt;

use tailrace_core::fault::{Fault, Reason, Result};

const VERSION: u32 = 2;
const LONGEST_HEADER: usize = 64;

/// What an object's body is.
#[derive(Clone, Copy)]
pub enum Kind {
    Manifest,
    Page,
    Rows,
    Request,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Manifest => "manifest",
            Self::Page => "page",
            Self::Rows => "rows",
            Self::Request => "request",
        })
    }
}

fn checksum(body: &[u8]) -> String {
    format!("{:08x}", crc32fast::hash(body))
}

pub fn wrap(kind: Kind, body: &[u8]) -> Vec<u8> {
    let header = format!("tailrace {kind} {VERSION} {}\n", checksum(body));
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
    if let ["tailrace", _, version, ..] = words[..]
        && version.parse().is_ok_and(|version: u32| version > VERSION)
    {
        return Err(Fault::newer_format(url, version, VERSION));
    }
    if let ["tailrace", found, _, sum] = words[..]
        && found == kind.to_string()
        && sum == checksum(&object[end + 1..])
    {
        return Ok(end + 1);
    }
    Err(corrupt(url, "does not match its checksum"))
}

pub fn corrupt(url: &str, what: &str) -> Fault {
    let message = format!(
        "the checkpoint is corrupt: {url} {what}. Restore that object from a backup, or start the \
         job over under a new spec.checkpoint.id with `existingRows: Replace`"
    );
    Fault::intervene(Reason::CorruptCheckpoint, message)
}
