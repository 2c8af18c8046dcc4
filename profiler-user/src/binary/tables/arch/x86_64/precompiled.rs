//! Rows for one function of .NET's precompiled code, by the rules that the step has for its JIT.

use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic};
use profiler_unwind::arch::{Cfa, Register, Rule};
use profiler_unwind::runtime::dotnet::arch::{Record, epilogue};

use crate::binary::tables::{CompileError, Rows};

/// Gives each instruction the rule that `rule_of` has for it. The code lies at `start`.
fn sweep(
    code: &[u8],
    start: u64,
    rows: &mut Rows,
    mut rule_of: impl FnMut(&Instruction) -> Rule,
) -> Result<(), CompileError> {
    let mut decoder = Decoder::new(64, code, DecoderOptions::NONE);
    let (mut op, mut since, mut rule) = (Instruction::default(), start, Rule::NO_ROW);
    while decoder.can_decode() {
        decoder.decode_out(&mut op);
        let next = rule_of(&op);
        if next != rule {
            rows.push(since..start + op.ip(), rule)?;
            (since, rule) = (start + op.ip(), next);
        }
    }
    rows.push(since..start + code.len() as u64, rule)
}

pub(crate) fn precompiled_rows(
    code: &[u8],
    start: u64,
    record: &Record,
    rows: &mut Rows,
) -> Result<(), CompileError> {
    let body = record.rule_at(u32::MAX);
    sweep(code, start, rows, |op| {
        let (offset, rest) = (op.ip32(), &code[op.ip() as usize..]);
        if offset < record.prologue_bytes() {
            return record.rule_at(offset);
        } else if !matches!(op.mnemonic(), Mnemonic::Pop | Mnemonic::Ret | Mnemonic::Jmp) {
            return body;
        }
        let (mut next, count) = ([0u64; 2], rest.len().min(16));
        bytemuck::bytes_of_mut(&mut next)[..count].copy_from_slice(&rest[..count]);
        epilogue(next, offset, code.len() as u32).unwrap_or(body)
    })
}

/// Each thunk pushes what its helper needs, and jumps there.
pub(crate) fn thunk_rows(code: &[u8], start: u64, rows: &mut Rows) -> Result<(), CompileError> {
    let mut height = 8;
    sweep(code, start, rows, |op| {
        let offset = height;
        height = match op.mnemonic() {
            Mnemonic::Jmp => 8,
            Mnemonic::Push => offset + 8,
            _ => offset,
        };
        let base = Register::RSP;
        Rule::plain(Cfa::Offset { base, offset })
    })
}
