//! What a level, such as memory in use, gained over time, in absolute amounts.
//!
//! Processes report at different times, start and end, so each is measured against itself, from its
//! first snapshot to its last. Between its snapshots, and beyond them, it counts as it was nearest before:
//!
//! | Process | Time 0 | Time 1 | Time 2 | Time 3 | Counts as |
//! |---|---|---|---|---|---|
//! | `a` | 10 | | 30 | killed | 10, 10, 30, 30 |
//! | `b` | | 5 | | 6 | 5, 5, 5, 6 |
//! | Both | | | | | 15, 15, 35, 36: a gain of 21 |

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::hash::Hash;

use rustc_hash::FxHashMap;

use super::functions::{Index, Rank, UNNAMED, Unnamed};
use super::{Ownership, Row};
use crate::{LabelsId, Profile, Sample, label};

/// With fewer snapshots, anything that ends higher has only grown.
const MIN_SNAPSHOTS: usize = 4;
/// Sampling makes an amount wobble, so a fall of one such part of its gain is not counted.
const WOBBLE_PARTS: u64 = 20;
/// A gain under one such part of its process is no leak worth naming.
const LEAST_PARTS: u64 = 1000;
/// The most frames of a stack that tell it from another.
const MAX_FRAMES: usize = 16;

/// The amounts of one line or one stack, in one service.
#[derive(Debug)]
pub struct Trend<'a> {
    pub service: &'a str,
    /// The innermost line of the user's own or, failing that, of a script or a library.
    pub place: Row<'a>,
    /// For a stack: the lines that lead there, innermost first.
    pub callers: Vec<Row<'a>>,
    /// One for each time.
    pub values: Vec<u64>,
}

/// Each list has the largest gain first.
#[derive(Debug, Default)]
pub struct Growth<'a> {
    /// The amount of everything, at each time.
    pub whole: Vec<u64>,
    /// The lines that ended higher than they began.
    pub lines: Vec<Trend<'a>>,
    /// The stacks that only ever grew, in the processes where they did.
    pub steady: Vec<Trend<'a>>,
    /// Whether some process was there for only a part of the time.
    pub has_turnover: bool,
}

fn gain(values: &[u64]) -> u64 {
    let ends = values.first().zip(values.last());
    ends.map_or(0, |(first, last)| last.saturating_sub(*first))
}

/// It rose in at least half of its steps, still did in its second half, and never fell. So a cache
/// that has filled is left out, and so is a heap that a collector empties.
fn only_grew(values: &[u64]) -> bool {
    let wobble = gain(values) / WOBBLE_PARTS;
    let rises = values.array_windows().filter(|[a, b]| b > a).count();
    values.len() >= MIN_SNAPSHOTS
        && 2 * rises >= values.len() - 1
        && gain(&values[values.len() / 2..]) > wobble
        && (values.array_windows()).all(|[a, b]| a.saturating_sub(*b) <= wobble)
}

/// Amounts by key and time.
struct Sums<K>(FxHashMap<K, Vec<u64>>, usize);

impl<K: Hash + Eq> Sums<K> {
    fn new(times: usize) -> Self {
        Self(FxHashMap::default(), times)
    }

    fn add(&mut self, key: K, amounts: impl IntoIterator<Item = (usize, u64)>) {
        let sums = self.0.entry(key).or_insert_with(|| vec![0; self.1]);
        for (time, amount) in amounts {
            sums[time] = sums[time].saturating_add(amount);
        }
    }
}

/// The places of `path` that say most to the user, innermost first. An allocator's frames differ
/// from one call to the next, and would split a leak into many stacks.
fn telling(index: &Index<'_>, path: &[usize]) -> Vec<usize> {
    let standing = |place: usize| {
        let function = index.function_of(place);
        let is_named = index.functions[function].name != UNNAMED;
        (is_named, index.ranks[function])
    };
    let height = (0..path.len()).max_by_key(|&at| (standing(path[at]), Reverse(at)));
    let path = &path[height.unwrap_or(0)..];
    let least = standing(path[0]).1.min(Rank::Script);
    let kept = path.iter().filter(|&&place| standing(place).1 >= least);
    kept.copied().take(MAX_FRAMES).collect()
}

