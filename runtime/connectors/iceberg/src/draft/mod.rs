//! Makes one commit of what the engine has staged for a table.
//!
//! Changes gather as their net effect, up to a bound. A *round* then finds the rows that they replace,
//! in the table's files and in those of earlier rounds, marks their positions as deleted, and writes
//! the new rows. DDL and a snapshot's files end a round, so all apply in their order.

mod alter;
mod heritage;
mod round;

use std::{collections::HashSet, sync::Arc};

use async_trait::async_trait;
use futures::TryStreamExt;
use iceberg::spec::DataFile;
use tailrace_core::{
    change::Change,
    ddl::DdlAction,
    fault::{Fault, Reason, Result},
    lake::{Draft, Drift, Label, Landing, Standing},
    target::Target,
};

use self::{heritage::OldRows, round::Round};
use crate::{
    catalog::Table,
    columns::{evolution::Leeway, layout::Layout},
    files::scan::Scan,
    ledger::{self, Descent},
    loader::Loaded,
    lookup::identities_in,
    net::NetEffect,
    partitions,
    storage::fault,
    version::{Purpose, Version, count_rows, has_rows},
    warehouse::Warehouse,
};

const ROUND_BYTES: usize = 20 << 20;

/// The [`Draft`] of an Iceberg table. It reads no manifest until it must.
pub struct TableDraft {
    warehouse: Arc<Warehouse>,
    base: Table,
    work: Option<Work>,
}

struct Work {
    version: Version,
    /// The changes of the next round, with the layout that they suit.
    gathered: Option<(Layout, NetEffect)>,
    /// The URLs of the chunks' files since the last DDL. Chunks of one snapshot share no key.
    loaded: HashSet<String>,
    /// That of the rows which it last wrote.
    last_layout: Option<Layout>,
    old_rows: OldRows,
    has_changed_rows: bool,
}

impl TableDraft {
    pub fn new(warehouse: Arc<Warehouse>, base: Table) -> Self {
        let work = None;
        Self {
            warehouse,
            base,
            work,
        }
    }

    async fn take_work(&mut self) -> Result<Work> {
        match self.work.take() {
            Some(work) => Ok(work),
            None => Ok(Work::on(
                Version::open(&self.warehouse, self.base.clone()).await?,
            )),
        }
    }

    async fn work(&mut self) -> Result<&mut Work> {
        let work = self.take_work().await?;
        Ok(self.work.insert(work))
    }

    /// For a table whose history no longer tells all that was done to it.
    async fn unless_rows_differ(&self, drift: Drift) -> Result<Drift> {
        let rows = count_rows(&self.warehouse, self.base.clone()).await?;
        if rows == Some(ledger::rows(&self.base.metadata).unwrap_or_default()) {
            return Ok(drift);
        }
        let name = &self.base.name;
        let now = self.warehouse.load(name).await?;
        if rows.is_none() && now.is_none_or(|now| now.metadata_url != self.base.metadata_url) {
            // Its manifests may have expired meanwhile.
            let message = format!("someone else changed the sink table {name} as the job read it");
            return Err(Fault::retry(Reason::SinkBusy, message));
        }
        Ok(Drift::Changed("written rows".into()))
    }
}

#[async_trait]
impl Draft for TableDraft {
    async fn standing(&mut self) -> Result<Standing> {
        let metadata = &self.base.metadata;
        let mark = ledger::mark(metadata);
        let drift = match ledger::descent(metadata) {
            _ if mark.is_none() => self.unless_rows_differ(Drift::Unknown).await?,
            _ if !ledger::has_own_fields(metadata) => {
                Drift::Changed("dropped or renamed a column".into())
            }
            Descent::Written(id) => Drift::Written(id),
            Descent::Overwritten(id) => Drift::Changed(format!("written rows (snapshot {id})")),
            Descent::Untraceable => self.unless_rows_differ(Drift::Unknown).await?,
            Descent::RolledBack => Drift::Unknown,
            Descent::Adjacent => self.unless_rows_differ(Drift::None).await?,
            Descent::Same | Descent::Compacted => Drift::None,
        };
        Ok(Standing { mark, drift })
    }

    async fn has_rows(&mut self) -> Result<bool> {
        has_rows(&self.warehouse, self.base.clone()).await
    }

    async fn alter(&mut self, action: &DdlAction) -> Result<()> {
        let old_rows = OldRows::after(action);
        if self.work.is_none() && old_rows == OldRows::Replaced {
            let version = Version::open_to_replace(&self.warehouse, self.base.clone()).await?;
            self.work = Some(Work::on(version));
        }
        let work = self.work().await?;
        work.end_round().await?;
        work.loaded.clear();
        work.old_rows = work.old_rows.max(old_rows);
        let rows = work.version.files.rows();
        alter::apply(&mut work.version, action).await?;
        work.has_changed_rows |= work.version.files.rows() != rows;
        Ok(())
    }

    async fn add(&mut self, target: &Arc<Target>, files: &[u8]) -> Result<()> {
        self.work().await?.add(target, Loaded::parse(files)?).await
    }

    async fn write(&mut self, target: &Arc<Target>, changes: Vec<Change>) -> Result<()> {
        self.work().await?.write(target, changes).await
    }

    async fn commit(mut self: Box<Self>, label: &Label) -> Result<Landing> {
        let mut work = self.take_work().await?;
        work.end_round().await?;
        let has_changed = work.has_changed_rows || !work.version.shape.updates.is_empty();
        if !has_changed && label.previous.is_some() {
            return Ok(Landing::Needless);
        }
        if let Some(layout) = &work.last_layout {
            heritage::pass_on(&mut work.version, layout, work.old_rows).await?;
        }
        work.version
            .commit(Purpose::Changes, ledger::summary(label))
            .await
    }
}

