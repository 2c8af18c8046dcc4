//! What a merged profile says about functions: the top ones, who calls whom, and what changed.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::BTreeMap;

use indexmap::IndexSet;
use profiler_model::{Price, Profile};
use rustc_hash::FxHashMap;

use super::totals::sum;
use super::{Call, Failure, metric};
use crate::api;

const DEFAULT_ROWS: usize = 100;

/// A function or, where lines are told apart, one of its lines.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
struct Place<'a> {
    name: Cow<'a, str>,
    frame_type: &'a str,
    file: &'a str,
    line: u32,
}

#[derive(Clone, Copy, Default)]
struct Tally {
    own: u64,
    total: u64,
    /// The last stack counted in `total`, so that recursion counts once.
    last_stack: Option<usize>,
}

impl Tally {
    fn add(&mut self, stack: usize, amount: u64, is_leaf: bool) {
        if self.last_stack.replace(stack) != Some(stack) {
            self.total = self.total.saturating_add(amount);
        }
        if is_leaf {
            self.own = self.own.saturating_add(amount);
        }
    }
}

/// A profile's stacks as lists of places.
struct Stacks<'a> {
    places: IndexSet<Place<'a>>,
    /// Indices into `places`, leaf first, and the stack's amount.
    stacks: Vec<(Vec<usize>, u64)>,
}

impl<'a> Stacks<'a> {
    fn new(profile: &'a Profile, lines: bool) -> Self {
        let mut amounts = FxHashMap::<_, u64>::default();
        for sample in profile.samples.iter().filter(|sample| sample.value > 0) {
            let total = amounts.entry(sample.stack).or_default();
            *total = total.saturating_add(profile.measure.amount(sample.value));
        }
        let mut places = IndexSet::new();
        let mut expanded = FxHashMap::<_, Vec<usize>>::default();
        let mut stacks = Vec::new();
        for (stack, amount) in amounts {
            let mut path = Vec::new();
            for &location in &profile.tables[stack].locations {
                path.extend_from_slice(expanded.entry(location).or_insert_with(|| {
                    let frames = profile.tables.places(location, lines).map(|frame| Place {
                        name: frame.name,
                        frame_type: profile.tables.frame_type(location),
                        file: if lines { frame.file } else { "" },
                        line: if lines { frame.line } else { 0 },
                    });
                    frames.map(|place| places.insert_full(place).0).collect()
                }));
            }
            stacks.push((path, amount));
        }
        Self { places, stacks }
    }

    fn total(&self) -> u64 {
        sum(self.stacks.iter().map(|&(_, amount)| amount))
    }

    fn tallies(&self) -> impl Iterator<Item = (Place<'a>, Tally)> {
        let mut tallies = vec![Tally::default(); self.places.len()];
        for (number, (path, amount)) in self.stacks.iter().enumerate() {
            for (height, &place) in path.iter().enumerate() {
                tallies[place].add(number, *amount, height == 0);
            }
        }
        self.places.iter().cloned().zip(tallies)
    }
}

fn rows<'a>(tallies: impl IntoIterator<Item = (Place<'a>, Tally)>, limit: usize) -> Vec<api::Row> {
    let mut tallies = Vec::from_iter(tallies);
    let size = |tally: &Tally| Reverse((tally.own, tally.total));
    tallies.sort_unstable_by(|a, b| (size(&a.1), &a.0).cmp(&(size(&b.1), &b.0)));
    let row = |(place, tally): (Place<'_>, Tally)| api::Row {
        name: place.name.into(),
        kind: place.frame_type.into(),
        file: place.file.into(),
        line: place.line,
        self_: tally.own,
        total: tally.total,
        ..Default::default()
    };
    tallies.into_iter().take(limit).map(row).collect()
}

pub(crate) fn top(call: &Call) -> Result<api::TopAnswer, Failure> {
    let call = &call.resolved()?;
    let profile = call.overview(&call.query, Price::TABLE)?;
    let stacks = Stacks::new(&profile, call.params.lines);
    let quality = profile.quality();
    Ok(api::TopAnswer {
        unit: profile.measure.amount_unit().into(),
        measure: call.measure(),
        total: stacks.total(),
        rows: rows(stacks.tallies(), call.limit(DEFAULT_ROWS)),
        quality: Some(api::Quality {
            samples: quality.samples,
            complete: quality.complete,
            frames: quality.frames,
            named_frames: quality.named_frames,
            lost: quality.lost,
            lost_reasons: quality.lost_reasons,
            incomplete_reasons: quality.incomplete_reasons,
        }),
        notes: profile.notes.clone(),
        ..Default::default()
    })
}

