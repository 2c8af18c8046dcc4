//! The answers to queries, summed part by part. Each part is let go once it has been read.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use profiler_model::{LabelsId, Measure, Profile, Sample, Selector, Tables, Window, label};
use rustc_hash::FxHashMap;

use super::part::{Index, NO_CPU, Part, Series, Set, Symbols, overlap};
use super::remarks::Remarks;
use super::scan::{Labels, Needs, Scan};
use crate::store::sum::Sum;
use crate::store::{Grouping, Query, StoreError, Totals, amount};

/// An estimate of the memory for one sum in a map.
const CELL_BYTES: usize = 96;

pub(super) type Parts = Vec<Arc<dyn Part>>;

/// The position of the series' measure, if the query asks for it.
fn measure_of(labels: &Labels<'_>, query: &Query) -> Option<usize> {
    Some(labels.series.measure).filter(|&measure| query.wants(&labels.index.measures[measure]))
}

fn found_series<'a>(index: &'a Index, found: &[bool]) -> impl Iterator<Item = &'a Series> {
    let series = index.series.iter().zip(found);
    series.filter_map(|(series, &found)| found.then_some(series))
}

/// Calls `read` with each part that has samples in the range. It returns the series that it found.
fn each_part(
    parts: Parts,
    query: &Query,
    mut read: impl FnMut(&dyn Part, &Index) -> Result<Vec<bool>, StoreError>,
) -> Result<Remarks, StoreError> {
    let mut remarks = Remarks::default();
    for part in parts {
        query.check(0)?;
        let index = part.index()?;
        let found = match overlap(part.extent().samples, query.range) {
            true => read(&*part, &index)?,
            false => Vec::new(),
        };
        remarks.add(&*part, &index, &found, query)?;
    }
    Ok(remarks)
}

pub(super) fn measures(parts: Parts, query: &Query) -> Result<Vec<Measure>, StoreError> {
    let query = Query {
        selector: Selector::default(),
        ..query.clone()
    };
    let mut kinds = Set::default();
    for part in parts {
        if !overlap(part.extent().samples, query.range) {
            continue;
        }
        let index = part.index()?;
        let mut scan = Scan::new(&index, &query, |_| Some(()));
        scan.run(&*part, Needs::default(), |_, _, _| Ok(0))?;
        for measure in Set::from_iter(found_series(&index, &scan.found).map(|it| it.measure)) {
            let measure = &index.measures[measure];
            if kinds.insert(Measure {
                period: 0,
                ..measure.clone()
            }) {
                query.hold(3 * (CELL_BYTES + measure.event.len() + measure.unit.len()))?;
            }
        }
    }
    Ok(Vec::from_iter(kinds))
}

pub(super) fn label_names(parts: Parts, query: &Query) -> Result<BTreeSet<String>, StoreError> {
    let mut names = BTreeSet::<String>::new();
    let remarks = each_part(parts, query, |part, index| {
        let mut scan = Scan::new(index, query, |labels| measure_of(labels, query));
        let mut any_cpu = false;
        let needs = Needs {
            any_cpu: true,
            ..Needs::default()
        };
        scan.run(part, needs, |_, _, row| {
            any_cpu |= row.cpu != NO_CPU;
            Ok(0)
        })?;
        let sets = found_series(index, &scan.found).flat_map(|it| [it.process, it.thread]);
        let found = sets.flat_map(|id| &index.tables[id]).map(|pair| pair.0);
        let found = Set::from_iter(found)
            .into_iter()
            .map(|id| &index.tables[id]);
        for name in found.chain(any_cpu.then_some(label::CPU)) {
            if names.insert(name.into()) {
                query.hold(CELL_BYTES + 2 * name.len())?;
            }
        }
        Ok(scan.found)
    })?;
    remarks.finish(query, None);
    Ok(names)
}

pub(super) fn totals(
    parts: Parts,
    query: &Query,
    grouping: Grouping<'_>,
) -> Result<Totals, StoreError> {
    let (mut totals, mut bytes) = (Totals::default(), 0);
    let remarks = each_part(parts, query, |part, index| {
        let holding = match grouping.function {
            Some(text) => Some(stacks_holding(&*part.symbols()?, text, query)?),
            None => None,
        };
        if holding.as_ref().is_some_and(|it| !it.contains(&true)) {
            return Ok(Vec::new());
        }
        let mut values = Set::<String>::default();
        let mut scan = Scan::new(index, query, |labels| {
            let measure = measure_of(labels, query)?;
            let value = grouping.label.and_then(|name| labels.get(name));
            Some((
                measure,
                values.insert_full(value.unwrap_or_default().into()).0,
            ))
        });
        let needs = Needs {
            stacks: holding.is_some(),
            step: grouping.step,
            any_cpu: false,
        };
        let mut cells = FxHashMap::<_, u64>::default();
        scan.run(part, needs, |key, _, row| {
            if holding.as_ref().is_none_or(|it| it[row.stack as usize]) {
                let step = grouping
                    .step
                    .map_or(0, |step| (row.time - query.range.start) / step);
                let cell = cells.entry((key, step)).or_default();
                *cell = cell.saturating_add(row.value);
            }
            Ok(bytes + cells.len() * CELL_BYTES)
        })?;
        let (Scan { keys, found, .. }, cell_bytes) = (scan, cells.len() * CELL_BYTES / 2);
        for ((key, step), value) in cells {
            let (measure, group) = keys[key as usize];
            bytes += totals.add(
                &values[group],
                step,
                amount(&index.measures[measure], value),
            );
            query.check(bytes + cell_bytes)?;
        }
        Ok(found)
    })?;
    remarks.finish(query, None);
    Ok(totals)
}

