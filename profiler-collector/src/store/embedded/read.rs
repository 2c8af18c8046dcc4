//! The answers to queries, summed part by part. Each part is let go once it has been read.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use profiler_model::label::Class;
use profiler_model::{Kind, LabelsId, Link, Profile, Sample, Selector, Tables, Window, label};
use rustc_hash::FxHashMap;

use super::dense::{Dense, absorb};
use super::part::{Index, NO_CPU, Part, Series, Set, Symbols, overlap};
use super::remarks::Remarks;
use super::scan::{Labels, Needs, Scan};
use super::snapshots::{self, Sources};
use crate::store::detail::IDS_ARE_LOST;
use crate::store::search::{Search, Verdicts};
use crate::store::snapshots::{Snapshots, Tally};
use crate::store::sum::Sum;
use crate::store::{Grouping, Metric, Query, StoreError, Totals};

/// An estimate of the memory for one sum in a map.
const CELL_BYTES: usize = 96;

pub(super) type Parts = Vec<Arc<dyn Part>>;

/// The position of the series' measure, if the query asks for it.
fn measure_of(labels: &Labels<'_>, query: &Query) -> Option<usize> {
    Some(labels.series.measure).filter(|_| labels.stored().is_asked(query))
}

fn found_series<'a>(index: &'a Index, found: &[bool]) -> impl Iterator<Item = &'a Series> {
    let series = index.series.iter().zip(found);
    series.filter_map(|(series, &found)| found.then_some(series))
}

/// Says so if the query is about the label `name`, and that is an id which a part has lost.
fn note_lost_ids(parts: &Parts, query: &Query, name: &str) {
    let has_lost =
        |part: &Arc<dyn Part>| part.is_rolled_up() && overlap(part.extent().samples, query.range);
    if Class::known(name) == Some(Class::Request) && parts.iter().any(has_lost) {
        query.note(IDS_ARE_LOST);
    }
}

/// Calls `read` with each part that has samples in the range. It returns the series that it found.
fn each_part(
    parts: Parts,
    query: &Query,
    mut read: impl FnMut(&dyn Part, &Index) -> Result<Vec<bool>, StoreError>,
) -> Result<Remarks, StoreError> {
    for matcher in query.selector.matchers() {
        note_lost_ids(&parts, query, matcher.name());
    }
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

pub(super) fn candidates(parts: Parts, query: &Query) -> Result<Vec<Metric>, StoreError> {
    let mut metrics = Set::default();
    for part in parts {
        query.check(0)?;
        for metric in part.index()?.measures.iter().map(|it| it.metric()) {
            if metric.answers_to(&query.metric) && !metrics.contains(&metric) {
                query.hold(metric.bytes())?;
                metrics.insert(metric);
            }
        }
    }
    Ok(Vec::from_iter(metrics))
}

pub(super) fn metrics(parts: Parts, query: &Query) -> Result<Vec<Metric>, StoreError> {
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
            let metric = index.measures[measure].metric();
            if !kinds.contains(&metric) {
                query.hold(metric.bytes())?;
                kinds.insert(metric);
            }
        }
    }
    Ok(Vec::from_iter(kinds))
}

