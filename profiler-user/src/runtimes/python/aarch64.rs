//! What versions before 3.13 tell only through their machine code.

use std::ops::Range;

use profiler_unwind::runtime::python::layout::Layout;

use super::linked::Sequel;
use crate::binary::aarch64::{self, Instruction, Op, SP, ZERO};
use crate::binary::source::Source;
use crate::runtimes::{Candidate, machine};

const MAX_STRING_BYTES: u64 = 32;
const MAX_STRINGS: usize = 64;
const MAX_OPENING: usize = 100;
const MAX_YIELD: usize = 60;

/// The short strings whose addresses a function takes.
pub(super) fn strings(binary: &Candidate, function: &Range<u64>) -> impl Iterator<Item = String> {
    let code = machine::decode(binary, function).unwrap_or_default();
    aarch64::taken(&code).take(MAX_STRINGS).filter_map(|it| {
        let offset = binary.elf.offset_of(it.address)?;
        String::from_utf8(binary.file.c_string(offset, MAX_STRING_BYTES)?).ok()
    })
}

/// The register that is loaded from the member at this offset.
fn loaded(step: &Instruction, member: u64) -> Option<u8> {
    step.load()?.member(member)
}

fn stored(step: &Instruction, member: u64) -> Option<u8> {
    step.store()?.member(member)
}

pub(super) fn is_store(step: &Instruction, member: u64) -> bool {
    stored(step, member).is_some_and(|register| register != ZERO)
}

/// How far above the stack pointer a register is stored.
fn spilled(step: &Instruction, register: u8) -> Option<i64> {
    let store = step.store().filter(|it| it.base == SP && it.bytes == 8)?;
    Some(store.places().find(|it| it.0 == register)?.1)
}

/// What follows `code[load]` up to a jump, or until its register is used for something else.
fn while_loaded(
    code: &[Instruction],
    load: usize,
    register: u8,
) -> impl Iterator<Item = &Instruction> {
    (code[load + 1..].iter()).take_while(move |step| step.is_plain() && !step.writes(register))
}

/// The index of the instruction that stores the loop's `_PyCFrame` in the thread state.
fn link(code: &[Instruction], member: u64) -> Option<usize> {
    (code.iter().take(MAX_OPENING)).position(|step| is_store(step, member))
}

/// The end of the straight run of code in which the loop stores its `_PyCFrame` in the thread state.
/// Compilers put the stores that fill that record anywhere in the same run.
pub(super) fn end_of_opening(code: &[Instruction], member: u64) -> Option<u64> {
    let mut rest = code[link(code, member)?..].iter().take(MAX_OPENING);
    rest.find(|step| !step.is_plain()).map(Instruction::ip)
}

/// The instructions that run after the loop has stored its `_PyCFrame` in the thread state and while
/// the one before it is only in a register, and that register's number.
pub(super) fn linking(code: &[Instruction], member: u64) -> Option<(Range<u64>, u8)> {
    let link = link(code, member)?;
    let (load, register) = (0..link)
        .rev()
        .find_map(|at| Some((at, loaded(&code[at], member)?)))?;
    let save = while_loaded(code, load, register).find(|step| spilled(step, register).is_some())?;
    Some((code[link].next_ip()..save.next_ip(), register)).filter(|(range, _)| !range.is_empty())
}

/// The instructions that run after a generator has cleared its frame's `previous` and before that
/// frame's caller is the current one, each with the number of the register that has the caller.
pub(super) fn yielding(code: &[Instruction], layout: &Layout) -> Option<Vec<(Range<u64>, u8)>> {
    let (top, previous) = (layout.threads.top.into(), layout.frame.previous.into());
    let link = link(code, top)?;
    let holder = stored(&code[link], top)?;
    let Op::Add {
        from: SP,
        amount: record,
        ..
    } = code[..link].iter().rfind(|step| step.writes(holder))?.op
    else {
        return None;
    };
    let current = record + i64::from(layout.threads.c_frame_current);
    let window = |load: usize| {
        let register = loaded(&code[load], previous)?;
        let mut run = while_loaded(code, load, register).take(MAX_YIELD);
        let clear = run.find(|step| stored(step, previous) == Some(ZERO))?;
        let save = run.find(|step| spilled(step, register) == Some(current))?;
        Some((clear.next_ip()..save.next_ip(), register))
    };
    Some((0..code.len()).filter_map(window).collect())
}

pub(super) fn sequel(step: &Instruction) -> Sequel {
    match step.op {
        Op::Call(_) | Op::CallBy(_) => Sequel::Call,
        Op::Branch(target) => Sequel::Branch(target),
        Op::Jump(target) => Sequel::Jump(target),
        Op::Return(_) => Sequel::Return,
        Op::JumpBy(_) | Op::Trap => Sequel::Unknown,
        Op::Hint => Sequel::Padding,
        _ if step.writes(SP) => Sequel::Pops,
        _ => Sequel::Next,
    }
}
