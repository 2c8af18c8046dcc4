//! What a runtime's instance has to go by.

use std::sync::Arc;

use profiler_unwind::memory::Memory;

/// What the kernel's steps have [described](profiler_unwind::walk::Process::describe).
pub(crate) trait Texts {
    fn text(&self, key: u64) -> Option<&[u8]>;
}

/// Looks up what they have [remembered](profiler_unwind::walk::Process::remember).
pub(crate) type Recall<'a> = &'a dyn Fn(u64) -> Option<u64>;

impl Texts for () {
    fn text(&self, _: u64) -> Option<&[u8]> {
        None
    }
}

/// [`Memory`], for a `dyn`.
pub(crate) trait AnyMemory {
    fn fill(&self, address: u64, out: &mut [u8]) -> bool;
}

impl<M: Memory> AnyMemory for M {
    fn fill(&self, address: u64, out: &mut [u8]) -> bool {
        self.read_bytes(address, out)
    }
}

/// What [`Instance::name`](super::Instance::name) may draw on.
pub(crate) struct Sources<'a> {
    /// The monotonic time of the sample.
    pub time: u64,
    /// The instance has been told of all code that was mapped before this time.
    pub known_until: u64,
    /// The process as it is now.
    pub memory: &'a dyn AnyMemory,
    pub texts: &'a dyn Texts,
}

impl Sources<'_> {
    /// What the kernel's step has described under this key.
    pub fn bytes(&self, key: u64) -> Option<&[u8]> {
        self.texts.text(key)
    }

    pub fn text(&self, key: u64) -> Option<Arc<str>> {
        self.bytes(key)
            .map(|bytes| String::from_utf8_lossy(bytes).into())
    }
}

impl Memory for Sources<'_> {
    fn read_bytes(&self, address: u64, out: &mut [u8]) -> bool {
        self.memory.fill(address, out)
    }
}
