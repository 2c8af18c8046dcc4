//! The Zend engine's registers and frames on arm64.

use crate::arch::{Cursor, RETURN_ADDRESS_IN_RECORD, Register, Rule};
use crate::memory::Memory;

/// Where the hybrid VM keeps the running instruction.
pub(super) const OPLINE: Register = Register(28);

/// The JIT's stubs are called with no change to the stack.
pub(super) const STUB_WORDS: usize = 0;

/// The stack pointer of the interpreter's frame, whose size and rule are given, in the JIT's code.
/// That takes some room of its own, and leaves the frame pointer as it was.
#[inline(always)]
pub(super) fn loop_sp(size: u64, rule: Rule, cursor: &Cursor, memory: &impl Memory) -> u64 {
    const MAX_ROOM_BYTES: u64 = 640;
    let record = cursor.register(Register::FP, memory).unwrap_or(0);
    let above = RETURN_ADDRESS_IN_RECORD + rule.return_address_below().unwrap_or(0);
    let sp = record.wrapping_add(above).wrapping_sub(size);
    match sp.wrapping_sub(cursor.sp()) <= MAX_ROOM_BYTES {
        true => sp,
        false => cursor.sp(),
    }
}
