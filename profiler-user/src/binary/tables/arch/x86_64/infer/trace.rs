//! Follows a function's control flow, and gives each instruction its rule.
//!
//! Whether a call returns is not known. So the code after one is a *trial*, made once every jump
//! has been followed: if it contradicts anything, it is undone, and the call is taken not to return.
//! A contradiction anywhere else undoes the whole function.

use std::collections::BTreeMap;
use std::ops::Range;

use iced_x86::{FlowControl, Instruction, InstructionInfoFactory, Mnemonic};
use profiler_unwind::arch::{Cfa, Rule, Saved};
use rustc_hash::FxHashMap;

use super::code::{self, Code, Landmark};
use super::state::State;
use crate::binary::tables::{CompileError, Rows};

/// The most instructions that are followed in one binary.
const MAX_STEPS: usize = 4 << 20;
const MAX_FUNCTION_BYTES: usize = 512 << 10;
const MAX_SWITCHES: usize = 1 << 16;
/// The most filler instructions between a call and the code after it.
const MAX_FILLERS: usize = 64;

/// How much is known about the place where tracing starts.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Start {
    Certain,
    /// It may be a function.
    Guessed,
    /// It may be a target of an indirect jump nearby.
    Case,
}

/// What tracing has met that does not contradict it.
#[derive(Default)]
struct Findings {
    /// A return, or a join with code whose rule is known. Either fixes the stack's height.
    proof: bool,
    /// An aligned call, or a frame that was built and taken down before an indirect jump.
    looks_like_function: bool,
    /// The address after each call, and the state there.
    returns: Vec<(u64, State)>,
    switches: Vec<(u64, State)>,
}

pub(super) struct Tracer<'a> {
    code: &'a Code<'a>,
    known: &'a Rows,
    /// For each byte, an index into `rules`; zero if it has none.
    cells: Vec<u16>,
    rules: Vec<Rule>,
    index_of: FxHashMap<Rule, u16>,
    /// The cells that the current function has filled, in order.
    filled: Vec<u32>,
    /// Where functions certainly start, in order.
    entries: Vec<u64>,
    /// The indirect jumps that are made inside a frame.
    switches: BTreeMap<u64, State>,
    info: InstructionInfoFactory,
    steps: usize,
}

/// Whether two paths to one instruction tell the same story.
fn agree(a: Rule, b: Rule) -> bool {
    let same = |a, b| a == b || a == Saved::Lost || b == Saved::Lost;
    a.cfa() == b.cfa() && same(a.rbp(), b.rbp()) && same(a.rbx(), b.rbx())
}

impl<'a> Tracer<'a> {
    pub fn new(code: &'a Code<'a>, known: &'a Rows) -> Self {
        Self {
            code,
            known,
            cells: vec![0; code.gaps.bytes.len()],
            rules: vec![Rule::NO_ROW],
            index_of: FxHashMap::default(),
            filled: Vec::new(),
            entries: code.addresses(Landmark::Entry).collect(),
            switches: BTreeMap::new(),
            info: InstructionInfoFactory::new(),
            steps: 0,
        }
    }

    pub fn is_exhausted(&self) -> bool {
        self.steps >= MAX_STEPS
    }

    pub fn has_rule(&self, address: u64) -> bool {
        let place = self.code.gaps.locate(address);
        place.is_some_and(|place| self.cells[place.start] != 0)
    }

    /// Gives a rule to a range within one gap.
    pub fn assign(&mut self, range: Range<u64>, rule: Rule) {
        if let (Some(place), Some(cell)) = (self.code.gaps.locate(range.start), self.intern(rule)) {
            self.cells[place][..(range.end - range.start) as usize].fill(cell);
        }
    }

    /// The states at the nearest indirect jumps that may be in the same function as an address.
    pub fn switches_near(&self, address: u64) -> Vec<State> {
        let function = |address| self.entries.partition_point(|&entry| entry <= address);
        let before = self.switches.range(..address).rev().take(2);
        let near = before.chain(self.switches.range(address..).take(1));
        let near = near.filter(|(at, _)| function(**at) == function(address));
        let mut states: Vec<_> = near.map(|(_, state)| *state).collect();
        states.dedup_by_key(|state| state.rule());
        states
    }

