//! Rows for code that has no unwind information, worked out from its instructions.
//!
//! Control flow is followed from where functions certainly start, while a [`Height`] tracks what
//! each instruction does to the frame. What is left over (functions that are only pointed to, the
//! cases of a `switch`) is tried on a guess, and kept only if it proves itself.

use profiler_unwind::arch::Rule;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::binary::aarch64::{BYTES, Height, Instruction, LINK, Op, SP};
use crate::binary::tables::gaps::Gaps;
use crate::binary::tables::{Binary, CompileError, Rows};

/// Less than this is the C runtime's start-up code, which is not worth reading a symbol table for.
const SYMBOLS_FROM_BYTES: usize = 2048;
/// `mov x8, #SYS_rt_sigreturn; svc #0`
const SIGNAL_RETURN: [u8; 8] = [0x68, 0x11, 0x80, 0xd2, 0x01, 0x00, 0x00, 0xd4];
const NOP: [u8; 4] = [0x1f, 0x20, 0x03, 0xd5];
/// Guesses may fail, so an instruction may be visited this often on average.
const VISITS_PER_INSTRUCTION: usize = 8;
/// The instructions within which a function stores its return address.
const MAX_PROLOGUE: u64 = 16;
/// The linker's veneers, and tail calls through a pointer, jump by one of these.
const TAIL_CALL_REGISTERS: [u8; 2] = [16, 17];

pub(crate) fn inferred_rows(binary: &Binary, known: &Rows) -> Result<Rows, CompileError> {
    let is_padding = |bytes: &[u8]| bytes.chunks(4).all(|it| it == NOP || it == [0; 4]);
    let gaps = Gaps::read(binary, known, is_padding)?;
    let mut tracer = Tracer::new(&gaps, known);
    tracer.entries.extend(binary.entries());
    if gaps.bytes.len() >= SYMBOLS_FROM_BYTES {
        // A local symbol may name the cold half of a function, which starts inside a frame.
        binary.functions(|address, global| {
            if gaps.locate(address).is_some() {
                tracer.boundaries.insert(address);
                tracer.entries.extend(global.then_some(address));
            }
        });
    }
    for address in addresses(&gaps) {
        if let Some(Op::Call(target)) = tracer.decode(address).map(|step| step.op) {
            // A table among the code has words that look like calls of anywhere.
            if gaps.locate(target).is_some() && tracer.follows_end(target) {
                tracer.entries.insert(target);
            }
        }
    }
    let mut entries = Vec::from_iter(tracer.entries.iter().copied());
    entries.sort_unstable();
    tracer.boundaries.extend(&entries);

    if binary.elf.entry != 0 && (binary.elf.is_program() || tracer.starts_process(binary.elf.entry))
    {
        tracer.function(binary.elf.entry, Height::ROOT, Start::Certain);
    }
    for address in entries {
        tracer.function(address, Height::ENTRY, Start::Certain);
    }
    tracer.try_leftovers();

    let mut rows = binary.no_rows();
    for address in addresses(&gaps) {
        // To the walker the trampoline's address is a return address, and it looks a byte before.
        let is_signal = |at: u64| {
            gaps.locate(at)
                .is_some_and(|it| gaps.bytes[it].starts_with(&SIGNAL_RETURN))
        };
        let rule = tracer.height(address).map(Height::rule);
        let end = address + BYTES;
        if is_signal(address) || is_signal(address.wrapping_sub(BYTES)) {
            rows.push(address..end, Rule::SIGNAL)?;
        } else if is_signal(end) {
            rows.push(address..end - 1, rule.unwrap_or(Rule::NO_ROW))?;
            rows.push(end - 1..end, Rule::SIGNAL)?;
        } else if let Some(rule) = rule {
            rows.push(address..end, rule)?;
        }
    }
    Ok(rows)
}

