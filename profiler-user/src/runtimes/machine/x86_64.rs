//! Instructions on x86-64.

pub(in crate::runtimes) use iced_x86::Instruction;
use iced_x86::{Decoder, FlowControl, Mnemonic, OpKind, Register};

use super::Flow;

pub(in crate::runtimes) fn decode(code: &[u8], address: u64) -> Vec<Instruction> {
    Decoder::with_ip(64, code, address, 0).into_iter().collect()
}

/// The offset of each instruction's end, and where it leads.
pub(in crate::runtimes) fn flow(code: &[u8]) -> Vec<(u32, Flow)> {
    let all = Decoder::new(64, code, 0).into_iter().map(|step| {
        let target = u32::try_from(step.near_branch_target()).unwrap_or(u32::MAX);
        let flow = match step.flow_control() {
            FlowControl::Next => Flow::Next,
            FlowControl::Call | FlowControl::IndirectCall => Flow::Call,
            FlowControl::ConditionalBranch => Flow::Branch(target),
            FlowControl::UnconditionalBranch => Flow::Jump(target),
            _ => Flow::End,
        };
        (step.next_ip32(), flow)
    });
    all.collect()
}

/// Where a conditional jump leads.
pub(super) fn branch_target(step: &Instruction) -> Option<u64> {
    (step.flow_control() == FlowControl::ConditionalBranch).then(|| step.near_branch_target())
}

/// The first address that a short function names.
pub(in crate::runtimes) fn first_operand(function: &[Instruction]) -> Option<u64> {
    (function.iter())
        .take_while(|step| step.mnemonic() != Mnemonic::Ret)
        .find_map(|step| {
            if step.is_ip_rel_memory_operand() {
                Some(step.ip_rel_memory_address())
            } else {
                step.try_immediate(1).ok()
            }
        })
}

/// Where a function keeps a value while it makes a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::runtimes) enum Home {
    /// This far above its stack pointer.
    Stack(i64),
    Register(Register),
}

/// The start of a function, up to its first call.
pub(in crate::runtimes) struct Prologue {
    /// Where it has saved its caller's registers, from the end of its frame.
    saved: Vec<(Register, i64)>,
    /// The address by which it has saved them all.
    pub end: u64,
    /// From its stack pointer to its frame pointer, if it has one.
    pub frame_pointer: Option<i64>,
}

impl Prologue {
    pub fn of(code: &[Instruction]) -> Self {
        let (mut height, mut at_frame_pointer) = (8i64, None);
        let (mut saved, mut end) = (Vec::new(), code.first().map_or(0, Instruction::ip));
        for step in code.iter().take_while(|step| !is_call(step)) {
            match (step.mnemonic(), step.op0_register()) {
                (Mnemonic::Push, register) => {
                    height = height.wrapping_add(8);
                    saved.push((register, height.wrapping_neg()));
                    end = step.next_ip();
                }
                (Mnemonic::Sub, Register::RSP) => {
                    height = height.wrapping_add(step.try_immediate(1).unwrap_or(0) as i64);
                }
                (Mnemonic::Mov, Register::RBP) if step.op1_register() == Register::RSP => {
                    at_frame_pointer = Some(height);
                }
                _ => {}
            }
        }
        Self {
            saved,
            end,
            frame_pointer: at_frame_pointer.map(|at| height.wrapping_sub(at)),
        }
    }

    /// From the end of this function's frame to something of its caller's.
    pub fn distance(&self, home: Home) -> Option<i64> {
        match home {
            Home::Stack(offset) => Some(offset),
            Home::Register(register) => Some(self.saved.iter().find(|it| it.0 == register)?.1),
        }
    }

    /// An operand of a `mov`, if a call leaves it alone.
    pub fn home(&self, step: &Instruction, operand: u32) -> Option<Home> {
        use Register::{R12, R13, R14, R15, RBP, RBX, RSP};
        let offset = step.memory_displacement64() as i64;
        match (step.op_kind(operand), step.op_register(operand)) {
            (OpKind::Register, it @ (RBX | RBP | R12 | R13 | R14 | R15)) => {
                Some(Home::Register(it))
            }
            (OpKind::Memory, _) => match (step.memory_base(), step.memory_index()) {
                (RSP, Register::None) => Some(Home::Stack(offset)),
                (RBP, Register::None) => {
                    Some(Home::Stack(self.frame_pointer?.wrapping_add(offset)))
                }
                _ => None,
            },
            _ => None,
        }
    }
}

pub(in crate::runtimes) fn is_call(step: &Instruction) -> bool {
    step.mnemonic() == Mnemonic::Call
}

/// The addresses that direct calls of `function` may return to, in code that lies at `address`.
pub(in crate::runtimes) fn returns_from(
    code: &[u8],
    address: u64,
    function: u64,
) -> impl Iterator<Item = u64> {
    memchr::memchr_iter(0xe8, code).filter_map(move |at| {
        let distance = i32::from_le_bytes(*code[at + 1..].first_chunk()?);
        let next = address.wrapping_add(at as u64 + 5);
        (next.wrapping_add_signed(distance.into()) == function).then_some(next)
    })
}
