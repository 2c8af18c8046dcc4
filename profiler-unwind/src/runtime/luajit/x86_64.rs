//! The VM's registers, its C frame and its generated code on x86-64.

use super::{Layout, mark};
use crate::arch::{Cfa, Cursor, MIN_PAGE_BYTES, Register, Rule, Saved};
use crate::memory::Memory;
use crate::stop::Stop;

pub(super) const DISPATCH: Register = Register(14);

/// A value's type lies above its pointer.
pub(super) const POINTER_BITS: u32 = 47;

/// With its return address.
pub const C_FRAME_BYTES: u64 = 80;
pub(super) const C_FRAME_ALIGNMENT: u64 = 16;
/// `SAVE_L`, `SAVE_PC` and `SAVE_CFRAME`
pub(super) const COROUTINE_AT: u64 = 16;
pub(super) const PC_AT: u64 = 24;
pub(super) const OUTER_FRAME_AT: u64 = 32;
/// A trace's spill slots, and the registers that the exit handler puts below them.
pub(super) const MAX_BYTES_BELOW_C_FRAME: u64 = 1024 + 16 + 256;
/// A snapshot counts its place in bytes.
pub(super) const SNAPSHOT_UNIT: u64 = 1;

/// The base of the innermost Lua frame, unless that is in the coroutine.
#[inline(always)]
pub(super) fn base(mark: u8, cursor: &Cursor, memory: &impl Memory) -> Result<u64, Stop> {
    match mark {
        mark::KEPT => cursor.register(Register::RBP, memory),
        _ => Ok(cursor.innermost_register(Register(1))),
    }
}

/// The next bytecode, or the link of the frame that is being entered or left.
#[inline(always)]
pub(super) fn pc(_mark: u8, _c_frame: u64, cursor: &Cursor, memory: &impl Memory) -> u64 {
    cursor.register(Register::RBX, memory).unwrap_or(0)
}

/// Whether this is the base of a frame that is about to be called.
#[inline(always)]
pub(super) fn is_new_base(address: u64, cursor: &Cursor) -> bool {
    address == cursor.innermost_register(Register(2))
}

/// The rule of a C frame of which this much is on the stack.
#[inline(always)]
pub(super) const fn rule(bytes: u64) -> Rule {
    let (base, offset) = (Register::RSP, bytes as i32);
    let cfa = Cfa::Offset { base, offset };
    match bytes {
        ..16 => Rule::plain(cfa),
        16 => Rule::new(cfa, Saved::Slot(2), Saved::Unchanged),
        _ => Rule::new(cfa, Saved::Slot(2), Saved::Slot(3)),
    }
}

/// That of a trace's call.
#[inline(always)]
pub(super) fn return_address(c_frame: u64, spill_bytes: u16, memory: &impl Memory) -> u64 {
    (memory.read(c_frame.wrapping_sub(24 + u64::from(spill_bytes)))).unwrap_or(0)
}

/// The length of `add rsp, N; jmp`, with which a trace goes on to another.
#[inline(always)]
pub(super) const fn tail_bytes(spill_bytes: u16) -> u64 {
    match spill_bytes {
        0 => 5,
        1..128 => 9,
        _ => 12,
    }
}

const NUMBER_STORE_BYTES: u64 = 7;

/// The bytes of `mov dword [r14 + displacement], ...`, with which each trace announces its number.
pub const fn number_store(displacement: u32) -> u64 {
    0x86_c741 | (displacement as u64) << 24
}

/// How the search for that instruction moves, and in how many steps. The VM's state lacks the number
/// in a trace's first instructions, and while the trace calls the collector.
#[inline(always)]
pub(super) const fn search(is_interrupted: bool) -> (u64, u64) {
    match is_interrupted {
        true => (8, 128),
        false => (8u64.wrapping_neg(), 4096),
    }
}

/// One step of that search, over eight places. `None` at the end of the code.
#[inline(always)]
pub(super) fn find_number(at: u64, layout: &Layout, memory: &impl Memory) -> Option<Option<u16>> {
    let [low, high]: [u64; 2] = memory.read(at)?;
    let mut found = 0;
    for place in 0..8 {
        let code = low >> (8 * place) | high << (63 - 8 * place) << 1;
        if code & ((1 << (8 * NUMBER_STORE_BYTES)) - 1) == layout.number_store {
            found = at.wrapping_add(place + NUMBER_STORE_BYTES);
            break;
        }
    }
    Some((found != 0).then(|| memory.read(found).unwrap_or(0)))
}

/// Whether the code is `push imm8` or a jump, as all of an exit stub is.
#[inline(always)]
pub(super) fn is_exit_stub(address: u64, memory: &impl Memory) -> bool {
    matches!(memory.read::<u8>(address), Some(0x6a | 0xeb | 0xe9))
}

/// The rule in the stubs that C calls for FFI callbacks. Their page starts with the VM's `entry`.
#[inline(always)]
pub(super) fn callback_rule(address: u64, entry: u64, memory: &impl Memory) -> Option<Rule> {
    (memory.read::<u64>(address & !(MIN_PAGE_BYTES - 1))? == entry).then_some(())?;
    Some(match memory.read::<u8>(address)? {
        // mov al, slot | jmp | push rbp
        0xb0 | 0xeb | 0x55 => rule(8),
        _ => rule(16),
    })
}
