//! Go's pprof labels. They belong to a goroutine, and never change once it has been given them.

use bytemuck::{Pod, Zeroable};

use super::{MAX_LABELS, Reader, field, phase, pointer};
use crate::memory::Memory;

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
pub(super) struct Bucket {
    /// Those of the slots that are left, the next one's lowest.
    hashes: u64,
    /// The next bucket that is no overflow.
    next: u64,
}

impl Reader {
    /// On the system stack and in a signal handler, a thread's `g` is not its goroutine.
    #[inline(always)]
    pub(super) fn find_goroutine(&mut self, memory: &impl Memory) -> Option<()> {
        let m = pointer(memory, self.at, self.plan.go.m)?;
        self.at = pointer(memory, m, self.plan.go.curg)?;
        self.go_to(phase::GO_LABELS)
    }

    #[inline(always)]
    pub(super) fn open_go_labels(&mut self, memory: &impl Memory) -> Option<()> {
        let labels = pointer(memory, self.at, self.plan.go.labels)?;
        if self.plan.go.has_map == 0 {
            self.load(memory, labels, 0..2)?;
            (self.at, self.index, self.end) = (self.words[0], 0, self.words[1].min(MAX_LABELS));
            return self.go_to(phase::GO_SLICE);
        }
        // `runtime.hmap`: `B` is its tenth byte, and `buckets` its third word.
        self.load(memory, pointer(memory, labels, 0u8)?, 0..3)?;
        let (bits, buckets) = ((self.words[1] >> 8) as u8, self.words[2]);
        (bits <= MAX_BUCKET_BITS && buckets != 0).then_some(())?;
        (self.at, self.index, self.end) = (buckets, 0, 1 << bits);
        self.bucket.next = buckets.wrapping_add(BUCKET_BYTES);
        self.go_to(phase::GO_BUCKET)
    }

    #[inline(always)]
    pub(super) fn read_go_slice(&mut self, memory: &impl Memory) -> Option<()> {
        (self.index < self.end).then_some(())?;
        let label = self.at.wrapping_add(self.index * 2 * STRING_BYTES);
        self.load(memory, label, 0..4)?;
        (self.index, self.after) = (self.index + 1, phase::GO_SLICE);
        self.go_to(phase::LABEL)
    }

    /// `index` is the slot, and `end` how many buckets are left that are no overflow.
    #[inline(always)]
    pub(super) fn read_go_bucket(&mut self, memory: &impl Memory) -> Option<()> {
        let hashes = match self.index {
            0 => memory.read(self.at)?,
            _ => self.bucket.hashes,
        };
        if hashes == 0 {
            (self.at, self.index) = (field(memory, self.at, OVERFLOW_AT)?, 0);
            if self.at == 0 {
                (self.at, self.end) = (self.bucket.next, self.end.saturating_sub(1));
                self.bucket.next = self.at.wrapping_add(BUCKET_BYTES);
            }
            return (self.end != 0).then_some(());
        }
        if hashes as u8 >= LEAST_HASH {
            let slot = self.at.wrapping_add(self.index * STRING_BYTES);
            self.load(memory, slot.wrapping_add(KEYS_AT), 0..2)?;
            self.load(memory, slot.wrapping_add(VALUES_AT), 2..4)?;
            (self.phase, self.after) = (phase::LABEL, phase::GO_BUCKET);
        }
        (self.bucket.hashes, self.index) = (hashes >> 8, self.index + 1);
        Some(())
    }
}
