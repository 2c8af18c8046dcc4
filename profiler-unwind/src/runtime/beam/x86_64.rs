//! What the JIT's code for x86-64 does on its way into C.
//!
//! ```text
//! mov rbp, rsp            or: mov [r13 + stop], rsp
//! lea rsp, [rbx - 128]    the switch to the scheduler's stack
//! ...                     the arguments
//! call function
//! ```

use crate::memory::Memory;

/// `process_main` keeps the machine's registers in its frame, which is no smaller or larger than this.
pub(super) const MAIN_FRAME_BYTES: core::ops::Range<u64> = 16 << 10..18 << 10;
/// From the registers to the temporary word in which a BIF's `Export` is kept.
pub(super) const EXPORT_AT: u64 = 16;
pub(super) const LANDMARK_BYTES: u64 = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Landmark {
    /// `lea rsp, [rbx - N]`
    Switch,
    /// `lea rbx, [rsp + N]`, with which `process_main` starts.
    Main,
    /// `mov r9, [rsi + N]`, the last argument for a NIF.
    Nif,
    /// `mov [r13 + current], rsi`, before a BIF that is called as a function is.
    Bif,
}

/// The last landmark that starts in the eight bytes before `end`, and its address.
#[inline(always)]
pub(super) fn last_landmark(
    end: u64,
    current_function: u16,
    memory: &impl Memory,
) -> Option<Option<(Landmark, u64)>> {
    let [mut before, after]: [u64; 2] = memory.read(end.wrapping_sub(8))?;
    let sets_current = u32::from(current_function as u8) << 24 | 0xb5_8949;
    let mut code = after as u32;
    for back in 1..=8 {
        (code, before) = (code << 8 | (before >> 56) as u32, before << 8);
        let landmark = match code {
            0x8063_8d48 | 0xc063_8d48 => Landmark::Switch,
            0x249c_8d48 | 0x245c_8d48 => Landmark::Main,
            0x204e_8b4c => Landmark::Nif,
            _ if code == sets_current => Landmark::Bif,
            _ => continue,
        };
        return Some(Some((landmark, end.wrapping_sub(back))));
    }
    Some(None)
}

/// Whether these bytes, which precede a switch, leave the process's stack pointer in the frame
/// pointer's register. A store of the count of reductions may lie between.
#[inline(always)]
pub(super) fn keeps_stack_in_register(before: u64) -> bool {
    const SAVE: u64 = 0xe5_8948;
    before >> 40 == SAVE || before >> 8 & 0xffff_00ff_ffff == 0x7589 << 32 | SAVE
}

/// Whether these bytes, which precede a return address, call a BIF directly:
/// `mov rsi, rbx; call rax`, or from OTP 27 `mov rsi, rbx; mov rcx, rax; call rcx`.
#[inline(always)]
pub(super) fn calls_bif(before: u64) -> bool {
    before == 0xd0ff_de89_48ef_894c || before == 0xd1ff_c189_48de_8948
}
