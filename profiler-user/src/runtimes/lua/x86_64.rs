//! What the machine code of Lua's core says on x86-64.

use iced_x86::{
    Code, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register,
};

/// Where a function keeps a value while it makes a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Home {
    /// This far above its stack pointer.
    Stack(i64),
    Register(Register),
}

/// The start of a function, up to its first call.
pub(super) struct Prologue {
    /// Where it has saved its caller's registers, from the end of its frame.
    saved: Vec<(Register, i64)>,
    /// The address by which it has saved them all.
    pub end: u64,
    /// From its stack pointer to its frame pointer, if it has one.
    frame_pointer: Option<i64>,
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
    fn home(&self, step: &Instruction, operand: u32) -> Option<Home> {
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

fn is_call(step: &Instruction) -> bool {
    step.mnemonic() == Mnemonic::Call
}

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

/// The addresses that direct calls of `function` may return to, in code that lies at `address`.
pub(super) fn returns_from(code: &[u8], address: u64, function: u64) -> impl Iterator<Item = u64> {
    memchr::memchr_iter(0xe8, code).filter_map(move |at| {
        let distance = i32::from_le_bytes(*code[at + 1..].first_chunk()?);
        let next = address.wrapping_add(at as u64 + 5);
        (next.wrapping_add_signed(distance.into()) == function).then_some(next)
    })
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
