//! Rows for code that has no unwind information, is too large to trace, and keeps frame pointers.
//!
//! In such code only one question is open: has this instruction a frame, or is `rbp` still the
//! caller's? One pass cuts the code into [`stretches`], in each of which the stack keeps its height.
//! A jump joins two stretches of one height, so what is known of one holds for the other.
//!
//! ```text
//!       test rdi, rdi    no frame: it runs into a prologue
//!       jz   out
//!       push rbp
//!       mov  rbp, rsp
//!       call work        a frame: it follows a prologue, and nothing writes to rbp
//!       pop  rbp
//! out:  xor  eax, eax    no frame: it runs into a return
//!       ret
//! ```
//!
//! Code of any other shape gets no rows here, and is left to [tracing](super::infer).

mod stretches;

use std::ops::Range;

use memchr::memmem;
use profiler_unwind::arch::{Cfa, Register, Rule, Saved};

use self::stretches::{End, Stretches};
use crate::binary::tables::{Binary, CompileError, Rows, gaps};

const MAX_SWEPT_BYTES: u64 = 256 << 20;
/// Code is read in pieces of this size. A jump from one to another tells nothing.
const WINDOW_BYTES: u64 = 1 << 20;
/// `push rbp; mov rbp, rsp`, in both encodings.
const PROLOGUES: [[u8; 4]; 2] = [[0x55, 0x48, 0x89, 0xe5], [0x55, 0x48, 0x8b, 0xec]];

const fn from_rsp(offset: i32) -> Cfa {
    let base = Register::RSP;
    Cfa::Offset { base, offset }
}

const NO_FRAME: Rule = Rule::plain(from_rsp(8));
const HALF_MADE: Rule = Rule::new(from_rsp(16), Saved::Slot(2), Saved::Unchanged);

/// The gaps that are too large to trace, in order of address.
fn too_large(binary: &Binary, known: &Rows) -> Vec<Range<u64>> {
    let is_large = |range: &Range<u64>| range.end - range.start > gaps::MAX_BYTES;
    let code = binary.code().into_iter().filter(is_large);
    let large = (code.flat_map(|range| known.within(range)))
        .filter(|(gap, rule)| *rule == Rule::NO_ROW && is_large(gap));
    let mut room = MAX_SWEPT_BYTES;
    let cut = large.map(|(gap, _)| {
        let size = (gap.end - gap.start).min(room);
        room -= size;
        gap.start..gap.start + size
    });
    cut.collect()
}

pub(crate) fn swept_rows(binary: &Binary, known: &Rows) -> Result<Rows, CompileError> {
    let mut rows = binary.no_rows();
    for mut gap in too_large(binary, known) {
        while !gap.is_empty() {
            let mut code =
                binary.loaded(gap.start..gap.end.min(gap.start + WINDOW_BYTES), "code")?;
            if code.is_empty() {
                break;
            }
            let last = PROLOGUES.iter().find_map(|it| memmem::rfind(&code, it));
            if let Some(last) = last {
                // The next window has to start at an instruction.
                if gap.start + WINDOW_BYTES < gap.end && last > code.len() / 2 {
                    code.truncate(last);
                }
                sweep(&code, gap.start, &mut rows)?;
            }
            gap.start += code.len() as u64;
        }
    }
    Ok(rows)
}

/// Adds the rows of some code that starts at `address`.
pub(crate) fn sweep(code: &[u8], address: u64, rows: &mut Rows) -> Result<(), CompileError> {
    let stretches = Stretches::of(code);
    let heights = heights(code, &stretches);
    let frames = frames(&stretches, &heights);
    for (index, range) in stretches.ranges().enumerate() {
        let rule = match stretches.ends[index] {
            End::Link => HALF_MADE,
            _ if heights.facts(index) == fact::NO_FRAME => NO_FRAME,
            _ if frames.facts(index) == fact::FRAME => Rule::FRAME_POINTER,
            _ => continue,
        };
        let [start, end] = [range.start, range.end].map(|at| address + u64::from(at));
        rows.push(start..end, rule)?;
    }
    Ok(())
}

