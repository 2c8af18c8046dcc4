//! What versions before 3.13 tell only through their machine code.

use std::ops::Range;

use iced_x86::{Code, FlowControl, Instruction, Mnemonic, OpKind, Register};
use profiler_unwind::runtime::python::layout::Layout;

use super::linked::Sequel;
use crate::binary::source::Source;
use crate::runtimes::{Candidate, machine};

const MAX_STRING_BYTES: u64 = 32;
const MAX_STRINGS: usize = 64;
const MAX_OPENING: usize = 100;
const MAX_YIELD: usize = 60;

/// The short strings whose addresses a function takes.
pub(super) fn strings(binary: &Candidate, function: &Range<u64>) -> impl Iterator<Item = String> {
    let code = machine::decode(binary, function).unwrap_or_default();
    let addresses = code.into_iter().filter_map(|step| match step.code() {
        Code::Lea_r64_m if step.is_ip_rel_memory_operand() => Some(step.ip_rel_memory_address()),
        Code::Mov_r32_imm32 | Code::Mov_rm64_imm32 => Some(step.immediate(1)),
        _ => None,
    });
    addresses.take(MAX_STRINGS).filter_map(|address| {
        let offset = binary.elf.offset_of(address)?;
        String::from_utf8(binary.file.c_string(offset, MAX_STRING_BYTES)?).ok()
    })
}

fn dwarf_number(register: Register) -> Option<u8> {
    use Register::{R8, R9, R10, R11, R12, R13, R14, R15, RAX, RBP, RBX, RCX, RDI, RDX, RSI, RSP};
    const BY_NUMBER: [Register; 16] = [
        RAX, RDX, RCX, RBX, RSI, RDI, RBP, RSP, R8, R9, R10, R11, R12, R13, R14, R15,
    ];
    (0..)
        .zip(BY_NUMBER)
        .find_map(|(number, known)| (known == register).then_some(number))
}

fn is_load(step: &Instruction, member: u64) -> bool {
    (step.code(), step.op1_kind()) == (Code::Mov_r64_rm64, OpKind::Memory)
        && step.memory_displacement64() == member
        && step.memory_base() != Register::RSP
}

/// What follows `code[load]` up to a jump, or until its register is used for something else.
fn while_loaded(code: &[Instruction], load: usize) -> impl Iterator<Item = &Instruction> {
    let register = code[load].op0_register();
    code[load + 1..].iter().take_while(move |step| {
        step.flow_control() == FlowControl::Next && step.op0_register().full_register() != register
    })
}

pub(super) fn is_store(step: &Instruction, member: u64) -> bool {
    (step.code(), step.op0_kind()) == (Code::Mov_rm64_r64, OpKind::Memory)
        && step.memory_displacement64() == member
        && step.memory_base() != Register::RSP
}

/// The end of the straight run of code in which the loop stores its `_PyCFrame` in the thread state.
/// Compilers put the stores that fill that record anywhere in the same run.
pub(super) fn end_of_opening(code: &[Instruction], member: u64) -> Option<u64> {
    let opening = code.iter().take(MAX_OPENING);
    let mut rest = opening.skip_while(|step| !is_store(step, member));
    rest.find(|step| step.flow_control() != FlowControl::Next)
        .map(Instruction::ip)
}

/// The instructions that run after the loop has stored its `_PyCFrame` in the thread state and while
/// the one before it is only in a register, and that register's DWARF number.
pub(super) fn linking(code: &[Instruction], member: u64) -> Option<(Range<u64>, u8)> {
    let link = (code.iter().take(MAX_OPENING)).position(|step| is_store(step, member))?;
    let load = code[..link]
        .iter()
        .rposition(|step| is_load(step, member))?;
    let register = code[load].op0_register();
    let save = while_loaded(code, load).find(|step| {
        (step.code(), step.op0_kind()) == (Code::Mov_rm64_r64, OpKind::Memory)
            && step.op1_register() == register
    })?;
    Some((
        code[link].next_ip()..save.next_ip(),
        dwarf_number(register)?,
    ))
    .filter(|(range, _)| !range.is_empty())
}

/// The instructions that run after a generator has cleared its frame's `previous` and before that
/// frame's caller is the current one, each with the DWARF number of the register that has the caller.
pub(super) fn yielding(code: &[Instruction], layout: &Layout) -> Option<Vec<(Range<u64>, u8)>> {
    let (threads, previous) = (&layout.threads, layout.frame.previous.into());
    let link =
        (code.iter().take(MAX_OPENING)).position(|step| is_store(step, threads.top.into()))?;
    let record = code[..link]
        .iter()
        .rfind(|step| step.op0_register() == code[link].op1_register())?;
    ((record.code(), record.memory_base()) == (Code::Lea_r64_m, Register::RSP)).then_some(())?;
    let current = record
        .memory_displacement64()
        .checked_add(threads.c_frame_current.into())?;
    let window = |load: usize| {
        let (register, mut run) = (
            code[load].op0_register(),
            while_loaded(code, load).take(MAX_YIELD),
        );
        let clear = run.find(|step| {
            (step.code(), step.op0_kind()) == (Code::Mov_rm64_imm32, OpKind::Memory)
                && (step.memory_displacement64(), step.immediate(1)) == (previous, 0)
        })?;
        let save = run.find(|step| {
            (step.code(), step.op1_register()) == (Code::Mov_rm64_r64, register)
                && (step.memory_base(), step.memory_displacement64()) == (Register::RSP, current)
        })?;
        Some((clear.next_ip()..save.next_ip(), dwarf_number(register)?))
    };
    let loads = (0..code.len()).filter(|&index| is_load(&code[index], previous));
    Some(loads.filter_map(window).collect())
}

pub(super) fn sequel(step: &Instruction) -> Sequel {
    match step.flow_control() {
        FlowControl::Next if step.mnemonic() == Mnemonic::Nop => Sequel::Padding,
        FlowControl::Next if step.mnemonic() == Mnemonic::Pop => Sequel::Pops,
        FlowControl::Next => Sequel::Next,
        FlowControl::Call | FlowControl::IndirectCall => Sequel::Call,
        FlowControl::ConditionalBranch => Sequel::Branch(step.near_branch_target()),
        FlowControl::UnconditionalBranch => Sequel::Jump(step.near_branch_target()),
        FlowControl::Return => Sequel::Return,
        _ => Sequel::Unknown,
    }
}