/// That of each instruction, in ascending order.
fn addresses(gaps: &Gaps) -> impl Iterator<Item = u64> {
    gaps.list.iter().flat_map(|gap| {
        let start = gap.addresses.start.checked_next_multiple_of(BYTES);
        (start.unwrap_or(u64::MAX)..gap.addresses.end.saturating_sub(BYTES - 1))
            .step_by(BYTES as usize)
    })
}

#[derive(Clone, Copy, PartialEq)]
enum Start {
    Certain,
    /// It has to return, or to store its return address, and must not contradict anything.
    Guessed,
    /// It has to return or to join the rest of its function.
    Case,
}

struct Tracer<'a> {
    gaps: &'a Gaps,
    known: &'a Rows,
    entries: FxHashSet<u64>,
    /// No function runs on into one of these.
    boundaries: FxHashSet<u64>,
    /// For each instruction, one more than an index into `heights`, or zero.
    found: Vec<u32>,
    heights: Vec<Height>,
    indices: FxHashMap<Height, u32>,
    visits_left: usize,
}

impl<'a> Tracer<'a> {
    fn new(gaps: &'a Gaps, known: &'a Rows) -> Self {
        let count = gaps.bytes.len() / BYTES as usize + 1;
        Self {
            gaps,
            known,
            entries: FxHashSet::default(),
            boundaries: FxHashSet::default(),
            found: vec![0; count],
            heights: Vec::new(),
            indices: FxHashMap::default(),
            visits_left: count * VISITS_PER_INSTRUCTION,
        }
    }

    fn index(&self, address: u64) -> Option<usize> {
        let bytes = self.gaps.locate(address)?;
        (address.is_multiple_of(BYTES) && bytes.len() >= 4).then_some(bytes.start / BYTES as usize)
    }

    fn decode(&self, address: u64) -> Option<Instruction> {
        let bytes = self.gaps.bytes[self.gaps.locate(address)?].first_chunk()?;
        Some(Instruction::decode(bytes, address))
    }

    fn height(&self, address: u64) -> Option<Height> {
        let index = self.found[self.index(address)?].checked_sub(1)?;
        Some(self.heights[index as usize])
    }

    /// Tells a loader's entry point from the meaningless one that old linkers give to libraries:
    /// it clears the link register, or takes the address of the arguments.
    fn starts_process(&self, entry: u64) -> bool {
        let opening = (0..4).filter_map(|index| self.decode(entry.wrapping_add(index * BYTES)));
        opening.take_while(Instruction::is_plain).any(|step| {
            matches!(
                step.op,
                Op::Constant { to: LINK, value: 0 }
                    | Op::Add {
                        to: 0,
                        from: SP,
                        amount: 0
                    }
            )
        })
    }

    /// Returns whether its rows were kept.
    fn function(&mut self, address: u64, height: Height, start: Start) -> bool {
        let mut added = FxHashSet::default();
        let is_sound = self.follow(address, height, start, &mut added).is_some();
        if !is_sound {
            added.into_iter().for_each(|index| self.found[index] = 0);
        }
        is_sound
    }

