//! Generated code that is no method: dispatch, intrinsics, and the ways into the VM.

use super::{Field, Kind, Outcome, Position, State, arch, doubt, phase};
use crate::mix;
use crate::runtime::{Next, Visit};
use crate::stop::Stop;
use crate::walk::Process;

/// The starts of blobs' names.
pub(super) const ADAPTERS: u32 = u32::from_le_bytes(*b"I2C/");
pub(super) const METHOD_HANDLES: u32 = u32::from_le_bytes(*b"Meth");
pub(super) const UPCALL: u32 = u32::from_le_bytes(*b"upca");
pub(super) const DISPATCH: u32 = u32::from_le_bytes(*b"vtab");
/// As in `StubRoutines (continuation stubs)`.
const CONTINUATIONS: u32 = u32::from_le_bytes(*b"cont");
const GROUP_AT: u64 = "StubRoutines (".len() as u64;

impl State {
    /// From a stub that native code has called, and that keeps the frame pointer.
    #[inline(always)]
    pub(super) fn leave_java(&self, visit: &Visit<impl Process>) -> Outcome {
        let [fp, pc]: [u64; 2] = visit.process.read(self.fp).ok_or(Stop::UnreadableStack)?;
        (self.fp >= self.sp).then_some(()).ok_or(Stop::NoProgress)?;
        let sp = self.fp.wrapping_add(16);
        Ok(Next::Caller { pc, sp, fp })
    }

    #[inline(always)]
    pub(super) fn stub(&mut self, visit: &mut Visit<impl Process>) -> Outcome {
        (self.at, self.count) = (self.sp, 0);
        if self.doubt == doubt::NONE && arch::is_return_barrier(self.pc, &*visit.process) {
            return self.then(phase::FIND_ENTRY);
        }
        let offsets = &self.cache.offsets;
        self.blob.size = visit
            .field::<u32>(self.blob.start, offsets.of(Field::BlobSize))?
            .into();
        let name: u64 = visit.field(self.blob.start, offsets.of(Field::BlobName))?;
        visit
            .process
            .announce(mix(visit.thread.image, self.pc >> 6));
        Self::push(Position::new(Kind::Stub, 0), [name, self.pc], visit)?;
        // These make room for the frames that they copy back, above whatever lay there before.
        if visit.process.read(name.wrapping_add(GROUP_AT)) == Some(CONTINUATIONS) {
            return Err(Stop::HeapFrames);
        }
        // The name may not be resident.
        self.leave_any_stub(visit.process.read(name).unwrap_or(0), visit)
    }

    #[inline(always)]
    pub(super) fn leave_stub(
        &mut self,
        slot: u64,
        is_saved: bool,
        visit: &Visit<impl Process>,
    ) -> Outcome {
        let next = self.return_by(slot, is_saved, visit);
        self.doubt = doubt::PUSHES;
        next
    }
}
