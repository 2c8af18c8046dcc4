//! The top functions, the waits, and a function's calls.

use profiler_model::analysis::View;
use profiler_model::format::{self, labels};

use super::awaited::{cause, holders};
use super::{Unit, analysed, label, main_waits, percent, plain, table};
use crate::api;

/// The rows of a table that follows the main one.
const FURTHER_ROWS: usize = 5;

/// Leads with what a user would look at first: for wall time the lines that wait, and for scripts their own
/// functions. With `lines` the rows are lines.
pub fn top(answer: &api::TopAnswer, lines: bool, limit: usize) -> String {
    let whole = (answer.total, answer.unit.as_str());
    let subject = if lines { "LINE" } else { "FUNCTION" };
    let mut parts = Vec::new();
    if !answer.waits.is_empty() || !answer.idle.is_empty() {
        parts.push(waits(answer, limit.min(2 * FURTHER_ROWS)));
    }
    let is_scripted = !answer.script_rows.is_empty();
    let mut rows = analysed(if is_scripted {
        &answer.script_rows
    } else {
        &answer.rows
    });
    let hidden = rows
        .extract_if(.., |row| row.function.name == View::HIDDEN)
        .next();
    let hidden = hidden.map(|row| {
        let share = percent(row.own, answer.total);
        format!("{share:.1}% is in stacks whose frames are all hidden.\n")
    });
    parts.push(format::table(&rows, limit, whole, subject) + &hidden.unwrap_or_default());
    let mut native = analysed(if is_scripted { &answer.rows } else { &[] });
    native.retain(|row| {
        row.own > 0 && !row.function.is_script() && row.function.name != View::HIDDEN
    });
    native.truncate(limit.min(FURTHER_ROWS));
    if !native.is_empty() {
        let subject = "NATIVE OR KERNEL CODE, counted above for the script that called it";
        parts.push(format::table(&native, limit, whole, subject));
    }
    parts.join("\n")
}

/// Shares are of the time that was not idle.
pub fn waits(answer: &api::TopAnswer, limit: usize) -> String {
    let unit = Unit(&answer.unit);
    let list = |header: &str, waits: &[api::Wait], limit: usize, all: u64| {
        let mut rows = Vec::new();
        for wait in waits.iter().take(limit) {
            let Some(place) = &wait.place else { continue };
            let call = if wait.call.is_empty() { "" } else { " > " };
            let (cells, place) = (unit.cells(place.total, all), label(place));
            let (state, called, cause) = (&wait.state, &wait.call, cause(wait));
            rows.push(format!("{cells}  {state:<9} {place}{call}{called}{cause}"));
            let indent = " ".repeat(cells.len() + 14);
            rows.extend(holders(wait).map(|line| format!("{indent}{line}")));
        }
        table(header, rows.into_iter())
    };
    let mut out = main_waits(answer);
    if !out.is_empty() {
        out.push('\n');
    }
    if !answer.waits.is_empty() {
        let busy = answer.total.saturating_sub(answer.idle_total);
        out += &list(
            "  BUSY%       TIME  STATE     LINE > CALL",
            &answer.waits,
            limit,
            busy,
        );
    }
    if !answer.idle.is_empty() {
        let header = format!(
            "Set aside: {} ({:.1}% of all) of threads that waited for work, most of it at",
            unit.show(answer.idle_total),
            percent(answer.idle_total, answer.total),
        );
        out += &list(&header, &answer.idle, limit.min(3), answer.total);
    }
    out
}

/// Says that no function has this name, and which may have been meant.
pub fn not_found(name: &str, suggestions: &[api::Row]) -> String {
    let names = labels(&analysed(suggestions)).join(", ");
    plain(&match suggestions {
        [] => format!("No function is called {name:?} in these samples."),
        _ => format!("No function is called {name:?}. Did you mean: {names}?"),
    })
}

/// Shares are of the function's total.
pub fn calls(answer: &api::CallsAnswer) -> String {
    let unit = Unit(&answer.unit);
    let list = |rows: &[api::Row], subject| {
        let rows = rows.iter().zip(labels(&analysed(rows)));
        let rows =
            rows.map(|(row, label)| format!("{}  {label}", unit.cells(row.total, answer.total)));
        table(&format!(" TOTAL%      TOTAL  {subject}"), rows)
    };
    let mut parts = Vec::new();
    if answer.functions.len() > 1 {
        parts.push(list(
            &answer.functions,
            "FUNCTION OF THAT NAME, summed below",
        ));
    }
    let whole = (answer.total, unit.0);
    parts.extend([
        list(&answer.callers, "CALLER"),
        list(&answer.callees, "CALLEE"),
        format::table(&analysed(&answer.lines), usize::MAX, whole, "LINE"),
    ]);
    parts.join("\n")
}
