//! What is known about the frame before an instruction, and how the instruction changes it.

use iced_x86::{
    Instruction, InstructionInfoFactory, InstructionInfoOptions, Mnemonic, OpAccess, OpKind,
    Register as Reg,
};
use profiler_unwind::arch::{Cfa, Register, Rule, Saved};

use super::super::saved_at;

/// The general registers, in the order of their DWARF numbers.
const GENERAL: [Reg; 16] = {
    use Reg::*;
    [
        RAX, RDX, RCX, RBX, RSI, RDI, RBP, RSP, R8, R9, R10, R11, R12, R13, R14, R15,
    ]
};
const TRACKED: [Reg; 2] = [Reg::RBP, Reg::RBX];

fn dwarf(register: Reg) -> Option<Register> {
    let number = GENERAL.iter().position(|&general| general == register)?;
    Some(Register(number as u8))
}

fn survives_calls(register: Reg) -> bool {
    matches!(
        register,
        Reg::RBX | Reg::RBP | Reg::R12 | Reg::R13 | Reg::R14 | Reg::R15
    )
}

/// A depth is a distance below the CFA, in bytes.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct State {
    /// Whether this is a thread's outermost frame. If so, nothing else matters.
    pub root: bool,
    /// The depth of `rsp`: 8 on entry, unknown after `alloca` or realignment.
    pub rsp: Option<i32>,
    /// The depth of `rbp`, if it points into the frame.
    rbp: Option<i32>,
    /// The other register that last took an address in the frame, and its depth.
    copy: Option<(Reg, i32)>,
    /// Where the caller's [`TRACKED`] registers are.
    saved: [Saved; 2],
    /// The register that the return address was popped into.
    return_in: Option<Reg>,
    made_syscall: bool,
}

impl State {
    pub const ENTRY: Self = Self {
        root: false,
        rsp: Some(8),
        rbp: None,
        copy: None,
        saved: [Saved::Unchanged; 2],
        return_in: None,
        made_syscall: false,
    };
    pub const ROOT: Self = Self {
        root: true,
        rsp: None,
        ..Self::ENTRY
    };

    /// `None` once track of the CFA is lost.
    pub fn rule(&self) -> Option<Rule> {
        let from = |base, offset| Cfa::Offset { base, offset };
        let cfa = match (self.rsp, self.rbp, self.copy) {
            _ if self.root => return Some(Rule::ROOT),
            // Paths that differ by an `alloca` agree on this.
            _ if self.has_frame_pointer() => from(Register::RBP, 16),
            (Some(offset), ..) => match self.return_in.and_then(dwarf) {
                Some(register) => Cfa::ReturnIn { register, offset },
                None => from(Register::RSP, offset),
            },
            (None, Some(depth), _) => from(Register::RBP, depth),
            (None, None, Some((register, depth))) => from(dwarf(register)?, depth),
            (None, None, None) => return None,
        };
        Some(Rule::new(cfa, self.saved[0], self.saved[1]))
    }

    /// Whether nothing but the return address is on the stack.
    pub fn can_return(&self) -> bool {
        !self.root && self.rsp == Some(8)
    }

    /// Whether `rsp` is aligned as the ABI demands at a call, if that is known.
    pub fn is_aligned(&self) -> Option<bool> {
        self.rsp.map(|depth| depth % 16 == 0)
    }

    pub fn has_frame_pointer(&self) -> bool {
        self.rbp == Some(16) && self.saved[0] == Saved::Slot(2)
    }

    /// The state after a call has returned.
    pub fn after_call(mut self) -> Self {
        self.copy = self.copy.filter(|&(register, _)| survives_calls(register));
        self
    }

