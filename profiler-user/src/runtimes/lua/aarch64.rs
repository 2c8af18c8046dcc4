//! What the machine code of Lua's core says on arm64.

use crate::binary::aarch64::{self, FP, Instruction, Op, Opcode};
use crate::runtimes::machine::{Home, Prologue, is_call, is_kept};

/// Where a function keeps the first argument of `code[call]`. If the instructions just before that
/// do not load it, it is the function's own first argument, as all of Lua's core passes its state on.
pub(super) fn first_argument(code: &[Instruction], call: usize) -> Option<Home> {
    let (prologue, mut wanted) = (Prologue::of(code), 0);
    let before = code[..call].iter().enumerate().rev();
    for (at, step) in before.take_while(|(_, step)| !step.is_last() && !is_call(step)) {
        match step.op {
            _ if !step.writes(wanted) => {}
            Op::Add {
                from, amount: 0, ..
            } if is_kept(from) => {
                let is_changed = code[at..call].iter().any(|step| step.writes(from));
                return (!is_changed).then_some(Home::Register(from));
            }
            Op::Add {
                from, amount: 0, ..
            } => wanted = from,
            Op::Load(load) if load.bytes == 8 => {
                return prologue.slot(load.base, load.places().find(|it| it.0 == wanted)?.1);
            }
            _ => return None,
        }
    }
    let mut opening = code.iter().take_while(|step| !step.writes(0));
    opening.find_map(|step| match step.op {
        Op::Add {
            to,
            from: 0,
            amount: 0,
        } => is_kept(to).then_some(Home::Register(to)),
        Op::Store(store) => prologue.slot(store.base, store.places().find(|it| it.0 == 0)?.1),
        _ => None,
    })
}

/// Where a direct call or jump leads.
pub(super) fn target(step: &Instruction) -> Option<u64> {
    step.callee()
}

/// The functions that are called with a constant address as their second argument, each with that.
pub(super) fn calls_with_address(code: &[Instruction]) -> impl Iterator<Item = (u64, u64)> {
    aarch64::taken(code)
        .filter(|it| it.register == 1)
        .filter_map(|given| {
            let call = code[given.index + 1..].iter().find(|step| step.writes(1))?;
            Some((call.callee()?, given.address))
        })
}

/// The first call through a pointer.
pub(super) fn computed_call(code: &[Instruction]) -> Option<usize> {
    (code.iter()).position(|step| matches!(step.op, Op::CallBy(_)))
}

/// Whether a function cuts out opcodes of six or seven bits, and jumps by a table.
pub(super) fn dispatches(code: &[Instruction]) -> bool {
    let cuts = |step: &Instruction| {
        step.opcode() == Opcode::AND && matches!(step.constant(2), Some(63 | 127))
    };
    code.iter().any(cuts) && code.iter().any(|step| matches!(step.op, Op::JumpBy(_)))
}

/// The number of the register that a function stores most often in a member at this offset, of
/// those that its callees keep.
pub(super) fn most_stored(code: &[Instruction], member: u8) -> Option<u8> {
    let stored = Vec::from_iter(
        code.iter()
            .filter_map(|step| step.store()?.member(member.into())),
    );
    let count = |register| stored.iter().filter(|&&it| it == register).count();
    (0..FP).find(|&register| is_kept(register) && count(register) * 2 > stored.len())
}
