//! An off-CPU task's memory, as a global function can see it.
//!
//! Such a function cannot be given the task, and so cannot read from it. It reads pieces that were
//! fetched earlier. When one is missing, the step is undone and the caller fetches it. A piece serves
//! many reads, each of which would have to find and pin a page.

use core::ffi::c_void;
use core::marker::PhantomData;

use aya_ebpf::helpers::generated::bpf_probe_read_kernel;
use profiler_unwind::arch::MIN_PAGE_BYTES;
use profiler_unwind::walk::Walk;
use profiler_unwind::{at_most, opaque};

use crate::maps;
use crate::memory::{OffCpuTask, Subject};
use crate::reader::Reader;
use crate::repeat::repeat;
use crate::scratch::Position;
use crate::texts::TextBuffer;

/// More than any one step reads.
const PIECES: usize = 32;
const PIECE_BYTES: usize = 1024;
/// A piece starts up to this far before the read that it was fetched for.
const ALIGN: u64 = 256;
const TEXTS: usize = 8;

#[derive(Clone, Copy)]
#[repr(C)]
struct Span {
    start: u64,
    length: u32,
    /// Zero if the bytes could not be read.
    readable: u32,
}

#[repr(C)]
pub struct Fetched {
    /// How things stood before the step.
    pub walk: Walk,
    pub stack: Position,
    /// The step's first read that no piece answered; its length is zero if there was none.
    missing: Span,
    /// The keys, addresses and lengths that the step has described.
    texts: [[u64; 3]; TEXTS],
    text_count: u64,
    count: u64,
    spans: [Span; PIECES],
    pieces: [[u8; PIECE_BYTES]; PIECES],
}

/// The place of some bytes in `pieces`, or -1.
///
/// # Safety
/// `fetched` is null, or the caller's to lend.
#[unsafe(no_mangle)]
#[inline(never)]
pub unsafe extern "C" fn find_piece(fetched: *mut Fetched, address: u64, length: u32) -> i32 {
    // SAFETY: see above.
    let Some(fetched) = (unsafe { fetched.as_mut() }) else {
        return -1;
    };
    for index in 0..opaque(fetched.count as usize).min(PIECES) {
        let span = &fetched.spans[index];
        let within = address.wrapping_sub(span.start);
        if span.readable == 0 {
            if within == 0 && span.length == length {
                return -1;
            }
        } else if within < span.length.into() && within + u64::from(length) <= span.length.into() {
            return (index * PIECE_BYTES) as i32 + within as i32;
        }
    }
    if fetched.missing.length == 0 {
        (fetched.missing.start, fetched.missing.length) = (address, length);
    }
    -1
}

/// Reads from the pieces, and notes what they lack.
pub struct Pieces<'a>(*mut Fetched, PhantomData<&'a mut Fetched>);

impl<'a> Pieces<'a> {
    #[inline(always)]
    pub fn new(fetched: &'a mut Fetched) -> Self {
        Self(fetched, PhantomData)
    }
}

// SAFETY: the helper makes the same promise.
unsafe impl Reader for Pieces<'_> {
    #[inline(always)]
    unsafe fn copy(&self, out: *mut c_void, size: u32, address: u64) -> i64 {
        // SAFETY: the pieces are borrowed, and the caller vouches for `out`.
        unsafe {
            let place = opaque(find_piece(self.0, address, size) as usize) as i32;
            if place < 0 {
                return -1;
            }
            let place = opaque(place as usize) % (PIECES * PIECE_BYTES);
            bpf_probe_read_kernel(
                out,
                size,
                (&raw const (*self.0).pieces).byte_add(place).cast(),
            )
        }
    }

    #[inline(always)]
    fn describe(&self, key: u64, address: u64, length: u64) {
        // SAFETY: it is borrowed, and no other reference to it outlasts a call.
        let fetched = unsafe { &mut *self.0 };
        fetched.texts[fetched.text_count as usize % TEXTS] = [key, address, length];
        fetched.text_count += 1;
    }

    #[inline(always)]
    fn will_be_undone(&self) -> bool {
        // SAFETY: it is borrowed, and no other reference to it outlasts a call.
        unsafe { (*self.0).missing.length != 0 }
    }
}

impl Fetched {
    /// # Safety
    /// Only a scan may ask, and once for each task.
    #[inline(always)]
    pub unsafe fn get() -> Option<&'static mut Self> {
        // SAFETY: see above.
        unsafe { maps::entry(&maps::FETCHED, 0) }
    }

    /// Whether the last step lacked something.
    #[inline(always)]
    pub fn is_short(&self) -> bool {
        self.missing.length != 0
    }

    #[inline(always)]
    pub fn clear(&mut self) {
        (self.count, self.text_count, self.missing.length) = (0, 0, 0);
    }

    /// Returns whether the step lacked something, and so has to be taken again.
    #[inline(always)]
    pub fn fetch_missing(&mut self, task: OffCpuTask) -> bool {
        let wanted = self.missing;
        if wanted.length == 0 {
            return false;
        }
        let start = wanted.start & !(ALIGN - 1);
        // The next page is touched only if the read itself reaches into it.
        let needed = wanted.start - start + u64::from(wanted.length);
        let length = at_most(
            needed.max(MIN_PAGE_BYTES - start % MIN_PAGE_BYTES) as usize,
            PIECE_BYTES,
        );
        let index = self.count as usize % PIECES;
        let readable =
            needed <= length as u64 && task.read_bytes(start, &mut self.pieces[index][..length]);
        let span = &mut self.spans[index];
        (span.start, span.length) = if readable {
            (start, length as u32)
        } else {
            (wanted.start, wanted.length)
        };
        span.readable = readable.into();
        self.count += 1;
        (self.text_count, self.missing.length) = (0, 0);
        true
    }

    #[inline(always)]
    pub fn send_texts(&mut self, task: OffCpuTask, buffer: &mut TextBuffer) {
        let count = core::mem::take(&mut self.text_count).min(TEXTS as u64);
        repeat(count as u32, move |index| {
            let [key, address, length] = self.texts[opaque(index as usize) % TEXTS];
            buffer.describe(task, key, address, length);
            Some(())
        });
    }
}
