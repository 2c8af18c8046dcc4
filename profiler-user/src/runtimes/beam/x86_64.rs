//! What the machine's own code, and the code that it generates, say on x86-64.

use std::ops::Range;

use iced_x86::{Decoder, FlowControl, Instruction, Mnemonic, Register};
use rustc_hash::FxHashSet;

/// `sub rsp, N`, in both widths.
const ALLOCATIONS: [[u8; 3]; 2] = [[0x48, 0x83, 0xec], [0x48, 0x81, 0xec]];

pub(super) fn uses_member(code: &[Instruction], offset: u16) -> Option<()> {
    let is_use = |step: &Instruction| {
        step.mnemonic() == Mnemonic::Lea && step.memory_displacement64() == u64::from(offset)
    };
    code.iter().any(is_use).then_some(())
}

pub(super) fn first_callee(code: &[Instruction]) -> Option<u64> {
    (code.iter().find(|step| step.is_call_near())).map(Instruction::near_branch_target)
}

/// The first variable whose address is taken, apart from the `known` one.
pub(super) fn other_variable(code: &[Instruction], known: u64) -> Option<u64> {
    (code.iter())
        .filter(|step| step.mnemonic() == Mnemonic::Lea && step.is_ip_rel_memory_operand())
        .map(Instruction::ip_rel_memory_address)
        .find(|&address| address != known)
}

pub(super) fn calls_of(code: &[Instruction], callees: [u64; 2]) -> Vec<Range<u64>> {
    (code.iter())
        .filter(|step| step.is_call_near() && callees.contains(&step.near_branch_target()))
        .map(|step| step.ip()..step.next_ip())
        .collect()
}

/// The size of a function's frame at an offset in its code. A path makes at most one frame, so the
/// search starts where frames are made, and needs no tables of jumps.
pub(super) fn frame_slots(code: &[u8], offset: u64) -> u64 {
    let starts = ALLOCATIONS
        .iter()
        .flat_map(|it| memchr::memmem::find_iter(code, it));
    let mut pending = Vec::from_iter(starts.map(|start| (start as u64, 0i64)));
    let mut seen = FxHashSet::default();
    while let Some((at, height)) = pending.pop() {
        let Some(rest) = code.get(at as usize..).filter(|_| seen.insert(at)) else {
            continue;
        };
        let step = Decoder::with_ip(64, rest, at, 0).decode();
        if (at..step.next_ip()).contains(&offset) {
            return height as u64 / 8;
        }
        let size = step.try_immediate(1).unwrap_or(0) as i64;
        let height = height.wrapping_add(match (step.mnemonic(), step.op0_register()) {
            (Mnemonic::Sub, Register::RSP) => size,
            (Mnemonic::Add, Register::RSP) => size.wrapping_neg(),
            (Mnemonic::Lea, Register::RSP) if step.memory_base() == Register::RSP => {
                (step.memory_displacement64() as i64).wrapping_neg()
            }
            _ => 0,
        });
        let (next, target) = (step.next_ip(), step.near_branch_target());
        let onwards = match step.flow_control() {
            _ if height <= 0 => [None, None],
            FlowControl::Next | FlowControl::Call | FlowControl::IndirectCall => [Some(next), None],
            FlowControl::ConditionalBranch => [Some(next), Some(target)],
            FlowControl::UnconditionalBranch => [Some(target), None],
            _ => [None, None],
        };
        pending.extend(onwards.into_iter().flatten().map(|at| (at, height)));
    }
    0
}
