//! A flame graph as an SVG image.

use std::io::{self, Write};

use inferno::flamegraph;

use super::{Options, folded, printable};
use crate::{Mode, Profile};

const EMPTY: &str = r#"<svg xmlns="http://www.w3.org/2000/svg" width="400" height="60"><text x="20" y="35" font-family="sans-serif">This profile has no samples.</text></svg>"#;

pub(super) fn write(profile: &Profile, options: Options, out: &mut dyn Write) -> io::Result<()> {
    let lines = folded::lines(profile, options);
    if lines.is_empty() {
        return writeln!(out, "{EMPTY}");
    }
    let mut style = flamegraph::Options::default();
    style.title = format!("Pilotlight: {}", printable(&profile.measure.event));
    style.subtitle = Some(profile.quality().to_string());
    style.deterministic = true;
    style.count_name = match profile.measure.mode {
        Mode::Cpu => "samples".into(),
        Mode::Wall => "microseconds".into(),
    };
    flamegraph::from_lines(&mut style, lines.iter().map(String::as_str), out)
}
