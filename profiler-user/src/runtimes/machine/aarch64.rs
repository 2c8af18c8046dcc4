//! Instructions on arm64.

use super::Flow;
use crate::binary::aarch64::{self, BYTES, FP, Height, Op, SP};
pub(in crate::runtimes) use crate::binary::aarch64::{Instruction, decode};

/// The offset of each instruction's end, and where it leads.
pub(in crate::runtimes) fn flow(code: &[u8]) -> Vec<(u32, Flow)> {
    let offset = |target: u64| u32::try_from(target).unwrap_or(u32::MAX);
    let all = decode(code, 0).into_iter().map(|step| {
        let flow = match step.op {
            Op::Branch(target) => Flow::Branch(offset(target)),
            Op::Jump(target) => Flow::Jump(offset(target)),
            _ if step.is_call() => Flow::Call,
            _ if step.is_last() => Flow::End,
            _ => Flow::Next,
        };
        (offset(step.next_ip()), flow)
    });
    all.collect()
}

/// Where a conditional jump leads.
pub(super) fn branch_target(step: &Instruction) -> Option<u64> {
    match step.op {
        Op::Branch(target) => Some(target),
        _ => None,
    }
}

/// The first address that a short function names, or else its first constant.
pub(in crate::runtimes) fn first_operand(function: &[Instruction]) -> Option<u64> {
    let end = function.iter().take_while(|step| !step.is_last()).count();
    let constant = function[..end].iter().find_map(|step| match step.op {
        Op::Constant { value, .. } => Some(value),
        _ => None,
    });
    (aarch64::uses(&function[..end]).first().map(|it| it.address)).or(constant)
}

/// Where a function keeps a value while it makes a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::runtimes) enum Home {
    /// This far above its stack pointer.
    Stack(i64),
    Register(u8),
}

/// Whether a callee has to give this register back as it was.
pub(in crate::runtimes) fn is_kept(register: u8) -> bool {
    (19..FP).contains(&register)
}

/// The start of a function, up to its first call or jump.
pub(in crate::runtimes) struct Prologue {
    /// Where it has saved its caller's registers, from the end of its frame.
    saved: Vec<(u8, i64)>,
    /// The address by which it has saved them all.
    pub end: u64,
    pub height: Height,
}

impl Prologue {
    pub fn of(code: &[Instruction]) -> Self {
        let (mut height, mut saved) = (Height::ENTRY, Vec::<(u8, i64)>::new());
        let (mut end, mut changed) = (code.first().map_or(0, Instruction::ip), 0u64);
        for step in code
            .iter()
            .take_while(|step| !step.is_call() && !step.is_last())
        {
            if let Some(store) = step.store().filter(|it| it.bytes == 8)
                && let Some(base) = height.of(store.base)
            {
                let is_callers = |it: &(u8, i64)| is_kept(it.0) && changed >> it.0 & 1 == 0;
                for (register, offset) in store.places().filter(is_callers) {
                    saved.push((register, offset.wrapping_sub(base)));
                    end = step.next_ip();
                }
            }
            changed |= (0..FP).fold(0, |all, it| all | u64::from(step.writes(it)) << it);
            height = height.after(step);
        }
        Self { saved, end, height }
    }

    /// From the end of this function's frame to something of its caller's.
    pub fn distance(&self, home: Home) -> Option<i64> {
        match home {
            Home::Stack(offset) => Some(offset),
            Home::Register(register) => Some(self.saved.iter().find(|it| it.0 == register)?.1),
        }
    }

    /// The place at an offset from a register, if that is in this function's frame.
    pub fn slot(&self, base: u8, offset: i64) -> Option<Home> {
        [SP, FP].contains(&base).then_some(())?;
        let above = self.height.of(SP)?.wrapping_sub(self.height.of(base)?);
        Some(Home::Stack(above.wrapping_add(offset)))
    }
}

pub(in crate::runtimes) fn is_call(step: &Instruction) -> bool {
    step.is_call()
}

/// The addresses that direct calls of `function` may return to, in code that lies at `address`.
pub(in crate::runtimes) fn returns_from(
    code: &[u8],
    address: u64,
    function: u64,
) -> impl Iterator<Item = u64> {
    let all = (0..)
        .map(move |index: u64| address.wrapping_add(index * BYTES))
        .zip(code.as_chunks().0);
    // Decoding each would take long. These are the top bits of `bl`.
    let calls = all.filter(|(_, bytes): &(u64, &[u8; 4])| bytes[3] >> 2 == 0b10_0101);
    (calls.map(|(address, bytes)| Instruction::decode(bytes, address)))
        .filter(move |step| step.op == Op::Call(function))
        .map(|step| step.next_ip())
}
