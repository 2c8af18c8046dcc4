//! The state that call frame instructions change, and the rule that it amounts to.

use gimli::{AArch64, RegisterRule};
use profiler_unwind::arch::{Cfa, Followed, Kept, Register, Return, Rule, Saved};

use crate::binary::tables::arch::general;

/// Where a register's value in the caller is.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    In(Register),
    /// From the CFA.
    At(i64),
    Undefined,
    Elsewhere,
}

#[derive(Clone, Copy)]
pub(crate) struct Frame {
    return_column: gimli::Register,
    signal: bool,
    /// `None` under an expression, which compilers use only for the lengths of SVE's vectors.
    base: Option<Register>,
    offset: i64,
    /// Whether the caller's `sp` is something other than the CFA, as in `longjmp`.
    switches_stack: bool,
    return_address: Place,
    fp: Place,
    followed: [Place; 2],
}

impl Frame {
    pub fn new(return_column: gimli::Register, signal: bool) -> Self {
        Self {
            return_column,
            signal,
            base: None,
            offset: 0,
            switches_stack: false,
            return_address: Place::In(general(return_column)),
            fp: Place::In(Register::FP),
            followed: Followed::ALL.map(|it| Place::In(it.register())),
        }
    }

    pub fn set_cfa_register(&mut self, register: gimli::Register) {
        self.base = Some(general(register));
    }

    pub fn set_cfa_offset(&mut self, offset: i64) {
        self.offset = offset;
    }

    pub fn set_cfa_expression(&mut self, _bytes: &[u8]) {
        self.base = None;
    }

    pub fn set(&mut self, register: gimli::Register, rule: RegisterRule<usize>) {
        let place = match rule {
            RegisterRule::SameValue => Place::In(general(register)),
            RegisterRule::Register(holder) => Place::In(general(holder)),
            RegisterRule::Offset(offset) => Place::At(offset),
            RegisterRule::Undefined => Place::Undefined,
            _ => Place::Elsewhere,
        };
        match register {
            _ if register == self.return_column => self.return_address = place,
            AArch64::X19 => self.followed[0] = place,
            AArch64::X20 => self.followed[1] = place,
            AArch64::X29 => self.fp = place,
            AArch64::SP => {
                self.switches_stack =
                    !matches!(rule, RegisterRule::ValOffset(0) | RegisterRule::SameValue);
            }
            _ => {}
        }
    }

    /// Records that a register is saved at the address that an expression gives.
    pub fn set_expression(&mut self, register: gimli::Register, _bytes: &[u8]) {
        self.set(register, RegisterRule::Architectural);
    }

    pub fn restore(&mut self, register: gimli::Register, initial: &Self) {
        match register {
            _ if register == self.return_column => self.return_address = initial.return_address,
            AArch64::X19 => self.followed[0] = initial.followed[0],
            AArch64::X20 => self.followed[1] = initial.followed[1],
            AArch64::X29 => self.fp = initial.fp,
            AArch64::SP => self.switches_stack = initial.switches_stack,
            _ => {}
        }
    }

    fn with_followed(&self, rule: Rule) -> Rule {
        if rule == Rule::NO_FRAME || rule == Rule::UNSUPPORTED {
            return rule;
        }
        Followed::ALL.into_iter().fold(rule, |rule, register| {
            let place = match self.followed[register as usize] {
                Place::In(holder) if holder == register.register() => Kept::Unchanged,
                Place::At(offset) if let Ok(below) = offset.wrapping_neg().try_into() => {
                    Kept::Stored { below }
                }
                _ => Kept::Lost,
            };
            rule.with_kept(register, place)
        })
    }

    pub fn rule(&self) -> Rule {
        // glibc's lazy binding leaves the PLT's push out of its CFA, and has the return address above.
        if self.return_address == Place::At(8) {
            let (offset, return_address) = (self.offset.saturating_add(16), Place::At(-8));
            return Self {
                offset,
                return_address,
                ..*self
            }
            .rule();
        }
        let returns = match self.return_address {
            Place::Undefined => return Rule::ROOT,
            // Only the trampoline of old kernels is described so, and then by its frame record.
            _ if self.signal => return Rule::SIGNAL,
            Place::In(register) => Some(Return::In(register)),
            Place::At(offset) => (offset.checked_neg())
                .and_then(|below| below.try_into().ok())
                .map(|below| Return::Stored { below }),
            Place::Elsewhere => None,
        };
        let fp = match (self.fp, self.return_address) {
            (Place::In(Register::FP), _) => Saved::Unchanged,
            (Place::At(fp), Place::At(link)) if link.checked_sub(fp) == Some(8) => Saved::InRecord,
            _ => Saved::Lost,
        };
        match (self.base, self.offset.try_into(), returns) {
            (Some(base), Ok(offset), Some(returns)) if !self.switches_stack => {
                self.with_followed(Rule::new(Cfa::Offset { base, offset }, returns, fp))
            }
            _ => Rule::UNSUPPORTED,
        }
    }
}
