//! .NET's unwind records and stubs on arm64.
//!
//! A record is Windows' `.xdata`. It has one code for each instruction of the prologue, the last
//! one first, and then an end. Each epilogue has such a list too, in the order in which it runs.
//! So the frame is undone by the last few codes of one list:
//!
//! ```text
//! mov x29, sp    stp x19, x20, [sp, #16]    stp x29, x30, [sp, #-32]!    end
//!                after two instructions:  CFA = sp + 32, the return address at CFA - 24
//! ```
//!
//! Code that is entered by on-stack replacement ends its list with the frame that it takes over.

use bytemuck::{Pod, Zeroable};

use super::{Epilogue, Function};
use crate::arch::{Cfa, Cursor, Register, Return, Rule, Saved, follows_call};
use crate::memory::Memory;
use crate::runtime::Next;

/// The lowest bits of a record's first word, and of an epilogue's, count instructions.
const INSTRUCTIONS: u32 = (1 << 18) - 1;

/// A `RUNTIME_FUNCTION`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Entry {
    start: u32,
    record: u32,
}

impl Entry {
    /// The function's size is in the first word of its record.
    #[inline(always)]
    pub fn function(self, read: impl FnOnce(u32) -> Option<u32>) -> Option<Function> {
        let Self { start, record } = self;
        // Any other is a packed record, which the JIT does not write.
        (record % 4 == 0).then_some(())?;
        let end = start.wrapping_add(4 * (read(record)? & INSTRUCTIONS));
        Some(Function { start, end, record })
    }
}

/// What the next step does with a record.
mod stage {
    pub const COUNT: u32 = 0;
    pub const UNDO: u32 = 1;
    pub const FIND_EPILOGUE: u32 = 2;
}

/// An unwind record, and how far it has been undone.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Record {
    /// The address of its codes, which follow a word for each epilogue.
    codes: u64,
    code_bytes: u32,
    /// How many of those words are left to look at.
    epilogues: u32,
    /// The first code of the list at hand, and the next one.
    first: u32,
    next: u32,
    /// How many codes have been counted, and then how many are left to skip.
    count: u32,
    /// The instruction at which the epilogue starts, if its word says so.
    start: u32,
    /// The first code of an only epilogue that ends the function, and has no word.
    last_epilogue: u32,
    /// One of [`stage`].
    stage: u32,
    /// Where the stack pointer was, and where `x29` and `x30` are stored, from the base.
    height: u32,
    stored: u32,
    base: u32,
    is_unsupported: u32,
}

impl Record {
    const NONE: u32 = u32::MAX;

    #[inline(always)]
    pub fn read(&mut self, address: u64, memory: &impl Memory) -> Option<()> {
        let [header, extension]: [u32; 2] = memory.read(address)?;
        (header >> 18 & 3 == 0).then_some(())?;
        let (words, epilogues, size) = match header >> 22 {
            0 => (extension >> 16 & 0xff, extension & 0xffff, 8),
            counts => (counts >> 5, counts & 31, 4),
        };
        (self.epilogues, self.last_epilogue) = match header >> 21 & 1 {
            0 => (epilogues, Self::NONE),
            _ => (0, epilogues),
        };
        self.codes = address.wrapping_add(size + 4 * u64::from(self.epilogues));
        (self.code_bytes, self.start) = (4 * words, Self::NONE);
        self.begin(0);
        Some(())
    }

    #[inline(always)]
    fn begin(&mut self, first: u32) {
        (self.first, self.next, self.count, self.stage) = (first, first, 0, stage::COUNT);
        (self.height, self.stored, self.is_unsupported) = (0, Self::NONE, 0);
        self.base = Register::SP.0.into();
    }

    #[inline(always)]
    fn undo_after(&mut self, skipped: u32) {
        (self.next, self.count, self.stage) = (self.first, skipped, stage::UNDO);
    }

    /// The rule at an offset in the function that is in no epilogue, a code at a time.
    #[inline(always)]
    pub fn advance(&mut self, offset: u32, memory: &impl Memory) -> Option<Rule> {
        let done = offset / 4;
        if self.stage == stage::UNDO {
            return self.take_code(memory).then(|| self.finish());
        }
        // No list has more codes than bytes.
        if done >= self.code_bytes || self.take_code(memory) {
            self.undo_after(self.count.saturating_sub(done));
        }
        None
    }

    /// After [`Self::advance`], a step of the search for an epilogue around the offset.
    #[inline(always)]
    pub fn epilogue(
        &mut self,
        address: u64,
        offset: u32,
        size: u32,
        memory: &impl Memory,
    ) -> Epilogue {
        let at = offset / 4;
        if self.stage == stage::FIND_EPILOGUE {
            return self.find_epilogue(at, memory);
        } else if !self.take_code(memory) {
            return Epilogue::Again;
        } else if self.stage == stage::UNDO {
            return Epilogue::Inside(self.finish());
        }
        // The end stands for the instruction that leaves.
        let start = match self.start {
            Self::NONE => (size / 4).wrapping_sub(self.count).wrapping_sub(1),
            start => start,
        };
        // A tail call may load its target first, and then has no code for its `br`.
        let jumps = memory
            .read(address)
            .is_some_and(|it: u32| it & !0x3e0 == 0xd61f_0000);
        if at.wrapping_sub(start) > self.count.wrapping_add(jumps.into()) {
            return Epilogue::Outside;
        }
        self.undo_after(at.wrapping_sub(start));
        Epilogue::Again
    }

