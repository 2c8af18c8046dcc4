//! What a runtime's reader has to go by.

use std::sync::Arc;

use profiler_unwind::memory::Memory;
use profiler_unwind::record::Sample;

/// What the kernel's steps have [described](profiler_unwind::walk::Process::describe).
pub(crate) trait Texts {
    fn text(&self, key: u64) -> Option<&[u8]>;
}

/// Looks up what they have [remembered](profiler_unwind::walk::Process::remember).
pub(crate) type Recall<'a> = &'a dyn Fn(u64) -> Option<u64>;

/// What a [`Reader`](super::Reader) may draw on. As [`Memory`], it is the process as it is now.
pub(crate) struct Sources<'a> {
    /// The first sample with this stack.
    pub sample: &'a Sample,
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
        crate::process::read_memory(self.sample.pid, address, out)
    }
}
