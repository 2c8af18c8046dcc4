//! The Zend engine's registers and frames on x86-64.

use crate::arch::{Cursor, Register, Rule};
use crate::memory::Memory;

/// Where the hybrid VM keeps the running instruction.
pub(super) const OPLINE: Register = Register(15);

/// The return address of a frame of this size and rule, whose stack pointer is given.
#[inline(always)]
pub(super) fn return_address(
    (sp, frame_size, _): (u64, u64, Rule),
    _: &Cursor,
    memory: &impl Memory,
) -> Option<u64> {
    memory.read(sp.wrapping_add(frame_size).wrapping_sub(8))
}

/// The JIT's stubs have their return address on the stack, and push no more than a word.
pub(super) const STUB_WORDS: usize = 2;
