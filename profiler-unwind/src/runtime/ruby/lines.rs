//! The line of an instruction.
//!
//! A sequence has one record for each run of instructions that share a line, and a bit vector with
//! a 1 where each run starts. The count of ones up to a position, its rank, numbers the record:
//!
//! ```text
//! position  0 1 2 3 4 5 6
//! bit       1 0 0 1 0 1 0      rank(4) = 2, so position 4 has the second record
//! ```
//!
//! `succ_index_table` holds the first 54 ranks outright. Each 512 positions after those have a
//! block: the rank before it, the rank before each of its words but the first, and the bits.

use bytemuck::{Pod, Zeroable};

use crate::memory::Memory;

const LISTED_RANKS: u64 = 54;
const FIRST_BLOCK_AT: u64 = 48;
const BLOCK_BYTES: u64 = 80;
/// The size of `iseq_insn_info_entry`, which starts with the line.
const RECORD_BYTES: u64 = 12;

/// `iseq_insn_info`, with the position that is sought in it.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Lookup {
    pub records: u64,
    pub count: u64,
    pub ranks: u64,
    pub position: u64,
}

impl Lookup {
    /// `eval` may be given a line below 1, which is 0 here.
    #[inline(always)]
    pub fn line(&self, memory: &impl Memory) -> Option<u32> {
        let index = match self.count {
            0 => return Some(0),
            1 => 0,
            _ => self.rank(memory)?.wrapping_sub(1),
        };
        (index < self.count).then_some(())?;
        let line: i32 = memory.read(self.records.wrapping_add(index * RECORD_BYTES))?;
        Some(line.max(0) as u32)
    }

    #[inline(always)]
    fn rank(&self, memory: &impl Memory) -> Option<u64> {
        let Some(position) = self.position.checked_sub(LISTED_RANKS) else {
            let word: u64 = memory.read(self.ranks.wrapping_add(self.position / 9 * 8))?;
            return Some(word >> (self.position % 9 * 7) & 0x7f);
        };
        let block = (self.ranks).wrapping_add(FIRST_BLOCK_AT + position / 512 * BLOCK_BYTES);
        let word = position % 512 / 64;
        let [before, before_words]: [u64; 2] = memory.read(block)?;
        let bits: u64 = memory.read(block.wrapping_add(16 + 8 * word))?;
        let before_word = match word {
            0 => 0,
            _ => before_words >> ((word - 1) * 9) & 0x1ff,
        };
        let within = (bits << (63 - position % 64)).count_ones();
        Some(u64::from(before as u32) + before_word + u64::from(within))
    }
}
