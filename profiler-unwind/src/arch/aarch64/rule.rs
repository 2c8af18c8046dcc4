//! One row's answer to "where is my caller?", packed into eight bytes.
//!
//! The canonical frame address (CFA) is the caller's stack pointer. A call leaves the return address
//! in the link register, and a function that calls on stores it anywhere in its frame:
//!
//! ```text
//! stp x29, x30, [sp, #-48]!     CFA = sp        return address in x30
//! mov x29, sp                   CFA = sp + 48   return address at CFA - 40, x29 below it
//! ```

/// A general register, by its DWARF number (0 to 31).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Register(pub u8);

impl Register {
    pub const COUNT: u8 = 32;

    pub const FP: Self = Self(29);
    pub const LINK: Self = Self(30);
    pub const SP: Self = Self(31);
}

/// How to find the canonical frame address. Offsets are multiples of 8, under 8 MiB.
///
/// `sp` and `x29` are known in every frame. The other registers are known in a frame that was
/// interrupted: the innermost one, and the one below a signal handler.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Cfa {
    /// Nothing is known about this address; frame pointers are the only hope.
    NoRow,
    /// The outermost frame of a thread.
    Root,
    /// The unwind information says something that no variant can express. The walk stops.
    Unsupported,
    /// `CFA = base + offset`
    Offset { base: Register, offset: u32 },
    /// `CFA >= x29 + 16`. The record that `x29` points to may lie anywhere in the frame.
    Record,
    /// The signal-return trampoline: every register is in the `rt_sigframe` at `sp`.
    Signal,
    /// `CFA = sp + offset + 16`. Go has made an interrupted function call this one, and has put
    /// that function's link register at `CFA - 16`.
    Injected { offset: u32 },
    /// `CFA = (*sp).stack.hi - *(sp + 8) + offset`, or `*(sp + 8) + offset` if `*sp` is null: Go has
    /// called C on another stack, with the goroutine at the top of it.
    LeftGo { offset: u32 },
}

/// Where the return address is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Return {
    In(Register),
    /// At `CFA - below`, which is a multiple of 8.
    Stored {
        below: u32,
    },
}

impl Return {
    pub const LINK: Self = Self::In(Register::LINK);
}

/// Where the caller's `x29` is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Saved {
    /// Still in the register.
    Unchanged,
    /// In the word below the stored return address.
    InRecord,
    /// Somewhere that no variant can express.
    Lost,
}

/// One of the two callee-saved registers that a walk follows. LuaJIT has its innermost frame in the
/// first while it calls C, and BEAM has its stack in the second.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Followed {
    X19,
    X20,
}

impl Followed {
    pub const ALL: [Self; 2] = [Self::X19, Self::X20];

    pub const fn register(self) -> Register {
        Register(19 + self as u8)
    }

    /// Of its three bits in a rule.
    const fn shift(self) -> u32 {
        [OFFSET_AT, RETURN_AT][self as usize] + FIELD_BITS
    }
}

/// Where the caller's value of a [`Followed`] register is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kept {
    Lost,
    Unchanged,
    /// At `CFA - below`.
    Stored {
        below: u32,
    },
}

/// A [`Cfa`], the places of the return address and of three registers, and a mark for runtimes. All
/// zeroes is [`Cfa::NoRow`].
///
/// Bits 0-2 hold the variant, 3-7 a register, 8-15 the mark, 16-17 `x29`, 18-37 the offset in words,
/// 38-40 `x19`, 41-60 the return address's register or 32 more than its distance in words, and 61-63
/// `x20`.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(transparent)]
pub struct Rule(u64);

const FIELD_BITS: u32 = 20;
const OFFSET_AT: u32 = 18;
const RETURN_AT: u32 = 41;
const REGISTERS: u32 = Register::COUNT as u32;

impl Rule {
    pub const NO_ROW: Self = Self(0);
    pub const ROOT: Self = Self(1);
    pub const UNSUPPORTED: Self = Self(2);
    pub const SIGNAL: Self = Self(5);
    /// The frame after `stp x29, x30, [sp, #-N]!; mov x29, sp`.
    pub const FRAME_POINTER: Self =
        Self::new(Cfa::Record, Return::Stored { below: 8 }, Saved::InRecord);
    /// That of a function's first instruction.
    pub const NO_FRAME: Self = Self::leaf(0);

    /// A function that has taken so many bytes of stack, and has left `x29` and `x30` alone.
    pub const fn leaf(offset: u32) -> Self {
        let base = Register::SP;
        Self::new(Cfa::Offset { base, offset }, Return::LINK, Saved::Unchanged)
    }

