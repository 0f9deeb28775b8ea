//! Opens a transaction that sees the source exactly as of one position in its WAL.
//!
//! A new replication slot has such a snapshot, and keeps nobody waiting. It takes a free slot, and the
//! end of every open transaction that has written. Failing those, the tables are locked against
//! writers for a moment, so that the WAL's end divides their transactions.

use std::time::Duration;

use tailrace_core::{fault::Result, position::Position};

use crate::{connection::Connection, position, replication::Replication, sql};

const SLOT_WITHIN: Duration = Duration::from_secs(3);
/// Others need free slots too, as the job itself does after the server restarts.
const SPARE_SLOTS: i64 = 4;

/// `tables` are quoted, with commas. They cannot be altered until the transaction ends.
pub async fn begin(connection: &Connection, tables: &str) -> Result<Position> {
    // It takes no snapshot yet.
    let begin = format!(
        "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL lock_timeout = '2s'; \
         LOCK TABLE {tables} IN ACCESS SHARE MODE"
    );
    let other = connection.server.connect().await?;
    connection.run(&begin).await?;
    let end = match tokio::time::timeout(SLOT_WITHIN, export(&other)).await {
        Ok(Ok(Some((_slot, end, snapshot)))) => {
            let import = format!("SET TRANSACTION SNAPSHOT {}", sql::string(&snapshot));
            connection.run(&import).await?;
            end
        }
        _ => under_lock(connection, &other, tables).await?,
    };
    Ok(position::of(&other.identity().await?, end))
}

/// The session that has the slot, with its position and its snapshot's name.
async fn export(connection: &Connection) -> Result<Option<(Replication, u64, String)>> {
    let free = "SELECT current_setting('max_replication_slots')::int8 - count(*) \
                FROM pg_replication_slots";
    if connection.value::<i64>(free, &[]).await? <= SPARE_SLOTS {
        return Ok(None);
    }
    let mut session = Replication::connect(&connection.server, "tailrace snapshot").await?;
    session.run("SET lock_timeout = '1s'").await?;
    let slot = format!("tailrace_snapshot_{:08x}", rand::random::<u32>());
    let create =
        format!("CREATE_REPLICATION_SLOT {slot} TEMPORARY LOGICAL pgoutput EXPORT_SNAPSHOT");
    let [_, point, snapshot, ..] = &session.row(&create).await?[..] else {
        return Ok(None);
    };
    Ok(position::parse(point).map(|end| (session, end, snapshot.clone())))
}

/// Writers queue behind a lock that is waiting, so it does not wait long.
async fn under_lock(connection: &Connection, locker: &Connection, tables: &str) -> Result<u64> {
    let stop_writers =
        format!("BEGIN; SET LOCAL lock_timeout = '1s'; LOCK TABLE {tables} IN SHARE MODE");
    locker.run(&stop_writers).await?;
    // The transaction's first SELECT fixes what it sees.
    connection.run("SELECT").await?;
    let end = position::end(locker).await?;
    locker.run("COMMIT").await?;
    Ok(end)
}
