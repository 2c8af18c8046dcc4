//! Makes a profile smaller by putting one frame, `[merged]`, in place of its smallest parts.
//!
//! The heaviest locations are kept. Then each sample gets the most detailed of these forms that
//! there is room for, heaviest first. With `main;run;parse;alloc` kept, and `f17` too light:
//!
//! | Form | `main;run;f17;log;write` becomes |
//! |---|---|
//! | `Whole` | `main;run;[merged];log;write` |
//! | `Ends` | `main;run;[merged];write`: what it shares with a kept stack, and its leaf |
//! | `Leaf` | `[merged];write` |
//! | `Nothing` | `[merged]`, without labels |
//!
//! So the total is exact, no call is shown that was not made, and no function gains time.

use std::cmp::Reverse;
use std::hash::BuildHasher;

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashSet};

use crate::price::Bill;
use crate::{
    Copier, Ending, LabelsId, Language, Location, LocationId, Price, Profile, Sample, Tables,
};

const MERGED: &str = "[merged]";

impl Profile {
    /// The note of a profile that has been through [`merge_smallest`].
    pub const MERGED_NOTE: &str = "The smallest frames are merged into [merged], to fit the collector's memory. \
         The total is exact; a function's share may be too low. Narrow the query to see them.";

    /// Brings the profile's `price` down to about `bytes`, and notes that.
    pub fn merge_smallest(&mut self, price: Price, bytes: usize) {
        let weights = Vec::from_iter(self.samples.iter().map(|sample| sample.value));
        self.tables = merge_smallest(&self.tables, &mut self.samples, &weights, price, bytes);
        self.aggregate();
        self.add_note(Self::MERGED_NOTE);
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Form {
    Whole,
    Ends,
    Leaf,
    Nothing,
}

/// Root first. `None` is the merged frame.
type Path = Vec<Option<LocationId>>;

struct Shapes<'a> {
    tables: &'a Tables,
    /// For each location that is kept, what it costs in a sample.
    kept: Vec<Option<usize>>,
    /// Hashes of the starts of whole stacks. A collision only keeps one more true frame.
    prefixes: FxHashSet<u64>,
}

fn prefix_hashes(path: &[Option<LocationId>]) -> impl Iterator<Item = u64> {
    path.iter().scan(1, |hash, step| {
        *hash = FxBuildHasher.hash_one((*hash, step));
        Some(*hash)
    })
}

impl Shapes<'_> {
    fn fill(&self, path: &mut Path, sample: &Sample, form: Form) {
        path.clear();
        if form == Form::Nothing {
            return path.push(None);
        }
        let locations = self.tables[sample.stack].locations.iter().rev();
        path.extend(locations.map(|&id| self.kept[id.index()].map(|_| id)));
        let merge_runs = |path: &mut Path| path.dedup_by(|a, b| a.is_none() && b.is_none());
        merge_runs(path);
        let shared = match form {
            Form::Ends => prefix_hashes(path)
                .take_while(|hash| self.prefixes.contains(hash))
                .count(),
            Form::Leaf => 0,
            _ => return,
        };
        if shared + 1 < path.len() {
            path.splice(shared..path.len() - 1, [None]);
            merge_runs(path);
        }
    }
}

/// The heaviest locations that fit in `bytes`.
fn heaviest(
    tables: &Tables,
    samples: &[Sample],
    weights: &[u64],
    price: Price,
    mut bytes: usize,
) -> Vec<Option<usize>> {
    let mut sums = vec![None::<(u64, LocationId, usize)>; tables.location_count()];
    for (number, (sample, &weight)) in samples.iter().zip(weights).enumerate() {
        for &id in &tables[sample.stack].locations {
            let (sum, _, last) = sums[id.index()].get_or_insert((weight, id, number));
            // Recursion counts once.
            if std::mem::replace(last, number) != number {
                *sum = sum.saturating_add(weight);
            }
        }
    }
    let mut kept = vec![None; sums.len()];
    sums.sort_unstable_by_key(|entry| entry.map(|(sum, id, _)| (Reverse(sum), id)));
    for (_, id, _) in sums.into_iter().flatten() {
        let cost = price.location(tables, id);
        // An earlier round's merged frame is no location of its own.
        if let Some(left) = bytes.checked_sub(cost.once)
            && !is_merged(tables, id)
        {
            bytes = left;
            kept[id.index()] = Some(cost.per_sample);
        }
    }
    kept
}

