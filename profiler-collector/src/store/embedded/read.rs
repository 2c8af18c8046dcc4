//! The answers to queries, summed part by part.

use std::collections::{BTreeSet, HashSet};

use profiler_model::{Copier, LabelsId, Measure, Profile, Sample, Selector, Tables, Window, label};
use rustc_hash::FxHashMap;

use super::part::{Index, NO_CPU, Part, Row, Set, Symbols, overlap};
use super::scan::{Labels, Needs, Scan};
use crate::store::{Grouping, Query, StoreError, Totals, amount};

const MAX_NOTES: usize = 100;
/// An estimate of the memory for one sum in a map.
const CELL_BYTES: usize = 96;

type Parts<'a> = &'a [&'a dyn Part];

fn in_range<'a>(parts: Parts<'a>, query: &Query) -> impl Iterator<Item = &'a dyn Part> {
    parts
        .iter()
        .copied()
        .filter(|part| overlap(part.extent().samples, query.range))
}

/// The position of the series' measure, if the query asks for it.
fn measure_of(labels: &Labels<'_>, query: &Query) -> Option<usize> {
    Some(labels.series.measure).filter(|&measure| query.wants(&labels.index.measures[measure]))
}

fn found_series<'a>(
    index: &'a Index,
    found: &[bool],
) -> impl Iterator<Item = &'a super::part::Series> {
    index
        .series
        .iter()
        .zip(found)
        .filter_map(|(series, &found)| found.then_some(series))
}

pub(super) fn measures(parts: Parts<'_>, query: &Query) -> Result<Vec<Measure>, StoreError> {
    let query = Query {
        selector: Selector::default(),
        ..query.clone()
    };
    let mut kinds = Set::default();
    for part in in_range(parts, &query) {
        let index = part.index()?;
        let mut scan = Scan::new(&index, &query, |_| Some(()));
        scan.run(part, Needs::default(), |_, _| kinds.len() * CELL_BYTES)?;
        let found = Set::from_iter(found_series(&index, &scan.found).map(|series| series.measure));
        kinds.extend(found.into_iter().map(|measure| Measure {
            period: 0,
            ..index.measures[measure].clone()
        }));
    }
    Ok(Vec::from_iter(kinds))
}

pub(super) fn label_names(parts: Parts<'_>, query: &Query) -> Result<BTreeSet<String>, StoreError> {
    let mut names = BTreeSet::<String>::new();
    for part in in_range(parts, query) {
        let index = part.index()?;
        let mut scan = Scan::new(&index, query, |labels| measure_of(labels, query));
        let mut any_cpu = false;
        scan.run(
            part,
            Needs {
                any_cpu: true,
                ..Needs::default()
            },
            |_, row| {
                any_cpu |= row.cpu != NO_CPU;
                0
            },
        )?;
        let sets =
            found_series(&index, &scan.found).flat_map(|series| [series.process, series.thread]);
        let found = Set::from_iter(
            sets.flat_map(|id| index.tables.labels(id))
                .map(|(name, _)| name),
        );
        names.extend(
            found
                .into_iter()
                .chain(any_cpu.then_some(label::CPU))
                .map(String::from),
        );
        query.check(names.iter().map(|name| name.len() + CELL_BYTES).sum())?;
    }
    Ok(names)
}

pub(super) fn totals(
    parts: Parts<'_>,
    query: &Query,
    grouping: Grouping<'_>,
) -> Result<Totals, StoreError> {
    let mut totals = Totals::default();
    let mut bytes = 0;
    for part in in_range(parts, query) {
        let index = part.index()?;
        let holding = match grouping.function {
            Some(text) => Some(stacks_holding(&*part.symbols()?, text)),
            None => None,
        };
        if holding
            .as_ref()
            .is_some_and(|stacks| !stacks.contains(&true))
        {
            continue;
        }
        let mut scan = Scan::new(&index, query, |labels| {
            let measure = measure_of(labels, query)?;
            let value = grouping.label.and_then(|name| labels.get(name));
            Some((measure, value.unwrap_or_default().to_owned()))
        });
        let needs = Needs {
            stacks: holding.is_some(),
            step: grouping.step,
            any_cpu: false,
        };
        let mut cells = FxHashMap::<_, u64>::default();
        scan.run(part, needs, |key, row| {
            if holding
                .as_ref()
                .is_none_or(|stacks| stacks[row.stack as usize])
            {
                let step = grouping
                    .step
                    .map_or(0, |step| (row.time - query.range.start) / step);
                let cell = cells.entry((key, step)).or_default();
                *cell = cell.saturating_add(row.value);
            }
            bytes + cells.len() * CELL_BYTES
        })?;
        for ((key, step), value) in cells {
            let (measure, group) = &scan.keys[key as usize];
            totals.add(group, step, amount(&index.measures[*measure], value));
        }
        let groups = totals.groups.iter();
        bytes = groups
            .map(|(value, steps)| value.len() + (steps.len() + 2) * CELL_BYTES)
            .sum();
        query.check(bytes)?;
    }
    Ok(totals)
}

/// For each stack, whether it has a function whose name contains `text`.
fn stacks_holding(symbols: &Symbols, text: &str) -> Vec<bool> {
    let tables = &symbols.tables;
    let mut known = FxHashMap::default();
    let holds = symbols.stacks.iter().map(|&stack| {
        tables[stack].locations.iter().any(|&id| {
            *known.entry(id).or_insert_with(|| {
                let mut lines = tables[id].lines.iter();
                lines.any(|line| tables[tables[line.function].name].contains(text))
            })
        })
    });
    holds.collect()
}

