//! `ExpressionInfo`: the place in the source of each bytecode that can throw.
//!
//! An entry is any number of wide words and then a basic one, and all add to the entry before it:
//!
//! ```text
//! basic      bytecode:5 offset:7 start:6 end:6 line:3 column:5,  or  bytecode:5 offset:11 start:8 end:8
//! one field  11110 0 field:3 value:23
//! two        11110 1 field:3 value:10 field:3 value:10
//! many       11110 1 111 count:5 field:3 ..., and a word for each
//! restart    11111 0 bytecode:26     all the other sums start from zero
//! call       11111 1 distance:26     go on there, and come back at a basic word or at 11110 0 111
//! ```

use profiler_unwind::memory::Memory;

use super::origins::array;
use super::versions::Expressions;

const WIDE: u32 = 0b11110;
const SPECIAL: u32 = 0b11111;
const NO_FIELD: u32 = 0b111;
const MAX_FIELDS: u32 = 6;
const BYTECODE: u32 = 0;
/// More than the words of any entry.
const MAX_ENTRY_WORDS: usize = 32;

/// The offset of a bytecode, and its line or its offset in the text. Both count from the function.
pub(super) type Entry = (u32, u32);

fn signed(value: u32, bits: u32) -> u32 {
    ((value << (32 - bits)) as i32 >> (32 - bits)) as u32
}

/// The entries start in the first `count` of `words`.
pub(super) fn decode(words: &[u32], count: usize, kind: Expressions) -> Option<Vec<Entry>> {
    // The number of the field that is wanted, and its place in a basic word.
    let (wanted, shift, bits) = match kind {
        Expressions::Lines => (4, 5, 3),
        Expressions::Offsets => (1, 16, 11),
    };
    let (mut entries, mut sums, mut at) = (Vec::<Entry>::new(), [0u32; 8], 0);
    let (mut resume, mut length) = (None, 0);
    while at < count || resume.is_some() {
        let word = *words.get(at)?;
        (at, length) = (at + 1, length + 1);
        (length <= MAX_ENTRY_WORDS).then_some(())?;
        let mut add = |field: u32, value: u32, bits: u32| {
            let value = match field & 7 {
                BYTECODE => value << (32 - bits) >> (32 - bits),
                _ => signed(value, bits),
            };
            let sum = &mut sums[field as usize & 7];
            *sum = sum.wrapping_add(value);
        };
        let low = word & 0x3ff_ffff;
        match (word >> 27, word >> 26 & 1 != 0, word >> 23 & 7) {
            (SPECIAL, true, _) => (resume, at) = (Some(at), at - 1 + low as usize),
            (SPECIAL, false, _) => sums = [low, 0, 0, 0, 0, 0, 0, 0],
            (WIDE, false, NO_FIELD) => at = resume.take()?,
            (WIDE, true, NO_FIELD) => {
                for index in 0..(word >> 18 & 31).min(MAX_FIELDS) {
                    add(word >> (15 - 3 * index), *words.get(at)?, 32);
                    at += 1;
                }
            }
            (WIDE, true, field) => {
                add(field, word >> 13, 10);
                add(word >> 10, word, 10);
            }
            (WIDE, false, field) => add(field, word, 23),
            (bytecodes, ..) => {
                add(BYTECODE, bytecodes, 32);
                add(wanted, (word >> shift).wrapping_sub(1 << (bits - 1)), bits);
                entries.push((sums[0], sums[wanted as usize]));
                (at, length) = (resume.take().unwrap_or(at), 0);
            }
        }
    }
    entries.is_sorted_by_key(|it| it.0).then_some(entries)
}

pub(super) fn read(info: u64, kind: Expressions, memory: &impl Memory) -> Option<Vec<Entry>> {
    let (counts_at, size) = match kind {
        Expressions::Lines => (8, 24),
        Expressions::Offsets => (16, 40),
    };
    let [chapters, count, extra]: [u32; 3] = memory.read(info.wrapping_add(counts_at))?;
    // Code from a cache of bytecode leaves the words in that cache.
    let borrowed = match kind {
        Expressions::Lines => 0,
        Expressions::Offsets => memory.read(info.wrapping_add(size - 8))?,
    };
    let start = Some(borrowed).filter(|&it| it != 0);
    let start = (start.unwrap_or(info.wrapping_add(size))).wrapping_add(8 * u64::from(chapters));
    let words = array(start, count.checked_add(extra)?, memory)?;
    decode(&words, count as usize, kind)
}

/// A bytecode has the last entry at or before it. Those before the first have none.
pub(super) fn at(entries: &[Entry], bytecode: u32) -> Option<u32> {
    let after = entries.partition_point(|entry| entry.0 <= bytecode);
    Some(entries[after.checked_sub(1)?].1)
}
