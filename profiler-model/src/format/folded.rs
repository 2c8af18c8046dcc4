//! Folded text: one stack a line, root first, then a space and a value.

use std::collections::BTreeMap;
use std::io::{self, Write};

use super::paths::Paths;
use super::{Options, printable};
use crate::{Mode, Profile};

pub(super) fn write(profile: &Profile, options: Options, out: &mut dyn Write) -> io::Result<()> {
    lines(profile, options)
        .iter()
        .try_for_each(|line| writeln!(out, "{line}"))
}

/// Sorted, and each stack once.
pub(super) fn lines(profile: &Profile, options: Options) -> Vec<String> {
    let paths = Paths::new(profile, options);
    let names: Vec<_> = paths
        .steps
        .iter()
        .map(|step| safe(&step.marked_label()))
        .collect();
    let mut sums = BTreeMap::<String, u64>::new();
    for (path, &value) in &paths.values {
        let frames: Vec<_> = path.iter().map(|&step| names[step].as_str()).collect();
        let sum = sums.entry(frames.join(";")).or_default();
        *sum = sum.saturating_add(value);
    }
    let shown = |value: u64| match profile.measure.mode {
        Mode::Cpu => value,
        Mode::Wall => value.saturating_add(500) / 1000,
    };
    sums.into_iter()
        .filter(|&(_, value)| shown(value) > 0)
        .map(|(stack, value)| format!("{stack} {}", shown(value)))
        .collect()
}

/// The format has no escapes, so whatever a reader would take for syntax is replaced.
fn safe(name: &str) -> String {
    let mut name = printable(name).trim().replace(';', ":");
    // `worker 3 10` would read as a line of a differential profile, with two values.
    if let Some((head, tail)) = name.rsplit_once(char::is_whitespace)
        && tail.chars().all(|c| c.is_ascii_digit() || c == '.')
    {
        name = format!("{head}_{tail}");
    }
    // A line that starts with `#` is a comment.
    if name.is_empty() || name.starts_with('#') {
        name.insert(0, '_');
    }
    name
}
