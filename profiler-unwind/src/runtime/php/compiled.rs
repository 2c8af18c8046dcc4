//! The words of an innermost frame that runs JIT code. The agent works its line out from them.

use super::flag;
use crate::frame::ScriptWords;

/// Above its flags, the frame's `small` has two numbers of this many bits.
const BITS: u32 = 12;
const COUNT_SHIFT: u32 = flag::COMPILED.ilog2() + 1;
const STORED_SHIFT: u32 = COUNT_SHIFT + BITS;
const MAX_COUNT: u64 = (1 << BITS) - 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Compiled {
    /// The function's oplines, and how many they are. A larger function than 4,095 has none.
    pub opcodes: u64,
    pub count: usize,
    /// The one that the frame has stored, which may be long out of date.
    pub stored: Option<usize>,
    /// In the machine code.
    pub address: u64,
}

impl Compiled {
    /// `stored` is the index of an opline, or any greater number.
    #[inline(always)]
    pub(super) fn small(count: u64, stored: u64) -> u64 {
        let count = if count > MAX_COUNT { 0 } else { count };
        flag::COMPILED | count << COUNT_SHIFT | stored.min(count) << STORED_SHIFT
    }

    /// In the line's place is the distance to the code from the oplines, which are the last word.
    pub fn of(frame: &ScriptWords) -> Option<Self> {
        let [_, lines, opcodes] = frame.words;
        let number = |shift: u32| (frame.small >> shift & MAX_COUNT) as usize;
        let count = number(COUNT_SHIFT);
        (frame.small & flag::COMPILED != 0).then(|| Self {
            opcodes,
            count,
            stored: Some(number(STORED_SHIFT)).filter(|&index| index < count),
            address: opcodes.wrapping_add((lines as u32).into()),
        })
    }
}
