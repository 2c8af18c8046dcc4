//! What the machine code of Lua's core says on x86-64.

use iced_x86::{
    Code, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register,
};

use crate::runtimes::machine::{Home, Prologue, is_call};

fn is_move(step: &Instruction) -> bool {
    matches!(step.code(), Code::Mov_r64_rm64 | Code::Mov_rm64_r64)
}

fn writes(step: &Instruction, register: Register) -> bool {
    let mut factory = InstructionInfoFactory::new();
    factory.info(step).used_registers().iter().any(|used| {
        used.register().full_register() == register
            && !matches!(used.access(), OpAccess::Read | OpAccess::CondRead)
    })
}

/// Where a function keeps the first argument of `code[call]`. If the instructions just before that
/// do not load it, it is the function's own first argument, as all of Lua's core passes its state on.
pub(super) fn first_argument(code: &[Instruction], call: usize) -> Option<Home> {
    let (prologue, mut wanted) = (Prologue::of(code), Register::RDI);
    let goes_on = |step: &&Instruction| {
        matches!(
            step.flow_control(),
            FlowControl::Next | FlowControl::ConditionalBranch
        )
    };
    for (at, step) in code[..call]
        .iter()
        .enumerate()
        .rev()
        .take_while(|it| goes_on(&it.1))
    {
        if !writes(step, wanted) {
            continue;
        }
        is_move(step).then_some(())?;
        match prologue.home(step, 1) {
            Some(Home::Register(it)) if code[at..call].iter().any(|step| writes(step, it)) => {
                return None;
            }
            Some(home) => return Some(home),
            None if step.op1_kind() == OpKind::Register => wanted = step.op1_register(),
            None => return None,
        }
    }
    (code.iter())
        .take_while(|step| !is_call(step) && !writes(step, Register::RDI))
        .filter(|step| is_move(step) && step.op1_register() == Register::RDI)
        .find_map(|step| prologue.home(step, 0))
}

/// Where a direct call or jump leads.
pub(super) fn target(step: &Instruction) -> Option<u64> {
    (step.op0_kind() == OpKind::NearBranch64).then(|| step.near_branch_target())
}

/// The functions that are called with a constant address as their second argument, each with that.
pub(super) fn calls_with_address(code: &[Instruction]) -> impl Iterator<Item = (u64, u64)> {
    code.split_inclusive(is_call).filter_map(|run| {
        let (call, before) = run.split_last()?;
        let load = before.iter().rfind(|step| writes(step, Register::RSI))?;
        let address = match load.code() {
            Code::Lea_r64_m if load.is_ip_rel_memory_operand() => load.ip_rel_memory_address(),
            Code::Mov_r32_imm32 | Code::Mov_rm64_imm32 => load.immediate(1),
            _ => return None,
        };
        Some((target(call)?, address))
    })
}

/// The first call through a pointer that is not an import.
pub(super) fn computed_call(code: &[Instruction]) -> Option<usize> {
    (code.iter()).position(|step| step.is_call_near_indirect() && !step.is_ip_rel_memory_operand())
}

/// Whether a function cuts out opcodes of six or seven bits, and jumps by a table.
pub(super) fn dispatches(code: &[Instruction]) -> bool {
    let cuts = |step: &Instruction| {
        step.mnemonic() == Mnemonic::And && matches!(step.try_immediate(1), Ok(63 | 127))
    };
    code.iter().any(cuts) && code.iter().any(Instruction::is_jmp_near_indirect)
}

/// The DWARF number of the register that a function stores most often in a member at this offset,
/// of those that its callees keep.
pub(super) fn most_stored(code: &[Instruction], member: u8) -> Option<u8> {
    use Register::{R12, R13, R14, R15, RBP, RBX, RSP};
    let stores = Vec::from_iter(code.iter().filter(|step| {
        (step.code(), step.op0_kind()) == (Code::Mov_rm64_r64, OpKind::Memory)
            && step.memory_base() != RSP
            && step.memory_displacement64() == u64::from(member)
    }));
    let kept = [
        (RBX, 3),
        (RBP, 6),
        (R12, 12),
        (R13, 13),
        (R14, 14),
        (R15, 15),
    ];
    let count = |register| {
        stores
            .iter()
            .filter(|it| it.op1_register() == register)
            .count()
    };
    let most = kept.into_iter().find(|it| count(it.0) * 2 > stores.len());
    most.map(|(_, number)| number)
}
