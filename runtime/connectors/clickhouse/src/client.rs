//! Statements over ClickHouse's HTTP interface, and what the server says of its tables.

use reqwest::Response;
use serde::de::DeserializeOwned;
use tailrace_core::fault::{Fault, Reason, Remedy, Result, ServerText};
use tailrace_keyed::SessionToken;
use tailrace_net::http::Http;

use crate::{
    layout::{Engines, Layout},
    refusal, request,
    shape::Columns,
};

/// One session's way to the server.
pub struct Client {
    pub http: Http,
    pub state_schema: String,
    pub token: SessionToken,
    /// How many this session has made.
    pub audits: u64,
}

impl Client {
    pub fn new(http: Http, state_schema: &str) -> Self {
        Self {
            http,
            state_schema: state_schema.to_owned(),
            token: SessionToken::default(),
            audits: 0,
        }
    }

    /// Returns once the statement has succeeded, with its result still to be read.
    pub async fn query(&self, sql: String) -> Result<Response> {
        let mut response = request::post(&self.http, sql).await?;
        if response.status().is_success() {
            return Ok(response);
        }
        let message = self.text(&mut response).await?;
        Err(self.refusal(&response, &message).await)
    }

    pub async fn run(&self, sql: String) -> Result<()> {
        let mut response = self.query(sql).await?;
        self.text(&mut response).await?;
        Ok(())
    }

    /// Returns once the DDL is done on each replica that is up. The others do it when they return.
    pub async fn run_on_replicas(&self, ddl: String) -> Result<()> {
        // Only where it is needed, since older servers refuse the value.
        let probe = "SELECT 1 FROM system.databases WHERE engine = 'Replicated' LIMIT 1";
        let mut settings = "";
        if self.finds_rows(probe.into()).await? {
            settings = "&distributed_ddl_output_mode=none_only_active";
        }
        let mut response = request::post_with(&self.http, settings, ddl).await?;
        let message = self.text(&mut response).await?;
        if response.status().is_success() {
            return Ok(());
        }
        if refusal::awaits_inactive_replicas(&message) {
            tracing::warn!(
                "a replica of the sink is down, and will apply some DDL when it is back"
            );
            return Ok(());
        }
        Err(self.refusal(&response, &message).await)
    }

    /// `None` if there is no such table.
    pub async fn rows(&self, sql: String) -> Result<Option<Vec<Vec<String>>>> {
        match self.json_lines(&sql, "JSONCompactStringsEachRow").await {
            Ok(rows) => Ok(Some(rows)),
            Err(fault) if fault.reason == Reason::TargetMissing => Ok(None),
            Err(fault) => Err(fault),
        }
    }

    /// Also false if there is no such table.
    pub async fn finds_rows(&self, sql: String) -> Result<bool> {
        let rows = self.rows(sql).await?;
        Ok(rows.is_some_and(|rows| !rows.is_empty()))
    }

    /// `None` if there is no such table.
    pub async fn columns(&self, place: &str) -> Result<Option<Columns>> {
        let Some(rows) = self.rows(format!("DESCRIBE TABLE {place}")).await? else {
            return Ok(None);
        };
        let mut columns = Columns::new();
        for row in rows {
            let [name, kind, ..] = &row[..] else {
                return Err(self.http.remote.garbled());
            };
            columns.push((name.clone(), kind.clone()));
        }
        if columns.is_empty() {
            return Err(self.http.remote.garbled());
        }
        Ok(Some(columns))
    }

    pub async fn engines(&self, database: &str, table: &str) -> Result<Engines> {
        let sql = Engines::query(database, table);
        let mut found: Vec<Engines> = self.json_lines(&sql, "JSONEachRow").await?;
        found.pop().ok_or_else(|| self.http.remote.garbled())
    }

    /// Of those tables that exist.
    pub async fn layouts(&self, places: &[String]) -> Result<Vec<Layout>> {
        let sql = Layout::query(places);
        let mut layouts: Vec<Layout> = self.json_lines(&sql, "JSONEachRow").await?;
        layouts.retain(|layout| places.contains(&layout.place()));
        Ok(layouts)
    }

    /// `None` if there is no such table.
    pub async fn describe(&self, place: &str) -> Result<Option<(Layout, Columns)>> {
        let Some(columns) = self.columns(place).await? else {
            return Ok(None);
        };
        let Some(layout) = self.layouts(&[place.to_owned()]).await?.pop() else {
            let message = "does not list a table in system.tables";
            return Err(self.http.remote.fault(Remedy::Retry, message));
        };
        Ok(Some((layout, columns)))
    }

    async fn text(&self, response: &mut Response) -> Result<String> {
        let mut body = Vec::new();
        while let Some(chunk) = self.http.chunk(response).await? {
            body.extend_from_slice(&chunk);
        }
        Ok(String::from_utf8_lossy(&body).into_owned())
    }

    async fn json_lines<T: DeserializeOwned>(&self, sql: &str, format: &str) -> Result<Vec<T>> {
        let mut response = self.query(format!("{sql} FORMAT {format}")).await?;
        let text = self.text(&mut response).await?;
        let parsed: Result<Vec<T>, _> = text.lines().map(serde_json::from_str).collect();
        parsed.map_err(|_| self.http.remote.garbled())
    }

    /// The fault for a statement that failed.
    async fn refusal(&self, response: &Response, message: &str) -> Fault {
        let fault = self.classify(response, message).await;
        fault.with_server_text(ServerText::new(message))
    }

    async fn classify(&self, response: &Response, message: &str) -> Fault {
        let remote = &self.http.remote;
        let status = response.status().as_u16();
        let header = response.headers().get("x-clickhouse-exception-code");
        let stated = header.and_then(|code| code.to_str().ok()?.parse::<u32>().ok());
        let Some(code) = stated.or_else(|| refusal::code_in(message)) else {
            return refusal::of_name(remote, &format!("HTTP {status}"));
        };
        if let Some(fault) = refusal::of_code(remote, code) {
            return fault;
        }
        match self.error_name(code).await {
            Some(name) => refusal::of_name(remote, &name),
            None => refusal::of_name(remote, &format!("code {code}")),
        }
    }

    /// `None` if the server cannot say, which must not hide the error that is being named.
    async fn error_name(&self, code: u32) -> Option<String> {
        let sql = format!("SELECT errorCodeToName({code}) FORMAT TabSeparated");
        let mut response = request::post(&self.http, sql).await.ok()?;
        if !response.status().is_success() {
            return None;
        }
        let text = self.text(&mut response).await.ok()?;
        match text.trim() {
            "" => None,
            name => Some(name.to_owned()),
        }
    }
}
