//! Names the native frames that came as addresses, as a query reads them.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::time::{Duration, Instant};

use profiler_model::{Language, Line, Location, LocationId, Profile};
use rustc_hash::FxHashMap;

use super::debuginfod::is_build_id;
use super::miss::patience;
use super::{Sources, module_of};
use crate::store::{Query, StoreError};

const OFFSETS_AT_ONCE: usize = 512;
const DOWNLOAD_PATIENCE: Duration = Duration::from_secs(5);
const UNFINISHED: &str =
    "Some debug files are still being fetched or read. Ask again for their names.";

/// One function that an address lies in.
#[derive(Clone, Debug, Default)]
pub struct NamedFrame {
    pub function: String,
    pub file: String,
    pub start_line: u32,
    pub line: u32,
    pub is_go: bool,
}

/// Has debug files by build id, in hexadecimal. It reads them where a bad one can do no harm.
pub trait Namer: Debug + Send + Sync {
    /// Starts to fetch those that it lacks, and waits until `deadline` at most. Returns whether it is done.
    fn prepare(&self, build_ids: &[&str], deadline: Instant) -> bool;

    /// The functions at each file offset, innermost first. It is empty if there is no file.
    fn name(&self, build_id: &str, offsets: &[u64]) -> Vec<Vec<NamedFrame>>;
}

impl Sources {
    pub(crate) fn name_frames(
        &self,
        profile: &mut Profile,
        query: &Query,
    ) -> Result<(), StoreError> {
        let Some(namer) = &self.namer else {
            return Ok(());
        };
        let (tables, mut wanted) = (&mut profile.tables, BTreeMap::<String, BTreeSet<_>>::new());
        let stacks = BTreeSet::from_iter(profile.samples.iter().map(|it| it.stack));
        for &id in stacks.iter().flat_map(|&stack| &tables[stack].locations) {
            let (build_id, location) = (module_of(tables, id).1, &tables[id]);
            let is_native = matches!(location.language, Language::Native | Language::Go);
            if is_native && is_build_id(build_id) && !tables.is_named(id) {
                wanted
                    .entry(build_id.to_lowercase())
                    .or_default()
                    .insert(id);
            }
        }
        let (start, patience) = (Instant::now(), patience(query)?);
        let build_ids = Vec::from_iter(wanted.keys().map(String::as_str));
        let mut is_done = namer.prepare(&build_ids, start + patience.min(DOWNLOAD_PATIENCE));
        let mut named = FxHashMap::<LocationId, LocationId>::default();
        for (build_id, ids) in wanted {
            for ids in Vec::from_iter(ids).chunks(OFFSETS_AT_ONCE) {
                if start.elapsed() > 2 * patience {
                    is_done = false;
                    break;
                }
                let offsets = Vec::from_iter(ids.iter().map(|&id| tables[id].address));
                let found = ids.iter().zip(namer.name(&build_id, &offsets));
                for (&id, frames) in found.filter(|it| !it.1.is_empty()) {
                    let lines = frames.iter().map(|it| Line {
                        function: tables.add_function(&it.function, &it.file, it.start_line),
                        line: it.line,
                    });
                    let location = Location {
                        lines: lines.collect(),
                        language: if frames[0].is_go {
                            Language::Go
                        } else {
                            tables[id].language
                        },
                        ..tables[id].clone()
                    };
                    named.insert(id, tables.add_location(location));
                    query.check(tables.footprint())?;
                }
            }
        }
        if !is_done {
            query.note(UNFINISHED);
        }
        let mut renamed = FxHashMap::default();
        for sample in profile.samples.iter_mut().filter(|_| !named.is_empty()) {
            sample.stack = *renamed.entry(sample.stack).or_insert_with(|| {
                let stack = &tables[sample.stack];
                let locations = stack
                    .locations
                    .iter()
                    .map(|id| *named.get(id).unwrap_or(id));
                tables.add_stack(locations.collect(), stack.ending)
            });
        }
        Ok(())
    }

    /// The stores search only the names that were sent.
    pub(crate) fn warn_of_search(&self, query: &Query) {
        if self.namer.is_some() {
            query.note("A search by function does not find the frames that the collector names from debug files.");
        }
    }
}
