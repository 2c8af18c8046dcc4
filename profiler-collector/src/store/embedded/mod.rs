//! The default store, which needs only a folder.
//!
//! A request is appended to the [`log`] and to its copy in memory, the [`head`]. A full head is
//! written as a [`segment`], and [`upkeep`] later merges, rolls up and deletes segments. At any
//! moment each sample is in exactly one head or segment of [`State`].

mod folder;
mod head;
mod ids;
mod log;
mod part;
mod plan;
mod read;
mod recover;
mod scan;
mod segment;
mod series;
#[cfg(test)]
mod tests;
mod upkeep;

use std::collections::{BTreeSet, VecDeque};
use std::io;
use std::path::Path;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, SystemTime};

use profiler_model::{Measure, Profile, Window};

use self::folder::Folder;
use self::head::Head;
use self::ids::{RecentIds, Run};
use self::log::Log;
use self::part::Part;
use self::segment::{Cache, Segment};
use super::{Batch, Grouping, Query, Store, StoreError, Totals};
use crate::time::unix_nanos;

/// Full heads that may wait for their flush before writers have to.
const MAX_FULL_HEADS: usize = 2;
/// How long a writer waits for a flush before it is told to retry.
const PATIENCE: Duration = Duration::from_secs(5);
/// A head is also full when its memory is this many times [`Settings::flush_size`].
const MEMORY_PER_LOG_BYTE: u64 = 4;
const DAY: Duration = Duration::from_secs(24 * 3600);

/// How the embedded store keeps its data. An age counts from when the data arrived.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Settings {
    /// Segments are deleted at this age.
    pub retention: Duration,
    /// The oldest segments are deleted while all take more bytes than this.
    pub retention_size: u64,
    /// At this age, samples are summed by the minute.
    pub roll_up_after: Duration,
    /// The log becomes a segment at this many bytes.
    pub flush_size: u64,
    /// The log becomes a segment at this age.
    pub flush_interval: Duration,
    /// The label sets that a service on one host may add to one log before it loses detail.
    pub max_series: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            retention: 30 * DAY,
            retention_size: 10 << 30,
            roll_up_after: DAY,
            flush_size: 16 << 20,
            flush_interval: Duration::from_secs(600),
            max_series: 2000,
        }
    }
}

pub(crate) struct EmbeddedStore {
    shared: Arc<Shared>,
    jobs: Vec<JoinHandle<()>>,
}

/// Whoever needs both locks takes `writer` first. `state` is never held while a table is read or written.
struct Shared {
    folder: Folder,
    settings: Settings,
    cache: Arc<Cache>,
    writer: Mutex<Writer>,
    state: Mutex<State>,
    changed: Condvar,
}

struct Writer {
    log: Log,
    recent: RecentIds,
}

struct State {
    head: Head,
    /// Oldest first, as are the segments.
    full: VecDeque<Head>,
    segments: Vec<Arc<Segment>>,
    /// Counts calls of [`Shared::change`], so that a job cannot miss one.
    changes: u64,
    closing: bool,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn now() -> u64 {
    unix_nanos(SystemTime::now())
}

impl EmbeddedStore {
    pub fn open(data_dir: &Path, settings: Settings) -> io::Result<Self> {
        let shared = Arc::new(recover::open(data_dir, settings)?);
        let mut store = Self {
            shared,
            jobs: Vec::new(),
        };
        for (name, job) in [
            ("flush", Shared::flush as upkeep::Job),
            ("compaction", Shared::tidy),
        ] {
            let shared = store.shared.clone();
            let thread = thread::Builder::new().name(name.into());
            store
                .jobs
                .push(thread.spawn(move || shared.keep_up(name, job))?);
        }
        Ok(store)
    }

