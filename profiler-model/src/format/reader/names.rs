//! Demangles the names in a file, so that they match those that the agent gives.

use std::borrow::Cow;

use rustc_hash::FxHashMap;

use super::check_bytes;
use crate::{FunctionId, LocationId, Profile, StackId, Tables, demangle};

pub(super) fn demangle_all(profile: &mut Profile) -> Result<(), String> {
    let mut renamer = Renamer::default();
    for sample in &mut profile.samples {
        sample.stack = renamer.stack(&mut profile.tables, sample.stack)?;
    }
    Ok(())
}

/// What each id has become. Most stay as they are.
#[derive(Default)]
struct Renamer {
    functions: FxHashMap<FunctionId, FunctionId>,
    locations: FxHashMap<LocationId, LocationId>,
    stacks: FxHashMap<StackId, StackId>,
}

impl Renamer {
    fn stack(&mut self, tables: &mut Tables, id: StackId) -> Result<StackId, String> {
        if let Some(&known) = self.stacks.get(&id) {
            return Ok(known);
        }
        let mut stack = tables[id].clone();
        for location in &mut stack.locations {
            *location = self.location(tables, *location);
            check_bytes(tables.heap_bytes())?;
        }
        let renamed = tables.add_stack(stack.locations, stack.ending);
        self.stacks.insert(id, renamed);
        Ok(renamed)
    }

    fn location(&mut self, tables: &mut Tables, id: LocationId) -> LocationId {
        *self.locations.entry(id).or_insert_with(|| {
            let mut location = tables[id].clone();
            for line in &mut location.lines {
                line.function = *self.functions.entry(line.function).or_insert_with(|| {
                    let function = tables[line.function];
                    let name = plain(&tables[function.name]);
                    let file = tables[function.file].to_owned();
                    tables.add_function(&name, &file, function.start_line)
                });
            }
            tables.add_location(location)
        })
    }
}

fn plain(name: &str) -> String {
    // Folded text marks compiled and inlined frames, as `name_[j]`.
    let (name, mark) = match name.as_bytes() {
        [.., b'_', b'[', _, b']'] => name.split_at(name.len() - 4),
        _ => (name, ""),
    };
    let symbol: Cow<'_, str> = if name.starts_with("__Z") || name.starts_with("__R") {
        // macOS puts one more underscore before each symbol.
        name[1..].into()
    } else if (name.contains('$') || name.contains("..")) && name.contains("::h") {
        // A demangler that knows only C++ leaves Rust's escapes in: `_$LT$a..B$GT$::new::h12...`.
        let parts = name.split("::").map(|part| format!("{}{part}", part.len()));
        format!("_ZN{}E", String::from_iter(parts)).into()
    } else {
        name.into()
    };
    match demangle(&symbol) {
        plain if plain == symbol => [&demangle(name), mark].concat(),
        plain => [&plain, mark].concat(),
    }
}
