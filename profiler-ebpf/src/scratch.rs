//! The working memory of one sample, which is far more than a program's 512 bytes of stack.

use core::ffi::c_void;

use profiler_unwind::arch::TrapRegisters;
use profiler_unwind::record::{Handover, Sample, SchedulerSnapshot, StackHeader, StackPage};
use profiler_unwind::stop::Stop;
use profiler_unwind::walk::MAX_WORDS;
use profiler_unwind::{at_most, mix, opaque, request};

use crate::budget::Budget;
use crate::handover::Window;
use crate::maps::{self, config};
use crate::memory::StackLine;
use crate::process::CodeCache;
use crate::repeat::repeat;
use crate::texts::TextBuffer;

/// One more than the kernel's default `perf_event_max_stack`.
const KERNEL_WORDS: usize = 128;

#[repr(C)]
pub struct Scratch {
    pub sample: Sample,
    /// Its entries are sent with the sample.
    pub request: request::Reader,
    pub snapshot: SchedulerSnapshot,
    /// The address of the task's cgroup v2.
    pub cgroup: u64,
    /// How often the task had left a CPU when the scan reached it.
    pub switches: u64,
    /// What the scan will leave in the `OFF_CPU` map.
    pub stamp: u64,
    /// What may still spoil that stamp.
    pub retry: u64,
    /// See [`admit`](crate::rules::admit).
    pub undecided: u64,
    pub budget: Budget,
    pub window: Window,
    pub registers: TrapRegisters,
    /// Holds the walk from its start, so that it is ready to send.
    pub handover: Handover,
    pub kernel: StackBuffer<KERNEL_WORDS>,
    /// Not zero if the agent is to be woken for this sample.
    pub urgent: u64,
    pub code: CodeCache,
    pub line: StackLine,
    pub page: StackPage,
    pub text: TextBuffer,
    pub user: StackBuffer<MAX_WORDS>,
}

impl Scratch {
    /// # Safety
    /// The slot is this run's alone, and is asked for once.
    #[inline(always)]
    pub unsafe fn of(slot: u32) -> Option<&'static mut Self> {
        // SAFETY: see above.
        unsafe { maps::entry(&maps::SCRATCH, slot) }
    }
}

/// A stack record in the making. Until it is sent, `header.id` is the hash of the words so far.
#[repr(C)]
pub struct StackBuffer<const WORDS: usize> {
    length: u64,
    pub header: StackHeader,
    words: [u64; WORDS],
}

/// A length and a hash.
pub type Position = [u64; 2];

impl<const WORDS: usize> StackBuffer<WORDS> {
    #[inline(always)]
    pub fn position(&self) -> Position {
        [self.length, self.header.id]
    }

    #[inline(always)]
    pub fn rewind(&mut self, position: Position) {
        [self.length, self.header.id] = position;
    }

    #[inline(always)]
    pub fn clear(&mut self) {
        self.length = 0;
        self.header.id = config!(seed);
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.length == 0
    }

    #[inline(always)]
    pub fn push(&mut self, word: u64) -> Result<(), Stop> {
        *self
            .words
            .get_mut(opaque(self.length as usize))
            .ok_or(Stop::Truncated)? = word;
        self.length += 1;
        self.header.id = mix(self.header.id, word);
        Ok(())
    }

    /// Takes the words from a helper, which gets their place and size and returns the bytes used.
    #[inline(always)]
    pub fn fill(&mut self, helper: impl FnOnce(*mut c_void, u32) -> i64) {
        self.clear();
        let bytes = helper(
            self.words.as_mut_ptr().cast(),
            size_of_val(&self.words) as u32,
        );
        self.length = bytes.max(0) as u64 / 8;
        let full = self.length >= WORDS as u64 - 1;
        self.header.stop = if full { Stop::Truncated } else { Stop::Root } as u32;
        repeat(self.length as u32, move |index| {
            self.header.id = mix(self.header.id, self.words[opaque(index as usize) % WORDS]);
            Some(())
        });
    }

    /// The header and the words, as they are sent.
    #[inline(always)]
    pub fn record(&self) -> &[u8] {
        let bytes = size_of::<StackHeader>() + 8 * at_most(self.length as usize, WORDS);
        let start = core::ptr::from_ref(self).cast::<u8>();
        // SAFETY: `words` directly follows `header`, and `bytes` stays within the two.
        unsafe {
            core::slice::from_raw_parts(start.add(core::mem::offset_of!(Self, header)), bytes)
        }
    }
}
