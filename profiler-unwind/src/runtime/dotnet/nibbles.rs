//! A code heap's nibble map, which says where each method starts.
//!
//! A 32-bit word covers 256 bytes of the heap, with a nibble for each 32, the highest first. A
//! nibble `n` from 1 to 8 says that a method starts `4 * (n - 1)` bytes into those 32:
//!
//! ```text
//! 0x0010_0500    methods start at 64 and at 176
//! ```
//!
//! From .NET 10, a word that one method covers whole holds that method's offset, and a lowest nibble
//! above 8. Before that it is zero, and the search has to go on backwards.

use crate::memory::Memory;

const WORD_SPAN: u64 = 256;
const NIBBLE_SPAN: u64 = 32;
const WINDOW: u64 = 8;

/// Room for the words that one search reads.
pub type Window = [u32; WINDOW as usize];

#[derive(Debug, PartialEq, Eq)]
pub enum Found {
    Start(u64),
    /// Search again from this offset.
    Before(u64),
}

/// Looks for the last start at or before an offset in the heap. `None` if there is none.
#[inline(always)]
pub fn search(map: u64, offset: u64, window: &mut Window, memory: &impl Memory) -> Option<Found> {
    let last = offset / WORD_SPAN;
    let first = last.saturating_sub(WINDOW - 1);
    let place = bytemuck::bytes_of_mut(window);
    memory
        .read_bytes(map.wrapping_add(4 * first), place)
        .then_some(())?;
    let mut index = last - first;
    let mut word = window[crate::opaque(index as usize) % WINDOW as usize];
    if word & 15 <= 8 {
        // Drop the nibbles that lie past the offset, and its own if that start does.
        let shift = 28 - 4 * (offset % WORD_SPAN / NIBBLE_SPAN) as u32;
        let is_past = u64::from(word >> shift & 15) > offset % NIBBLE_SPAN / 4 + 1;
        word &= (u64::MAX << (shift + 4 * u32::from(is_past))) as u32;
    }
    for earlier in (0..WINDOW - 1).rev() {
        if word == 0 && earlier < index {
            (index, word) = (earlier, window[earlier as usize]);
        }
    }
    if word == 0 {
        return (first * WORD_SPAN).checked_sub(1).map(Found::Before);
    } else if word & 15 > 8 {
        return Some(Found::Start(
            u64::from(word & !15) + 4 * u64::from((word & 15) - 9),
        ));
    }
    let shift = word.trailing_zeros() & !3;
    let within = NIBBLE_SPAN * u64::from(7 - shift / 4) + 4 * u64::from((word >> shift & 15) - 1);
    Some(Found::Start((first + index) * WORD_SPAN + within))
}
