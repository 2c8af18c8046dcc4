//! Where the JIT's code for arm64 has the process's stack, and the last return address.
//!
//! The stack pointer stays on the scheduler's stack, and `x20` is the process's. A function starts by
//! pushing its return address there. The code that modules share does not:
//!
//! ```text
//! stp x29, x30, [sp, #-16]!     if it will come back from C, and return
//! stp x23, x20, [x21, #htop]    if C may look at the process's stack, or move it
//! blr x8
//! ldp x23, x20, [x21, #htop]
//! ```
//!
//! So the code is read backwards, as far as the last instruction that tells.

use super::{Layout, Offsets, Outcome, State, phase};
use crate::arch::Followed;
use crate::runtime::{Next, Visit};
use crate::walk::Process;

/// All of `process_main` is shorter.
const MAX_DISTANCE: u64 = 1024;
/// Of shared code's frame. A NIF may have a JIT of its own, whose code runs further down.
const MAX_FRAME_BYTES: u64 = 64;
/// `str x30, [x20, #-8]!`
const PUSHES_LINK: u32 = 0xf81f_8e9e;
/// `blr x7`
const CALLS_BIF: u32 = 0xd63f_00e0;

/// What an instruction says of those that follow it.
mod seen {
    /// The process has its stack pointer.
    pub const SAVE: u64 = 1;
    /// `Process.current` is the BIF or NIF that runs, and the stack has its caller.
    pub const BUILTIN: u64 = 2;
    /// The stack has the place of an exception.
    pub const RAISE: u64 = 4;
    /// The return address has been taken off the stack.
    pub const POP: u64 = 8;
    /// `Process.i` is the place of a `receive`.
    pub const RECEIVE: u64 = 16;
    /// Those last four count only if no jump follows.
    pub const NEAR: u64 = BUILTIN | RAISE | POP | RECEIVE;
    pub const JUMP: u64 = 32;
    /// The stack pointer is in its register again, and only the start of the code counts.
    pub const RESTORE: u64 = 256;
    /// `process_main` starts.
    pub const MAIN: u64 = 64;
    /// Nothing before it counts.
    pub const START: u64 = 128;
}

/// Has no branches, for the verifier's sake.
#[inline(always)]
fn sort(code: u32, offsets: &Offsets) -> u64 {
    const LOAD: u32 = 1 << 22;
    // `str xN, [x21, #offset]`
    let sets = |register: u32, offset: u16| 0xf900_02a0 | u32::from(offset) << 7 | register;
    let stack = sets(20, offsets.stack_top);
    let both = 0xa900_52b7 | (u32::from(offsets.stack_top).wrapping_sub(8)) << 12;
    let is = |mask: u32, value: u32| u64::from(code & mask ^ value).wrapping_sub(1) >> 63;
    let same = |value| is(u32::MAX, value);
    let kinds = [
        (same(stack) | same(both), seen::SAVE),
        (same(stack | LOAD) | same(both | LOAD), seen::RESTORE),
        (same(sets(1, offsets.current_function)), seen::BUILTIN),
        // ldr x5, [x1, #40], the last argument for a NIF
        (same(0xf940_1425), seen::BUILTIN),
        // str x1, [x20, #-8]!
        (same(0xf81f_8e81), seen::RAISE),
        // ldr x30, [x20], #8
        (same(0xf840_869e), seen::POP),
        (same(sets(0, offsets.next_instruction)), seen::RECEIVE),
        (is(0xfc00_0000, 0x1400_0000), seen::JUMP),
        // mov x19, sp
        (same(0x9100_03f3), seen::MAIN | seen::START),
        // ret | br | stp x29, x30, [sp, #-16]!
        (
            is(0xffbf_fc1f, 0xd61f_0000) | same(0xa9bf_7bfd),
            seen::START,
        ),
    ];
    kinds
        .into_iter()
        .fold(0, |all, (has, bits)| all | (has * bits))
}

