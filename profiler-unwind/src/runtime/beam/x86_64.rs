//! What the JIT's code for x86-64 does on its way into C.
//!
//! ```text
//! mov rbp, rsp            or: mov [r13 + stop], rsp
//! lea rsp, [rbx - 128]    the switch to the scheduler's stack
//! ...                     the arguments
//! call function
//! ```

use super::{Layout, Outcome, State, phase};
use crate::arch::Register;
use crate::memory::Memory;
use crate::runtime::{Next, Visit};
use crate::stop::Stop;
use crate::walk::Process;

/// A switch of stacks lies this close before the calls that it is for. Code that builds a binary
/// from many parts makes all of its calls after one.
const MAX_SWITCH_DISTANCE: u64 = 16 << 10;
/// A BIF's name is noted this close before the switch.
const MAX_CALLEE_DISTANCE: u64 = 56;
const LANDMARK_BYTES: u64 = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Landmark {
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
fn last_landmark(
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
fn keeps_stack_in_register(before: u64) -> bool {
    const SAVE: u64 = 0xe5_8948;
    before >> 40 == SAVE || before >> 8 & 0xffff_00ff_ffff == 0x7589 << 32 | SAVE
}

/// Whether these bytes, which precede a return address, call a BIF directly:
/// `mov rsi, rbx; call rax`, or from OTP 27 `mov rsi, rbx; mov rcx, rax; call rcx`.
#[inline(always)]
fn calls_bif(before: u64) -> bool {
    before == 0xd0ff_de89_48ef_894c || before == 0xd1ff_c189_48de_8948
}

impl State {
    #[inline(always)]
    pub(super) fn enter_generated(
        &mut self,
        layout: &Layout,
        visit: &Visit<impl Process>,
    ) -> Outcome {
        self.frame = visit.cursor.sp();
        if self.frame == self.registers {
            self.at = self.pc.wrapping_sub(LANDMARK_BYTES - 1);
            self.end = self.at.wrapping_sub(MAX_SWITCH_DISTANCE);
            return self.then(phase::SWITCH);
        }
        // A NIF may have a JIT of its own, whose code runs further down the scheduler's stack.
        let end: u64 = visit.field(self.process, layout.offsets.stack_end)?;
        let is_in_process = end.wrapping_sub(self.frame) < self.registers.wrapping_sub(self.frame);
        match visit.cursor.is_interrupted() && is_in_process {
            true => self.then(phase::OPEN),
            false => Ok(Next::Native),
        }
    }

    /// The thread is on the scheduler's stack. The code that has led there says where it has left
    /// the process's stack pointer, and what it calls.
    #[inline(always)]
    pub(super) fn look_back(&mut self, layout: &Layout, visit: &Visit<impl Process>) -> Outcome {
        let (offsets, memory) = (&layout.offsets, &*visit.process);
        let has_switched = self.phase == phase::CALLEE;
        let found = last_landmark(self.at, offsets.current_function, memory);
        let (landmark, at) = match found {
            Some(Some(found)) => found,
            Some(None) if self.at > self.end => {
                self.at -= 8;
                return Ok(Next::Again);
            }
            _ if has_switched => return self.then(phase::OPEN),
            _ => return Err(Stop::BetweenFrames),
        };
        self.at = at;
        match landmark {
            Landmark::Bif if has_switched => {
                self.callee = visit.field(self.process, offsets.current_function)?;
                self.then(phase::OPEN)
            }
            _ if has_switched => self.then(phase::OPEN),
            // The scheduler is between two processes.
            Landmark::Main => self.begin_to_leave(visit),
            // The function that is called notes the NIF's name, and may not have got to that.
            Landmark::Nif if *visit.frames > 1 => {
                self.callee = visit.field(self.process, offsets.current_function)?;
                Ok(Next::Again)
            }
            Landmark::Nif | Landmark::Bif => Ok(Next::Again),
            Landmark::Switch => self.take_switch(layout, visit),
        }
    }

    #[inline(always)]
    fn take_switch(&mut self, layout: &Layout, visit: &Visit<impl Process>) -> Outcome {
        if keeps_stack_in_register(visit.read(self.at.wrapping_sub(8))?) {
            self.frame = visit.cursor.register(Register::FP, &*visit.process)?;
            self.callee = 0;
            return self.then(phase::OPEN);
        }
        self.frame = visit.field(self.process, layout.offsets.stack_top)?;
        if calls_bif(visit.read(self.pc.wrapping_sub(7))?) {
            self.note_bif(layout, visit)?;
            return self.then(phase::OPEN);
        }
        self.end = self.at.wrapping_sub(MAX_CALLEE_DISTANCE);
        self.then(phase::CALLEE)
    }
}
