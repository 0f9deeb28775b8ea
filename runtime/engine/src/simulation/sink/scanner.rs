//! Reads the simulated sink, to compare it with the source.

use async_trait::async_trait;
use tailrace_core::{
    fault::{Fault, Reason, Remedy, Result},
    position::Position,
    row::Row,
    snapshot::{KeyRange, SnapshotReader},
    table::TableName,
    target::Target,
};
use tokio::sync::mpsc;

use crate::simulation::{
    node::Node,
    tables::{KEY, Numbers, pack, unpack},
};

const ROWS_A_RANGE: usize = 7;

pub struct Scanner(pub Node);

impl Scanner {
    async fn rows(&self, target: &Target, range: &KeyRange) -> Result<Vec<Numbers>> {
        let (name, width) = (target.source.clone(), target.def.columns.len());
        let mut rows = self
            .0
            .call(move |state| {
                match state
                    .sink
                    .tables
                    .get(&name)
                    .or(state.sink.asides.get(&name))
                {
                    Some(table) if table.shape.width == width => Ok(table.rows.clone()),
                    _ => Err(Fault::new(
                        Remedy::Rejected,
                        Reason::SinkError,
                        "the table has changed",
                    )),
                }
            })
            .await?;
        let [after, through] =
            [&range.after, &range.through].map(|bound| bound.as_ref().map(|key| unpack(key)[0]));
        rows.retain(|row| {
            after.is_none_or(|after| row[KEY] > after)
                && through.is_none_or(|through| row[KEY] <= through)
        });
        rows.sort();
        Ok(rows)
    }
}

#[async_trait]
impl SnapshotReader for Scanner {
    async fn await_visible(&mut self, _: &TableName, _: &Position) -> Result<()> {
        Ok(())
    }

    async fn split(&mut self, target: &Target, after: Option<&Row>, _: u64) -> Result<Option<Row>> {
        if target.key.is_empty() {
            return Ok(None);
        }
        let rest = KeyRange {
            after: after.cloned(),
            through: None,
        };
        let rows = self.rows(target, &rest).await?;
        Ok(rows.get(ROWS_A_RANGE).map(|row| pack(&[row[KEY]])))
    }

    async fn begin_consistent(&mut self, _: &[std::sync::Arc<Target>]) -> Result<Position> {
        panic!("a sink is not snapshotted")
    }

    async fn read(
        &mut self,
        target: &Target,
        range: &KeyRange,
        batches: mpsc::Sender<Vec<Row>>,
    ) -> Result<()> {
        for rows in self.rows(target, range).await?.chunks(5) {
            let _ = batches
                .send(rows.iter().map(|row| pack(row)).collect())
                .await;
        }
        Ok(())
    }

    async fn finish(&mut self) -> Result<Position> {
        Ok(Position::default())
    }
}
