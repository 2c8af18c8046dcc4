//! Text tables of the top functions and the hottest source lines.

use std::fmt::Write as _;
use std::io::{self, Write};

use super::{Options, printable};
use crate::analysis::{Functions, Ownership, Row, UNNAMED, short_path};
use crate::{Measure, Profile};

const ROWS: usize = 25;

pub(super) fn write(profile: &Profile, options: Options, out: &mut dyn Write) -> io::Result<()> {
    let functions = Functions::new(profile, &Ownership::default(), options.lines);
    let whole = (functions.total(), profile.measure.amount_unit());
    let subject = if options.lines { "LINE" } else { "FUNCTION" };
    out.write_all(table(&functions.rows(), ROWS, whole, subject).as_bytes())
}

/// The first `limit` of `rows`, with their shares of an amount in a unit.
pub fn table(rows: &[Row<'_>], limit: usize, (all, unit): (u64, &str), subject: &str) -> String {
    if rows.is_empty() {
        return "No samples.\n".into();
    }
    let mut out = format!("  SELF%      SELF  TOTAL%     TOTAL  {subject}\n");
    let shown = &rows[..limit.min(rows.len())];
    for (row, label) in shown.iter().zip(labels(shown)) {
        for amount in [row.own, row.total] {
            let share = 100.0 * amount as f64 / all.max(1) as f64;
            let _ = write!(out, "{share:>6.1}% {:>9} ", Measure::show(amount, unit));
        }
        let _ = writeln!(out, " {label}");
    }
    if rows.len() > limit {
        let _ = writeln!(out, "... and {} more", rows.len() - limit);
    }
    out
}

/// What each row is called. Native code gets its origin only where its name would not tell it from another row.
pub fn labels(rows: &[Row<'_>]) -> Vec<String> {
    let mut origins = rustc_hash::FxHashMap::<_, Option<&str>>::default();
    for function in rows.iter().map(|row| &row.function) {
        let known = origins
            .entry(&function.name)
            .or_insert(Some(function.origin));
        *known = known.filter(|&origin| origin == function.origin);
    }
    let label = |row: &Row<'_>| {
        let function = &row.function;
        let (name, origin) = (&function.name, short_path(function.origin));
        let is_plain = origins[name].is_some() && !function.is_script() && name != UNNAMED;
        let text = match function.start_line {
            _ if row.line > 0 && !row.file.is_empty() => {
                format!("{name} ({}:{})", short_path(row.file), row.line)
            }
            _ if is_plain || origin.is_empty() => name.to_string(),
            0 => format!("{name} ({origin})"),
            line => format!("{name} ({origin}:{line})"),
        };
        printable(&text)
            + if function.frame_type == "kernel" {
                "_[k]"
            } else {
                ""
            }
    };
    rows.iter().map(label).collect()
}
