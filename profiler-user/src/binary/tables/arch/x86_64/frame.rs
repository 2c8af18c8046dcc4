//! The state that call frame instructions change, and the rule that it amounts to.

use crate::binary::tables::arch::general;
use gimli::{RegisterRule, X86_64};
use profiler_unwind::arch::{Cfa, Register, Rule, Saved};

use super::{expression, saved_at};

/// What a signal trampoline says of the CFA: it is `uc_mcontext.gregs[REG_RSP]` in the context.
const SIGNAL_CFA: Cfa = Cfa::Deref {
    base: Register::RSP,
    offset: 160,
    add: 0,
};

#[derive(Clone, Copy)]
enum ReturnAddress {
    BelowCfa,
    Undefined,
    In(Register),
    Elsewhere,
}

#[derive(Clone, Copy)]
pub(crate) struct Frame {
    return_column: gimli::Register,
    signal: bool,
    /// `base` and `offset` outlast an expression, as in libgcc. Assembly code relies on that.
    base: Register,
    offset: i64,
    expression: Option<Cfa>,
    had_expression: bool,
    /// Whether the caller's `rsp` is something other than the CFA, as in `longjmp`.
    switches_stack: bool,
    return_address: ReturnAddress,
    rbp: Saved,
    rbx: Saved,
}

impl Frame {
    pub fn new(return_column: gimli::Register, signal: bool) -> Self {
        Self {
            return_column,
            signal,
            base: Register(u8::MAX),
            offset: 0,
            expression: None,
            had_expression: false,
            switches_stack: false,
            return_address: ReturnAddress::Elsewhere,
            rbp: Saved::Unchanged,
            rbx: Saved::Unchanged,
        }
    }

    pub fn set_cfa_register(&mut self, register: gimli::Register) {
        self.base = general(register);
        self.expression = None;
    }

    pub fn set_cfa_offset(&mut self, offset: i64) {
        self.offset = offset;
    }

    pub fn set_cfa_expression(&mut self, bytes: &[u8]) {
        self.expression = Some(expression::cfa(bytes).unwrap_or(Cfa::Unsupported));
        self.had_expression = true;
    }

    pub fn set(&mut self, register: gimli::Register, rule: RegisterRule<usize>) {
        let saved = match rule {
            RegisterRule::SameValue => Saved::Unchanged,
            RegisterRule::Register(same) if same == register => Saved::Unchanged,
            RegisterRule::Offset(offset) => saved_at(offset),
            _ => Saved::Lost,
        };
        match register {
            _ if register == self.return_column => {
                self.return_address = match rule {
                    RegisterRule::Offset(-8) => ReturnAddress::BelowCfa,
                    RegisterRule::Undefined => ReturnAddress::Undefined,
                    RegisterRule::Register(holder) => ReturnAddress::In(general(holder)),
                    _ => ReturnAddress::Elsewhere,
                }
            }
            X86_64::RBP => self.rbp = saved,
            X86_64::RBX => self.rbx = saved,
            X86_64::RSP => {
                self.switches_stack =
                    !matches!(rule, RegisterRule::ValOffset(0) | RegisterRule::SameValue);
            }
            _ => {}
        }
    }

    /// Records that a register is saved at the address that an expression gives.
    pub fn set_expression(&mut self, register: gimli::Register, bytes: &[u8]) {
        self.set(register, RegisterRule::Architectural);
        if register == X86_64::RBP && expression::is_frame_pointer(bytes) {
            self.rbp = Saved::AtFramePointer;
        }
    }

    pub fn restore(&mut self, register: gimli::Register, initial: &Self) {
        match register {
            _ if register == self.return_column => self.return_address = initial.return_address,
            X86_64::RBP => self.rbp = initial.rbp,
            X86_64::RBX => self.rbx = initial.rbx,
            X86_64::RSP => self.switches_stack = initial.switches_stack,
            _ => {}
        }
    }

    pub fn rule(&self) -> Rule {
        let base = self.base;
        let cfa = match (self.return_address, self.expression, self.offset.try_into()) {
            (ReturnAddress::Undefined, ..) => return Rule::ROOT,
            (_, Some(SIGNAL_CFA), _) if self.signal => return Rule::plain(Cfa::Signal),
            _ if self.switches_stack => return Rule::UNSUPPORTED,
            (ReturnAddress::BelowCfa, Some(cfa), _) => cfa,
            (ReturnAddress::BelowCfa, None, Ok(offset)) if base != Register::RSP || offset >= 8 => {
                Cfa::Offset { base, offset }
            }
            (ReturnAddress::In(register), None, Ok(offset)) if base == Register::RSP => {
                Cfa::ReturnIn { register, offset }
            }
            _ => return Rule::UNSUPPORTED,
        };
        // In a function that realigns the stack, gcc does not say when the epilogue pops `rbp`.
        let rbp = match (self.rbp, cfa) {
            (Saved::AtFramePointer, Cfa::Offset { base, offset }) if self.had_expression => {
                match (base, offset) {
                    (Register::RSP, 8) => Saved::Unchanged,
                    _ => Saved::Lost,
                }
            }
            (rbp, _) => rbp,
        };
        match Rule::new(cfa, rbp, self.rbx) {
            rule if rule.cfa() == Cfa::Unsupported => Rule::UNSUPPORTED,
            rule => rule,
        }
    }
}
