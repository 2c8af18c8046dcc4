//! The frame of a compiled method, or of the wrapper of a native one.

use super::{Field, Kind, Layout, Outcome, Position, State, doubt, phase};
use crate::mix;
use crate::runtime::Visit;
use crate::stop::Stop;
use crate::walk::Process;

impl State {
    #[inline(always)]
    pub(super) fn member<T: bytemuck::Pod>(
        &self,
        field: Field,
        visit: &Visit<impl Process>,
    ) -> Result<T, Stop> {
        visit.field(self.blob.start, self.cache.offsets.of(field))
    }

    #[inline(always)]
    pub(super) fn compiled(&mut self, layout: &Layout, visit: &mut Visit<impl Process>) -> Outcome {
        (self.at, self.count) = (self.pc, 0);
        if self.is_interrupted() {
            return self.interrupted(visit);
        }
        // The VM gives up a frame's code by replacing the return address, which it keeps in the frame.
        let stubs: u32 = self.member(Field::Stubs, visit)?;
        if self.pc >= self.blob.start.wrapping_add(stubs.into()) {
            let usual = layout.address(self.blob.start, self.member(Field::DeoptHandler, visit)?);
            let other = self.member(Field::DeoptHandlerOfHandles, visit)?;
            if (self.pc == usual) | (self.pc == layout.address(self.blob.start, other)) {
                let kept: u32 = self.member(Field::OriginalPc, visit)?;
                (self.pc, self.doubt) = (visit.field(self.sp, kept)?, doubt::NONE);
            }
        }
        if self.doubt == doubt::PUSHES {
            self.chunks.notice_first(self.blob.frame_bytes);
            return self.then(phase::TAIL);
        }
        self.push_compiled(Kind::Calling, visit)?;
        self.leave_whole_frame(visit)
    }

    #[inline(always)]
    pub(super) fn leave_whole_frame(&mut self, visit: &Visit<impl Process>) -> Outcome {
        let end = self.sp.wrapping_add(self.blob.frame_bytes);
        if self.blob.frame_bytes == 0 {
            Err(Stop::NoProgress)
        } else if self.chunks.ends_at(end) {
            self.then(phase::NEXT_CHUNK)
        } else {
            self.return_by(end.wrapping_sub(8), true, visit)
        }
    }

    /// No two compilations have the same id, though they may have the same address.
    #[inline(always)]
    pub(super) fn push_compiled(
        &self,
        kind: Kind,
        visit: &mut Visit<impl Process>,
    ) -> Result<(), Stop> {
        let id = u64::from(self.member::<u32>(Field::CompileId, visit)?);
        let offset = match kind {
            Kind::Edge => 0,
            _ => self.pc.wrapping_sub(self.blob.code),
        };
        let position = Position::new(kind, offset);
        // The agent has to read what is new while the code and its process are there.
        visit
            .process
            .announce(mix(visit.thread.image, id << 34 | position.0));
        Self::push(position, [self.blob.start, id], visit)
    }
}
