//! Hiding frames. A hidden frame's time goes to its caller.

use rustc_hash::FxHashMap;

use super::Ownership;
use crate::{Ending, Language, Location, LocationId, Profile, StackId, Tables};

/// Which frames to show. The default shows all.
#[derive(Clone, Debug, Default)]
pub struct View {
    /// Hide native frames, in stacks that have a script's.
    pub no_native: bool,
    pub no_kernel: bool,
    pub only_mine: bool,
    pub ownership: Ownership,
    /// Keep the stacks that hold a function of this name, and start them at it.
    pub focus: Option<String>,
}

impl View {
    /// The one frame of a stack whose frames are all hidden.
    pub const HIDDEN: &str = "[hidden]";
}

/// A location, and the position of one of its frames.
type FrameId = (LocationId, usize);

impl Profile {
    /// Leaves only what `view` shows.
    pub fn show(&mut self, view: &View) {
        if !(view.no_native || view.no_kernel || view.only_mine || view.focus.is_some()) {
            return;
        }
        self.select_frames(|tables, mut frames| {
            if let Some(focus) = &view.focus {
                let is_it = |&(id, depth): &FrameId| {
                    let frame = tables.frames(id).nth(depth);
                    frame.is_some_and(|frame| frame.name == *focus)
                };
                frames.truncate(frames.iter().rposition(is_it)? + 1);
            }
            let has_script = frames.iter().any(|it| tables[it.0].language.is_script());
            frames.retain(|&(id, depth)| match tables[id].language {
                Language::Kernel if view.no_kernel => false,
                Language::Native if view.no_native && has_script => false,
                _ => !view.only_mine || view.ownership.of(tables, id).nth(depth) == Some(true),
            });
            Some(frames)
        });
    }

    /// Whether any stack has a script's frame.
    pub fn has_scripts(&self) -> bool {
        let mut stacks = self.samples.iter().map(|it| &self.tables[it.stack]);
        stacks.any(|stack| (stack.locations.iter()).any(|&id| self.tables[id].language.is_script()))
    }

    /// In stacks that have a script's frames, leaves only those. With `lines`, a built-in function's
    /// time goes to the line that called it too.
    pub fn show_scripts(&mut self, lines: bool) {
        self.select_frames(|tables, mut frames| {
            let is_script = |&(id, _): &FrameId| tables[id].language.is_script();
            let has_line = |it: &FrameId| {
                let line = tables[it.0].lines.get(it.1);
                is_script(it) && line.is_some_and(|line| line.line > 0)
            };
            if lines && frames.iter().any(has_line) {
                frames.retain(has_line);
            } else if frames.iter().any(is_script) {
                frames.retain(is_script);
            }
            Some(frames)
        });
    }

    /// `select` gets each stack's frames, leaf first. With `None` it drops the stack's samples.
    fn select_frames(&mut self, select: impl Fn(&Tables, Vec<FrameId>) -> Option<Vec<FrameId>>) {
        let (tables, mut known) = (&mut self.tables, FxHashMap::default());
        self.samples.retain_mut(|sample| {
            let stack = *known.entry(sample.stack).or_insert_with_key(|&stack| {
                let locations = tables[stack].locations.iter();
                let frames = locations
                    .flat_map(|&id| (0..tables[id].lines.len().max(1)).map(move |at| (id, at)));
                let frames = Vec::from_iter(frames);
                let (count, kept) = (frames.len(), select(tables, frames)?);
                Some(match kept.len() == count {
                    true => stack,
                    false => stack_of(tables, &kept, tables[stack].ending),
                })
            });
            stack.inspect(|&stack| sample.stack = stack).is_some()
        });
    }
}

fn stack_of(tables: &mut Tables, frames: &[FrameId], ending: Ending) -> StackId {
    let mut locations = Vec::new();
    // A location that calls itself comes twice, and its positions then start again.
    for frames in frames.chunk_by(|a, b| a.0 == b.0 && a.1 < b.1) {
        let (id, whole) = (frames[0].0, &tables[frames[0].0]);
        locations.push(match frames.len() >= whole.lines.len() {
            true => id,
            false => {
                let lines = Vec::from_iter(frames.iter().map(|frame| whole.lines[frame.1]));
                tables.add_variant(id, Location { lines, ..*whole })
            }
        });
    }
    if locations.is_empty() {
        let function = tables.add_function(View::HIDDEN, "", 0);
        locations.push(tables.add_location(Location::named(function, 0, Language::Native)));
    }
    tables.add_stack(locations, ending)
}

impl Tables {
    /// Adds a changed copy of the location `id`, with the same frame type.
    pub(super) fn add_variant(&mut self, id: LocationId, location: Location) -> LocationId {
        let frame_type = self.frame_type(id).to_owned();
        self.add_typed_location(location, &frame_type)
    }
}
