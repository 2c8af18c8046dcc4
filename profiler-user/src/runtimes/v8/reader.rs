//! Names the frames that the step has pushed.

use std::sync::Arc;

use profiler_unwind::frame::ScriptWords;
use profiler_unwind::runtime::v8::heap::Tagged;
use profiler_unwind::runtime::v8::{CodeStamp, Position, Tier};

use super::cache::Cache;
use super::compiled::Compiled;
use super::functions::{Heap, Scripts};
use super::versions::Build;
use crate::runtimes::source_maps::Loader;
use crate::runtimes::{Reader, ScriptFrame, Sources};

const CACHE_BYTES: usize = 8 << 20;
/// A collection that spoils one reading is unlikely to spoil the next.
const ATTEMPTS: usize = 2;

pub(super) struct V8Reader {
    build: Build,
    scripts: Scripts,
    maps: Loader,
    /// By process image and function key.
    compiled: Cache<(u64, u64, Tier, CodeStamp), Arc<Compiled>>,
}

impl V8Reader {
    pub fn new(build: Build) -> Self {
        Self {
            build,
            scripts: Cache::new(CACHE_BYTES),
            maps: Loader::default(),
            compiled: Cache::new(CACHE_BYTES),
        }
    }
}

impl Reader for V8Reader {
    fn read(&mut self, frame: ScriptWords, sources: &Sources) -> Option<Vec<ScriptFrame>> {
        let [key, shared, stamp] = frame.words;
        let (position, stamp) = (Position(frame.small), CodeStamp(stamp));
        let (image, tier) = (sources.sample.image, position.tier());
        let id = (image, key, tier, stamp);
        let compiled = self.compiled.get(&id).or_else(|| {
            let mut heap = Heap {
                build: &self.build,
                memory: sources,
                pid: sources.sample.pid,
                image,
                maps: &mut self.maps,
                scripts: &mut self.scripts,
            };
            let read = |_| Compiled::read(&mut heap, key, Tagged(shared), tier, stamp);
            let compiled = Arc::new((0..ATTEMPTS).find_map(read)?);
            self.compiled.put(id, compiled.clone(), compiled.bytes());
            Some(compiled)
        })?;
        compiled.at(tier, position.offset())
    }
}
