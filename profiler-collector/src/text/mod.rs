//! The query API's answers as text, for the terminal, pull requests and assistants.

mod awaited;
mod comparison;
mod functions;
mod source;
mod totals;

use profiler_model::Measure;
use profiler_model::analysis::Row;
use profiler_model::format::labels;

pub use self::awaited::{awaited, main_waits};
pub(crate) use self::comparison::summary;
pub use self::comparison::{causes, diff, markdown, regressions};
pub use self::functions::{calls, not_found, top, waits};
pub use self::source::source;
pub use self::totals::{label_names, label_values, measures, search, series};
use crate::api;

/// What amounts are in.
#[derive(Clone, Copy)]
pub struct Unit<'a>(pub &'a str);

impl Unit<'_> {
    /// For an older collector, whose answer may not say. No event means the mode's clock.
    pub fn of_event(event: Option<&str>) -> Self {
        Self(Measure::counter(event.unwrap_or(Measure::CPU_CLOCK), 1).usual_unit())
    }

    pub fn show(self, amount: u64) -> String {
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

/// What a function or a line is called, with its file or module where that helps.
pub fn label(row: &api::Row) -> String {
    labels(&[row.into()]).concat()
}

fn analysed(rows: &[api::Row]) -> Vec<Row<'_>> {
    rows.iter().map(Into::into).collect()
}
