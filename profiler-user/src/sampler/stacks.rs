//! The frames behind the stack IDs that the kernel has sent.

use std::sync::Arc;

use profiler_unwind::record::StackId;
use profiler_unwind::stop::Stop;
use rustc_hash::FxHashMap;

/// The size at which the kernel is told to start over. Two generations are kept.
const GENERATION_BYTES: usize = 4 << 20;
const ENTRY_BYTES: usize = 96;

/// A stack whose frames have no names yet.
#[derive(Debug)]
pub(crate) struct RawStack {
    pub id: StackId,
    pub stop: Stop,
    /// Leaf first.
    pub words: Box<[u64]>,
}

pub(super) struct Known {
    pub stack: Arc<RawStack>,
    /// The round in which its binaries were last marked as in use.
    pub touched: u64,
}

#[derive(Default)]
pub(super) struct Stacks {
    current: FxHashMap<StackId, Known>,
    /// For samples that were taken just before the epoch changed.
    previous: FxHashMap<StackId, Known>,
    bytes: usize,
}

impl Stacks {
    pub fn insert(&mut self, stack: RawStack) {
        self.current.entry(stack.id).or_insert_with(|| {
            self.bytes += ENTRY_BYTES + size_of_val(&*stack.words);
            Known {
                stack: Arc::new(stack),
                touched: 0,
            }
        });
    }

    pub fn get(&mut self, id: StackId) -> Option<&mut Known> {
        self.current
            .get_mut(&id)
            .or_else(|| self.previous.get_mut(&id))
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
