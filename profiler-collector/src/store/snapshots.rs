//! Turns the snapshots of a level or a cumulative count into one amount, the same way in every store.
//!
//! A *source* is a process, as its labels tell it. A store first counts each source's snapshots in
//! each step, whatever their samples' own labels, and then adds up the samples that it selects:
//!
//! | Source | Snapshots | As a level | As a cumulative count |
//! |---|---|---|---|
//! | `web1` | `f` 60; `f` 60, `g` 10 | `f` 60, `g` 5 | `f` 60, `g` 10 |
//! | `web2` | `f` 30 | `f` 30 | `f` 30 |
//! | Both | | `f` 90, `g` 5 | `f` 90, `g` 10 |
//!
//! A source has one snapshot before its OOM kill. A query for those is not averaged with the others.

use std::collections::BTreeMap;

use indexmap::IndexSet;
use profiler_model::{Kind, LabelsId, Tables, label};
use rustc_hash::FxHashMap;
use xxhash_rust::xxh3::Xxh3;

use super::{Grouping, MILLISECOND, Query, StoreError, Totals};

/// The steps between two snapshots of a source take the first one's value, unless the source was
/// silent for longer than this.
const MAX_SILENCE: u64 = 600_000 * MILLISECOND;
const CAME_AND_WENT: &str = "Some processes stopped reporting during the range. Each counts in full, so the total may be more than \
     was held at any one time. See the timeline, or narrow the range.";
/// A map of steps with its key, and one step in it.
const MAP_BYTES: usize = 384;
const STEP_BYTES: usize = 64;

/// The source of the samples with these labels of a process.
pub(crate) fn source(tables: &Tables, process: LabelsId) -> u64 {
    let mut hash = Xxh3::new();
    for text in tables.labels(process).flat_map(<[&str; 2]>::from) {
        hash.update(&text.len().to_le_bytes());
        hash.update(text.as_bytes());
    }
    hash.digest()
}

/// An average, in units of 2^-32.
pub(crate) fn average(amount: u64, snapshots: u64) -> u128 {
    (u128::from(amount) << 32) / u128::from(snapshots.max(1))
}

/// Rounds averages and carries each remainder to the next, so that many small ones keep their sum.
pub(crate) struct Rounding(u128);

impl Rounding {
    pub fn new() -> Self {
        Self(1 << 31)
    }

    pub fn next(&mut self, average: u128) -> u64 {
        let sum = average.saturating_add(self.0);
        self.0 = sum & u128::from(u32::MAX);
        u64::try_from(sum >> 32).unwrap_or(u64::MAX)
    }
}

/// The snapshots of one source that count in one step.
#[derive(Clone, Copy, Default)]
struct Seen {
    last: u64,
    count: u64,
}

/// How many snapshots each source has in each step. For a sum it stays empty, and changes nothing.
pub(crate) struct Snapshots {
    kind: Kind,
    start: u64,
    step: Option<u64>,
    is_of_kills: bool,
    sources: FxHashMap<u64, BTreeMap<u64, Seen>>,
}

impl Snapshots {
    pub fn new(query: &Query, step: Option<u64>) -> Self {
        let mut matchers = query.selector.matchers().iter();
        Self {
            is_of_kills: matchers.any(|it| it.name() == label::OOM_KILL && !it.accepts("")),
            kind: query.metric.kind,
            start: query.range.start,
            step,
            sources: FxHashMap::default(),
        }
    }

    pub fn step_of(&self, time: u64) -> u64 {
        let since = time.saturating_sub(self.start);
        self.step.map_or(0, |step| since / step)
    }

    /// How finely a store has to tell times apart. `None` is not at all.
    pub fn grain(&self) -> Option<u64> {
        match self.kind {
            Kind::Cumulative => Some(MILLISECOND),
            _ => self.step,
        }
    }

    /// Counts snapshots, and charges `query` for that.
    pub fn add(
        &mut self,
        source: u64,
        time: u64,
        count: u64,
        query: &Query,
    ) -> Result<(), StoreError> {
        let step = self.step_of(time);
        let steps = self.sources.entry(source).or_default();
        if !steps.contains_key(&step) {
            query.hold(if steps.is_empty() {
                MAP_BYTES
            } else {
                STEP_BYTES
            })?;
        }
        let seen = steps.entry(step).or_default();
        if self.is_of_kills {
            seen.count = 1;
        } else if self.kind != Kind::Cumulative || time == seen.last {
            seen.count = seen.count.saturating_add(count);
        } else if time > seen.last {
            seen.count = count;
        }
        seen.last = seen.last.max(time);
        Ok(())
    }

