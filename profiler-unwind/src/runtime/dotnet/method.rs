//! From a code header to the method that it belongs to. The step and the agent both go this way.

use bytemuck::{Pod, Zeroable};

use super::Layout;
use crate::memory::Memory;
use crate::mix;

/// The members of `RealCodeHeader`.
pub mod header {
    pub const DEBUG_INFO: u64 = 0;
    pub const METHOD: u64 = 24;
    pub const COUNT: u64 = 32;
    pub const FUNCTIONS: u64 = 36;
}

/// The size of a `MethodDescChunk`, which its methods follow, and where it has its tokens' range.
const CHUNK_BYTES: u64 = 24;
const CHUNK_TOKENS: u64 = 18;
/// A method and its chunk each hold this much of its row's number.
const TOKEN_BITS: u32 = 12;
/// `MethodTable::m_pModule`
const MODULE: u64 = 24;
/// From an image's signature.
const TIME_STAMP: u64 = 8;
const CODE_SIZE: u64 = 28;

/// The offsets of up to four pointers to follow, each in what the last one led to. Zero ends it.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Path(pub [u16; 4]);

impl Path {
    #[inline(always)]
    pub fn follow(self, mut address: u64, memory: &impl Memory) -> Option<u64> {
        for offset in self.0 {
            if offset != 0 {
                address = memory.read(address.wrapping_add(offset.into()))?;
            }
        }
        Some(address)
    }
}

/// The address of `PE\0\0` in an image.
#[inline(always)]
pub(super) fn pe_signature(image: u64, memory: &impl Memory) -> Option<u64> {
    Some(image.wrapping_add(memory.read::<u32>(image.wrapping_add(60))?.into()))
}

/// A `MethodDesc`.
#[derive(Clone, Copy)]
pub struct Method {
    pub address: u64,
    /// Its first word: part of its token, its place in its chunk, its slot and its flags.
    word: u64,
}

impl Method {
    /// The stamp of a method that can be unloaded, and has no image to be told apart by.
    pub const NO_IMAGE: u64 = 2;

    #[inline(always)]
    pub fn of(code_header: u64, memory: &impl Memory) -> Option<Self> {
        let address = memory.read(code_header.wrapping_add(header::METHOD))?;
        let word = memory.read(address)?;
        Some(Self { address, word })
    }

    /// Such a method has a name in place of a token.
    #[inline(always)]
    pub fn is_dynamic(self) -> bool {
        self.word >> 48 & 7 == 7
    }

    /// Its `Module`, and its row in that module's table of methods.
    #[inline(always)]
    pub fn definition(self, memory: &impl Memory) -> Option<(u64, u32)> {
        const MASK: u32 = (1 << TOKEN_BITS) - 1;
        let chunk = (self.address).wrapping_sub(CHUNK_BYTES + 8 * (self.word >> 16 & 0xff));
        let range: u16 = memory.read(chunk.wrapping_add(CHUNK_TOKENS))?;
        let module = memory.read(memory.read::<u64>(chunk)?.wrapping_add(MODULE))?;
        Some((
            module,
            (u32::from(range) & MASK) << TOKEN_BITS | self.word as u32 & MASK,
        ))
    }

    /// A hash of its row and of its image's time stamp, which compilers make from the content.
    /// It is the same if the assembly is loaded again, and never zero.
    #[inline(always)]
    pub fn stamp(self, layout: &Layout, memory: &impl Memory) -> u64 {
        let Some((module, row)) = self.definition(memory) else {
            return Self::NO_IMAGE;
        };
        let image = layout.image.follow(module, memory).unwrap_or(0);
        let signature = pe_signature(image, memory).unwrap_or(0);
        // Two builds in one second may have one time stamp. The size of the code tells more apart.
        let mut stamp = u64::from(row);
        for offset in [TIME_STAMP, CODE_SIZE] {
            let Some(number) = memory.read::<u32>(signature.wrapping_add(offset)) else {
                return Self::NO_IMAGE;
            };
            stamp = mix(stamp.rotate_left(32), number.into());
        }
        stamp | 1
    }
}
