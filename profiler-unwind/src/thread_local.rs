//! Finds the sampled thread's copy of a thread-local variable, or its value for a pthread key.
//!
//! A program's own variables lie at a fixed distance from the thread pointer. A library learns
//! where its variables are from its global offset table (GOT), so the step reads that too:
//!
//! ```text
//! GOT: module 3, offset 16    thread pointer -> vector (DTV) -> entry 3 -> block + 16
//! ```

use bytemuck::{Pod, Zeroable};

use crate::arch::{is_static_descriptor, key_blocks};
use crate::memory::Memory;
use crate::stop::Stop;

/// Where a C library keeps a thread's blocks of variables, and its values for pthread keys.
/// With all zeroes it is unknown, and only what needs none of this is found.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct CLibrary {
    /// From the thread pointer to the pointer to the vector of blocks.
    pub vector_at: i16,
    pub vector_entry_bytes: u16,
    /// From that vector to the highest module number that it holds.
    pub vector_length_at: i16,
    /// From the control block to the pointers to the blocks of keys.
    pub keys_at: u16,
    pub key_count: u16,
    /// A block holds two to this power.
    pub key_block_bits: u16,
    pub key_entry_bytes: u16,
    pub key_value_at: u16,
}

/// How one binary reaches one variable. Addresses count from the site's `base`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct ThreadLocal {
    model: u64,
    at: u64,
    /// Added to the address that the model gives.
    offset: u64,
}

mod model {
    pub const FIXED: u64 = 0;
    pub const DISTANCE: u64 = 1;
    pub const MODULE: u64 = 2;
    pub const DESCRIPTOR: u64 = 3;
    pub const KEY: u64 = 4;
}

/// glibc's `TLS_DTV_UNALLOCATED`
const UNALLOCATED: u64 = u64::MAX;

#[inline(always)]
fn read<T: Pod>(memory: &impl Memory, address: u64, offset: u64) -> Result<T, Stop> {
    let value = memory.read(address.wrapping_add(offset));
    value.ok_or(Stop::RuntimeUnreadable)
}

impl ThreadLocal {
    const fn new(model: u64, at: u64, offset: u64) -> Self {
        Self { model, at, offset }
    }

    /// Local exec: it lies this far from the thread pointer.
    pub const fn fixed(distance: u64) -> Self {
        Self::new(model::FIXED, 0, distance)
    }

    /// Initial exec: the word at `at` is that distance, or zero while there is none.
    pub const fn by_distance(at: u64, offset: u64) -> Self {
        Self::new(model::DISTANCE, at, offset)
    }

    /// General and local dynamic: the words at `at` are a module's number and an offset.
    pub const fn by_module(at: u64, offset: u64) -> Self {
        Self::new(model::MODULE, at, offset)
    }

    /// `TLSDESC`: the words at `at` are a function and its argument.
    pub const fn by_descriptor(at: u64, offset: u64) -> Self {
        Self::new(model::DESCRIPTOR, at, offset)
    }

    /// What `pthread_getspecific` returns for the key that is stored at `at`.
    pub const fn by_key(at: u64) -> Self {
        Self::new(model::KEY, at, 0)
    }

    /// Whether [`Self::address`] may need to know the C library.
    #[inline(always)]
    pub const fn needs_library(&self) -> bool {
        self.model >= model::MODULE
    }

    /// `None` if the thread has never used the variable, which then has its first value.
    #[inline(always)]
    pub fn address(
        &self,
        base: u64,
        thread_pointer: u64,
        library: &CLibrary,
        memory: &impl Memory,
    ) -> Result<Option<u64>, Stop> {
        let start = match self.model {
            model::FIXED => Some(thread_pointer),
            model::DISTANCE => match read(memory, base, self.at)? {
                0 => None,
                distance => Some(thread_pointer.wrapping_add(distance)),
            },
            model::KEY => library.key(read(memory, base, self.at)?, thread_pointer, memory)?,
            model => {
                let mut pair: [u64; 2] = read(memory, base, self.at)?;
                if model == model::DESCRIPTOR && is_static_descriptor(pair[1]) {
                    Some(thread_pointer.wrapping_add(pair[1]))
                } else {
                    if model == model::DESCRIPTOR {
                        pair = read(memory, pair[1], 0)?;
                    }
                    let block = library.block(pair[0], thread_pointer, memory)?;
                    block.map(|block| block.wrapping_add(pair[1]))
                }
            }
        };
        Ok(start.map(|start| start.wrapping_add(self.offset)))
    }
}

impl CLibrary {
    #[inline(always)]
    fn block(&self, module: u64, pointer: u64, memory: &impl Memory) -> Result<Option<u64>, Stop> {
        if self.vector_entry_bytes == 0 {
            return Err(Stop::RuntimeUnread);
        }
        let vector = read(memory, pointer, self.vector_at as u64)?;
        // A thread's vector grows when it first uses a library that was loaded after it began.
        if module.wrapping_sub(1) >= read(memory, vector, self.vector_length_at as u64)? {
            return Ok(None);
        }
        let entry = module.wrapping_mul(self.vector_entry_bytes.into());
        let block = read(memory, vector, entry)?;
        Ok((block != 0 && block != UNALLOCATED).then_some(block))
    }

    #[inline(always)]
    fn key(&self, key: u32, pointer: u64, memory: &impl Memory) -> Result<Option<u64>, Stop> {
        if key >= self.key_count.into() {
            return Err(Stop::RuntimeUnread);
        }
        let (key, bits) = (u64::from(key), self.key_block_bits % 16);
        let blocks = key_blocks(pointer, self.keys_at, memory).ok_or(Stop::RuntimeUnreadable)?;
        let block: u64 = read(memory, blocks, (key >> bits) * 8)?;
        let entry = (key & ((1 << bits) - 1)) * u64::from(self.key_entry_bytes);
        Ok((block != 0).then(|| block.wrapping_add(entry + u64::from(self.key_value_at))))
    }
}