    /// Runs `read` on the parts of this moment. If it meets damage, it starts again without that segment.
    fn read<T>(
        &self,
        read: impl Fn(&[&dyn Part]) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        loop {
            let state = lock(&self.shared.state);
            let segments = state.segments.clone();
            let heads = Vec::from_iter(state.full.iter().chain([&state.head]).cloned());
            drop(state);
            let on_disk = segments.iter().map(|segment| &**segment as &dyn Part);
            let parts = Vec::from_iter(on_disk.chain(heads.iter().map(|head| head as &dyn Part)));
            match read(&parts) {
                Err(_) if self.shared.set_aside_damaged(&segments) => {}
                answer => return answer,
            }
        }
    }
}

impl Drop for EmbeddedStore {
    fn drop(&mut self) {
        self.shared.change(|state| state.closing = true);
        for job in self.jobs.drain(..) {
            let _ = job.join();
        }
    }
}

impl Shared {
    /// Changes the state, and wakes whoever waits for that.
    fn change(&self, change: impl FnOnce(&mut State)) {
        let mut state = lock(&self.state);
        change(&mut state);
        state.changes += 1;
        self.changed.notify_all();
    }

    /// Starts a new log and head if these are full or old. Returns whether it did.
    fn rotate_if_due(&self, writer: &mut Writer) -> io::Result<bool> {
        let Settings {
            flush_size,
            flush_interval,
            max_series,
            ..
        } = self.settings;
        let state = lock(&self.state);
        let age = Duration::from_nanos(now().saturating_sub(state.head.extent().received.start));
        let size = writer
            .log
            .length
            .max(state.head.bytes() as u64 / MEMORY_PER_LOG_BYTE);
        if state.head.is_empty() || (size < flush_size && age < flush_interval) {
            return Ok(false);
        }
        drop(state);
        writer.log = Log::create(&self.folder, writer.log.number + 1)?;
        self.change(|state| {
            let full = std::mem::replace(&mut state.head, Head::new(writer.log.number, max_series));
            state.full.push_back(full);
        });
        Ok(true)
    }

    /// Keeps memory bounded when flushes are slow or fail.
    fn wait_for_room(&self) -> io::Result<()> {
        let crowded = |state: &mut State| state.full.len() >= MAX_FULL_HEADS;
        let waited = self
            .changed
            .wait_timeout_while(lock(&self.state), PATIENCE, crowded);
        if waited.unwrap_or_else(PoisonError::into_inner).1.timed_out() {
            return Err(io::Error::other(
                "segments are not being written fast enough; the disk may be full or slow",
            ));
        }
        Ok(())
    }
}

impl Store for EmbeddedStore {
    fn append(&self, batch: Batch) -> Result<(), StoreError> {
        let shared = &*self.shared;
        let encode = |batch: &Batch| {
            let windows = batch.profiles.iter().map(|profile| profile.window);
            log::encode(
                &batch.request,
                windows.fold(Window::default(), Window::union),
            )
        };
        // Compressed before taking the lock, in the expectation that this is no retry.
        let (mut record, ids) = (encode(&batch)?, batch.ids().count());
        shared.wait_for_room()?;
        let mut writer = lock(&shared.writer);
        let batch = batch.without(|id| writer.recent.contains(id))?;
        if batch.profiles.is_empty() {
            return Ok(());
        } else if batch.ids().count() < ids {
            record = encode(&batch)?;
        }
        shared.rotate_if_due(&mut writer)?;
        writer.log.append(&shared.folder, &record)?;
        writer.recent.extend(&Run::of(batch.ids()));
        shared.change(|state| state.head.add(&batch, now()));
        Ok(())
    }

    fn measures(&self, query: &Query) -> Result<Vec<Measure>, StoreError> {
        self.read(|parts| read::measures(parts, query))
    }

    fn label_names(&self, query: &Query) -> Result<BTreeSet<String>, StoreError> {
        self.read(|parts| read::label_names(parts, query))
    }

    fn profile(&self, query: &Query, all_labels: bool) -> Result<Profile, StoreError> {
        let mut profile = self.read(|parts| read::profile(parts, query, all_labels))?;
        profile
            .notes
            .splice(..0, self.shared.folder.damage_notes(query.range));
        Ok(profile)
    }

    fn totals(&self, query: &Query, grouping: Grouping<'_>) -> Result<Totals, StoreError> {
        let totals = self.read(|parts| read::totals(parts, query, grouping))?;
        let notes = self.shared.folder.damage_notes(query.range);
        Ok(Totals { notes, ..totals })
    }
}
