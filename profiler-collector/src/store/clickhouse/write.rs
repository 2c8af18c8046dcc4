//! Writes the rows of many requests at once, since each insert makes a part that has to be merged.
//!
//! One thread writes all that has been queued, and what comes meanwhile goes with the next round.

use std::collections::{HashMap, HashSet, VecDeque};
use std::io;
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use profiler_model::{Profile, Sample};
use profiler_proto::Origin;
use rustc_hash::FxHashSet;
use tokio::sync::oneshot;
use xxhash_rust::xxh3::xxh3_64;

use super::client::Client;
use super::known::Known;
use super::rows::{Builder, DICTIONARIES, Ids, MAX_DAYS, Rows};
use super::tables::{AGENTS, PROFILES, SAMPLES};
use super::wire::{Put, is_in};
use super::{day, now, roll_up};
use crate::budget::Shares;
use crate::connections::lock;
use crate::store::batch::OnStored;
use crate::store::{Batch, Receipt, Settings, StoreError, WRITE_TIMEOUT};

/// Rounds are this far apart, once a burst of them has used up the credit, unless the queue fills.
const ROUND: Duration = Duration::from_millis(250);
const CREDIT: Duration = Duration::from_secs(30);
/// How long an agent's state may wait.
const AGENTS_ROUND: Duration = Duration::from_secs(2);
const IDS_PER_QUERY: usize = 10_000;

struct Request {
    rows: Rows,
    /// What `on_stored` is given. There is an origin for each of the rows' profiles.
    profiles: Vec<Profile>,
    origins: Vec<Origin>,
    on_stored: OnStored,
    deadline: Instant,
    bytes: usize,
    receipt: oneshot::Sender<io::Result<()>>,
}

#[derive(Default)]
struct Queue {
    requests: VecDeque<Request>,
    /// Of these, and of those that are being written.
    bytes: usize,
    /// The latest row of each.
    agents: HashMap<u64, Vec<u8>>,
    agent_bytes: usize,
    is_closed: bool,
}

pub(super) struct Writer {
    pub known: Mutex<Known>,
    queue: Mutex<Queue>,
    changed: Condvar,
    /// What is being written is copied, so this is half of the memory for it.
    max_bytes: usize,
    max_agent_bytes: usize,
    roll_up_after: Duration,
}

impl Writer {
    /// It has the shares of the embedded store.
    pub fn new(settings: &Settings, shares: &Shares) -> Self {
        Self {
            known: Known::new(settings.max_series, shares.compaction).into(),
            queue: Mutex::default(),
            changed: Condvar::new(),
            max_bytes: (shares.heads + shares.flush) / 2,
            max_agent_bytes: shares.cache / 2,
            roll_up_after: settings.roll_up_after,
        }
    }

    /// Waits only for room in the queue.
    pub fn submit(&self, batch: Batch) -> Result<Receipt, StoreError> {
        let (profiles, origins) = (batch.profiles, batch.origins);
        drop((batch.request, batch.encoded));
        let mut builder = Builder {
            known: &self.known,
            room: batch.room,
            arrival: roll_up::arrival(now(), self.roll_up_after),
            rows: Rows::default(),
        };
        let mut ids: Vec<_> = profiles.iter().map(|_| Ids::default()).collect();
        for origin in &origins {
            builder.add(&profiles[origin.profile], origin, &mut ids[origin.profile])?;
        }
        let size = |it: &Profile| it.tables.footprint() + it.samples.len() * size_of::<Sample>();
        let bytes = builder.rows.bytes + profiles.iter().map(size).sum::<usize>() / 2;
        let is_full = |queue: &mut Queue| queue.bytes > 0 && queue.bytes + bytes > self.max_bytes;
        let time = batch.deadline.saturating_duration_since(Instant::now());
        let waited = self
            .changed
            .wait_timeout_while(lock(&self.queue), time, is_full);
        let (mut queue, waited) = waited.unwrap_or_else(PoisonError::into_inner);
        if waited.timed_out() {
            return Err(io::Error::other("ClickHouse is behind with other requests").into());
        }
        let (sender, receipt) = oneshot::channel();
        queue.bytes += bytes;
        queue.requests.push_back(Request {
            rows: builder.rows,
            profiles,
            origins,
            on_stored: batch.on_stored,
            deadline: batch.deadline,
            bytes,
            receipt: sender,
        });
        self.changed.notify_all();
        Ok(receipt)
    }

    pub fn share_agent(&self, key: &str, state: &str) {
        let (id, now, mut row) = (xxh3_64(key.as_bytes()), now(), Vec::new());
        (day(now), id, now, state).put(&mut row);
        let mut queue = lock(&self.queue);
        if queue.agent_bytes < self.max_agent_bytes {
            queue.agent_bytes += 64 + row.len();
            queue.agents.insert(id, row);
        }
    }

    pub fn close(&self) {
        lock(&self.queue).is_closed = true;
        self.changed.notify_all();
    }

