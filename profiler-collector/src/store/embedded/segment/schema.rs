//! The tables of samples, series, reports and ids, to and from their columns. `docs/storage.md` lists them.

use std::io;

use profiler_model::{LabelsId, Measure, Mode, Window};

use super::super::ids::Run;
use super::super::part::{Index, NO_CPU, Report, Row, Series, Set, Wanted};
use super::table::{Column, Table, text};
use crate::store::MILLISECOND;

pub(super) type Columns = Vec<(&'static str, Column)>;

pub(super) fn write_rows(rows: &[Row]) -> Columns {
    let ints = |field: fn(&Row) -> u64| Column::ints(rows.iter().map(field));
    vec![
        ("series", ints(|row| row.series.into())),
        ("stack", ints(|row| row.stack.into())),
        ("time_ms", ints(|row| row.time / MILLISECOND)),
        (
            "cpu",
            Column::Codes(rows.iter().map(|row| row.cpu.into()).collect()),
        ),
        ("value", ints(|row| row.value)),
        ("count", ints(|row| row.count)),
    ]
}

/// Fills `rows`. Those whose time is not read get `time`.
pub(super) fn read_rows(
    table: &Table,
    wanted: &Wanted<'_>,
    time: u64,
    rows: &mut Vec<Row>,
) -> io::Result<()> {
    let series = table.ints("series")?;
    let is_wanted = |&series: &i64| (wanted.series)(series as u32);
    let start = series.iter().position(is_wanted).unwrap_or(series.len());
    let end = start
        + series[start..]
            .iter()
            .rposition(is_wanted)
            .map_or(0, |last| last + 1);
    rows.clear();
    rows.extend(series[start..end].iter().map(|&series| Row {
        series: series as u32,
        time,
        cpu: NO_CPU,
        ..Row::default()
    }));
    let mut fill = |name, set: fn(&mut Row, i64)| -> io::Result<()> {
        let cells = table.some_ints(name, start..end)?;
        rows.iter_mut()
            .zip(cells)
            .for_each(|(row, cell)| set(row, cell));
        Ok(())
    };
    fill("value", |row, cell| row.value = cell as u64)?;
    if wanted.stacks {
        fill("stack", |row, cell| row.stack = cell as u32)?;
        fill("count", |row, cell| row.count = cell as u64)?;
    }
    if wanted.times {
        fill("time_ms", |row, cell| row.time = cell as u64 * MILLISECOND)?;
    }
    if wanted.cpus {
        fill("cpu", |row, cell| row.cpu = cell as i32)?;
    }
    Ok(())
}

/// The tables `labels` and `series`.
pub(super) fn write_index(index: &Index) -> [Columns; 2] {
    let mut sets = Set::<LabelsId>::default();
    let mut numbers = |field: fn(&Series) -> LabelsId| {
        Column::ints(
            index
                .series
                .iter()
                .map(|series| sets.insert_full(field(series)).0 as u64),
        )
    };
    let measures = || {
        index
            .series
            .iter()
            .map(|series| &index.measures[series.measure])
    };
    let series = vec![
        ("id", Column::positions(index.series.len())),
        (
            "mode",
            Column::texts(measures().map(|measure| measure.mode.to_string())),
        ),
        (
            "event",
            Column::texts(measures().map(|measure| &measure.event)),
        ),
        (
            "unit",
            Column::texts(measures().map(|measure| &measure.unit)),
        ),
        (
            "period",
            Column::ints(measures().map(|measure| measure.period)),
        ),
        ("process", numbers(|series| series.process)),
        ("thread", numbers(|series| series.thread)),
        (
            "leader",
            Column::ints(index.leaders.iter().map(|&leader| leader.into())),
        ),
    ];
    let pairs = || sets.iter().map(|&id| index.tables.labels(id));
    let labels = vec![
        ("id", Column::positions(sets.len())),
        (
            "keys",
            Column::TextLists(pairs().map(|set| set.map(|pair| pair.0.into())).collect()),
        ),
        (
            "texts",
            Column::TextLists(pairs().map(|set| set.map(|pair| pair.1.into())).collect()),
        ),
    ];
    [labels, series]
}

pub(super) fn read_index(labels: &Table, series: &Table) -> io::Result<Index> {
    let mut index = Index::default();
    let (keys, texts) = (labels.text_lists("keys")?, labels.text_lists("texts")?);
    let sets = Vec::from_iter(keys.iter().zip(texts.iter()).map(|(keys, texts)| {
        index
            .tables
            .add_labels(keys.iter().map(text).zip(texts.iter().map(text)))
    }));
    let (modes, events, units) = (
        series.texts("mode")?,
        series.texts("event")?,
        series.texts("unit")?,
    );
    let (periods, processes, threads) = (
        series.ints("period")?,
        series.ints("process")?,
        series.ints("thread")?,
    );
    for row in 0..series.rows {
        let measure = Measure {
            mode: mode(text(&modes[row]))?,
            event: text(&events[row]).into(),
            unit: text(&units[row]).into(),
            period: periods[row] as u64,
        };
        index.series.insert(Series {
            measure: index.measures.insert_full(measure).0,
            process: sets[processes[row] as usize],
            thread: sets[threads[row] as usize],
        });
    }
    index.leaders = series
        .ints("leader")?
        .into_iter()
        .map(|leader| leader as u32)
        .collect();
    Ok(index)
}

fn mode(text: &str) -> io::Result<Mode> {
    text.parse().map_err(io::Error::other)
}

pub(super) fn write_reports(reports: &[Report]) -> Columns {
    let ints = |field: fn(&Report) -> u64| Column::ints(reports.iter().map(field));
    let texts = |field: fn(&Report) -> &str| Column::texts(reports.iter().map(field));
    vec![
        (
            "mode",
            Column::texts(reports.iter().map(|report| report.mode.to_string())),
        ),
        ("event", texts(|report| &report.event)),
        ("host", texts(|report| &report.host)),
        ("start_ns", ints(|report| report.window.start)),
        ("end_ns", ints(|report| report.window.end)),
        ("text", texts(|report| &report.text)),
        ("lost", ints(|report| report.lost)),
    ]
}

pub(super) fn read_reports(table: &Table) -> io::Result<Vec<Report>> {
    let (modes, events) = (table.texts("mode")?, table.texts("event")?);
    let (hosts, texts) = (table.texts("host")?, table.texts("text")?);
    let (starts, ends, lost) = (
        table.ints("start_ns")?,
        table.ints("end_ns")?,
        table.ints("lost")?,
    );
    let report = |row: usize| {
        Ok(Report {
            mode: mode(text(&modes[row]))?,
            event: text(&events[row]).into(),
            host: text(&hosts[row]).into(),
            window: Window {
                start: starts[row] as u64,
                end: ends[row] as u64,
            },
            text: text(&texts[row]).into(),
            lost: lost[row] as u64,
        })
    };
    (0..table.rows).map(report).collect()
}

pub(super) fn write_ids(runs: &[Run]) -> Columns {
    let ints = |field: fn(&Run) -> u64| Column::ints(runs.iter().map(field));
    vec![
        ("high", ints(|run| (run.first >> 64) as u64)),
        ("low", ints(|run| run.first as u64)),
        ("length", ints(|run| run.length.into())),
    ]
}

pub(super) fn read_ids(table: &Table) -> io::Result<Vec<Run>> {
    let (highs, lows, lengths) = (
        table.ints("high")?,
        table.ints("low")?,
        table.ints("length")?,
    );
    let run = |row: usize| Run {
        first: u128::from(highs[row] as u64) << 64 | u128::from(lows[row] as u64),
        length: lengths[row] as u32,
    };
    Ok((0..table.rows).map(run).collect())
}
