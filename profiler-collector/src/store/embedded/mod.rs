//! The default store, which needs only a folder.
//!
//! A request is appended to the [`log`] and to its copy in memory, the [`head`]. A full head is
//! written as a [`segment`], and [`upkeep`] later merges, rolls up and deletes segments. At any
//! moment each sample is in exactly one head or segment of [`State`].

mod dense;
mod folder;
mod head;
mod ids;
mod log;
mod part;
mod plan;
mod read;
mod recover;
mod remarks;
mod scan;
mod segment;
mod series;
mod snapshots;
#[cfg(test)]
mod tests;
mod upkeep;
mod writer;

use std::collections::{BTreeSet, VecDeque};
use std::io;
use std::path::Path;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, SystemTime};

use profiler_model::{Kind, Profile, Window};

use self::folder::Folder;
use self::head::Head;
use self::log::Marks;
use self::part::{Part, overlap};
use self::read::Parts;
use self::segment::{Cache, Segment};
use self::writer::Writer;
use super::{Batch, Grouping, Metric, Query, Store, StoreError, Totals};
use crate::budget::Shares;
use crate::time::unix_nanos;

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
    marks: Marks,
    settings: Settings,
    shares: Shares,
    cache: Arc<Cache>,
    writer: Mutex<Writer>,
    state: Mutex<State>,
    changed: Condvar,
}

struct State {
    head: Head,
    /// Oldest first, as are the segments.
    full: VecDeque<Head>,
    segments: Vec<Arc<Segment>>,
    /// Counts calls of [`Shared::change`], so that a job cannot miss one.
    changes: u64,
    closing: bool,
    /// The last try at a flush did.
    flush_failed: bool,
}

impl State {
    fn heads(&self) -> impl Iterator<Item = &Head> {
        self.full.iter().chain([&self.head])
    }

    fn head_bytes(&self) -> usize {
        self.heads().map(Head::bytes).sum()
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn now() -> u64 {
    unix_nanos(SystemTime::now())
}

impl EmbeddedStore {
    pub fn open(data_dir: &Path, settings: Settings, shares: Shares) -> io::Result<Self> {
        let shared = Arc::new(recover::open(data_dir, settings, shares)?);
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
        query: &Query,
        read: impl Fn(Parts, &Query) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        let is_needed = |part: &dyn Part| {
            overlap(part.extent().samples, query.range)
                || overlap(part.extent().reports, query.range)
        };
        loop {
            let state = lock(&self.shared.state);
            let segments = Vec::from_iter(
                state
                    .segments
                    .iter()
                    .filter(|it| is_needed(&***it))
                    .cloned(),
            );
            let heads = Vec::from_iter(state.heads().filter(|&head| is_needed(head)).cloned());
            drop(state);
            // Ingest goes on with a copy of a head that a query holds, so the query pays for it.
            // The heads come first, and are gone before the segments are read one by one.
            let in_memory = heads.iter().map(Head::bytes).sum();
            let on_disk = segments.iter().map(|it| it.manifest.reading_bytes());
            let query = query.beside(match query.metric.kind {
                Kind::Sum => on_disk.fold(in_memory, usize::max),
                // Snapshots are counted first, while the heads wait.
                _ => in_memory + on_disk.max().unwrap_or(0),
            })?;
            let heads = heads
                .into_iter()
                .map(|head| Arc::new(head) as Arc<dyn Part>);
            let parts = heads.chain(segments.iter().map(|it| it.clone() as Arc<dyn Part>));
            // What is known already goes first, since only so many notes fit in headers.
            self.note_damage(&query)?;
            match read(parts.collect(), &query) {
                Err(_) if self.shared.set_aside_damaged(&segments) => {}
                answer => return answer,
            }
        }
    }

    fn note_damage(&self, query: &Query) -> io::Result<()> {
        let notes = self.shared.folder.damage_notes(query.range)?;
        notes.iter().for_each(|note| query.note(note));
        Ok(())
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
}

impl Store for EmbeddedStore {
    fn append(&self, batch: Batch) -> Result<(), StoreError> {
        self.shared.append(batch)
    }

    fn probe(&self) -> io::Result<()> {
        self.shared.probe()
    }

    fn span(&self, _: &Query) -> Result<Window, StoreError> {
        let state = lock(&self.shared.state);
        let extents =
            (state.heads().map(Part::extent)).chain(state.segments.iter().map(|it| it.extent()));
        Ok(extents.fold(Window::default(), |all, it| all.union(it.samples)))
    }

    fn metrics(&self, query: &Query) -> Result<Vec<Metric>, StoreError> {
        self.read(query, read::metrics)
    }

    fn candidates(&self, query: &Query) -> Result<Vec<Metric>, StoreError> {
        self.read(query, read::candidates)
    }

    fn label_names(&self, query: &Query) -> Result<BTreeSet<String>, StoreError> {
        self.read(query, read::label_names)
    }

    fn profile(&self, query: &Query, all_labels: bool) -> Result<Profile, StoreError> {
        let mut profile = self.read(query, |parts, query| {
            read::profile(parts, query, all_labels)
        })?;
        profile.notes = query.meter.notes();
        Ok(profile)
    }

    fn totals(&self, query: &Query, grouping: Grouping<'_>) -> Result<Totals, StoreError> {
        self.read(query, |parts, query| read::totals(parts, query, grouping))
    }
}
