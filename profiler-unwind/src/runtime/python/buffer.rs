//! A copy of one of the interpreter's structs, so that its members cost one read together.

use bytemuck::{Pod, Zeroable};

use crate::opaque;
use crate::runtime::Visit;
use crate::stop::Stop;
use crate::walk::Process;

/// The most bytes that go into a hash.
pub const HASHED_BYTES: u64 = 192;
const HASHED_WORDS: usize = HASHED_BYTES as usize / 8;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Buffer([u64; 32]);

impl Buffer {
    #[inline(always)]
    pub fn load(
        &mut self,
        visit: &Visit<impl Process>,
        address: u64,
        size: u8,
    ) -> Result<(), Stop> {
        let bytes: &mut [u8; 256] = bytemuck::cast_mut(&mut self.0);
        let place = &mut bytes[..opaque(size.into()) & 255];
        (visit.process.read_bytes(address, place))
            .then_some(())
            .ok_or(Stop::RuntimeUnreadable)
    }

    #[inline(always)]
    pub fn word(&self, offset: u8) -> u64 {
        self.0[opaque(usize::from(offset) / 8) & 31]
    }

    /// A member of 32 bits. A smaller one is in the low bits.
    #[inline(always)]
    pub fn int(&self, offset: u8) -> u32 {
        (self.word(offset) >> (offset % 8 * 8)) as u32
    }

    /// Whether a word among the first `size` bytes lies less than `length` past `start`.
    #[inline(always)]
    pub fn points_into(&self, size: u8, start: u64, length: u64) -> bool {
        let words = self.0.iter().take(opaque(usize::from(size) / 8) & 31);
        words
            .into_iter()
            .any(|word| word.wrapping_sub(start) < length)
    }

    /// Hashes up to [`HASHED_BYTES`] of the process's memory.
    #[inline(always)]
    pub fn hash(
        &mut self,
        visit: &Visit<impl Process>,
        address: u64,
        size: u8,
    ) -> Result<u64, Stop> {
        for word in &mut self.0[..HASHED_WORDS] {
            // SAFETY: it is a reference. Volatile, or this becomes a loop over single bytes.
            unsafe { core::ptr::write_volatile(word, 0) };
        }
        self.load(visit, address, size)?;
        Ok(self.0[..HASHED_WORDS].iter().fold(1, |hash: u64, word| {
            let product = (hash ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            product ^ product >> 32
        }))
    }
}
