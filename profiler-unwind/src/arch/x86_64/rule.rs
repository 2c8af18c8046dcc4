//! One row's answer to "where is my caller?", packed into eight bytes.
//!
//! The canonical frame address (CFA) is the caller's stack pointer. Unless a variant says
//! otherwise, the return address is the word just below it.

/// A general register, by its DWARF number (0 to 15).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Register(pub u8);

impl Register {
    pub const COUNT: u8 = 16;

    pub const RBX: Self = Self(3);
    pub const RBP: Self = Self(6);
    pub const RSP: Self = Self(7);

    /// The stack pointer and the frame pointer, by the names that every architecture gives them.
    pub const SP: Self = Self::RSP;
    pub const FP: Self = Self::RBP;
}

/// How to find the canonical frame address.
///
/// `rsp`, `rbp` and `rbx` are known in every frame. The other registers are known in a frame that
/// was interrupted: the innermost one, and the one below a signal handler. In its callers, those
/// below `r12` are taken to be unchanged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Cfa {
    /// Nothing is known about this address; frame pointers are the only hope.
    NoRow,
    /// The outermost frame of a thread.
    Root,
    /// The unwind information says something that no variant can express. The walk stops.
    Unsupported,
    /// `CFA = base + offset`
    Offset { base: Register, offset: i32 },
    /// `CFA = *(base + offset) + add`, in functions that realign the stack. `offset` has 24 bits.
    Deref {
        base: Register,
        offset: i32,
        add: u8,
    },
    /// `CFA = *(rsp + offset + 8 * index) + add`, in OpenSSL's big-number code. `offset` has 24 bits.
    DerefIndexed {
        index: Register,
        offset: i32,
        add: u8,
    },
    /// `CFA = rsp + 8`, and 8 more when `pc % 16 >= pushed_at`: a lazy-binding PLT stub.
    Plt { pushed_at: u8 },
    /// `CFA = rsp + offset`, with the return address in a register, as in `vfork`.
    ReturnIn { register: Register, offset: i32 },
    /// The signal-return trampoline: every register is in the `ucontext_t` at `rsp`.
    Signal,
}

/// Where the caller's value of a callee-saved register is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Saved {
    /// Still in the register.
    Unchanged,
    /// At `CFA - 8 * n`, for `n` from 1 to [`Saved::MAX_SLOT`].
    Slot(u8),
    /// At the address in `rbp`.
    AtFramePointer,
    /// Somewhere that no variant can express.
    Lost,
}

impl Saved {
    pub const MAX_SLOT: u8 = 253;

    const fn pack(self) -> u64 {
        match self {
            Self::Unchanged => 0,
            Self::Slot(n @ 1..=Self::MAX_SLOT) => n as u64,
            Self::AtFramePointer => 254,
            Self::Slot(_) | Self::Lost => 255,
        }
    }

    #[inline(always)]
    const fn unpack(byte: u8) -> Self {
        match byte {
            0 => Self::Unchanged,
            254 => Self::AtFramePointer,
            255 => Self::Lost,
            n => Self::Slot(n),
        }
    }
}

/// A [`Cfa`], the places of `rbp` and `rbx`, and a mark for runtimes. All zeroes is [`Cfa::NoRow`].
///
/// Bits 0-3 hold the variant, 4-7 a register, 8-15 `rbp`, 16-23 `rbx`, 24-31 the mark, and the
/// upper half the variant's numbers.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(transparent)]
pub struct Rule(u64);

impl Rule {
    pub const NO_ROW: Self = Self::plain(Cfa::NoRow);
    pub const ROOT: Self = Self::plain(Cfa::Root);
    pub const UNSUPPORTED: Self = Self::plain(Cfa::Unsupported);
    /// The frame after `push rbp; mov rbp, rsp`, in a function that may have saved `rbx` anywhere.
    pub const FRAME_POINTER: Self = Self::new(
        Cfa::Offset {
            base: Register::RBP,
            offset: 16,
        },
        Saved::Slot(2),
        Saved::Lost,
    );

    /// A rule that leaves `rbp` and `rbx` as they are.
    pub const fn plain(cfa: Cfa) -> Self {
        Self::new(cfa, Saved::Unchanged, Saved::Unchanged)
    }

    /// Packs a rule. Numbers that do not fit give [`Cfa::Unsupported`].
    pub const fn new(cfa: Cfa, rbp: Saved, rbx: Saved) -> Self {
        const LIMIT: i32 = 1 << 23;
        let (variant, register, numbers): (u64, u8, i32) = match cfa {
            Cfa::NoRow => (0, 0, 0),
            Cfa::Root => (1, 0, 0),
            Cfa::Offset { base, offset } if base.0 < 16 => (3, base.0, offset),
            Cfa::Deref { base, offset, add }
                if base.0 < 16 && -LIMIT <= offset && offset < LIMIT =>
            {
                (4, base.0, offset << 8 | add as i32)
            }
            Cfa::DerefIndexed { index, offset, add }
                if index.0 < 16 && -LIMIT <= offset && offset < LIMIT =>
            {
                (5, index.0, offset << 8 | add as i32)
            }
            Cfa::Plt { pushed_at } => (6, 0, pushed_at as i32),
            Cfa::ReturnIn { register, offset } if register.0 < 16 => (7, register.0, offset),
            Cfa::Signal => (8, 0, 0),
            _ => (2, 0, 0),
        };
        let low = variant | (register as u64) << 4 | rbp.pack() << 8 | rbx.pack() << 16;
        Self(low | (numbers as u32 as u64) << 32)
    }

    #[inline(always)]
    pub const fn cfa(self) -> Cfa {
        let register = Register((self.0 >> 4) as u8 & 15);
        let numbers = (self.0 >> 32) as i32;
        let (offset, add) = (numbers >> 8, numbers as u8);
        match self.0 & 15 {
            0 => Cfa::NoRow,
            1 => Cfa::Root,
            3 => Cfa::Offset {
                base: register,
                offset: numbers,
            },
            4 => Cfa::Deref {
                base: register,
                offset,
                add,
            },
            5 => Cfa::DerefIndexed {
                index: register,
                offset,
                add,
            },
            6 => Cfa::Plt { pushed_at: add },
            7 => Cfa::ReturnIn {
                register,
                offset: numbers,
            },
            8 => Cfa::Signal,
            _ => Cfa::Unsupported,
        }
    }

    #[inline(always)]
    pub const fn rbp(self) -> Saved {
        Saved::unpack((self.0 >> 8) as u8)
    }

    #[inline(always)]
    pub const fn rbx(self) -> Saved {
        Saved::unpack((self.0 >> 16) as u8)
    }

    /// How far below the CFA an ordinary function has its return address.
    #[inline(always)]
    pub const fn return_address_below(self) -> Option<u64> {
        Some(8)
    }

    /// What this code is to the runtime that the binary holds, such as its interpreter loop.
    /// Zero for ordinary code.
    #[inline(always)]
    pub const fn mark(self) -> u8 {
        (self.0 >> 24) as u8
    }

    #[must_use]
    pub const fn with_mark(self, mark: u8) -> Self {
        Self(self.0 & !(0xff << 24) | (mark as u64) << 24)
    }
}

impl core::fmt::Debug for Rule {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        write!(
            f,
            "{:?} rbp={:?} rbx={:?} mark={}",
            self.cfa(),
            self.rbp(),
            self.rbx(),
            self.mark()
        )
    }
}
