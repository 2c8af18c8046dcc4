//! The names of frames in binaries: asked for in bulk, and remembered across profiles.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use profiler_unwind::frame::{BinaryId, FileOffset};
use rustc_hash::{FxHashMap, FxHashSet};

use super::recent::Recent;
use crate::binary::symbols::{KernelSymbol, Symbol, Symbolizer};
use crate::pipeline::binaries::{BinaryFile, Change};
use crate::pipeline::monitor::Tally;
use crate::process::procfs;
use crate::runtimes::Runtime;

/// The size at which a generation of names ends early. Two are kept.
const GENERATION_BYTES: usize = 4 << 20;

struct Known {
    file: Arc<BinaryFile>,
    symbols: Recent,
    /// The offsets that lie in nothing but wrappers.
    wrappers: FxHashSet<FileOffset>,
    /// Offsets to ask for next.
    wanted: Vec<u64>,
}

pub(super) struct Names {
    symbolizer: Symbolizer,
    binaries: FxHashMap<BinaryId, Known>,
    /// The binaries that have wanted offsets.
    wanted: Vec<BinaryId>,
    /// Of the names that have been used in this generation.
    bytes: usize,
    generation: u64,
}

impl Names {
    pub fn new(symbolizer: Symbolizer) -> Self {
        Self {
            symbolizer,
            binaries: FxHashMap::default(),
            wanted: Vec::new(),
            bytes: 0,
            generation: 0,
        }
    }

    pub fn apply(&mut self, changes: Vec<Change>) {
        for change in changes {
            let old = match change {
                Change::Removed(id) => self.binaries.remove(&id),
                Change::Added(id, file) => self.binaries.insert(
                    id,
                    Known {
                        file,
                        symbols: Recent::default(),
                        wrappers: FxHashSet::default(),
                        wanted: Vec::new(),
                    },
                ),
            };
            if let Some(content) = old.and_then(|old| old.file.content()) {
                self.symbolizer.forget(content);
            }
        }
    }

    /// Forgets names if they are too many or better ones have come. Returns true in the second case.
    pub fn refresh(&mut self) -> bool {
        let generation = self.symbolizer.generation();
        let improved = std::mem::replace(&mut self.generation, generation) != generation;
        if improved {
            self.forget();
        } else if self.bytes > GENERATION_BYTES {
            self.renew();
        }
        improved
    }

    /// Forgets the names that have not been wanted since the last call.
    pub fn renew(&mut self) {
        self.binaries
            .values_mut()
            .for_each(|known| known.symbols.renew());
        self.bytes = 0;
    }

    fn forget(&mut self) {
        self.binaries
            .values_mut()
            .for_each(|known| known.symbols = Recent::default());
        self.bytes = 0;
    }

    /// Gives up all that can be read again.
    pub fn shed(&mut self) {
        self.forget();
        self.symbolizer.stop_helper();
    }

    pub fn account(&self, tally: &Tally) {
        tally
            .helper_pid
            .store(self.symbolizer.helper_pid().unwrap_or(0), Relaxed);
        tally
            .helper_nanos
            .store(self.symbolizer.cpu_time().as_nanos() as u64, Relaxed);
    }

    /// Has the next [`Self::fetch`] name this frame.
    pub fn want(&mut self, binary: BinaryId, offset: FileOffset) {
        let Some(known) = self.binaries.get_mut(&binary) else {
            return;
        };
        if let Some(bytes) = known.symbols.keep(offset) {
            self.bytes += bytes;
            return;
        }
        self.bytes += known.symbols.insert(offset, Vec::new());
        if known.wanted.is_empty() {
            self.wanted.push(binary);
        }
        known.wanted.push(offset.0);
    }

    pub fn fetch(&mut self) {
        for id in self.wanted.drain(..) {
            let Some(known) = self.binaries.get_mut(&id) else {
                continue;
            };
            let offsets = std::mem::take(&mut known.wanted);
            let Some(object) = known.file.object() else {
                continue;
            };
            let found = self.symbolizer.locate(&object, &offsets);
            if known.file.object().is_none() {
                // It was overwritten meanwhile, so these may be another program's names.
                continue;
            }
            let module = known.file.path.file_name().unwrap_or_default().display();
            for (offset, place) in offsets.into_iter().zip(found) {
                let (mut symbols, mut wrappers) = (place.symbols, place.wrappers.iter());
                if place.wrappers.contains(&false) {
                    symbols.retain(|_| wrappers.next() != Some(&true));
                } else if !place.wrappers.is_empty() {
                    known.wrappers.insert(FileOffset(offset));
                }
                let runtime = known.file.runtime.as_ref().filter(|_| symbols.is_empty());
                let name = (runtime
                    .and_then(|it| it.function_at(offset))
                    .map(String::from))
                .or_else(|| place.start.map(|start| format!("{module}+{start:#x}")));
                symbols.extend(name.map(|name| Symbol {
                    name,
                    ..Symbol::default()
                }));
                self.bytes += known.symbols.insert(FileOffset(offset), symbols);
            }
        }
    }

    pub fn get(&self, binary: BinaryId, offset: FileOffset) -> Option<(&BinaryFile, &[Symbol])> {
        let known = self.binaries.get(&binary)?;
        Some((&known.file, known.symbols.get(offset)))
    }

    pub fn file(&self, binary: BinaryId) -> Option<&BinaryFile> {
        Some(&self.binaries.get(&binary)?.file)
    }

    pub fn is_wrapper(&self, binary: BinaryId, offset: FileOffset) -> bool {
        (self.binaries.get(&binary)).is_some_and(|known| known.wrappers.contains(&offset))
    }

    pub fn runtime(&self, binary: BinaryId) -> Option<&dyn Runtime> {
        self.binaries.get(&binary)?.file.runtime.as_deref()
    }

    pub fn kernel(&mut self, addresses: &[u64]) -> Vec<Option<KernelSymbol>> {
        self.symbolizer.kernel(addresses)
    }

    /// The CPU time of all helpers, and the peak memory of the one that runs.
    pub fn helper_cost(&self) -> (Duration, u64) {
        (
            self.symbolizer.cpu_time(),
            self.symbolizer.helper_pid().map_or(0, procfs::peak_memory),
        )
    }
}
