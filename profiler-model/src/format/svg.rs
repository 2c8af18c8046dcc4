//! A flame graph as an SVG image.

use std::io::{self, Write};

use inferno::flamegraph;

use super::{Options, folded, printable};
use crate::{Mode, Profile, Quantity};

const EMPTY: &str = r#"<svg xmlns="http://www.w3.org/2000/svg" width="400" height="60"><text x="20" y="35" font-family="sans-serif">This profile has no samples.</text></svg>"#;

pub(super) fn write(profile: &Profile, options: Options, out: &mut dyn Write) -> io::Result<()> {
    let lines = folded::lines(profile, options);
    if lines.is_empty() {
        return writeln!(out, "{EMPTY}");
    }
    let mut style = flamegraph::Options::default();
    let (measure, caption) = (&profile.measure, profile.caption());
    let subject = caption.as_ref().unwrap_or(&measure.event);
    style.title = format!("Pilotlight: {}", printable(subject));
    style.subtitle = Some(profile.quality().to_string());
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
