//! What the instructions around an address say about its frame.

use super::cursor::{Arrival, Cursor};
use super::rule::{Cfa, Return, Rule};
use crate::memory::Memory;

/// How a program that switches stacks has started the one that is walked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FiberStart {
    /// It set the link register, as `makecontext` does. No call was made from there.
    Planted,
    /// A stub with no frame made a call that must not return.
    Trampoline,
    /// The code is not resident, as a stub that has never run need not be, and it has no row.
    /// The address was planted if it [starts a function](FiberStart::is_entry).
    Unread,
}

impl FiberStart {
    /// Whether a function's first instruction may have this rule.
    #[inline(always)]
    pub fn is_entry(rule: Rule) -> bool {
        rule.with_mark(0) == Rule::NO_FRAME || rule.cfa() == Cfa::Root
    }
}

/// `bl`
#[inline(always)]
const fn is_direct_call(code: u32) -> bool {
    code >> 26 == 0b10_0101
}

/// `bl`, `blr`, or one of the forms of `blr` that check a signature.
#[inline(always)]
pub(crate) const fn is_call(code: u32) -> bool {
    is_direct_call(code) | (code & 0xfeff_f000 == 0xd63f_0000)
}

#[inline(always)]
pub(crate) fn follows_call(address: u64, memory: &impl Memory) -> bool {
    memory.read(address.wrapping_sub(4)).is_some_and(is_call)
}

/// Where the instruction at `address` leads, if it is `bl`.
#[inline(always)]
pub(crate) fn target_of_call(code: u32, address: u64) -> Option<u64> {
    is_direct_call(code).then(|| address.wrapping_add_signed(((code << 6) as i32 >> 4).into()))
}

/// Where these eight bytes lead, if they end in a direct call that returns to `next`.
#[inline(always)]
pub fn target_of_direct_call(bytes: u64, next: u64) -> Option<u64> {
    target_of_call((bytes >> 32) as u32, next.wrapping_sub(4))
}

impl Cursor {
    /// Whether the frame, whose rule is given, is the bottom of a stack that the program has made.
    ///
    /// Above it lies whatever the memory held before, often frames that once were real.
    #[inline(always)]
    pub fn fiber_start(&self, rule: Rule, memory: &impl Memory) -> Option<FiberStart> {
        (self.arrival() == Arrival::ROW).then_some(())?;
        // A function that has made a call has stored its return address, so it is not suspect.
        let has_no_frame = match rule.cfa() {
            Cfa::Offset { .. } => rule.returns() == Return::LINK,
            Cfa::NoRow | Cfa::Unsupported => false,
            _ => return None,
        };
        (has_no_frame || !matches!(rule.cfa(), Cfa::Offset { .. })).then_some(())?;
        let Some([before, after]) = memory.read::<[u32; 2]>(self.pc.wrapping_sub(4)) else {
            return (has_no_frame || rule.cfa() == Cfa::NoRow).then_some(FiberStart::Unread);
        };
        if !is_call(before) {
            return Some(FiberStart::Planted);
        }
        // udf | brk
        let traps = (after >> 16 == 0) | (after >> 21 == 0x6a1);
        (traps & !is_direct_call(before)).then_some(FiberStart::Trampoline)
    }

    /// The target of the frame's call, if that is a direct one.
    #[inline(always)]
    pub fn called_function(&self, memory: &impl Memory) -> Option<u64> {
        let call = self.pc.wrapping_sub(4);
        target_of_call(memory.read(call)?, call)
    }
}

/// Where an instruction lies in a function that keeps a frame pointer.
pub(super) enum Edge {
    /// Before its prologue or after its epilogue.
    Outside,
    /// It has made room and stored its record, and `x29` does not point there yet.
    Pushed {
        bytes: u32,
    },
    Unknown,
}

#[inline(always)]
pub(super) fn edge(pc: u64, memory: &impl Memory) -> Edge {
    /// `stp x29, x30, [sp, #-N]!`
    const fn pushes_record(code: u32) -> bool {
        code & 0xffe0_7fff == 0xa9a0_7bfd
    }
    const SETS_FRAME_POINTER: u32 = 0x9100_03fd;
    // One word at a time, or the step's stack would be too deep for Linux 6.1.
    let both: u64 = memory.read(pc).unwrap_or(0);
    let (next, after) = (both as u32, (both >> 32) as u32);
    // `bti`, and the instructions that sign and check, are all hints. `nop` is the first of those.
    let is_hint = (next & 0xffff_f01f == 0xd503_201f) & (next != 0xd503_201f);
    // ret | retaa | retab
    let returns = |code: u32| (code == 0xd65f_03c0) | (code & !0x400 == 0xd65f_0bff);
    if pushes_record(next) | returns(next) | is_hint & (pushes_record(after) | returns(after)) {
        Edge::Outside
    } else if next == SETS_FRAME_POINTER
        && let Some(before) = memory
            .read(pc.wrapping_sub(4))
            .filter(|&it| pushes_record(it))
    {
        let bytes = 8 * (128 - (before >> 15 & 127));
        Edge::Pushed { bytes }
    } else {
        Edge::Unknown
    }
}