    fn follow(
        &mut self,
        first: u64,
        height: Height,
        start: Start,
        added: &mut FxHashSet<usize>,
    ) -> Option<()> {
        // A call may never return, so what follows one waits for the paths that are sure.
        let (mut sure, mut after_calls) = (vec![(first, height)], Vec::new());
        let mut is_proved = start == Start::Certain;
        let agrees = |holds: bool| (holds || start == Start::Certain).then_some(());
        while let Some(((address, height), is_sure)) =
            (sure.pop().map(|it| (it, true))).or_else(|| Some((after_calls.pop()?, false)))
        {
            let is_other = address != first && self.entries.contains(&address);
            if !is_sure && (self.boundaries.contains(&address) || self.height(address).is_some()) {
                continue;
            }
            let Some(index) = self.index(address).filter(|_| !is_other) else {
                // A tail call, or the way back from a function's cold half.
                let rule = self
                    .known
                    .within(address..address.saturating_add(1))
                    .next()?
                    .1;
                let rule = if is_other { Rule::NO_FRAME } else { rule };
                is_proved |= is_sure && rule == height.rule();
                agrees(!is_sure || rule == height.rule())?;
                continue;
            };
            if let Some(other) = self.height(address) {
                agrees(other.agrees_with(height))?;
                is_proved |= start == Start::Case && !added.contains(&index);
                continue;
            }
            self.visits_left = self.visits_left.checked_sub(1)?;
            let step = self.decode(address)?;
            let next = height.after(&step);
            if !is_sure && self.starts_function(address) {
                continue;
            }
            let count = self.heights.len() as u32;
            self.found[index] = *self.indices.entry(height).or_insert_with(|| {
                self.heights.push(height);
                count + 1
            });
            added.insert(index);
            agrees(next.is_possible())?;
            is_proved |= start == Start::Guessed && next.has_stored_link();
            match step.op {
                Op::Return(_) => {
                    agrees(height.rule() == Rule::NO_FRAME)?;
                    is_proved = true;
                }
                Op::JumpBy(register) => {
                    is_proved |= start == Start::Guessed && TAIL_CALL_REGISTERS.contains(&register);
                }
                Op::Trap => {}
                Op::Jump(target) => sure.push((target, next)),
                Op::Branch(target) => sure.extend([(target, next), (step.next_ip(), next)]),
                Op::Call(_) | Op::CallBy(_) => after_calls.push((step.next_ip(), next)),
                _ if is_sure || step.op != Op::Hint => sure.push((step.next_ip(), next)),
                // Padding proves nothing of what follows it.
                _ => after_calls.push((step.next_ip(), next)),
            }
        }
        is_proved.then_some(())
    }

    /// Whether the next instructions make a frame and store the link register in it, or return
    /// without having touched a frame. Neither follows a call.
    fn starts_function(&self, address: u64) -> bool {
        let mut height = Height::ENTRY;
        for step in
            (0..MAX_PROLOGUE).map_while(|index| self.decode(address.wrapping_add(index * BYTES)))
        {
            if step.is_call() || step.is_last() {
                return matches!(step.op, Op::Return(LINK)) && height == Height::ENTRY;
            }
            height = height.after(&step);
            if height.has_stored_link() && height.of_sp().is_some_and(|bytes| bytes > 0) {
                return true;
            }
        }
        false
    }

    /// Whether the instruction before an address can be a function's last, or is not to be traced.
    fn follows_end(&self, address: u64) -> bool {
        let before = self.decode(address.wrapping_sub(BYTES));
        before.is_none_or(|step| {
            step.is_last() || step.is_call() || matches!(step.op, Op::Hint | Op::Unknown)
        })
    }

    /// Tries each place without a rule that control cannot fall into.
    fn try_leftovers(&mut self) {
        let (mut is_fresh, mut switch) = (true, None);
        let mut expected = 0;
        for address in addresses(self.gaps) {
            let Some(step) = self.decode(address) else {
                continue;
            };
            if self.boundaries.contains(&address) || address != expected {
                (is_fresh, switch) = (true, None);
            }
            expected = step.next_ip();
            let is_padding = step.op == Op::Trap
                || self
                    .gaps
                    .locate(address)
                    .is_some_and(|it| self.gaps.bytes[it].starts_with(&NOP));
            if self.height(address).is_none() && is_fresh && !is_padding {
                let is_case =
                    switch.is_some_and(|height| self.function(address, height, Start::Case));
                if !is_case && self.function(address, Height::ENTRY, Start::Guessed) {
                    switch = None;
                }
            }
            let height = self.height(address);
            if matches!(step.op, Op::JumpBy(_)) {
                switch = height.or(switch);
            }
            is_fresh = height.is_some()
                || step.is_last()
                || (is_fresh && is_padding)
                || step.op == Op::Unknown;
        }
    }
}
