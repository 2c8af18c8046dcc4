//! What the interpreter's machine code says on arm64.

use std::ops::Range;

pub(super) use object::elf::R_AARCH64_RELATIVE as OWN_ADDRESS;
use profiler_unwind::arch::Register;

use crate::binary::aarch64::Instruction;

/// Whether the code loads the member at this offset of some struct.
pub(super) fn loads_member(code: &[Instruction], member: u64) -> bool {
    (code.iter().filter_map(Instruction::load)).any(|load| load.member(member).is_some())
}

/// Where direct calls and jumps lead.
pub(super) fn targets(code: &[Instruction]) -> impl Iterator<Item = u64> {
    code.iter().filter_map(Instruction::callee)
}

/// A walk recovers no register but the frame pointer, so the loop goes by the thread's interpreter.
pub(super) fn held_argument(_: &[Instruction]) -> Option<(Vec<Range<u64>>, Register)> {
    None
}