    /// Once all are counted, tells `query` if it adds up levels that may never have been held together.
    pub fn finish(self, query: &Query) -> Self {
        let ends = || self.latest().map(|(_, time)| time);
        let spread = ends().max().unwrap_or(0) - ends().min().unwrap_or(0);
        if self.kind == Kind::Level
            && self.step.is_none()
            && !self.is_of_kills
            && spread > MAX_SILENCE
        {
            query.note(CAME_AND_WENT);
        }
        self
    }

    /// What to divide a sample's amount by. `None` leaves it out.
    pub fn divisor(&self, source: u64, time: u64) -> Option<u64> {
        if self.kind == Kind::Sum {
            return Some(1);
        }
        let seen = self.sources.get(&source)?.get(&self.step_of(time))?;
        (self.kind != Kind::Cumulative || time == seen.last).then_some(seen.count)
    }

    /// Each source, with the time of its last snapshot.
    pub fn latest(&self) -> impl Iterator<Item = (u64, u64)> {
        let sources = self.sources.iter();
        sources.filter_map(|(&source, steps)| Some((source, steps.values().next_back()?.last)))
    }
}

/// [`Totals`] in the making.
pub(crate) struct Tally<'a> {
    snapshots: &'a Snapshots,
    totals: Totals,
    values: IndexSet<String>,
    /// By source and position in `values`, then by step.
    amounts: FxHashMap<(u64, usize), BTreeMap<u64, u64>>,
    pub bytes: usize,
}

impl<'a> Tally<'a> {
    pub fn new(snapshots: &'a Snapshots) -> Self {
        Self {
            snapshots,
            totals: Totals::default(),
            values: IndexSet::new(),
            amounts: FxHashMap::default(),
            bytes: 0,
        }
    }

    /// For samples that have a [`Snapshots::divisor`].
    pub fn add(&mut self, value: &str, source: u64, step: u64, amount: u64) {
        if self.snapshots.kind == Kind::Sum {
            self.bytes += self.totals.add(value, step, amount);
            return;
        }
        let position = self.values.get_index_of(value).unwrap_or_else(|| {
            self.bytes += STEP_BYTES + value.len();
            self.values.insert_full(value.into()).0
        });
        let steps = self.amounts.entry((source, position)).or_insert_with(|| {
            self.bytes += MAP_BYTES;
            BTreeMap::new()
        });
        let sum = steps.entry(step).or_insert_with(|| {
            self.bytes += STEP_BYTES;
            0
        });
        *sum = sum.saturating_add(amount);
    }

    pub fn finish(mut self, query: &Query, grouping: Grouping<'_>) -> Result<Totals, StoreError> {
        let as_growth = grouping.growth && self.snapshots.kind == Kind::Cumulative;
        let most_held = match self.snapshots.is_of_kills {
            true => 0,
            false => MAX_SILENCE / grouping.step.unwrap_or(u64::MAX),
        };
        let mut sums = BTreeMap::<(u64, &str), u128>::new();
        for (&(source, position), amounts) in &self.amounts {
            let Some(seen) = self.snapshots.sources.get(&source) else {
                continue;
            };
            let at = |step: u64| {
                let amount = amounts.get(&step).copied().unwrap_or(0);
                average(amount, seen.get(&step).map_or(1, |it| it.count))
            };
            for &step in amounts.keys() {
                let (mut value, mut end) = (at(step), step + 1);
                if as_growth {
                    let Some((&before, _)) = seen.range(..step).next_back() else {
                        continue;
                    };
                    // A count that fell has started again.
                    value = value.checked_sub(at(before)).unwrap_or(value);
                } else if let Some((&next, _)) = seen.range(end..).next()
                    && next - step <= most_held
                {
                    end = next;
                }
                for step in step..end {
                    let sum = sums.entry((step, &self.values[position])).or_default();
                    *sum = sum.saturating_add(value);
                }
                query.check(self.bytes + sums.len() * 2 * STEP_BYTES)?;
            }
        }
        let (mut rounding, mut current) = (Rounding::new(), 0);
        for ((step, value), sum) in sums {
            if std::mem::replace(&mut current, step) != step {
                rounding = Rounding::new();
            }
            self.bytes += self.totals.add(value, step, rounding.next(sum));
            query.check(self.bytes)?;
        }
        Ok(self.totals)
    }
}
