//! Joins the series, stacks and reports of several parts, in the order that compresses best.

use std::io;

use indexmap::IndexMap;
use profiler_model::{Copier, Window, label};
use rustc_hash::FxHashMap;

use super::super::part::{Index, Part, Report, Series, Symbols};
use crate::store::MILLISECOND;

/// What roll-up cuts times to.
const MINUTE: u64 = 60_000 * MILLISECOND;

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

/// The series of one program end up side by side. Roll-up drops thread ids.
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
        let mut copy = |id| {
            *sets.entry(id).or_insert_with(|| {
                let kept = from
                    .tables
                    .labels(id)
                    .filter(|&(name, _)| !(roll_up && name == label::THREAD_ID));
                index.tables.add_labels(kept)
            })
        };
        let copies = from.series.iter().map(|series| Series {
            measure: measures[series.measure],
            process: copy(series.process),
            thread: copy(series.thread),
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

/// Stacks that share their root end up side by side.
pub(super) fn symbols(parts: &[&dyn Part]) -> io::Result<(Symbols, Positions)> {
    let Symbols {
        mut tables,
        mut stacks,
    } = Symbols::default();
    let mut positions = Positions::new();
    for part in parts {
        let from = part.symbols()?;
        let mut copier = Copier::new(&from.tables, &mut tables);
        positions.push(
            from.stacks
                .iter()
                .map(|&id| Symbols::position(&mut stacks, copier.stack(id)))
                .collect(),
        );
    }
    let unsorted = stacks.clone();
    let path = |position: usize| tables[unsorted[position]].locations.iter().rev();
    sort(&mut stacks, &mut positions, |a, b| path(a).cmp(path(b)));
    Ok((Symbols { tables, stacks }, positions))
}

/// A note that a host repeats is kept once a minute, and after roll-up so is a loss.
pub(super) fn reports(parts: &[&dyn Part], roll_up: bool) -> io::Result<Vec<Report>> {
    let mut merged = IndexMap::<_, Report>::new();
    for part in parts {
        for mut report in part.reports()? {
            let minute = minute_of(report.window.start);
            if roll_up {
                report.window.start = minute;
            }
            let window = if roll_up || report.lost == 0 {
                Window {
                    start: minute,
                    end: 0,
                }
            } else {
                report.window
            };
            let key = Report {
                window,
                lost: report.lost.min(1),
                ..report.clone()
            };
            let sum = merged.entry(key).or_insert(Report {
                lost: 0,
                ..report.clone()
            });
            sum.window = sum.window.union(report.window);
            sum.lost = sum.lost.saturating_add(report.lost);
        }
    }
    Ok(merged.into_values().collect())
}
