//! The frames of a virtual thread that are still in the Java heap.
//!
//! When such a thread is resumed, only its top frames are copied back to its carrier's stack. The
//! last of those returns to a barrier, which would copy more. The rest lie in a chain of chunks,
//! laid out as on a stack, except that pointers into the chunk count words from a nearby place:
//!
//! ```text
//! stack: top frames, barrier | entry, carrier's frames
//!                               `-> continuation -> chunk -> parent chunk
//! ```

use bytemuck::{Pod, Zeroable};

use super::{JavaHeap, Outcome, State, arch};
use crate::arch::FRAME_RECORD_BYTES;
use crate::memory::Memory;
use crate::runtime::{Next, Visit};
use crate::stop::Stop;
use crate::walk::Process;

/// The size of a `ContinuationEntry` on the stack. It starts with its parent and its continuation.
const ENTRY_BYTES: u64 = 64;
/// Up to this many pairs of arguments lie between the barrier and the entry.
const MAX_ARGUMENTS: u64 = 128;
const FAILED: Stop = Stop::HeapFrames;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Chunks {
    /// Where the frames of the chunk that is being walked end, or zero on the stack.
    end: u64,
    next: u64,
    entry: u64,
    /// Not zero if the thread is yielding, so that its frames may be in both places.
    is_yielding: u64,
}

impl Chunks {
    #[inline(always)]
    pub fn begin(&mut self) {
        (self.end, self.is_yielding) = (0, 0);
    }

    /// Only `Continuation.doYield` calls the VM with nothing in its frame.
    #[inline(always)]
    pub fn notice_first(&mut self, frame_bytes: u64) {
        self.is_yielding |= u64::from(frame_bytes == FRAME_RECORD_BYTES);
    }

    #[inline(always)]
    pub fn is_inside(&self) -> bool {
        self.end != 0
    }

    #[inline(always)]
    pub fn is_past(&self, address: u64) -> bool {
        address >= self.end
    }

    /// Whether a compiled frame that ends here is its chunk's last.
    #[inline(always)]
    pub fn ends_at(&self, address: u64) -> bool {
        self.is_inside() & self.is_past(address.wrapping_add(FRAME_RECORD_BYTES))
    }

    /// What a frame's pointer into the stack stands for. In a chunk it is relative to `origin`.
    #[inline(always)]
    pub fn pointer(&self, origin: u64, value: u64) -> u64 {
        match self.end {
            0 => value,
            _ => origin.wrapping_add(value << 3),
        }
    }

    /// Goes on to the next chunk, and returns its stack pointer.
    #[inline(always)]
    fn enter(&mut self, heap: &JavaHeap, memory: &impl Memory) -> Option<u64> {
        let chunk = self.next;
        let number = |at: u8| {
            Some(u64::from(
                memory.read::<u32>(chunk.wrapping_add(at.into()))?,
            ))
        };
        let words = chunk.wrapping_add(heap.words.into());
        let bottom = match heap.counts_from_end {
            0 => number(heap.bottom)?,
            _ => number(heap.size)?.wrapping_sub(number(heap.bottom)?),
        };
        self.end = words.wrapping_add(bottom << 3);
        self.next = heap.reference(chunk.wrapping_add(heap.parent.into()), memory)?;
        Some(words.wrapping_add(number(heap.sp)? << 3))
    }
}

impl State {
    /// Tries one place above the barrier.
    #[inline(always)]
    pub(super) fn find_entry(&mut self, visit: &Visit<impl Process>) -> Outcome {
        let heap: &JavaHeap = visit.instance().ok_or(FAILED)?;
        let (entry, memory) = (self.at, &*visit.process);
        (self.at, self.count) = (entry.wrapping_add(arch::STACK_ALIGNMENT), self.count + 1);
        if (self.count > MAX_ARGUMENTS) | (self.chunks.is_yielding != 0) | self.chunks.is_inside() {
            return Err(FAILED);
        }
        let [parent, continuation]: [u64; 2] = memory.read(entry).ok_or(FAILED)?;
        let carrier: u64 = memory
            .read(entry.wrapping_add(ENTRY_BYTES + 8))
            .ok_or(FAILED)?;
        let is_entry = ((parent == 0) | (parent > entry)) & self.cache.holds(carrier);
        let tail = heap.reference(continuation.wrapping_add(heap.tail.into()), memory);
        match tail.filter(|&tail| is_entry & (tail != 0)) {
            Some(tail) => (self.chunks.entry, self.chunks.next) = (entry, tail),
            None => return Ok(Next::Again),
        }
        self.then(super::phase::NEXT_CHUNK)
    }

    /// After the last chunk come the carrier's frames.
    #[inline(always)]
    pub(super) fn next_chunk(&mut self, visit: &Visit<impl Process>) -> Outcome {
        if self.chunks.next == 0 {
            self.chunks.end = 0;
            return self.return_by(self.chunks.entry.wrapping_add(ENTRY_BYTES + 8), true, visit);
        }
        let heap = visit.instance().ok_or(FAILED)?;
        let sp = self.chunks.enter(heap, &*visit.process).ok_or(FAILED)?;
        match self.chunks.is_past(sp) {
            true => Ok(Next::Again),
            false => self.return_by(sp.wrapping_sub(8), true, visit),
        }
    }
}
