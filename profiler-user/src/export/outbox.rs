//! The account of every sample between the profiler and the collector.

use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasher, RandomState};
use std::sync::{Mutex, MutexGuard, PoisonError};

use profiler_model::{Mode, Profile};
use profiler_proto::{ExportRequest, MAX_SEND_BYTES};
use prost::Message;
use prost::bytes::Bytes;
use tokio::sync::Notify;

use super::ExportStats;
use super::spool::{Entry, Queue, Spool, Storage};

const SPOOL_FULL: &str = "spool full";
const SPOOL_DAMAGED: &str = "spool damaged";
const SPOOL_SLOW: &str = "spool fell behind";
const REFUSED: &str = "refused by the collector";

/// Losses are reported by a profile of the same mode and event or, with `None`, by any.
type Kind = Option<(Mode, String)>;
type Losses = BTreeMap<String, u64>;

#[derive(Default)]
struct State {
    queue: Queue,
    closed: bool,
    unreported: HashMap<Kind, Losses>,
    /// Samples that have been handed over, and are not in the queue yet.
    expected: u64,
    stats: ExportStats,
}

impl State {
    fn report_later(&mut self, kind: Kind, lost: impl IntoIterator<Item = (String, u64)>) {
        let unreported = self.unreported.entry(kind).or_default();
        for (reason, count) in lost {
            let total = unreported.entry(reason).or_default();
            *total = total.saturating_add(count);
        }
    }

    /// The losses that the samples were to report outlive them.
    fn lose(&mut self, samples: u64, profile: Option<Profile>, reason: &str) {
        self.stats.dropped = self.stats.dropped.saturating_add(samples);
        let kind = profile.as_ref().and_then(kind);
        let carried = profile.into_iter().flat_map(|profile| profile.lost);
        self.report_later(kind, carried.chain([(reason.into(), samples)]));
    }
}

pub(super) struct Outbox {
    storage: Storage,
    agent_id: String,
    /// Never held during I/O.
    state: Mutex<State>,
    changed: Notify,
}

fn kind(profile: &Profile) -> Kind {
    Some((profile.measure.mode, profile.measure.event.clone()))
}

fn samples(profile: &Profile) -> u64 {
    profile.samples.iter().map(|sample| sample.count).sum()
}

/// Ids must differ across a whole fleet, so they come from the system's randomness and no seed.
fn random() -> u64 {
    RandomState::new().hash_one(0)
}

impl Outbox {
    pub fn new(Spool { storage, queue }: Spool) -> Self {
        Self {
            agent_id: format!("{:x}", storage.identity().unwrap_or_else(random)),
            storage,
            state: Mutex::new(State {
                queue,
                ..State::default()
            }),
            changed: Notify::new(),
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Tells apart the agents of one host.
    pub fn agent_id(&self) -> &str {
        &self.agent_id
    }

    /// Counts a profile that is on its way to [`Self::add`] or [`Self::refuse`].
    pub fn expect(&self, profile: &Profile) {
        let samples = samples(profile);
        self.state().expected += samples;
    }

    /// Drops a profile that there was no room for.
    pub fn refuse(&self, profile: Profile) {
        let samples = samples(&profile);
        tracing::warn!("dropped {samples} samples: profiles arrive faster than they are spooled");
        let mut state = self.state();
        state.expected -= samples;
        state.lose(samples, Some(profile), SPOOL_SLOW);
    }

    /// Encodes and spools a profile. If the spool overflows, its oldest requests go.
    pub fn add(&self, mut profile: Profile) {
        if profile.samples.is_empty() {
            // OTLP has no empty profiles.
            return self.state().report_later(kind(&profile), profile.lost);
        }
        for kind in [kind(&profile), None] {
            for (reason, count) in self.state().unreported.remove(&kind).unwrap_or_default() {
                profile.add_lost(&reason, count);
            }
        }
        let first_id = u128::from(random()) << 64 | u128::from(random());
        for part in profiler_proto::split(&profile, first_id, MAX_SEND_BYTES) {
            let entry = self
                .storage
                .put(&part.request.encode_to_vec(), part.samples);
            let mut state = self.state();
            state.expected -= part.samples;
            let Ok(entry) = entry else {
                state.lose(part.samples, None, SPOOL_DAMAGED);
                continue;
            };
            let evicted = state.queue.push(entry);
            drop(state);
            self.changed.notify_one();
            for entry in evicted {
                tracing::warn!(
                    "dropped the oldest {} samples: the spool is full",
                    entry.samples
                );
                self.discard(&entry, SPOOL_FULL);
            }
        }
    }

    fn discard(&self, entry: &Entry, reason: &str) {
        let request = self.storage.get(entry).ok();
        let request = request.and_then(|bytes| ExportRequest::decode(&*bytes).ok());
        let profile = request.and_then(|it| profiler_proto::decode_trusted(&it).ok()?.pop());
        self.storage.remove(entry);
        self.state().lose(entry.samples, profile, reason);
    }

    /// Says that nothing more will be added.
    pub fn close(&self) {
        self.state().closed = true;
        self.changed.notify_one();
    }

    /// Waits for a request. False means closed and empty.
    pub async fn wait(&self) -> bool {
        loop {
            {
                let state = self.state();
                let has_request = state.queue.iter().next().is_some();
                if has_request || state.closed {
                    return has_request;
                }
            }
            self.changed.notified().await;
        }
    }

    /// Reads the oldest request, which stays until [`Self::settle`]. One that cannot be read is dropped.
    pub fn lend(&self) -> Option<Bytes> {
        let entry = self.state().queue.lend()?;
        let request = self.storage.get(&entry);
        if request.is_err() {
            let mut state = self.state();
            state.queue.take_lent();
            state.lose(entry.samples, None, SPOOL_DAMAGED);
        }
        request.ok().map(Bytes::from)
    }

    /// Removes the request that was lent, which the collector has taken or refused for good.
    pub fn settle(&self, taken: bool) {
        let mut state = self.state();
        let Some(entry) = state.queue.take_lent() else {
            return;
        };
        state.stats.sent += if taken { entry.samples } else { 0 };
        drop(state);
        if taken {
            self.storage.remove(&entry);
        } else {
            self.discard(&entry, REFUSED);
        }
    }

    pub fn set_connected(&self, is_connected: bool) {
        let stats = &mut self.state().stats;
        stats.is_connected = is_connected;
        stats.retries += u64::from(!is_connected);
    }

    pub fn stats(&self) -> ExportStats {
        let state = self.state();
        ExportStats {
            spooled: state.queue.samples,
            spool_bytes: state.queue.bytes,
            ..state.stats
        }
    }

    /// What waits behind the request that is being sent.
    pub fn backlog_bytes(&self) -> u64 {
        let queue = &self.state().queue;
        queue.bytes - queue.lent.as_ref().map_or(0, |entry| entry.bytes)
    }

    /// The final account: whatever is neither sent nor on disk by now is dropped.
    pub fn abandon(&self) -> ExportStats {
        let stats = self.stats();
        let state = self.state();
        let held = state.queue.iter().filter(|entry| !entry.is_on_disk());
        let held: u64 = held.map(|entry| entry.samples).sum();
        let unsent = held + state.expected;
        if unsent > 0 {
            tracing::warn!(
                "dropped {unsent} samples that the collector had not acknowledged: a --state-dir keeps them"
            );
        }
        ExportStats {
            dropped: stats.dropped + unsent,
            spooled: stats.spooled - held,
            ..stats
        }
    }
}
