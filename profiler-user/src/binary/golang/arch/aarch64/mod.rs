//! Unwind rules for Go code on arm64.
//!
//! The table gives the size of the frame at every instruction. A function that has a frame keeps its
//! return address at the bottom of it, and its caller's `x29` just below. The runtime's assembly also
//! moves between stacks:
//!
//! - `systemstack`, `cgocallback` and the vDSO calls come back, and `x29` leads to the stack that they
//!   left. `asmcgocall` gives that register up, and leaves its goroutine on the new stack.
//! - Those in [`NEVER_COME_BACK`] start a stack afresh, so they are its root.

mod code;

use std::ops::Range;

use profiler_unwind::arch::{Cfa, Register, Return, Rule, Saved};

pub use self::code::Code;
use super::{Row, Run};
use crate::binary::aarch64::{BYTES, FP, Height, Instruction, LINK, Op, SP, decode};
use crate::binary::golang::table::{Function, GoTable};
use crate::binary::source::Source;

pub const RELATIVE_RELOCATION: u32 = object::elf::R_AARCH64_RELATIVE;
/// The unit in which the table counts code.
pub const QUANTUM: u64 = BYTES;
/// The function that says where the current goroutine is.
pub const FINDS_GOROUTINE: &str = "runtime.load_g";

const NEVER_COME_BACK: [&str; 5] = [
    "gogo",
    "runtime.gogo",
    "runtime.mcall",
    "runtime.morestack",
    "runtime.switchToCrashStack0",
];
/// Its parent returns first, and the rest of it is the new thread's.
const CLONE: &str = "runtime.clone";
const CALLS_C: &str = "runtime.asmcgocall";
/// The runtime makes it look as if the interrupted instruction had called these.
const INJECTED: [&str; 2] = ["runtime.asyncPreempt", "runtime.sigpanic"];
/// Go's own tracebacks stop here, but the interrupted code is below it.
const SIGNAL_ENTRY: &str = "runtime.sigtramp";
const MAX_DECODED_BYTES: u64 = 1 << 20;
/// The runtime's functions lie among the first so many bytes.
const RUNTIME_BYTES: u64 = 2 << 20;

impl<S: Source> GoTable<S> {
    pub(super) fn rows(&self, function: &Function, runs: &[Run]) -> Vec<Row> {
        let has = |flag| function.flags & flag != 0;
        let is_special = has(Function::ASSEMBLY | Function::TOP_FRAME | Function::WRITES_SP);
        let first = self.function(0).map_or(0, |it| it.range.start);
        // Of compiled functions, only some that have a kind are injected.
        let may_be_injected =
            function.kind != 0 && function.range.start.wrapping_sub(first) < RUNTIME_BYTES;
        let name = (is_special || may_be_injected).then(|| self.name(function.name));
        let name = name.flatten().unwrap_or_default();
        let Range { start, end } = function.range;
        if has(Function::TOP_FRAME) && name != SIGNAL_ENTRY {
            return vec![(start..end, Rule::ROOT)];
        }
        let rows = by_frame_size(runs, INJECTED.contains(&&*name));
        if !is_special {
            return rows;
        }
        let code_end = runs.last().map_or(start, |(run, _)| run.end);
        let Some(code) = self.code(start..code_end, MAX_DECODED_BYTES) else {
            return vec![(start..end, Rule::UNSUPPORTED)];
        };
        let code = decode(&code, start);
        let leaves = code.iter().position(|step| match &*name {
            CLONE => matches!(step.op, Op::Return(_)),
            name if NEVER_COME_BACK.contains(&name) => step.is_call() || step.writes(SP),
            _ => has(Function::WRITES_SP) && moves_stack(step, runs),
        });
        let Some(leaves) = leaves else {
            return of_own_frame(&code, runs).unwrap_or_else(|| without_lost_links(rows, &code));
        };
        let from = code[leaves].ip();
        let keeps_fp = !code.iter().any(computes_in_fp)
            || name == "runtime.systemstack" && keeps_fp(&code[leaves..]);
        let after = |step: &Instruction| {
            let size = runs.get(runs.partition_point(|(run, _)| run.end <= step.ip()));
            let size = size
                .and_then(|(_, size)| u32::try_from(*size).ok())
                .unwrap_or(0);
            let stored = Return::Stored { below: size };
            let (base, offset) = (Register::FP, size.saturating_add(8));
            if name == CLONE || NEVER_COME_BACK.contains(&&*name) {
                Some(Rule::ROOT)
            } else if step.ip() == from || size == 0 || is_epilogue(step) {
                None
            } else if name == CALLS_C && matches!(step.op, Op::CallBy(_)) {
                Some(Rule::new(
                    Cfa::LeftGo { offset: size },
                    stored,
                    Saved::InRecord,
                ))
            } else if keeps_fp {
                Some(Rule::new(
                    Cfa::Offset { base, offset },
                    stored,
                    Saved::InRecord,
                ))
            } else {
                Some(Rule::UNSUPPORTED)
            }
        };
        // The `ret` of `clone` is still its parent's.
        let first = leaves + usize::from(name == CLONE);
        replaced(rows, &code[first..], after)
    }
}