    /// Writes until it is closed.
    pub fn run(&self, client: &Client) {
        let (mut due, mut agents_due) = (Instant::now(), Instant::now());
        loop {
            let wait = |queue, time, is_idle: &dyn Fn(&Queue) -> bool| {
                let is_idle = |queue: &mut Queue| !queue.is_closed && is_idle(queue);
                let waited = self.changed.wait_timeout_while(queue, time, is_idle);
                waited.unwrap_or_else(PoisonError::into_inner).0
            };
            let queue = wait(lock(&self.queue), AGENTS_ROUND, &|it| {
                it.requests.is_empty()
            });
            let early = due.saturating_duration_since(Instant::now() + CREDIT);
            let mut queue = wait(queue, early, &|it| it.bytes < self.max_bytes / 2);
            if queue.is_closed {
                return;
            }
            let mut days = FxHashSet::<u32>::default();
            let fit = queue.requests.iter().take_while(|it| {
                days.extend(&it.rows.days);
                // Each day may have two times of arrival.
                days.len() <= MAX_DAYS / 2
            });
            let count = fit.count().max(1).min(queue.requests.len());
            let (requests, mut agents) =
                (Vec::from_iter(queue.requests.drain(..count)), Vec::new());
            if Instant::now() >= agents_due {
                (queue.agent_bytes, agents_due) = (0, Instant::now() + AGENTS_ROUND);
                agents.extend(queue.agents.drain().flat_map(|it| it.1));
            }
            drop(queue);
            if !requests.is_empty() {
                due = (due.max(Instant::now()) + ROUND).min(Instant::now() + CREDIT + ROUND);
                self.round(client, requests);
            }
            if let Err(error) =
                client.write(0, &[(AGENTS, &agents)], Instant::now() + WRITE_TIMEOUT)
            {
                tracing::debug!("cannot share the agents' reports: {error}");
            }
        }
    }

    fn round(&self, client: &Client, mut requests: Vec<Request>) {
        let bytes: usize = requests.iter().map(|it| it.bytes).sum();
        // One that has waited too long would only cut short the time of the rest.
        let now = Instant::now();
        for late in requests.extract_if(.., |it| it.deadline <= now) {
            let _ = late.receipt.send(Err(io::Error::other(
                "ClickHouse is behind with other requests",
            )));
        }
        let outcome = write(client, &mut requests).map_err(super::client::into_io);
        for request in requests {
            if outcome.is_ok() {
                (request.on_stored)(&request.profiles, Some(&request.origins));
                // Retention may remove an earlier day at any time.
                lock(&self.known).add_written(
                    request
                        .rows
                        .defined
                        .into_iter()
                        .filter(|it| it.0 == day(super::now())),
                );
            }
            let outcome = outcome.as_ref().copied();
            let _ = request
                .receipt
                .send(outcome.map_err(|it| io::Error::other(it.to_string())));
        }
        lock(&self.queue).bytes -= bytes;
        self.changed.notify_all();
    }
}

/// Leaves each request with the origins that were not stored before.
fn write(client: &Client, requests: &mut [Request]) -> Result<(), StoreError> {
    let Some(deadline) = requests.iter().map(|it| it.deadline).min() else {
        return Ok(());
    };
    let keys = requests
        .iter()
        .flat_map(|it| &it.rows.profiles)
        .map(|it| it.key);
    let mut stored = stored(client, &Vec::from_iter(keys), deadline)?;
    let lanes = client.cluster.lanes();
    let (mut samples, mut ends) = (vec![Vec::new(); lanes], vec![Vec::new(); lanes]);
    let mut dictionaries = DICTIONARIES.map(|_| Vec::new());
    for request in requests {
        for (all, own) in dictionaries.iter_mut().zip(&mut request.rows.dictionaries) {
            all.extend(std::mem::take(own));
        }
        let mut profiles = std::mem::take(&mut request.rows.profiles).into_iter();
        request.origins.retain(|_| {
            let new = profiles.next().filter(|it| stored.insert(it.key));
            new.is_some_and(|profile| {
                let lane = xxh3_64(&profile.key.1.to_le_bytes()) as usize % lanes;
                samples[lane].extend(profile.samples);
                ends[lane].extend(profile.own);
                true
            })
        });
    }
    // A sample never comes before what it refers to, nor a profile's row, which ends its retries,
    // before its samples.
    let dictionaries = DICTIONARIES
        .into_iter()
        .zip(dictionaries.iter().map(Vec::as_slice));
    client.write(
        fastrand::usize(..lanes),
        &Vec::from_iter(dictionaries),
        deadline,
    )?;
    for (table, rows) in [(SAMPLES, samples), (PROFILES, ends)] {
        for (lane, rows) in rows.iter().enumerate() {
            client.write(lane, &[(table, rows)], deadline)?;
        }
    }
    Ok(())
}

/// Those of `keys` whose profiles are stored whole.
fn stored(
    client: &Client,
    keys: &[(u64, u64)],
    deadline: Instant,
) -> Result<HashSet<(u64, u64)>, StoreError> {
    let mut found = HashSet::new();
    for keys in keys.chunks(IDS_PER_QUERY) {
        let list = |column, field: fn(&(u64, u64)) -> u64| {
            is_in(
                column,
                FxHashSet::from_iter(keys.iter().map(field))
                    .iter()
                    .map(u64::to_string),
            )
        };
        let (ends, ids) = (list("end_ns", |it| it.0), list("profile", |it| it.1));
        let sql = format!(
            "SELECT end_ns, profile FROM {} WHERE {ends} AND {ids}",
            client.table(PROFILES)
        );
        found.extend(
            client.on_any(|server| Ok(client.ask_by::<(u64, u64)>(server, &sql, deadline)?))?,
        );
    }
    Ok(found)
}
