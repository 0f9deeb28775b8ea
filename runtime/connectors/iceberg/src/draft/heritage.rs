//! Keeps the values of the columns that a table's owner has added.
//!
//! The job knows nothing of them, so it writes rows without. Before the commit, each new row takes
//! them from the row that had its key when the version began. That serves alike for an update, a
//! repair and a new snapshot, and gives the same rows however often it is tried.

use arrow_array::{Array, RecordBatch};
use arrow_select::interleave::interleave;
use futures::TryStreamExt;
use iceberg::{io::FileIO, spec::NestedFieldRef};
use tailrace_core::{
    ddl::DdlAction,
    fault::{Reason, Result},
};
use tailrace_crds::spec::ExistingRows;

use crate::{
    columns::layout::Layout,
    files::{
        live::{LiveFile, LiveFiles},
        scan::Scan,
    },
    lookup::{Search, identities_in},
    net::Identity,
    storage::fault,
    version::Version,
};

/// What a commit does to all the rows that the table had.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum OldRows {
    Kept,
    /// By a snapshot.
    Replaced,
    /// By the source, so no new row is the heir of one.
    Deleted,
}

impl OldRows {
    pub fn after(action: &DdlAction) -> Self {
        let rows = match action {
            DdlAction::Truncate(_) | DdlAction::Drop(_) => return Self::Deleted,
            DdlAction::Prepare { rows, .. } => Some(*rows),
            DdlAction::Replace(asides) => asides.first().map(|aside| aside.rows),
            _ => None,
        };
        match rows {
            Some(ExistingRows::Replace) => Self::Replaced,
            _ => Self::Kept,
        }
    }

    /// A snapshot is the remedy for files that cannot be read, so those must not fail it.
    fn unless_unreadable<T>(self, outcome: Result<T>) -> Result<Option<T>> {
        match outcome {
            Err(fault) if self == Self::Replaced && fault.reason == Reason::TargetMisfit => {
                tracing::warn!(
                    "rows lose the values of the columns that the source lacks: {fault}"
                );
                Ok(None)
            }
            outcome => outcome.map(Some),
        }
    }
}

/// The owner's values in the old rows that had some keys.
struct Heritage {
    search: Search,
    /// Of the owner's fields alone.
    batches: Vec<RecordBatch>,
    /// For each key of the search, the batch and the row that have its values.
    origins: Vec<Option<(usize, usize)>>,
}

/// Writes the version's new files again, if there is anything to pass on. `layout` has their key.
pub async fn pass_on(version: &mut Version, layout: &Layout, old_rows: OldRows) -> Result<()> {
    let theirs = version.shape.owners_fields();
    let earlier = version.base.metadata.current_schema();
    let was_there = |column: &usize| {
        layout
            .field(*column)
            .is_some_and(|field| earlier.field_by_id(field.id).is_some())
    };
    let key = &layout.target.key;
    if theirs.is_empty()
        || old_rows == OldRows::Deleted
        || key.is_empty()
        || !key.iter().all(was_there)
    {
        return Ok(());
    }
    let old = old_rows.unless_unreadable(version.files_at_first().await)?;
    let Some(mut old) = old.filter(|old| !old.data.is_empty()) else {
        return Ok(());
    };
    let (io, schema) = (version.io.clone(), version.shape.schema().clone());
    let fields = schema.as_struct().fields();
    let mut places = Vec::from_iter(0..fields.len());
    places.retain(|&place| theirs.contains(&fields[place]));

    let mut writer = version.writer();
    for mut file in version.files.remove_new() {
        let scan = Scan::open(&io, file.file()).await?;
        let deleted = file.deleted(&io).await?;
        for group in scan.groups() {
            let mut keys = Vec::new();
            let all_keys = identities_in(layout, &scan, &group).await?;
            for (position, key) in group.rows.clone().zip(all_keys) {
                if !deleted.contains(position) {
                    keys.push(key);
                }
            }
            let mut heritage = Heritage::of(layout, keys.clone());
            heritage.find(&io, &mut old, &theirs, old_rows).await?;
            let mut keys = keys.iter();
            let mut batches = scan.read_live(&group, fields, deleted).await?;
            while let Some(batch) = batches.try_next().await? {
                let keys = keys.by_ref().take(batch.num_rows());
                writer.write(heritage.give(batch, keys, &places)?).await?;
            }
        }
    }
    version.add(writer).await
}

impl Heritage {
    fn of(layout: &Layout, mut keys: Vec<Identity>) -> Self {
        keys.sort_unstable();
        Self {
            origins: vec![None; keys.len()],
            search: Search::new(layout, keys),
            batches: Vec::new(),
        }
    }

    /// It takes the files that cannot be read out of `old`.
    async fn find(
        &mut self,
        io: &FileIO,
        old: &mut LiveFiles,
        fields: &[NestedFieldRef],
        old_rows: OldRows,
    ) -> Result<()> {
        let mut unreadable = Vec::new();
        for (url, file) in &mut old.data {
            if self.search.may_be_in(file.file()) {
                let outcome = self.find_in(io, file, fields).await;
                if old_rows.unless_unreadable(outcome)?.is_none() {
                    unreadable.push(url.clone());
                }
            }
        }
        for url in unreadable {
            old.remove(&url);
        }
        Ok(())
    }

    async fn find_in(
        &mut self,
        io: &FileIO,
        file: &mut LiveFile,
        fields: &[NestedFieldRef],
    ) -> Result<()> {
        let scan = Scan::open(io, file.file()).await?;
        let deleted = file.deleted(io).await?;
        for group in scan.groups() {
            let mut hits = self.search.in_group(&scan, &group).await?;
            hits.retain(|(position, _)| !deleted.contains(*position));
            if hits.is_empty() {
                continue;
            }
            let (positions, places): (Vec<_>, Vec<_>) = hits.into_iter().unzip();
            let mut places = places.into_iter();
            let mut batches = scan.read(&group, fields, Some(&positions)).await?;
            while let Some(batch) = batches.try_next().await? {
                for (row, place) in (0..batch.num_rows()).zip(&mut places) {
                    self.origins[place] = Some((self.batches.len(), row));
                }
                self.batches.push(batch);
            }
        }
        Ok(())
    }

    /// The batch has whole rows with these keys, and the owner's fields at these places.
    fn give<'a>(
        &self,
        batch: RecordBatch,
        keys: impl Iterator<Item = &'a Identity>,
        places: &[usize],
    ) -> Result<RecordBatch> {
        let own_batch = self.batches.len();
        let mut picks = Vec::new();
        for (row, key) in keys.enumerate() {
            let origin = self.search.place_of(key).and_then(|at| self.origins[at]);
            picks.push(origin.unwrap_or((own_batch, row)));
        }
        let (schema, mut arrays, _) = batch.into_parts();
        for (column, &place) in places.iter().enumerate() {
            let mut sources: Vec<&dyn Array> = Vec::new();
            for old in &self.batches {
                sources.push(old.column(column));
            }
            sources.push(&arrays[place]);
            arrays[place] = interleave(&sources, &picks).map_err(fault)?;
        }
        RecordBatch::try_new(schema, arrays).map_err(fault)
    }
}