impl Work {
    fn on(version: Version) -> Self {
        Self {
            version,
            gathered: None,
            loaded: HashSet::new(),
            last_layout: None,
            old_rows: OldRows::Kept,
            has_changed_rows: false,
        }
    }

    async fn write(&mut self, target: &Arc<Target>, changes: Vec<Change>) -> Result<()> {
        if self
            .gathered
            .as_ref()
            .is_some_and(|(layout, _)| !layout.suits(target))
        {
            self.end_round().await?;
        }
        for change in changes {
            if change.is_truncation() {
                self.gathered = None;
                self.version.files.clear();
                self.loaded.clear();
                self.old_rows = OldRows::Deleted;
                self.has_changed_rows = true;
                continue;
            }
            let (layout, net) = match &mut self.gathered {
                Some(gathered) => gathered,
                None => {
                    // The spec may ask for other partitions by now.
                    self.version.shape.fit(target, Leeway::None)?;
                    let layout = self.version.shape.layout(target)?;
                    self.gathered.insert((layout, NetEffect::default()))
                }
            };
            net.apply(layout, target, change)?;
            if net.bytes >= ROUND_BYTES {
                self.end_round().await?;
            }
        }
        Ok(())
    }

    fn note_written(&mut self, target: &Arc<Target>) -> Result<()> {
        let layout = self.version.shape.layout(target)?;
        self.version.shape.own.extend(layout.written());
        self.last_layout = Some(layout);
        Ok(())
    }

    async fn end_round(&mut self) -> Result<()> {
        if let Some((layout, net)) = self.gathered.take() {
            let target = layout.target.clone();
            let round = Round::new(&mut self.version, layout);
            self.has_changed_rows |= round.apply(net).await?;
            self.note_written(&target)?;
        }
        Ok(())
    }

    async fn add(&mut self, target: &Arc<Target>, loaded: Loaded) -> Result<()> {
        self.end_round().await?;
        let spec_id = self.version.shape.spec().spec_id();
        let files = loaded.files(spec_id)?;
        self.require_present(&loaded, &files).await?;
        let layout = Layout::new(target, &loaded.schema, &loaded.defaults)?;
        if !self.can_take_as_they_are(&layout, &loaded)? {
            return self.write_again(&layout, &files).await;
        }
        self.note_written(target)?;
        for file in files {
            let urls = self.version.files.data.keys();
            let has_rivals = target.guards_keys || urls.len() > self.loaded.len();
            if has_rivals && !target.key.is_empty() {
                self.displace(target, &file).await?;
            }
            self.loaded.insert(file.file_path().into());
            self.version.files.add(vec![file], spec_id);
            self.has_changed_rows = true;
        }
        Ok(())
    }

    /// Another engine may have taken them for orphans.
    async fn require_present(&self, loaded: &Loaded, files: &[DataFile]) -> Result<()> {
        let mut are_present = loaded.table == self.version.base.metadata.uuid();
        for file in files {
            are_present = are_present
                && self
                    .version
                    .io
                    .exists(file.file_path())
                    .await
                    .map_err(fault)?;
        }
        if are_present {
            return Ok(());
        }
        Err(Fault::intervene(
            Reason::CorruptCheckpoint,
            "the files of a snapshot are gone",
        ))
    }

    /// Whether each column has the field, and each row the partition, that the loader gave it.
    fn can_take_as_they_are(&self, planned: &Layout, loaded: &Loaded) -> Result<bool> {
        let shape = &self.version.shape;
        let layout = shape.layout(&planned.target)?;
        let fields = |layout: &Layout| {
            let fields = layout.whole_rows().fields.into_iter();
            Vec::from_iter(fields.map(|field| (field.id, field.field_type.clone())))
        };
        let now = fields(&layout);
        let mut columns = 0..planned.target.def.columns.len();
        let id = |layout: &Layout, column| layout.field(column).map(|field| field.id);
        Ok(
            columns.all(|column| id(planned, column) == id(&layout, column))
                && planned.defaults == layout.defaults
                && fields(planned).iter().all(|field| now.contains(field))
                && partitions::parts(&loaded.spec).eq(partitions::parts(shape.spec())),
        )
    }

    async fn write_again(&mut self, layout: &Layout, files: &[DataFile]) -> Result<()> {
        let projection = layout.whole_rows();
        for file in files {
            let scan = Scan::open(&self.version.io, file).await?;
            for group in scan.groups() {
                let mut batches = scan.read(&group, &projection.fields, None).await?;
                while let Some(batch) = batches.try_next().await? {
                    let cells = projection.read(&batch)?;
                    let insert = |row| Change::new(None, Some(cells.row(row)));
                    let inserts = (0..batch.num_rows()).map(insert).collect();
                    self.write(&layout.target, inserts).await?;
                }
            }
        }
        Ok(())
    }

    /// Removes the rows whose keys a chunk's file has.
    async fn displace(&mut self, target: &Arc<Target>, file: &DataFile) -> Result<()> {
        let layout = self.version.shape.layout(target)?;

        let scan = Scan::open(&self.version.io, file).await?;
        let mut identities = Vec::new();
        for group in scan.groups() {
            identities.extend(identities_in(&layout, &scan, &group).await?);
        }
        let none = HashSet::new();
        let spared = if target.guards_keys {
            &none
        } else {
            &self.loaded
        };
        Round::new(&mut self.version, layout)
            .displace(identities, spared)
            .await
    }
}