    /// Traces everything that can be reached from an address, and says whether it was kept.
    pub fn function(&mut self, address: u64, state: State, start: Start) -> bool {
        self.filled.clear();
        if self.has_rule(address) {
            return false;
        }
        let Some(mut all) = self.follow(address, state, false) else {
            self.undo(0);
            return false;
        };
        let convinces = |all: &Findings| match start {
            Start::Certain => true,
            Start::Guessed => all.proof || all.looks_like_function,
            Start::Case => all.proof,
        };

        // Code after a call that never returns is nearly always reached from a lower address.
        let mut returns: BTreeMap<u64, State> = all.returns.drain(..).collect();
        while let Some((after, state)) = returns.pop_first() {
            // A wrong guess makes calls look misaligned, and what follows them proves nothing.
            // A prologue vouches for the guess: V8's builtins have one, and do not align calls.
            if state.is_aligned() == Some(false) && !state.has_frame_pointer() && !convinces(&all) {
                continue;
            }
            let kept = self.filled.len();
            match self.trial(after, state) {
                Some(found) => {
                    all.proof |= found.proof;
                    all.looks_like_function |= found.looks_like_function;
                    all.switches.extend(found.switches);
                    returns.extend(found.returns);
                }
                // Compilers align calls that never return, so the start itself was a mistake.
                None if state.is_aligned() == Some(false)
                    && !all.proof
                    && self.filled.len() > kept =>
                {
                    self.undo(0);
                    return false;
                }
                None => self.undo(kept),
            }
        }
        if !convinces(&all) || self.is_exhausted() || self.spread_losses().is_none() {
            self.undo(0);
            return false;
        }
        let room = MAX_SWITCHES - self.switches.len();
        self.switches.extend(all.switches.into_iter().take(room));
        true
    }

    /// Traces the code after a call, unless there are signs that the call does not return to it.
    fn trial(&mut self, after: u64, state: State) -> Option<Findings> {
        let mut next = after;
        for _ in 0..MAX_FILLERS {
            self.steps += 1;
            match self.code.decode(next) {
                Some(filler) if code::is_filler(&filler) => next = filler.next_ip(),
                _ => break,
            }
        }
        let padded = next != after;
        let elsewhere = self.code.gaps.locate(next).is_none()
            || self.code.is(next, Landmark::Entry)
            || self.code.is(next, Landmark::Boundary) && !self.has_rule(next);
        if elsewhere || padded && state.root {
            return None;
        }
        let found = self.follow(after, state, state.is_aligned() == Some(true))?;
        (!padded || found.proof || found.looks_like_function).then_some(found)
    }

    /// Follows jumps, but not returns from calls. `None` means a contradiction.
    fn follow(&mut self, start: u64, state: State, calls_are_aligned: bool) -> Option<Findings> {
        let mut found = Findings::default();
        let mut had_frame = false;
        let first_cell = self.filled.len();
        let mut joins = Vec::new();
        let mut paths = vec![(start, state)];
        while let Some((at, state)) = paths.pop() {
            self.steps += 1;
            let Some(rule) = state.rule() else { continue };
            let Some(place) = self.code.gaps.locate(at) else {
                found.proof |= self.leaves_gaps(at, &state, rule)?;
                continue;
            };
            if at != start && self.code.is_at(place.start, Landmark::Entry) {
                found.proof |= (state.root || state.can_return()).then_some(!state.root)?;
                continue;
            }
            if let cell @ 1.. = self.cells[place.start] {
                agree(rule, self.rules[usize::from(cell)]).then_some(())?;
                joins.push(place.start as u32);
                continue;
            }
            let op = self.code.decode_at(at, place.clone())?;
            self.fill(place.start..place.start + op.len(), rule)?;
            had_frame |= !state.can_return();

            match op.flow_control() {
                _ if self.is_exhausted() || self.filled.len() > MAX_FUNCTION_BYTES => return None,
                FlowControl::Return => {
                    let plain = op.mnemonic() == Mnemonic::Ret && op.op_count() == 0;
                    (plain && state.can_return()).then_some(())?;
                    found.proof = true;
                }
                _ if op.mnemonic() == Mnemonic::Call => {
                    let aligned = state.is_aligned();
                    if calls_are_aligned && aligned == Some(false) || state.rsp == Some(0) {
                        return None;
                    }
                    found.looks_like_function |= aligned != Some(false);
                    found.returns.push((op.next_ip(), state.after_call()));
                }
                // musl crashes with `hlt`, in inline assembly that the compiler expects to finish.
                _ if op.mnemonic() == Mnemonic::Hlt => {
                    found
                        .returns
                        .extend((!state.root).then_some((op.next_ip(), state)));
                }
                FlowControl::Exception | FlowControl::Interrupt => {}
                FlowControl::IndirectBranch if state.root => {}
                FlowControl::IndirectBranch if state.can_return() => {
                    found.looks_like_function |= had_frame || op.is_ip_rel_memory_operand();
                }
                FlowControl::IndirectBranch => {
                    (!op.is_ip_rel_memory_operand() && state.rsp != Some(0)).then_some(())?;
                    found.switches.push((at, state));
                }
                _ => self.advance(&op, state, &mut paths)?,
            }
        }
        // Meeting itself, as a loop does, proves nothing about a path.
        if !found.proof && !joins.is_empty() {
            joins.sort_unstable();
            joins.dedup();
            let own = self.filled[first_cell..].iter();
            found.proof =
                own.filter(|cell| joins.binary_search(cell).is_ok()).count() < joins.len();
        }
        Some(found)
    }