/// For each stack, whether it has a function whose name contains `text`.
fn stacks_holding(symbols: &Symbols, text: &str, query: &Query) -> Result<Vec<bool>, StoreError> {
    let (tables, mut holding) = (&symbols.tables, Vec::new());
    let (mut names, mut locations) = (FxHashMap::default(), FxHashMap::default());
    for &stack in &symbols.stacks {
        query.check(0)?;
        holding.push(tables[stack].locations.iter().any(|&id| {
            *locations.entry(id).or_insert_with(|| {
                let mut lines = tables[id]
                    .lines
                    .iter()
                    .map(|line| tables[line.function].name);
                lines.any(|name| {
                    *names
                        .entry(name)
                        .or_insert_with(|| tables[name].contains(text))
                })
            })
        }));
    }
    Ok(holding)
}

pub(super) fn profile(
    parts: Parts,
    query: &Query,
    all_labels: bool,
) -> Result<Profile, StoreError> {
    let (mut sum, mut window) = (Sum::default(), Window::default());
    let remarks = each_part(parts, query, |part, index| {
        let found = add_part(&mut sum, part, index, query, all_labels)?;
        if found.contains(&true) {
            window = window.union(part.extent().samples);
        }
        Ok(found)
    })?;
    let mut profile = sum.finish(query);
    if !profile.samples.is_empty() {
        profile.window = Window {
            start: window.start.max(query.range.start),
            end: window.end.min(query.range.end),
        };
    }
    remarks.finish(query, Some(&mut profile));
    Ok(profile)
}

/// A part's sums by measure, label sets and stack, until they are copied.
type Cells = FxHashMap<(usize, [LabelsId; 2], u32), [u64; 2]>;

fn add_part(
    sum: &mut Sum,
    part: &dyn Part,
    index: &Index,
    query: &Query,
    all_labels: bool,
) -> Result<Vec<bool>, StoreError> {
    // The label sets that are kept. Merging renumbers those of the sum.
    let (sets, mut copies) = (RefCell::new(Tables::default()), FxHashMap::default());
    let mut scan = Scan::new(index, query, |labels| {
        let measure = measure_of(labels, query)?;
        let cpu = all_labels.then(|| labels.cpu()).flatten();
        let sides = [(labels.series.process, None), (labels.series.thread, cpu)];
        let sides = sides.map(|(id, cpu)| {
            *copies
                .entry((id, cpu.map(String::from)))
                .or_insert_with(|| {
                    let kept = index.tables.labels(id).filter(|&(name, _)| {
                        all_labels
                            || matches!(name, label::PROCESS_NAME | label::PROCESS_EXECUTABLE_NAME)
                    });
                    sets.borrow_mut()
                        .add_labels(kept.chain(cpu.map(|cpu| (label::CPU, cpu))))
                })
        });
        Some((measure, sides))
    });
    let mut symbols = None;
    let mut drain = |cells: &mut Cells| {
        if cells.is_empty() {
            return Ok(());
        }
        let symbols = match &symbols {
            Some(symbols) => symbols,
            None => &*symbols.insert(part.symbols()?),
        };
        copy(
            std::mem::take(cells),
            sum,
            (index, &sets.borrow(), symbols),
            query,
        )
    };
    let (mut cells, max_cells) = (Cells::default(), query.left() / 8 / CELL_BYTES);
    let needs = Needs {
        stacks: true,
        ..Needs::default()
    };
    scan.run(part, needs, |_, &(measure, sides), row| {
        let [value, count] = cells.entry((measure, sides, row.stack)).or_default();
        (*value, *count) = (
            value.saturating_add(row.value),
            count.saturating_add(row.count),
        );
        if cells.len() > max_cells {
            drain(&mut cells)?;
        }
        Ok(2 * sets.borrow().footprint())
    })?;
    drain(&mut cells)?;
    Ok(scan.found)
}

fn copy(
    cells: Cells,
    sum: &mut Sum,
    (index, sets, symbols): (&Index, &Tables, &Symbols),
    query: &Query,
) -> Result<(), StoreError> {
    // In order, so that neighbours share locations and the answer is always the same.
    let mut cells = Vec::from_iter(cells);
    cells.sort_unstable_by_key(|&(key, _)| key);
    let mut measures = FxHashMap::default();
    for &((measure, ..), _) in &cells {
        if let Entry::Vacant(entry) = measures.entry(measure) {
            entry.insert(sum.measure(&index.measures[measure], query)?);
        }
    }
    let samples = cells.into_iter().map(|cell| (measures[&cell.0.0], cell));
    sum.add(
        &symbols.tables,
        samples,
        query,
        |copier, ((_, sides, stack), [value, count])| {
            let [process, labels] = sides.map(|id| copier.labels_of(sets, id));
            let stack = copier.stack(symbols.stacks[stack as usize]);
            Sample {
                stack,
                process,
                labels,
                timestamp: None,
                value,
                count,
            }
        },
    )
}
