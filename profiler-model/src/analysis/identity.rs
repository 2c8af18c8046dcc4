//! What makes two frames the same function.

use std::borrow::Cow;

use crate::{Language, LocationId, Tables};

/// Parts of the names that runtimes and compilers give to functions that have none.
const CLOSURES: &[&str] = &[
    "(anonymous)",
    "<anonymous>",
    "<dictcomp>",
    "<genexpr>",
    "<lambda>",
    "<listcomp>",
    "<setcomp>",
    "block in ",
    "{closure",
];
/// A `static` function's name is unique only within its file.
const C_SOURCES: &[&str] = &[".c", ".cc", ".cpp", ".cxx"];

/// A function: its name, and its file or module.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Identity<'a> {
    pub name: Cow<'a, str>,
    /// As `profile.frame.type` spells it.
    pub frame_type: &'a str,
    /// Its file or, for native code from any but a C or C++ source file, its module's file name.
    pub origin: &'a str,
    /// Where a closure starts. Any other function has 0, and stays the same when lines are added above it.
    pub start_line: u32,
}

impl Language {
    /// Whether a runtime runs it, whose own native code is then beside the point.
    pub fn is_script(self) -> bool {
        !matches!(self, Self::Native | Self::Kernel | Self::Go | Self::Jit)
    }
}

/// Each row of an answer repeats its origin, so only the end of an absurd one counts.
fn shortened(path: &str) -> &str {
    const MAX_BYTES: usize = 1024;
    &path[path.ceil_char_boundary(path.len().saturating_sub(MAX_BYTES))..]
}

pub(super) fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

impl Tables {
    /// The function of each of [`Self::frames`].
    pub fn identities(&self, id: LocationId) -> impl Iterator<Item = Identity<'_>> {
        let location = &self[id];
        let module = file_name(self.module_path(id));
        let is_native = matches!(location.language, Language::Native | Language::Kernel);
        self.frames(id).enumerate().map(move |(depth, frame)| {
            let is_c = || C_SOURCES.iter().any(|end| frame.file.ends_with(end));
            let by_module = frame.file.is_empty() || is_native && !module.is_empty() && !is_c();
            let is_closure = CLOSURES.iter().any(|part| frame.name.contains(part));
            let line = location.lines.get(depth).filter(|_| is_closure);
            Identity {
                name: frame.name,
                frame_type: self.frame_type(id),
                origin: shortened(if by_module { module } else { frame.file }),
                start_line: line.map_or(0, |line| self[line.function].start_line),
            }
        })
    }

    /// Empty if the location has no module.
    pub fn module_path(&self, id: LocationId) -> &str {
        self[id].module.map_or("", |id| &self[self[id].path])
    }
}

impl Identity<'_> {
    pub fn is_script(&self) -> bool {
        self.frame_type != "marker" && Language::from_frame_type(self.frame_type).is_script()
    }
}
