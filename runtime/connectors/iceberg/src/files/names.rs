//! The names of the files that the job writes. They are a stored format: only by its name is a file
//! known to be the job's, and its writer to have finished.

use iceberg::spec::TableMetadata;
use tailrace_core::counter::Era;

/// What a file was written for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Occasion {
    /// A commit onto the version with this last sequence number.
    Commit(i64),
    /// A chunk of a snapshot, in this era.
    Load(Era),
}

/// Gives names that are never used again.
#[derive(Clone)]
pub struct Namer {
    location: String,
    stem: String,
}

const DATA: &str = "data";
/// Apart from the metadata files, which are listed at every commit if there is no catalog.
const MANIFESTS: &str = "metadata/manifests";

/// A table that was dropped may have left its files in the same place.
fn prefix(metadata: &TableMetadata) -> String {
    format!("tailrace-{:08x}-", metadata.uuid().as_u128() as u32)
}

fn location(metadata: &TableMetadata) -> &str {
    metadata.location().trim_end_matches('/')
}

/// The URLs of the folders that the job writes to.
pub fn folders(metadata: &TableMetadata) -> [String; 2] {
    [DATA, MANIFESTS].map(|folder| format!("{}/{folder}", location(metadata)))
}

/// Engines spell one URL in several ways, and the job's names are unique without it.
pub fn file_name(url: &str) -> &str {
    url.rsplit('/').next().unwrap_or(url)
}

/// `None` unless the job wrote the file, for this table.
pub fn occasion(metadata: &TableMetadata, url: &str) -> Option<Occasion> {
    let rest = file_name(url).strip_prefix(&prefix(metadata))?;
    match rest.split_once('-')?.0.split_at_checked(1)? {
        ("s", sequence) => sequence.parse().ok().map(Occasion::Commit),
        ("e", era) => era.parse().ok().map(Era).map(Occasion::Load),
        _ => None,
    }
}

impl Namer {
    pub fn new(metadata: &TableMetadata, occasion: Occasion) -> Self {
        let prefix = prefix(metadata);
        Self {
            location: location(metadata).into(),
            stem: match occasion {
                Occasion::Commit(sequence) => format!("{prefix}s{sequence}"),
                Occasion::Load(era) => format!("{prefix}e{}", era.0),
            },
        }
    }

    pub fn data(&self, ending: &str) -> String {
        self.url(DATA, ending)
    }

    pub fn manifest(&self, ending: &str) -> String {
        self.url(MANIFESTS, ending)
    }

    fn url(&self, folder: &str, ending: &str) -> String {
        let (location, stem, random) = (&self.location, &self.stem, rand::random::<u64>());
        format!("{location}/{folder}/{stem}-{random:016x}{ending}")
    }
}
