//! Fills one model profile from wire profiles, translating each dictionary entry once.

use std::collections::HashMap;

use profiler_model::{
    Ending, FunctionId, Kind, LabelsId, Line, Link, Location, LocationId, ModuleId, Profile,
    Sample, StackId, Tables,
};
use rustc_hash::FxHashMap;

use super::dictionary::{Attributes, Dictionary};
use super::measure::Values;
use super::{Result, invalid};
use crate::common::any_value::Value;
use crate::{MAX_FRAMES, keys, wire};

const MAX_NOTES: usize = 256;
/// An entry of one of the builder's maps.
const ENTRY_BYTES: usize = 24;
/// A note or a loss, besides its text.
pub(super) const REMARK_BYTES: usize = 96;

/// What a sample's attributes say.
#[derive(Clone, Copy)]
struct Traits {
    labels: LabelsId,
    ending: Ending,
    count: Option<u64>,
}

pub(super) struct Builder<'a> {
    dictionary: &'a Dictionary<'a>,
    pub profile: Profile,
    modules: FxHashMap<i32, ModuleId>,
    functions: FxHashMap<i32, FunctionId>,
    locations: FxHashMap<i32, LocationId>,
    stacks: FxHashMap<(i32, Ending), StackId>,
    traits: HashMap<&'a [i32], Traits>,
    /// A sample's labels with its link, by those without and the link's index.
    links: FxHashMap<(LabelsId, i32), LabelsId>,
    /// What the tables and the maps have been charged for.
    charged: usize,
}

impl<'a> Builder<'a> {
    pub fn new(dictionary: &'a Dictionary<'a>, profile: Profile) -> Self {
        Self {
            dictionary,
            profile,
            modules: FxHashMap::default(),
            functions: FxHashMap::default(),
            locations: FxHashMap::default(),
            stacks: FxHashMap::default(),
            traits: HashMap::new(),
            links: FxHashMap::default(),
            charged: 0,
        }
    }

    /// Makes room for the dictionary's entries, so that no table has to grow.
    pub fn reserve(&mut self) -> Result<()> {
        let from = self.dictionary.tables;
        let counts = [
            from.string_table.len(),
            from.function_table.len(),
            from.location_table.len(),
            from.stack_table.len(),
        ];
        let [_, functions, locations, stacks] = counts;
        let bytes = Tables::reserved_bytes(counts) + (functions + locations + stacks) * ENTRY_BYTES;
        // Each entry is charged again, so this must not be what makes a request too large.
        if bytes > self.dictionary.room.left() / 16 {
            return Ok(());
        }
        self.dictionary.room.take(bytes)?;
        self.profile.tables.reserve(counts);
        self.functions.reserve(functions);
        self.locations.reserve(locations);
        self.stacks.reserve(stacks);
        Ok(())
    }

    /// Charges for what the last entry added.
    fn settle(&mut self) -> Result<()> {
        let entries = self.modules.len()
            + self.functions.len()
            + self.locations.len()
            + self.stacks.len()
            + self.links.len()
            + 3 * self.traits.len();
        let bytes = self.profile.tables.footprint() + entries * ENTRY_BYTES;
        let added = bytes - std::mem::replace(&mut self.charged, bytes);
        Ok(self.dictionary.room.take(added)?)
    }

    pub fn add(
        &mut self,
        resource: &Attributes<'a>,
        profile: &'a wire::Profile,
        values: Values,
    ) -> Result<()> {
        self.losses_and_notes(profile)?;
        let process = self.labels(resource)?;
        let is_dated = self.profile.window.start > 0;
        if profile.samples.is_empty() && self.profile.kind() == Kind::Level && is_dated {
            self.profile.samples.push(Sample {
                stack: self.profile.tables.add_stack(Vec::new(), Ending::Complete),
                process,
                labels: LabelsId::EMPTY,
                timestamp: None,
                value: 0,
                count: 0,
            });
        }
        profile
            .samples
            .iter()
            .try_for_each(|sample| self.sample(process, sample, values))
    }

