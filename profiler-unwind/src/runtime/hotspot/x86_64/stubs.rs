//! Finds the caller of a stub.
//!
//! Stubs follow no one convention, so a place for the return address counts only if something else
//! agrees: the size that the blob states, or a call that leads into the blob.

use crate::runtime::hotspot::stubs::{ADAPTERS, DISPATCH, METHOD_HANDLES, UPCALL};
use crate::runtime::hotspot::{Outcome, State, phase};
use crate::runtime::{Next, Visit};
use crate::stop::Stop;
use crate::walk::Process;

/// The most words that a stub is thought to keep on the stack.
const MAX_SCAN: u64 = 96;
/// The stub through which native code calls Java lies this close to its return address.
const CALL_STUB_BYTES: u64 = 192;
/// The barrier at a method's entry pushes this between its return address and its frame.
const ENTRY_BARRIER_MARK: u64 = u64::MAX;
const MAX_BARRIER_BYTES: u64 = 4096;

impl State {
    /// `kind` is the start of its name.
    #[inline(always)]
    pub(in crate::runtime::hotspot) fn leave_any_stub(
        &mut self,
        kind: u32,
        visit: &Visit<impl Process>,
    ) -> Outcome {
        let is_interrupted = self.is_interrupted();
        match kind {
            ADAPTERS | METHOD_HANDLES if is_interrupted => return self.then(phase::TRANSITION),
            ADAPTERS => {
                let slot = super::slot_while_mending(self.pc, self.sp, &*visit.process);
                return self.return_by(slot.ok_or(Stop::BetweenFrames)?, false, visit);
            }
            DISPATCH => return self.return_by(self.sp, false, visit),
            UPCALL if !is_interrupted => return self.leave_java(visit),
            _ => {}
        }
        // Its frame has gaps, in which the return addresses of earlier calls to it linger.
        if self.fp.wrapping_sub(self.sp) < MAX_BARRIER_BYTES
            && let Some([fp, ENTRY_BARRIER_MARK]) = visit.process.read::<[u64; 2]>(self.fp)
        {
            (self.at, self.fp) = (self.fp.wrapping_add(16), fp);
            return self.then(phase::SCAN);
        }
        let (framed, sized) = (
            self.fp.wrapping_add(8),
            self.sp.wrapping_add(self.blob.frame_bytes).wrapping_sub(8),
        );
        let has_size = self.blob.frame_bytes != 0;
        let by_size = visit.process.read_stack(sized).unwrap_or(0);
        let slot = if has_size & (!is_interrupted | (framed == sized)) & self.cache.holds(by_size) {
            sized
        } else if (self.fp == self.sp)
            || self.fp > self.sp && self.callee_of(framed, visit).is_some()
        {
            framed
        } else {
            return self.then(phase::SCAN);
        };
        // The VM calls some of them too.
        let caller = visit.process.read_stack(slot).unwrap_or(0);
        if !self.cache.holds(caller) && super::follows_call(caller, &*visit.process) {
            return self.leave_java(visit);
        }
        self.leave_stub(slot, true, visit)
    }

    /// Where in the blob the call leads whose return address lies at `slot`.
    #[inline(always)]
    fn callee_of(&self, slot: u64, visit: &Visit<impl Process>) -> Option<u64> {
        let caller = visit.process.read_stack(slot)?;
        (self.cache.holds(caller) & !self.blob.holds(caller)).then_some(())?;
        super::callee(caller, &*visit.process).filter(|&callee| self.blob.holds(callee))
    }

    /// Looks at one word of the stack.
    #[inline(always)]
    pub(in crate::runtime::hotspot) fn scan(&mut self, visit: &Visit<impl Process>) -> Outcome {
        let (slot, is_first) = (self.at, self.count == 0);
        (self.at, self.count) = (slot.wrapping_add(8), self.count + 1);
        if let Some(callee) = self.callee_of(slot, visit) {
            let is_saved = !is_first && super::saves_frame_pointer(callee, &*visit.process);
            return self.leave_stub(slot, is_saved, visit);
        } else if self.count < MAX_SCAN {
            return Ok(Next::Again);
        }
        let memory = &*visit.process;
        if self.is_interrupted() && self.pc.abs_diff(self.cache.call_stub_return) < CALL_STUB_BYTES
        {
            return match super::is_frameless(self.pc, memory) {
                true => Err(Stop::BetweenFrames),
                false => self.leave_java(visit),
            };
        }
        // Some were jumped to, or called through a pointer, and have made no frame.
        let slot = self.sp.wrapping_add(super::padding(self.pc, memory));
        let pc = memory.read_stack(slot).ok_or(Stop::UnreadableStack)?;
        let follows_call = super::follows_call(pc, memory);
        if self.cache.is_interpreter(pc)
            & (self.fp > slot)
            & (follows_call | !self.is_interrupted())
        {
            self.leave_stub(slot, false, visit)
        } else if !follows_call | self.blob.holds(pc) {
            Err(Stop::BetweenFrames)
        } else if !self.cache.holds(pc) & self.is_interrupted() {
            let (sp, fp) = (slot.wrapping_add(8), self.fp);
            Ok(Next::Caller { pc, sp, fp })
        } else if self.is_interrupted() {
            Err(Stop::BetweenFrames)
        } else {
            self.leave_stub(slot, false, visit)
        }
    }
}
