//! The tables of samples, series, links, reports and ids, to and from their columns. `docs/storage.md` lists them.

use std::io;
use std::iter::repeat_n;
use std::ops::Range;

use parquet::data_type::Int64Type;
use profiler_model::{Kind, LabelsId, Link, Measure, Mode, Window};

use super::super::ids::Run;
use super::super::part::{Index, Links, NO_CPU, Report, Row, Series, Set, Stored, Visit, Wanted};
use super::table::{BATCH_ROWS, Column, Columns, Cursor, Table, text};
use crate::store::{MILLISECOND, StoreError};

/// So many rows stay in the first level of the cache while their columns are filled in.
const VISITED_ROWS: usize = 512;

pub(super) fn write_rows(rows: &[Row]) -> Columns<'_> {
    let ints = |field: fn(&Row) -> u64| Column::ints(rows.iter().map(field));
    vec![
        ("series", ints(|row| row.series.into())),
        ("stack", ints(|row| row.stack.into())),
        ("time_ms", ints(|row| row.time / MILLISECOND)),
        ("cpu", Column::codes(rows.iter().map(|row| row.cpu.into()))),
        ("link", ints(|row| row.link.into())),
        ("value", ints(|row| row.value)),
        ("count", ints(|row| row.count)),
    ]
}

/// Rows whose time is not read get `time`.
pub(super) fn read_rows(
    table: &Table,
    wanted: &Wanted<'_>,
    time: u64,
    visit: Visit<'_>,
) -> Result<(), StoreError> {
    // Rows are in order of series, so the wanted ones lie in runs.
    let (mut series, mut runs) = (table.ints("series")?, Vec::<(u32, Range<usize>)>::new());
    for start in (0..table.rows).step_by(BATCH_ROWS) {
        let (mut cells, mut at) = (series.batch(BATCH_ROWS)?, start);
        while let Some(&cell) = cells.first() {
            let length = run_length(cells);
            match runs.last_mut() {
                Some((last, run)) if *last == cell as u32 && run.end == at => run.end += length,
                _ if (wanted.series)(cell as u32) => runs.push((cell as u32, at..at + length)),
                _ => {}
            }
            (cells, at) = (&cells[length..], at + length);
        }
    }
    let (stacks, own) = (wanted.stacks, wanted.own_labels);
    let column = |is_wanted: bool, name| is_wanted.then(|| table.ints(name)).transpose();
    let mut columns = [
        column(true, "value")?,
        column(stacks, "stack")?,
        column(stacks, "count")?,
        column(wanted.times, "time_ms")?,
        column(own, "cpu")?,
        column(own && table.has("link"), "link")?,
    ];
    let blank = Row {
        time,
        cpu: NO_CPU,
        ..Row::default()
    };
    let (mut rows, mut position) = (vec![blank; VISITED_ROWS], 0);
    for span in runs.chunk_by(|before, after| before.1.end == after.1.start) {
        let (start, end) = (span[0].1.start, span[span.len() - 1].1.end);
        for column in columns.iter_mut().flatten() {
            column.skip(start - position)?;
        }
        position = end;
        let mut series = span.iter().flat_map(|it| repeat_n(it.0, it.1.len()));
        for at in (start..end).step_by(VISITED_ROWS) {
            let rows = &mut rows[..VISITED_ROWS.min(end - at)];
            (rows.iter_mut().zip(&mut series)).for_each(|(row, series)| row.series = series);
            let [values, stacks, counts, times, cpus, links] = &mut columns;
            fill(rows, values, |row, cell| row.value = cell as u64)?;
            fill(rows, stacks, |row, cell| row.stack = cell as u32)?;
            fill(rows, counts, |row, cell| row.count = cell as u64)?;
            fill(rows, times, |row, cell| {
                row.time = cell as u64 * MILLISECOND
            })?;
            fill(rows, cpus, |row, cell| row.cpu = cell as i32)?;
            fill(rows, links, |row, cell| row.link = cell as u32)?;
            visit(rows)?;
        }
    }
    Ok(())
}

/// How many cells at the start are equal.
fn run_length(cells: &[i64]) -> usize {
    const STRIDE: usize = 16;
    let is_same = |chunk: &&[i64]| chunk.iter().fold(true, |same, &it| same & (it == cells[0]));
    let whole = STRIDE * cells.chunks_exact(STRIDE).take_while(is_same).count();
    whole
        + cells[whole..]
            .iter()
            .take_while(|&&it| it == cells[0])
            .count()
}

