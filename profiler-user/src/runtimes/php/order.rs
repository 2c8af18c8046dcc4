//! Deals the PHP frames of a stack out to the native frames that run them.
//!
//! The chain falls into runs, each of which starts with a call from C. A run of PHP code belongs
//! to a call of `execute_ex`, but the two do not always pair up: a frame joins the chain shortly
//! before its loop starts, and leaves it before its variables are freed. Both happen at the leaf,
//! so the pairs are counted from the root.

use std::ops::Range;

use profiler_unwind::frame::{BinaryId, Frame};
use profiler_unwind::runtime::php::flag;
use serde::{Deserialize, Serialize};

use crate::runtimes::dealing::{has, lies_in};

/// The file offsets of native functions that say something about the PHP frames on their leaf side.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Landmarks {
    /// `execute_ex`, in parts.
    pub loops: Vec<Range<u64>>,
    /// `zend_call_function`
    pub call: Range<u64>,
    /// `zend_objects_destroy_object`
    pub destroy: Range<u64>,
}

/// The stack of one PHP binary, taken apart. Both parts are root first.
struct Parts<'a> {
    landmarks: &'a Landmarks,
    binary: BinaryId,
    chain: Vec<Frame>,
    rest: Vec<Frame>,
}

impl<'a> Parts<'a> {
    fn new(binary: BinaryId, landmarks: &'a Landmarks, frames: &[Frame]) -> Self {
        let in_chain = |frame: &Frame| {
            matches!(frame, Frame::Script(words) if words.binary == binary)
                && !has(frame, flag::JIT_LOOP)
        };
        let (mut chain, rest): (Vec<_>, _) = frames.iter().rev().copied().partition(in_chain);
        chain
            .chunk_by_mut(|a, b| has(a, flag::DELEGATING) && has(b, flag::DELEGATING))
            .for_each(<[Frame]>::reverse);
        Self {
            landmarks,
            binary,
            chain,
            rest,
        }
    }

    fn is_loop(&self, frame: &Frame) -> bool {
        match *frame {
            Frame::Script(words) => words.binary == self.binary,
            _ => (self.landmarks.loops.iter()).any(|part| self.is_in(frame, part)),
        }
    }

    fn is_in(&self, frame: &Frame, function: &Range<u64>) -> bool {
        lies_in(frame, self.binary, function)
    }

    fn runs(&self) -> Vec<&[Frame]> {
        let goes_on = |outer: &Frame, inner: &Frame| {
            has(outer, flag::DELEGATING) || !has(inner, flag::ENTRY | flag::DELEGATING)
        };
        self.chain.chunk_by(goes_on).collect()
    }
}

/// `frames` are leaf first, and `is_whole` if they reach the root.
pub(super) fn arrange(
    walked: &[Frame],
    binary: BinaryId,
    is_whole: bool,
    landmarks: &Landmarks,
) -> Vec<Frame> {
    let parts = Parts::new(binary, landmarks, walked);
    let runs = parts.runs();
    let needs_loop = |run: &[Frame]| !(has(&run[0], flag::INTERNAL) && has(&run[0], flag::ENTRY));
    let loops = parts
        .rest
        .iter()
        .filter(|frame| parts.is_loop(frame))
        .count();
    let mut wanted = runs.iter().filter(|run| needs_loop(run)).count();
    let mut spare = loops.saturating_sub(wanted);
    let mut runs = runs.into_iter().peekable();

    let mut frames = Vec::with_capacity(walked.len());
    // Without the root, pairs can only be counted from the leaf.
    while let Some(run) = runs.next_if(|run| !is_whole && (wanted > loops || !needs_loop(run))) {
        wanted -= usize::from(needs_loop(run));
        frames.extend(run);
    }
    let mut destroying = false;
    for frame in &parts.rest {
        // A JIT stub that was left by its frame pointer hides the loop that it runs in.
        if wanted > loops && matches!(frame, Frame::Anonymous { .. }) {
            wanted -= 1;
            frames.extend(runs.next().into_iter().flatten());
        }
        frames.push(*frame);
        destroying |= parts.is_in(frame, &landmarks.destroy);
        if parts.is_in(frame, &landmarks.call) {
            frames.extend(runs.next_if(|run| !needs_loop(run)).into_iter().flatten());
        } else if parts.is_loop(frame) {
            while let Some(run) = runs.next_if(|run| !needs_loop(run)) {
                frames.extend(run);
            }
            // A loop that is freeing its last frame's variables can call their destructors.
            let is_early = |run: &&[Frame]| has(&run[0], flag::DESTRUCTOR) && !destroying;
            if spare > 0 && (!is_whole || runs.peek().is_some_and(is_early)) {
                spare -= 1;
            } else {
                frames.extend(runs.next().into_iter().flatten());
            }
            destroying = false;
        }
    }
    // What is left has not started to run.
    frames.reverse();
    frames
}

#[cfg(test)]
mod tests {
    use profiler_unwind::frame::{FileOffset, ScriptWords};

    use super::*;

    const PHP: BinaryId = BinaryId(1);
    /// Native frames are in lower case: a loop, `zend_call_function`, the destroyer, any other.
    const NATIVE: &str = "lcdn";
    const SCRIPT: &[(char, u64)] = &[
        ('M', flag::ENTRY),
        ('F', 0),
        ('I', flag::INTERNAL),
        ('J', flag::INTERNAL | flag::ENTRY),
        ('C', flag::ENTRY),
        ('D', flag::ENTRY | flag::DESTRUCTOR),
        ('X', flag::DELEGATING),
        ('Y', flag::DELEGATING),
    ];

    fn frames(root_first: &str) -> Vec<Frame> {
        let frame = |name: char| match NATIVE.find(name) {
            Some(index) => Frame::Native {
                binary: PHP,
                offset: FileOffset(index as u64),
                dispatch: index == 0,
            },
            None => Frame::Script(ScriptWords {
                binary: PHP,
                small: SCRIPT.iter().find(|row| row.0 == name).unwrap().1,
                words: [name.into(), 0, 0],
            }),
        };
        root_first.chars().rev().map(frame).collect()
    }

    #[test]
    fn runs_go_to_their_loops() {
        let landmarks = Landmarks {
            loops: std::iter::once(0..1).collect(),
            call: 1..2,
            destroy: 2..3,
        };
        for (what, walked, is_whole, expected) in [
            ("a callback", "nlnclMFICFn", true, "nlMFInclCFn"),
            ("not started", "nlMICnc", true, "nlMInc"),
            ("returning", "nlnclMIn", true, "nlMIncln"),
            ("an internal callback", "nlMIJncn", true, "nlMIncJn"),
            ("freed on return", "nlncldclMID", true, "nlMIncldclD"),
            ("yield from", "nlnlMYXC", true, "nlMnlXYC"),
            ("no root", "nclMICIC", false, "MICInclC"),
            ("a broken chain", "nlnclFn", false, "nlnclFn"),
        ] {
            let stack = arrange(&frames(walked), PHP, is_whole, &landmarks);
            assert_eq!(stack, frames(expected), "{what}");
        }
    }
}
