//! Go's frames on x86-64: a call pushes the return address, and the callee makes room below it.

use super::Frame;
use super::program::Step;

/// Moves to the caller and returns its address. `read` gives a word of the stack.
pub(super) fn leave(
    frame: &mut Frame,
    step: &Step,
    mut read: impl FnMut(u64) -> Option<u64>,
) -> Option<u64> {
    let slot = frame.sp.wrapping_add(step.frame_bytes.into());
    (frame.sp, frame.link) = (slot.wrapping_add(8), None);
    read(slot)
}