fn fill(
    rows: &mut [Row],
    column: &mut Option<Cursor<Int64Type>>,
    set: impl Fn(&mut Row, i64),
) -> io::Result<()> {
    if let Some(column) = column {
        let cells = column.batch(rows.len())?;
        (rows.iter_mut().zip(cells)).for_each(|(row, &cell)| set(row, cell));
    }
    Ok(())
}

/// The tables `labels` and `series`.
pub(super) fn write_index(
    index: &Index,
    mut table: impl FnMut(&str, Columns<'_>) -> io::Result<()>,
) -> io::Result<()> {
    let mut sets = Set::<LabelsId>::default();
    let mut numbers = |field: fn(&Series) -> LabelsId| {
        let numbers = index
            .series
            .iter()
            .map(|series| sets.insert_full(field(series)).0 as u64);
        Column::ints(Vec::from_iter(numbers).into_iter())
    };
    let stored = || index.series.iter().map(|it| &index.measures[it.measure]);
    let measures = || stored().map(|it| &it.measure);
    let snapshots = stored().map(|it| it.counts_snapshots.into());
    let leaders = index.leaders.iter().map(|&leader| leader.into());
    let columns = vec![
        ("id", Column::positions(index.series.len())),
        (
            "mode",
            Column::texts(measures().map(|it| it.mode.to_string())),
        ),
        ("event", Column::texts(measures().map(|it| &it.event))),
        ("unit", Column::texts(measures().map(|it| &it.unit))),
        ("period", Column::ints(measures().map(|it| it.period))),
        ("kind", Column::texts(stored().map(|it| it.kind.name()))),
        ("snapshots", Column::ints(snapshots)),
        ("process", numbers(|series| series.process)),
        ("thread", numbers(|series| series.thread)),
        ("leader", Column::ints(leaders)),
    ];
    table("series", columns)?;
    let pairs = || sets.iter().map(|&id| index.tables.labels(id));
    let keys = pairs().map(|set| set.map(|pair| pair.0));
    let texts = pairs().map(|set| set.map(|pair| pair.1));
    let columns = vec![
        ("id", Column::positions(sets.len())),
        ("keys", Column::text_lists(keys)),
        ("texts", Column::text_lists(texts)),
    ];
    table("labels", columns)
}

pub(super) fn read_index(labels: &Table, series: &Table) -> io::Result<Index> {
    let (mut index, mut sets) = (Index::default(), Vec::new());
    let (mut keys, mut texts) = (labels.text_lists("keys")?, labels.text_lists("texts")?);
    for _ in 0..labels.rows {
        let (keys, texts) = (
            keys.list()?.iter().map(text),
            texts.list()?.iter().map(text),
        );
        sets.push(index.tables.add_labels(keys.zip(texts)));
    }
    let (mut modes, mut events) = (series.texts("mode")?, series.texts("event")?);
    let (mut units, mut periods) = (series.texts("unit")?, series.ints("period")?);
    let (mut processes, mut threads) = (series.ints("process")?, series.ints("thread")?);
    let mut leaders = series.ints("leader")?;
    // Version 1 has neither.
    let mut kinds = match series.has("kind") {
        true => Some((series.texts("kind")?, series.ints("snapshots")?)),
        false => None,
    };
    for _ in 0..series.rows {
        let measure = Measure {
            mode: mode(modes.text()?)?,
            event: events.text()?.into(),
            unit: units.text()?.into(),
            period: periods.int()? as u64,
        };
        let (kind, counts_snapshots) = match &mut kinds {
            Some((kinds, snapshots)) => (
                kinds.text()?.parse().map_err(io::Error::other)?,
                snapshots.int()? != 0,
            ),
            None => (Kind::Sum, false),
        };
        let stored = Stored {
            measure,
            kind,
            counts_snapshots,
        };
        index.series.insert(Series {
            measure: index.measures.insert_full(stored).0,
            process: sets[processes.int()? as usize],
            thread: sets[threads.int()? as usize],
        });
        index.leaders.push(leaders.int()? as u32);
    }
    Ok(index)
}

fn mode(text: &str) -> io::Result<Mode> {
    text.parse().map_err(io::Error::other)
}

pub(super) fn write_reports(reports: &[Report]) -> Columns<'_> {
    let ints = |field: fn(&Report) -> u64| Column::ints(reports.iter().map(field));
    let texts = |field: fn(&Report) -> &str| Column::texts(reports.iter().map(field));
    let modes = reports.iter().map(|report| report.mode.to_string());
    let series = reports
        .iter()
        .map(|it| it.series.iter().map(|&id| id.into()));
    vec![
        ("mode", Column::texts(modes)),
        ("event", texts(|report| &report.event)),
        ("host", texts(|report| &report.host)),
        ("start_ns", ints(|report| report.window.start)),
        ("end_ns", ints(|report| report.window.end)),
        ("text", texts(|report| &report.text)),
        ("lost", ints(|report| report.lost)),
        ("series", Column::int_lists(series)),
        ("dropped", texts(|report| &report.dropped)),
    ]
}

