//! From a native frame to the running process's stack, and back to the scheduler's.

use super::arch::{self, Landmark};
use super::place::{self, Kind, NAME_BYTES, Place};
use super::{Layout, Outcome, State, phase};
use crate::arch::Register;
use crate::runtime::{Next, Visit};
use crate::stop::Stop;
use crate::walk::Process;

/// A switch of stacks lies this close before the calls that it is for. Code that builds a binary
/// from many parts makes all of its calls after one.
const MAX_SWITCH_DISTANCE: u64 = 16 << 10;
/// A BIF's name is noted this close before the switch.
const MAX_CALLEE_DISTANCE: u64 = 56;
/// No process's stack is thought to be larger.
const MAX_STACK_BYTES: u64 = 1 << 36;

impl State {
    #[inline(always)]
    pub(super) fn arrive(&mut self, layout: &Layout, visit: &Visit<impl Process>) -> Outcome {
        let scheduler = visit.thread_local(&layout.scheduler, &layout.library)?;
        if scheduler == 0 {
            return Ok(Next::Native);
        }
        let offsets = &layout.offsets;
        self.process = visit.field(scheduler, offsets.process)?;
        if visit.site.mark != 0 {
            if self.process == 0 {
                return Ok(Next::Native);
            }
            // It is in a module, or just past the name of the BIF or NIF.
            self.pc = visit.field(self.process, offsets.next_instruction)?;
            self.callee = self.pc.wrapping_sub(NAME_BYTES);
            self.frame = visit.field(self.process, offsets.stack_top)?;
            return self.then(phase::OPEN);
        }
        self.registers = visit.read(scheduler)?;
        (self.pc, self.frame, self.callee) = (visit.cursor.code_address(), visit.cursor.sp(), 0);
        if self.frame == self.registers {
            self.at = self.pc.wrapping_sub(arch::LANDMARK_BYTES - 1);
            self.end = self.at.wrapping_sub(MAX_SWITCH_DISTANCE);
            return self.then(phase::SWITCH);
        }
        // A NIF may have a JIT of its own, whose code runs further down the scheduler's stack.
        let end: u64 = visit.field(self.process, offsets.stack_end)?;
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
        let found = arch::last_landmark(self.at, offsets.current_function, memory);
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
        if arch::keeps_stack_in_register(visit.read(self.at.wrapping_sub(8))?) {
            self.frame = visit.cursor.register(Register::FP, &*visit.process)?;
            self.callee = 0;
            return self.then(phase::OPEN);
        }
        self.frame = visit.field(self.process, layout.offsets.stack_top)?;
        if arch::calls_bif(visit.read(self.pc.wrapping_sub(7))?) {
            let export: u64 = visit.field(self.registers, arch::EXPORT_AT)?;
            self.callee = export.wrapping_add(layout.offsets.exported_function.into());
            return self.then(phase::OPEN);
        }
        self.end = self.at.wrapping_sub(MAX_CALLEE_DISTANCE);
        self.then(phase::CALLEE)
    }

    /// Checks that a stack lies from `frame` on, and starts on the function at `pc`.
    #[inline(always)]
    pub(super) fn open(&mut self, layout: &Layout, visit: &mut Visit<impl Process>) -> Outcome {
        self.end = visit.field(self.process, layout.offsets.stack_end)?;
        // The process's first function has returned.
        if self.frame == self.end {
            return self.begin_to_leave(visit);
        }
        // The code that ends a process has a name before it, as functions do.
        self.exit = visit.read(self.end.wrapping_sub(8))?;
        let is_stack = place::is_atom(visit.read(self.exit.wrapping_sub(NAME_BYTES))?)
            && self.end.wrapping_sub(self.frame) < MAX_STACK_BYTES
            && self.frame.is_multiple_of(8);
        is_stack.then_some(()).ok_or(Stop::RuntimeUnreadable)?;
        let base = visit.site.base;
        let active: u32 = visit.field(base, layout.active_index)?;
        // `struct ranges` has four words, and starts with the table and its length.
        let ranges = layout.ranges.wrapping_add(u64::from(active) * 32);
        let [table, count]: [u64; 2] = visit.field(base, ranges)?;
        self.modules.open(table, count)?;
        (self.at, self.has_innermost, self.module) = (self.frame, 0, 0);
        (self.pending, self.slot) = (0, 0);
        visit.push(Place::new(Kind::Start, 0, 0, 0).0, [base])?;
        self.seek(self.pc)
    }

    #[inline(always)]
    pub(super) fn begin_to_leave(&mut self, visit: &Visit<impl Process>) -> Outcome {
        if visit.site.mark != 0 {
            return Ok(Next::Dispatch);
        }
        self.at = arch::MAIN_FRAME_BYTES.start + 8;
        self.then(phase::LEAVE)
    }

    /// `process_main` never returns, and aligns its stack pointer without keeping the old one. So
    /// its return address is sought above the registers, one aligned place at a time.
    #[inline(always)]
    pub(super) fn leave(&mut self, layout: &Layout, visit: &Visit<impl Process>) -> Outcome {
        let slot = self.registers.wrapping_add(self.at);
        let pc = visit.process.read_stack(slot);
        let (pc, sp) = (pc.ok_or(Stop::UnreadableStack)?, slot.wrapping_add(8));
        if pc == visit.site.base.wrapping_add(layout.main_return) {
            let fp = sp.wrapping_add(layout.main_frame_bytes.into());
            return Ok(Next::Caller { pc, sp, fp });
        }
        self.at += 16;
        match self.at < arch::MAIN_FRAME_BYTES.end {
            true => Ok(Next::Again),
            false => Err(Stop::RuntimeUnreadable),
        }
    }
}
