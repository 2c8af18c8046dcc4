//! What the VM's machine code says of its build.

mod flow;

use super::Code;
use crate::binary::aarch64::{Access, Instruction, Op, Opcode, SP, decode};

/// The VM's registers.
const BASE: u8 = 19;
const PC: u8 = 21;
const GLOBALS: u8 = 22;
const COROUTINE: u8 = 23;

/// `add x9, x22, w16, uxtb #3`, which each bytecode ends with.
const NEXT_BYTECODE: [u8; 4] = 0x8b30_0ec9_u32.to_le_bytes();

pub(super) fn is_vm(bytes: &[u8]) -> bool {
    memchr::memmem::find_iter(bytes, &NEXT_BYTECODE).count() > 50
}

/// Follows any bytes as if they had passed the checks.
pub(super) fn fuzz(bytes: &[u8]) {
    let _ = read(bytes);
    if let Some((marks, _)) = flow::marks(&decode(bytes, 0)) {
        let marked = marks.iter().map(|&(length, _)| length as usize);
        assert_eq!(marked.sum::<usize>(), bytes.len() / 4 * 4);
    }
}

/// The offset from `base` that goes with a register.
fn offset(access: Option<Access>, register: u8, base: u8) -> Option<i32> {
    let mut places = access.filter(|it| it.base == base)?.places();
    Some(places.find(|it| it.0 == register)?.1 as i32)
}

fn load(step: &Instruction, to: u8, base: u8) -> Option<i32> {
    offset(step.load(), to, base)
}

fn store(step: &Instruction, from: u8, base: u8) -> Option<i32> {
    offset(step.store(), from, base)
}

/// An error ends the sentence "it is LuaJIT 2.1, ...".
pub(super) fn read(bytes: &[u8]) -> Result<Code, String> {
    let code = decode(bytes, 0);
    let expect = |what, test: &dyn Fn(&Instruction) -> bool| {
        code.iter()
            .any(test)
            .then_some(())
            .ok_or_else(|| Code::unknown(what))
    };
    let loads = |offset: i64, bytes: u8| {
        move |step: &Instruction| {
            step.load()
                .is_some_and(|it| (it.offset, it.bytes) == (Some(offset), bytes))
        }
    };

    // JLOOP goes from the array of traces to one's code, and makes room for its spills.
    let room = Op::Add {
        to: SP,
        from: SP,
        amount: -16,
    };
    let end = code.iter().position(|step| step.op == room);
    let bytecode = code[..end.unwrap_or(0)]
        .rsplit(Instruction::is_last)
        .next()
        .unwrap_or_default();
    let in_globals = |find: &dyn Fn(&Instruction) -> Option<i32>| {
        let found = bytecode
            .iter()
            .find_map(find)
            .filter(|_| bytecode.iter().any(loads(88, 8)));
        found.ok_or_else(|| Code::unknown("record of a trace"))
    };
    let traces = in_globals(&|step| load(step, 0, GLOBALS))?;
    // `neg w1, w0`. Snapshots got their places in the code with the change that lets a trace throw.
    if !bytes.as_chunks().0.contains(&0x4b00_03e1_u32.to_le_bytes()) {
        return Err(Code::TOO_OLD.into());
    }
    expect("record of a trace", &loads(106, 2))?;
    expect("prototype", &|step| load(step, 20, PC) == Some(-76))?;
    expect("C frame", &|step| load(step, COROUTINE, SP) == Some(16))?;
    expect("C frame", &|step| store(step, PC, SP) == Some(8))?;
    // The way back from a trace tells the first instructions of functions from the others.
    for bound in [89, 97] {
        expect("bytecode", &|step| {
            (step.opcode(), step.register(1), step.constant(2))
                == (Opcode::SUBS, Some(17), Some(bound))
        })?;
    }

    let (marks, callback) = flow::marks(&code).ok_or_else(|| Code::unknown("C frame"))?;
    // A new C frame is linked to its coroutine, which is then made the current one.
    let current = code.windows(2).find_map(|steps| {
        steps[0]
            .store()
            .filter(|it| (it.base, it.offset) == (COROUTINE, Some(80)))?;
        store(&steps[1], COROUTINE, GLOBALS)
    });
    Ok(Code {
        marks,
        callback,
        traces,
        dispatch: 0,
        state: in_globals(&|step| {
            let store = step
                .store()
                .filter(|it| (it.base, it.bytes) == (GLOBALS, 4));
            Some(store?.offset? as i32)
        })?,
        trace_base: in_globals(&|step| store(step, BASE, GLOBALS))?,
        current: current.ok_or_else(|| Code::unknown("coroutine"))?,
    })
}