pub(super) fn read_reports(
    table: &Table,
    visit: &mut dyn FnMut(&Report) -> Result<(), StoreError>,
) -> Result<(), StoreError> {
    let (mut modes, mut events) = (table.texts("mode")?, table.texts("event")?);
    let (mut hosts, mut texts) = (table.texts("host")?, table.texts("text")?);
    let (mut starts, mut ends) = (table.ints("start_ns")?, table.ints("end_ns")?);
    let mut lost = table.ints("lost")?;
    // The first release wrote neither.
    let mut scopes = match table.has("series") {
        true => Some((table.int_lists("series")?, table.texts("dropped")?)),
        false => None,
    };
    for _ in 0..table.rows {
        let (series, dropped) = match &mut scopes {
            Some((series, dropped)) => (series.list()?, dropped.text()?),
            None => Default::default(),
        };
        visit(&Report {
            mode: mode(modes.text()?)?,
            event: events.text()?.into(),
            host: hosts.text()?.into(),
            window: Window {
                start: starts.int()? as u64,
                end: ends.int()? as u64,
            },
            text: texts.text()?.into(),
            lost: lost.int()? as u64,
            series: series.iter().map(|&id| id as u32).collect(),
            dropped: dropped.into(),
        })?;
    }
    Ok(())
}

pub(super) fn write_links(links: &Links) -> Columns<'_> {
    let ints = |field: fn(&Link) -> u64| Column::ints(links.0.iter().map(field));
    vec![
        ("id", Column::positions(links.0.len())),
        (
            "trace_high",
            ints(|it| (u128::from_be_bytes(it.trace_id) >> 64) as u64),
        ),
        (
            "trace_low",
            ints(|it| u128::from_be_bytes(it.trace_id) as u64),
        ),
        ("span", ints(|it| u64::from_be_bytes(it.span_id))),
    ]
}

pub(super) fn read_links(table: &Table) -> io::Result<Links> {
    let (mut highs, mut lows) = (table.ints("trace_high")?, table.ints("trace_low")?);
    let (mut spans, mut links) = (table.ints("span")?, Links::default());
    for _ in 0..table.rows {
        let trace = u128::from(highs.int()? as u64) << 64 | u128::from(lows.int()? as u64);
        links.position(Link {
            trace_id: trace.to_be_bytes(),
            span_id: spans.int()?.to_be_bytes(),
        });
    }
    Ok(links)
}

pub(super) fn write_ids(runs: &[Run]) -> Columns<'_> {
    let ints = |field: fn(&Run) -> u64| Column::ints(runs.iter().map(field));
    vec![
        ("high", ints(|run| (run.first >> 64) as u64)),
        ("low", ints(|run| run.first as u64)),
        ("length", ints(|run| run.length.into())),
    ]
}

pub(super) fn read_ids(table: &Table) -> io::Result<Vec<Run>> {
    let (mut highs, mut lows) = (table.ints("high")?, table.ints("low")?);
    let mut lengths = table.ints("length")?;
    let run = |_| {
        Ok(Run {
            first: u128::from(highs.int()? as u64) << 64 | u128::from(lows.int()? as u64),
            length: lengths.int()? as u32,
        })
    };
    (0..table.rows).map(run).collect()
}
