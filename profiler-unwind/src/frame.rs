//! Frames as they travel from the kernel: 64-bit words, the kind in the top four bits.
//!
//! A native frame names a binary and an offset, not an address, so equal stacks in different
//! processes have equal words and one ID.

use bytemuck::{Pod, Zeroable};

/// The agent's number for the content of an executable file. Numbers have 24 bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Pod, Zeroable)]
#[repr(transparent)]
pub struct BinaryId(pub u32);

impl BinaryId {
    /// Code that belongs to no ELF file, such as a JIT's output.
    pub const NONE: Self = Self(0);
    pub const MAX: u32 = (1 << 24) - 1;
}

/// A position in a file, as opposed to an address in a process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FileOffset(pub u64);

/// One frame. In a caller, the position lies inside the call instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Frame {
    /// `dispatch` is set where a runtime has said that the frame only runs its program.
    Native {
        binary: BinaryId,
        offset: FileOffset,
        dispatch: bool,
    },
    Script(ScriptWords),
    Anonymous {
        address: u64,
    },
}

impl Frame {
    /// Stands for native frames that could not be found.
    pub const GAP: Self = Self::Anonymous { address: 0 };

    pub const fn script(self) -> Option<ScriptWords> {
        match self {
            Self::Script(words) => Some(words),
            _ => None,
        }
    }
}

/// A frame of an interpreted program, in words that only its runtime's reader understands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ScriptWords {
    /// The binary that holds the runtime.
    pub binary: BinaryId,
    pub small: u64,
    /// Those that were not pushed are zero.
    pub words: [u64; 3],
}

impl ScriptWords {
    /// The word that comes before `N` others.
    #[inline(always)]
    pub(crate) const fn header<const N: usize>(binary: BinaryId, small: u64) -> u64 {
        const { assert!(N <= 3) };
        let count = (N as u64) << SMALL_BITS;
        SCRIPT << KIND_SHIFT | (binary.0 as u64) << OFFSET_BITS | count | low(small, SMALL_BITS)
    }
}

const KIND_SHIFT: u32 = 60;
const OFFSET_BITS: u32 = 36;
const SMALL_BITS: u32 = 34;
const NATIVE: u64 = 1;
const ANONYMOUS: u64 = 2;
const SCRIPT: u64 = 4;
/// Added to the kind of a frame in machine code.
const DISPATCH: u64 = 8;

#[inline(always)]
const fn low(word: u64, bits: u32) -> u64 {
    word & ((1 << bits) - 1)
}

/// The word of a frame in machine code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct CodeWord(pub u64);

impl CodeWord {
    /// See [`Frame::GAP`].
    pub const GAP: Self = Self::anonymous(0);

    #[inline(always)]
    pub const fn native(binary: BinaryId, offset: FileOffset) -> Self {
        Self(NATIVE << KIND_SHIFT | (binary.0 as u64) << OFFSET_BITS | low(offset.0, OFFSET_BITS))
    }

    #[inline(always)]
    pub const fn anonymous(address: u64) -> Self {
        Self(ANONYMOUS << KIND_SHIFT | low(address, KIND_SHIFT))
    }

    #[inline(always)]
    pub(crate) const fn as_dispatch(self) -> Self {
        Self(self.0 | DISPATCH << KIND_SHIFT)
    }

    /// Whether the frame means something only inside its own process.
    #[inline(always)]
    pub const fn is_anonymous(self) -> bool {
        self.0 >> KIND_SHIFT == ANONYMOUS
    }

    #[inline(always)]
    pub const fn binary(self) -> BinaryId {
        BinaryId((self.0 >> OFFSET_BITS) as u32 & BinaryId::MAX)
    }

    #[inline(always)]
    pub const fn offset(self) -> FileOffset {
        FileOffset(low(self.0, OFFSET_BITS))
    }
}

/// The frames in a stack's words, innermost first.
pub fn decode(words: &[u64]) -> impl Iterator<Item = Frame> + '_ {
    let mut words = words.iter().copied();
    core::iter::from_fn(move || {
        let word = CodeWord(words.next()?);
        let kind = word.0 >> KIND_SHIFT;
        match kind & !DISPATCH {
            NATIVE => Some(Frame::Native {
                binary: word.binary(),
                offset: word.offset(),
                dispatch: kind & DISPATCH != 0,
            }),
            SCRIPT => {
                let mut frame = ScriptWords {
                    binary: word.binary(),
                    small: low(word.0, SMALL_BITS),
                    words: [0; 3],
                };
                for place in &mut frame.words[..(word.0 >> SMALL_BITS) as usize & 3] {
                    *place = words.next()?;
                }
                Some(Frame::Script(frame))
            }
            ANONYMOUS => Some(Frame::Anonymous {
                address: low(word.0, KIND_SHIFT),
            }),
            _ => None,
        }
    })
}
