//! The store in ClickHouse. The collector keeps nothing that matters, so many can share a cluster.
//!
//! Rows have keys that a retry repeats, and every sum reads with `FINAL`, which counts a key once.
//! The SQL runs on every version from 18.16 on.

mod address;
mod client;
mod filter;
mod forms;
mod profile;
mod remarks;
mod retention;
mod schema;
#[cfg(test)]
mod tests;
mod totals;
mod wire;
mod write;

use std::collections::BTreeSet;
use std::io;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant, SystemTime};

use indexmap::IndexSet;
use profiler_model::{Profile, Window};

pub use self::address::Address;
use self::client::Client;
pub(crate) use self::retention::Retention;
use self::write::Writer;
use super::{Batch, Grouping, MILLISECOND, Metric, Query, Store, StoreError, Totals};

const HOUR: u64 = 3_600_000 * MILLISECOND;
const PROBE_TIMEOUT: Duration = Duration::from_secs(3);
const UPKEEP_INTERVAL: Duration = Duration::from_secs(600);

fn now() -> u64 {
    crate::unix_nanos(SystemTime::now())
}

fn hour(nanos: u64) -> u32 {
    (nanos / HOUR) as u32
}

fn day(nanos: u64) -> u32 {
    hour(nanos) / 24
}

pub(crate) struct ClickHouseStore {
    client: Arc<Client>,
    writer: Arc<Writer>,
    /// The upkeep ends when this is dropped.
    _alive: mpsc::Sender<()>,
}

impl ClickHouseStore {
    /// Creates or migrates the tables. Every server must be up.
    pub fn open(address: Address, retention: Retention) -> io::Result<Self> {
        let client = Arc::new(Client::connect(address)?);
        schema::migrate(&client)?;
        let expire = {
            let client = client.clone();
            move || {
                if let Err(error) = retention.apply(&client, now()) {
                    tracing::warn!("cannot remove old profiles, and will try again: {error}");
                }
            }
        };
        expire();
        let writer = Arc::new(Writer::default());
        let (alive, dropped) = mpsc::channel();
        let upkeep = {
            let writer = writer.clone();
            move || {
                while dropped.recv_timeout(UPKEEP_INTERVAL) == Err(mpsc::RecvTimeoutError::Timeout)
                {
                    writer.forget();
                    expire();
                }
            }
        };
        std::thread::Builder::new()
            .name("upkeep".into())
            .spawn(upkeep)?;
        Ok(Self {
            client,
            writer,
            _alive: alive,
        })
    }
}

impl Store for ClickHouseStore {
    fn append(&self, batch: Batch) -> Result<(), StoreError> {
        self.writer.append(&self.client, batch)
    }

    fn probe(&self) -> io::Result<()> {
        let start = now() / MILLISECOND * MILLISECOND;
        let end = start + MILLISECOND;
        let query = Query {
            max_bytes: 1 << 20,
            ..Query::new(Window { start, end }, Instant::now() + PROBE_TIMEOUT)
        };
        self.metrics(&query).map(drop).map_err(io::Error::other)
    }

    fn span(&self, query: &Query) -> Result<Window, StoreError> {
        let profiles = self.client.table("profiles");
        let sql = format!("SELECT min(start_ns), max(end_ns) FROM {profiles} GROUP BY day");
        let days = self.client.select(query, &sql)?.into_iter();
        Ok(days.fold(Window::default(), |all, (start, end)| {
            all.union(Window { start, end })
        }))
    }

    fn metrics(&self, query: &Query) -> Result<Vec<Metric>, StoreError> {
        let (samples, range) = (self.client.table("samples"), filter::range(query));
        let form = forms::OF_SAMPLES;
        let sql = format!("SELECT {form} FROM {samples} WHERE {range} GROUP BY {form}");
        let mut rows = self.client.select(query, &sql)?;
        rows.sort_unstable();
        let metrics = rows.iter().map(forms::metric);
        Ok(Vec::from_iter(
            metrics.collect::<io::Result<IndexSet<_>>>()?,
        ))
    }

    fn candidates(&self, query: &Query) -> Result<Vec<Metric>, StoreError> {
        let metrics = forms::stored(&self.client, query)?
            .into_iter()
            .map(|it| it.1);
        let metrics: IndexSet<_> = metrics.filter(|it| it.answers_to(&query.metric)).collect();
        Ok(Vec::from_iter(metrics))
    }

    fn label_names(&self, query: &Query) -> Result<BTreeSet<String>, StoreError> {
        let matching = filter::samples(&self.client, query)?;
        let names = format!(
            "arrayJoin(arrayConcat(process_names, own_names, {}))",
            filter::LINK_NAMES
        );
        let names = filter::distinct(&self.client, query, &names, &matching.samples)?;
        query.hold(names.iter().map(|name| 96 + 2 * name.len()).sum())?;
        remarks::notes(&self.client, query, &matching)?;
        Ok(names.into_iter().filter(|name| !name.is_empty()).collect())
    }

    fn profile(&self, query: &Query, all_labels: bool) -> Result<Profile, StoreError> {
        profile::read(&self.client, query, all_labels)
    }

    fn totals(&self, query: &Query, grouping: Grouping<'_>) -> Result<Totals, StoreError> {
        totals::read(&self.client, query, grouping)
    }
}
