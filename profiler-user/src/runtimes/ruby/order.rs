//! Deals the Ruby frames of a stack out to the native frames that run them.
//!
//! The frames fall into runs, one for each call of `vm_exec`: some Ruby code, and then C methods,
//! each of which has been called from C but the first. From the root, with Ruby's frames in capitals:
//!
//! ```text
//! vm_exec vm_exec_core MAIN vm_call_cfunc ARRAY#EACH rb_ary_each rb_yield vm_exec vm_exec_core BLOCK
//! ```
//!
//! A frame is pushed before the call that runs it and popped before that returns. Both happen at the
//! leaf, so the pairs are counted from the root.

use std::ops::Range;

use profiler_unwind::frame::{BinaryId, Frame};
use profiler_unwind::runtime::ruby::flag;
use serde::{Deserialize, Serialize};

use crate::runtimes::dealing::{has, lies_in};

/// The file offsets of native code that says something about the Ruby frames on its leaf side.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Landmarks {
    /// `vm_exec`, in parts.
    pub entry: Vec<Range<u64>>,
    /// `vm_exec_core`, in parts.
    pub interpreter: Vec<Range<u64>>,
    /// The instructions that call a C method.
    pub calls: Vec<Range<u64>>,
}

struct Dealer<'a> {
    landmarks: &'a Landmarks,
    binary: BinaryId,
    /// Root first.
    frames: Vec<Frame>,
}

impl Dealer<'_> {
    fn is_in(&self, frame: &Frame, code: &[Range<u64>]) -> bool {
        code.iter().any(|part| lies_in(frame, self.binary, part))
    }

    fn is_own(&self, frame: &Frame) -> bool {
        matches!(frame, Frame::Script(words) if words.binary == self.binary)
    }

    /// `native` has the frames from one call of `vm_exec` up to the next.
    fn deal(&mut self, native: &[Frame], run: &[Frame]) {
        let Landmarks {
            entry,
            interpreter,
            calls,
        } = self.landmarks;
        let runs_code = |frame: &Frame| {
            self.is_own(frame) || self.is_in(frame, entry) || self.is_in(frame, interpreter)
        };
        let runner = native.iter().rposition(runs_code);
        // The interpreter may have the call of a C method in its own code.
        let is_call = |at: &usize| self.is_in(&native[*at], calls);
        let places = Vec::from_iter((runner.unwrap_or(0)..native.len()).filter(is_call));

        let methods = run.iter().filter(|it| has(it, flag::C_METHOD)).count();
        // Compiled code calls a C method by itself.
        let is_direct = methods > places.len() && runner.is_some_and(|at| self.is_own(&native[at]));
        let (code, mut methods) = run.split_at(run.len() - methods + usize::from(is_direct));
        let mut done = runner.map_or(0, |at| at + 1);
        self.frames.extend(native[..done].iter().chain(code));
        for place in places {
            let Some(method) = methods.split_off_first() else {
                break;
            };
            self.frames.extend(&native[done..place + 1]);
            self.frames.push(*method);
            done = place + 1;
        }
        self.frames.extend(methods.iter().chain(&native[done..]));
    }
}

/// Cuts `frames` before each that `starts` a part. The first part has none of those, and may be empty.
fn split(frames: &[Frame], starts: impl Fn(&Frame) -> bool) -> Vec<&[Frame]> {
    let (head, rest) = frames.split_at(frames.iter().position(&starts).unwrap_or(frames.len()));
    Vec::from_iter(std::iter::once(head).chain(rest.chunk_by(|_, next| !starts(next))))
}

