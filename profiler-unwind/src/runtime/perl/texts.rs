//! Measures a frame's texts, each of which ends with a NUL, and makes a key of their content.
//!
//! An address would not do as a key: `eval` frees its code, and each statement may have its own copy
//! of its file's name.

use bytemuck::{Pod, Zeroable};

use crate::arch::MIN_PAGE_BYTES;
use crate::runtime::Visit;
use crate::stop::Stop;
use crate::walk::Process;
use crate::{at_most, mix, opaque};

/// What is described of a file called `(eval 12)`. With its number, each `eval` would be another
/// function.
pub const EVAL_FILE: [u8; 6] = *b"(eval ";

pub(super) const MAX_BYTES: u64 = 4096;
const CHUNK_WORDS: usize = 8;
const CHUNK_BYTES: u64 = 8 * CHUNK_WORDS as u64;
const EACH_BYTE: u64 = u64::MAX / 255;

/// The keys under which a function's name, package and file are described.
#[inline(always)]
pub const fn text_keys(function: u64) -> [u64; 3] {
    [mix(function, 1), mix(function, 2), mix(function, 3)]
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Texts {
    /// Of the name, the package and the file. One that is 0 is empty.
    pub addresses: [u64; 3],
    lengths: [u64; 3],
    /// How many have been measured.
    done: u64,
    pub key: u64,
    chunk: [u64; CHUNK_WORDS],
}

impl Texts {
    #[inline(always)]
    pub fn start(&mut self) {
        [self.lengths[0], self.lengths[1], self.lengths[2]] = [0; 3];
        (self.done, self.key) = (0, 0);
    }

    #[inline(always)]
    pub fn are_measured(&self) -> bool {
        self.done == 3
    }

    /// Reads one more chunk.
    #[inline(always)]
    pub fn advance(&mut self, visit: &Visit<impl Process>) -> Result<(), Stop> {
        let index = at_most(self.done as usize, 2);
        let (start, known) = (self.addresses[index], self.lengths[index]);
        let at = start.wrapping_add(known);
        // The text may end before a page that cannot be read.
        let size = at_most(
            (MIN_PAGE_BYTES - at % MIN_PAGE_BYTES) as usize,
            CHUNK_BYTES as usize,
        );
        for word in &mut self.chunk {
            // SAFETY: it is a reference. Volatile, or this becomes a loop over single bytes.
            unsafe { core::ptr::write_volatile(word, 0) };
        }
        let place = &mut bytemuck::bytes_of_mut(&mut self.chunk)[..size];
        if start != 0 && (known >= MAX_BYTES || !visit.process.read_bytes(at, place)) {
            return Err(Stop::RuntimeUnreadable);
        }
        if known == 0 && self.chunk[0] << 16 == const { eval_file() << 16 } {
            self.chunk[0] = const { eval_file() };
        }
        let length = self.absorb();
        self.key = mix(self.key, length);
        self.lengths[at_most(index, 2)] += length;
        self.done += u64::from(length < size as u64);
        Ok(())
    }

    /// Adds the chunk up to its first NUL to the key, and counts those bytes. It has no branches,
    /// which would multiply the verifier's paths.
    #[inline(always)]
    fn absorb(&mut self) -> u64 {
        let (mut length, mut goes_on) = (0, u64::MAX);
        for &word in &self.chunk {
            let zeroes = word.wrapping_sub(EACH_BYTE) & !word & EACH_BYTE << 7;
            let kept = ((zeroes & zeroes.wrapping_neg()) >> 7).wrapping_sub(1) & goes_on;
            let product = (self.key ^ word & kept).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            self.key = product ^ product >> 32;
            length += (kept & EACH_BYTE).wrapping_mul(EACH_BYTE) >> 56;
            goes_on = (opaque(kept as usize) as i64 >> 63) as u64;
        }
        length
    }

    #[inline(always)]
    pub fn describe(&self, visit: &mut Visit<impl Process>) {
        for (index, key) in text_keys(self.key).into_iter().enumerate() {
            (visit.process).describe(key, self.addresses[index], self.lengths[index]);
        }
    }
}

const fn eval_file() -> u64 {
    let [a, b, c, d, e, f] = EVAL_FILE;
    u64::from_le_bytes([a, b, c, d, e, f, 0, 0])
}
