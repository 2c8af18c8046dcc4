//! Sends SQL to ClickHouse's HTTP interface. Every answer is whole, or an error.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use super::Address;
use super::wire::Get;
use crate::store::{Query, StoreError};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// For each statement that is not part of a query.
const TIMEOUT: Duration = Duration::from_secs(25);
const MAX_ANSWER_BYTES: usize = 64 << 20;
const MAX_SQL_BYTES: usize = 16 << 20;
/// Read rows take about this many times the bytes that they came in.
const EXPANSION: usize = 2;

/// Sent with each statement, because a server's own defaults may be anything.
const SETTINGS: &[(&str, &str)] = &[
    // An error must come as a status, and not after half of the rows.
    ("wait_end_of_query", "1"),
    ("skip_unavailable_shards", "0"),
    ("timeout_overflow_mode", "throw"),
    ("read_overflow_mode", "throw"),
    ("result_overflow_mode", "throw"),
    ("group_by_overflow_mode", "throw"),
    ("set_overflow_mode", "throw"),
    ("distinct_overflow_mode", "throw"),
    ("transfer_overflow_mode", "throw"),
    // An insert returns once the shard has it, and is one block.
    ("insert_distributed_sync", "1"),
    ("max_insert_block_size", "100000000"),
    // The old default of 50 ms takes a busy shard for one that is down.
    ("connect_timeout_with_failover_ms", "3000"),
    ("max_ast_elements", "5000000"),
    ("max_expanded_ast_elements", "5000000"),
];

/// ClickHouse's codes for a query that takes too long, and for one that is too large.
const TOO_SLOW: &[&str] = &["159", "160"];
const TOO_LARGE: &[&str] = &["158", "191", "241", "307", "396"];

pub(super) struct Client {
    pub address: Address,
    agent: ureq::Agent,
    turn: AtomicUsize,
}

impl Client {
    pub fn new(address: Address) -> Self {
        let config = ureq::Agent::config_builder()
            .http_status_as_error(false)
            .proxy(None)
            .max_redirects(0)
            // Servers close idle connections after as little as 3 seconds.
            .max_idle_age(Duration::from_secs(1))
            .timeout_connect(Some(CONNECT_TIMEOUT));
        Self {
            address,
            agent: config.build().into(),
            turn: AtomicUsize::new(0),
        }
    }

    /// The server's own part of a table.
    pub fn local(&self, table: &str) -> String {
        format!("`{}`.{table}_local", self.address.database)
    }

    /// A table with the rows of every shard.
    pub fn table(&self, table: &str) -> String {
        match self.address.cluster {
            Some(_) => format!("`{}`.{table}", self.address.database),
            None => self.local(table),
        }
    }

    /// The servers take turns at gathering the shards' answers.
    pub fn any_server(&self) -> &str {
        let servers = &self.address.servers;
        &servers[self.turn.fetch_add(1, Ordering::Relaxed) % servers.len()]
    }

    pub fn execute(&self, server: &str, sql: &str) -> io::Result<()> {
        self.send(server, sql, None, None)
            .map(drop)
            .map_err(into_io)
    }

    pub fn insert(&self, table: &str, rows: &[u8]) -> io::Result<()> {
        if !rows.is_empty() {
            let sql = format!("INSERT INTO {} FORMAT RowBinary", self.table(table));
            self.send(self.any_server(), &sql, Some(rows), None)
                .map_err(into_io)?;
        }
        Ok(())
    }

    /// Reads something small, for the store's own use.
    pub fn ask<T: Get>(&self, server: &str, sql: &str) -> io::Result<Vec<T>> {
        self.rows(server, sql, None).map_err(into_io)
    }

    /// Reads within the limits of `query`.
    pub fn select<T: Get>(&self, query: &Query, sql: &str) -> Result<Vec<T>, StoreError> {
        query.check(0)?;
        self.rows(self.any_server(), sql, Some(query))
    }

    fn rows<T: Get>(
        &self,
        server: &str,
        sql: &str,
        query: Option<&Query>,
    ) -> Result<Vec<T>, StoreError> {
        let bytes = self.send(server, &format!("{sql} FORMAT RowBinary"), None, query)?;
        let (mut rest, mut rows) = (bytes.as_slice(), Vec::new());
        while !rest.is_empty() {
            rows.push(T::get(&mut rest)?);
        }
        Ok(rows)
    }

    fn send(
        &self,
        server: &str,
        sql: &str,
        rows: Option<&[u8]>,
        query: Option<&Query>,
    ) -> Result<Vec<u8>, StoreError> {
        if sql.len() > MAX_SQL_BYTES {
            return Err(StoreError::Limit("matches too many label values".into()));
        }
        let time = query.map_or(TIMEOUT, |it| {
            it.deadline.saturating_duration_since(Instant::now())
        });
        let max_bytes = query.map_or(MAX_ANSWER_BYTES, |it| it.max_bytes / EXPANSION);
        let mut request = self.agent.post(format!("{server}/"));
        if !self.address.user.is_empty() {
            request = request.header("X-ClickHouse-User", &self.address.user);
            request = request.header("X-ClickHouse-Key", &self.address.password);
        }
        // The shards are sent the query rewritten, which is longer.
        let max_query_size = 2 * sql.len() + (256 << 10);
        let request = request
            .query_pairs(SETTINGS.iter().copied())
            .query("max_query_size", max_query_size.to_string())
            .query("max_execution_time", (time.as_secs() + 1).to_string())
            .query_pairs(rows.map(|_| ("query", sql)));
        let failed = |error| {
            let bytes = match error {
                ureq::Error::BodyExceedsLimit(_) => usize::MAX,
                _ => 0,
            };
            let limit = query.and_then(|query| query.check(bytes).err());
            let message = format!("no answer from ClickHouse at {server}: {error}");
            limit.unwrap_or_else(|| io::Error::other(message).into())
        };
        let request = request.config().timeout_global(Some(time)).build();
        let mut response = request
            .send(rows.unwrap_or(sql.as_bytes()))
            .map_err(failed)?;
        let status = response.status();
        let limit = if status == 200 {
            max_bytes
        } else {
            MAX_ANSWER_BYTES
        };
        let body = response.body_mut().with_config().limit(limit as u64);
        let body = body.read_to_vec().map_err(failed)?;
        if status == 200 {
            return Ok(body);
        }
        let text = String::from_utf8_lossy(&body);
        let code = text
            .strip_prefix("Code: ")
            .and_then(|rest| rest.split([',', '.']).next());
        let code = code.filter(|_| query.is_some()).unwrap_or_default();
        // The server's memory may be short because of other work, and that passes.
        Err(if TOO_SLOW.contains(&code) {
            StoreError::Limit("ran out of time".into())
        } else if TOO_LARGE.contains(&code) && !text.contains("(total)") {
            StoreError::Limit("is past a limit of the ClickHouse server".into())
        } else {
            let words = text.split(|c: char| c.is_whitespace() || c.is_control());
            let words: Vec<_> = words.filter(|word| !word.is_empty()).take(60).collect();
            let cause: String = words.join(" ").chars().take(600).collect();
            io::Error::other(format!("ClickHouse at {server} answered {status}: {cause}")).into()
        })
    }
}

fn into_io(error: StoreError) -> io::Error {
    match error {
        StoreError::Io(error) => error,
        other => io::Error::other(other.to_string()),
    }
}
