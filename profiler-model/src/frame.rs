//! Frames as people read them: inlined calls expanded, and a stand-in where there is no name.

use std::borrow::Cow;

use crate::{Ending, Language, Location, LocationId, Stack, StrId, Tables};

/// One logical frame of a [`Location`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Frame<'a> {
    /// The function's name, or `module+0xOFFSET`.
    pub name: Cow<'a, str>,
    /// Empty if unknown.
    pub file: &'a str,
    /// 0 if unknown.
    pub line: u32,
    pub language: Language,
    /// Whether the compiler inlined it into the next frame.
    pub inlined: bool,
}

impl Tables {
    /// The logical frames of a location, innermost first. There is at least one.
    pub fn frames(&self, id: LocationId) -> impl DoubleEndedIterator<Item = Frame<'_>> {
        let location = &self[id];
        (0..location.lines.len().max(1)).map(move |depth| {
            let line = location.lines.get(depth);
            let function = line.map(|line| &self[line.function]);
            Frame {
                name: match function {
                    Some(function) if function.name != StrId::EMPTY => self[function.name].into(),
                    _ => self.stand_in(location).into(),
                },
                file: function.map_or("", |function| &self[function.file]),
                line: line.map_or(0, |line| line.line),
                language: location.language,
                inlined: depth + 1 < location.lines.len(),
            }
        })
    }

    /// Whether the location has a function's name.
    pub fn is_named(&self, id: LocationId) -> bool {
        self[id]
            .lines
            .iter()
            .any(|line| self[line.function].name != StrId::EMPTY)
    }

    /// `[truncated]` or `[incomplete: REASON]`: what stands in for a missing root.
    pub fn ending_marker(&self, ending: Ending) -> Option<String> {
        match ending {
            Ending::Complete => None,
            Ending::Truncated => Some("[truncated]".into()),
            Ending::Incomplete(reason) => Some(format!("[incomplete: {}]", &self[reason])),
        }
    }

    /// Whether it has user frames besides a runtime's. If not, those are all that there is to show.
    pub(crate) fn has_own_frames(&self, stack: &Stack) -> bool {
        let mut locations = stack.locations.iter().map(|&id| &self[id]);
        locations
            .any(|location| !location.runtime_internal && location.language != Language::Kernel)
    }

    pub(crate) fn stand_in(&self, location: &Location) -> String {
        let path = location
            .module
            .map_or("", |module| &self[self[module].path]);
        let name = path.rsplit('/').next().filter(|name| !name.is_empty());
        format!("{}+{:#x}", name.unwrap_or("[unknown]"), location.address)
    }
}
