//! Reads a table's current rows, in no order, for comparing.

use std::sync::Arc;

use async_trait::async_trait;
use futures::TryStreamExt;
use tailrace_core::{
    fault::{Fault, Result},
    position::Position,
    row::Row,
    snapshot::{KeyRange, RowBatcher, SnapshotReader},
    table::TableName,
    target::Target,
};
use tokio::sync::mpsc;

use crate::{files::scan::Scan, version::Version, warehouse::Warehouse};

/// Gives each table as one chunk, from one snapshot.
pub struct Reader(pub Arc<Warehouse>);

#[async_trait]
impl SnapshotReader for Reader {
    async fn await_visible(&mut self, _: &TableName, _: &Position) -> Result<()> {
        Ok(())
    }

    async fn split(&mut self, _: &Target, _: Option<&Row>, _: u64) -> Result<Option<Row>> {
        Ok(None)
    }

    async fn begin_consistent(&mut self, _: &[Arc<Target>]) -> Result<Position> {
        Err(Fault::internal("a lake was taken for a source"))
    }

    async fn read(
        &mut self,
        target: &Target,
        _: &KeyRange,
        batches: mpsc::Sender<Vec<Row>>,
    ) -> Result<()> {
        let version = Version::open_settled(&self.0, self.0.require(target).await?).await?;
        let projection = version
            .shape
            .layout(&Arc::new(target.clone()))?
            .whole_rows();
        let mut rows = RowBatcher::new(batches);
        for mut live in version.files.data.into_values() {
            let scan = Scan::open(&version.io, live.file()).await?;
            let deleted = live.deleted(&version.io).await?;
            for group in scan.groups() {
                let mut batches = scan.read_live(&group, &projection.fields, deleted).await?;
                while let Some(batch) = batches.try_next().await? {
                    let cells = projection.read(&batch)?;
                    for row in 0..batch.num_rows() {
                        rows.push(cells.row(row)).await?;
                    }
                }
            }
        }
        rows.finish().await
    }

    async fn finish(&mut self) -> Result<Position> {
        Ok(Position::default())
    }
}