    /// Packs a rule. Numbers that do not fit give [`Self::UNSUPPORTED`].
    pub const fn new(cfa: Cfa, returns: Return, fp: Saved) -> Self {
        let (variant, register, offset): (u64, u8, u32) = match cfa {
            Cfa::NoRow => return Self::NO_ROW,
            Cfa::Root => return Self::ROOT,
            Cfa::Unsupported => return Self::UNSUPPORTED,
            Cfa::Signal => return Self::SIGNAL,
            Cfa::Offset { base, offset } => (3, base.0, offset),
            Cfa::Record => (4, 0, 0),
            Cfa::Injected { offset } => (6, 0, offset),
            Cfa::LeftGo { offset } => (7, 0, offset),
        };
        let (place, fp) = match (returns, fp) {
            (Return::In(Register(n)), _) if n as u32 >= REGISTERS => return Self::UNSUPPORTED,
            (Return::In(Register(n)), Saved::Unchanged) => (n as u32, 0),
            (Return::In(Register(n)), _) => (n as u32, 2),
            (Return::Stored { below }, _) if below % 8 != 0 => return Self::UNSUPPORTED,
            (Return::Stored { below }, fp) => (below / 8 + REGISTERS, fp as u64),
        };
        if offset % 8 != 0 || ((offset / 8) | place) >> FIELD_BITS != 0 || register >= 32 {
            return Self::UNSUPPORTED;
        }
        let numbers = ((offset / 8) as u64) << OFFSET_AT | (place as u64) << RETURN_AT;
        Self(variant | (register as u64) << 3 | fp << 16 | numbers)
    }

    #[inline(always)]
    const fn field(self, at: u32) -> u32 {
        (self.0 >> at) as u32 & ((1 << FIELD_BITS) - 1)
    }

    #[inline(always)]
    pub const fn cfa(self) -> Cfa {
        let base = Register((self.0 >> 3) as u8 & 31);
        let offset = self.field(OFFSET_AT) * 8;
        match self.0 & 7 {
            0 => Cfa::NoRow,
            1 => Cfa::Root,
            3 => Cfa::Offset { base, offset },
            4 => Cfa::Record,
            5 => Cfa::Signal,
            6 => Cfa::Injected { offset },
            7 => Cfa::LeftGo { offset },
            _ => Cfa::Unsupported,
        }
    }

    #[inline(always)]
    pub const fn returns(self) -> Return {
        match self.field(RETURN_AT) {
            register @ ..REGISTERS => Return::In(Register(register as u8)),
            words => Return::Stored {
                below: (words - REGISTERS) * 8,
            },
        }
    }

    #[inline(always)]
    pub const fn fp(self) -> Saved {
        match self.0 >> 16 & 3 {
            0 => Saved::Unchanged,
            1 => Saved::InRecord,
            _ => Saved::Lost,
        }
    }

    /// Compilers save the lowest registers in one of three places: GCC above the frame record or, in
    /// a leaf, at the bottom of the frame, and LLVM at its top.
    #[inline(always)]
    pub const fn kept(self, register: Followed) -> Kept {
        let code = (self.0 >> register.shift()) as u32 & 7;
        let word = code & 1;
        let words = match code {
            0 => return Kept::Lost,
            1 => return Kept::Unchanged,
            2 | 3 => self.field(RETURN_AT).wrapping_sub(REGISTERS + 1 + word),
            4 | 5 => self.field(OFFSET_AT).wrapping_sub(word),
            _ => 1 + word,
        };
        Kept::Stored {
            below: words.wrapping_mul(8),
        }
    }

    /// A new rule has both [`Kept::Lost`], and so has one that cannot express the place.
    #[must_use]
    pub fn with_kept(self, register: Followed, place: Kept) -> Self {
        let with = |code: u64| Self(self.0 & !(7 << register.shift()) | code << register.shift());
        let found = (0..8).map(with).find(|it| it.kept(register) == place);
        found.unwrap_or(with(0))
    }

    #[must_use]
    pub fn without_kept(self) -> Self {
        (Followed::ALL.into_iter()).fold(self, |rule, it| rule.with_kept(it, Kept::Lost))
    }

    /// How far below the CFA the return address lies, if it has been stored.
    #[inline(always)]
    pub const fn return_address_below(self) -> Option<u64> {
        match self.returns() {
            Return::Stored { below } => Some(below as u64),
            Return::In(_) => None,
        }
    }

    /// What this code is to the runtime that the binary holds, such as its interpreter loop.
    /// Zero for ordinary code.
    #[inline(always)]
    pub const fn mark(self) -> u8 {
        (self.0 >> 8) as u8
    }

    #[must_use]
    pub const fn with_mark(self, mark: u8) -> Self {
        Self(self.0 & !(0xff << 8) | (mark as u64) << 8)
    }
}

impl core::fmt::Debug for Rule {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        match self.cfa() {
            cfa @ (Cfa::NoRow | Cfa::Root | Cfa::Unsupported | Cfa::Signal) => write!(f, "{cfa:?}"),
            cfa => write!(f, "{cfa:?} return={:?} x29={:?}", self.returns(), self.fp()),
        }?;
        write!(f, " mark={}", self.mark())
    }
}
