//! The interpreter's frames, and the code that passes calls to it and from it.
//!
//! The interpreter keeps the frame pointer. But on a method's way in and out, that is still or
//! already whatever its caller had in the register: for a compiled caller, often the frame of an
//! interpreted method far above. Such a frame is known by its mark of a call in progress.

use super::arch::interpreter;
use super::method::Method;
use super::{Kind, Layout, Outcome, Position, State, doubt, phase};
use crate::mix;
use crate::runtime::Visit;
use crate::stop::Stop;
use crate::walk::Process;

impl State {
    #[inline(always)]
    pub(super) fn slot(&self, below: u64, visit: &Visit<impl Process>) -> Option<u64> {
        visit.process.read_stack(self.fp.wrapping_sub(below))
    }

    #[inline(always)]
    pub(super) fn interpreted(
        &mut self,
        layout: &Layout,
        visit: &mut Visit<impl Process>,
    ) -> Outcome {
        let is_innermost = self.doubt == doubt::NONE || self.is_innermost(layout, visit);
        let Some((address, stamp, offset)) = is_innermost
            .then(|| self.read_frame(layout, visit))
            .flatten()
        else {
            return match self.doubt {
                doubt::INTERRUPTED => self.leave_unbuilt(layout, visit),
                doubt::PUSHES => Err(Stop::BetweenFrames),
                _ if self.chunks.is_inside() => Err(Stop::HeapFrames),
                _ => Err(Stop::RuntimeUnreadable),
            };
        };
        visit.process.announce(mix(visit.thread.image, stamp));
        Self::push(
            Position::new(Kind::Interpreted, offset),
            [address, stamp],
            visit,
        )?;
        if self.chunks.is_inside() {
            let locals = self
                .slot(interpreter::locals(layout), visit)
                .ok_or(Stop::HeapFrames)?;
            if self
                .chunks
                .is_past(self.chunks.pointer(self.fp, locals).wrapping_add(8))
            {
                return self.then(phase::NEXT_CHUNK);
            }
        }
        let sender = self
            .slot(interpreter::SENDER_SP, visit)
            .ok_or(Stop::UnreadableStack)?;
        self.leave_by_frame_pointer(self.chunks.pointer(self.fp, sender), visit)
    }

    /// The callee's locals lie between its frame and its caller's stack pointer.
    #[inline(always)]
    pub(super) fn leave_by_frame_pointer(
        &mut self,
        sender: u64,
        visit: &Visit<impl Process>,
    ) -> Outcome {
        if self.fp < self.sp {
            return Err(Stop::NoProgress);
        }
        let next = self.return_by(self.fp.wrapping_add(8), true, visit);
        self.sp = sender;
        next
    }

    /// The method, its stamp and the offset of its bytecode.
    #[inline(always)]
    fn read_frame(&self, layout: &Layout, visit: &Visit<impl Process>) -> Option<(u64, u64, u64)> {
        let saved = self.slot(interpreter::bytecode(layout), visit)?;
        let address = self.slot(interpreter::METHOD, visit)?;
        let method = Method::read(address, layout, &self.cache.offsets, &*visit.process)?;
        let (code, size) = (method.code(layout), u64::from(method.code_size));
        // The frame's copy is written only for calls. Java 8's collector turns it into an offset.
        let live = visit
            .cursor
            .innermost_register(interpreter::BYTECODE)
            .wrapping_sub(code);
        let offset = match saved.wrapping_sub(code) {
            _ if self.is_interrupted() & (live < size) => live,
            offset if offset <= size => offset,
            _ => saved,
        };
        (offset <= size).then_some((address, method.stamp, offset))
    }
}
