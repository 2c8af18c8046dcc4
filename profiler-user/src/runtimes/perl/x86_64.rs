//! What the interpreter's machine code says on x86-64.

use std::ops::Range;

use iced_x86::{FlowControl, Instruction, Mnemonic, OpKind, Register as X86};
pub(super) use object::elf::R_X86_64_RELATIVE as OWN_ADDRESS;
use profiler_unwind::arch::Register;

/// Whether the code loads the member at this offset of some struct.
pub(super) fn loads_member(code: &[Instruction], member: u64) -> bool {
    code.iter().any(|step| {
        (step.mnemonic(), step.op1_kind()) == (Mnemonic::Mov, OpKind::Memory)
            && step.memory_displacement64() == member
    })
}

/// Where direct calls and jumps lead.
pub(super) fn targets(code: &[Instruction]) -> impl Iterator<Item = u64> {
    let direct = code
        .iter()
        .filter(|it| it.op0_kind() == OpKind::NearBranch64);
    direct.map(Instruction::near_branch_target)
}

/// The parts of a function in which it keeps its first argument in a register that a walk
/// recovers, and that register. `None` if it writes anything else there.
pub(super) fn held_argument(code: &[Instruction]) -> Option<(Vec<Range<u64>>, Register)> {
    let mut opening = code
        .iter()
        .take_while(|step| step.mnemonic() != Mnemonic::Call);
    let copy = opening.position(|step| {
        (step.mnemonic(), step.op1_register()) == (Mnemonic::Mov, X86::RDI)
            && matches!(step.op0_register(), X86::RBX | X86::RBP)
    })?;
    let holder = code[copy].op0_register();
    let (mut parts, mut is_held) = (Vec::<Range<u64>>::new(), true);
    for step in &code[copy + 1..] {
        match parts.last_mut() {
            _ if !is_held => {}
            Some(last) if last.end == step.ip() => last.end = step.next_ip(),
            _ => parts.push(step.ip()..step.next_ip()),
        }
        if step.op0_register().full_register() == holder {
            (step.mnemonic() == Mnemonic::Pop).then_some(())?;
            is_held = false;
        }
        is_held |= step.flow_control() == FlowControl::Return;
    }
    let register = match holder {
        X86::RBX => Register::RBX,
        _ => Register::RBP,
    };
    Some((parts, register))
}