fn is_merged(tables: &Tables, id: LocationId) -> bool {
    matches!(tables[id].lines[..], [line] if &tables[tables[line.function].name] == MERGED)
}

/// Returns new tables, and gives `samples` their ids. Once equal samples are summed, their `price`
/// is at most `bytes` and a few samples more. `weights` rank the samples.
pub fn merge_smallest(
    tables: &Tables,
    samples: &mut [Sample],
    weights: &[u64],
    price: Price,
    bytes: usize,
) -> Tables {
    let mut shapes = Shapes {
        tables,
        kept: heaviest(tables, samples, weights, price, bytes / 8 * 3),
        prefixes: FxHashSet::default(),
    };
    let merged_cost = price.items(1, MERGED.len()).per_sample;
    let mut forms = vec![Form::Nothing; samples.len()];
    let (mut bill, mut path, mut left) = (Bill::new(price, tables), Path::new(), 0);
    for (form, eighths) in [(Form::Whole, 3), (Form::Ends, 1), (Form::Leaf, 1)] {
        left += bytes / 8 * eighths;
        // The samples that would become equal: their weight, the first, and whether they get this form.
        let mut groups = IndexMap::<u64, (u64, usize, bool), FxBuildHasher>::default();
        let mut members = Vec::new();
        for (number, sample) in samples.iter().enumerate() {
            if forms[number] == Form::Nothing {
                shapes.fill(&mut path, sample, form);
                let ending = tables[sample.stack].ending;
                let key = FxBuildHasher.hash_one((sample.process, sample.labels, ending, &path));
                let entry = groups.entry(key);
                members.push((number, entry.index()));
                let group = entry.or_insert((0, number, false));
                group.0 = group.0.saturating_add(weights[number]);
            }
        }
        let mut ranked = Vec::from_iter(groups.values_mut());
        ranked.sort_unstable_by_key(|group| (Reverse(group.0), group.1));
        for (_, first, is_kept) in ranked {
            let sample = &samples[*first];
            let Some(rest) = left.checked_sub(bill.sample(sample)) else {
                continue;
            };
            shapes.fill(&mut path, sample, form);
            let frames = path.iter().map(|step| {
                step.and_then(|id| shapes.kept[id.index()])
                    .unwrap_or(merged_cost)
            });
            if let Some(rest) = rest.checked_sub(frames.sum()) {
                (left, *is_kept) = (rest, true);
                bill.settle(sample);
                if form == Form::Whole {
                    shapes.prefixes.extend(prefix_hashes(&path));
                }
            }
        }
        for (number, group) in members {
            if groups[group].2 {
                forms[number] = form;
            }
        }
    }
    rebuild(&shapes, samples, &forms)
}

fn rebuild(shapes: &Shapes<'_>, samples: &mut [Sample], forms: &[Form]) -> Tables {
    let (from, mut tables, mut path) = (shapes.tables, Tables::default(), Path::new());
    tables.kind = from.kind;
    let function = tables.add_function(MERGED, "", 0);
    let merged = tables.add_location(Location::named(function, 0, Language::Other));
    let mut copier = Copier::new(from, &mut tables);
    for (sample, &form) in samples.iter_mut().zip(forms) {
        shapes.fill(&mut path, sample, form);
        let leaf_first = path.iter().rev();
        let locations = leaf_first.map(|step| step.map_or(merged, |id| copier.location(id)));
        let locations = locations.collect();
        let is_bare = form == Form::Nothing;
        let ending = match from[sample.stack].ending {
            Ending::Incomplete(reason) => {
                let reason = if is_bare { "merged" } else { &from[reason] };
                Ending::Incomplete(copier.target_mut().add_string(reason))
            }
            other => other,
        };
        sample.stack = copier.target_mut().add_stack(locations, ending);
        for id in [&mut sample.process, &mut sample.labels] {
            *id = copier.labels(if is_bare { LabelsId::EMPTY } else { *id });
        }
    }
    tables
}
