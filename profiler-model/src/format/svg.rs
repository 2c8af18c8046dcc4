//! A flame graph as an SVG image.

use std::collections::BTreeMap;
use std::io::{self, Write};

use inferno::flamegraph;
use serde_json::Value;

use super::{Options, folded, printable};
use crate::{Mode, Profile, Quantity};

const EMPTY: &str = r#"<svg xmlns="http://www.w3.org/2000/svg" width="400" height="60"><text x="20" y="35" font-family="sans-serif">This profile has no samples.</text></svg>"#;

pub(super) fn write(profile: &Profile, options: Options, out: &mut dyn Write) -> io::Result<()> {
    let caption = profile.caption();
    let title = caption.as_ref().unwrap_or(&profile.measure.event);
    let headings = [title.clone(), profile.quality().to_string()];
    draw(profile, &folded::lines(profile, options), headings, out)
}

/// The widths are those of `new`. A frame is red if its own amount grew, and blue if it shrank.
pub(super) fn write_difference(
    base: &Profile,
    new: &Profile,
    comparison: &Value,
    title: &str,
    options: Options,
    out: &mut dyn Write,
) -> io::Result<()> {
    let mut stacks = BTreeMap::<String, [f64; 2]>::new();
    for (side, profile) in [base, new].into_iter().enumerate() {
        for line in folded::lines(profile, options) {
            if let Some((stack, value)) = line.rsplit_once(' ') {
                stacks.entry(stack.into()).or_default()[side] = value.parse().unwrap_or(0.0);
            }
        }
    }
    // The base's values, as they would be at the other side's period and length.
    let periods = base.measure.amount(1) as f64 / new.measure.amount(1) as f64;
    let durations = ["base", "new"].map(|side| comparison[side]["duration_ms"].as_f64());
    let (factor, way) = match (comparison["per"].as_str(), durations) {
        (Some("run"), _) => (periods, "amount"),
        (Some("second"), [Some(base @ 1.0..), Some(new)]) => (periods * new / base, "rate"),
        _ => (new.total() as f64 / base.total().max(1) as f64, "share"),
    };
    let lines = stacks.iter();
    let lines = lines.map(|(stack, [base, new])| format!("{stack} {:.0} {new:.0}", base * factor));
    let lines = Vec::from_iter(lines.filter(|_| new.total() > 0));
    let title = format!("{title} (red grew and blue shrank, by {way})");
    let summary = comparison["summary"].as_str().unwrap_or_default();
    draw(new, &lines, [title, summary.into()], out)
}

fn draw(
    profile: &Profile,
    lines: &[String],
    [title, subtitle]: [String; 2],
    out: &mut dyn Write,
) -> io::Result<()> {
    if lines.is_empty() {
        return writeln!(out, "{EMPTY}");
    }
    let mut style = flamegraph::Options::default();
    let (measure, caption) = (&profile.measure, profile.caption());
    style.title = format!("Pilotlight: {}", printable(&title));
    style.subtitle = Some(printable(&subtitle));
    style.deterministic = true;
    style.count_name = match (measure.mode, measure.quantity()) {
        (Mode::Wall, _) => "microseconds".into(),
        // Any other value counts periods.
        _ if measure.period != 1 => "samples".into(),
        (_, Quantity::Waiting) => "nanoseconds of waiting".into(),
        (_, Quantity::Count) if caption.is_none() => "samples".into(),
        (_, Quantity::Count) => printable(&measure.event),
        _ => printable(&measure.unit),
    };
    flamegraph::from_lines(&mut style, lines.iter().map(String::as_str), out)
}
