//! Go's frames on arm64: a function that makes room puts its return address at the bottom of it.

use super::Frame;
use super::program::Step;

/// Moves to the caller and returns its address. `read` gives a word of the stack.
pub(super) fn leave(
    frame: &mut Frame,
    step: &Step,
    mut read: impl FnMut(u64) -> Option<u64>,
) -> Option<u64> {
    let pc = match (step.frame_bytes, frame.link.take()) {
        (0, link) => link?,
        _ => read(frame.sp)?,
    };
    frame.sp = frame.sp.wrapping_add(step.frame_bytes.into());
    // The runtime has pushed the link register of the function that it interrupted.
    if step.is_injected {
        (frame.link, frame.sp) = (read(frame.sp), frame.sp.wrapping_add(16));
    }
    Some(pc)
}
