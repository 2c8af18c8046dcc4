//! V8's registers and instruction sequences on x86-64.

use crate::arch::{Cfa, Cursor, FRAME_RECORD_BYTES, Register, Rule};
use crate::memory::Memory;

/// `kCodeAlignment`: every first instruction lies at a multiple of this.
pub(super) const ALIGNMENT: u64 = 64;

/// What the interpreter keeps in registers while a handler runs.
pub(super) const BYTECODE_ARRAY: Register = Register(12);
pub(super) const BYTECODE_OFFSET: Register = Register(9);

/// Where to look for the return address of code that nothing shows to be without a frame.
pub(super) const LIKELY_ABOVE: Option<u64> = Some(0);

/// No builtin has more on the stack without a frame.
const MAX_FRAMELESS_BYTES: u64 = 4096;

/// How far above the stack pointer the caller's lies, if the return address is `above` that far.
#[inline(always)]
pub(super) fn frameless_height(cursor: &Cursor, above: u64, memory: &impl Memory) -> Option<u64> {
    holds_return_address(cursor.sp().wrapping_add(above), memory).then_some(above + 8)
}

/// The same for baseline code whose frame a builtin has yet to make.
#[inline(always)]
pub(super) fn height_before_baseline(cursor: &Cursor, memory: &impl Memory) -> Option<u64> {
    frameless_height(cursor, 0, memory)
}

#[inline(always)]
pub(super) fn frameless_rule(height: u64) -> Rule {
    Rule::plain(Cfa::Offset {
        base: Register::RSP,
        offset: height as i32,
    })
}

/// How far above `sp` the return address lies, if the table's `end` of the frame is not `fp`'s.
#[inline(always)]
pub(super) fn return_address_by_table(sp: u64, fp: u64, end: u64) -> Option<u64> {
    let above = end.wrapping_sub(8).wrapping_sub(sp);
    (above < MAX_FRAMELESS_BYTES && end != fp.wrapping_add(FRAME_RECORD_BYTES)).then_some(above)
}

/// Whether the word at `slot` is an address that follows a call.
#[inline(always)]
fn holds_return_address(slot: u64, memory: &impl Memory) -> bool {
    let address: u64 = memory.read(slot).unwrap_or(0);
    let before: u64 = memory.read(address.wrapping_sub(8)).unwrap_or(0);
    // Whether `call r/m64` with this mode starts so many bytes back.
    let indirect = |back: u32, mode: u64| before >> (64 - 8 * back) & 0xf8ff == 0x10ff | mode << 14;
    // Builtins and generated code start at aligned addresses.
    let target = address.wrapping_add(before >> 32);
    let direct = (before >> 24) as u8 == 0xe8 && target.is_multiple_of(32);
    direct | indirect(2, 3) | indirect(2, 0) | indirect(3, 1) | indirect(6, 2)
}

/// How far above the stack pointer the return address lies, if the instructions around `pc` show
/// that the frame pointer is the caller's.
#[inline(always)]
pub(super) fn outside_frame(pc: u64, memory: &impl Memory) -> Option<u64> {
    /// `mov rsp, rbp; pop rbp`
    const LEAVE: u32 = 0x5de5_8b48;
    let [earlier, before, next]: [u32; 3] = memory.read(pc.wrapping_sub(8))?;
    // mov rbp, rsp
    if matches!(next & 0xff_ffff, 0xe5_8948 | 0xec_8b48) {
        return Some(8);
    }
    // push rbp; mov rbp, rsp | ret | the comparison of argument counts and its jump
    let outside = matches!(next, 0xe589_4855 | 0xec8b_4855)
        | (next & 0xfe == 0xc2)
        | (before == LEAVE)
        | (earlier == LEAVE) & (before & 0xf8_ffff == 0xf8_8348);
    outside.then_some(0)
}
