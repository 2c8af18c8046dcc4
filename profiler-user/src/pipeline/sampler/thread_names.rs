//! The names that threads have in their language, read while they run and kept for their samples.

use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::Arc;

use lru::LruCache;
use profiler_unwind::record::Sample;
use rustc_hash::FxBuildHasher;

const REMEMBERED_THREADS: NonZeroUsize = NonZeroUsize::new(16_384).unwrap();
/// A thread may be renamed, so its name is read again. The pause doubles, in nanoseconds.
const FIRST_PAUSE: u64 = 10_000_000;
const LAST_URGENT_PAUSE: u64 = 4 * FIRST_PAUSE;
const LAST_PAUSE: u64 = 1_000_000_000;

#[derive(Default)]
struct Known {
    name: Option<Arc<str>>,
    due: u64,
    pause: u64,
}

pub(super) struct ThreadNames {
    /// By process image and thread ID.
    known: LruCache<(u64, u32), Known, FxBuildHasher>,
    /// Until then, some young thread has no name yet. It may end before the next usual round.
    pub urgent_until: u64,
}

impl ThreadNames {
    pub fn new() -> Self {
        let mut known = LruCache::unbounded_with_hasher(FxBuildHasher);
        known.resize(REMEMBERED_THREADS);
        Self {
            known,
            urgent_until: 0,
        }
    }

    /// Calls `read` if it is time to. A thread that has ended keeps the name that it had.
    pub fn refresh(&mut self, sample: &Sample, now: u64, read: impl FnOnce() -> Option<Arc<str>>) {
        let known = self
            .known
            .get_or_insert_mut((sample.image, sample.tid), Known::default);
        if now < known.due {
            return;
        }
        known.pause = (2 * known.pause).clamp(FIRST_PAUSE, LAST_PAUSE);
        known.due = now + known.pause;
        // A runtime knows a thread by an address, which the next thread often gets too.
        let lives = || Path::new(&format!("/proc/{}/task/{}", sample.pid, sample.tid)).exists();
        if let Some(name) = read().filter(|name| known.name.as_ref() != Some(name) && lives()) {
            known.name = Some(name);
        }
        if known.name.is_none() && sample.tid != sample.pid && known.pause <= LAST_URGENT_PAUSE {
            self.urgent_until = self.urgent_until.max(known.due + FIRST_PAUSE);
        }
    }

    pub fn get(&self, sample: &Sample) -> Option<Arc<str>> {
        self.known.peek(&(sample.image, sample.tid))?.name.clone()
    }
}