    fn losses_and_notes(&mut self, profile: &wire::Profile) -> Result<()> {
        for (key, value) in self.dictionary.attributes(&profile.attribute_indices)? {
            if let Some(reason) = key.strip_prefix(keys::LOST) {
                self.dictionary.room.take(REMARK_BYTES + reason.len())?;
                self.profile
                    .add_lost(reason, self.dictionary.count(key, value)?);
            } else if key == keys::NOTES
                && let Some(Value::ArrayValue(notes)) = value.and_then(|any| any.value.as_ref())
            {
                for note in &notes.values {
                    let (note, known) =
                        (self.dictionary.text(Some(note))?, self.profile.notes.len());
                    self.profile.add_note(&note);
                    let added = self.profile.notes.len() - known;
                    self.dictionary
                        .room
                        .take(added * (REMARK_BYTES + note.len()))?;
                    if self.profile.notes.len() > MAX_NOTES {
                        return invalid(format!("a profile has over {MAX_NOTES} notes"));
                    }
                }
            }
        }
        Ok(())
    }

    fn labels(&mut self, attributes: &Attributes<'a>) -> Result<LabelsId> {
        let mut labels = Vec::new();
        for &(key, value) in attributes {
            self.dictionary.charge(key.len())?;
            labels.push((key, self.dictionary.text(value)?));
        }
        keys::add_aliased(&mut labels, keys::OTLP_ALIASES);
        let id = self.profile.tables.add_labels(labels);
        self.settle().map(|()| id)
    }

    fn sample(
        &mut self,
        process: LabelsId,
        sample: &'a wire::Sample,
        values: Values,
    ) -> Result<()> {
        let (amounts, times) = (&sample.values, &sample.timestamps_unix_nano);
        let length = amounts.len().max(times.len());
        if length == 0 {
            return invalid(
                "a sample has neither values nor timestamps; the sender may use an OTLP layout older than 1.10",
            );
        } else if ![0, length].contains(&amounts.len().min(times.len())) {
            return invalid(format!(
                "a sample has {} values but {} timestamps",
                amounts.len(),
                times.len()
            ));
        } else if times.contains(&0) || (times.is_empty() && self.profile.window.start == 0) {
            return invalid("a sample has no time");
        }
        self.dictionary.charge(length * size_of::<Sample>())?;
        self.dictionary.room.take(length * size_of::<Sample>())?;
        let Traits {
            labels,
            ending,
            count,
        } = self.traits(&sample.attribute_indices)?;
        let labels = self.linked(labels, sample.link_index)?;
        // A snapshot is of one moment, whenever its objects were made.
        let is_timed = self.profile.kind() == Kind::Sum;
        let stack = self.stack(sample.stack_index, ending)?;
        for position in 0..length {
            let amount = amounts.get(position).copied().unwrap_or(1);
            let Ok(amount) = u64::try_from(amount) else {
                return invalid(format!("a sample has the negative value {amount}"));
            };
            let (value, implied) = values.value_and_count(amount);
            let timestamp = times.get(position).copied().filter(|_| is_timed);
            self.profile.samples.push(Sample {
                stack,
                process,
                labels,
                timestamp,
                value,
                count: count.unwrap_or(implied),
            });
        }
        Ok(())
    }

    /// An id of the wrong length is none.
    fn linked(&mut self, labels: LabelsId, index: i32) -> Result<LabelsId> {
        if index == 0 {
            return Ok(labels);
        } else if let Some(&known) = self.links.get(&(labels, index)) {
            return Ok(known);
        }
        let (dictionary, tables) = (self.dictionary, &mut self.profile.tables);
        let link = dictionary.entry("link", &dictionary.tables.link_table, index)?;
        let link = Link {
            trace_id: link.trace_id.as_slice().try_into().unwrap_or_default(),
            span_id: link.span_id.as_slice().try_into().unwrap_or_default(),
        };
        let copied = tables.labels(labels);
        dictionary.charge(copied.map(|(name, value)| name.len() + value.len()).sum())?;
        let id = tables.add_link(labels, link);
        self.links.insert((labels, index), id);
        self.settle().map(|()| id)
    }

    fn traits(&mut self, indices: &'a [i32]) -> Result<Traits> {
        if let Some(&known) = self.traits.get(indices) {
            return Ok(known);
        }
        let dictionary = self.dictionary;
        let (mut ending, mut count, mut labels) = (Ending::Complete, None, Vec::new());
        for (key, value) in dictionary.attributes(indices)? {
            match key {
                keys::TRUNCATED if dictionary.text(value)? == "true" => ending = Ending::Truncated,
                keys::TRUNCATED => {}
                keys::INCOMPLETE => {
                    ending =
                        Ending::Incomplete(self.profile.tables.add_string(&dictionary.text(value)?))
                }
                keys::COUNT => count = Some(dictionary.count(key, value)?),
                _ => labels.push((key, value)),
            }
        }
        let traits = Traits {
            labels: self.labels(&labels)?,
            ending,
            count,
        };
        self.traits.insert(indices, traits);
        Ok(traits)
    }

