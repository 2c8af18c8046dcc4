//! The innermost compiled frame, which may be half built or have pushed something.

use super::{Building, Instruction};
use crate::runtime::hotspot::{Field, Kind, Outcome, State, phase};
use crate::runtime::{Next, Visit};
use crate::stop::Stop;
use crate::walk::Process;

/// More instructions than restore all registers after a call to the collector.
const MAX_TAIL: u64 = 80;
const MAX_PROLOGUE_BYTES: u64 = 64;

impl State {
    #[inline(always)]
    pub(in crate::runtime::hotspot) fn interrupted(
        &mut self,
        visit: &mut Visit<impl Process>,
    ) -> Outcome {
        let stubs: u32 = self.member(Field::Stubs, visit)?;
        let complete: i16 = self.member(Field::BlobFrameComplete, visit)?;
        if self.pc >= self.blob.start.wrapping_add(stubs.into()) {
            // A call to an interpreted method passes a stub behind the caller's code.
            let caller: u64 = visit.read(self.sp)?;
            if (self.blob.code <= caller) & (caller < self.pc) {
                return self.return_by(self.sp, false, visit);
            }
            self.push_compiled(Kind::Edge, visit)?;
            return Err(Stop::BetweenFrames);
        }
        let built_at = self.blob.code.wrapping_add(complete.max(0) as u64);
        if self.blob.frame_bytes == 0 || super::has_left_frame(self.pc, &*visit.process) {
            self.count = 0;
            self.leave_edge(0, false, visit)
        } else if self.pc < built_at {
            self.count = built_at - self.pc;
            self.then(phase::PROLOGUE)
        } else {
            self.then(phase::TAIL)
        }
    }

    /// Looks at one of the bytes that are left of the prologue, for the instruction that makes room.
    #[inline(always)]
    pub(in crate::runtime::hotspot) fn prologue(
        &mut self,
        visit: &mut Visit<impl Process>,
    ) -> Outcome {
        let whole = self.blob.frame_bytes.wrapping_sub(8);
        let building = match self.count {
            0 => Building::Done,
            1..=MAX_PROLOGUE_BYTES => super::building(self.at, self.at == self.pc, &*visit.process),
            _ => Building::NotBegun,
        };
        let (above, is_saved) = match building {
            Building::Unknown => {
                (self.at, self.count) = (self.at.wrapping_add(1), self.count.wrapping_sub(1));
                return Ok(Next::Again);
            }
            Building::NotBegun => (0, false),
            Building::Pushed => (8, true),
            Building::RoomMade => (whole, false),
            Building::Done => (whole, true),
        };
        self.leave_edge(above, is_saved, visit)
    }

    /// Follows one of the next instructions, for as long as they only give back stack.
    #[inline(always)]
    pub(in crate::runtime::hotspot) fn tail(&mut self, visit: &mut Visit<impl Process>) -> Outcome {
        self.count += 1;
        let kind = if self.is_interrupted() {
            Kind::Running
        } else {
            Kind::Calling
        };
        match super::instruction(self.at, &*visit.process) {
            Instruction::Passes { length, popped } if self.count < MAX_TAIL => {
                self.at = self.at.wrapping_add(length.into());
                self.sp = self.sp.wrapping_add(popped.into());
                Ok(Next::Again)
            }
            Instruction::Leaves { is_saved } => {
                // Up to two instructions before this one are the epilogue's too.
                let is_edge = self.is_interrupted() & (self.count <= 3);
                self.push_compiled(if is_edge { Kind::Edge } else { kind }, visit)?;
                self.return_by(
                    self.sp.wrapping_add(8 * u64::from(is_saved)),
                    is_saved,
                    visit,
                )
            }
            last => {
                self.push_compiled(kind, visit)?;
                let odd = self.sp % super::STACK_ALIGNMENT;
                // Intrinsics push words, and the frame may hold old return addresses.
                self.sp = self.sp.wrapping_add(odd);
                let has_pushed = (odd != 0) | matches!(last, Instruction::Pushes);
                if (has_pushed || self.is_interrupted() && self.is_called_above(16, visit))
                    && !self.is_called_above(0, visit)
                {
                    return Err(Stop::BetweenFrames);
                }
                self.leave_whole_frame(visit)
            }
        }
    }

    /// Whether the frame would return to a call of this code, if so many more bytes were `pushed`.
    #[inline(always)]
    fn is_called_above(&self, pushed: u64, visit: &Visit<impl Process>) -> bool {
        let end = self.sp.wrapping_add(self.blob.frame_bytes + pushed);
        let caller = visit.process.read_stack(end.wrapping_sub(8)).unwrap_or(0);
        self.cache.holds(caller)
            && super::callee(caller, &*visit.process)
                .is_some_and(|callee| (self.blob.code <= callee) & (callee <= self.pc))
    }

    /// The return address lies so far above the stack pointer.
    #[inline(always)]
    fn leave_edge(
        &mut self,
        above: u64,
        is_saved: bool,
        visit: &mut Visit<impl Process>,
    ) -> Outcome {
        self.push_compiled(Kind::Edge, visit)?;
        self.return_by(self.sp.wrapping_add(above), is_saved, visit)
    }
}
