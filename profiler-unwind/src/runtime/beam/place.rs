//! The words of a frame.
//!
//! A function's name is two atoms and a number. Atoms are never freed, so the name holds after its
//! code has been purged and other code has taken the address.

use crate::mix;

/// Slots of the stack from this one on are not told apart.
pub const MAX_SLOT: u64 = 64;
/// The start of a `BeamCodeHeader` that every release has: sizes, and pointers up to the lines.
pub const HEADER_WORDS: usize = 10;
/// An `ErtsCodeInfo` starts each function, and ends in an `ErtsCodeMFA`.
pub const NAME_AT: u64 = 16;
pub const NAME_BYTES: u64 = 24;

const ATOM_TAG: u64 = 0x0b;
const ATOM_TAG_BITS: u32 = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// It comes before a process's frames, and is none. Its word is the binary's base.
    Start,
    /// A BIF or a NIF. Its word is [`atoms`].
    Builtin,
    /// The words of these two are [`atoms`], the module's header, and the module's [`stamp`] over
    /// the distance from that header to the instruction.
    Innermost,
    Caller,
}

/// The small word: a kind, an arity, the slot of a return address, and a function's number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place(pub u64);

impl Place {
    #[inline(always)]
    pub const fn new(kind: Kind, arity: u64, slot: u64, index: u64) -> Self {
        Self(kind as u64 | (arity & 0xff) << 2 | (slot & 0x7f) << 10 | index << 17)
    }

    pub const fn kind(self) -> Kind {
        [Kind::Start, Kind::Builtin, Kind::Innermost, Kind::Caller][self.0 as usize & 3]
    }

    pub const fn arity(self) -> u8 {
        (self.0 >> 2) as u8
    }

    /// It counts from the innermost function's stack pointer, up to [`MAX_SLOT`].
    pub const fn slot(self) -> u64 {
        self.0 >> 10 & 0x7f
    }

    pub const fn index(self) -> u64 {
        self.0 >> 17
    }
}

#[inline(always)]
pub const fn is_atom(term: u64) -> bool {
    term % (1 << ATOM_TAG_BITS) == ATOM_TAG
}

/// The numbers of a module's atom and, in the low half, of a function's.
#[inline(always)]
pub const fn atoms(module: u64, function: u64) -> Option<u64> {
    if is_atom(module) && is_atom(function) {
        Some((module >> ATOM_TAG_BITS) << 32 | function >> ATOM_TAG_BITS)
    } else {
        None
    }
}

/// Tells a module from the next one at its address. Its checksum would do better, but lies on a
/// page that the process need never have touched.
#[inline(always)]
pub fn stamp(header: &[u64]) -> u32 {
    let fold = |sum: u64, word: &u64| (sum.rotate_left(23) ^ word).wrapping_mul(0x5bd1_e995);
    mix(header.iter().fold(0, fold), 0) as u32
}
