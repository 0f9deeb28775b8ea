//! Writes again the rows with the keys that a comparison found wrong.
//!
//! A row that the sink rejects, as one that was skipped, stays as it is. The comparison that follows
//! says so, and the table streams on.

use std::{collections::HashSet, sync::Arc};

use tailrace_core::{change::Change, fault::Result, row::Row, sink::Writer, target::Target};
use tokio::sync::mpsc;

use super::{
    feed::Feed,
    outlet::{Outlet, rewrite},
};
use crate::{rejection::attempt, scope::Destination, verify::Subject};

/// The tables have one target. An extra row goes first, since its key may since have come back, in
/// any of them.
pub async fn run(
    feed: &mut Feed<'_>,
    outlet: &mut Outlet<'_>,
    tables: Vec<Destination>,
    wrong: &[Row],
    extra: &[Row],
) -> Result<()> {
    let chunk = feed.chunk;
    let Some(subject) = Subject::new(&feed.session.sink, chunk.kinship, tables).await? else {
        return Ok(());
    };
    let first = &subject.sources[0];
    let deletions = extra.iter().map(|key| subject.deletion(first, key));
    write(
        outlet.writer,
        &first.destination.target,
        deletions.collect(),
    )
    .await?;

    let wrong: HashSet<_> = wrong.iter().collect();
    for table in &subject.sources {
        let (sender, mut batches) = mpsc::channel::<Vec<Row>>(1);
        let is_wrong = |row: &Row| {
            let (key, _) = subject.digest(&subject.compared_form(table, row.clone()));
            wrong.contains(&key)
        };
        let mend = async {
            while let Some(rows) = batches.recv().await {
                let changes = rows.into_iter().filter(is_wrong).map(rewrite).collect();
                write(outlet.writer, &table.destination.target, changes).await?;
            }
            Ok(())
        };
        futures::try_join!(feed.read(&table.destination, &chunk.range, sender), mend)?;
    }
    Ok(())
}

async fn write(writer: &mut dyn Writer, target: &Arc<Target>, changes: Vec<Change>) -> Result<()> {
    let changes: Vec<_> = changes
        .into_iter()
        .map(|change| (target.clone(), change))
        .collect();
    if changes.is_empty() || attempt(writer, changes.clone()).await?.is_none() {
        return Ok(());
    }
    for change in changes {
        if let Some(fault) = attempt(writer, vec![change]).await? {
            tracing::warn!("a row cannot be repaired: {fault}");
        }
    }
    Ok(())
}
