//! The job's replication slot, which keeps the WAL from the stored checkpoint on.
//!
//! Asked for a point that it has passed, the server starts from the slot's own without a word. So
//! the slot is compared with the position once this session holds it, when no one else can move it.

use std::{sync::Arc, time::Duration};

use tailrace_core::fault::{Fault, Reason, Result};

use super::publication::Publication;
use crate::{
    catalog,
    connection::{Connection, Server, cell},
    position,
    replication::Replication,
};

const RELEASED_WITHIN: Duration = Duration::from_secs(10);

fn lost(name: &str, why: &str) -> Fault {
    let message = format!(
        "the replication slot {name} {why}, so changes since the checkpoint are lost; start over \
         with a `reset` operation"
    );
    Fault::intervene(Reason::SlotLost, message)
}

/// Where it begins, or `None` if there is no such slot.
pub async fn beginning(connection: &Connection, name: &str) -> Result<Option<u64>> {
    let query = "SELECT (confirmed_flush_lsn - '0/0')::int8, wal_status IS NOT DISTINCT FROM \
                 'lost' OR restart_lsn IS NULL FROM pg_replication_slots WHERE slot_name = $1";
    let Some(row) = connection.rows(query, &[name]).await?.pop() else {
        return Ok(None);
    };
    if cell(&row, 1)? {
        return Err(lost(
            name,
            "has been invalidated (see max_slot_wal_keep_size)",
        ));
    }
    Ok(cell::<Option<i64>>(&row, 0)?.map(i64::unsigned_abs))
}

/// Ends whichever session has the slot: it is an earlier epoch's, and may be hung.
async fn evict(connection: &Connection, name: &str) -> Result<()> {
    let query = "SELECT pg_terminate_backend(active_pid) FROM pg_replication_slots WHERE \
                 slot_name = $1 AND active";
    let deadline = tokio::time::Instant::now() + RELEASED_WITHIN;
    while connection.finds_row(query, &[name]).await? {
        if tokio::time::Instant::now() > deadline {
            return Err(Fault::retry(
                Reason::SourceError,
                format!("another session keeps hold of the replication slot {name}"),
            ));
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    Ok(())
}

/// Fails unless the slot has everything from `point` on.
async fn require(publication: &Publication, name: &str, point: u64) -> Result<()> {
    match beginning(&publication.connection, name).await? {
        None => Err(lost(name, "is gone")),
        Some(first) if first > point => Err(lost(
            name,
            &format!("has been moved on to {}", position::show(first)),
        )),
        Some(_) if !publication.exists().await? => Err(lost(name, "has lost its publication")),
        Some(_) => Ok(()),
    }
}

fn start_command(slot: &str, publication: &str, point: u64) -> String {
    let options = format!("proto_version '1', publication_names '{publication}', messages 'true'");
    format!(
        "START_REPLICATION SLOT {slot} LOGICAL {} ({options})",
        position::show(point)
    )
}

/// With no `point`, from the slot's beginning, making it first if need be. Returns where the stream
/// begins.
pub async fn follow(
    server: &Arc<Server>,
    publication: &Publication,
    point: Option<u64>,
) -> Result<(Replication, u64)> {
    let Publication {
        connection, name, ..
    } = publication;
    let mut stream = Replication::connect(server, name).await?;
    evict(connection, name).await?;
    if point.is_none() && beginning(connection, name).await?.is_none() {
        publication.create().await?;
        tracing::info!(
            "creating the replication slot {name}, which waits for the source's open transactions"
        );
        stream
            .run(&format!(
                "CREATE_REPLICATION_SLOT {name} LOGICAL pgoutput NOEXPORT_SNAPSHOT"
            ))
            .await?;
    }
    let point = point
        .or(beginning(connection, name).await?)
        .unwrap_or_default();
    require(publication, name, point).await?;
    // The session that had it may have come back.
    let started = stream.start(&start_command(name, name, point)).await;
    started.map_err(|fault| Fault::retry(Reason::SourceError, fault.message))?;
    require(publication, name, point).await?;
    Ok((stream, point))
}

/// A copy of the slot that lasts as long as its session, and the command that reads it.
pub async fn borrow(
    server: &Arc<Server>,
    publication: &Publication,
    point: u64,
) -> Result<(Replication, String)> {
    let name = &publication.name;
    require(publication, name, point).await?;
    let mut stream = Replication::connect(server, name).await?;
    let copy = format!("{name}_{:08x}", rand::random::<u32>());
    let command = format!("SELECT pg_copy_logical_replication_slot('{name}', '{copy}', true)");
    stream.run(&command).await?;
    require(publication, &copy, point).await?;
    Ok((stream, start_command(&copy, name, point)))
}

/// Returns whether there was one.
pub async fn remove(connection: &Connection, name: &str) -> Result<bool> {
    evict(connection, name).await?;
    let query = "SELECT pg_drop_replication_slot(slot_name)::text FROM pg_replication_slots WHERE \
                 slot_name = $1";
    let found = connection.finds_row(query, &[name]).await?;
    let pins = catalog::pins_of(name);
    let statement = format!("DROP PUBLICATION IF EXISTS {name}, {pins}");
    connection.run(&statement).await?;
    Ok(found)
}