impl<'a> Growth<'a> {
    /// A sample's timestamp says which snapshot it is in, and there should be few different ones.
    pub fn new(profile: &'a Profile, ownership: &Ownership) -> Self {
        let times = BTreeSet::from_iter(profile.samples.iter().map(|it| it.timestamp));
        let times = Vec::from_iter(times);
        let time_of = |it: &Sample| times.partition_point(|&time| time < it.timestamp);
        let count = times.len();

        let mut index = Index::default();
        let mut read = index.reader(&profile.tables, ownership, Unnamed::Module);
        let stacks = BTreeSet::from_iter(profile.samples.iter().map(|it| it.stack));
        let mut paths = FxHashMap::from_iter(stacks.into_iter().map(|id| (id, read(id))));
        drop(read);
        (paths.values_mut()).for_each(|path| *path = telling(&index, path));

        let mut seen = FxHashMap::<LabelsId, BTreeSet<usize>>::default();
        let (mut cells, mut processes) = (Sums::new(count), Sums::new(count));
        for sample in &profile.samples {
            let amount = (time_of(sample), profile.measure.amount(sample.value));
            seen.entry(sample.process).or_default().insert(amount.0);
            cells.add((sample.process, &paths[&sample.stack][..]), [amount]);
            processes.add(sample.process, [amount]);
        }

        let (mut whole, mut lines, mut steady) =
            (Sums::new(count), Sums::new(count), Sums::new(count));
        for ((process, path), values) in cells.0 {
            let seen = &seen[&process];
            let nearest = |time| seen.range(..=time).next_back().or(seen.first());
            let held = || (0..count).filter_map(|time| Some((time, values[*nearest(time)?])));
            let service = profile.tables.label(process, label::SERVICE_NAME);
            let service = service.unwrap_or_default();
            whole.add((), held());
            lines.add((service, &path[..1]), held());
            let own = Vec::from_iter(seen.iter().map(|&time| values[time]));
            let largest = processes.0[&process].iter().max().unwrap_or(&0);
            if gain(&own) >= largest / LEAST_PARTS && only_grew(&own) {
                steady.add((service, path), held());
            }
        }

        let [lines, steady] = [lines, steady].map(|sums| {
            let grown = sums.0.into_iter().filter(|(_, values)| gain(values) > 0);
            let mut grown = Vec::from_iter(grown);
            grown.sort_by_cached_key(|&(key, ref values)| (Reverse(gain(values)), key));
            Vec::from_iter(grown.into_iter().map(|((service, path), values)| Trend {
                service,
                place: index.line_row(path[0]),
                callers: path[1..].iter().map(|&it| index.line_row(it)).collect(),
                values,
            }))
        });
        let is_partial = |seen: &BTreeSet<usize>| {
            let ends = seen.first().zip(seen.last());
            ends.is_some_and(|(&first, &last)| first.max(count - 1 - last) > count / 3)
        };
        Self {
            whole: whole.0.into_values().next().unwrap_or_default(),
            lines,
            steady,
            has_turnover: seen.values().any(is_partial),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Ending, Language, Location, Measure};

    #[test]
    fn a_leak_is_told_from_a_cache_a_burst_and_a_collected_heap() {
        assert!(only_grew(&[0, 10, 20, 30]));
        assert!(only_grew(&[0, 50, 49, 100, 100, 150, 200]));
        assert!(!only_grew(&[0, 10, 20]));
        assert!(!only_grew(&[0, 50, 90, 100, 100, 100, 100]));
        assert!(!only_grew(&[0, 0, 0, 0, 0, 100]));
        assert!(!only_grew(&[0, 50, 100, 10, 60, 110]));
    }

    #[test]
    fn each_process_is_measured_against_itself() {
        let mut profile = Profile::new(Measure::resident());
        let function = profile.tables.add_function("f", "f.c", 1);
        let location = Location::named(function, 2, Language::Native);
        let location = profile.tables.add_location(location);
        let stack = profile.tables.add_stack(vec![location], Ending::Complete);
        for (pid, time, bytes) in [("a", 0, 10), ("a", 2, 30), ("b", 1, 5), ("b", 3, 6)] {
            let process = profile.tables.add_labels([(label::PROCESS_PID, pid)]);
            profile.add_sample(stack, process, LabelsId::EMPTY, Some(time), bytes);
        }
        let growth = Growth::new(&profile, &Ownership::default());
        assert_eq!(growth.whole, [15, 15, 35, 36]);
        assert_eq!(growth.lines[0].values, growth.whole);
    }
}