    /// They are listed in the order of their addresses, and looked at from the last.
    #[inline(always)]
    fn find_epilogue(&mut self, at: u32, memory: &impl Memory) -> Epilogue {
        if self.last_epilogue != Self::NONE {
            self.begin(self.last_epilogue);
            return Epilogue::Again;
        } else if self.epilogues == 0 {
            return Epilogue::Outside;
        }
        (self.epilogues, self.count) = (self.epilogues - 1, self.count.wrapping_add(1));
        let place = self.codes.wrapping_sub(4 * u64::from(self.count));
        let Some(word) = memory.read::<u32>(place) else {
            return Epilogue::Unreadable;
        };
        if word & INSTRUCTIONS <= at {
            self.start = word & INSTRUCTIONS;
            self.begin(word >> 22);
        }
        Epilogue::Again
    }

    /// Counts, skips or undoes one code. Tells whether it was the end.
    #[inline(always)]
    fn take_code(&mut self, memory: &impl Memory) -> bool {
        // The address of a handler follows the codes, so four bytes can always be read.
        let code = memory.read(self.codes.wrapping_add(self.next.into()));
        let Some(code) = code.filter(|_| self.next < self.code_bytes) else {
            self.is_unsupported = 1;
            return true;
        };
        let code = u32::from_be(code);
        let kind = code >> 24;
        let bytes = 1 + u32::from(kind >> 5 == 0b110) + u32::from(kind == 0xe2);
        self.next += bytes + 3 * u32::from(kind == 0xe0);
        // `end_c` parts a fragment's own prologue from that of the function.
        if kind == 0xe4 || kind == 0xe5 {
            return kind == 0xe4 || self.stage == stage::COUNT;
        } else if self.stage == stage::COUNT {
            self.count += 1;
        } else if self.count > 0 {
            self.count -= 1;
        } else {
            self.undo(code);
        }
        false
    }

    /// The code is in the highest bytes.
    #[inline(always)]
    fn undo(&mut self, code: u32) {
        let (kind, second) = (code >> 24, code >> 16 & 0xff);
        let taken = match kind {
            // sub sp
            0x00..=0x1f => 16 * kind,
            0xc0..=0xc7 => 16 * (code >> 16 & 0x7ff),
            0xe0 => 16 * (code & 0xff_ffff),
            // Stores of other registers that make room.
            0x20..=0x3f => 8 * (kind & 31),
            0xcc..=0xcf | 0xda | 0xdb => 8 * (second & 63) + 8,
            0xd4 | 0xd5 | 0xde => 8 * (second & 31) + 8,
            // stp x29, x30, without and with making room
            0x40..=0x7f => return self.stored = self.height.wrapping_add(8 * (kind & 63)),
            0x80..=0xbf => {
                self.stored = self.height;
                8 * (kind & 63) + 8
            }
            // mov x29, sp | add x29, sp, #N
            0xe1 | 0xe2 => {
                self.is_unsupported |= u32::from(self.stored != Self::NONE);
                self.base = Register::FP.0.into();
                return self.height = (8 * second * (kind - 0xe1)).wrapping_neg();
            }
            // Other stores, `nop`, and signing the return address.
            0xc8..=0xcb | 0xd0..=0xd3 | 0xd8 | 0xd9 | 0xdc | 0xdd | 0xe3 | 0xe6 | 0xfc => 0,
            _ => return self.is_unsupported = 1,
        };
        self.height = self.height.wrapping_add(taken);
    }

    #[inline(always)]
    fn finish(&mut self) -> Rule {
        (self.count, self.stage) = (0, stage::FIND_EPILOGUE);
        let (base, offset) = (Register(self.base as u8), self.height);
        let cfa = Cfa::Offset { base, offset };
        match self.stored {
            _ if self.is_unsupported != 0 => Rule::UNSUPPORTED,
            Self::NONE => Rule::new(cfa, Return::LINK, Saved::Unchanged),
            stored => {
                let below = offset.wrapping_sub(stored).wrapping_sub(8);
                Rule::new(cfa, Return::Stored { below }, Saved::InRecord)
            }
        }
    }
}

/// The rule of a stub. None of them uses the stack or the link register.
#[inline(always)]
pub(super) fn stub(cursor: &Cursor, _: bool, memory: &impl Memory) -> Option<Rule> {
    if !cursor.is_interrupted() {
        // Only a frame that has faulted is looked up at an instruction's first byte. Its link
        // register is lost, and its frame pointer would skip the caller.
        return (cursor.code_address().is_multiple_of(4)).then_some(Rule::UNSUPPORTED);
    }
    follows_call(cursor.link(), memory).then_some(Rule::NO_FRAME)
}

/// The rows of `OnHijackTripThread` are right.
#[inline(always)]
pub(super) fn tripped(_: &Cursor, _: u64, _: &impl Memory) -> Option<Next> {
    Some(Next::Native)
}
