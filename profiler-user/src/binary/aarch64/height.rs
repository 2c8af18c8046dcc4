//! What a function's instructions have done to its frame so far.
//!
//! ```text
//!                              sp    x29    return address
//! stp x29, x30, [sp, #-32]!    32           stored at 24, with x29
//! mov x29, sp                  32    32
//! sub sp, sp, x4               ?     32
//! mov sp, x29                  32    32
//! ldp x29, x30, [sp], #32      0            in the link register
//! ```

use profiler_unwind::arch::{Cfa, Register, Return, Rule, Saved};

use super::{FP, Instruction, LINK, Op, SP};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Place {
    Register,
    /// This far below the CFA.
    Stored(i64),
    Lost,
}

/// Distances count down from the canonical frame address (CFA).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Height {
    sp: Option<i64>,
    fp: Option<i64>,
    /// The last other register that was given an address in the frame.
    copy: Option<(u8, i64)>,
    /// Where the caller's are.
    callers_link: Place,
    callers_fp: Place,
    is_root: bool,
}

impl Height {
    pub const ENTRY: Self = Self {
        sp: Some(0),
        fp: None,
        copy: None,
        callers_link: Place::Register,
        callers_fp: Place::Register,
        is_root: false,
    };
    pub const ROOT: Self = Self {
        is_root: true,
        ..Self::ENTRY
    };

    /// How far below the CFA a register points.
    pub fn of(&self, register: u8) -> Option<i64> {
        match register {
            SP => self.sp,
            FP => self.fp,
            _ => self.copy.filter(|it| it.0 == register).map(|it| it.1),
        }
    }

    pub fn of_sp(&self) -> Option<u32> {
        self.sp?.try_into().ok()
    }

    fn set(&mut self, register: u8, height: Option<i64>) {
        match (register, height) {
            (SP, _) => self.sp = height,
            (FP, _) => self.fp = height,
            (_, Some(height)) => self.copy = Some((register, height)),
            _ => drop(self.copy.take_if(|it| it.0 == register)),
        }
    }

    fn place(&mut self, register: u8) -> Option<&mut Place> {
        match register {
            LINK => Some(&mut self.callers_link),
            FP => Some(&mut self.callers_fp),
            _ => None,
        }
    }

    #[must_use]
    pub fn after(self, step: &Instruction) -> Self {
        let mut next = self;
        let watched = [SP, FP, LINK].into_iter().chain(self.copy.map(|it| it.0));
        for register in watched.filter(|&it| step.writes(it)) {
            next.set(register, None);
            if let Some(place @ Place::Register) = next.place(register) {
                *place = Place::Lost;
            }
        }
        match step.op {
            Op::Add { to, from, amount } => {
                next.set(to, self.of(from).map(|it| it.wrapping_sub(amount)));
            }
            Op::Load(access) | Op::Store(access) => {
                let Some(base) = self.of(access.base) else {
                    return next;
                };
                if access.moves != Some(0) {
                    next.set(access.base, access.moves.map(|by| base.wrapping_sub(by)));
                }
                for (register, offset) in access.places() {
                    let stored = Place::Stored(base.wrapping_sub(offset));
                    match (step.op, next.place(register)) {
                        (Op::Load(_), Some(place)) if *place == stored => *place = Place::Register,
                        (Op::Store(_), Some(place @ Place::Register)) => *place = stored,
                        _ => {}
                    }
                }
            }
            _ => {}
        }
        next
    }

    /// False once a function has popped what it never pushed, or has lost its return address.
    pub fn is_possible(&self) -> bool {
        self.sp.is_none_or(|height| height >= 0) && self.callers_link != Place::Lost
    }

    pub fn has_stored_link(&self) -> bool {
        matches!(self.callers_link, Place::Stored(_))
    }

    /// Whether two paths can meet with these. One may have moved `sp` by a variable amount.
    pub fn agrees_with(self, other: Self) -> bool {
        let has_same_frame = self.sp == other.sp || self.fp.is_some() && self.fp == other.fp;
        has_same_frame && self.callers_link == other.callers_link
    }

    pub fn rule(self) -> Rule {
        let distance = |height: i64| u32::try_from(height).ok();
        let rule = || {
            // A path on which `sp` has moved may join one on which it has not.
            let by_fp = self.fp.filter(|_| self.callers_fp != Place::Register);
            let (base, height) =
                (by_fp.map(|it| (Register::FP, it))).or(self.sp.map(|it| (Register::SP, it)))?;
            let (returns, fp) = match (self.callers_link, self.callers_fp) {
                (Place::Lost, _) => return None,
                (Place::Register, Place::Register) => (Return::LINK, Saved::Unchanged),
                (Place::Register, _) => (Return::LINK, Saved::Lost),
                (Place::Stored(link), fp) => {
                    let saved = match fp {
                        Place::Register => Saved::Unchanged,
                        _ if fp == Place::Stored(link.wrapping_add(8)) => Saved::InRecord,
                        _ => Saved::Lost,
                    };
                    let below = distance(link)?;
                    (Return::Stored { below }, saved)
                }
            };
            let offset = distance(height)?;
            Some(Rule::new(Cfa::Offset { base, offset }, returns, fp))
        };
        match self.is_root {
            true => Rule::ROOT,
            false => rule().unwrap_or(Rule::UNSUPPORTED),
        }
    }
}
