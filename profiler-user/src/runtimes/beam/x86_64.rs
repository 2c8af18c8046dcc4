//! What the machine's own code, and the code that it generates, say on x86-64.

use iced_x86::{Decoder, FlowControl, Instruction, Mnemonic, Register};

use super::frames::Step;
use crate::runtimes::machine::Prologue;

/// The releases whose code the step knows.
pub(super) const RELEASES: std::ops::RangeInclusive<u32> = 25..=29;
/// `Process.frame_pointer`, which follows the top of the stack.
pub(super) const FRAME_POINTER_BYTES: u16 = 8;
/// `sub rsp, N`, in both widths.
const ALLOCATIONS: [[u8; 3]; 2] = [[0x48, 0x83, 0xec], [0x48, 0x81, 0xec]];

pub(super) fn uses_member(code: &[Instruction], offset: u16) -> Option<()> {
    let is_use = |step: &Instruction| {
        step.mnemonic() == Mnemonic::Lea && step.memory_displacement64() == u64::from(offset)
    };
    code.iter().any(is_use).then_some(())
}

pub(super) fn callee(step: &Instruction) -> Option<u64> {
    step.is_call_near().then(|| step.near_branch_target())
}

/// The first variable whose address is taken, apart from the `known` one.
pub(super) fn other_variable(code: &[Instruction], known: u64) -> Option<u64> {
    (code.iter())
        .filter(|step| step.mnemonic() == Mnemonic::Lea && step.is_ip_rel_memory_operand())
        .map(Instruction::ip_rel_memory_address)
        .find(|&address| address != known)
}

/// From the stack pointer of a function to its frame pointer, if it keeps one.
pub(super) fn frame_pointer(code: &[Instruction]) -> Option<i64> {
    Prologue::of(code).frame_pointer
}

/// The offsets in generated code at which a frame may be made.
pub(super) fn allocations(code: &[u8]) -> impl Iterator<Item = usize> {
    (ALLOCATIONS.iter()).flat_map(|it| memchr::memmem::find_iter(code, it))
}

/// The first instruction of some code, which lies at the offset `at`.
pub(super) fn step(code: &[u8], at: u64) -> Option<Step> {
    let step = Decoder::with_ip(64, code, at, 0).decode();
    let size = step.try_immediate(1).unwrap_or(0) as i64;
    let (end, target) = (step.next_ip(), step.near_branch_target());
    Some(Step {
        end,
        growth: match (step.mnemonic(), step.op0_register()) {
            (Mnemonic::Sub, Register::RSP) => size,
            (Mnemonic::Add, Register::RSP) => size.wrapping_neg(),
            (Mnemonic::Lea, Register::RSP) if step.memory_base() == Register::RSP => {
                (step.memory_displacement64() as i64).wrapping_neg()
            }
            _ => 0,
        },
        onwards: match step.flow_control() {
            FlowControl::Next | FlowControl::Call | FlowControl::IndirectCall => [Some(end), None],
            FlowControl::ConditionalBranch => [Some(end), Some(target)],
            FlowControl::UnconditionalBranch => [Some(target), None],
            _ => [None, None],
        },
    })
}
