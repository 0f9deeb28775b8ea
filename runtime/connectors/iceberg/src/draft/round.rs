//! Applies a net effect to a version's files.

use std::collections::HashSet;

use futures::TryStreamExt;
use tailrace_core::{
    fault::{Fault, Result},
    row::Row,
};

use crate::{
    columns::layout::{Batched, Layout},
    files::{
        BATCH_BYTES, BATCH_ROWS,
        scan::{Group, Scan},
        writer::DataWriter,
    },
    lookup::Search,
    net::{Addition, Identity, NetEffect, Removal, clash},
    version::Version,
};

/// The files that it writes join the version only once it has searched the others.
pub struct Round<'a> {
    version: &'a mut Version,
    layout: Layout,
    /// The last is the one being written. Each text column that is added begins another.
    writers: Vec<DataWriter>,
    rows: Vec<Row>,
    bytes: usize,
    has_changed: bool,
}

/// What is to be done about the table's rows with one identity.
struct Quarry {
    removal: Removal,
    /// A new row that takes from this one the values which it lacks.
    heir: Option<Row>,
}

impl<'a> Round<'a> {
    pub fn new(version: &'a mut Version, layout: Layout) -> Self {
        Self {
            writers: vec![version.writer()],
            version,
            layout,
            rows: Vec::new(),
            bytes: 0,
            has_changed: false,
        }
    }

    /// Returns whether any row came or went.
    pub async fn apply(mut self, net: NetEffect) -> Result<bool> {
        // Rows in the order of their keys make for narrow bounds.
        let mut effects = Vec::from_iter(net.effects);
        effects.sort_unstable_by(|(a, _), (b, _)| a.cmp(b));
        let (mut identities, mut quarries, mut heirs) = (Vec::new(), Vec::new(), Vec::new());
        for (identity, effect) in effects {
            match effect.addition {
                Some(Addition {
                    row,
                    origin: Some(origin),
                    ..
                }) => heirs.push((origin, row)),
                Some(Addition { row, copies, .. }) => {
                    for row in std::iter::repeat_n(row, copies as usize) {
                        self.write(row).await?;
                    }
                }
                None => {}
            }
            if !matches!(effect.removal, Removal::Some { rows: 0, .. }) {
                identities.push(identity);
                quarries.push(Quarry {
                    removal: effect.removal,
                    heir: None,
                });
            }
        }
        let search = Search::new(&self.layout, identities);
        for (origin, row) in heirs {
            let place = search.place_of(&origin);
            let place = place.ok_or_else(|| Fault::internal("a row's origin is not sought"))?;
            quarries[place].heir = Some(row);
        }
        self.hunt(&search, &mut quarries, &HashSet::new()).await?;
        let is_missed = |own: &Quarry| {
            matches!(
                own.removal,
                Removal::Some {
                    must_exist: 1..,
                    ..
                }
            )
        };
        if quarries.iter().any(is_missed) {
            let target = &self.layout.target;
            let mut fault = Fault::row_not_found(&target.name).of_table(&target.source);
            fault.message = format!(
                "the sink table {} has no key and lacks a row that the source has changed; find out why",
                target.name
            );
            return Err(fault);
        }
        self.flush().await?;
        for writer in std::mem::take(&mut self.writers) {
            self.version.add(writer).await?;
        }
        Ok(self.has_changed)
    }

    /// Makes way for rows with these keys, which are in a file that is yet to be added. The `spared`
    /// files are not searched.
    pub async fn displace(
        mut self,
        mut keys: Vec<Identity>,
        spared: &HashSet<String>,
    ) -> Result<()> {
        let target = &self.layout.target;
        keys.sort_unstable();
        if target.guards_keys && keys.windows(2).any(|pair| pair[0] == pair[1]) {
            return Err(clash(target));
        }
        let removal = if target.guards_keys {
            Removal::Forbidden
        } else {
            Removal::All
        };
        let mut quarries = Vec::new();
        quarries.resize_with(keys.len(), || Quarry {
            removal,
            heir: None,
        });
        let search = Search::new(&self.layout, keys);
        self.hunt(&search, &mut quarries, spared).await
    }

