//! An interpreted method's way in and out, and the adapters that lead to it and from it.
//!
//! On both ways the link register has the caller. If that is compiled code, its stack pointer is
//! needed too, and is in a register:
//!
//! ```text
//! adapter:  mov x13, sp; sub sp, sp, #N; …            x19 from Java 20
//! in:       …; stp x29, x30, [sp, #80]; add x29, sp, #80; stp xzr, x13, [sp, #64]
//! out:      ldr x20, [x29, #-8]; mov sp, x29; ldp x29, x30, [sp], #16; mov sp, x20; ret
//! ```

use super::{RETURN, STACK_ALIGNMENT, code, interpreter, is_jump, loaded_record};
use crate::arch::Register;
use crate::runtime::hotspot::{Layout, Outcome, State, phase};
use crate::runtime::{Next, Visit};
use crate::stop::Stop;
use crate::walk::Process;

const SENDERS: [Register; 2] = [Register(13), Register(19)];
/// No method's arguments and locals take more.
const MAX_LOCALS_BYTES: u64 = 512 << 10;
/// The instructions of an adapter that are searched.
const MAX_ADAPTER: u64 = 96;

/// The register, if this is `stp xzr, xN, [sp, #M]` and so ends the making of a frame.
#[inline(always)]
fn stored_sender(code: u32) -> Option<Register> {
    let register = Register((code >> 10 & 31) as u8);
    (code & 0xffc0_03ff == 0xa900_03ff && SENDERS.contains(&register)).then_some(register)
}

/// The register, if this is `mov sp, xN`.
#[inline(always)]
fn restored_sender(code: u32) -> Option<Register> {
    (code & 0xffff_fc1f == 0x9100_001f).then_some(Register((code >> 5 & 31) as u8))
}

impl State {
    /// Whether the frame pointer can be that of a whole frame with no other below it.
    #[inline(always)]
    pub(in crate::runtime::hotspot) fn is_innermost(
        &self,
        layout: &Layout,
        visit: &Visit<impl Process>,
    ) -> bool {
        self.fp >= self.sp.wrapping_add(interpreter::frame_bytes(layout))
            && self.slot(interpreter::LAST_SP, visit) == Some(0)
            && !(self.is_interrupted() && stored_sender(code(self.pc, &*visit.process)).is_some())
    }

    /// The method has not begun, or has ended, so its sample counts for the caller.
    #[inline(always)]
    pub(in crate::runtime::hotspot) fn leave_unbuilt(
        &mut self,
        _: &Layout,
        visit: &Visit<impl Process>,
    ) -> Outcome {
        let (cursor, memory) = (visit.cursor, &*visit.process);
        let next = code(self.pc, memory);
        if let Some(sender) = stored_sender(next) {
            return self.leave_by_frame_pointer(cursor.innermost_register(sender), visit);
        } else if loaded_record(next).is_some() && self.fp == self.sp {
            let sender = self.slot(interpreter::SENDER_SP, visit);
            return self.leave_by_frame_pointer(sender.ok_or(Stop::UnreadableStack)?, visit);
        }
        let is_near = |sp: &u64| sp.wrapping_sub(self.sp) < MAX_LOCALS_BYTES;
        let sender = match SENDERS.map(|it| Some(cursor.innermost_register(it)).filter(is_near)) {
            _ if next == RETURN => Some(self.sp),
            _ if code(self.pc.wrapping_add(4), memory) == RETURN => {
                restored_sender(next).map(|it| cursor.innermost_register(it))
            }
            [Some(one), Some(other)] => (one == other).then_some(one),
            [one, other] => one.or(other),
        };
        self.leave_transition(sender, visit)
    }

    /// An adapter. It is searched backwards for the instruction that keeps the stack pointer.
    #[inline(always)]
    pub(in crate::runtime::hotspot) fn transition(
        &mut self,
        visit: &Visit<impl Process>,
    ) -> Outcome {
        if self.count == 0 {
            self.at = self.pc;
        }
        (self.at, self.count) = (self.at.wrapping_sub(4), self.count + 1);
        let before = code(self.at, &*visit.process);
        let kept = Register((before & 31) as u8);
        let sender = if self.goes_by_frame_pointer(visit.cursor.link()) {
            None
        } else if before & !31 == 0x9100_03e0 && SENDERS.contains(&kept) {
            // mov xN, sp
            Some(visit.cursor.innermost_register(kept))
        } else if self.fp.wrapping_sub(self.sp) < MAX_LOCALS_BYTES
            && before == super::SETS_FRAME_POINTER
        {
            // It is having the VM mend the call.
            return self.leave_stub(self.fp.wrapping_add(8), true, visit);
        } else if is_jump(before) | loaded_record(before).is_some() | (self.at < self.blob.code) {
            Some(self.sp)
        } else if self.count < MAX_ADAPTER {
            return self.then(phase::TRANSITION);
        } else {
            None
        };
        self.leave_transition(sender, visit)
    }

    #[inline(always)]
    fn goes_by_frame_pointer(&self, pc: u64) -> bool {
        self.cache.is_interpreter(pc) | (pc == self.cache.call_stub_return)
    }

    #[inline(always)]
    fn leave_transition(
        &mut self,
        sender: Option<u64>,
        visit: &Visit<impl Process>,
    ) -> Result<Next, Stop> {
        let pc = visit.cursor.link();
        match sender {
            _ if self.goes_by_frame_pointer(pc) => self.return_to(pc, self.sp.min(self.fp)),
            Some(sp) if sp.is_multiple_of(STACK_ALIGNMENT) => self.return_to(pc, sp),
            _ => Err(Stop::BetweenFrames),
        }
    }
}
