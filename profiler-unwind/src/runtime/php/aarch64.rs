//! The Zend engine's registers and frames on arm64.

use crate::arch::{Cursor, Register, Return, Rule};
use crate::memory::Memory;

/// Where the hybrid VM keeps the running instruction.
pub(super) const OPLINE: Register = Register(28);

/// The return address of a frame of this size and rule, whose stack pointer is given.
#[inline(always)]
pub(super) fn return_address(
    (sp, frame_size, rule): (u64, u64, Rule),
    cursor: &Cursor,
    memory: &impl Memory,
) -> Option<u64> {
    let Return::Stored { below } = rule.returns() else {
        return None;
    };
    let slot = sp.wrapping_add(frame_size).wrapping_sub(below.into());
    Some(cursor.unsigned(memory.read(slot)?))
}

/// The JIT's stubs are called with no change to the stack.
pub(super) const STUB_WORDS: usize = 0;
