//! V8's registers and instruction sequences on arm64.
//!
//! Code that has no frame keeps its return address in the link register. That stands in the place
//! of the top of the stack here: its distance `above` is 0.

use crate::arch::{Cursor, FRAME_RECORD_BYTES, Register, Rule, follows_call, is_call};
use crate::memory::Memory;

/// `kCodeAlignment`: every first instruction lies at a multiple of this.
pub(super) const ALIGNMENT: u64 = 32;

/// What the interpreter keeps in registers while a handler runs.
pub(super) const BYTECODE_ARRAY: Register = Register(20);
pub(super) const BYTECODE_OFFSET: Register = Register(19);

/// Where to look for the return address of code that nothing shows to be without a frame. The link
/// register will not do: after a call it still holds that call's.
pub(super) const LIKELY_ABOVE: Option<u64> = None;

/// Stands for the link register. V8's callers go by their frame pointers, so no height is needed.
const IN_LINK: u64 = 1;

/// Not zero if the link register has the frame's return address.
#[inline(always)]
pub(super) fn frameless_height(cursor: &Cursor, _above: u64, memory: &impl Memory) -> Option<u64> {
    (cursor.is_interrupted() && follows_call(cursor.link(), memory)).then_some(IN_LINK)
}

/// The same, or zero, for baseline code whose frame a builtin has yet to fill. The code makes the
/// frame's record by itself.
#[inline(always)]
pub(super) fn height_before_baseline(cursor: &Cursor, memory: &impl Memory) -> Option<u64> {
    match cursor.is_interrupted() && outside_frame(cursor.code_address(), memory).is_some() {
        true => frameless_height(cursor, 0, memory),
        false => Some(0),
    }
}

#[inline(always)]
pub(super) fn frameless_rule(_height: u64) -> Rule {
    Rule::NO_FRAME
}

/// `Some` if the table's `end` of the frame is not `fp`'s. The entry from C++ has its record at the
/// bottom of its frame.
#[inline(always)]
pub(super) fn return_address_by_table(sp: u64, fp: u64, end: u64) -> Option<u64> {
    let has_record = (sp..end).contains(&fp.wrapping_add(FRAME_RECORD_BYTES - 1));
    (end != 0 && !has_record).then_some(0)
}

/// `Some` if the next instructions show that the frame pointer is the caller's: they come to a
/// prologue or to `ret` before they come to an epilogue or a call.
#[inline(always)]
pub(super) fn outside_frame(pc: u64, memory: &impl Memory) -> Option<u64> {
    /// `stp x29, x30, [sp, #-16]!`, `mov x29, sp` and `ret`
    const OUTSIDE: [u32; 3] = [0xa9bf_7bfd, 0x9100_03fd, 0xd65f_03c0];
    /// `ldp x29, x30, [sp], #16`
    const LEAVES: u32 = 0xa8c1_7bfd;
    for piece in 0..2 {
        for code in memory.read::<[u32; 8]>(pc.wrapping_add(32 * piece))? {
            if (code == OUTSIDE[0]) | (code == OUTSIDE[1]) | (code == OUTSIDE[2]) {
                return Some(0);
            } else if (code == LEAVES) | is_call(code) {
                return None;
            }
        }
    }
    None
}