/// What is known of a set of stretches. One that has two of these is not understood.
mod fact {
    /// Only the return address is on the stack.
    pub const NO_FRAME: u8 = 1;
    /// A prologue has set `rbp`.
    pub const FRAME: u8 = 2;
    /// The opposite of whichever of those is being sought.
    pub const CONTRARY: u8 = 4;
}

/// Joins the stretches that have the same height, and finds those with no frame.
fn heights(code: &[u8], stretches: &Stretches) -> Sets {
    let mut sets = Sets::new(stretches.ends.len());
    for (index, (before, end)) in stretches.with_previous().enumerate() {
        match (before, end) {
            (End::Link, End::Prologue | End::Return) => {
                sets.note(index, fact::NO_FRAME | fact::CONTRARY);
            }
            (End::Link, _) | (_, End::Call | End::Pop | End::Epilogue | End::Link) => {
                sets.note(index, fact::CONTRARY);
            }
            (_, End::Prologue | End::Return) | (End::Epilogue, End::Jump) => {
                sets.note(index, fact::NO_FRAME);
            }
            _ => {}
        }
    }
    for &(from, target) in &stretches.jumps {
        let rest = &code[target as usize..];
        // Tail calls are kept apart, or one doubt would spread to all callers of a function.
        if PROLOGUES.iter().any(|it| rest.starts_with(it)) {
            sets.note(from as usize, fact::NO_FRAME);
        } else {
            sets.join(from as usize, stretches.index_at(target));
        }
    }
    sets
}

/// Joins those that have the same `rbp`, and finds the ones in which a prologue has set it.
fn frames(stretches: &Stretches, heights: &Sets) -> Sets {
    let mut sets = heights.without_facts();
    let is_bare = |index| heights.facts(index) & fact::NO_FRAME != 0;
    for (index, (before, end)) in stretches.with_previous().enumerate() {
        match before {
            End::Link => sets.note(index, fact::FRAME),
            // The call does not return, and another function follows.
            End::Call if is_bare(index) => {}
            End::Call | End::Pop | End::Move => sets.join(index - 1, index),
            End::Epilogue | End::Other => sets.note(index, fact::CONTRARY),
            End::Prologue | End::Return | End::Jump => {}
        }
        if is_bare(index) || end == End::Other {
            sets.note(index, fact::CONTRARY);
        }
    }
    sets
}

/// Disjoint sets of stretches, each with its [`fact`]s.
struct Sets {
    parents: Vec<u32>,
    ranks: Vec<u8>,
    facts: Vec<u8>,
}

impl Sets {
    fn new(count: usize) -> Self {
        Self {
            parents: (0..count as u32).collect(),
            ranks: vec![0; count],
            facts: vec![0; count],
        }
    }

    fn without_facts(&self) -> Self {
        Self {
            parents: self.parents.clone(),
            ranks: self.ranks.clone(),
            facts: vec![0; self.facts.len()],
        }
    }

    fn root(&self, mut index: usize) -> usize {
        while self.parents[index] as usize != index {
            index = self.parents[index] as usize;
        }
        index
    }

    fn facts(&self, index: usize) -> u8 {
        self.facts[self.root(index)]
    }

    fn note(&mut self, index: usize, fact: u8) {
        let root = self.root(index);
        self.facts[root] |= fact;
    }

    fn join(&mut self, a: usize, b: usize) {
        let (a, b) = (self.root(a), self.root(b));
        if a != b {
            let (low, high) = if self.ranks[a] < self.ranks[b] {
                (a, b)
            } else {
                (b, a)
            };
            self.ranks[high] += u8::from(self.ranks[low] == self.ranks[high]);
            self.facts[high] |= self.facts[low];
            self.parents[low] = high as u32;
        }
    }
}
