//! JavaScriptCore's registers and instruction sequences on arm64.

use crate::arch::{Cursor, Register, Rule};
use crate::memory::Memory;

/// The interpreter's `PB` and `PC`.
pub(super) const INSTRUCTIONS: Register = Register(26);
pub(super) const OFFSET: Register = Register(4);

/// `stp x29, x30, [sp, #-16]!`, `mov x29, sp`, `ldp x29, x30, [sp], #16` and `ret`
const PUSH: u32 = 0xa9bf_7bfd;
const LINK: u32 = 0x9100_03fd;
const POP: u32 = 0xa8c1_7bfd;
const RETURN: u32 = 0xd65f_03c0;

/// The rule for an instruction at which the frame pointer is the caller's.
#[inline(always)]
pub(super) fn outside_frame(pc: u64, memory: &impl Memory) -> Option<Rule> {
    match memory.read::<[u32; 3]>(pc.wrapping_sub(4))? {
        [_, PUSH, LINK] | [POP, ..] | [_, RETURN, _] => Some(Rule::NO_FRAME),
        [PUSH, LINK, _] => Some(const { Rule::leaf(16) }),
        _ => None,
    }
}

/// Where interrupted code that has no frame returns to.
#[inline(always)]
pub(super) fn frameless_return(cursor: &Cursor, _: &impl Memory) -> u64 {
    cursor.link()
}

/// Whether a return address is in `vmEntryToJavaScript`, which goes on with `sub sp, sp, #16` or
/// with `sub x4, x29, #N`.
#[inline(always)]
pub(super) fn returns_to_entry(address: u64, memory: &impl Memory) -> bool {
    let is_next = |code: u32| (code == 0xd100_43ff) | (code & 0xffc0_03ff == 0xd100_03a4);
    memory.read(address).is_some_and(is_next)
}
