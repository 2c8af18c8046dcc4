//! The layout of a binary's unwind table, and the search in it.
//!
//! A table is a run of [`Block`]s, addressed by file offset. No item crosses a block's edge.
//!
//! 1. The directory starts at block 0. It has a `u32` for each [`PAGE_BYTES`] of code, from
//!    [`Table::first_page`] on: `block << 12 | byte` of that page's rows. Pages may share rows.
//! 2. A row is three bytes, `rule << 11 | offset in the page`, in order of offset. A page's rows
//!    follow a header of the same shape: the rule in force as the page starts, and their count.
//! 3. The distinct [`Rule`]s lie in eight-byte cells from cell [`Table::first_rule`], counting
//!    [`BLOCK_BYTES`]` / 8` cells to a block.
//!
//! Numbers are little-endian.

use bytemuck::{Pod, Zeroable};

use crate::arch::Rule;

/// With its padding and the kernel's hash-map header, a block fills one 4 KiB allocation.
pub const BLOCK_BYTES: usize = 4000;
pub const PAGE_BITS: u32 = 11;
pub const PAGE_BYTES: u64 = 1 << PAGE_BITS;
pub const ROW_BYTES: usize = 3;
pub const MAX_ROWS_IN_PAGE: usize = (1 << SEARCH_ROUNDS) - 1;
pub const MAX_RULES: usize = 1 << (8 * ROW_BYTES as u32 - PAGE_BITS);
const SEARCH_ROUNDS: u32 = 10;

/// [`BLOCK_BYTES`] of table, and padding so that any item can be loaded as a whole word.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub struct Block(pub [u8; BLOCK_BYTES + 8]);

/// Where the parts of one table are. All zeroes is a table with no rows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Table {
    /// The file offset of the first page, divided by [`PAGE_BYTES`].
    pub first_page: u32,
    pub pages: u32,
    pub first_rule: u32,
}

impl Block {
    #[inline(always)]
    fn word(&self, at: usize) -> u64 {
        let at = crate::at_most(at, BLOCK_BYTES);
        let bytes = self
            .0
            .get(at..at + 8)
            .and_then(|bytes| bytes.try_into().ok());
        bytes.map_or(0, u64::from_le_bytes)
    }
}

impl Table {
    /// Stands for a table that could not be made or kept: every search fails for want of a block.
    pub const MISSING: Self = Self {
        first_page: 0,
        pages: u32::MAX,
        first_rule: 0,
    };

    /// The rule for the instruction at a file offset, or `None` if a block is missing.
    #[inline(always)]
    pub fn find<B: core::ops::Deref<Target = Block>>(
        &self,
        offset: u64,
        block: impl Fn(u32) -> Option<B>,
    ) -> Option<Rule> {
        const ENTRIES: u32 = BLOCK_BYTES as u32 / 4;
        const CELLS: u32 = BLOCK_BYTES as u32 / 8;

        let page = (offset >> PAGE_BITS).wrapping_sub(self.first_page.into());
        if page >= self.pages.into() {
            return Some(Rule::NO_ROW);
        }
        let page = page as u32;
        let entry = block(page / ENTRIES)?.word((page % ENTRIES) as usize * 4) as u32;
        let rule = search(
            &*block(entry >> 12)?,
            entry as usize & 0xfff,
            offset % PAGE_BYTES,
        );
        let cell = self.first_rule.wrapping_add(rule);
        Some(bytemuck::cast(
            block(cell / CELLS)?.word((cell % CELLS) as usize * 8),
        ))
    }
}

/// The rule index of the last row at or before `offset`, among the rows after the header at `start`.
///
/// The rounds are fixed in number and choose by a shifted sign, so that the verifier sees few paths.
/// A mask would not do: Linux 6.12 follows both values of one, which makes 1,024 paths.
#[inline(always)]
fn search(block: &Block, start: usize, offset: u64) -> u32 {
    let row = |index: u64| block.word(start + index as usize * ROW_BYTES) & 0xff_ffff;
    let count = row(0) % PAGE_BYTES;
    let mut found = 0;
    for round in (0..SEARCH_ROUNDS).rev() {
        let probe = found | 1 << round;
        let too_far = count.wrapping_sub(probe) | offset.wrapping_sub(row(probe) % PAGE_BYTES);
        found |= (crate::opaque((!too_far >> 63) as usize) as u64) << round;
    }
    (row(found) >> PAGE_BITS) as u32
}