fn by_frame_size(runs: &[Run], is_injected: bool) -> Vec<Row> {
    let mut rows = Vec::with_capacity(runs.len() + 1);
    let mut in_prologue = true;
    for (run, size) in runs {
        let Ok(offset) = u32::try_from(*size) else {
            rows.push((run.clone(), Rule::UNSUPPORTED));
            continue;
        };
        let base = Register::SP;
        let cfa = match is_injected {
            true => Cfa::Injected { offset },
            false => Cfa::Offset { base, offset },
        };
        if offset == 0 {
            rows.push((run.clone(), Rule::new(cfa, Return::LINK, Saved::Unchanged)));
            continue;
        }
        let (mut start, stored) = (run.start, Return::Stored { below: offset });
        // A prologue has not changed `x29` at the instruction after it has made room.
        if std::mem::take(&mut in_prologue) {
            start = start.saturating_add(BYTES).min(run.end);
            rows.push((run.start..start, Rule::new(cfa, stored, Saved::Unchanged)));
        }
        rows.push((start..run.end, Rule::new(cfa, stored, Saved::InRecord)));
    }
    rows.retain(|(range, _)| !range.is_empty());
    rows
}

/// The rows of assembly that makes a frame by itself, and stores its return address somewhere else
/// than at the bottom. `crosscall2` does.
fn of_own_frame(code: &[Instruction], runs: &[Run]) -> Option<Vec<Row>> {
    let start = runs.iter().find(|(_, size)| *size > 0)?.0.start;
    let prologue = code.iter().take_while(|step| step.ip() < start);
    (!prologue
        .fold(Height::ENTRY, Height::after)
        .has_stored_link())
    .then_some(())?;
    let mut height = Some(Height::ENTRY);
    let rows = code.iter().map(|step| {
        let rule = height.map_or(Rule::UNSUPPORTED, Height::rule);
        height = height.filter(|_| !step.is_last()).map(|it| it.after(step));
        (step.ip()..step.next_ip(), rule)
    });
    Some(rows.collect())
}

/// Assembly that has no frame may still make a call, or compute in the link register.
fn without_lost_links(rows: Vec<Row>, code: &[Instruction]) -> Vec<Row> {
    let is_frameless = rows.iter().all(|(_, rule)| *rule == Rule::NO_FRAME);
    match code.iter().position(|step| step.writes(LINK)) {
        Some(lost) if is_frameless => {
            replaced(rows, &code[lost + 1..], |_| Some(Rule::UNSUPPORTED))
        }
        _ => rows,
    }
}

/// The rows, with other rules for some of these instructions, which are a function's last.
fn replaced(
    rows: Vec<Row>,
    code: &[Instruction],
    rule: impl Fn(&Instruction) -> Option<Rule>,
) -> Vec<Row> {
    let from = code.first().map_or(u64::MAX, Instruction::ip);
    let own = |address| {
        Some(
            rows.get(rows.partition_point(|(range, _)| range.end <= address))?
                .1,
        )
    };
    let last = code.iter().filter_map(|step| {
        Some((
            step.ip()..step.next_ip(),
            rule(step).or_else(|| own(step.ip()))?,
        ))
    });
    let first = rows.iter().filter(|(range, _)| range.start < from);
    let first = first.map(|(range, rule)| (range.start..range.end.min(from), *rule));
    first.chain(last).collect()
}

/// Whether an instruction changes `sp` without the table knowing.
fn moves_stack(step: &Instruction, runs: &[Run]) -> bool {
    let run_at = |address| runs.partition_point(|(run, _)| run.end <= address);
    step.writes(SP) && run_at(step.ip()) == run_at(step.next_ip())
}

/// `ldur x29, [sp, #-8]`, and what then loads the return address or removes the frame.
fn is_epilogue(step: &Instruction) -> bool {
    match step.op {
        Op::Load(access) => access.base == SP && (step.writes(FP) || step.writes(LINK)),
        Op::Add { to, from, amount } => (to, from) == (SP, SP) && amount > 0,
        _ => false,
    }
}

/// Whether `x29` is used for more than being set up and restored as the frame pointer.
fn computes_in_fp(step: &Instruction) -> bool {
    step.writes(FP) && !is_epilogue(step) && !matches!(step.op, Op::Add { from: SP, .. })
}

/// From Go 1.21, `systemstack` makes its call with its own `x29`.
fn keeps_fp(code: &[Instruction]) -> bool {
    let mut before_call = code
        .iter()
        .take_while(|step| !matches!(step.op, Op::CallBy(_)));
    !before_call.any(|step| step.writes(FP))
}