    async fn hunt(
        &mut self,
        search: &Search,
        quarries: &mut [Quarry],
        spared: &HashSet<String>,
    ) -> Result<()> {
        let io = self.version.io.clone();
        self.version.files.settle(&io).await?;
        let urls = self
            .version
            .files
            .data
            .keys()
            .filter(|url| !spared.contains(*url));
        for url in Vec::from_iter(urls.cloned()) {
            let file = self.version.files.data[&url].file();
            if !search.may_be_in(file) {
                continue;
            }
            let scan = Scan::open(&io, file).await?;
            for group in scan.groups() {
                let hits = search.in_group(&scan, &group).await?;
                let heirs = self.remove(&url, &hits, quarries).await?;
                if !heirs.is_empty() {
                    self.bequeath(&scan, &group, heirs).await?;
                }
            }
        }
        Ok(())
    }

    /// Deletes those of the file's rows that are to go. Returns their heirs, by their positions.
    async fn remove(
        &mut self,
        url: &str,
        hits: &[(u64, usize)],
        quarries: &mut [Quarry],
    ) -> Result<Vec<(u64, Row)>> {
        let mut heirs = Vec::new();
        let Some(file) = self.version.files.data.get_mut(url) else {
            return Ok(heirs);
        };
        for &(position, place) in hits {
            let Quarry { removal, heir } = &mut quarries[place];
            let is_sated = matches!(removal, Removal::Some { rows: 0, .. });
            if is_sated || !file.delete(&self.version.io, position).await? {
                continue;
            }
            match removal {
                Removal::All => heirs.extend(heir.take().map(|row| (position, row))),
                Removal::Forbidden => return Err(clash(&self.layout.target)),
                Removal::Some { rows, must_exist } => {
                    *rows -= 1;
                    *must_exist = must_exist.saturating_sub(1);
                }
            }
            self.has_changed = true;
        }
        Ok(heirs)
    }

    /// Writes rows that lack values, with those of the old rows at their positions.
    async fn bequeath(&mut self, scan: &Scan, group: &Group, heirs: Vec<(u64, Row)>) -> Result<()> {
        let (positions, heirs): (Vec<_>, Vec<_>) = heirs.into_iter().unzip();
        let projection = self.layout.whole_rows();
        let mut batches = scan
            .read(group, &projection.fields, Some(&positions))
            .await?;
        let mut heirs = heirs.into_iter();
        while let Some(batch) = batches.try_next().await? {
            let cells = projection.read(&batch)?;
            for (row, heir) in (0..batch.num_rows()).zip(&mut heirs) {
                self.write(heir.over(&cells.row(row))).await?;
            }
        }
        Ok(())
    }

    async fn write(&mut self, row: Row) -> Result<()> {
        self.has_changed = true;
        self.bytes += row.size_bytes();
        self.rows.push(row);
        if self.rows.len() >= BATCH_ROWS || self.bytes >= BATCH_BYTES {
            self.flush().await?;
        }
        Ok(())
    }

    async fn flush(&mut self) -> Result<()> {
        let batch = loop {
            match self.layout.batch(&self.rows)? {
                Batched::Rows(batch) => break batch,
                // The schema refuses a second one of that name, so this ends.
                Batched::LacksText(column) => {
                    self.version.shape.add_text_column(&self.layout, column)?;
                    self.layout = self.version.shape.layout(&self.layout.target)?;
                    self.writers.push(self.version.writer());
                }
            }
        };
        self.rows.clear();
        self.bytes = 0;
        if let Some(writer) = self.writers.last_mut() {
            writer.write(batch).await?;
        }
        tokio::task::yield_now().await;
        Ok(())
    }
}
