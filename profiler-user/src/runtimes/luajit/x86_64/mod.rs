//! What the VM's machine code says of its build.

mod flow;

use iced_x86::{Code as Op, Decoder, Instruction, OpKind, Register};

use super::Code;

/// `shr eax, 16; jmp [r14 + rbp * 8]`, which ends each bytecode where pointers have 64 bits.
const NEXT_BYTECODE: [u8; 7] = [0xc1, 0xe8, 0x10, 0x41, 0xff, 0x24, 0xee];

pub(super) fn is_vm(bytes: &[u8]) -> bool {
    memchr::memmem::find_iter(bytes, &NEXT_BYTECODE).count() > 50
}

/// Follows any bytes as if they had passed the checks.
pub(super) fn fuzz(bytes: &[u8]) {
    let _ = read(bytes);
    if let Some((marks, _)) = flow::marks(&Vec::from_iter(Decoder::new(64, bytes, 0))) {
        let marked = marks.iter().map(|&(length, _)| length as usize);
        assert_eq!(marked.sum::<usize>(), bytes.len());
    }
}

/// The displacement of an operand `[base + displacement]`.
fn at(step: &Instruction, base: Register) -> Option<i32> {
    let has_memory = step.op_kinds().any(|kind| kind == OpKind::Memory);
    (has_memory && step.memory_base() == base && step.memory_index() == Register::None)
        .then_some(step.memory_displacement64() as i32)
}

/// The displacement in `mov to, [base + displacement]`.
fn load(step: &Instruction, to: Register, base: Register) -> Option<i32> {
    let is_load = matches!(step.code(), Op::Mov_r64_rm64 | Op::Mov_r32_rm32);
    at(step, base).filter(|_| is_load && step.op0_register() == to)
}

fn immediate(step: &Instruction, op: Op, register: Register) -> Option<i32> {
    (step.code() == op && step.op0_register() == register).then(|| step.immediate(1) as i32)
}

/// An error ends the sentence "it is LuaJIT 2.1, ...".
pub(super) fn read(bytes: &[u8]) -> Result<Code, String> {
    use Register::{EBP, ESI, R11, R14, R15, RAX, RBP, RCX, RSP};

    let code = Vec::from_iter(Decoder::new(64, bytes, 0));
    let find = |what: &str, test: &dyn Fn(&[Instruction]) -> Option<i32>| {
        code.windows(3)
            .find_map(test)
            .ok_or_else(|| Code::unknown(what))
    };
    let expect = |what: &str, test: &dyn Fn(&Instruction) -> bool| {
        find(what, &|steps| test(&steps[0]).then_some(0))
    };
    let store = |step: &Instruction, op, value| {
        at(step, R14).filter(|_| step.code() == op && step.immediate(1) as i32 == value)
    };

    // JLOOP goes from the array of traces to one's code.
    let traces = find("record of a trace", &|steps| {
        load(&steps[0], RCX, R14).filter(|_| load(&steps[2], RAX, RAX) == Some(88))
    })?;
    // Snapshots got their places in the code with the change that lets a trace throw an error.
    (expect("", &|step| {
        step.code() == Op::Neg_rm32 && step.op0_register() == ESI
    }))
    .map_err(|_| Code::TOO_OLD)?;
    expect("record of a trace", &|step| at(step, R11) == Some(106))?;
    expect("prototype", &|step| load(step, R15, R15) == Some(-72))?;
    expect("coroutine", &|step| load(step, RCX, RBP) == Some(80))?;
    expect("C frame", &|step| load(step, RBP, RSP) == Some(16))?;
    // The way back from a trace tells the first instructions of functions from the others.
    find("bytecode", &|steps| {
        let bound = |step| immediate(step, Op::Cmp_rm32_imm8, EBP);
        ((bound(&steps[0]), bound(&steps[2])) == (Some(89), Some(97))).then_some(0)
    })?;

    let (marks, callback) = flow::marks(&code).ok_or_else(|| Code::unknown("C frame"))?;
    Ok(Code {
        marks,
        callback,
        traces,
        dispatch: find("state", &|steps| {
            immediate(&steps[0], Op::Add_rm64_imm32, R14)
        })?,
        state: find("state", &|steps| store(&steps[0], Op::Mov_rm32_imm32, -1))?,
        trace_base: find("state", &|steps| store(&steps[0], Op::Mov_rm64_imm32, 0))?,
        // The coroutine is made the current one, and then the state is set.
        current: find("state", &|steps| {
            store(&steps[1], Op::Mov_rm32_imm32, -1)?;
            at(&steps[0], R14).filter(|_| steps[0].op1_register() == RBP)
        })?,
    })
}