pub(super) fn profile(
    parts: Parts<'_>,
    query: &Query,
    all_labels: bool,
) -> Result<Profile, StoreError> {
    let mut sum = Sum::default();
    for part in in_range(parts, query) {
        sum.add(part, query, all_labels)?;
    }
    let hosts = std::mem::take(&mut sum.hosts);
    let mut profile = sum.finish(query);
    for part in parts
        .iter()
        .filter(|part| overlap(part.extent().reports, query.range))
    {
        query.check(
            profile
                .lost
                .keys()
                .map(|reason| reason.len() + CELL_BYTES)
                .sum(),
        )?;
        for report in part.reports()? {
            let is_asked_for =
                (report.mode, &report.event) == (query.measure.mode, &query.measure.event);
            if is_asked_for && overlap(report.window, query.range) && hosts.contains(&report.host) {
                profile.add_lost(&report.text, report.lost);
                if report.lost == 0 && profile.notes.len() < MAX_NOTES {
                    profile.add_note(&report.text);
                }
            }
        }
    }
    Ok(profile)
}

/// A merged profile in the making. Each sampling period is summed apart until the end.
#[derive(Default)]
struct Sum {
    tables: Tables,
    measures: Set<Measure>,
    samples: indexmap::IndexMap<
        (usize, [LabelsId; 2], profiler_model::StackId),
        Row,
        rustc_hash::FxBuildHasher,
    >,
    hosts: HashSet<String>,
    window: Window,
}

impl Sum {
    fn bytes(&self) -> usize {
        self.tables.heap_bytes() + self.samples.len() * CELL_BYTES
    }

    fn add(&mut self, part: &dyn Part, query: &Query, all_labels: bool) -> Result<(), StoreError> {
        let index = part.index()?;
        let bytes = self.bytes();
        let mut copies = FxHashMap::default();
        let mut scan = Scan::new(&index, query, |labels| {
            let measure = measure_of(labels, query)?;
            let cpu = all_labels.then(|| labels.cpu()).flatten();
            let sets =
                [(labels.series.process, None), (labels.series.thread, cpu)].map(|(id, cpu)| {
                    *copies
                        .entry((id, cpu.map(String::from)))
                        .or_insert_with(|| {
                            let kept = index.tables.labels(id).filter(|&(name, _)| {
                                all_labels
                                    || matches!(
                                        name,
                                        label::PROCESS_NAME | label::PROCESS_EXECUTABLE_NAME
                                    )
                            });
                            self.tables
                                .add_labels(kept.chain(cpu.map(|cpu| (label::CPU, cpu))))
                        })
                });
            Some((measure, sets))
        });
        let mut cells = FxHashMap::<_, Row>::default();
        scan.run(
            part,
            Needs {
                stacks: true,
                ..Needs::default()
            },
            |key, row| {
                cells.entry((key, row.stack)).or_default().absorb(row);
                bytes + cells.len() * CELL_BYTES
            },
        )?;
        if cells.is_empty() {
            return Ok(());
        }
        let Scan { keys, found, .. } = scan;
        let hosts = found_series(&index, &found)
            .map(|&series| index.label(series, label::HOST).unwrap_or_default());
        self.hosts
            .extend(Set::from_iter(hosts).into_iter().map(String::from));
        self.window = self.window.union(part.extent().samples);

        let measures = Vec::from_iter(
            index
                .measures
                .iter()
                .map(|measure| self.measures.insert_full(measure.clone()).0),
        );
        let symbols = part.symbols()?;
        let mut copier = Copier::new(&symbols.tables, &mut self.tables);
        // In order, so that neighbours share locations and the answer is always the same.
        let mut cells = Vec::from_iter(cells);
        cells.sort_unstable_by_key(|&(key, _)| key);
        for ((key, stack), row) in cells {
            let (measure, sets) = keys[key as usize];
            let stack = copier.stack(symbols.stacks[stack as usize]);
            self.samples
                .entry((measures[measure], sets, stack))
                .or_default()
                .absorb(&row);
        }
        query.check(self.bytes())
    }

    fn finish(self, query: &Query) -> Profile {
        let mut lists = vec![Vec::new(); self.measures.len()];
        for ((measure, [process, labels], stack), row) in self.samples {
            lists[measure].push(Sample {
                stack,
                process,
                labels,
                timestamp: None,
                value: row.value,
                count: row.count,
            });
        }
        let mut lists = Vec::from_iter(
            self.measures
                .into_iter()
                .zip(lists)
                .filter(|(_, samples)| !samples.is_empty()),
        );
        lists.sort_by_key(|(measure, _)| measure.period);
        let mut lists = lists.into_iter();
        let Some((measure, samples)) = lists.next() else {
            return Profile::new(query.measure.clone());
        };
        let window = Window {
            start: self.window.start.max(query.range.start),
            end: self.window.end.min(query.range.end),
        };
        let mut profile = Profile {
            tables: self.tables,
            samples,
            window,
            ..Profile::new(measure)
        };
        if lists.len() > 0 {
            let mut other = profile.clone();
            for (measure, samples) in lists {
                (other.measure, other.samples) = (measure, samples);
                if let Err(error) = profile.merge(&other) {
                    profile.add_note(&format!("Some samples are left out: {error}."));
                }
            }
            profile.aggregate();
        }
        profile
    }
}
