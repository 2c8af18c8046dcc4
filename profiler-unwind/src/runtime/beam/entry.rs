//! From a native frame to the running process's stack, and back to the scheduler's.

use super::place::{self, Kind, NAME_BYTES, Place};
use super::{Layout, Outcome, State, phase};
use crate::runtime::{Next, Visit};
use crate::stop::Stop;
use crate::walk::Process;

/// `process_main` keeps the machine's registers in its frame, which is no smaller or larger than this.
const MAIN_FRAME_BYTES: core::ops::Range<u64> = 16 << 10..18 << 10;
/// From the registers to the temporary word in which a BIF's `Export` is kept.
const EXPORT_AT: u64 = 16;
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
        (self.pending, self.link, self.is_off_stack) = (0, 0, 0);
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
        (self.pc, self.callee) = (visit.cursor.code_address(), 0);
        self.enter_generated(layout, visit)
    }

    /// The BIF that generated code calls directly.
    #[inline(always)]
    pub(super) fn note_bif(
        &mut self,
        layout: &Layout,
        visit: &Visit<impl Process>,
    ) -> Result<(), Stop> {
        let export: u64 = visit.field(self.registers, EXPORT_AT)?;
        self.callee = export.wrapping_add(layout.offsets.exported_function.into());
        Ok(())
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
        self.slot = 0;
        visit.push(Place::new(Kind::Start, 0, 0, 0).0, [base])?;
        self.seek(self.pc)
    }

    #[inline(always)]
    pub(super) fn begin_to_leave(&mut self, visit: &Visit<impl Process>) -> Outcome {
        if visit.site.mark != 0 {
            return Ok(Next::Dispatch);
        }
        self.at = MAIN_FRAME_BYTES.start + 8;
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
        match self.at < MAIN_FRAME_BYTES.end {
            true => Ok(Next::Again),
            false => Err(Stop::RuntimeUnreadable),
        }
    }
}