    fn advance(
        &mut self,
        op: &Instruction,
        state: State,
        to: &mut Vec<(u64, State)>,
    ) -> Option<()> {
        let state = state.step(op, &mut self.info)?;
        to.extend(code::target(op).map(|target| (target, state)));
        if op.flow_control() != FlowControl::UnconditionalBranch {
            to.push((op.next_ip(), state));
        }
        Some(())
    }

    /// Checks a jump to code that is not being inferred, and says whether it confirms the rule.
    fn leaves_gaps(&self, to: u64, state: &State, rule: Rule) -> Option<bool> {
        match self.known.at(to).cfa() {
            _ if state.root => Some(false),
            Cfa::Plt { .. } => state.can_return().then_some(true),
            cfa @ Cfa::Offset { .. } => (cfa == rule.cfa()).then_some(true),
            _ => Some(false),
        }
    }

    fn fill(&mut self, cells: Range<usize>, rule: Rule) -> Option<()> {
        let cell = self.intern(rule)?;
        for index in cells {
            if self.cells[index] == 0 {
                self.cells[index] = cell;
                self.filled.push(index as u32);
            } else if self.cells[index] != cell {
                return None;
            }
        }
        Some(())
    }

    fn undo(&mut self, kept: usize) {
        for index in self.filled.drain(kept..) {
            self.cells[index as usize] = 0;
        }
    }

    /// Assembly may overwrite a register without saving it, and loop back to code traced before.
    fn spread_losses(&mut self) -> Option<()> {
        let rule_of = |this: &Self, index: u32| this.rules[usize::from(this.cells[index as usize])];
        let loses = |place: fn(Rule) -> Saved| {
            self.filled
                .iter()
                .any(|&index| place(rule_of(self, index)) == Saved::Lost)
        };
        let (rbp, rbx) = (loses(Rule::rbp), loses(Rule::rbx));
        let spread = |lost, saved| match saved {
            Saved::Unchanged if lost => Saved::Lost,
            _ => saved,
        };
        for n in 0..self.filled.len() {
            let index = self.filled[n];
            let rule = rule_of(self, index);
            if (rbp || rbx) && rule != Rule::ROOT {
                let rule = Rule::new(rule.cfa(), spread(rbp, rule.rbp()), spread(rbx, rule.rbx()));
                self.cells[index as usize] = self.intern(rule)?;
            }
        }
        Some(())
    }

    fn intern(&mut self, rule: Rule) -> Option<u16> {
        if let Some(&cell) = self.index_of.get(&rule) {
            return Some(cell);
        }
        let cell = u16::try_from(self.rules.len()).ok()?;
        self.rules.push(rule);
        self.index_of.insert(rule, cell);
        Some(cell)
    }

    pub fn into_rows(self, mut rows: Rows) -> Result<Rows, CompileError> {
        for gap in &self.code.gaps.list {
            let mut at = gap.addresses.start;
            let cells = &self.cells[self.code.gaps.locate(at).unwrap_or_default()];
            for run in cells.chunk_by(PartialEq::eq) {
                let end = at + run.len() as u64;
                rows.push(at..end, self.rules[usize::from(run[0])])?;
                at = end;
            }
        }
        Ok(rows)
    }
}
