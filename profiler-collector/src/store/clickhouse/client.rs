//! Sends SQL to ClickHouse's HTTP interface. Every answer is whole, or an error.

use std::io;
use std::sync::{OnceLock, mpsc};
use std::time::{Duration, Instant};

use profiler_proto::http::Credentials;

use super::Address;
use super::cluster::Cluster;
use super::wire::Get;
use crate::store::{Query, StoreError};

/// The kind of the error for a server that gives no answer.
pub(super) const UNREACHABLE: io::ErrorKind = io::ErrorKind::NotConnected;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// For each statement that is not part of a query or a write.
const TIMEOUT: Duration = Duration::from_secs(25);
const MAX_ANSWER_BYTES: usize = 4 << 20;
/// How often to look whether a query's client has left.
const WATCH_PERIOD: Duration = Duration::from_millis(200);
const MAX_SQL_BYTES: usize = 16 << 20;
/// Read rows take about this many times the bytes that they came in, with those.
const EXPANSION: usize = 4;

/// Sent with each statement, because a server's own defaults may be anything.
const SETTINGS: &[(&str, &str)] = &[
    // An error must come as a status, and not after half of the rows.
    ("wait_end_of_query", "1"),
    // With these on, the status goes out before the outcome is known.
    ("send_progress_in_http_headers", "0"),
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
    // A replica that has just come back answers only if no other can.
    ("max_replica_delay_for_distributed_queries", "2"),
    ("fallback_to_stale_replicas_for_distributed_queries", "1"),
    // A replica has to keep a block even if its peer has the same, since that may die at once.
    ("insert_deduplicate", "0"),
    // A row holds hundreds of samples.
    ("max_block_size", "2048"),
    ("max_ast_elements", "5000000"),
    ("max_expanded_ast_elements", "5000000"),
];

/// Sent as 0 to the servers that have them. Another would refuse the statement.
const LATER_SETTINGS: [&str; 2] = [
    // An insert would wait for a flush, or be acknowledged before it.
    "async_insert",
    // Retention must be able to drop a day of any size.
    "max_partition_size_to_drop",
];

/// ClickHouse's codes for a query that takes too long, and for one that is too large.
const TOO_SLOW: &[&str] = &["159", "160"];
const TOO_LARGE: &[&str] = &["158", "191", "241", "307", "396"];

pub(super) struct Client {
    pub address: Address,
    agent: ureq::Agent,
    pub cluster: Cluster,
    /// For each server that has answered, those of [`LATER_SETTINGS`] that it has.
    later: Vec<OnceLock<Vec<String>>>,
}

/// What a statement is a part of.
#[derive(Clone, Copy)]
enum Purpose<'a> {
    /// The store's own work, with its deadline.
    Own(Instant),
    Query(&'a Query),
}

impl Purpose<'_> {
    fn upkeep() -> Self {
        Self::Own(Instant::now() + TIMEOUT)
    }
}

impl Client {
    pub fn new(address: Address) -> io::Result<Self> {
        let credentials = Credentials {
            ca: address.ca.clone(),
            ..Credentials::default()
        };
        let first = address.servers[0].parse().map_err(io::Error::other)?;
        let config = (credentials.http_client(&first).map_err(io::Error::other)?)
            .proxy(None)
            // Servers close idle connections after as little as 3 seconds.
            .max_idle_age(Duration::from_secs(1))
            .timeout_connect(Some(CONNECT_TIMEOUT));
        Ok(Self {
            agent: config.build().into(),
            cluster: Cluster::new(address.servers.len()),
            later: address.servers.iter().map(|_| OnceLock::new()).collect(),
            address,
        })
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

    pub fn execute(&self, server: &str, sql: &str) -> io::Result<()> {
        self.command(server, sql, None, Purpose::upkeep())
    }

    pub fn execute_by(&self, server: &str, sql: &str, deadline: Instant) -> io::Result<()> {
        self.command(server, sql, None, Purpose::Own(deadline))
    }

    pub fn insert(
        &self,
        server: &str,
        table: &str,
        rows: &[u8],
        deadline: Instant,
    ) -> io::Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        let sql = format!("INSERT INTO {table} FORMAT RowBinary");
        self.command(server, &sql, Some(rows), Purpose::Own(deadline))
    }

    /// A statement that has nothing to say, so that any text is an error that came after its status.
    fn command(
        &self,
        server: &str,
        sql: &str,
        rows: Option<&[u8]>,
        purpose: Purpose<'_>,
    ) -> io::Result<()> {
        let body = self.send(server, sql, rows, purpose).map_err(into_io)?;
        match body.trim_ascii() {
            [] => Ok(()),
            text => Err(into_io(refusal(server, "200 OK", text, false))),
        }
    }

    /// Reads something small, for the store's own use.
    pub fn ask<T: Get>(&self, server: &str, sql: &str) -> io::Result<Vec<T>> {
        self.ask_by(server, sql, Instant::now() + TIMEOUT)
    }

    pub fn ask_by<T: Get>(&self, server: &str, sql: &str, deadline: Instant) -> io::Result<Vec<T>> {
        let rows = self.rows(server, sql, Purpose::Own(deadline));
        rows.map_err(into_io)
    }

    /// Reads within the limits of `query`. If its client leaves, the server is told to stop.
    pub fn select<T: Get>(&self, query: &Query, sql: &str) -> Result<Vec<T>, StoreError> {
        query.check(3 * sql.len())?;
        self.on_any(|server| self.select_on(server, query, sql))
    }

