//! The formats that a profile is written in and read from.

mod comparison;
mod flame;
mod folded;
mod html;
mod paths;
mod pprof;
mod reader;
mod speedscope;
mod svg;
mod table;

use std::io::{self, Write};

pub use comparison::write_comparison;
pub use flame::FlameGraph;
pub use html::{Page, SourceText, VIEWER_FILES};
pub use pprof::plain_pprof;
pub use reader::{
    Contexts, MAX_FILE_BYTES, ReadError, Sent, read, read_as, read_pprof, read_pprof_within,
    read_sent, read_signal,
};
pub use table::{labels, table};

use crate::Profile;

/// A way to write a profile.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// Gzipped pprof.
    Pprof,
    /// One stack a line.
    Folded,
    /// A flame graph as an image.
    Svg,
    /// A flame graph as one self-contained page.
    Html,
    /// JSON for speedscope.
    Speedscope,
    /// A text table of the top functions or, with [`Options::lines`], source lines.
    Table,
}

/// How to write a profile.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// Tell frames apart by source line. pprof and HTML always have lines.
    pub lines: bool,
}

impl Format {
    /// The end of a file name that selects each format.
    pub const SUFFIXES: &[(&str, Self)] = &[
        (".pb.gz", Self::Pprof),
        (".folded", Self::Folded),
        (".svg", Self::Svg),
        (".html", Self::Html),
        (".speedscope.json", Self::Speedscope),
    ];

    /// The format that a file's name asks for, in either case.
    pub fn from_file_name(name: &str) -> Option<Self> {
        let name = name.to_ascii_lowercase();
        Self::SUFFIXES
            .iter()
            .find(|(suffix, _)| name.ends_with(suffix))
            .map(|entry| entry.1)
    }

    /// Writes `profile` in many small pieces: `out` should be buffered.
    pub fn write(self, profile: &Profile, options: Options, out: &mut dyn Write) -> io::Result<()> {
        match self {
            Self::Pprof => pprof::write(profile, out),
            Self::Folded => folded::write(profile, options, out),
            Self::Svg => svg::write(profile, options, out),
            Self::Html => html::write(profile, options, out),
            Self::Speedscope => speedscope::write(profile, options, out),
            Self::Table => table::write(profile, options, out),
        }
    }
}

/// Replaces what would break a line, steer a terminal or be illegal in XML.
fn printable(text: &str) -> String {
    let unsafe_char =
        |c: char| c.is_control() || "\u{2028}\u{2029}\u{feff}\u{fffe}\u{ffff}".contains(c);
    text.replace(unsafe_char, " ")
}
