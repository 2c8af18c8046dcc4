//! Go's frames on x86-64: a call pushes the return address, and the callee makes room below it.

/// Where a frame keeps its return address, and its caller's stack pointer.
pub(super) fn leave(sp: u64, frame_bytes: u32) -> (u64, u64) {
    let slot = sp.wrapping_add(frame_bytes.into());
    (slot, slot.wrapping_add(8))
}
