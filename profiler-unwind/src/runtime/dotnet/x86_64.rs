//! .NET's unwind records, epilogues and stubs on x86-64.
//!
//! A record is Windows' `UNWIND_INFO`: a list of what the prologue does, the last thing first, each
//! with the offset at which it is done.
//!
//! ```text
//! 7: sub rsp, 40    3: push rbx    1: push rbp        at offset 3:  CFA = rsp + 24
//! ```
//!
//! Code that is entered by on-stack replacement lists the frame that it takes over at offset 0.

use bytemuck::{Pod, Zeroable};

use super::{Epilogue, Function};
use crate::arch::{Cfa, Cursor, Register, Rule, Saved, ends_in_call};
use crate::memory::Memory;
use crate::opaque;
use crate::runtime::Next;

/// The JIT writes at most 25.
const MAX_CODES: usize = 32;
const CODES_IN_A_STEP: usize = 4;

/// The numbers that instructions have for registers.
const RBX: u32 = 3;
const RBP: u32 = 5;

mod op {
    pub const PUSH: u32 = 0;
    pub const ALLOCATE_LARGE: u32 = 1;
    pub const ALLOCATE: u32 = 2;
    pub const SET_FRAME: u32 = 3;
    pub const SAVE: u32 = 4;
    pub const SAVE_FAR: u32 = 5;
    /// .NET's own, for offsets that the header cannot hold.
    pub const SET_FRAME_FAR: u32 = 11;
}

/// A `RUNTIME_FUNCTION`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub struct Entry(Function);

impl Entry {
    /// It says all, so no word of its record is read.
    #[inline(always)]
    pub fn function(self, _: impl FnOnce(u32) -> Option<u32>) -> Option<Function> {
        Some(self.0)
    }
}

/// An unwind record, and how far it has been undone.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Record {
    /// With room for the operands that a damaged last code may ask for.
    codes: [u16; MAX_CODES + 2],
    /// The version and flags, the prologue's size, the number of codes, and the frame register.
    header: [u8; 4],
    next: u32,
    /// These count from the stack pointer of the function's body, which lies `below_fp` under the
    /// frame pointer if there is one. Each is [`Self::NONE`] until it is known.
    height: u32,
    below_fp: u32,
    rbp: u32,
    rbx: u32,
    is_unsupported: u32,
}

impl Record {
    const NONE: u32 = u32::MAX;

    #[inline(always)]
    pub fn read(&mut self, address: u64, memory: &impl Memory) -> Option<()> {
        memory.read_bytes(address, &mut self.header).then_some(())?;
        self.restart();
        let bytes = opaque(2 * usize::from(self.header[2]));
        let codes = bytemuck::cast_slice_mut(&mut self.codes[..MAX_CODES]).get_mut(..bytes)?;
        (bytes == 0 || memory.read_bytes(address.wrapping_add(4), codes)).then_some(())
    }

    #[inline(always)]
    fn restart(&mut self) {
        (self.next, self.height) = (0, 0);
        (self.below_fp, self.rbp, self.rbx) = (Self::NONE, Self::NONE, Self::NONE);
        // Another version, or a record that goes on in another.
        self.is_unsupported = u32::from(self.header[0] & 0x27 != 1);
    }

    pub fn prologue_bytes(&self) -> u32 {
        self.header[1].into()
    }

    /// The rule at an offset in the function that is in no epilogue.
    pub fn rule_at(mut self, offset: u32) -> Rule {
        self.restart();
        let found = (0..=MAX_CODES).find_map(|_| self.advance(offset, &&[0u8][..]));
        found.unwrap_or(Rule::UNSUPPORTED)
    }

    /// The same, a few codes at a time: `None` until all are undone.
    #[inline(always)]
    pub(super) fn advance(&mut self, offset: u32, _: &impl Memory) -> Option<Rule> {
        for _ in 0..CODES_IN_A_STEP {
            if self.next < self.header[2].into() {
                self.undo(offset);
            }
        }
        (self.next >= self.header[2].into()).then(|| self.rule())
    }

    /// Records say nothing about epilogues, so the code at `address` is read.
    #[inline(always)]
    pub(super) fn epilogue(
        &self,
        address: u64,
        offset: u32,
        size: u32,
        memory: &impl Memory,
    ) -> Epilogue {
        let Some(code) = memory.read(address) else {
            return Epilogue::Unreadable;
        };
        epilogue(code, offset, size).map_or(Epilogue::Outside, Epilogue::Inside)
    }

