//! A flame graph as an SVG image.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

use inferno::flamegraph;
use inferno::flamegraph::color::{Color, PaletteMap};
use serde_json::Value;

use super::{Options, folded, printable};
use crate::{Mode, Profile, Quantity};

const EMPTY: &str = r#"<svg xmlns="http://www.w3.org/2000/svg" width="400" height="60"><text x="20" y="35" font-family="sans-serif">This profile has no samples.</text></svg>"#;

pub(super) fn write(profile: &Profile, options: Options, out: &mut dyn Write) -> io::Result<()> {
    let caption = profile.caption();
    let title = caption.as_ref().unwrap_or(&profile.measure.event);
    let headings = [title.clone(), profile.quality().to_string()];
    draw(
        profile,
        &folded::lines(profile, options),
        headings,
        None,
        out,
    )
}

/// The widths are those of `new`. A function is red if its total grew, and blue if it shrank.
///
/// inferno's own differential mode colours by self time, which leaves a new function white if all of its time is in its callees.
pub(super) fn write_difference(
    base: &Profile,
    new: &Profile,
    comparison: &Value,
    title: &str,
    options: Options,
    out: &mut dyn Write,
) -> io::Result<()> {
    let sides = [base, new].map(|profile| folded::lines(profile, options));
    let mut totals = BTreeMap::<&str, [f64; 2]>::new();
    for (side, lines) in sides.iter().enumerate() {
        for (stack, value) in lines.iter().filter_map(|line| line.rsplit_once(' ')) {
            let value = value.parse().unwrap_or(0.0);
            // The root's name is empty.
            for name in BTreeSet::from_iter(stack.split(';').chain([""])) {
                totals.entry(name).or_default()[side] += value;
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
    let mut colours = PaletteMap::default();
    for (name, [base, new]) in totals {
        colours.insert(name, colour(base * factor, new));
    }
    let title = format!("{title} (red grew and blue shrank, by {way})");
    let summary = comparison["summary"].as_str().unwrap_or_default();
    draw(
        new,
        &sides[1],
        [title, summary.into()],
        Some(&mut colours),
        out,
    )
}

/// White for no change, and deepest for what is new or gone.
fn colour(before: f64, after: f64) -> Color {
    let change = (after - before) / after.max(before).max(1.0);
    let pale = (250.0 - 170.0 * change.abs()) as u8;
    match change > 0.0 {
        true => Color::new(250, pale, pale),
        false => Color::new(pale, pale, 250),
    }
}

fn draw(
    profile: &Profile,
    lines: &[String],
    [title, subtitle]: [String; 2],
    colours: Option<&mut PaletteMap>,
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
    style.palette_map = colours;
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
