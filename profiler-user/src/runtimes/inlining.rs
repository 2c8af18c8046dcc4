//! Which inlined function an instruction belongs to, in code that has no positions.
//!
//! That is known only of the checks and calls, which have translations. Any other instruction is
//! taken to be in a function if it lies on a path from one of that function's checks or calls to
//! another, with none of any other function between them:
//!
//! ```text
//!       jo   exit1    outer > f
//!       add  a, b     outer > f    between two of f's
//!       jo   exit2    outer > f
//!       mov  c, a     outer        it may be the end of f, or the start of g
//!       call h        outer > g
//! ```
//!
//! So the error is to one side: what is in doubt counts for the caller.

use crate::runtimes::machine::Flow;

/// An inlined call, by its index, or `None` for the compiled function itself.
pub(super) type Inlining = Option<u16>;
/// A bit for each inlined call. Those past the last bit count for their callers.
type Set = u128;

/// Each pass carries what is known round one more loop.
const MAX_PASSES: usize = 8;
/// The most instructions from a branch to the call of its slow path, or from that to its end.
const MAX_SLOW_PATH: usize = 64;

/// The inlining of each instruction. `flow` has their ends, and `callers` has the caller of each
/// inlined call, which comes before it.
pub(super) fn spread(
    flow: &[(u32, Flow)],
    known: &[Option<Inlining>],
    callers: &[Inlining],
) -> Vec<Inlining> {
    let place = |inlining: Inlining| inlining.map_or(0, |index| usize::from(index) + 1);
    let (mut chains, mut callees) = (vec![0], vec![0; callers.len() + 1]);
    for (index, &caller) in callers.iter().enumerate() {
        let bit = Set::checked_shl(1, index as u32).unwrap_or(0);
        chains.push(chains[place(caller)] | bit);
        callees[place(caller)] |= bit;
    }
    let next = Vec::from_iter((0..flow.len()).map(|index| successors(flow, index)));
    let settle = |index: usize| known[index].or_else(|| of_slow_path(flow, &next, known, index));
    let known = Vec::from_iter((0..flow.len()).map(settle));
    let fixed = Vec::from_iter(known.iter().map(|it| it.map(|it| chains[place(it)])));

    let (mut before, mut after): (Vec<Set>, Vec<Set>) = (vec![0; flow.len()], vec![0; flow.len()]);
    for _ in 0..MAX_PASSES {
        let mut has_grown = false;
        let mut add = |set: &mut Set, more: Set| {
            has_grown |= more & !*set != 0;
            *set |= more;
        };
        for (forward, backward) in (0..flow.len()).zip((0..flow.len()).rev()) {
            for to in next[forward].into_iter().flatten() {
                let more = fixed[forward].unwrap_or(before[forward]);
                add(&mut before[to], more);
            }
            for to in next[backward].into_iter().flatten() {
                let more = fixed[to].unwrap_or(after[to]);
                add(&mut after[backward], more);
            }
        }
        if !has_grown {
            break;
        }
    }

    let innermost = |set: Set| {
        let mut inlining = None;
        // Code that two functions share counts for their caller.
        while let inside = set & callees[place(inlining)]
            && inside.is_power_of_two()
        {
            inlining = Some(inside.trailing_zeros() as u16);
        }
        inlining
    };
    let each =
        |index: usize| known[index].unwrap_or_else(|| innermost(before[index] & after[index]));
    (0..flow.len()).map(each).collect()
}

/// By index: the instruction after this one, and the one that it jumps to.
fn successors(flow: &[(u32, Flow)], index: usize) -> [Option<usize>; 2] {
    let holding = |offset| flow.partition_point(|&(end, _)| end <= offset);
    let both = match flow[index].1 {
        Flow::Next | Flow::Call => [Some(index + 1), None],
        Flow::Branch(target) => [Some(index + 1), Some(holding(target))],
        Flow::Jump(target) => [None, Some(holding(target))],
        Flow::End => [None, None],
    };
    both.map(|to| to.filter(|&to| to < flow.len()))
}

/// A branch to a call out of line, which then jumps back, is in the function that makes the call.
/// Each loop has one, its check for interrupts, and so no path goes round a loop unnoticed.
fn of_slow_path(
    flow: &[(u32, Flow)],
    next: &[[Option<usize>; 2]],
    known: &[Option<Inlining>],
    branch: usize,
) -> Option<Inlining> {
    matches!(flow[branch].1, Flow::Branch(_)).then_some(())?;
    let is_onward = |at: usize| match flow[at].1 {
        Flow::Jump(target) => target >= flow[at].0,
        other => other == Flow::Next,
    };
    let run_from = |start: usize| {
        let path = std::iter::successors(Some(start), |&at| next[at][0].or(next[at][1]));
        path.take(MAX_SLOW_PATH).find(|&at| !is_onward(at))
    };
    next[branch].into_iter().flatten().find_map(|side| {
        let call = run_from(side).filter(|&call| call > branch && flow[call].1 == Flow::Call)?;
        let end = run_from(next[call][0]?)?;
        known[call].filter(|_| matches!(flow[end].1, Flow::Jump(_)))
    })
}
