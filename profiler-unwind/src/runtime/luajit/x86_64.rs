//! The VM's registers, its C frame and its generated code on x86-64.

use crate::arch::{Cfa, MIN_PAGE_BYTES, Register, Rule, Saved};
use crate::memory::Memory;

pub(super) const BASE: Register = Register(1);
/// The base of a frame that is about to be called.
pub(super) const NEW_BASE: Register = Register(2);
/// The next bytecode, or the link of the frame that is being entered or left.
pub(super) const PC: Register = Register::RBX;
pub(super) const KEPT_BASE: Register = Register::RBP;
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

/// Where the return address of a trace's call lies.
#[inline(always)]
pub(super) const fn return_address_at(c_frame: u64, spill_bytes: u16) -> u64 {
    c_frame.wrapping_sub(24 + spill_bytes as u64)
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

pub(super) const NUMBER_STORE_BYTES: u64 = 7;

/// The bytes of `mov dword [r14 + displacement], ...`, with which each trace announces its number.
pub const fn number_store(displacement: u32) -> u64 {
    0x86_c741 | (displacement as u64) << 24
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
