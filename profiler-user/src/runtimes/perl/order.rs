//! Deals the Perl frames of a stack out to the calls of the loop that run them.
//!
//! The frames fall into runs, each of which starts with one that returns to C. Runs and loops pair
//! up, except at the leaf: a context is there before its loop starts, and between the calls of a
//! sort block. So the pairs are counted from the root.
//!
//! ```text
//! frames   (main) a | (sort block) b
//! native   perl_run  loop  Perl_pp_sort  loop  Perl_pp_add
//! result   perl_run  loop  (main) a  Perl_pp_sort  loop  (sort block) b  Perl_pp_add
//! ```

use std::collections::VecDeque;
use std::ops::Range;

use profiler_unwind::frame::{BinaryId, Frame};
use profiler_unwind::runtime::perl::{flag, kind};
use serde::{Deserialize, Serialize};

use crate::binary::tables::Mark;

/// The file offsets of the loop, and of the functions that say what a call of it is for.
#[derive(Serialize, Deserialize)]
pub(super) struct Landmarks {
    pub loops: Vec<Mark>,
    /// `perl_run`
    pub start: Range<u64>,
    /// The callees of `eval`'s op. One is `docatch`, whose loop takes over from the one that called it.
    pub catchers: Vec<Range<u64>>,
}

/// A call of the loop.
struct Loop {
    /// Its place among the native frames, or that of the last one which has taken over from it.
    at: usize,
    is_main: bool,
    /// Whether another binary has a frame between the loop before it and this one.
    is_from_xs: bool,
}

fn has(frame: &Frame, flags: u64) -> bool {
    frame.script().is_some_and(|it| it.small & flags == flags)
}

fn is(frame: &Frame, kind: u64) -> bool {
    frame
        .script()
        .is_some_and(|it| it.small & kind::MASK == kind)
}

/// `native` is root first.
fn loops(native: &[Frame], own: BinaryId, landmarks: &Landmarks) -> Vec<Loop> {
    let offset = |frame: &Frame| match *frame {
        Frame::Native { binary, offset, .. } if binary == own => Some(offset.0),
        _ => None,
    };
    let is_in =
        |frame: &Frame, code: &Range<u64>| offset(frame).is_some_and(|it| code.contains(&it));
    let mut loops: Vec<Loop> = Vec::new();
    for (at, frame) in native.iter().enumerate() {
        if !landmarks.loops.iter().any(|part| is_in(frame, &part.range)) {
            continue;
        }
        let callers = &native[loops.last().map_or(0, |last| last.at + 1)..at];
        let is_catcher = |caller| landmarks.catchers.iter().any(|it| is_in(caller, it));
        match loops.last_mut() {
            Some(last) if callers.last().is_some_and(is_catcher) => last.at = at,
            _ => loops.push(Loop {
                at,
                // `run_body` lies between the two unless it is inlined.
                is_main: (callers.iter().rev().take(2)).any(|it| is_in(it, &landmarks.start)),
                is_from_xs: callers.iter().any(|caller| offset(caller).is_none()),
            }),
        }
    }
    loops
}

fn runs(chain: &[Frame]) -> VecDeque<&[Frame]> {
    // `eval_sv` starts its loop only when it has compiled its text.
    let has_no_loop = |it: &Frame| is(it, kind::EVAL) && has(it, flag::ENTRY | flag::COMPILING);
    let starts = |it: &Frame| has(it, flag::ENTRY) || is(it, kind::MAIN);
    (chain.chunk_by(|outer, inner| has_no_loop(outer) || !starts(inner))).collect()
}

/// The frames that follow each loop.
fn deal_from_root(mut runs: VecDeque<&[Frame]>, loops: &[Loop]) -> Vec<Vec<Frame>> {
    let mut hands = vec![Vec::new(); loops.len()];
    for (index, (call, hand)) in loops.iter().zip(&mut hands).enumerate() {
        // In a thread, or under a program that embeds Perl, the bottom statement runs nowhere.
        let main = runs.pop_front_if(|run| is(&run[0], kind::MAIN));
        hand.extend(
            main.filter(|run| call.is_main || run.len() > 1)
                .unwrap_or_default(),
        );
        if !call.is_main {
            hand.extend(runs.pop_front().unwrap_or_default());
        }
        // Only XS calls a sub on the stack of a block.
        let later = &loops[index + 1..];
        let is_callback =
            runs.len() <= later.len() && later.first().is_some_and(|it| it.is_from_xs);
        if hand.last().is_some_and(|last| has(last, flag::TAIL)) && !is_callback {
            hand.extend(
                runs.pop_front_if(|run| !is(&run[0], kind::MAIN))
                    .unwrap_or_default(),
            );
        }
    }
    // A single frame that is left over does not run now.
    runs.pop_back_if(|run| run.len() == 1);
    if let Some(last) = hands.last_mut() {
        last.extend(runs.into_iter().flatten());
    }
    hands
}

/// The frames that follow each loop. Those that stay in `runs` have no loop in the stack.
fn deal_from_leaf(runs: &mut VecDeque<&[Frame]>, loops: &[Loop]) -> Vec<Vec<Frame>> {
    let mut hands = vec![Vec::new(); loops.len()];
    for hand in hands.iter_mut().rev() {
        hand.extend(runs.pop_back().unwrap_or_default());
        let block = runs.pop_back_if(|run| run.last().is_some_and(|last| has(last, flag::TAIL)));
        hand.splice(..0, block.unwrap_or_default().iter().copied());
    }
    hands
}

/// `walked` is leaf first, and `is_whole` if it reaches the root.
pub(super) fn arrange(
    walked: &[Frame],
    binary: BinaryId,
    is_whole: bool,
    landmarks: &Landmarks,
) -> Vec<Frame> {
    let is_own = |frame: &Frame| frame.script().is_some_and(|it| it.binary == binary);
    let (chain, native): (Vec<_>, Vec<_>) = walked.iter().rev().copied().partition(is_own);
    let (mut runs, loops) = (runs(&chain), loops(&native, binary, landmarks));
    let hands = match is_whole && !loops.is_empty() {
        true => deal_from_root(std::mem::take(&mut runs), &loops),
        false => deal_from_leaf(&mut runs, &loops),
    };
    let mut frames = Vec::from_iter(runs.into_iter().flatten().copied());
    let mut hands = loops.iter().zip(hands).peekable();
    for (at, &frame) in native.iter().enumerate() {
        frames.push(frame);
        let hand = hands.next_if(|(call, _)| call.at == at);
        frames.extend(hand.into_iter().flat_map(|(_, hand)| hand));
    }
    frames.reverse();
    frames
}
