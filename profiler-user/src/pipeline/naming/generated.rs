//! The locations of frames in generated code, whose names may come after their samples.

use std::sync::{Arc, OnceLock};

use profiler_model::{Language, Location, LocationId, Profile, Tables};
use rustc_hash::FxHashMap;

use super::functions;
use crate::pipeline::generated::Names;
use crate::pipeline::raw::RawSample;
use crate::runtimes::NamedFrame;

const MODULE: &str = "[anonymous]";
/// How the stubs of CPython's `-X perf` are named. Each repeats the Python frame that it leads to.
const PYTHON_TRAMPOLINE: &str = "py::";

/// `leads_to_script` says whether an interpreted frame lies on its leaf side.
pub(super) fn location(
    raw: &RawSample,
    address: u64,
    leads_to_script: bool,
    tables: &mut Tables,
) -> LocationId {
    let generated = raw.generated.as_ref();
    if let Some(name) = generated.and_then(|generated| generated.names.get(address)) {
        return named_location(name, leads_to_script, tables);
    }
    let module = Some(tables.add_module(MODULE, ""));
    tables.add_location(Location {
        module,
        address,
        language: Language::Jit,
        ..Location::default()
    })
}

fn named_location(named: &[NamedFrame], leads_to_script: bool, tables: &mut Tables) -> LocationId {
    let is_stub = |frame: &NamedFrame| frame.function.starts_with(PYTHON_TRAMPOLINE);
    let location = Location {
        runtime_internal: leads_to_script && named.iter().all(is_stub),
        ..functions::location(named, tables)
    };
    tables.add_location(location)
}

/// The samples of a profile, by their places in it, that may yet get more names.
#[derive(Default)]
pub(super) struct Late(Vec<(usize, Arc<OnceLock<Names>>)>);

impl Late {
    /// Call this just before the sample is added to the profile.
    pub fn watch(&mut self, raw: &RawSample, profile: &Profile) {
        let late = raw.generated.as_ref().and_then(|found| found.late.clone());
        self.0
            .extend(late.map(|late| (profile.samples.len(), late)));
    }

    /// Gives the samples the names that have come for them.
    pub fn apply(&mut self, profile: &mut Profile) {
        let (tables, mut renamed) = (&mut profile.tables, FxHashMap::default());
        let watched = std::mem::take(&mut self.0);
        for (place, late) in &watched {
            let (Some(sample), Some(names)) = (profile.samples.get_mut(*place), late.get()) else {
                continue;
            };
            let known = renamed.entry((sample.stack, Arc::as_ptr(late)));
            sample.stack = *known.or_insert_with(|| {
                let mut stack = tables[sample.stack].clone();
                let mut leads_to_script = false;
                for id in &mut stack.locations {
                    let old = &tables[*id];
                    leads_to_script |= old.language == Language::Python;
                    let is_unnamed = old.language == Language::Jit && old.lines.is_empty();
                    if let Some(name) = names.get(old.address).filter(|_| is_unnamed) {
                        *id = named_location(name, leads_to_script, tables);
                    }
                }
                tables.add_stack(stack.locations, stack.ending)
            });
        }
    }
}
