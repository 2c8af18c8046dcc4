//! Rows for code that has no unwind information, worked out from its instructions.
//!
//! [`code`] finds where functions certainly start. [`trace`] follows control flow from there, while
//! [`state`] tracks what each instruction does to the stack. What is left over (functions that are
//! only pointed to, the cases of a `switch`) is tried on a guess, and kept only if it proves itself.

mod code;
mod state;
mod trace;

use std::ops::Range;

use iced_x86::{FlowControl, Mnemonic, Register};
use profiler_unwind::arch::{Cfa, Rule};

use crate::binary::tables::gaps::Gaps;
use crate::binary::tables::{Binary, CompileError, Rows};
use code::{Code, Landmark};
use state::State;
use trace::{Start, Tracer};

/// Less than this is the C runtime's start-up code, which is not worth reading a symbol table for.
const SYMBOLS_FROM_BYTES: usize = 2048;

/// `mov rax, SYS_rt_sigreturn; syscall`, in both encodings.
const SIGNAL_RETURNS: [&[u8]; 2] = [
    &[0x48, 0xc7, 0xc0, 15, 0, 0, 0, 0x0f, 0x05],
    &[0xb8, 15, 0, 0, 0, 0x0f, 0x05],
];

pub(crate) fn inferred_rows(binary: &Binary, known: &Rows) -> Result<Rows, CompileError> {
    let gaps = Gaps::read(binary, known, code::is_padding)?;
    let mut code = Code::survey(&gaps);
    for &address in binary.entries() {
        code.note(address, Landmark::Entry);
    }
    if gaps.bytes.len() >= SYMBOLS_FROM_BYTES {
        // A local symbol may name the cold half of a function, which starts inside a frame.
        binary.functions(|address, global| {
            code.note(
                address,
                if global {
                    Landmark::Entry
                } else {
                    Landmark::Boundary
                },
            );
        });
    }

    let mut tracer = Tracer::new(&code, known);
    for range in signal_returns(&gaps) {
        tracer.assign(range, Rule::plain(Cfa::Signal));
    }
    if binary.elf.entry != 0
        && (binary.elf.is_program() || starts_a_process(&code, binary.elf.entry))
    {
        tracer.function(binary.elf.entry, State::ROOT, Start::Certain);
    }
    for address in code.addresses(Landmark::Entry) {
        tracer.function(address, State::ENTRY, Start::Certain);
    }
    // A case may be proved by joining one that comes after it, so cases get a second chance.
    for functions_too in [true, false] {
        for gap in &gaps.list {
            try_leftovers(&mut tracer, &code, gap.addresses.clone(), functions_too);
        }
    }
    tracer.into_rows(binary.no_rows())
}

/// Each starts a byte early: to the walker the trampoline's address is a return address.
fn signal_returns(gaps: &Gaps) -> impl Iterator<Item = Range<u64>> {
    gaps.list.iter().flat_map(|gap| {
        let bytes = &gaps.bytes[gaps.locate(gap.addresses.start).unwrap_or_default()];
        (0..bytes.len()).filter_map(|at| {
            let found = SIGNAL_RETURNS
                .iter()
                .find(|code| bytes[at..].starts_with(code))?;
            let address = |at| gap.addresses.start + at as u64;
            // A thread inside the system call is already past the last byte.
            Some(address(at.saturating_sub(1))..address(bytes.len().min(at + found.len() + 1)))
        })
    })
}

/// Tells a loader's entry point from the meaningless one that old linkers give to libraries:
/// it starts by clearing the frame pointer, or by taking the address of the arguments.
fn starts_a_process(code: &Code, entry: u64) -> bool {
    let first = match code.decode(entry) {
        Some(first) if first.mnemonic() == Mnemonic::Endbr64 => code.decode(first.next_ip()),
        first => first,
    };
    first.is_some_and(|first| {
        matches!(
            (first.mnemonic(), first.op1_register()),
            (Mnemonic::Xor, Register::EBP | Register::RBP) | (Mnemonic::Mov, Register::RSP)
        )
    })
}

/// Whether the code only passes its arguments on to one of them, as musl's `qsort` has a function do.
fn is_thunk(code: &Code, address: u64) -> bool {
    use Register::{RCX, RDI, RDX, RSI};
    code.decode(address).is_some_and(|op| {
        op.mnemonic() == Mnemonic::Jmp && matches!(op.op0_register(), RDI | RSI | RDX | RCX)
    })
}

/// Tries each place without a rule that control cannot fall into, or that something points to.
fn try_leftovers(tracer: &mut Tracer, code: &Code, gap: Range<u64>, functions_too: bool) {
    let mut at = gap.start;
    let mut fresh = true;
    while at < gap.end && !tracer.is_exhausted() {
        if tracer.has_rule(at) {
            (at, fresh) = (at + 1, true);
            continue;
        }
        let Some(instruction) = code.decode(at) else {
            (at, fresh) = (at + 1, false);
            continue;
        };
        if code::is_filler(&instruction) {
            fresh |= instruction.next_ip() % 16 == 0;
        } else {
            if fresh || code.is(at, Landmark::Boundary) || code.is(at, Landmark::Pointee) {
                let mut switches = tracer.switches_near(at).into_iter();
                if !switches.any(|state| tracer.function(at, state, Start::Case)) && functions_too {
                    let thunk = code.is(at, Landmark::Pointee) && is_thunk(code, at);
                    let start = if thunk {
                        Start::Certain
                    } else {
                        Start::Guessed
                    };
                    tracer.function(at, State::ENTRY, start);
                }
            }
            fresh = matches!(
                instruction.flow_control(),
                FlowControl::Return
                    | FlowControl::UnconditionalBranch
                    | FlowControl::IndirectBranch
                    | FlowControl::Exception
            );
        }
        // Data among the code can put this sweep out of step with the instructions.
        let known = |&at: &u64| tracer.has_rule(at) || code.is(at, Landmark::Boundary);
        let next = instruction.next_ip();
        at = (at + 1..next).find(known).unwrap_or(next);
    }
}
