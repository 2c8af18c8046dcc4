//! HotSpot's registers and instructions on arm64.
//!
//! A whole frame is as on x86-64, with its record at the top. But until a method has built one, and
//! once it has removed it, the return address is in the link register and `x29` is the caller's.

mod compiled;
mod interpreted;
mod stubs;

use crate::memory::Memory;
use crate::opaque;

pub(super) const STACK_ALIGNMENT: u64 = 16;

const SP: u32 = 31;
/// `ret`, `mov x29, sp` and `mov sp, x29`
const RETURN: u32 = 0xd65f_03c0;
const SETS_FRAME_POINTER: u32 = 0x9100_03fd;
const LEAVES_BY_FRAME_POINTER: u32 = 0x9100_03bf;

/// An interpreted frame, in bytes below its frame pointer.
pub(super) mod interpreter {
    use crate::arch::Register;
    use crate::runtime::hotspot::Layout;

    pub const SENDER_SP: u64 = 8;
    /// Zero unless it has called Java code.
    pub const LAST_SP: u64 = 16;
    pub const METHOD: u64 = 24;
    /// While a method runs.
    pub const BYTECODE: Register = Register(22);

    /// The mirror comes with a word of padding.
    #[inline(always)]
    pub fn locals(layout: &Layout) -> u64 {
        48 + 16 * u64::from(layout.has_mirror)
    }

    #[inline(always)]
    pub fn bytecode(layout: &Layout) -> u64 {
        locals(layout) + 8
    }

    #[inline(always)]
    pub fn frame_bytes(layout: &Layout) -> u64 {
        locals(layout) + 16
    }
}

#[inline(always)]
fn code(address: u64, memory: &impl Memory) -> u32 {
    memory.read(address).unwrap_or(0)
}

/// What an instruction adds to the stack pointer. `None` if it sets that in some other way.
#[inline(always)]
fn stack_change(code: u32) -> Option<i64> {
    // Otherwise LLVM compares the number that `None` lacks: "R4 !read_ok".
    let change = opaque(decode_change(code).unwrap_or(i64::MIN) as usize) as i64;
    (change != i64::MIN).then_some(change)
}

#[inline(always)]
fn decode_change(code: u32) -> Option<i64> {
    let (to, from) = (code & 31, code >> 5 & 31);
    if code & 0xbf80_0000 == 0x9100_0000 && to == SP {
        // add sp, sp, #N | sub sp, sp, #N
        let amount = i64::from(code >> 10 & 0xfff) << (12 * (code >> 22 & 1));
        (from == SP).then_some(if code >> 30 & 1 == 0 { amount } else { -amount })
    } else if code & 0x3a80_0000 == 0x2880_0000 && from == SP {
        // ldp and stp that move their base
        let scale = match code >> 26 & 1 {
            0 => 2 + (code >> 31),
            _ => 2 + (code >> 30),
        };
        Some(i64::from((code << 10) as i32 >> 25) << scale)
    } else if code & 0x3b20_0400 == 0x3800_0400 && from == SP {
        // ldr and str that do
        Some(((code << 11) as i32 >> 23).into())
    } else {
        // add and sub of a register | and of a mask | ld1 and st1 that move their base
        let computes = (code & 0xbfe0_0000 == 0x8b20_0000) | (code & 0xff80_0000 == 0x9200_0000);
        let moves_vectors = code & 0xbf80_0000 == 0x0c80_0000;
        (!(computes & (to == SP) | moves_vectors & (from == SP))).then_some(0)
    }
}

/// How far above the stack pointer the record lies that this loads, if it is `ldp x29, x30, [sp…`.
#[inline(always)]
fn loaded_record(code: u32) -> Option<u64> {
    match code & 0xffc0_7fff {
        0xa940_7bfd => Some(u64::from(code >> 15 & 127) * 8),
        0xa8c0_7bfd => Some(0),
        _ => None,
    }
}

/// `b` and `br`
#[inline(always)]
fn is_jump(code: u32) -> bool {
    (code >> 26 == 0b101) | (code & 0xffff_fc1f == 0xd61f_0000)
}

/// The barrier starts by going back to its continuation's entry: `ldr x8, [x28, #N]; mov sp, x8`.
#[inline(always)]
pub(super) fn is_return_barrier(pc: u64, memory: &impl Memory) -> bool {
    let both: u64 = memory.read(pc).unwrap_or(0);
    both & 0xffff_ffff_ffc0_03ff == 0x9100_011f_f940_0388
}