    #[inline(always)]
    fn undo(&mut self, offset: u32) {
        let at = opaque(self.next as usize) % MAX_CODES;
        let [code, near, high] = [0, 1, 2].map(|n| u32::from(self.codes[at + n]));
        let (operation, number, far) = (code >> 8 & 15, code >> 12, near | high << 16);
        // One hex digit for each operation: how many codes it takes.
        let codes = (0x1111_3132_1132_1121_u64 >> (4 * operation)) as u32 & 15;
        let is_far = u32::from(operation == op::ALLOCATE_LARGE) & number;
        self.next = self.next.wrapping_add(codes + is_far);
        if code & 0xff > offset {
            return;
        }
        let (saved_at, size) = match operation {
            op::PUSH => (self.height, 8),
            op::SAVE => (8 * near, 0),
            op::SAVE_FAR => (far, 0),
            op::ALLOCATE => (Self::NONE, 8 * number + 8),
            op::ALLOCATE_LARGE => (Self::NONE, if is_far == 0 { 8 * near } else { far }),
            op::SET_FRAME | op::SET_FRAME_FAR => {
                let frame = u32::from(self.header[3]);
                let units = if operation == op::SET_FRAME {
                    frame >> 4
                } else {
                    far
                };
                (self.height, self.below_fp) = (0, units.wrapping_mul(16));
                self.is_unsupported |= (frame & 15) ^ RBP;
                return;
            }
            _ => return self.is_unsupported = 1,
        };
        self.height = self.height.wrapping_add(size);
        if saved_at != Self::NONE && number == RBP {
            self.rbp = saved_at;
        } else if saved_at != Self::NONE && number == RBX {
            self.rbx = saved_at;
        }
    }

    #[inline(always)]
    fn rule(&self) -> Rule {
        if self.is_unsupported != 0 {
            return Rule::UNSUPPORTED;
        }
        let top = self.height.wrapping_add(8);
        let (base, offset) = match self.below_fp {
            Self::NONE => (Register::RSP, top as i32),
            below => (Register::RBP, top.wrapping_sub(below) as i32),
        };
        let cfa = Cfa::Offset { base, offset };
        Rule::new(cfa, saved(self.rbp, top), saved(self.rbx, top))
    }
}

/// Where a register is that was saved at one height, if the CFA is at another.
#[inline(always)]
fn saved(height: u32, top: u32) -> Saved {
    match height {
        Record::NONE => Saved::Unchanged,
        _ => Saved::Slot((top.wrapping_sub(height) / 8).min(255) as u8),
    }
}

#[inline(always)]
fn above_sp(offset: u32) -> Cfa {
    Cfa::Offset {
        base: Register::RSP,
        offset: offset as i32,
    }
}

/// The rule of an instruction that follows an epilogue's `add rsp`.
/// `code` starts with it, at `offset` in a function of `size` bytes.
#[inline(always)]
pub fn epilogue(code: [u64; 2], offset: u32, size: u32) -> Option<Rule> {
    let [mut code, mut rest] = code;
    let (mut height, mut rbp, mut rbx) = (0, Record::NONE, Record::NONE);
    // The JIT pops nowhere else, and at most six registers.
    for _ in 0..6 {
        let bits = match code as u16 {
            pop if pop & 0xf8ff == 0x5841 => 16,
            pop if pop & 0xf8 == 0x58 => 8,
            _ => break,
        };
        match u32::from(code as u8) ^ 0x58 {
            RBP => rbp = height,
            RBX => rbx = height,
            _ => {}
        }
        (code, rest, height) = (code >> bits | rest << (64 - bits), rest >> bits, height + 8);
    }
    let target = offset.wrapping_add(5).wrapping_add((code >> 8) as u32);
    // ret | jmp [rip + N] | a jump with REX.W, which only tail calls have | jmp to other code
    let leaves = (code as u8 == 0xc3)
        | (code as u16 == 0x25ff)
        | (code & 0x38_fff8 == 0x20_ff48)
        | (code as u8 == 0xe9) & (target >= size);
    let top = height + 8;
    (leaves || height != 0).then(|| Rule::new(above_sp(top), saved(rbp, top), saved(rbx, top)))
}

#[inline(always)]
fn holds_return_address(slot: u64, memory: &impl Memory) -> bool {
    let address: u64 = memory.read(slot).unwrap_or(0);
    (memory.read(address.wrapping_sub(8))).is_some_and(ends_in_call)
}

/// The rule of a stub. A return address lies 8 bytes off a multiple of 16, and the stubs that
/// `may_push` put up to three words on top of it.
#[inline(always)]
pub(super) fn stub(cursor: &Cursor, may_push: bool, memory: &impl Memory) -> Option<Rule> {
    cursor.is_interrupted().then_some(())?;
    let mut above = !cursor.sp() & 8;
    if may_push && !holds_return_address(cursor.sp().wrapping_add(above), memory) {
        above += 16;
    }
    ((may_push || above == 0) && holds_return_address(cursor.sp().wrapping_add(above), memory))
        .then(|| Rule::plain(above_sp(above as u32 + 8)))
}

/// The rule of `OnHijackTripThread`, once its callee has put the return address back. Its own rows
/// say that its frame ends at `end`.
#[inline(always)]
pub(super) fn tripped(cursor: &Cursor, end: u64, memory: &impl Memory) -> Option<Next> {
    let cfa = above_sp(end.wrapping_sub(8).wrapping_sub(cursor.sp()) as u32);
    (!cursor.is_interrupted() && holds_return_address(end.wrapping_sub(16), memory))
        .then(|| Next::Replace(Rule::new(cfa, Saved::Slot(2), Saved::Slot(3))))
}
