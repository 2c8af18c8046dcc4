//! An interpreted method's way in and out.

use super::interpreter;
use crate::runtime::Visit;
use crate::runtime::hotspot::{Layout, Outcome, State, phase};
use crate::stop::Stop;
use crate::walk::Process;

/// Less than the smallest compiled frame, with its return address.
const NO_ROOM: u64 = 32;

impl State {
    /// Whether the frame pointer can be that of a whole frame with no other below it.
    #[inline(always)]
    pub(in crate::runtime::hotspot) fn is_innermost(
        &self,
        layout: &Layout,
        visit: &Visit<impl Process>,
    ) -> bool {
        if self.fp < self.sp.wrapping_add(interpreter::frame_bytes(layout)) {
            return false;
        }
        match self.slot(interpreter::LAST_SP, visit) {
            None => false,
            Some(0) => true,
            // Since Java 22 it counts words from the frame pointer.
            Some(last) if (last as i64) < 0 => {
                self.fp.wrapping_add(last << 3) < self.sp.wrapping_add(NO_ROOM)
            }
            Some(last) => last < self.sp.wrapping_add(NO_ROOM),
        }
    }

    /// The method has not begun, or has ended, so its sample counts for the caller.
    #[inline(always)]
    pub(in crate::runtime::hotspot) fn leave_unbuilt(
        &mut self,
        layout: &Layout,
        visit: &Visit<impl Process>,
    ) -> Outcome {
        let built = self.fp.wrapping_sub(self.sp);
        if built >= interpreter::frame_bytes(layout) {
            self.blob.start = 0;
            return self.then(phase::TRANSITION);
        }
        let sender = match built {
            0 => visit.cursor.innermost_register(interpreter::SENDER),
            _ => self
                .slot(interpreter::SENDER_SP, visit)
                .ok_or(Stop::UnreadableStack)?,
        };
        self.leave_by_frame_pointer(sender, visit)
    }

    /// Code that has no frame, and moves the return address: the interpreter's, or else an adapter.
    #[inline(always)]
    pub(in crate::runtime::hotspot) fn transition(
        &mut self,
        visit: &Visit<impl Process>,
    ) -> Outcome {
        let is_code = |address| self.cache.holds(address);
        let caller = match self.blob.start {
            0 => super::caller_of_interpreter(visit.cursor, self.fp, is_code, &*visit.process),
            _ => super::caller_of_adapter(visit.cursor, is_code, &*visit.process),
        };
        let (pc, sp) = caller.ok_or(Stop::BetweenFrames)?;
        // These go by their frame pointer, and have not moved from there.
        if self.cache.is_interpreter(pc) | (pc == self.cache.call_stub_return) {
            self.return_to(pc, self.sp)
        } else if sp.is_multiple_of(super::STACK_ALIGNMENT) {
            self.return_to(pc, sp)
        } else {
            Err(Stop::BetweenFrames)
        }
    }
}