/// `walked` is leaf first, and `is_whole` if it reaches the root.
pub(super) fn arrange(
    walked: &[Frame],
    binary: BinaryId,
    is_whole: bool,
    landmarks: &Landmarks,
) -> Vec<Frame> {
    let mut dealer = Dealer {
        landmarks,
        binary,
        frames: Vec::with_capacity(walked.len()),
    };
    let is_ruby = |frame: &Frame| dealer.is_own(frame) && !has(frame, flag::COMPILED);
    let (ruby, native): (Vec<_>, Vec<_>) = walked.iter().rev().copied().partition(is_ruby);
    let runs = split(&ruby, |frame| has(frame, flag::ENTRY));
    let calls = split(&native, |frame| dealer.is_in(frame, &landmarks.entry));

    // Without the root, pairs can only be counted from the leaf.
    let surplus = |more: usize, fewer| more.saturating_sub(fewer) * usize::from(!is_whole);
    let (outer, runs) = runs.split_at(surplus(runs.len(), calls.len()));
    dealer.frames.extend(outer.concat());
    let (idle, calls) = calls.split_at(surplus(calls.len(), runs.len()));
    dealer.frames.extend(idle.concat());
    let mut runs = runs.iter().copied();
    for native in calls {
        dealer.deal(native, runs.next().unwrap_or_default());
    }
    // What is left is about to run.
    dealer.frames.extend(runs.flatten());
    dealer.frames.reverse();
    dealer.frames
}

#[cfg(test)]
mod tests {
    use profiler_unwind::frame::{FileOffset, ScriptWords};
    use proptest::prelude::*;

    use super::*;

    const RUBY: BinaryId = BinaryId(1);
    /// Native frames: `vm_exec`, the interpreter, the call of a C method, and any other.
    const NATIVE: &str = "eicn";
    const SCRIPT: &[(char, u64)] = &[
        ('j', flag::COMPILED),
        ('M', flag::ENTRY),
        ('B', flag::ENTRY),
        ('F', 0),
        ('C', flag::C_METHOD),
        ('D', flag::C_METHOD),
    ];

    fn frames(root_first: &str) -> Vec<Frame> {
        let frame = |name: char| match SCRIPT.iter().find(|row| row.0 == name) {
            Some(&(_, small)) => Frame::Script(ScriptWords {
                binary: RUBY,
                small,
                words: [name.into(), 0, 0],
            }),
            None => Frame::Native {
                binary: RUBY,
                offset: FileOffset(NATIVE.find(name).unwrap() as u64),
                dispatch: false,
            },
        };
        root_first.chars().rev().map(frame).collect()
    }

    fn arranged(walked: &str, is_whole: bool) -> Vec<Frame> {
        let [entry, interpreter, calls] = [0, 1, 2].map(|at| std::iter::once(at..at + 1).collect());
        let landmarks = Landmarks {
            entry,
            interpreter,
            calls,
        };
        arrange(&frames(walked), RUBY, is_whole, &landmarks)
    }

    #[test]
    fn runs_go_to_their_calls() {
        for (what, walked, is_whole, expected) in [
            ("a block", "neincneMFCBi", true, "neiMFncCneiB"),
            ("C calls C", "neicncMCDn", true, "neiMcCncDn"),
            ("compiled code", "neijncMFCDn", true, "neijMFCncDn"),
            ("through a helper", "nejncMCn", true, "nejMncCn"),
            ("no Ruby code", "ncCn", true, "ncCn"),
            ("not started", "neicMCBn", true, "neiMcCnB"),
            ("returning", "neicneMC", true, "neiMcCne"),
            ("not called yet", "neMCin", true, "neiMCn"),
            ("no root", "neMCBCBin", false, "MCBCneiBn"),
            ("broken frames", "neicneFin", false, "neicneiFn"),
        ] {
            assert_eq!(arranged(walked, is_whole), frames(expected), "{what}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn both_kinds_of_frames_keep_their_order(walked in "[eicnjMBFCD]{0,40}", is_whole: bool) {
            let is_ruby = |it: &Frame| it.script().is_some() && !has(it, flag::COMPILED);
            let parts = |all: Vec<Frame>| all.into_iter().partition::<Vec<_>, _>(is_ruby);
            prop_assert_eq!(parts(arranged(&walked, is_whole)), parts(frames(&walked)));
        }
    }
}
