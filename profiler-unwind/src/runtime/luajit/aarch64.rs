//! The VM's registers, its C frame and its generated code on arm64.

use super::{Layout, mark};
use crate::arch::{Cfa, Cursor, Followed, MIN_PAGE_BYTES, Register, Return, Rule, Saved};
use crate::memory::Memory;
use crate::stop::Stop;

const PC: Register = Register(21);
/// It points to `global_State` itself.
pub(super) const DISPATCH: Register = Register(22);

/// A value's type lies above its pointer.
pub(super) const POINTER_BITS: u32 = 47;

pub const C_FRAME_BYTES: u64 = 208;
pub(super) const C_FRAME_ALIGNMENT: u64 = 16;
/// `SAVE_L`, `SAVE_PC` and `SAVE_CFRAME`
pub(super) const COROUTINE_AT: u64 = 16;
pub(super) const PC_AT: u64 = 8;
pub(super) const OUTER_FRAME_AT: u64 = 0;
/// A trace's spill slots, and the registers that the exit handler puts below them.
pub(super) const MAX_BYTES_BELOW_C_FRAME: u64 = 1024 + 16 + 512;
/// A snapshot counts its place in instructions.
pub(super) const SNAPSHOT_UNIT: u64 = 4;

/// The base of the innermost Lua frame, unless that is in the coroutine.
#[inline(always)]
pub(super) fn base(mark: u8, cursor: &Cursor, memory: &impl Memory) -> Result<u64, Stop> {
    match mark {
        mark::PREVIOUS => Ok(cursor.innermost_register(Register(17))),
        mark::RETURNING => Ok(cursor.innermost_register(Register(2)).wrapping_add(16)),
        mark::BETWEEN => Err(Stop::BetweenFrames),
        _ => cursor.followed(Followed::X19, memory),
    }
}

/// The next bytecode, or the link of the frame that is being entered or left. Only the calls that
/// can neither fail nor run Lua do not save it, and their callees seldom take its register.
#[inline(always)]
pub(super) fn pc(mark: u8, c_frame: u64, cursor: &Cursor, memory: &impl Memory) -> u64 {
    match cursor.is_interrupted() | (mark == mark::KEPT) {
        true => cursor.innermost_register(PC),
        false => memory.read(c_frame.wrapping_add(PC_AT)).unwrap_or(0),
    }
}

/// The marks tell where a frame is about to be called.
#[inline(always)]
pub(super) fn is_new_base(_: u64, _: &Cursor) -> bool {
    false
}

/// The rule of a C frame of which this much has been filled: nothing, the room for it alone, or
/// from its frame record on.
#[inline(always)]
pub(super) const fn rule(bytes: u64) -> Rule {
    const OFFSET: u32 = C_FRAME_BYTES as u32;
    match bytes {
        0 => Rule::NO_FRAME,
        1..16 => const { Rule::leaf(OFFSET) },
        _ => {
            const {
                let (base, offset) = (Register::SP, OFFSET);
                Rule::new(
                    Cfa::Offset { base, offset },
                    Return::Stored { below: 8 },
                    Saved::InRecord,
                )
            }
        }
    }
}

/// A trace's callee keeps its return address where it likes.
#[inline(always)]
pub(super) fn return_address(_: u64, _: u16, _: &impl Memory) -> u64 {
    0
}

/// The length of `add sp, sp, #N; b`, with which a trace goes on to another.
#[inline(always)]
pub(super) const fn tail_bytes(spill_bytes: u16) -> u64 {
    if spill_bytes == 0 { 4 } else { 8 }
}

/// No trace stores its number. That is in its exit stubs, which follow its code:
///
/// ```text
/// str x30, [sp]; bl handler; mov w0, #number; bl 1b; bl 1b; ...
/// ```
pub const fn number_store(_: u32) -> u64 {
    0
}

const SAVES_LINK: u32 = 0xf900_03fe;
const SEARCH_WORDS: usize = 16;

/// How the search for a trace's number moves, and in how many steps. It is never in the VM's state.
#[inline(always)]
pub(super) const fn search(_is_interrupted: bool) -> (u64, u64) {
    (4 * SEARCH_WORDS as u64, 2048)
}

/// The number in the stubs at `address`, if they start there.
#[inline(always)]
fn number_in_stubs(address: u64, memory: &impl Memory) -> Option<u16> {
    let [save, call, number]: [u32; 3] = memory.read(address)?;
    ((save == SAVES_LINK) & (call >> 26 == 0x25) & (number & 0xffe0_001f == 0x5280_0000))
        .then_some((number >> 5) as u16)
}

/// One step of that search. `None` at the end of the code.
#[inline(always)]
pub(super) fn find_number(at: u64, _: &Layout, memory: &impl Memory) -> Option<Option<u16>> {
    // An aligned piece never leaves its page. Traces lie further apart than its size.
    let start = at & !(4 * SEARCH_WORDS as u64 - 1);
    let code: [u32; SEARCH_WORDS] = memory.read(start)?;
    let last = code.iter().rposition(|&word| word == SAVES_LINK);
    Some(last.and_then(|index| number_in_stubs(start.wrapping_add(4 * index as u64), memory)))
}

#[inline(always)]
pub(super) fn is_exit_stub(address: u64, memory: &impl Memory) -> bool {
    let code = memory.read(address).unwrap_or(0);
    let target = crate::arch::target_of_call(code, address).unwrap_or(address);
    number_in_stubs(target, memory).is_some()
        || number_in_stubs(address.wrapping_sub(4), memory).is_some()
}

/// The rule in the stubs that C calls for FFI callbacks. Their page has the VM's `entry` after the
/// code that they share.
#[inline(always)]
pub(super) fn callback_rule(address: u64, entry: u64, memory: &impl Memory) -> Option<Rule> {
    (memory.read::<u64>(address & !(MIN_PAGE_BYTES - 1) | 16)? == entry).then_some(Rule::NO_FRAME)
}
