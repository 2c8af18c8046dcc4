//! The clues in the JIT's code are not read on arm64, so a frame that runs it has a line only if its
//! whole function lies on one.

use profiler_unwind::memory::Memory;

use super::Surroundings;

pub(super) const REACH: u64 = 0;

pub(super) fn surroundings(_address: u64, _: &impl Memory) -> Option<Surroundings> {
    None
}
