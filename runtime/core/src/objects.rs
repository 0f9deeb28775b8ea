//! What the object store's client leaves to its callers.

use crate::fault::Result;

const MOST_CODE_BYTES: usize = 64;

/// For a request that may be repeated, and that the client does not repeat: a conditional put, or a
/// delete. A store may refuse a put by closing its connection, which breaks that request or the next.
pub async fn twice<T, F: Future<Output = Result<T>>>(request: impl Fn() -> F) -> Result<T> {
    match request().await {
        Err(fault) if !fault.needs_person() => request().await,
        outcome => outcome,
    }
}

/// S3's name for an error, if its text has one. The rest of an answer can repeat a key.
///
/// A delete is a bulk request, which succeeds even if its key is refused. The client then gives that
/// key's code in a form of its own.
pub fn error_code(text: &str) -> Option<&str> {
    let (_, rest) = text
        .split_once("<Code>")
        .or_else(|| text.rsplit_once("(code: "))?;
    let length = rest.bytes().take_while(u8::is_ascii_alphanumeric).count();
    Some(&rest[..length.min(MOST_CODE_BYTES)])
}
