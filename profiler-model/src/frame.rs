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

    /// As [`Self::frames`], for output by line: with `exact`, a function that is only known by its
    /// start shows the location's own address.
    pub fn places(
        &self,
        id: LocationId,
        exact: bool,
    ) -> impl DoubleEndedIterator<Item = Frame<'_>> {
        self.frames(id).map(move |mut frame| {
            if exact && !self.is_named(id) {
                frame.name = self.stand_in(&self[id]).into();
            }
            frame
        })
    }

    /// Whether the location has a function's name. `module+0xSTART` is none.
    pub fn is_named(&self, id: LocationId) -> bool {
        self.has_name(&self[id])
    }

    /// [`Self::is_named`] for a location that need not be in the tables yet.
    pub fn has_name(&self, location: &Location) -> bool {
        let module = self.module_name(location);
        location.lines.iter().any(|line| {
            let name = &self[self[line.function].name];
            let rest = name.strip_prefix(module);
            !name.is_empty() && !rest.is_some_and(|rest| rest.starts_with("+0x"))
        })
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
        format!("{}+{:#x}", self.module_name(location), location.address)
    }

    fn module_name(&self, location: &Location) -> &str {
        let path = location
            .module
            .map_or("", |module| &self[self[module].path]);
        let name = path.rsplit('/').next().filter(|name| !name.is_empty());
        name.unwrap_or("[unknown]")
    }
}
