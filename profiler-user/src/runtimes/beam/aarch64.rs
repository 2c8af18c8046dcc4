//! What the machine's own code, and the code that it generates, say on arm64.

use super::frames::Step;
use crate::binary::aarch64::{self, BYTES, FP, Instruction, Op};
use crate::runtimes::machine::{Home, Prologue};

/// The releases whose code the step knows.
pub(super) const RELEASES: std::ops::RangeInclusive<u32> = 25..=27;
/// A `Process` has no frame pointer here.
pub(super) const FRAME_POINTER_BYTES: u16 = 0;
/// The register that has a process's stack pointer.
const STACK: u8 = 20;

pub(super) fn uses_member(code: &[Instruction], offset: u16) -> Option<()> {
    let moves = |step: &Instruction| match step.op {
        Op::Add { amount, .. } => Some(amount),
        _ => step.load()?.moves,
    };
    (code.iter().any(|step| moves(step) == Some(offset.into()))).then_some(())
}

pub(super) fn callee(step: &Instruction) -> Option<u64> {
    step.callee().filter(|_| step.is_call())
}

/// The first variable whose address is taken, apart from the `known` one.
pub(super) fn other_variable(code: &[Instruction], known: u64) -> Option<u64> {
    (aarch64::taken(code).map(|it| it.address)).find(|&address| address != known)
}

/// From the stack pointer of a function to its frame pointer, if it keeps one.
pub(super) fn frame_pointer(code: &[Instruction]) -> Option<i64> {
    match Prologue::of(code).slot(FP, 0)? {
        Home::Stack(distance) => Some(distance),
        Home::Register(_) => None,
    }
}

/// The offsets in generated code at which a frame may be made.
pub(super) fn allocations(code: &[u8]) -> impl Iterator<Item = usize> {
    let grows = |&at: &usize| step(&code[at..], 0).is_some_and(|it| it.growth > 0);
    (0..code.len()).step_by(BYTES as usize).filter(grows)
}

/// The first instruction of some code, which lies at the offset `at`.
pub(super) fn step(code: &[u8], at: u64) -> Option<Step> {
    let step = Instruction::decode(code.first_chunk()?, at);
    let end = step.next_ip();
    Some(Step {
        end,
        growth: match step.op {
            Op::Add {
                to: STACK,
                from: STACK,
                amount,
            } => -amount,
            _ => 0,
        },
        onwards: match step.op {
            Op::Branch(target) => [Some(end), Some(target)],
            Op::Jump(target) => [Some(target), None],
            _ => [(!step.is_last()).then_some(end), None],
        },
    })
}
