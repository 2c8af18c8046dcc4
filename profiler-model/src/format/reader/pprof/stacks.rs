//! Turns the locations and labels of a pprof file, whose ids may be any numbers, into tables.

use std::borrow::Cow;

use rustc_hash::FxHashMap;

use super::file::{File, decode};
use crate::format::pprof::message;
use crate::format::reader::{MAX_LABELS, check_depth, check_memory, is_kernel, marked_ending};
use crate::{
    Ending, FunctionId, LabelsId, Language, Line, Location, LocationId, ModuleId, Profile, Room,
    StackId, Tables, label,
};

#[derive(Default)]
pub(super) struct Stacks {
    /// With what turns an address into an offset in the file.
    mappings: FxHashMap<u64, (Option<ModuleId>, u64)>,
    functions: FxHashMap<u64, FunctionId>,
    locations: FxHashMap<u64, LocationId>,
}

fn define<T>(table: &mut FxHashMap<u64, T>, what: &str, id: u64, item: T) -> Result<(), String> {
    match table.insert(id, item) {
        Some(_) => Err(format!("two {what}s have the id {id}")),
        None => Ok(()),
    }
}

fn find<T: Copy>(table: &FxHashMap<u64, T>, what: &str, id: u64) -> Result<T, String> {
    table
        .get(&id)
        .copied()
        .ok_or_else(|| format!("{what} {id} is not in the file"))
}

impl Stacks {
    pub fn new(file: &File<'_>, profile: &mut Profile, room: &Room) -> Result<Self, String> {
        let check = |profile: &Profile| {
            room.fits(profile.tables.footprint())?;
            check_memory([profile])
        };
        let mut stacks = Self::default();
        for entry in &file.mappings {
            let mapping: message::Mapping = decode(entry)?;
            let (path, build_id) = (
                file.string(mapping.file_name)?,
                file.string(mapping.build_id)?,
            );
            let known = !path.is_empty() || !build_id.is_empty();
            let module = known.then(|| profile.tables.add_module(path, build_id));
            let shift = mapping.file_offset.wrapping_sub(mapping.memory_start);
            define(&mut stacks.mappings, "mapping", mapping.id, (module, shift))?;
            check(profile)?;
        }
        for entry in &file.functions {
            let function: message::Function = decode(entry)?;
            let name = match file.string(function.name)? {
                "" => file.string(function.system_name)?,
                name => name,
            };
            let start = u32::try_from(function.start_line).unwrap_or(0);
            let id = profile
                .tables
                .add_function(name, file.string(function.file_name)?, start);
            define(&mut stacks.functions, "function", function.id, id)?;
            check(profile)?;
        }
        for entry in &file.locations {
            let location: message::Location = decode(entry)?;
            let frame_type = file.string(location.frame_type)?;
            let id = stacks.location(&mut profile.tables, &location, frame_type);
            let id = id.map_err(|cause| format!("location {}: {cause}", location.id))?;
            define(&mut stacks.locations, "location", location.id, id)?;
            check(profile)?;
        }
        Ok(stacks)
    }

    fn location(
        &self,
        tables: &mut Tables,
        from: &message::Location,
        frame_type: &str,
    ) -> Result<LocationId, String> {
        let mut location = Location {
            address: from.address,
            ..Location::default()
        };
        if from.mapping_id != 0
            && let (Some(module), shift) = find(&self.mappings, "mapping", from.mapping_id)?
        {
            location.module = Some(module);
            location.address = from.address.wrapping_add(shift);
            if is_kernel(&tables[tables[module].path]) {
                location.language = Language::Kernel;
            }
        }
        for line in &from.lines {
            if line.function_id != 0 || self.functions.contains_key(&0) {
                location.lines.push(Line {
                    function: find(&self.functions, "function", line.function_id)?,
                    line: u32::try_from(line.line).unwrap_or(0),
                });
            }
        }
        if let Some(line) = location.lines.last() {
            let function = tables[line.function];
            location.language = (location.language).max(Language::of_file(&tables[function.file]));
            // Our own files spell out the stand-in of a frame that has no name.
            if location.lines.len() == 1 && tables[function.name] == tables.stand_in(&location) {
                location.lines.clear();
            }
        }
        Ok(match frame_type {
            "" => tables.add_location(location),
            stated => tables.add_typed_location(location, stated),
        })
    }

    pub fn stack(&self, tables: &mut Tables, ids: &[u64]) -> Result<StackId, String> {
        let locations = ids.iter().map(|&id| find(&self.locations, "location", id));
        let mut locations = locations.collect::<Result<Vec<_>, _>>()?;
        let mut ending = Ending::Complete;
        if let Some(&root) = locations.last()
            && let [line] = tables[root].lines[..]
            && tables[tables[line.function].name].starts_with('[')
            && let name = tables[tables[line.function].name].to_owned()
            && let Some(marked) = marked_ending(tables, &name)
        {
            ending = marked;
            locations.pop();
        }
        check_depth(
            locations
                .iter()
                .map(|&id| tables[id].lines.len().max(1))
                .sum(),
        )?;
        Ok(tables.add_stack(locations, ending))
    }
}

/// The labels of a sample's process, and its own.
pub(super) fn labels(
    file: &File<'_>,
    tables: &mut Tables,
    labels: &[message::Label],
) -> Result<(LabelsId, LabelsId), String> {
    if labels.len() > MAX_LABELS {
        return Err(format!("it has over {MAX_LABELS} labels"));
    }
    let (mut process, mut own) = (Vec::new(), Vec::new());
    for label in labels {
        let name = label::normalize(file.string(label.key)?);
        let value: Cow<'_, str> = match label.text {
            0 if label.number != 0 => label.number.to_string().into(),
            text => file.string(text)?.into(),
        };
        if label::Class::known(&name).is_some_and(label::Class::is_of_process) {
            process.push((name, value));
        } else {
            own.push((name, value));
        }
    }
    Ok((tables.add_labels(process), tables.add_labels(own)))
}
