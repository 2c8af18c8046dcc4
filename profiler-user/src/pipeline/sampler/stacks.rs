//! What the kernel sends only once: the frames behind stack IDs, and runtimes' texts.

use std::sync::Arc;

use profiler_unwind::record::StackId;
use rustc_hash::FxHashMap;

use crate::pipeline::raw::{RawStack, Scripts};
use crate::runtimes::Texts;

/// The size at which the kernel is told to start over. Two generations are kept.
const GENERATION_BYTES: usize = 4 << 20;
const ENTRY_BYTES: usize = 96;

pub(super) struct Entry {
    pub stack: Arc<RawStack>,
    /// The round in which its binaries were last marked as in use.
    pub touched: u64,
    /// Once all of its interpreted frames have been read; the inner `None` if it meets no runtime.
    pub scripts: Option<Option<Arc<Scripts>>>,
}

#[derive(Default)]
struct Generation {
    stacks: FxHashMap<StackId, Entry>,
    texts: FxHashMap<u64, Box<[u8]>>,
}

#[derive(Default)]
pub(crate) struct Stacks {
    current: Generation,
    /// For samples that were taken just before the epoch changed.
    previous: Generation,
    bytes: usize,
}

impl Stacks {
    pub fn insert(&mut self, stack: RawStack) {
        self.current.stacks.entry(stack.id).or_insert_with(|| {
            self.bytes += ENTRY_BYTES + size_of_val(&*stack.words);
            Entry {
                stack: Arc::new(stack),
                touched: 0,
                scripts: None,
            }
        });
    }

    pub fn insert_text(&mut self, key: u64, bytes: &[u8]) {
        self.bytes += ENTRY_BYTES + bytes.len();
        self.current.texts.insert(key, bytes.into());
    }

    pub(super) fn keep_scripts(&mut self, id: StackId, scripts: Option<Arc<Scripts>>) {
        const FRAME_BYTES: usize = 160;
        self.bytes += scripts
            .as_ref()
            .map_or(0, |scripts| scripts.names.len() * FRAME_BYTES);
        if let Some(known) = self.get(id) {
            known.scripts = Some(scripts);
        }
    }

    pub(super) fn get(&mut self, id: StackId) -> Option<&mut Entry> {
        self.current
            .stacks
            .get_mut(&id)
            .or_else(|| self.previous.stacks.get_mut(&id))
    }

    pub fn is_full(&self) -> bool {
        self.bytes > GENERATION_BYTES
    }

    /// Call this together with the kernel's change of epoch.
    pub fn next_generation(&mut self) {
        self.previous = std::mem::take(&mut self.current);
        self.bytes = 0;
    }
}

impl Texts for Stacks {
    fn text(&self, key: u64) -> Option<&[u8]> {
        self.current
            .texts
            .get(&key)
            .or_else(|| self.previous.texts.get(&key))
            .map(|text| &**text)
    }
}
