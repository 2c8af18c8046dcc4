//! The store in ClickHouse. The collector keeps nothing that matters, so many can share a cluster.
//!
//! Rows have keys that a retry repeats, and every sum reads with `FINAL`, which counts a key once.
//! The SQL runs on every version from 18.16 on.

mod address;
mod client;
mod filter;
mod profile;
mod remarks;
mod retention;
mod schema;
#[cfg(test)]
mod tests;
mod wire;
mod write;

use std::collections::BTreeSet;
use std::io;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant, SystemTime};

use profiler_model::{Measure, Profile, Window};

pub use self::address::Address;
use self::client::Client;
pub(crate) use self::retention::Retention;
use self::write::Writer;
use super::{Batch, Grouping, MILLISECOND, Query, Store, StoreError, Totals};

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
        self.measures(&query).map(drop).map_err(io::Error::other)
    }

    fn measures(&self, query: &Query) -> Result<Vec<Measure>, StoreError> {
        let (samples, range) = (self.client.table("samples"), filter::range(query));
        let sql = format!(
            "SELECT mode, event, unit FROM {samples} WHERE {range} GROUP BY mode, event, unit"
        );
        let mut rows = self
            .client
            .select::<(String, String, String)>(query, &sql)?;
        rows.sort_unstable();
        let measures = rows.into_iter().map(|(mode, event, unit)| {
            let mode = mode.parse().map_err(io::Error::other)?;
            Ok(Measure {
                mode,
                event,
                unit,
                period: 0,
            })
        });
        measures.collect()
    }

    fn label_names(&self, query: &Query) -> Result<BTreeSet<String>, StoreError> {
        let matching = filter::samples(&self.client, query)?;
        let names = "arrayJoin(arrayConcat(process_names, own_names))";
        let names = filter::distinct(&self.client, query, names, &matching)?;
        query.hold(names.iter().map(|name| 96 + 2 * name.len()).sum())?;
        remarks::notes(&self.client, query, &matching)?;
        Ok(names.into_iter().collect())
    }

    fn profile(&self, query: &Query, all_labels: bool) -> Result<Profile, StoreError> {
        profile::read(&self.client, query, all_labels)
    }

    fn totals(&self, query: &Query, grouping: Grouping<'_>) -> Result<Totals, StoreError> {
        let mut matching = filter::samples(&self.client, query)?;
        if let Some(text) = grouping.function {
            matching += &format!(" AND {}", filter::with_function(&self.client, query, text));
        }
        // Old servers cannot group by a constant across shards, so these two only look variable.
        let group = grouping
            .label
            .map_or("substring(mode, 100)".into(), filter::label_value);
        let step = grouping
            .step
            .map_or(i64::MAX as u64, |step| (step / MILLISECOND).max(1));
        let start = query.range.start / MILLISECOND;
        let sql = format!(
            "SELECT {group} AS found, toUInt64(intDiv(time - {start}, {step})) AS step, {} \
             FROM {} FINAL WHERE {matching} GROUP BY found, step",
            filter::sum("amount"),
            self.client.table("samples"),
        );
        let rows = self.client.select::<(String, u64, u64)>(query, &sql)?;
        let (mut totals, mut bytes) = (Totals::default(), 2 * size_of_val(rows.as_slice()));
        for (value, step, amount) in rows {
            bytes += totals.add(&value, step, amount);
            query.check(bytes)?;
        }
        remarks::notes(&self.client, query, &matching)?;
        Ok(totals)
    }
}