pub(crate) fn calls(call: &Call) -> Result<api::CallsAnswer, Failure> {
    let call = &call.resolved()?;
    let function = call.function()?;
    // A merged frame could hide the very function, so this answer is whole or refused, as is a difference.
    let profile = call.profile(&call.query, Price::TABLE)?;
    let stacks = Stacks::new(&profile, true);
    let is_it = Vec::from_iter(stacks.places.iter().map(|place| place.name == function));
    let mut whole = Tally::default();
    let [mut callers, mut callees, mut lines] = [(); 3].map(|()| BTreeMap::<_, Tally>::new());
    for (number, (path, amount)) in stacks.stacks.iter().enumerate() {
        for height in (0..path.len()).filter(|&height| is_it[path[height]]) {
            call.query.check(0)?;
            whole.add(number, *amount, height == 0);
            let line = lines.entry(stacks.places[path[height]].clone());
            line.or_default().add(number, *amount, height == 0);
            let callee = height.checked_sub(1).map(|below| &path[below]);
            for (neighbour, list) in [(path.get(height + 1), &mut callers), (callee, &mut callees)]
            {
                if let Some(&place) = neighbour {
                    let place = Place {
                        file: "",
                        line: 0,
                        ..stacks.places[place].clone()
                    };
                    list.entry(place).or_default().add(number, *amount, false);
                }
            }
        }
    }
    let limit = call.limit(DEFAULT_ROWS);
    Ok(api::CallsAnswer {
        unit: profile.measure.amount_unit().into(),
        measure: call.measure(),
        self_: whole.own,
        total: whole.total,
        callers: rows(callers, limit),
        callees: rows(callees, limit),
        lines: rows(lines, limit),
        notes: profile.notes.clone(),
        ..Default::default()
    })
}

pub(crate) fn diff(call: &Call) -> Result<api::DiffAnswer, Failure> {
    let call = &call.resolved()?;
    let base = call.profile(&call.base()?, Price::TABLE)?;
    let new = call.profile(&call.query, Price::TABLE)?;
    let mut answer = difference(&base, &new, call.params.lines);
    answer.rows.truncate(call.limit(DEFAULT_ROWS));
    Ok(answer)
}

/// How the share of each function, or each line, differs from its share of `base`. The largest
/// change comes first.
pub fn difference(base: &Profile, new: &Profile, lines: bool) -> api::DiffAnswer {
    let sides = [base, new].map(|profile| Stacks::new(profile, lines));
    let [base_total, total] = sides.each_ref().map(Stacks::total);
    let mut pairs = BTreeMap::<_, [Tally; 2]>::new();
    for (side, stacks) in sides.iter().enumerate() {
        for (place, tally) in stacks.tallies() {
            pairs.entry(place).or_default()[side] = tally;
        }
    }
    let change = |before: u64, after: u64| {
        after as f64 / total.max(1) as f64 - before as f64 / base_total.max(1) as f64
    };
    let mut rows = Vec::from_iter(
        pairs
            .into_iter()
            .map(|(place, [before, after])| api::DiffRow {
                name: place.name.into(),
                kind: place.frame_type.into(),
                file: place.file.into(),
                line: place.line,
                base_self: before.own,
                base_total: before.total,
                self_: after.own,
                total: after.total,
                self_change: change(before.own, after.own),
                total_change: change(before.total, after.total),
                ..Default::default()
            }),
    );
    rows.sort_by(|a, b| {
        let own = b.self_change.abs().total_cmp(&a.self_change.abs());
        own.then(b.total_change.abs().total_cmp(&a.total_change.abs()))
    });
    let notes = IndexSet::<_>::from_iter(base.notes.iter().chain(&new.notes).cloned());
    let shown = if total > 0 { new } else { base };
    api::DiffAnswer {
        unit: shown.measure.amount_unit().into(),
        measure: metric::of_profile(shown),
        base_measure: metric::of_profile(if base_total > 0 { base } else { shown }),
        base_total,
        total,
        rows,
        notes: Vec::from_iter(notes),
        ..Default::default()
    }
}
