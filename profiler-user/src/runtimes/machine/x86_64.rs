//! Instructions on x86-64.

pub(in crate::runtimes) use iced_x86::Instruction;
use iced_x86::{Decoder, FlowControl, Mnemonic};

pub(super) fn decode(code: &[u8], address: u64) -> Vec<Instruction> {
    Decoder::with_ip(64, code, address, 0).into_iter().collect()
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
