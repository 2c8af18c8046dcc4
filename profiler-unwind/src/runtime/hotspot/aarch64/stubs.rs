//! Finds the caller of a stub.
//!
//! A stub has a frame of the size that its blob states, or makes a record, or leaves the stack and
//! the link register alone. One that has called nothing yet has the same address in its record as in
//! the link register, and one that has, has an address of its own there.

use super::{RETURN, SETS_FRAME_POINTER, code, stack_change};
use crate::arch::{follows_call, target_of_call};
use crate::runtime::hotspot::stubs::{ADAPTERS, DISPATCH, METHOD_HANDLES, UPCALL};
use crate::runtime::hotspot::{Outcome, State, doubt, phase};
use crate::runtime::{Next, Visit};
use crate::stop::Stop;
use crate::walk::Process;

/// All registers, the widest vectors included.
const MAX_SAVED_BYTES: u64 = 16 << 10;
/// The instructions of a stub with no record that are searched for its end.
const MAX_SCAN: u64 = 512;

impl State {
    /// `kind` is the start of its name.
    #[inline(always)]
    pub(in crate::runtime::hotspot) fn leave_any_stub(
        &mut self,
        kind: u32,
        visit: &Visit<impl Process>,
    ) -> Outcome {
        let (is_interrupted, link) = (self.is_interrupted(), visit.cursor.link());
        match kind {
            ADAPTERS | METHOD_HANDLES if is_interrupted => return self.then(phase::TRANSITION),
            DISPATCH if is_interrupted => return self.return_to(link, self.sp),
            UPCALL if !is_interrupted => return self.leave_java(visit),
            _ => {}
        }
        let has_called = !is_interrupted | self.blob.holds(link);
        let is_own = |stored: u64| has_called | (stored == link);
        let stored = |slot| (visit.cursor).unsigned(visit.process.read_stack(slot).unwrap_or(0));

        let sized = self.sp.wrapping_add(self.blob.frame_bytes).wrapping_sub(8);
        let framed = self.fp.wrapping_add(8);
        let (by_size, by_record) = (stored(sized), stored(framed));
        let has_record = (self.fp.wrapping_sub(self.sp) < MAX_SAVED_BYTES) & is_own(by_record);
        let has_size = (self.blob.frame_bytes != 0) & is_own(by_size) & self.cache.holds(by_size);
        // While it saves registers, its frame has only a part of that size.
        let is_entered = is_interrupted && has_record && self.is_call_to_here(by_record, visit);
        if has_size & !is_entered {
            self.leave_stub(sized, true, visit)
        } else if has_record & self.cache.holds(by_record) {
            self.leave_stub(framed, true, visit)
        } else if has_record && follows_call(by_record, &*visit.process) {
            // The VM calls some of them too.
            self.leave_java(visit)
        } else if has_called {
            Err(Stop::BetweenFrames)
        } else if code(self.pc, &*visit.process) == SETS_FRAME_POINTER {
            self.leave_frameless(self.sp.wrapping_add(16), visit)
        } else {
            self.at = self.pc;
            self.then(phase::SCAN)
        }
    }

    #[inline(always)]
    fn is_call_to_here(&self, caller: u64, visit: &Visit<impl Process>) -> bool {
        let call = caller.wrapping_sub(4);
        target_of_call(code(call, &*visit.process), call).is_some_and(|it| self.blob.holds(it))
    }

    /// Follows one instruction of a stub that has no record, for what it has yet to pop.
    #[inline(always)]
    pub(in crate::runtime::hotspot) fn scan(&mut self, visit: &Visit<impl Process>) -> Outcome {
        let next = code(self.at, &*visit.process);
        (self.at, self.count) = (self.at.wrapping_add(4), self.count + 1);
        match stack_change(next) {
            _ if next == RETURN => self.leave_frameless(self.sp, visit),
            // Its prologue is still to come.
            Some(..0) => self.leave_frameless(self.sp, visit),
            Some(popped) if self.count < MAX_SCAN && self.blob.holds(self.at) => {
                self.sp = self.sp.wrapping_add_signed(popped);
                Ok(Next::Again)
            }
            _ => Err(Stop::BetweenFrames),
        }
    }

    #[inline(always)]
    fn leave_frameless(&mut self, sp: u64, visit: &Visit<impl Process>) -> Outcome {
        let (pc, fp) = (visit.cursor.link(), self.fp);
        if !self.cache.holds(pc) && follows_call(pc, &*visit.process) {
            return Ok(Next::Caller { pc, sp, fp });
        }
        let next = self.return_to(pc, sp);
        self.doubt = doubt::PUSHES;
        next
    }
}
