//! The innermost compiled frame, which may be half built or have pushed something.
//!
//! ```text
//! sub sp, sp, #N; stp x29, x30, [sp, #N - 16]  …  ldp x29, x30, [sp, #N - 16]; add sp, sp, #N
//! stp x29, x30, [sp, #-16]!; sub sp, sp, #N    …  add sp, sp, #N; ldp x29, x30, [sp], #16
//! ```

use super::{LEAVES_BY_FRAME_POINTER, RETURN, code, is_jump, loaded_record, stack_change};
use crate::arch::is_call;
use crate::runtime::hotspot::{Field, Kind, Outcome, State, phase};
use crate::runtime::{Next, Visit};
use crate::stop::Stop;
use crate::walk::Process;

/// The instructions that are followed. That is more than lie between a push and its pop.
const MAX_TAIL: u64 = 20;
/// Up to so many before `ret` or the load of the record are the epilogue's too.
const EPILOGUE: u64 = 2;
/// In `count`, below what has been pushed since the stack pointer was highest.
const STEP_BITS: u32 = 8;

impl State {
    #[inline(always)]
    pub(in crate::runtime::hotspot) fn interrupted(
        &mut self,
        visit: &mut Visit<impl Process>,
    ) -> Outcome {
        let stubs: u32 = self.member(Field::Stubs, visit)?;
        let complete: i16 = self.member(Field::BlobFrameComplete, visit)?;
        if self.pc >= self.blob.start.wrapping_add(stubs.into()) {
            // A far call, or one to an interpreted method, passes a stub behind the caller's code.
            let caller = visit.cursor.link();
            if (self.blob.code <= caller) & (caller < self.pc) {
                return self.return_to(caller, self.sp);
            }
            self.push_compiled(Kind::Edge, visit)?;
            return Err(Stop::BetweenFrames);
        }
        let built_at = self.blob.code.wrapping_add(complete.max(0) as u64);
        if self.blob.frame_bytes == 0 {
            self.leave_by_link(visit)
        } else if self.pc < built_at {
            // It is lowered again by all that the prologue has yet to take.
            self.sp = self.sp.wrapping_add(self.blob.frame_bytes);
            self.count = (built_at - self.pc) / 4;
            self.then(phase::PROLOGUE)
        } else {
            self.then(phase::TAIL)
        }
    }

    /// Looks at one of the instructions that are left of the prologue.
    #[inline(always)]
    pub(in crate::runtime::hotspot) fn prologue(
        &mut self,
        visit: &mut Visit<impl Process>,
    ) -> Outcome {
        if self.count != 0 {
            let change = stack_change(code(self.at, &*visit.process));
            self.sp = (self.sp).wrapping_add_signed(change.ok_or(Stop::BetweenFrames)?);
            (self.at, self.count) = (self.at.wrapping_add(4), self.count - 1);
            return Ok(Next::Again);
        }
        // A barrier's call may have taken the link register, and `x29` may point to the record.
        let record = self.sp.wrapping_sub(16);
        let link = visit.cursor.link();
        if (self.fp == record) | (self.blob.code <= link) & (link <= self.pc) {
            self.push_compiled(Kind::Edge, visit)?;
            return self.return_by(record.wrapping_add(8), true, visit);
        }
        self.leave_by_link(visit)
    }

    #[inline(always)]
    fn leave_by_link(&mut self, visit: &mut Visit<impl Process>) -> Outcome {
        self.push_compiled(Kind::Edge, visit)?;
        self.return_to(visit.cursor.link(), self.sp)
    }

    /// Follows one of the next instructions. Between its prologue and its epilogue, a frame's own
    /// stack pointer is the highest that they come to.
    #[inline(always)]
    pub(in crate::runtime::hotspot) fn tail(&mut self, visit: &mut Visit<impl Process>) -> Outcome {
        let next = code(self.at, &*visit.process);
        let (steps, pushed) = (self.count % (1 << STEP_BITS), self.count >> STEP_BITS);
        let kind = match self.is_interrupted() {
            true if steps <= EPILOGUE && loaded_record(next).is_some() => Kind::Edge,
            true => Kind::Running,
            false => Kind::Calling,
        };
        let sp = self.sp.wrapping_sub(pushed);
        if let Some(above) = loaded_record(next) {
            self.push_compiled(kind, visit)?;
            return self.return_by(sp.wrapping_add(above + 8), true, visit);
        } else if next == LEAVES_BY_FRAME_POINTER {
            self.push_compiled(kind, visit)?;
            return self.return_by(self.fp.wrapping_add(8), true, visit);
        } else if next == RETURN && self.is_interrupted() {
            return self.leave_by_link(visit);
        }
        // What follows a call that does not return is some other part of the method.
        let may_end = is_jump(next) | is_call(next) & (pushed == 0) & self.pops_nothing(visit);
        match stack_change(next) {
            Some(change) if steps < MAX_TAIL && !may_end => {
                let pushed = (pushed as i64).wrapping_sub(change);
                self.sp = self.sp.wrapping_add_signed(pushed.min(0).wrapping_neg());
                self.count = (pushed.max(0) as u64) << STEP_BITS | (steps + 1);
                self.at = self.at.wrapping_add(4);
                Ok(Next::Again)
            }
            _ => {
                self.push_compiled(kind, visit)?;
                self.leave_whole_frame(visit)
            }
        }
    }

    /// Whether nothing that was pushed for the call at `self.at` is popped after it.
    #[inline(always)]
    fn pops_nothing(&self, visit: &Visit<impl Process>) -> bool {
        stack_change(code(self.at.wrapping_add(4), &*visit.process)).is_none_or(|it| it <= 0)
    }
}