pub(super) fn label_names(parts: Parts, query: &Query) -> Result<BTreeSet<String>, StoreError> {
    let mut names = BTreeSet::<String>::new();
    let remarks = each_part(parts, query, |part, index| {
        let mut scan = Scan::new(index, query, |labels| measure_of(labels, query));
        let (mut any_cpu, mut links, mut linked) = (false, None, [false; 2]);
        let needs = Needs {
            own_labels: true,
            ..Needs::default()
        };
        scan.run(part, needs, |_, _, row| {
            any_cpu |= row.cpu != NO_CPU;
            if row.link != 0 && linked != [true; 2] {
                let links = match &links {
                    Some(links) => links,
                    None => &*links.insert(part.links()?),
                };
                for (any, name) in linked.iter_mut().zip(Link::LABELS) {
                    *any |= links.0[row.link as usize].has(name);
                }
            }
            Ok(0)
        })?;
        let sets = found_series(index, &scan.found).flat_map(|it| [it.process, it.thread]);
        let found = sets.flat_map(|id| &index.tables[id]).map(|pair| pair.0);
        let found = Set::from_iter(found)
            .into_iter()
            .map(|id| &index.tables[id]);
        let own = Link::LABELS
            .into_iter()
            .zip(linked)
            .chain([(label::CPU, any_cpu)]);
        for name in found.chain(own.filter_map(|(name, any)| any.then_some(name))) {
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
    let snapshots = snapshots::count(&parts, query, grouping.step)?;
    let mut tally = Tally::new(&snapshots);
    note_lost_ids(&parts, query, grouping.label.unwrap_or_default());
    let search = grouping
        .function
        .map(|text| Search::new(text, grouping.is_regex, query));
    let search = search.transpose()?;
    let remarks = each_part(parts, query, |part, index| {
        let holding = match &search {
            Some(search) => Some(stacks_holding(&*part.symbols()?, search, query)?),
            None => None,
        };
        if holding.as_ref().is_some_and(|it| !it.contains(&true)) {
            return Ok(Vec::new());
        }
        let (mut values, mut sources) = (Set::<String>::default(), Sources::new(query));
        let value_bytes = Cell::new(0);
        let mut scan = Scan::new(index, query, |labels| {
            let measure = measure_of(labels, query)?;
            let value = grouping.group(|name| labels.get(name));
            let bytes = CELL_BYTES + value.len();
            let (group, is_new) = values.insert_full(value);
            value_bytes.update(|sum| sum + usize::from(is_new) * bytes);
            Some((measure, group, sources.of(labels)))
        });
        let needs = Needs {
            stacks: holding.is_some(),
            step: snapshots.grain(),
            own_labels: false,
        };
        let mut cells = FxHashMap::<_, u64>::default();
        scan.run(part, needs, |key, &(.., source), row| {
            if holding.as_ref().is_none_or(|it| it[row.stack as usize])
                && snapshots.divisor(source, row.time).is_some()
            {
                let cell = cells.entry((key, snapshots.step_of(row.time))).or_default();
                *cell = cell.saturating_add(row.value);
            }
            Ok(tally.bytes + value_bytes.get() + cells.len() * CELL_BYTES)
        })?;
        let (Scan { keys, found, .. }, cell_bytes) = (scan, cells.len() * CELL_BYTES / 2);
        for ((key, step), value) in cells {
            let (measure, group, source) = keys[key as usize];
            let amount = index.measures[measure].measure.amount(value);
            tally.add(&values[group], source, step, amount);
            query.check(tally.bytes + cell_bytes)?;
        }
        Ok(found)
    })?;
    remarks.finish(query, None);
    tally.finish(query, grouping)
}

/// For each stack, whether the search finds a function in it.
fn stacks_holding(
    symbols: &Symbols,
    search: &Search<'_>,
    query: &Query,
) -> Result<Vec<bool>, StoreError> {
    let (mut verdicts, mut holding) = (Verdicts::default(), Vec::new());
    for &stack in &symbols.stacks {
        query.check(0)?;
        holding.push(search.is_in((&symbols.tables, stack), &mut verdicts, query)?);
    }
    Ok(holding)
}

pub(super) fn profile(
    parts: Parts,
    query: &Query,
    all_labels: bool,
) -> Result<Profile, StoreError> {
    let snapshots = snapshots::count(&parts, query, None)?;
    let (mut sum, mut window) = (Sum::default(), Window::default());
    let remarks = each_part(parts, query, |part, index| {
        let found = add_part(&mut sum, (part, index), &snapshots, query, all_labels)?;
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

/// A part's sums by measure and divisor, label sets and stack, until they are copied.
type Cells = FxHashMap<((usize, u64), [LabelsId; 2], u32), [u64; 2]>;

fn add_part(
    sum: &mut Sum,
    (part, index): (&dyn Part, &Index),
    snapshots: &Snapshots,
    query: &Query,
    all_labels: bool,
) -> Result<Vec<bool>, StoreError> {
    // The label sets that are kept. Merging renumbers those of the sum.
    let (sets, mut copies) = (RefCell::new(Tables::default()), FxHashMap::default());
    let (mut sources, entries) = (Sources::new(query), Cell::new(0));
    let names = query.kept_labels();
    let mut scan = Scan::new(index, query, |labels| {
        let measure = measure_of(labels, query)?;
        let own = all_labels.then(|| (labels.cpu(), labels.link()));
        let sides = [(labels.series.process, None), (labels.series.thread, own)];
        let sides = sides.map(|(id, own)| {
            let (cpu, link): (Option<i32>, Link) = own.unwrap_or_default();
            *copies.entry((id, cpu, link)).or_insert_with(|| {
                let cpu = cpu.map(|cpu| (label::CPU, cpu.to_string()));
                let own = Vec::from_iter(link.labels().chain(cpu));
                let kept = index.tables.labels(id);
                let kept = kept.filter(|(name, _)| all_labels || names.contains(name));
                let own = own.iter().map(|(name, value)| (*name, value.as_str()));
                entries.update(|sum| sum + usize::from(link != Link::default()));
                sets.borrow_mut().add_labels(kept.chain(own))
            })
        });
        Some((measure, sides, sources.of(labels)))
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
        step: snapshots.grain(),
        ..Needs::default()
    };
    let mut dense = Dense::new(query.left() / 16);
    scan.in_runs(part, needs, |position, &(measure, sides, source), rows| {
        if query.metric.kind == Kind::Sum && dense.add(position, rows) {
            return Ok(dense.bytes() + 2 * sets.borrow().footprint() + entries.get() * CELL_BYTES);
        }
        for row in rows {
            if let Some(divisor) = snapshots.divisor(source, row.time) {
                let cell = cells.entry(((measure, divisor), sides, row.stack));
                absorb(cell.or_default(), [row.value, row.count]);
            }
        }
        if cells.len() > max_cells {
            drain(&mut cells)?;
        }
        Ok(2 * sets.borrow().footprint() + entries.get() * CELL_BYTES)
    })?;
    for (position, stack, amounts) in dense.cells() {
        let (measure, sides, _) = scan.keys[position];
        absorb(
            cells.entry(((measure, 1), sides, stack)).or_default(),
            amounts,
        );
        if cells.len() > max_cells {
            drain(&mut cells)?;
        }
    }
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
            entry.insert(sum.measure(&index.measures[measure.0].measure, measure.1, query)?);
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
