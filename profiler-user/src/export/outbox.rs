//! The account of every sample between the profiler and the collector.

use std::hash::{BuildHasher, RandomState};
use std::sync::{Mutex, MutexGuard, PoisonError};

use profiler_model::Profile;
use profiler_proto::MAX_SEND_BYTES;
use prost::Message;
use prost::bytes::Bytes;
use tokio::sync::Notify;

use super::ExportStats;
use super::format::{self, Counts};
use super::ledger::{Ledger, Losses};
use super::spool::{Entry, Queue, Spool, Storage};

const SPOOL_FULL: &str = "spool full";
const SPOOL_DAMAGED: &str = "spool damaged";
const SPOOL_SLOW: &str = "spool fell behind";
const SPOOL_UNWRITTEN: &str = "spool not writable";
const REFUSED: &str = "refused by the collector";

#[derive(Default)]
struct State {
    queue: Queue,
    closed: bool,
    owed: Losses,
    /// Samples that have been handed over, and are not in the queue yet.
    expected: u64,
    stats: ExportStats,
}

impl State {
    /// The losses that the samples were to report outlive them.
    fn lose(&mut self, samples: u64, profile: Option<&Profile>, reason: &str) {
        self.stats.dropped = self.stats.dropped.saturating_add(samples);
        self.owed.add(profile, reason, samples);
    }
}

pub(super) struct Outbox {
    storage: Storage,
    agent_id: String,
    /// Held while a loss moves between a request and the ledger, and taken before `state`.
    moving: Mutex<()>,
    /// Never held during I/O.
    state: Mutex<State>,
    changed: Notify,
}

fn samples(profile: &Profile) -> u64 {
    profile.samples.iter().map(|sample| sample.count).sum()
}

/// Ids must differ across a whole fleet, so they come from the system's randomness and no seed.
fn random() -> u64 {
    RandomState::new().hash_one(0)
}

impl Outbox {
    pub fn new(
        Spool {
            storage,
            queue,
            owed,
        }: Spool,
    ) -> Self {
        Self {
            agent_id: format!("{:x}", storage.identity().unwrap_or_else(random)),
            storage,
            moving: Mutex::default(),
            state: Mutex::new(State {
                queue,
                owed,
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
        state.lose(samples, Some(&profile), SPOOL_SLOW);
    }

    fn moving(&self) -> MutexGuard<'_, ()> {
        self.moving.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn ledger(&self) -> Ledger {
        Ledger {
            owed: self.state().owed.clone(),
            ..Ledger::default()
        }
    }

    /// Encodes and spools a profile. If the spool overflows, its oldest requests go.
    pub fn add(&self, mut profile: Profile) {
        let mut moving = Some(self.moving());
        if profile.samples.is_empty() {
            // OTLP has no empty profiles.
            self.state().owed.add(Some(&profile), "", 0);
            self.storage.save(&self.ledger());
            return;
        }
        let handed = self.state().owed.hand_to(&mut profile);
        let mut handed = Some(handed).filter(|it| *it != Losses::default());
        let mut carried = Counts::of(&profile).carried;
        let first_id = u128::from(random()) << 64 | u128::from(random());
        // The first part has the losses.
        for part in profiler_proto::split(&profile, first_id, MAX_SEND_BYTES) {
            let (number, handed) = (self.storage.next_number(), handed.take());
            if let Some(handed) = handed.clone() {
                self.storage.save_or_forget(&Ledger {
                    handed: Some((number, handed)),
                    ..self.ledger()
                });
            }
            let counts = Counts {
                samples: part.samples,
                carried: std::mem::take(&mut carried),
            };
            let entry = self
                .storage
                .put(number, &part.request.encode_to_vec(), counts);
            if entry.is_err() {
                self.state().lose(counts.samples, None, SPOOL_DAMAGED);
                self.state().owed.add(None, SPOOL_DAMAGED, counts.carried);
            }
            // Before the request can be sent, and its file removed.
            if handed.is_some() {
                self.storage.save_or_forget(&self.ledger());
            }
            drop(moving.take());
            let mut state = self.state();
            state.expected -= part.samples;
            let evicted = entry.map(|entry| state.queue.push(entry));
            drop(state);
            self.changed.notify_one();
            for entry in evicted.unwrap_or_default() {
                let samples = entry.samples();
                tracing::warn!("dropped the oldest {samples} samples: the spool is full");
                self.discard(&entry, SPOOL_FULL);
            }
        }
    }

    fn discard(&self, entry: &Entry, reason: &str) {
        let request = self.storage.get(entry).ok();
        self.write_off(entry, request.as_deref(), reason);
    }

    /// Records the loss of an entry, and only then removes its file. Without `request`, that is damaged.
    fn write_off(&self, entry: &Entry, request: Option<&[u8]>, reason: &str) {
        let profile = request.and_then(format::profile);
        let (_moving, mut state) = (self.moving(), self.state());
        state.lose(entry.samples(), profile.as_ref(), reason);
        match entry.counts {
            None => state.owed.uncounted = true,
            Some(counts) if profile.is_none() => state.owed.add(None, reason, counts.carried),
            Some(_) => {}
        }
        drop(state);
        let ledger = Ledger {
            dropped: Some(entry.number),
            ..self.ledger()
        };
        let is_saved = self.storage.save(&ledger);
        match request {
            Some(_) => self.storage.remove(entry),
            None => self.storage.set_aside(entry),
        }
        if !is_saved {
            // On a full disk, there may be room now.
            self.storage.save(&ledger);
        }
    }

    /// At the end: records all that is owed, and as lost what is only in memory.
    pub fn record_losses(&self) {
        let (_moving, mut ledger) = (self.moving(), self.ledger());
        for entry in self.state().queue.iter().filter(|it| !it.is_on_disk()) {
            let counts = entry.counts.unwrap_or_default();
            ledger.owed.add(
                None,
                SPOOL_UNWRITTEN,
                counts.samples.saturating_add(counts.carried),
            );
        }
        self.storage.save(&ledger);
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
            self.state().queue.take_lent();
            self.write_off(&entry, None, SPOOL_DAMAGED);
        }
        request.ok().map(Bytes::from)
    }

    /// Removes the request that was lent, which the collector has taken or refused for good.
    pub fn settle(&self, taken: bool) {
        let mut state = self.state();
        let Some(entry) = state.queue.take_lent() else {
            return;
        };
        let sent = if taken { entry.samples() } else { 0 };
        state.stats.sent = state.stats.sent.saturating_add(sent);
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
        let held: u64 = held.map(Entry::samples).fold(0, u64::saturating_add);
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