    fn stack(&mut self, index: i32, ending: Ending) -> Result<StackId> {
        if let Some(&known) = self.stacks.get(&(index, ending)) {
            return Ok(known);
        }
        let stack = self
            .dictionary
            .entry("stack", &self.dictionary.tables.stack_table, index)?;
        let mut frames = 0;
        let mut locations = Vec::with_capacity(stack.location_indices.len().min(MAX_FRAMES));
        for &index in &stack.location_indices {
            let location = self.location(index)?;
            frames += self.profile.tables[location].lines.len().max(1);
            if frames > MAX_FRAMES {
                return invalid(format!("a stack is over the limit of {MAX_FRAMES} frames"));
            }
            locations.push(location);
        }
        self.dictionary.charge(frames * size_of::<LocationId>())?;
        let tables = &mut self.profile.tables;
        let shown = match locations.pop_if(|root| tables.frame_type(*root) == keys::ABORT_MARKER) {
            Some(_) => Ending::Incomplete(tables.add_string("aborted_by_sender")),
            None => ending,
        };
        let id = tables.add_stack(locations, shown);
        self.stacks.insert((index, ending), id);
        self.settle().map(|()| id)
    }

    fn location(&mut self, index: i32) -> Result<LocationId> {
        if let Some(&known) = self.locations.get(&index) {
            return Ok(known);
        }
        let dictionary = self.dictionary;
        let from = dictionary.entry("location", &dictionary.tables.location_table, index)?;
        let mut lines = Vec::with_capacity(from.lines.len());
        for line in &from.lines {
            lines.push(Line {
                function: self.function(line.function_index)?,
                line: known_line(line.line),
            });
        }
        let mut location = Location {
            address: from.address,
            lines,
            ..Location::default()
        };
        let mut frame_type = location.language.frame_type().into();
        for (key, value) in dictionary.attributes(&from.attribute_indices)? {
            match key {
                keys::FRAME_TYPE => frame_type = dictionary.text(value)?,
                keys::RUNTIME_INTERNAL => {
                    location.runtime_internal = dictionary.text(value)? == "true"
                }
                _ => {}
            }
        }
        if from.mapping_index != 0 {
            let mapping = dictionary.entry(
                "mapping",
                &dictionary.tables.mapping_table,
                from.mapping_index,
            )?;
            location.module = Some(self.module(from.mapping_index, mapping)?);
            // Some senders give addresses that are already relative to the file.
            if let Some(offset) = from.address.checked_sub(mapping.memory_start) {
                location.address = offset.wrapping_add(mapping.file_offset);
            }
        }
        let id = self
            .profile
            .tables
            .add_typed_location(location, &frame_type);
        self.locations.insert(index, id);
        self.settle().map(|()| id)
    }

    fn module(&mut self, index: i32, mapping: &wire::Mapping) -> Result<ModuleId> {
        let dictionary = self.dictionary;
        // Read each time, so that every location is charged for the text that it stands for.
        let attributes = dictionary.attributes(&mapping.attribute_indices)?;
        let build_id = attributes
            .iter()
            .find(|(key, _)| *key == keys::BUILD_ID)
            .and_then(|found| found.1);
        let path = dictionary.string(mapping.filename_strindex)?;
        let build_id = dictionary.text(build_id)?;
        let add = || self.profile.tables.add_module(path, &build_id);
        Ok(*self.modules.entry(index).or_insert_with(add))
    }

    fn function(&mut self, index: i32) -> Result<FunctionId> {
        let dictionary = self.dictionary;
        let from = dictionary.entry("function", &dictionary.tables.function_table, index)?;
        // Read each time, so that every line is charged for the text that it stands for.
        let name = match dictionary.string(from.name_strindex)? {
            "" => dictionary.string(from.system_name_strindex)?,
            name => name,
        };
        let file = dictionary.string(from.filename_strindex)?;
        let add = || {
            self.profile
                .tables
                .add_function(name, file, known_line(from.start_line))
        };
        let id = *self.functions.entry(index).or_insert_with(add);
        self.settle().map(|()| id)
    }
}

/// Runtimes use negative numbers for "no line", which is 0 in the model.
fn known_line(line: i64) -> u32 {
    u32::try_from(line).unwrap_or(0)
}
