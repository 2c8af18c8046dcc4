//! Text tables of the top functions and the hottest source lines.

use std::cmp::Reverse;
use std::io::{self, Write};

use super::paths::{Kind, Paths};
use super::{Options, printable};
use crate::{Measure, Profile};

const ROWS: usize = 25;

#[derive(Clone, Copy, Default)]
struct Row {
    own: u64,
    total: u64,
    /// The last path counted in `total`, so that recursion counts once.
    last_path: Option<usize>,
}

pub(super) fn write(profile: &Profile, options: Options, out: &mut dyn Write) -> io::Result<()> {
    let paths = Paths::new(profile, options);
    if paths.values.is_empty() {
        return writeln!(out, "No samples.");
    }
    let mut rows = vec![Row::default(); paths.steps.len()];
    for (number, (path, &value)) in paths.values.iter().enumerate() {
        for (height, &step) in path.iter().rev().enumerate() {
            let row = &mut rows[step];
            if row.last_path.replace(number) != Some(number) {
                row.total = row.total.saturating_add(value);
            }
            if height == 0 {
                row.own = row.own.saturating_add(value);
            }
        }
    }
    let mut rows: Vec<_> = rows.into_iter().zip(&paths.steps).collect();
    rows.retain(|(row, step)| row.own > 0 || matches!(step.kind, Kind::Code(_)));
    rows.sort_by_key(|(row, _)| Reverse((row.own, row.total)));

    let all = profile.total() as f64;
    let subject = if options.lines { "LINE" } else { "FUNCTION" };
    writeln!(
        out,
        "{:>7} {:>9} {:>7} {:>9}  {subject}",
        "SELF%", "SELF", "TOTAL%", "TOTAL"
    )?;
    for (row, step) in rows.iter().take(ROWS) {
        for value in [row.own, row.total] {
            write!(
                out,
                "{:>6.1}% {:>9} ",
                100.0 * value as f64 / all,
                amount(&profile.measure, value)
            )?;
        }
        writeln!(out, " {}", printable(&step.marked_label()))?;
    }
    if rows.len() > ROWS {
        writeln!(out, "... and {} more", rows.len() - ROWS)?;
    }
    Ok(())
}

fn amount(measure: &Measure, value: u64) -> String {
    Measure::show(measure.amount(value), measure.amount_unit())
}
