//! The names that the job gives to aliases and indices of its own.

/// An alias may have 255 bytes, of which the epoch's part takes up to 47.
const MOST_STEM_BYTES: usize = 200;

/// What all of the aliases of an index begin with.
pub fn stem(index: &str) -> String {
    if index.len() <= MOST_STEM_BYTES {
        return format!("{index}@tailrace");
    }
    let start: String = index
        .char_indices()
        .take_while(|(at, _)| *at < MOST_STEM_BYTES - 4)
        .map(|(_, c)| c)
        .collect();
    format!("{start}{:08x}@tailrace", crc32fast::hash(index.as_bytes()))
}

/// What the names begin with of the indices that may stand in for this one.
pub fn own_index_prefix(index: &str) -> String {
    format!("{}-index-", stem(index))
}
