//! Joins the series, stacks and reports of several parts, in the order that compresses best.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use profiler_model::label::Class;
use profiler_model::{Copier, Kind, StackId, Window, label};
use rustc_hash::FxHashMap;

use super::super::part::{Index, Links, Part, Report, Series, Symbols};
use crate::store::{MILLISECOND, StoreError};

/// What roll-up cuts times to.
const MINUTE: u64 = 60_000 * MILLISECOND;

/// Notes that are no further apart than this count as one.
const GAP: u64 = 1000 * MILLISECOND;

/// For each part, the new position of each of its items.
pub(super) type Positions = Vec<Vec<u32>>;

pub(super) fn minute_of(time: u64) -> u64 {
    time / MINUTE * MINUTE
}

/// Sorts `items`, and makes `positions` follow.
fn sort<T: Copy>(
    items: &mut Vec<T>,
    positions: &mut Positions,
    order: impl Fn(usize, usize) -> std::cmp::Ordering,
) {
    let mut sorted = Vec::from_iter(0..items.len());
    sorted.sort_unstable_by(|&a, &b| order(a, b));
    let mut ranks = vec![0; items.len()];
    for (rank, &old) in (0..).zip(&sorted) {
        ranks[old] = rank;
    }
    for position in positions.iter_mut().flatten() {
        *position = ranks[*position as usize];
    }
    *items = sorted.into_iter().map(|old| items[old]).collect();
}

/// The series of one program end up side by side. Roll-up drops the labels of some classes, but
/// none that tells whose snapshot a series is a part of.
pub(super) fn indexes(parts: &[&dyn Part], roll_up: bool) -> io::Result<(Index, Positions)> {
    let mut index = Index::default();
    let mut positions = Positions::new();
    for part in parts {
        let from = part.index()?;
        let measures = Vec::from_iter(
            from.measures
                .iter()
                .map(|measure| index.measures.insert_full(measure.clone()).0),
        );
        let mut sets = FxHashMap::default();
        let mut copy = |id, may_drop: bool| {
            *sets.entry((id, may_drop)).or_insert_with(|| {
                let kept = from.tables.labels(id).filter(|&(name, _)| {
                    !may_drop || Class::known(name).is_none_or(Class::survives_roll_up)
                });
                index.tables.add_labels(kept)
            })
        };
        let copies = from.series.iter().map(|series| Series {
            measure: measures[series.measure],
            process: copy(
                series.process,
                roll_up && from.measures[series.measure].kind == Kind::Sum,
            ),
            thread: copy(series.thread, roll_up),
        });
        positions.push(
            copies
                .map(|series| index.series.insert_full(series).0 as u32)
                .collect(),
        );
    }

    let program = |series: Series| {
        let names = [
            label::SERVICE_NAME,
            label::PROCESS_NAME,
            label::PROCESS_EXECUTABLE_NAME,
        ];
        (series.measure, names.map(|name| index.label(series, name)))
    };
    let mut keyed = Vec::from_iter(index.series.iter().map(|&series| (program(series), series)));
    let unsorted = keyed.clone();
    sort(&mut keyed, &mut positions, |a, b| {
        unsorted[a].cmp(&unsorted[b])
    });
    let mut leaders = Vec::new();
    for group in keyed.chunk_by(|a, b| a.0 == b.0) {
        leaders.resize(leaders.len() + group.len(), leaders.len() as u32);
    }
    let series = keyed.into_iter().map(|(_, series)| series).collect();
    Ok((
        Index {
            series,
            leaders,
            ..index
        },
        positions,
    ))
}

/// After roll-up there are none, and no positions.
pub(super) fn links(parts: &[&dyn Part], roll_up: bool) -> io::Result<(Links, Positions)> {
    let (mut all, mut positions) = (Links::default(), Positions::new());
    for part in parts.iter().filter(|_| !roll_up) {
        let links = part.links()?;
        positions.push(links.0.iter().map(|&link| all.position(link)).collect());
    }
    Ok((all, positions))
}

/// The tables, and their stacks in an order in which those that share their root are side by side.
pub(super) fn symbols(parts: &[&dyn Part]) -> io::Result<(Arc<Symbols>, Vec<StackId>, Positions)> {
    let (symbols, mut positions) = match parts {
        // One part's tables need no copy.
        [part] => {
            let symbols = part.symbols()?;
            let positions = Vec::from_iter(0..symbols.stacks.len() as u32);
            (symbols, vec![positions])
        }
        _ => joined(parts)?,
    };
    let mut stacks = symbols.stacks.clone();
    let path = |position: usize| {
        symbols.tables[symbols.stacks[position]]
            .locations
            .iter()
            .rev()
    };
    sort(&mut stacks, &mut positions, |a, b| path(a).cmp(path(b)));
    Ok((symbols, stacks, positions))
}

fn joined(parts: &[&dyn Part]) -> io::Result<(Arc<Symbols>, Positions)> {
    let (mut all, mut positions) = (Symbols::default(), Positions::new());
    for part in parts {
        let from = part.symbols()?;
        let mut copier = Copier::new(&from.tables, &mut all.tables);
        let copies = from.stacks.iter().map(|&id| copier.stack(id));
        positions.push(
            copies
                .map(|id| Symbols::position(&mut all.stacks, id))
                .collect(),
        );
    }
    Ok((all.into(), positions))
}

/// A note that a host repeats without a pause is kept once, and after roll-up a loss once a minute.
pub(super) fn reports(
    parts: &[&dyn Part],
    series: &Positions,
    roll_up: bool,
) -> Result<Vec<Report>, StoreError> {
    let (mut merged, mut latest) = (Vec::<Report>::new(), HashMap::new());
    for (part, series) in parts.iter().zip(series) {
        part.reports(&mut |report| {
            let mut report = report.clone();
            report
                .series
                .iter_mut()
                .for_each(|id| *id = series[*id as usize]);
            tidy(&mut report.series);
            if roll_up {
                report.window.start = minute_of(report.window.start);
            }
            let is_note = report.lost == 0;
            let key = Report {
                window: match report.window {
                    _ if is_note => Window::default(),
                    Window { start, .. } if roll_up => Window { start, end: 0 },
                    window => window,
                },
                lost: report.lost.min(1),
                // Notes may be about different series, but not one about some and one about a host.
                series: match is_note {
                    true => vec![0; report.series.len().min(1)],
                    false => report.series.clone(),
                },
                ..report.clone()
            };
            let near =
                |a: Window, b: Window| a.start.max(b.start) <= a.end.min(b.end).saturating_add(GAP);
            match latest.get(&key).map(|&at: &usize| &mut merged[at]) {
                Some(sum) if !is_note || near(sum.window, report.window) => {
                    sum.window = sum.window.union(report.window);
                    sum.lost = sum.lost.saturating_add(report.lost);
                    if sum.series.len() + report.series.len() > sum.series.capacity() {
                        tidy(&mut sum.series);
                        sum.series.reserve(sum.series.len());
                    }
                    sum.series.extend(report.series);
                }
                _ => {
                    latest.insert(key, merged.len());
                    merged.push(report);
                }
            }
            Ok(())
        })?;
    }
    merged
        .iter_mut()
        .for_each(|report| tidy(&mut report.series));
    Ok(merged)
}

fn tidy(series: &mut Vec<u32>) {
    series.sort_unstable();
    series.dedup();
}
