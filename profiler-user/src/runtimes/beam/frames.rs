//! The size of a function's frame, which only its code tells.

use rustc_hash::FxHashSet;

use super::arch;

/// An instruction of generated code.
pub(super) struct Step {
    pub end: u64,
    /// The bytes that it adds to the frame.
    pub growth: i64,
    /// The instructions that may follow it.
    pub onwards: [Option<u64>; 2],
}

/// At an offset in the code. A path makes at most one frame, so the search starts where frames are
/// made, and needs no tables of jumps.
pub(super) fn slots(code: &[u8], offset: u64) -> u64 {
    let mut pending = Vec::from_iter(arch::allocations(code).map(|start| (start as u64, 0i64)));
    let mut seen = FxHashSet::default();
    while let Some((at, height)) = pending.pop() {
        let rest = code.get(at as usize..).filter(|_| seen.insert(at));
        let Some(step) = rest.and_then(|rest| arch::step(rest, at)) else {
            continue;
        };
        if (at..step.end).contains(&offset) {
            return height as u64 / 8;
        }
        let height = height.wrapping_add(step.growth);
        let onwards = step.onwards.into_iter().flatten().filter(|_| height > 0);
        pending.extend(onwards.map(|at| (at, height)));
    }
    0
}
