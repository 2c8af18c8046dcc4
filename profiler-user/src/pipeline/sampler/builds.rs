//! Which build of a Go program each process runs. Its stacks tell, so no file is opened for it.

use std::num::NonZeroUsize;
use std::sync::Arc;

use lru::LruCache;
use profiler_unwind::frame::{self, BinaryId, Frame};
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::binary::golang::BuildInfo;
use crate::pipeline::binaries::Change;
use crate::pipeline::raw::RawSample;

const REMEMBERED_PROCESSES: NonZeroUsize = NonZeroUsize::new(4096).unwrap();

pub(super) struct Builds {
    binaries: FxHashMap<BinaryId, Arc<BuildInfo>>,
    /// By process image, for the samples that have no frame in Go.
    processes: LruCache<u64, Arc<BuildInfo>, FxBuildHasher>,
}

impl Builds {
    pub fn new() -> Self {
        let mut processes = LruCache::unbounded_with_hasher(FxBuildHasher);
        processes.resize(REMEMBERED_PROCESSES);
        Self {
            binaries: FxHashMap::default(),
            processes,
        }
    }

    pub fn apply(&mut self, change: &Change) {
        match change {
            Change::Added(id, file) => self.binaries.extend(file.build.clone().map(|it| (*id, it))),
            Change::Removed(id) => drop(self.binaries.remove(id)),
        }
    }

    pub fn learn(&mut self, raw: &RawSample) {
        if !self.binaries.is_empty()
            && self.processes.get(&raw.sample.image).is_none()
            && let Some(user) = &raw.user
            && let Some(build) = frame::decode(&user.words).find_map(|frame| match frame {
                Frame::Native { binary, .. } => self.binaries.get(&binary),
                _ => None,
            })
        {
            self.processes.put(raw.sample.image, build.clone());
        }
    }

    pub fn get(&self, raw: &RawSample) -> Option<Arc<BuildInfo>> {
        self.processes.peek(&raw.sample.image).cloned()
    }
}
