//! Which samples to read, and the time and memory that reading them may take.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use profiler_model::{Matcher, Selector, Window, label};

use super::{Metric, StoreError};

const MAX_NOTES: usize = 100;
/// Of all notes together. Those of the collector itself are short, and come in any case.
const MAX_NOTE_BYTES: usize = 256 << 10;
/// One match cannot be interrupted, so it is kept to a fraction of a second.
const MAX_MATCH_STEPS: usize = 1 << 25;
/// A query that has this much left goes on, however large the data beside it.
const AMPLE_BYTES: usize = 48 << 20;
/// With less, a merged answer would show next to nothing.
const MIN_MERGING_BYTES: usize = 1 << 20;

/// What all reads for one answer share.
#[derive(Default)]
pub(crate) struct Meter {
    abandoned: AtomicBool,
    /// Memory that earlier reads have left in use.
    held: AtomicUsize,
    notes: Mutex<Vec<String>>,
}

impl Meter {
    /// Says that nobody waits for the answer any more.
    pub fn abandon(&self) {
        self.abandoned.store(true, Relaxed);
    }

    pub fn is_abandoned(&self) -> bool {
        self.abandoned.load(Relaxed)
    }

    pub fn notes(&self) -> Vec<String> {
        self.notes
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .clone()
    }
}

#[derive(Clone)]
pub(crate) struct Query {
    pub selector: Selector,
    pub range: Window,
    pub metric: Metric,
    pub deadline: Instant,
    /// The most memory that sums and the answer may take.
    pub max_bytes: usize,
    /// The memory that its worker has left, for those and for the stored data that is being read.
    pub room: usize,
    /// What a caller further up has in use of both.
    pub in_use: usize,
    /// A profile that is too large may have its smallest parts merged.
    pub may_merge: bool,
    /// The labels that a profile keeps, besides the process's names.
    pub kept: &'static [&'static str],
    pub meter: Arc<Meter>,
}

impl Query {
    /// For all CPU time in `range`, with no limit on memory.
    pub fn new(range: Window, deadline: Instant) -> Self {
        Self {
            selector: Selector::default(),
            range,
            metric: Metric::cpu_time(),
            deadline,
            max_bytes: usize::MAX,
            room: usize::MAX,
            in_use: 0,
            may_merge: false,
            kept: &[],
            meter: Arc::default(),
        }
    }

    /// The labels of a profile that does not have them all.
    pub fn kept_labels(&self) -> Vec<&'static str> {
        [
            &[label::PROCESS_NAME, label::PROCESS_EXECUTABLE_NAME],
            self.kept,
        ]
        .concat()
    }

    /// Runs `work`, and then takes back what it was charged for holding.
    pub fn scoped<T>(&self, work: impl FnOnce() -> T) -> T {
        let held = self.meter.held.load(Relaxed);
        let outcome = work();
        self.meter.held.store(held, Relaxed);
        outcome
    }

    /// The bytes that would pass [`Self::check`].
    pub fn left(&self) -> usize {
        let held = self.meter.held.load(Relaxed);
        self.max_bytes
            .min(self.room)
            .saturating_sub(held + self.in_use)
    }

    pub fn can_merge(&self) -> bool {
        self.may_merge && self.left() >= MIN_MERGING_BYTES
    }

    /// Fails once time is up or the client has left, or if `bytes` more would be too many.
    pub fn check(&self, bytes: usize) -> Result<(), StoreError> {
        if Instant::now() >= self.deadline || self.meter.is_abandoned() {
            Err(Self::out_of_time())
        } else if bytes <= self.left() {
            Ok(())
        } else if self.room < self.max_bytes {
            Err(StoreError::NoRoom)
        } else {
            let limit = self.max_bytes >> 10;
            Err(StoreError::Limit(format!("needs over {limit} KiB")))
        }
    }

    pub fn out_of_time() -> StoreError {
        StoreError::Limit("ran out of time".into())
    }

    /// Charges for `bytes` until the answer is made.
    pub fn hold(&self, bytes: usize) -> Result<(), StoreError> {
        self.check(bytes)?;
        self.meter.held.fetch_add(bytes, Relaxed);
        Ok(())
    }

    /// The same query, while `bytes` of its worker's memory go to something else.
    pub fn beside(&self, bytes: usize) -> Result<Self, StoreError> {
        let least = self.max_bytes.min(self.room / 4).min(AMPLE_BYTES);
        let room = self.room.checked_sub(bytes).filter(|&room| room >= least);
        Ok(Self {
            room: room.ok_or(StoreError::NoRoom)?,
            ..self.clone()
        })
    }

    /// The same query, while `bytes` of its own memory are in use.
    pub fn less(&self, bytes: usize) -> Result<Self, StoreError> {
        self.check(bytes)?;
        Ok(Self {
            in_use: self.in_use + bytes,
            ..self.clone()
        })
    }

    /// Tests one label's value, within the query's time.
    pub fn accepts(&self, matcher: &Matcher, value: &str) -> Result<bool, StoreError> {
        match matcher.steps(value) {
            0 => {}
            1..=MAX_MATCH_STEPS => self.check(0)?,
            _ => {
                return Err(StoreError::Limit(format!(
                    "has a pattern that is too costly for a value of {} bytes",
                    value.len()
                )));
            }
        }
        Ok(matcher.accepts(value))
    }

    /// Adds a note to the answer, unless it is there.
    pub fn note(&self, note: &str) {
        let mut notes = self
            .meter
            .notes
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        if !notes.iter().any(|known| known == note) {
            notes.push(note.into());
        }
    }

    /// Like [`Self::note`] for a sender's note, of which there may be any number.
    pub fn relay(&self, note: &str) {
        let notes = self
            .meter
            .notes
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        let bytes = note.len() + notes.iter().map(String::len).sum::<usize>();
        let fits = notes.len() < MAX_NOTES && bytes <= MAX_NOTE_BYTES;
        let is_known = notes.iter().any(|known| known == note);
        drop(notes);
        self.note(if fits || is_known {
            note
        } else {
            "Further notes are left out."
        });
    }
}
