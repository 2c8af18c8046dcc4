//! The Zend engine's registers and frames on x86-64.

use crate::arch::{Cursor, Register, Rule};
use crate::memory::Memory;

/// Where the hybrid VM keeps the running instruction.
pub(super) const OPLINE: Register = Register(15);

/// The JIT's stubs have their return address on the stack, and push no more than a word.
pub(super) const STUB_WORDS: usize = 2;

/// The stack pointer of the interpreter's frame, in the JIT's code. That has its room in this frame.
#[inline(always)]
pub(super) fn loop_sp(_size: u64, _: Rule, cursor: &Cursor, _: &impl Memory) -> u64 {
    cursor.sp()
}
