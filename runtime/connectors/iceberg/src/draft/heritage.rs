//! Keeps the values of the columns that a table's owner has added.
//!
//! The job knows nothing of them, so it writes rows without. Before the commit, each new row takes
//! them from the row that had its key when the version began. That serves alike for an update, a
//! repair and a new snapshot, and gives the same rows however often it is tried.

use arrow_array::{Array, RecordBatch};
use arrow_select::interleave::interleave;
use futures::TryStreamExt;
use iceberg::{io::FileIO, spec::NestedFieldRef};
use tailrace_core::fault::Result;

use crate::{
    columns::layout::Layout,
    files::{live::LiveFiles, scan::Scan},
    lookup::{Search, identities_in},
    net::Identity,
    storage::fault,
    version::Version,
};

/// The owner's values in the old rows that had some keys.
struct Heritage {
    search: Search,
    /// Of the owner's fields alone.
    batches: Vec<RecordBatch>,
    /// For each key of the search, the batch and the row that have its values.
    origins: Vec<Option<(usize, usize)>>,
}

/// Writes the version's new files again, if there is anything to pass on. `layout` has their key.
pub async fn pass_on(version: &mut Version, layout: &Layout) -> Result<()> {
    let theirs = version.shape.owners_fields();
    if theirs.is_empty() || layout.target.key.is_empty() {
        return Ok(());
    }
    let mut old = version.files_at_first().await?;
    if old.data.is_empty() {
        return Ok(());
    }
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
            let heritage = Heritage::find(&io, &mut old, &theirs, layout, keys.clone()).await?;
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
    async fn find(
        io: &FileIO,
        old: &mut LiveFiles,
        fields: &[NestedFieldRef],
        layout: &Layout,
        mut keys: Vec<Identity>,
    ) -> Result<Self> {
        keys.sort_unstable();
        let mut heritage = Self {
            origins: vec![None; keys.len()],
            search: Search::new(layout, keys),
            batches: Vec::new(),
        };
        for file in old.data.values_mut() {
            // A new snapshot is the remedy for a table that has lost a file.
            if !heritage.search.may_be_in(file.file())
                || !io.exists(file.file().file_path()).await.map_err(fault)?
            {
                continue;
            }
            let scan = Scan::open(io, file.file()).await?;
            let deleted = file.deleted(io).await?;
            for group in scan.groups() {
                let mut hits = heritage.search.in_group(&scan, &group).await?;
                hits.retain(|(position, _)| !deleted.contains(*position));
                if hits.is_empty() {
                    continue;
                }
                let (positions, places): (Vec<_>, Vec<_>) = hits.into_iter().unzip();
                let mut places = places.into_iter();
                let mut batches = scan.read(&group, fields, Some(&positions)).await?;
                while let Some(batch) = batches.try_next().await? {
                    for (row, place) in (0..batch.num_rows()).zip(&mut places) {
                        heritage.origins[place] = Some((heritage.batches.len(), row));
                    }
                    heritage.batches.push(batch);
                }
            }
        }
        Ok(heritage)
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
