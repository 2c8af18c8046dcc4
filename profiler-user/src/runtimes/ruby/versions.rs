//! The layouts of each series of Ruby.

use profiler_unwind::runtime::ruby::layout::{Offsets, classes};

const V3_1: Offsets = Offsets {
    frame_bytes: 64,
    line_table: 120,
    first_line_shift: 1,
    embedded_text: 16,
    classes: classes::TABLE,
    singleton_bit: 12,
    class_name: 0,
    attached: 0,
    parent: 168,
    links_early: 1,
};

const V3_2: Offsets = Offsets {
    line_table: 112,
    parent: 160,
    links_early: 0,
    first_line_shift: 0,
    embedded_text: 24,
    classes: classes::SHAPE,
    ..V3_1
};

const V3_3: Offsets = Offsets {
    frame_bytes: 56,
    classes: classes::MEMBERS,
    class_name: 152,
    attached: 128,
    ..V3_2
};

const V3_4: Offsets = Offsets {
    singleton_bit: 13,
    ..V3_3
};

const V4_0: Offsets = Offsets {
    attached: 136,
    parent: 168,
    ..V3_4
};

const ROWS: &[(&str, Offsets)] = &[
    ("3.1.", V3_1),
    ("3.2.", V3_2),
    ("3.3.", V3_3),
    ("3.4.", V3_4),
    ("4.0.", V4_0),
];

/// The version in `ruby_description`: `3.1.2` of `ruby 3.1.2p20 (2022-04-12 ...`. That of a
/// preview or a snapshot keeps its suffix.
pub(super) fn parse(description: &str) -> Option<String> {
    let word = description.strip_prefix("ruby ")?.split(' ').next()?;
    let is_level = |(_, level): &(&str, &str)| level.parse::<u32>().is_ok();
    let version = word
        .split_once('p')
        .filter(is_level)
        .map_or(word, |it| it.0);
    let is_plain = |c: char| c.is_ascii_alphanumeric() || c == '.';
    (version.len() <= 32 && version.chars().all(is_plain)).then(|| version.to_owned())
}

pub(super) fn offsets(version: &str) -> Result<Offsets, String> {
    let is_release_of =
        |series| (version.strip_prefix(series)).is_some_and(|patch| patch.parse::<u8>().is_ok());
    let row = ROWS.iter().find(|(series, _)| is_release_of(*series));
    row.map(|(_, offsets)| *offsets).ok_or_else(|| {
        format!("it is Ruby {version}, and only the releases of 3.1 to 3.4 and 4.0 are known")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_releases_of_known_series_have_a_layout() {
        for (description, version, is_known) in [
            ("ruby 3.1.2p20 (2022-04-12)", "3.1.2", true),
            ("ruby 4.0.6 (2026-07-14) +PRISM", "4.0.6", true),
            ("ruby 3.0.7p220 (2024-04-23)", "3.0.7", false),
            ("ruby 3.4.0preview2 (2024-10-07)", "3.4.0preview2", false),
            ("ruby 4.0.0dev (2025-11-08)", "4.0.0dev", false),
            ("ruby 3.10.1 (2030-01-01)", "3.10.1", false),
        ] {
            assert_eq!(parse(description).as_deref(), Some(version));
            assert_eq!(offsets(version).is_ok(), is_known, "{version}");
        }
    }
}
