//! Runs queries in order, prepared, and with many under way at once.

use std::{collections::HashMap, task::Poll};

use futures::{TryStreamExt, future::Either, stream::FuturesOrdered};
use tailrace_core::fault::{Fault, Result};
use tokio_postgres::{Error, Row, Statement, types::Type};

use super::query::Query;
use crate::connection::Connection;

const MOST_PREPARED: usize = 500;
const MOST_UNDER_WAY: usize = 256;

/// The queries that wait to be sent on one connection, and the statements prepared on it.
#[derive(Default)]
pub struct Pipeline {
    queue: Vec<Query>,
    /// By their text.
    prepared: HashMap<String, Statement>,
}

impl Pipeline {
    pub fn push(&mut self, query: Query) {
        self.queue.push(query);
    }

    /// Drops what is queued.
    pub fn clear(&mut self) {
        self.queue.clear();
    }

    /// Runs what is queued, and fails for the first query that does.
    pub async fn flush(&mut self, connection: &Connection) -> Result<()> {
        let queue = std::mem::take(&mut self.queue);
        for queries in queue.chunks(MOST_UNDER_WAY) {
            let mut statements = Vec::new();
            for query in queries {
                statements.push(self.prepare(connection, query).await?);
            }
            let mut running = FuturesOrdered::new();
            for (query, statement) in queries.iter().zip(&statements) {
                let mut execution = Box::pin(execute(connection, statement, query));
                // A query is sent when it is first polled, so this fixes their order.
                running.push_back(match futures::poll!(&mut execution) {
                    Poll::Ready(outcome) => Either::Left(std::future::ready(outcome)),
                    Poll::Pending => Either::Right(execution),
                });
            }
            while running.try_next().await?.is_some() {}
        }
        Ok(())
    }

    /// Runs what is queued and then this query, and returns its rows.
    pub async fn fetch(&mut self, connection: &Connection, query: &Query) -> Result<Vec<Row>> {
        self.flush(connection).await?;
        let statement = self.prepare(connection, query).await?;
        let failed = |error: Error| fault(connection, query, &error);
        let rows = connection.client.query_raw(&statement, &query.parameters);
        let rows = rows.await.map_err(failed)?;
        rows.try_collect::<Vec<Row>>().await.map_err(failed)
    }

    async fn prepare(&mut self, connection: &Connection, query: &Query) -> Result<Statement> {
        if let Some(statement) = self.prepared.get(&query.text) {
            return Ok(statement.clone());
        }
        if self.prepared.len() >= MOST_PREPARED {
            self.prepared.clear();
        }
        let types = vec![Type::TEXT_ARRAY; query.parameters.len()];
        let prepared = connection.client.prepare_typed(&query.text, &types).await;
        let statement = prepared.map_err(|error| fault(connection, query, &error))?;
        self.prepared.insert(query.text.clone(), statement.clone());
        Ok(statement)
    }
}

async fn execute(connection: &Connection, statement: &Statement, query: &Query) -> Result<()> {
    let executed = connection.client.execute_raw(statement, &query.parameters);
    let rows = executed
        .await
        .map_err(|error| fault(connection, query, &error))?;
    match &query.if_fewer {
        Some((needed, meaning)) if rows < *needed as u64 => Err(meaning.clone()),
        _ => Ok(()),
    }
}

fn fault(connection: &Connection, query: &Query, error: &Error) -> Fault {
    let fault = connection.server.fault_in_rows(error);
    match &query.tables {
        Some(tables) => tables.blame(fault),
        None => fault,
    }
}