/// Whether `pc` is in `mov x14, #address; br x14`, which leads to shared code. A module ends with
/// those, and its table counts them for its last function.
#[inline(always)]
fn is_in_stub(pc: u64, visit: &Visit<impl Process>) -> bool {
    const JUMPS: u32 = 0xd61f_01c0;
    let sets = |code: u32| code & 0x9f80_001f == 0x9280_000e;
    let Some([before, code @ ..]) = visit.process.read::<[u32; 5]>(pc.wrapping_sub(4)) else {
        return false;
    };
    (sets(before) | sets(code[0])) && code.into_iter().find(|&it| !sets(it)) == Some(JUMPS)
}

impl State {
    #[inline(always)]
    pub(super) fn enter_generated(&mut self, _: &Layout, visit: &Visit<impl Process>) -> Outcome {
        if self.registers.wrapping_sub(visit.cursor.sp()) > MAX_FRAME_BYTES {
            return Ok(Next::Native);
        }
        // Until the stack is found, `frame` has the bits of `seen`.
        (self.at, self.frame) = (self.pc & !3, 0);
        self.end = self.at.wrapping_sub(MAX_DISTANCE);
        self.then(phase::SWITCH)
    }

    /// Goes back over four instructions.
    #[inline(always)]
    pub(super) fn look_back(&mut self, layout: &Layout, visit: &Visit<impl Process>) -> Outcome {
        if self.phase == phase::CALLEE {
            return self.find_stack(layout, visit);
        }
        self.at = self.at.wrapping_sub(16);
        let Some(code) = visit.process.read::<[u32; 4]>(self.at) else {
            return self.then(phase::CALLEE);
        };
        // What lies before a jump may be other code. A call's own has saved the stack, if any has.
        let near = seen::NEAR | (u64::from(visit.cursor.is_interrupted()) * seen::SAVE);
        for &instruction in code.iter().rev() {
            let has = |bit: u64| ((self.frame / bit) & 1).wrapping_neg();
            let stale = has(seen::JUMP) & near | has(seen::RESTORE) & (seen::SAVE | seen::NEAR);
            self.frame |= sort(instruction, &layout.offsets) & !stale & !has(seen::START);
        }
        match self.frame & seen::START != 0 || self.at <= self.end {
            true => self.then(phase::CALLEE),
            false => Ok(Next::Again),
        }
    }

    #[inline(always)]
    fn find_stack(&mut self, layout: &Layout, visit: &Visit<impl Process>) -> Outcome {
        let (seen, offsets, cursor) = (self.frame, &layout.offsets, visit.cursor);
        if seen & seen::MAIN != 0 {
            return self.begin_to_leave(visit);
        }
        self.frame = match seen & seen::SAVE {
            0 => cursor.followed(Followed::X20, &*visit.process)?,
            _ => visit.field(self.process, offsets.stack_top)?,
        };
        let code: u32 = visit.read(self.pc & !3)?;
        if cursor.sp() != self.registers {
            self.link = visit.read(self.registers.wrapping_sub(8))?;
        } else if cursor.is_interrupted() && seen & seen::RECEIVE == 0 {
            self.link = cursor.link();
        } else if seen & seen::RECEIVE != 0 {
            self.link = visit
                .field::<u64>(self.process, offsets.next_instruction)?
                .wrapping_add(1);
        }
        self.is_off_stack = (seen & (seen::BUILTIN | seen::RAISE) == 0).into();
        if self.is_off_stack == 0 {
            self.link = 0;
        }
        if !cursor.is_interrupted() {
            if code == CALLS_BIF {
                self.note_bif(layout, visit)?;
            // The function that is called notes a NIF's name, and may not have got to that.
            } else if seen & seen::BUILTIN != 0 && *visit.frames > 1 {
                self.callee = visit.field(self.process, offsets.current_function)?;
            }
        } else if code == PUSHES_LINK || seen & seen::POP != 0 {
            match visit.read::<u64>(self.frame.wrapping_sub(8))? == self.link {
                true => self.frame = self.frame.wrapping_sub(8),
                false => self.pending = self.link,
            }
        }
        if cursor.is_interrupted() && is_in_stub(self.pc, visit) {
            self.pc = 0;
        }
        // Shared code that a function jumps to finds its return address on the stack too.
        if visit.process.read(self.frame) == Some(self.link) {
            (self.link, self.is_off_stack) = (0, 0);
        }
        self.then(phase::OPEN)
    }
}
