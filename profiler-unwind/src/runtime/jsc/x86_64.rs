//! JavaScriptCore's registers and instruction sequences on x86-64.

use crate::arch::{Cfa, Cursor, Register, Rule};
use crate::memory::Memory;

/// The interpreter's `PB` and `PC`.
pub(super) const INSTRUCTIONS: Register = Register(13);
pub(super) const OFFSET: Register = Register(8);

/// The rule for an instruction at which the frame pointer is the caller's.
#[inline(always)]
pub(super) fn outside_frame(pc: u64, memory: &impl Memory) -> Option<Rule> {
    let offset = match memory.read::<u32>(pc)?.to_le_bytes() {
        // push rbp; mov rbp, rsp | ret
        [0x55, 0x48, 0x89, 0xe5] | [0xc3, ..] => 8,
        [0x48, 0x89, 0xe5, _] => 16,
        _ => return None,
    };
    let base = Register::RSP;
    Some(Rule::plain(Cfa::Offset { base, offset }))
}

/// Where interrupted code that has no frame returns to.
#[inline(always)]
pub(super) fn frameless_return(cursor: &Cursor, memory: &impl Memory) -> u64 {
    memory.read_stack(cursor.sp()).unwrap_or(0)
}

/// Whether a return address is in `vmEntryToJavaScript`, which goes on with `sub rsp, 16` or with
/// `mov r8, rbp; sub r8, N`.
#[inline(always)]
pub(super) fn returns_to_entry(address: u64, memory: &impl Memory) -> bool {
    matches!(memory.read(address), Some(0x10ec_8348u32 | 0x49e8_8949))
}
