//! The code cache: its heaps, and the blob of code around an address.
//!
//! A heap is cut into segments, and has a byte for each: how many segments to go back, or 0 at the
//! start of a block. `0 1 2 3 0 1` is a block of four segments and one of two.

use bytemuck::{Pod, Zeroable};

use super::{Field, Layout, Offsets, Outcome, State, phase};
use crate::frame::BinaryId;
use crate::memory::Memory;
use crate::opaque;
use crate::runtime::{Next, Visit};
use crate::stop::Stop;
use crate::walk::Process;

/// A power of two.
const HEAPS: usize = 4;
const FREE: u8 = 0xff;
const UNREADABLE: Stop = Stop::RuntimeUnreadable;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Heap {
    start: u64,
    length: u64,
    segments: u64,
    segment_bits: u64,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct CodeCache {
    /// The library that `offsets` are of, and the process that the rest is of.
    binary: u64,
    image: u64,
    pub offsets: Offsets,
    heaps: [Heap; HEAPS],
    /// The heaps lie side by side.
    start: u64,
    end: u64,
    interpreter: u64,
    interpreter_length: u64,
    /// Where the stub through which native code calls Java goes on afterwards.
    pub call_stub_return: u64,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Blob {
    pub start: u64,
    pub size: u64,
    /// Its first instruction.
    pub code: u64,
    /// With the return address. A stub that states none has zero.
    pub frame_bytes: u64,
    /// The index of its heap.
    heap: u64,
}

impl Blob {
    #[inline(always)]
    pub fn holds(&self, address: u64) -> bool {
        address.wrapping_sub(self.start) < self.size
    }
}

impl CodeCache {
    #[inline(always)]
    pub fn first_phase(&mut self, visit: &Visit<impl Process>) -> u32 {
        if self.binary != u64::from(visit.site.binary.0) {
            self.forget();
            phase::OFFSETS
        } else if self.image != visit.thread.image {
            self.image = 0;
            phase::HEAPS
        } else {
            phase::LOCATE
        }
    }

    /// A process may have lied about the offsets, and others share its library.
    #[inline(always)]
    pub fn forget(&mut self) {
        (self.binary, self.image) = (BinaryId::NONE.0.into(), 0);
    }

    #[inline(always)]
    pub fn holds(&self, address: u64) -> bool {
        (self.start <= address) & (address < self.end)
    }

    #[inline(always)]
    pub fn is_interpreter(&self, address: u64) -> bool {
        address.wrapping_sub(self.interpreter) < self.interpreter_length
    }

    /// The address of a `CodeHeap`, or zero past the last.
    #[inline(always)]
    fn heap(&self, index: u64, layout: &Layout, base: u64, memory: &impl Memory) -> Option<u64> {
        let root: u64 = memory.read(base.wrapping_add(layout.heaps.into()))?;
        if layout.has_heap_list == 0 || root == 0 {
            return Some(if index == 0 { root } else { 0 });
        }
        let length: u32 = self.offsets.read(root, Field::ListLength, memory)?;
        if index >= length.into() {
            return Some(0);
        }
        let data: u64 = self.offsets.read(root, Field::ListData, memory)?;
        memory.read(data.wrapping_add(8 * index))
    }

    #[inline(always)]
    fn load_heap(&mut self, index: usize, address: u64, memory: &impl Memory) -> Option<()> {
        let (offsets, heap) = (&self.offsets, &mut self.heaps[opaque(index) % HEAPS]);
        heap.length = 0;
        if address != 0 {
            let space = address.wrapping_add(offsets.of(Field::HeapMemory));
            heap.start = offsets.read(space, Field::SpaceStart, memory)?;
            let end: u64 = offsets.read(space, Field::SpaceEnd, memory)?;
            heap.length = end.wrapping_sub(heap.start);
            (self.start, self.end) = (self.start.min(heap.start), self.end.max(end));
            let space = address.wrapping_add(offsets.of(Field::HeapSegments));
            heap.segments = offsets.read(space, Field::SpaceStart, memory)?;
            heap.segment_bits =
                (offsets.read::<u8>(address, Field::HeapSegmentBits, memory)?).into();
        }
        Some(())
    }

    /// `None` until the VM has generated these.
    #[inline(always)]
    fn load_interpreter(&mut self, layout: &Layout, base: u64, memory: &impl Memory) -> Option<()> {
        (self.interpreter_length, self.call_stub_return) = (0, 0);
        self.call_stub_return = memory.read(base.wrapping_add(layout.call_stub_return.into()))?;
        let queue: u64 = memory.read(base.wrapping_add(layout.interpreter.into()))?;
        self.interpreter = self.offsets.read(queue, Field::QueueStart, memory)?;
        let length: u32 = self.offsets.read(queue, Field::QueueLength, memory)?;
        self.interpreter_length = length.into();
        Some(())
    }
}

impl State {
    #[inline(always)]
    pub(super) fn load_offset(&mut self, layout: &Layout, visit: &Visit<impl Process>) -> Outcome {
        let (offsets, index) = (&mut self.cache.offsets, self.count as usize);
        (offsets.load(index, layout, visit.site.base, &*visit.process)).ok_or(UNREADABLE)?;
        self.count += 1;
        if self.count < Field::COUNT as u64 {
            return Ok(Next::Again);
        }
        (self.cache.binary, self.count) = (visit.site.binary.0.into(), 0);
        self.then(phase::HEAPS)
    }

    #[inline(always)]
    pub(super) fn load_heap(&mut self, layout: &Layout, visit: &Visit<impl Process>) -> Outcome {
        let (cache, memory, base) = (&mut self.cache, &*visit.process, visit.site.base);
        if self.count == 0 {
            (cache.start, cache.end) = (u64::MAX, 0);
        } else if self.count >= HEAPS as u64 {
            if cache.load_interpreter(layout, base, memory).is_some() {
                cache.image = visit.thread.image;
            }
            return self.then(phase::LOCATE);
        }
        let address = cache
            .heap(self.count, layout, base, memory)
            .ok_or(UNREADABLE)?;
        (cache.load_heap(self.count as usize, address, memory)).ok_or(UNREADABLE)?;
        self.count += 1;
        Ok(Next::Again)
    }

    /// Says what kind of code the frame is in.
    #[inline(always)]
    pub(super) fn locate(&mut self, visit: &Visit<impl Process>) -> Outcome {
        let (cache, pc) = (&self.cache, self.pc);
        if !cache.holds(pc) {
            // Only the first frame can lie outside: some library generates code too.
            return Ok(Next::Native);
        } else if cache.is_interpreter(pc) {
            return self.then(phase::INTERPRETED);
        } else if pc == cache.call_stub_return {
            return self.leave_java(visit);
        }
        let mut index = 0;
        for (place, heap) in cache.heaps.iter().enumerate() {
            index |= place * usize::from(pc.wrapping_sub(heap.start) < heap.length);
        }
        let heap = &cache.heaps[opaque(index) % HEAPS];
        self.blob.heap = index as u64;
        self.at = pc.wrapping_sub(heap.start) >> (heap.segment_bits & 63);
        self.go_back(visit).ok_or(Stop::NotCode)?;
        self.then(phase::FIND_BLOB)
    }

    /// Returns the distance that it has gone, in segments.
    #[inline(always)]
    fn go_back(&mut self, visit: &Visit<impl Process>) -> Option<u8> {
        let heap = &self.cache.heaps[opaque(self.blob.heap as usize) % HEAPS];
        let back: u8 = visit.process.read(heap.segments.wrapping_add(self.at))?;
        self.at = self.at.checked_sub(back.into())?;
        (back != FREE).then_some(back)
    }

    #[inline(always)]
    pub(super) fn find_blob(&mut self, layout: &Layout, visit: &Visit<impl Process>) -> Outcome {
        if self.go_back(visit).ok_or(Stop::NotCode)? != 0 {
            return Ok(Next::Again);
        }
        let heap = &self.cache.heaps[opaque(self.blob.heap as usize) % HEAPS];
        let block = heap.start.wrapping_add(self.at << (heap.segment_bits & 63));
        self.blob.start = block.wrapping_add(layout.block_bytes.into());
        let header_bytes = self.read_blob(layout, &*visit.process).ok_or(UNREADABLE)?;
        self.then(match header_bytes == layout.compiled_bytes {
            true => phase::COMPILED,
            false => phase::STUB,
        })
    }

    /// Returns the size of its header, which tells a method from a stub.
    #[inline(always)]
    fn read_blob(&mut self, layout: &Layout, memory: &impl Memory) -> Option<u16> {
        let (offsets, blob) = (&self.cache.offsets, &mut self.blob);
        let words: i32 = offsets.read(blob.start, Field::BlobFrameWords, memory)?;
        blob.frame_bytes = 8 * words.max(0) as u64;
        blob.code = blob.address(offsets.read(blob.start, Field::BlobCode, memory)?, layout);
        offsets.read(blob.start, Field::BlobHeaderSize, memory)
    }
}

impl Blob {
    /// From a member that is a pointer in some versions, and an offset in others.
    #[inline(always)]
    pub fn address(&self, member: u64, layout: &Layout) -> u64 {
        match layout.has_pointers {
            0 => self.start.wrapping_add(u64::from(member as u32)),
            _ => member,
        }
    }
}