    fn select_on<T: Get>(
        &self,
        server: &str,
        query: &Query,
        sql: &str,
    ) -> Result<Vec<T>, StoreError> {
        let tag = &format!("/* pilotlight {:032x} */", fastrand::u128(..));
        let (running, ended) = mpsc::channel::<()>();
        let watch = move || {
            while ended.recv_timeout(WATCH_PERIOD) == Err(mpsc::RecvTimeoutError::Timeout) {
                if query.meter.is_abandoned() {
                    let sql = format!("KILL QUERY WHERE position(query, '{tag}') = 1 ASYNC");
                    let purpose = Purpose::Own(Instant::now() + CONNECT_TIMEOUT);
                    // If this fails, the server's own time limit ends the query.
                    return drop(self.send(server, &sql, None, purpose));
                }
            }
        };
        std::thread::scope(|scope| {
            std::thread::Builder::new().spawn_scoped(scope, watch)?;
            let _running = running;
            self.rows(server, &format!("{tag} {sql}"), Purpose::Query(query))
        })
    }

    fn rows<T: Get>(
        &self,
        server: &str,
        sql: &str,
        purpose: Purpose<'_>,
    ) -> Result<Vec<T>, StoreError> {
        let bytes = self.send(server, &format!("{sql} FORMAT RowBinary"), None, purpose)?;
        let (mut rest, mut rows) = (bytes.as_slice(), Vec::new());
        while !rest.is_empty() {
            rows.push(T::get(&mut rest)?);
            if let Purpose::Query(query) = purpose {
                query.check(EXPANSION * bytes.len() + size_of_val(rows.as_slice()))?;
            }
        }
        Ok(rows)
    }

    fn send(
        &self,
        server: &str,
        sql: &str,
        rows: Option<&[u8]>,
        purpose: Purpose<'_>,
    ) -> Result<Vec<u8>, StoreError> {
        let later = &self.later[self.position(server)];
        if later.get().is_none() {
            let names = LATER_SETTINGS.join("', '");
            let sql =
                format!("SELECT name FROM system.settings WHERE name IN ('{names}') FORMAT TSV");
            let found = self.post(server, &sql, None, purpose)?;
            later.get_or_init(|| {
                String::from_utf8_lossy(&found)
                    .lines()
                    .map(String::from)
                    .collect()
            });
        }
        self.post(server, sql, rows, purpose)
    }

    pub fn position(&self, server: &str) -> usize {
        let servers = &self.address.servers;
        servers.iter().position(|it| it == server).unwrap_or(0)
    }

    fn post(
        &self,
        server: &str,
        sql: &str,
        rows: Option<&[u8]>,
        purpose: Purpose<'_>,
    ) -> Result<Vec<u8>, StoreError> {
        if sql.len() > MAX_SQL_BYTES {
            return Err(StoreError::Limit("matches too many label values".into()));
        }
        let (deadline, query) = match purpose {
            Purpose::Own(deadline) => (deadline, None),
            Purpose::Query(query) => (query.deadline, Some(query)),
        };
        let time = deadline.saturating_duration_since(Instant::now());
        let max_bytes = query.map_or(MAX_ANSWER_BYTES, |it| it.left() / EXPANSION);
        let later = self.later[self.position(server)].get();
        let mut request = self.agent.post(format!("{server}/"));
        if !self.address.user.is_empty() {
            request = request.header("X-ClickHouse-User", &self.address.user);
            request = request.header("X-ClickHouse-Key", &self.address.password);
        }
        // The shards are sent the query rewritten, which is longer.
        let max_query_size = 2 * sql.len() + (256 << 10);
        let request = request
            .query_pairs(SETTINGS.iter().copied())
            .query_pairs(later.into_iter().flatten().map(|name| (name, "0")))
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
            limit.unwrap_or_else(|| io::Error::new(UNREACHABLE, message).into())
        };
        let request = request.config().timeout_global(Some(time)).build();
        let mut response = request
            .send(rows.unwrap_or(sql.as_bytes()))
            .map_err(failed)?;
        let status = response.status();
        let has_failed = status != 200
            || response
                .headers()
                .contains_key("x-clickhouse-exception-code");
        let limit = if has_failed {
            MAX_ANSWER_BYTES
        } else {
            max_bytes
        };
        let body = response.body_mut().with_config().limit(limit as u64);
        let body = body.read_to_vec().map_err(failed)?;
        match has_failed {
            true => Err(refusal(server, &status.to_string(), &body, query.is_some())),
            false => Ok(body),
        }
    }
}

fn refusal(server: &str, status: &str, body: &[u8], of_query: bool) -> StoreError {
    let text = String::from_utf8_lossy(body);
    let code = text
        .strip_prefix("Code: ")
        .and_then(|rest| rest.split([',', '.']).next());
    let code = code.filter(|_| of_query).unwrap_or_default();
    // The server's memory may be short because of other work, and that passes.
    if TOO_SLOW.contains(&code) {
        Query::out_of_time()
    } else if TOO_LARGE.contains(&code) && !text.contains("(total)") {
        StoreError::Limit("is past a limit of the ClickHouse server".into())
    } else {
        let words = text.split(|c: char| c.is_whitespace() || c.is_control());
        let words: Vec<_> = words.filter(|word| !word.is_empty()).take(60).collect();
        let cause: String = words.join(" ").chars().take(600).collect();
        io::Error::other(format!("ClickHouse at {server} answered {status}: {cause}")).into()
    }
}

pub(super) fn into_io(error: StoreError) -> io::Error {
    match error {
        StoreError::Io(error) => error,
        other => io::Error::other(other.to_string()),
    }
}