    /// Applies an instruction other than a call or a return. `None` if no function would do this.
    pub fn step(mut self, op: &Instruction, info: &mut InstructionInfoFactory) -> Option<Self> {
        if self.root {
            return Some(self);
        }
        let (first, second) = (op.op0_register(), op.op1_register());
        let grown = |by: i32| self.rsp.and_then(|depth| depth.checked_add(by));
        match op.mnemonic() {
            Mnemonic::Push | Mnemonic::Pushfq => {
                if self.return_in.take().is_some_and(|holder| holder != first) {
                    return None;
                }
                self.rsp = grown(-op.stack_pointer_increment());
                self.store(first, self.rsp);
            }
            Mnemonic::Leave => self.pop_frame_pointer(self.rbp),
            Mnemonic::Pop if first == Reg::RBP && self.has_frame_pointer() => {
                self.pop_frame_pointer(self.rbp);
            }
            Mnemonic::Pop if self.can_return() && first.is_gpr64() && !survives_calls(first) => {
                (self.rsp, self.return_in) = (Some(0), Some(first));
            }
            Mnemonic::Pop | Mnemonic::Popfq => {
                let (from, to) = (self.rsp, grown(-op.stack_pointer_increment()));
                self.load(first, from);
                self.set(Reg::RSP, to.filter(|_| first != Reg::RSP));
            }
            Mnemonic::Add | Mnemonic::Sub if first == Reg::RSP => {
                let amount = op.try_immediate(1).ok().map(|amount| amount as i32);
                let sign = if op.mnemonic() == Mnemonic::Add {
                    -1
                } else {
                    1
                };
                let depth = amount.and_then(|amount| grown(amount.checked_mul(sign)?));
                self.set(Reg::RSP, depth);
            }
            Mnemonic::Lea if first.is_gpr64() => self.set(first, self.operand_depth(op)),
            Mnemonic::Mov if first.is_gpr64() && op.op1_kind() == OpKind::Memory => {
                self.load(first, self.operand_depth(op));
            }
            // A second prologue: control has run on into the next function.
            Mnemonic::Mov
                if (first, second) == (Reg::RBP, Reg::RSP) && self.has_frame_pointer() =>
            {
                return None;
            }
            Mnemonic::Mov if first.is_gpr64() => self.set(first, self.depth(second)),
            Mnemonic::Mov if op.op0_kind() == OpKind::Memory => {
                self.store(second, self.operand_depth(op));
            }
            // The child's side of `clone` marks itself as the ABI asks.
            Mnemonic::Xor if self.made_syscall && self.clears_callers_rbp(op) => {
                return Some(Self::ROOT);
            }
            mnemonic => {
                self.made_syscall |= mnemonic == Mnemonic::Syscall;
                let info = info.info_options(op, InstructionInfoOptions::NO_MEMORY_USAGE);
                for used in info.used_registers() {
                    if !matches!(used.access(), OpAccess::Read | OpAccess::CondRead) {
                        self.set(used.register().full_register(), None);
                    }
                }
            }
        }
        let plausible = match self.return_in {
            Some(_) => self.rsp == Some(0),
            None => self.rsp.is_none_or(|depth| depth >= 8),
        };
        plausible.then_some(self)
    }

    fn clears_callers_rbp(&self, op: &Instruction) -> bool {
        op.op0_register() == op.op1_register()
            && op.op0_register().full_register() == Reg::RBP
            && self.saved[0] == Saved::Unchanged
    }

    fn pop_frame_pointer(&mut self, depth: Option<i32>) {
        self.load(Reg::RBP, depth);
        self.set(Reg::RSP, depth.map(|depth| depth.saturating_sub(8)));
    }

    fn depth(&self, register: Reg) -> Option<i32> {
        match register {
            Reg::RSP => self.rsp,
            Reg::RBP => self.rbp,
            _ => self
                .copy
                .and_then(|(copy, depth)| (copy == register).then_some(depth)),
        }
    }

    fn operand_depth(&self, op: &Instruction) -> Option<i32> {
        let depth = self.depth(op.memory_base())?;
        let depth = depth.checked_sub(op.memory_displacement64() as i32);
        depth.filter(|_| op.memory_index() == Reg::None)
    }

    /// Records a write to a register, and the depth that it now points to.
    fn set(&mut self, register: Reg, depth: Option<i32>) {
        match (register, depth) {
            (Reg::RSP, _) => {
                // A slot is given up only when its register has the caller's value again.
                let held = |rsp: Option<i32>, slot| rsp.map(|rsp| i32::from(slot) * 8 <= rsp);
                for saved in &mut self.saved {
                    if let Saved::Slot(slot) = *saved
                        && held(self.rsp, slot) != Some(false)
                        && held(depth, slot) == Some(false)
                    {
                        *saved = Saved::Unchanged;
                    }
                }
                self.rsp = depth;
            }
            (Reg::RBP, _) => self.rbp = depth,
            (_, Some(depth)) if self.rsp.is_some() => self.copy = Some((register, depth)),
            _ => self.copy = self.copy.filter(|&(copy, _)| copy != register),
        }
        if self.return_in == Some(register) {
            self.rsp = None;
        }
        if let Some(saved @ Saved::Unchanged) = self.place_of(register) {
            *saved = Saved::Lost;
        }
    }

    fn store(&mut self, register: Reg, depth: Option<i32>) {
        if let (Some(saved @ Saved::Unchanged), Some(depth)) = (self.place_of(register), depth) {
            *saved = saved_at(-i64::from(depth));
        }
    }

    fn load(&mut self, register: Reg, depth: Option<i32>) {
        let source = depth.map(|depth| saved_at(-i64::from(depth)));
        let source = source.filter(|&place| place != Saved::Lost);
        let restores = self
            .place_of(register)
            .is_some_and(|saved| Some(*saved) == source);
        self.set(register, None);
        if let Some(saved) = self.place_of(register).filter(|_| restores) {
            *saved = Saved::Unchanged;
        }
    }

    fn place_of(&mut self, register: Reg) -> Option<&mut Saved> {
        let index = TRACKED.iter().position(|&tracked| tracked == register)?;
        Some(&mut self.saved[index])
    }
}
