//! Statements of a replaced worker that reach the server, or end there, after its successor has
//! gone on.
//!
//! DDL cannot read the epoch, so each kind is made harmless in a way of its own. Emptying is a
//! delete by version, which spares the rows of later epochs. An `ALTER` also drops a constraint
//! that was added as its ticket before the epoch was checked, and so fails once a successor has
//! dropped that. An insert does read the epoch, but may still be running when a successor empties
//! its table: its rows are then beneath the table's floor.

use std::time::Duration;

use tailrace_core::{
    clock::present_era,
    counter::{Epoch, Era},
    fault::Result,
    sink::FencingToken,
};
use tailrace_keyed::{LOWEST_VERSION, first_version};

use crate::{
    client::Client,
    refusal,
    shape::{self, VERSION},
};

/// No insert of one batch runs this long.
const FLOOR_LIFE: Duration = Duration::from_secs(24 * 3600);

/// A ticket's name is this and an epoch.
fn ticket_prefix(token: &FencingToken) -> String {
    format!("tailrace_{}_", token.lineage)
}

/// The tickets in a table's definition, but for those of later epochs.
fn tickets(definition: &str, token: &FencingToken) -> Vec<String> {
    let prefix = ticket_prefix(token);
    let mut tickets = Vec::new();
    for rest in definition.split(&format!("CONSTRAINT {prefix}")).skip(1) {
        let digits = rest.split_once(' ').map_or(rest, |(first, _)| first);
        if let Ok(epoch) = digits.parse().map(Epoch)
            && epoch <= token.epoch
        {
            tickets.push(format!("{prefix}{epoch}"));
        }
    }
    tickets
}

impl Client {
    /// Applies the clauses one by one, each under a ticket.
    pub async fn alter(&self, place: &str, clauses: Vec<String>) -> Result<()> {
        let token = self.token.get()?;
        let ticket = shape::name(&format!("{}{}", ticket_prefix(token), token.epoch));
        for clause in clauses {
            let take = format!("ALTER TABLE {place} ADD CONSTRAINT IF NOT EXISTS {ticket} CHECK 1");
            self.run_ddl(take).await?;
            let spend = format!("ALTER TABLE {place} DROP CONSTRAINT {ticket}, {clause}");
            self.run_ddl(spend).await?;
        }
        Ok(())
    }

    pub async fn void_tickets(&self, place: &str) -> Result<()> {
        for layout in self.layouts(&[place.to_owned()]).await? {
            for ticket in tickets(&layout.definition, self.token.get()?) {
                let ticket = shape::name(&ticket);
                let void = format!("ALTER TABLE {place} DROP CONSTRAINT IF EXISTS {ticket}");
                self.run_ddl(void).await?;
            }
        }
        Ok(())
    }

    /// Also removes the rows to which something else has given higher versions.
    pub async fn delete_all(&self, place: &str, ceiling: u64) -> Result<()> {
        let mut condition = format!("{VERSION} < {ceiling}");
        // Read before the epoch is checked, so that they are not a successor's.
        if let Some((lowest, highest)) = self.versions_from(place, ceiling).await? {
            condition += &format!(" OR {VERSION} BETWEEN {lowest} AND {highest}");
        }
        self.run_ddl(format!("ALTER TABLE {place} DELETE WHERE {condition}"))
            .await
    }

    /// Removes only the rows to which something else has given such versions, as they would hide ours.
    pub async fn delete_from(&self, place: &str, floor: u64) -> Result<()> {
        let Some((lowest, highest)) = self.versions_from(place, floor).await? else {
            return Ok(());
        };
        let condition = format!("{VERSION} BETWEEN {lowest} AND {highest}");
        self.run_ddl(format!("ALTER TABLE {place} DELETE WHERE {condition}"))
            .await
    }

    /// The lowest and the highest of the versions from `ceiling` up, if there are any.
    async fn versions_from(&self, place: &str, ceiling: u64) -> Result<Option<(u64, u64)>> {
        let query = format!(
            "SELECT min({VERSION}), max({VERSION}) FROM {place} WHERE {VERSION} >= {ceiling}"
        );
        let rows = self.rows(query).await?.ok_or_else(refusal::missing)?;
        let numbers: Result<Vec<u64>, _> = rows.iter().flatten().map(|text| text.parse()).collect();
        match numbers.as_deref() {
            // The highest of no rows is 0.
            Ok(&[_, 0]) => Ok(None),
            Ok(&[lowest, highest]) => Ok(Some((lowest, highest))),
            _ => Err(self.http.remote.garbled()),
        }
    }

    /// It reads each table's versions whole, so a floor is forgotten once no earlier insert can
    /// still be running.
    pub async fn remove_late_rows(&self, places: &[String]) -> Result<()> {
        let oldest_running = present_era()
            .0
            .saturating_sub(FLOOR_LIFE.as_millis() as u64);
        let spent_below = first_version(Era(oldest_running));
        for (place, floor) in self.floors().await? {
            if !places.contains(&place) {
                continue;
            }
            let is_late = format!("{VERSION} >= {LOWEST_VERSION} AND {VERSION} < {floor}");
            let probe = format!("SELECT 1 FROM {place} WHERE {is_late} LIMIT 1");
            if self.finds_rows(probe).await? {
                tracing::warn!(
                    "removing rows that a replaced worker wrote to {place} after they had gone"
                );
                self.run_ddl(format!("ALTER TABLE {place} DELETE WHERE {is_late}"))
                    .await?;
            }
            if floor < spent_below {
                self.forget_floor(&place, floor).await?;
            }
        }
        Ok(())
    }
}
