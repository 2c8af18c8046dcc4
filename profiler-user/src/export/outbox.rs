//! The bounded queue of encoded requests, and the account of every sample that entered it.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::hash::{BuildHasher, RandomState};
use std::sync::{Mutex, MutexGuard, PoisonError};

use profiler_model::{Mode, Profile};
use profiler_proto::MAX_SEND_BYTES;
use prost::Message;
use tokio::sync::Notify;

use super::ExportStats;

const QUEUE_FULL: &str = "export queue full";

/// Losses are reported by a profile of the same mode and event.
type Kind = (Mode, String);
type Losses = BTreeMap<String, u64>;

/// One request. Its bytes, and so its `profile_id`s, are the same on every attempt.
pub(super) struct Batch {
    pub bytes: Vec<u8>,
    kind: Kind,
    samples: u64,
    /// The losses that it reports, which outlive it if it is dropped.
    lost: Losses,
}

#[derive(Default)]
struct State {
    queue: VecDeque<Batch>,
    bytes: usize,
    closed: bool,
    unreported: HashMap<Kind, Losses>,
    /// All samples ever handed over.
    expected: u64,
    stats: ExportStats,
}

impl State {
    fn drop_batch(&mut self, batch: Batch, reason: &str) {
        self.stats.dropped += batch.samples;
        self.report_later(
            batch.kind,
            batch
                .lost
                .into_iter()
                .chain([(reason.into(), batch.samples)]),
        );
    }

    fn report_later(&mut self, kind: Kind, lost: impl IntoIterator<Item = (String, u64)>) {
        let unreported = self.unreported.entry(kind).or_default();
        for (reason, count) in lost {
            *unreported.entry(reason).or_default() += count;
        }
    }
}

pub(super) struct Outbox {
    max_bytes: usize,
    state: Mutex<State>,
    changed: Notify,
}

fn kind(profile: &Profile) -> Kind {
    (profile.measure.mode, profile.measure.event.clone())
}

fn samples(profile: &Profile) -> u64 {
    profile.samples.iter().map(|sample| sample.count).sum()
}

/// Ids must differ across a whole fleet, so they come from the system's randomness and no seed.
fn random_id() -> u128 {
    let half = || u128::from(RandomState::new().hash_one(0));
    half() << 64 | half()
}

impl Outbox {
    pub fn new(max_bytes: usize) -> Self {
        Self {
            max_bytes,
            state: Mutex::default(),
            changed: Notify::new(),
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Counts a profile that is on its way to [`Self::add`] or [`Self::refuse`].
    pub fn expect(&self, profile: &Profile) {
        let samples = samples(profile);
        self.state().expected += samples;
    }

    /// Drops a profile that there was no room for.
    pub fn refuse(&self, profile: Profile) {
        let (kind, samples) = (kind(&profile), samples(&profile));
        tracing::warn!("dropped {samples} samples: profiles arrive faster than they are encoded");
        self.dropped(
            Batch {
                bytes: Vec::new(),
                kind,
                samples,
                lost: profile.lost,
            },
            QUEUE_FULL,
        );
    }

    /// Encodes and queues a profile. If the queue overflows, its oldest requests go.
    pub fn add(&self, mut profile: Profile) {
        let kind = kind(&profile);
        if profile.samples.is_empty() {
            // OTLP has no empty profiles.
            return self.state().report_later(kind, profile.lost);
        }
        let earlier = self.state().unreported.remove(&kind).unwrap_or_default();
        earlier
            .iter()
            .for_each(|(reason, &count)| profile.add_lost(reason, count));

        let mut dropped = 0;
        for part in profiler_proto::split(&profile, random_id(), MAX_SEND_BYTES) {
            let bytes = part.request.encode_to_vec();
            let lost = std::mem::take(&mut profile.lost);
            let mut state = self.state();
            while state.bytes + bytes.len() > self.max_bytes
                && let Some(oldest) = state.queue.pop_front()
            {
                dropped += oldest.samples;
                state.bytes -= oldest.bytes.len();
                state.drop_batch(oldest, QUEUE_FULL);
            }
            state.bytes += bytes.len();
            state.queue.push_back(Batch {
                bytes,
                kind: kind.clone(),
                samples: part.samples,
                lost,
            });
            self.changed.notify_one();
        }
        if dropped > 0 {
            tracing::warn!(
                "dropped the oldest {dropped} samples: the queue for the collector is full"
            );
        }
    }

    /// Says that nothing more will be added.
    pub fn close(&self) {
        self.state().closed = true;
        self.changed.notify_one();
    }

    /// Waits for the oldest request. `None` means closed and empty.
    pub async fn next(&self) -> Option<Batch> {
        loop {
            {
                let mut state = self.state();
                if let Some(batch) = state.queue.pop_front() {
                    state.bytes -= batch.bytes.len();
                    return Some(batch);
                } else if state.closed {
                    return None;
                }
            }
            self.changed.notified().await;
        }
    }

    pub fn sent(&self, batch: Batch) {
        self.state().stats.sent += batch.samples;
    }

    pub fn dropped(&self, batch: Batch, reason: &str) {
        self.state().drop_batch(batch, reason);
    }

    pub fn retried(&self) {
        self.state().stats.retries += 1;
    }

    pub fn stats(&self) -> ExportStats {
        self.state().stats
    }

    /// The final account: whatever is not sent by now is dropped.
    pub fn abandon(&self) -> ExportStats {
        let state = self.state();
        let unsent = state.expected - state.stats.sent - state.stats.dropped;
        if unsent > 0 {
            tracing::warn!(
                "dropped {unsent} samples: the collector had not acknowledged them by shutdown"
            );
        }
        ExportStats {
            dropped: state.stats.dropped + unsent,
            ..state.stats
        }
    }
}
