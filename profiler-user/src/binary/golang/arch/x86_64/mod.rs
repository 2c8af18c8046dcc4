//! Unwind rules for Go code on x86-64.
//!
//! The table gives the size of the frame at every instruction, which is all that compiled code
//! needs. The runtime's assembly also moves between stacks, in three ways:
//!
//! - `systemstack`, `asmcgocall`, `cgocallback` and the vDSO calls come back, and `rbp` leads to the
//!   stack that they left.
//! - Those in [`NEVER_COME_BACK`] start a stack afresh, so they are its root.
//! - A signal handler returns to `sigreturn`, like any other.

mod code;

use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic, OpKind, Register as Operand};
use profiler_unwind::arch::{Cfa, Register, Rule, Saved};

pub use self::code::Code;
use super::{Row, Run};
use crate::binary::golang::table::{Function, GoTable};
use crate::binary::source::Source;

pub const RELATIVE_RELOCATION: u32 = object::elf::R_X86_64_RELATIVE;
/// The unit in which the table counts code.
pub const QUANTUM: u64 = 1;
/// The function that says where the current goroutine is.
pub const FINDS_GOROUTINE: &str = "runtime.systemstack";

const NEVER_COME_BACK: [&str; 6] = [
    "gogo",
    "runtime.gogo",
    "runtime.clone",
    "runtime.mcall",
    "runtime.morestack",
    "runtime.switchToCrashStack0",
];
const SIGNAL_RETURN: [&str; 2] = ["runtime.sigreturn", "runtime.sigreturn__sigaction"];
/// Go's own tracebacks stop here, but the interrupted code is below it.
const SIGNAL_ENTRY: &str = "runtime.sigtramp";
const MAX_DECODED_BYTES: u64 = 1 << 20;

impl<S: Source> GoTable<S> {
    pub(super) fn rows(&self, function: &Function, runs: &[Run]) -> Vec<Row> {
        let has = |flag| function.flags & flag != 0;
        if !has(Function::ASSEMBLY | Function::TOP_FRAME | Function::WRITES_SP) {
            return by_frame_size(runs, true);
        }
        let name = self.name(function.name).unwrap_or_default();
        let Range { start, end } = function.range;
        if SIGNAL_RETURN.contains(&&*name) {
            // A handler returns to the first byte, and callers are looked up one byte earlier.
            return vec![(start.saturating_sub(1)..end, Rule::plain(Cfa::Signal))];
        }
        if has(Function::TOP_FRAME) && name != SIGNAL_ENTRY {
            return vec![(start..end, Rule::ROOT)];
        }
        let saves_rbp = self.saves_rbp(runs);
        let rows = by_frame_size(runs, saves_rbp);
        if !has(Function::WRITES_SP) {
            return rows;
        }
        let code_end = runs.last().map_or(start, |(run, _)| run.end);
        let Some(code) = self.code(start..code_end, MAX_DECODED_BYTES) else {
            return vec![(start..end, Rule::UNSUPPORTED)];
        };
        let instructions = || Decoder::with_ip(64, &code, start, DecoderOptions::NONE).into_iter();
        let Some(switch) = instructions().find(|it| moves_stack(it, runs)) else {
            return rows;
        };
        if NEVER_COME_BACK.contains(&&*name) {
            replace_from(rows, switch.next_ip(), |_| Rule::ROOT)
        } else if saves_rbp && !instructions().any(|it| computes_in_rbp(&it)) {
            // With the frame gone again, only `ret` or a tail call is left.
            replace_from(rows, switch.next_ip(), |rule| match rule.rbp() {
                Saved::Unchanged => rule,
                _ => Rule::FRAME_POINTER,
            })
        } else {
            replace_from(rows, switch.next_ip(), |_| Rule::UNSUPPORTED)
        }
    }

    /// Whether assembly begins its frame as compiled code does, with `push rbp` or, after making
    /// room, with `mov [rsp + n], rbp`.
    fn saves_rbp(&self, runs: &[Run]) -> bool {
        let first = runs.iter().find(|(_, size)| *size > 0);
        first.is_some_and(|(run, size)| {
            let around = self.code(run.start.saturating_sub(1)..run.start + 4, 5);
            matches!(
                (around.as_deref(), size),
                (Some([0x55, ..]), 8) | (Some([_, 0x48, 0x89, 0x2c | 0x6c | 0xac, 0x24]), _)
            )
        })
    }
}

fn by_frame_size(runs: &[Run], saves_rbp: bool) -> Vec<Row> {
    let mut rows = Vec::with_capacity(runs.len());
    let mut in_prologue = true;
    for (run, size) in runs {
        let rule = |rbp| match size.checked_add(8) {
            Some(offset @ 8..) => {
                let base = Register::RSP;
                // Go has no callee-saved registers but the frame pointer.
                Rule::new(Cfa::Offset { base, offset }, rbp, Saved::Lost)
            }
            _ => Rule::UNSUPPORTED,
        };
        if *size == 0 || !saves_rbp {
            rows.push((run.clone(), rule(Saved::Unchanged)));
            continue;
        }
        let mut start = run.start;
        // A prologue that makes room first has not yet stored `rbp` at the next instruction.
        if std::mem::take(&mut in_prologue) && *size > 8 {
            rows.push((start..start + 1, rule(Saved::Unchanged)));
            start += 1;
        }
        if start < run.end {
            rows.push((start..run.end, rule(Saved::Slot(2))));
        }
    }
    rows
}

fn replace_from(rows: Vec<Row>, from: u64, replace: impl Fn(Rule) -> Rule) -> Vec<Row> {
    let halves = rows.into_iter().flat_map(|(range, rule)| {
        let cut = from.clamp(range.start, range.end);
        [(range.start..cut, rule), (cut..range.end, replace(rule))]
    });
    halves.filter(|(range, _)| !range.is_empty()).collect()
}

fn writes(instruction: &Instruction, registers: &[Operand]) -> bool {
    let only_reads = [Mnemonic::Cmp, Mnemonic::Test, Mnemonic::Push];
    instruction.op0_kind() == OpKind::Register
        && registers.contains(&instruction.op0_register())
        && !only_reads.contains(&instruction.mnemonic())
}

/// Whether an instruction changes `rsp` without the table knowing.
fn moves_stack(instruction: &Instruction, runs: &[Run]) -> bool {
    let run_at = |address| runs.partition_point(|(run, _)| run.end <= address);
    writes(instruction, &[Operand::RSP])
        && run_at(instruction.ip()) == run_at(instruction.next_ip())
}

/// Whether `rbp` is used for more than being set up and restored as the frame pointer.
fn computes_in_rbp(instruction: &Instruction) -> bool {
    let keeps_frame = instruction.op0_register() == Operand::RBP
        && match instruction.mnemonic() {
            Mnemonic::Pop => true,
            Mnemonic::Lea => instruction.memory_base() == Operand::RSP,
            Mnemonic::Mov => {
                instruction.op1_kind() == OpKind::Memory
                    || instruction.op1_register() == Operand::RSP
            }
            _ => false,
        };
    writes(instruction, &[Operand::RBP, Operand::EBP]) && !keeps_frame
}
