//! The store in ClickHouse. The collector keeps nothing that matters, so many can share a cluster.
//!
//! Rows have keys that a retry repeats, and every sum reads with `FINAL`, which counts a key once.
//! The SQL runs on every version from 18.16 on.

mod address;
mod client;
mod cluster;
mod filter;
mod forms;
mod known;
mod profile;
mod remarks;
mod retention;
mod roll_up;
mod rows;
mod schema;
mod selection;
mod tables;
#[cfg(test)]
mod tests;
mod totals;
mod upgrade;
mod wire;
mod write;

use std::collections::BTreeSet;
use std::io;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use indexmap::IndexSet;
use profiler_model::{Profile, Window};

pub use self::address::Address;
use self::client::Client;
use self::retention::Retention;
use self::roll_up::RollUp;
use self::selection::{OF_SAMPLE, Selection};
use self::tables::{AGENTS, PROFILES};
use self::write::Writer;
use super::{
    Batch, Grouping, MILLISECOND, Metric, Query, Receipt, Settings, Store, StoreError, Totals,
};
use crate::budget::Shares;
use crate::connections::lock;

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
    /// Creates or migrates the tables, for which every server must be up.
    pub fn open(address: Address, settings: &Settings, shares: &Shares) -> io::Result<Self> {
        let client = Arc::new(Client::new(address)?);
        schema::migrate(&client)?;
        let retention = Retention {
            age: settings.retention,
            bytes: settings.retention_size,
        };
        let expire = move |client: &Client| {
            if let Err(error) = retention.apply(client, now()) {
                tracing::warn!("cannot remove old profiles, and will try again: {error}");
            }
        };
        expire(&client);
        let (alive, dropped) = mpsc::channel();
        let store = Self {
            client,
            writer: Arc::new(Writer::new(settings, shares)),
            _alive: alive,
        };
        let (client, writer) = (store.client.clone(), store.writer.clone());
        thread::Builder::new()
            .name("write".into())
            .spawn(move || writer.run(&client))?;
        let (client, writer) = (store.client.clone(), store.writer.clone());
        let (mut roll_up, after) = (RollUp::default(), settings.roll_up_after);
        thread::Builder::new()
            .name("upkeep".into())
            .spawn(move || {
                loop {
                    if let Err(error) = roll_up.apply(&client, after, now()) {
                        tracing::warn!("cannot roll up old profiles, and will try again: {error}");
                    }
                    if dropped.recv_timeout(UPKEEP_INTERVAL) != Err(mpsc::RecvTimeoutError::Timeout)
                    {
                        break;
                    }
                    lock(&writer.known).forget();
                    expire(&client);
                }
            })?;
        Ok(store)
    }
}

impl Drop for ClickHouseStore {
    fn drop(&mut self) {
        self.writer.close();
    }
}

impl Store for ClickHouseStore {
    fn append(&self, batch: Batch) -> Result<(), StoreError> {
        let receipt = self.writer.submit(batch)?;
        Ok(receipt.blocking_recv().map_err(io::Error::other)??)
    }

    fn submit(&self, batch: Batch) -> Result<Option<Receipt>, StoreError> {
        self.writer.submit(batch).map(Some)
    }

    fn share_agent(&self, key: &str, state: &dyn Fn() -> String) {
        self.writer.share_agent(key, &state());
    }

    fn shared_agents(&self, query: &Query) -> Result<Vec<String>, StoreError> {
        let (agents, yesterday) = (self.client.table(AGENTS), day(now()) - 1);
        let sql = format!(
            "SELECT argMax(state, seen) FROM {agents} WHERE day >= {yesterday} GROUP BY id"
        );
        self.client.select(query, &sql)
    }

    fn probe(&self) -> io::Result<()> {
        let start = now() / MILLISECOND * MILLISECOND;
        let end = start + MILLISECOND;
        let query = Query {
            max_bytes: 1 << 20,
            ..Query::new(Window { start, end }, Instant::now() + PROBE_TIMEOUT)
        };
        self.candidates(&query).map(drop).map_err(io::Error::other)
    }

    fn span(&self, query: &Query) -> Result<Window, StoreError> {
        let profiles = self.client.table(PROFILES);
        let sql = format!("SELECT min(start_ns), max(end_ns) FROM {profiles} GROUP BY day");
        let days = self.client.select(query, &sql)?.into_iter();
        Ok(days.fold(Window::default(), |all, (start, end)| {
            all.union(Window { start, end })
        }))
    }

    fn metrics(&self, query: &Query) -> Result<Vec<Metric>, StoreError> {
        let (form, samples) = (
            forms::OF_SAMPLES,
            Selection::new(&self.client, query).copies(),
        );
        let sql = format!("SELECT {form} {samples} GROUP BY {form}");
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
        let of_samples = OF_SAMPLE.map(|(name, value)| format!("if(empty({value}), '', '{name}')"));
        let mut names = Vec::new();
        for (list, from) in [
            (
                "arrayConcat(process_names, own_names)".into(),
                matching.samples.found_series(),
            ),
            (
                format!("[{}]", of_samples.join(", ")),
                matching.samples.copies(),
            ),
        ] {
            names.extend(filter::distinct(
                &self.client,
                query,
                &format!("arrayJoin({list})"),
                &from,
            )?);
        }
        query.hold(names.iter().map(|name| 96 + 2 * name.len()).sum())?;
        remarks::notes(&self.client, query, &matching, None)?;
        Ok(names.into_iter().filter(|name| !name.is_empty()).collect())
    }

    fn profile(&self, query: &Query, all_labels: bool) -> Result<Profile, StoreError> {
        profile::read(&self.client, query, all_labels)
    }

    fn totals(&self, query: &Query, grouping: Grouping<'_>) -> Result<Totals, StoreError> {
        totals::read(&self.client, query, grouping)
    }
}
