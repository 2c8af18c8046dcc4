//! Instructions on x86-64.

pub(in crate::runtimes) use iced_x86::Instruction;
use iced_x86::{Decoder, FlowControl, Mnemonic};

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
