//! Has a profile say what it lacks: in a note, and in each stack that lacks frames.

use std::collections::BTreeSet;
use std::sync::Arc;

use profiler_model::{Ending, Language, Profile, Quality, Stack, Tables};
use profiler_unwind::frame::Frame;
use rustc_hash::{FxHashMap, FxHashSet};

use super::names::Names;
use crate::pipeline::raw::RawSample;
use crate::runtimes::Unread;

/// Of each kind, in one profile.
const MAX_NOTES: usize = 16;

#[derive(Default)]
pub(super) struct Caveats {
    binaries: FxHashSet<std::path::PathBuf>,
    of_binaries: BTreeSet<String>,
    of_maps: BTreeSet<Arc<str>>,
    /// The samples that lack frames, by their places in the profile.
    samples: Vec<(usize, Unread)>,
}

impl Caveats {
    /// Call this once for each stack. It returns the innermost kind of frames that the stack lacks.
    pub fn examine(&mut self, raw: &RawSample, user: &[Frame], names: &Names) -> Option<Unread> {
        let named = raw
            .scripts
            .iter()
            .flat_map(|scripts| scripts.names.values());
        let positions = (named.flatten().flat_map(|functions| functions.iter()))
            .flat_map(|frame| &frame.position);
        for note in positions.filter_map(|position| position.trouble()) {
            self.of_maps.insert(note);
        }
        let mut unread = None;
        for &frame in user {
            if let Frame::Native { binary, offset, .. } = frame
                && let Some(file) = names.file(binary)
                && let Some(caveat) = file.caveat.as_ref().filter(|it| it.concerns(offset))
            {
                unread = unread.or(caveat.unread);
                if !self.binaries.contains(&file.path) {
                    self.binaries.insert(file.path.clone());
                    let name = file.path.file_name().unwrap_or_default();
                    self.of_binaries
                        .insert(caveat.note(&name.to_string_lossy()));
                }
            }
        }
        // A walk that starts in generated code may never reach the runtime's binary.
        unread.or(raw.generated.as_ref().and_then(|code| code.unread))
    }

    /// Call this just before a sample with such a stack is added to the profile.
    pub fn watch(&mut self, unread: Option<Unread>, profile: &Profile) {
        self.samples
            .extend(unread.map(|unread| (profile.samples.len(), unread)));
    }

    /// Call this once generated code has had its last chance of a name.
    pub fn apply(self, profile: &mut Profile) {
        add_notes(
            profile,
            &self.of_binaries,
            "binaries are not fully supported",
        );
        add_notes(profile, &self.of_maps, "scripts have no usable source map");
        // Stacks that lie wholly in generated code have met no binary to speak of.
        for name in BTreeSet::from_iter(self.samples.iter().map(|(_, unread)| unread.name)) {
            let lack = Quality::unread_reason(name);
            if !self.of_binaries.iter().any(|note| note.starts_with(&lack)) {
                profile.add_note(&format!(
                    "{lack} in generated code: this Pilotlight has no reader for {name}"
                ));
            }
        }
        let (tables, mut marked) = (&mut profile.tables, FxHashMap::default());
        for (place, unread) in self.samples {
            let sample = &mut profile.samples[place];
            let stack = sample.stack;
            sample.stack = *marked.entry((stack, unread)).or_insert_with(|| {
                let stack = tables[stack].clone();
                let ending = ending(&stack, unread, tables);
                tables.add_stack(stack.locations, ending)
            });
        }
    }
}

fn add_notes(profile: &mut Profile, notes: &BTreeSet<impl AsRef<str>>, rest: &str) {
    for note in notes.iter().take(MAX_NOTES) {
        profile.add_note(note.as_ref());
    }
    if notes.len() > MAX_NOTES {
        profile.add_note(&format!("more than {MAX_NOTES} {rest}"));
    }
}

fn ending(stack: &Stack, unread: Unread, tables: &mut Tables) -> Ending {
    let has_named_code = stack.locations.iter().any(|&id| {
        let location = &tables[id];
        let is_generated = location.module.is_none() && location.address == 0;
        is_generated && location.language != Language::Kernel && tables.is_named(id)
    });
    let lack = Quality::unread_reason(unread.name);
    let reason = match stack.ending {
        _ if unread.is_mended_by_names && has_named_code => return stack.ending,
        Ending::Truncated => return stack.ending,
        Ending::Complete => lack,
        Ending::Incomplete(reason) => format!("{lack}, {}", &tables[reason]),
    };
    Ending::Incomplete(tables.add_string(&reason))
}
