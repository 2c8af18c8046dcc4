//! Go's pprof labels. They belong to a goroutine, and never change once it has been given them.

use bytemuck::{Pod, Zeroable};

use super::{Reader, copy, field, phase, pointer};
use crate::memory::Memory;
use crate::opaque;

/// As much as one read of an off-CPU thread can be. It holds the start of a `g`, or 24 labels.
const WORDS: usize = 96;
/// `g.stackguard1`, where compiled code expects it. It has all bits set, except on a system stack.
const SYSTEM_GUARD_AT: u16 = 24;
const STRING_BYTES: u64 = 16;
/// A bucket of a `map[string]string` has a byte of each slot's hash, the keys, the values, and a
/// pointer to the bucket that it overflows into.
const SLOTS: u64 = 8;
const KEYS_AT: u64 = SLOTS;
const VALUES_AT: u64 = KEYS_AT + SLOTS * STRING_BYTES;
const OVERFLOW_AT: u64 = VALUES_AT + SLOTS * STRING_BYTES;
const BUCKET_BYTES: u64 = OVERFLOW_AT + 8;
/// `minTopHash`: a lower byte marks an empty slot.
const LEAST_HASH: u8 = 5;
/// The most buckets are two to this power.
const MAX_BUCKET_BITS: u8 = 3;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct State {
    /// Those of a bucket's slots that are left, the next one's lowest.
    hashes: u64,
    /// The next bucket that is no overflow.
    next: u64,
    /// A long read takes no longer than a short one.
    words: [u64; WORDS],
}

impl State {
    #[inline(always)]
    fn load(&mut self, memory: &impl Memory, address: u64, bytes: u64) -> Option<()> {
        let all: &mut [u8] = bytemuck::cast_slice_mut(&mut self.words);
        copy(memory, address, all.get_mut(..opaque(bytes as usize))?)
    }

    #[inline(always)]
    fn word(&self, offset: impl Into<u64>) -> Option<u64> {
        self.words.get(opaque(offset.into() as usize / 8)).copied()
    }
}

impl Reader {
    /// On the system stack and in a signal handler, a thread's `g` is not its goroutine.
    #[inline(always)]
    pub(super) fn find_goroutine(&mut self, memory: &impl Memory) -> Option<()> {
        let layout = &self.plan.go;
        self.go
            .load(memory, self.at, u64::from(layout.labels) + 8)?;
        if self.go.word(SYSTEM_GUARD_AT)? == u64::MAX {
            self.at = self.go.word(layout.labels).filter(|&labels| labels != 0)?;
            return self.go_to(phase::GO_SET);
        }
        self.at = pointer(memory, self.go.word(layout.m)?, layout.curg)?;
        self.go_to(phase::GO_LABELS)
    }

    #[inline(always)]
    pub(super) fn find_go_labels(&mut self, memory: &impl Memory) -> Option<()> {
        self.at = pointer(memory, self.at, self.plan.go.labels)?;
        self.go_to(phase::GO_SET)
    }

    #[inline(always)]
    pub(super) fn open_go_labels(&mut self, memory: &impl Memory) -> Option<()> {
        if self.plan.go.has_map == 0 {
            self.load(memory, self.at, 0..2)?;
            let bytes = self.words[1].min(WORDS as u64 / 4) * 2 * STRING_BYTES;
            self.go.load(memory, self.words[0], bytes)?;
            (self.index, self.end) = (0, bytes);
            return self.go_to(phase::GO_SLICE);
        }
        // `runtime.hmap`: `B` is its tenth byte, and `buckets` its third word.
        self.load(memory, pointer(memory, self.at, 0u8)?, 0..3)?;
        let (bits, buckets) = ((self.words[1] >> 8) as u8, self.words[2]);
        (bits <= MAX_BUCKET_BITS && buckets != 0).then_some(())?;
        (self.at, self.index, self.end) = (buckets, 0, 1 << bits);
        self.go.next = buckets.wrapping_add(BUCKET_BYTES);
        self.go_to(phase::GO_BUCKET)
    }

    /// `index` and `end` count bytes.
    #[inline(always)]
    pub(super) fn next_go_label(&mut self) -> Option<()> {
        (self.index < self.end).then_some(())?;
        for word in 0..4 {
            self.words[word] = self.go.word(self.index + 8 * word as u64)?;
        }
        (self.index, self.after) = (self.index + 2 * STRING_BYTES, phase::GO_SLICE);
        self.go_to(phase::LABEL)
    }

    /// `index` is the slot, and `end` how many buckets are left that are no overflow.
    #[inline(always)]
    pub(super) fn read_go_bucket(&mut self, memory: &impl Memory) -> Option<()> {
        let hashes = match self.index {
            0 => memory.read(self.at)?,
            _ => self.go.hashes,
        };
        if hashes == 0 {
            (self.at, self.index) = (field(memory, self.at, OVERFLOW_AT)?, 0);
            if self.at == 0 {
                (self.at, self.end) = (self.go.next, self.end.saturating_sub(1));
                self.go.next = self.at.wrapping_add(BUCKET_BYTES);
            }
            return (self.end != 0).then_some(());
        }
        if hashes as u8 >= LEAST_HASH {
            let slot = self.at.wrapping_add(self.index * STRING_BYTES);
            self.load(memory, slot.wrapping_add(KEYS_AT), 0..2)?;
            self.load(memory, slot.wrapping_add(VALUES_AT), 2..4)?;
            (self.phase, self.after) = (phase::LABEL, phase::GO_BUCKET);
        }
        (self.go.hashes, self.index) = (hashes >> 8, self.index + 1);
        Some(())
    }
}
