//! The query API's answers as text tables.

use std::io::{self, ErrorKind, Write};
use std::time::{Duration, UNIX_EPOCH};

use profiler_collector::api;
use profiler_model::Measure;

/// What amounts are in.
#[derive(Clone, Copy)]
pub struct Unit<'a>(pub &'a str);

impl Unit<'_> {
    /// For an older collector, whose answer may not say. No event means the mode's clock.
    pub fn of_event(event: Option<&str>) -> Self {
        Self(Measure::counter(event.unwrap_or(Measure::CPU_CLOCK), 1).usual_unit())
    }

    fn show(self, amount: u64) -> String {
        Measure::show(amount, self.0)
    }

    /// Two cells: the share of `all`, and the amount.
    fn cells(self, amount: u64, all: u64) -> String {
        format!("{:>6.1}% {:>10}", percent(amount, all), self.show(amount))
    }
}

/// Says what a total is, where its event's name does not.
pub fn caption(measure: &api::MeasureKind, total: u64) -> Option<String> {
    let stated = Measure {
        mode: measure.mode.parse().ok()?,
        unit: measure.unit.clone(),
        ..Measure::counter(&measure.event, 1)
    };
    let caption = stated.caption(measure.kind.parse().ok()?, total);
    caption.as_deref().map(plain)
}

/// A reader that stops early, as `head` does, is no error.
pub fn print(text: &str) -> io::Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        other => other,
    }
}

/// Names come from profiled programs, and must not steer the terminal.
pub fn plain(text: &str) -> String {
    text.replace(char::is_control, " ")
}

fn percent(amount: u64, all: u64) -> f64 {
    100.0 * amount as f64 / all.max(1) as f64
}

fn lines(rows: impl IntoIterator<Item = String>) -> String {
    rows.into_iter().map(|row| plain(&row) + "\n").collect()
}

fn table(header: &str, rows: impl Iterator<Item = String>) -> String {
    format!("{header}\n{}", lines(rows))
}

fn place(name: &str, file: &str, line: u32) -> String {
    match line {
        0 => name.into(),
        _ => format!("{name} ({file}:{line})"),
    }
}

fn or_none(value: &str) -> &str {
    if value.is_empty() { "[none]" } else { value }
}

pub fn measures(answer: api::MeasuresAnswer) -> String {
    let rows = answer.measures.iter().map(|kind| match kind.kind.as_str() {
        "" | "sum" => format!("{:<5} {:<12} {}", kind.mode, kind.unit, kind.event),
        other => format!(
            "{:<5} {:<12} {} ({other})",
            kind.mode, kind.unit, kind.event
        ),
    });
    table("MODE  UNIT         EVENT", rows)
}

pub fn label_names(answer: api::LabelNamesAnswer) -> String {
    lines(answer.names)
}

pub fn label_values(answer: api::LabelValuesAnswer, unit: Unit<'_>) -> String {
    let rows = answer
        .values
        .iter()
        .map(|row| format!("{}  {}", unit.cells(row.total, answer.total), row.value));
    table(" TOTAL%      TOTAL  VALUE", rows)
}

/// One row for each step in which a series has samples.
pub fn series(answer: api::SeriesAnswer, unit: Unit<'_>) -> String {
    let mut all = Vec::from_iter(
        answer
            .series
            .iter()
            .map(|series| (series.value.as_str(), &series.values)),
    );
    all.push(("[the rest]", &answer.other));
    let mut rows = Vec::new();
    for step in 0..all[0].1.len() {
        let start =
            UNIX_EPOCH + Duration::from_millis(answer.from_ms + step as u64 * answer.step_ms);
        for (value, amounts) in &all {
            if let Some(&amount @ 1..) = amounts.get(step) {
                rows.push(format!(
                    "{} {:>10}  {value}",
                    humantime::format_rfc3339_millis(start),
                    unit.show(amount)
                ));
            }
        }
    }
    table(
        "START                         TOTAL  VALUE",
        rows.into_iter(),
    )
}

fn functions(rows: &[api::Row], all: u64, unit: Unit<'_>, subject: &str) -> String {
    let rows = rows.iter().map(|row| {
        let name = place(&row.name, &row.file, row.line);
        format!(
            "{} {}  {name}",
            unit.cells(row.self_, all),
            unit.cells(row.total, all)
        )
    });
    table(
        &format!("  SELF%       SELF  TOTAL%      TOTAL  {subject}"),
        rows,
    )
}

pub fn top(answer: api::TopAnswer, unit: Unit<'_>) -> String {
    functions(&answer.rows, answer.total, unit, "FUNCTION")
}

/// Shares are of the function's total.
pub fn calls(answer: api::CallsAnswer, unit: Unit<'_>) -> String {
    let list = |rows: &[api::Row], subject| {
        let rows = rows
            .iter()
            .map(|row| format!("{}  {}", unit.cells(row.total, answer.total), row.name));
        table(&format!(" TOTAL%      TOTAL  {subject}"), rows)
    };
    let lines = functions(&answer.lines, answer.total, unit, "LINE");
    [
        list(&answer.callers, "CALLER"),
        list(&answer.callees, "CALLEE"),
        lines,
    ]
    .join("\n")
}

/// A share is of all that was sampled with the value.
pub fn search(answer: api::SearchAnswer, unit: Unit<'_>) -> String {
    let rows = answer
        .matches
        .iter()
        .map(|row| format!("{}  {}", unit.cells(row.total, row.of), or_none(&row.value)));
    table(" SHARE%      TOTAL  VALUE", rows)
}

/// Changes are in percentage points. Shares alone would hide that a heap has doubled, so bytes,
/// waiting and levels also get each function's own amounts.
pub fn diff(answer: &api::DiffAnswer) -> String {
    let measure = answer.measure.as_ref();
    let measure =
        measure.filter(|it| caption(it, 0).is_some() && answer.base_measure.as_ref() == Some(it));
    let amounts = |base: &str, new: &str| {
        measure
            .map(|_| format!("{base:>10} {new:>10}  "))
            .unwrap_or_default()
    };
    let unit = Unit(&answer.unit);
    let rows = answer.rows.iter().map(|row| {
        let cells = |base, new, change: f64| {
            format!(
                "{:>6.1}% {:>6.1}% {:>+7.1}",
                percent(base, answer.base_total),
                percent(new, answer.total),
                100.0 * change
            )
        };
        let remark = match (row.base_total, row.total) {
            (0, _) => "  [appeared]",
            (_, 0) => "  [vanished]",
            _ => "",
        };
        format!(
            "{}  {}  {}{}{remark}",
            cells(row.base_self, row.self_, row.self_change),
            cells(row.base_total, row.total, row.total_change),
            amounts(&unit.show(row.base_self), &unit.show(row.self_)),
            place(&row.name, &row.file, row.line)
        )
    });
    let amounts = amounts("BASE", "SELF");
    table(
        &format!("   BASE    SELF  CHANGE     BASE   TOTAL  CHANGE  {amounts}FUNCTION"),
        rows,
    )
}
