//! What the instructions around a return address say about its frame.

use super::cursor::{Arrival, Cursor};
use super::rule::{Cfa, Register, Rule};
use crate::memory::Memory;

/// A direct call stays within its file, and no file's code is larger than this.
const MAX_CALL_DISTANCE: u64 = 1 << 27;

/// How a program that switches stacks has started the one that is walked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FiberStart {
    /// It wrote a return address, as `makecontext` does. No call was made from there.
    Planted,
    /// A stub with no frame made a call that must not return: `call rax; ud2`.
    Trampoline,
    /// The code is not resident, as a stub that has never run need not be, and it has no row.
    /// The address was planted if it [starts a function](FiberStart::is_entry) after padding.
    Unread,
}

/// The rule of code that has nothing on the stack but its return address.
const NO_FRAME: Cfa = Cfa::Offset {
    base: Register::RSP,
    offset: 8,
};

impl FiberStart {
    /// Whether a function's first instruction may have this rule.
    #[inline(always)]
    pub fn is_entry(rule: Rule) -> bool {
        matches!(rule.cfa(), NO_FRAME | Cfa::Root)
    }
}

/// Whether these eight bytes may end in a call: `call rel32`, or `call r/m64` in any of its lengths.
#[inline(always)]
pub(crate) fn ends_in_call(bytes: u64) -> bool {
    let indirect = |length: u32| bytes >> (64 - 8 * length) & 0x38ff == 0x10ff;
    (bytes >> 24) as u8 == 0xe8
        || indirect(2)
        || indirect(3)
        || indirect(4)
        || indirect(6)
        || indirect(7)
}

/// Where these eight bytes lead, if they end in a direct call that returns to `next`.
#[inline(always)]
pub fn target_of_direct_call(bytes: u64, next: u64) -> Option<u64> {
    let distance = bytes as i64 >> 32;
    ((bytes >> 24) as u8 == 0xe8 && distance.unsigned_abs() < MAX_CALL_DISTANCE)
        .then(|| next.wrapping_add_signed(distance))
}

impl Cursor {
    /// Whether the frame, whose rule is given, is the bottom of a stack that the program has made.
    ///
    /// Above it lies whatever the memory held before, often frames that once were real.
    #[inline(always)]
    pub fn fiber_start(&self, rule: Rule, memory: &impl Memory) -> Option<FiberStart> {
        (self.arrival() == Arrival::ROW && self.sp().is_multiple_of(16)).then_some(())?;
        let is_stub = matches!(rule.cfa(), Cfa::NoRow | Cfa::Unsupported | NO_FRAME);
        // Reading the code of every frame would double a walk's cost. A planted address is a stub's,
        // or the start of a function, in which case the rule is of whatever lies before that.
        let is_suspect = is_stub || (self.pc.is_multiple_of(16) && rule.cfa() != Cfa::Signal);
        is_suspect.then_some(())?;
        let Some([before, after]) = memory.read::<[u64; 2]>(self.pc.wrapping_sub(8)) else {
            let follows_padding = rule.cfa() == Cfa::NoRow && self.pc.is_multiple_of(16);
            return follows_padding.then_some(FiberStart::Unread);
        };
        if !ends_in_call(before) {
            return Some(FiberStart::Planted);
        }
        let calls_register = before >> 48 & 0xf8ff == 0xd0ff;
        // ud2 | hlt
        let traps = after as u16 == 0x0b0f || after as u8 == 0xf4;
        (is_stub && calls_register && traps).then_some(FiberStart::Trampoline)
    }

    /// The target of the frame's call, if that is a direct one.
    #[inline(always)]
    pub fn called_function(&self, memory: &impl Memory) -> Option<u64> {
        target_of_direct_call(memory.read::<u64>(self.pc.wrapping_sub(8))?, self.pc)
    }
}

/// The distance from `rsp` to the CFA in a stub that only calls on, such as those of CPython's
/// `-X perf`: `sub rsp, N; call rcx; add rsp, N; ret`.
#[inline(always)]
pub(super) fn height_at_exit(pc: u64, is_interrupted: bool, memory: &impl Memory) -> Option<i32> {
    /// `add rsp, N; ret` without its N.
    const EXIT: u64 = 0xc3_00c4_8348;
    let height =
        |code: u64| (code & 0xff_80ff_ffff == EXIT).then_some((code >> 24 & 0x7f) as i32 + 8);
    let [code, next]: [u64; 2] = memory.read(pc)?;
    if !is_interrupted {
        height(code)
    } else if code as u16 & 0xf8ff == 0xd0ff {
        height(code >> 16)
    } else if code & 0xf8ff_00ff_ffff == 0xd0ff_00ec_8348 {
        height(code >> 48 | next << 16).map(|_| 8)
    } else {
        height(code)
    }
}
