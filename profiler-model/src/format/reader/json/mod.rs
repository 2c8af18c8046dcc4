//! Tells the profiles that are written as JSON apart, by their keys.

mod cpuprofile;
mod speedscope;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::{FORMATS, check_bytes, check_depth, checked_name};
use crate::{Ending, Language, Location, LocationId, Profile, Room, Signal, StackId, Tables};

/// The most that a byte of JSON takes once it is parsed.
const PARSED_BYTES: usize = 12;

#[derive(Deserialize)]
struct Keys {
    nodes: Option<IgnoredAny>,
    shared: Option<IgnoredAny>,
}

pub(super) fn recognizes(text: &str) -> bool {
    let rest = text.trim_start().strip_prefix('{');
    rest.is_some_and(|rest| rest.trim_start().starts_with('"'))
}

/// `signal` says what a time is, where the file does not.
pub(super) fn read(text: &str, signal: Signal, room: &Room) -> Result<Vec<Profile>, String> {
    fn parse<'a, T: Deserialize<'a>>(text: &'a str, what: &str) -> Result<T, String> {
        // The error may quote the file.
        let error = |error| format!("the file is JSON, but not {what} ({error:.200})");
        serde_json::from_str(text).map_err(|it| error(it.to_string()))
    }
    room.take(PARSED_BYTES * text.len())?;
    match parse(text, "whole")? {
        Keys { nodes: Some(_), .. } => cpuprofile::read(parse(text, "a .cpuprofile")?, room),
        Keys {
            shared: Some(_), ..
        } => speedscope::read(parse(text, "speedscope's")?, signal, room),
        _ => Err(format!("the file is JSON of another kind: {FORMATS}")),
    }
}

/// Tables whose stacks are spelled out from a tree, which may take far longer than reading it.
struct Stacks<'a> {
    tables: Tables,
    frames: usize,
    room: &'a Room,
}

impl<'a> Stacks<'a> {
    fn new(room: &'a Room) -> Self {
        Self {
            tables: Tables::default(),
            frames: 0,
            room,
        }
    }

    fn location(
        &mut self,
        (name, file): (&str, &str),
        [start_line, line]: [u32; 2],
        language: Language,
    ) -> Result<LocationId, String> {
        let tables = &mut self.tables;
        let function = tables.add_function(checked_name(name)?, checked_name(file)?, start_line);
        let location = tables.add_location(Location::named(function, line, language));
        self.room.fits(tables.footprint())?;
        Ok(location)
    }

    /// `locations` are leaf first.
    fn stack(&mut self, locations: Vec<LocationId>) -> Result<StackId, String> {
        check_depth(locations.len())?;
        self.frames += locations.len();
        check_bytes(self.frames * size_of::<LocationId>())?;
        self.room.fits(self.tables.footprint())?;
        Ok(self.tables.add_stack(locations, Ending::Complete))
    }
}
