//! One process's heap profile at one moment, with names, in the amounts that Go would give.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::frames::{Frame, Namer};
use super::program::Program;
use crate::binary::golang::{Bucket, Heap, HeapError, unsampled};
use crate::binary::source::Source;

/// Go keeps this many frames of a stack until 1.22, and 128 since.
const SHORTEST_LIMIT: usize = 32;
const GOROUTINE_ROOT: &str = "runtime.goexit";
/// What a row takes beside its frames, in frames.
const ROW_WEIGHT: usize = 12;

/// By a bucket's address, the sampled allocations that earlier profiles have covered.
pub(super) type Covered = FxHashMap<u64, u64>;

#[derive(Clone)]
pub(crate) struct Row {
    /// The innermost first. `None` if there was no room for it.
    pub stack: Option<Arc<[Arc<Frame>]>>,
    pub is_truncated: bool,
    bucket: Bucket,
    covered: u64,
}

/// Some sampled objects, and what they stand for.
pub(crate) struct Amount {
    pub samples: u64,
    pub objects: u64,
    pub bytes: u64,
}

pub(crate) struct Reading {
    pub program: Arc<Program>,
    /// The buckets that have objects in use, or new allocations.
    pub rows: Vec<Row>,
    rate: u64,
    /// In frames.
    pub(super) weight: usize,
}

impl Reading {
    /// Stacks are kept while the reading's weight is below `room`.
    pub(super) fn take(
        heap: &Heap<impl Source>,
        buckets: &[Bucket],
        covered: &Covered,
        (program, bias): (&Arc<Program>, u64),
        namer: &mut Namer,
        room: usize,
    ) -> Result<Self, HeapError> {
        let (mut rows, mut weight) = (Vec::new(), 0);
        // The oldest first: those are the busiest.
        for &bucket in buckets.iter().rev() {
            let covered = covered.get(&bucket.address).copied().unwrap_or(0);
            if !has_objects(&bucket) && bucket.published.allocated <= covered {
                continue;
            }
            let mut row = Row {
                stack: None,
                is_truncated: false,
                bucket,
                covered,
            };
            if weight < room && !namer.is_full() {
                let addresses = heap.stack(&bucket).ok_or(HeapError::Unreadable)?;
                let frames = (addresses.iter()).map(|at| namer.frame(at.wrapping_sub(bias)));
                let frames = frames.collect::<Option<Vec<_>>>();
                row.set_stack(&frames.ok_or(HeapError::Unreadable)?);
            }
            weight += row.weight();
            rows.push(row);
        }
        Ok(Self {
            program: program.clone(),
            rows,
            rate: heap.rate,
            weight,
        })
    }

    /// Notes that its allocations have been reported.
    pub(super) fn cover(&self, covered: &mut Covered) {
        for Row { bucket, .. } in &self.rows {
            let count = covered.entry(bucket.address).or_default();
            *count = bucket.published.allocated.max(*count);
        }
    }

    /// The same objects in use, once [`Self::cover`] has been called.
    pub(super) fn without_allocations(&self) -> Self {
        let rows = self.rows.iter().filter(|row| has_objects(&row.bucket));
        let rows = Vec::from_iter(rows.map(|row| Row {
            covered: u64::MAX,
            ..row.clone()
        }));
        Self {
            program: self.program.clone(),
            weight: rows.iter().map(Row::weight).sum(),
            rows,
            rate: self.rate,
        }
    }

    /// As Go reports it, which is as of the collection before last.
    pub fn in_use(&self, row: &Row) -> Amount {
        self.amount(row, row.bucket.published.in_use() as f64)
    }

    /// All that has not been freed, garbage too.
    pub fn not_freed(&self, row: &Row) -> Amount {
        self.amount(row, row.bucket.current.in_use() as f64)
    }

    pub fn likely_live(&self, row: &Row) -> Amount {
        self.amount(row, row.bucket.likely_live())
    }

    /// Since the last report. Totals are scaled before they are subtracted, so that the
    /// differences add up to Go's own figure.
    pub fn allocated(&self, row: &Row) -> Amount {
        let now = row.bucket.published.allocated;
        let [now, before] = [now, row.covered.min(now)].map(|it| self.amount(row, it as f64));
        Amount {
            samples: now.samples - before.samples,
            objects: now.objects - before.objects,
            bytes: now.bytes - before.bytes,
        }
    }

    fn amount(&self, row: &Row, samples: f64) -> Amount {
        let [objects, bytes] = unsampled(samples, row.bucket.size, self.rate);
        Amount {
            samples: samples.ceil() as u64,
            objects,
            bytes,
        }
    }
}

fn has_objects(bucket: &Bucket) -> bool {
    bucket.published.in_use() > 0 || bucket.current.in_use() > 0
}

impl Row {
    fn weight(&self) -> usize {
        ROW_WEIGHT + self.stack.as_ref().map_or(0, |stack| stack.len())
    }

    /// Leaves out what Go does: the allocator's frames, unless there are no others, and the root.
    fn set_stack(&mut self, frames: &[Arc<Frame>]) {
        let is_runtime = |frame: &Arc<Frame>| {
            frame.name().starts_with("runtime.") || frame.name().starts_with("internal/runtime/")
        };
        let frames = match frames {
            [rest @ .., root] if root.name() == GOROUTINE_ROOT => rest,
            _ => {
                // The runtime's own stacks are short, and have other roots.
                let is_system = frames.len() < SHORTEST_LIMIT && frames.iter().all(is_runtime);
                self.is_truncated = !is_system;
                frames
            }
        };
        let first = frames.iter().position(|frame| !is_runtime(frame));
        self.stack = Some(frames[first.unwrap_or(0)..].into());
    }
}
