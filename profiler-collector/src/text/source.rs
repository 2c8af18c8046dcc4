//! A function's lines and instructions, each with a bar for its cost.

use super::{Unit, label, lines, percent};
use crate::api;

const BAR_CELLS: u64 = 8;
/// A cell that is filled by one eighth, two eighths and so on.
const EIGHTHS: [char; 8] = ['▏', '▎', '▍', '▌', '▋', '▊', '▉', '█'];
const TAB: usize = 4;

/// The shares of a row, and a bar that is full at `most`. A row with no samples is blank.
fn heat(own: u64, total: u64, all: u64, most: u64) -> String {
    let share = |amount| match amount {
        0 => String::new(),
        _ => format!("{:.1}%", percent(amount, all)),
    };
    let eighths = (u128::from(total) * u128::from(8 * BAR_CELLS)).div_ceil(most.max(1).into());
    let cells = (0..eighths as usize).step_by(8);
    let bar = String::from_iter(cells.map(|start| EIGHTHS[(eighths as usize - start).min(8) - 1]));
    let width = BAR_CELLS as usize;
    format!("{:>7} {:>7} {bar:<width$}", share(own), share(total))
}

/// Spaces for tabs, and nothing that would change the order in which the line is read.
fn code(text: &str) -> String {
    let (mut out, mut column) = (String::new(), 0);
    for c in text.chars() {
        let (c, count) = match c {
            '\t' => (' ', TAB - column % TAB),
            '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => ('\u{fffd}', 1),
            c => (c, 1),
        };
        out.extend(std::iter::repeat_n(c, count));
        column += count;
    }
    out
}

fn file(file: &api::SourceFile, all: u64) -> Vec<String> {
    let mut rows = vec![String::new()];
    rows.push(match file.found_in.as_str() {
        place if place.is_empty() || place == file.file => file.file.clone(),
        place => format!("{}, from {place}", file.file),
    });
    rows.extend((!file.warning.is_empty()).then(|| format!("warning: {}", file.warning)));
    rows.push("  SELF%  TOTAL%            LINE".into());
    let most = file.lines.iter().map(|it| it.total).max().unwrap_or(0);
    let mut last = None;
    for line in &file.lines {
        let has_gap = last
            .replace(line.line)
            .is_some_and(|last| line.line.abs_diff(last) > 1);
        if has_gap && !file.found_in.is_empty() {
            rows.push(format!("{:>31}", "…"));
        }
        let heat = heat(line.self_, line.total, all, most);
        let row = format!("{heat} {:>6}  {}", line.line, code(&line.text));
        rows.push(row.trim_end().into());
    }
    rows
}

fn instructions(all: &[api::Instruction], total: u64) -> Vec<String> {
    let most = all.iter().map(|it| it.total).max().unwrap_or(0);
    let rows = all.iter().map(|it| {
        let line = Some(it.line).filter(|&line| line > 0);
        let line = line.map(|line| line.to_string()).unwrap_or_default();
        let heat = heat(it.self_, it.total, total, most);
        format!("{heat} {line:>6} {:>#9x}  {}", it.offset, it.text)
    });
    let header = ["", "  SELF%  TOTAL%            LINE    OFFSET  INSTRUCTION"];
    header.map(String::from).into_iter().chain(rows).collect()
}

/// Shares are of the function's total. It is empty if no function was found: see [`super::not_found`].
pub fn source(answer: &api::SourceAnswer) -> String {
    let Some(function) = &answer.function else {
        return String::new();
    };
    let unit = Unit(answer.measure.as_ref().map_or("", |it| &it.unit));
    let mut rows = vec![format!(
        "{}: {} in all ({:.1}% of the profile), {} of its own, {} samples",
        label(function),
        unit.show(function.total),
        percent(function.total, answer.total),
        unit.show(function.self_),
        answer.samples,
    )];
    rows.extend(answer.others.iter().map(|other| {
        let start = Some(other.start_line).filter(|&line| line > 0);
        let start = start.map(|line| format!(":{line}")).unwrap_or_default();
        let amount = unit.show(other.total);
        format!(
            "Another of that name has {amount}, in {}{start}",
            other.origin
        )
    }));
    rows.extend(answer.files.iter().flat_map(|it| file(it, function.total)));
    if !answer.instructions.is_empty() {
        rows.extend(instructions(&answer.instructions, function.total));
    }
    lines(rows)
}
