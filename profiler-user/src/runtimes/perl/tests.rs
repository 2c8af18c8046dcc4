//! The order of frames, the search for a line, and the name of the service.

use profiler_unwind::frame::{FileOffset, ScriptWords};
use profiler_unwind::runtime::perl::ops::Op;
use profiler_unwind::runtime::perl::{flag, kind};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::lines::{Codes, Sought, refine};
use super::order::Landmarks;
use super::*;

const PERL: BinaryId = BinaryId(1);
/// Native frames are in lower case: the loop, `perl_run`, `docatch`, any other of Perl's, and XS.
const NATIVE: &str = "lrdnx";
const SCRIPT: &[(char, u64)] = &[
    ('M', kind::MAIN),
    ('F', kind::SUB),
    ('C', kind::SUB | flag::ENTRY),
    ('B', kind::SORT_BLOCK | flag::ENTRY),
    ('T', kind::SORT_BLOCK | flag::ENTRY | flag::TAIL),
    ('E', kind::EVAL | flag::ENTRY | flag::COMPILING),
];

fn frames(root_first: &str) -> Vec<Frame> {
    let frame = |name: char| match NATIVE.find(name) {
        Some(index) => Frame::Native {
            binary: if name == 'x' { BinaryId(2) } else { PERL },
            offset: FileOffset(index as u64),
            dispatch: index == 0,
        },
        None => Frame::Script(ScriptWords {
            binary: PERL,
            small: SCRIPT.iter().find(|row| row.0 == name).unwrap().1,
            words: [0; 3],
        }),
    };
    root_first.chars().rev().map(frame).collect()
}

fn arranged(walked: &str, is_whole: bool) -> Vec<Frame> {
    let landmarks = Landmarks {
        loops: vec![Mark {
            range: 0..1,
            mark: 1,
        }],
        start: 1..2,
        catchers: std::iter::once(2..3).collect(),
    };
    order::arrange(&frames(walked), PERL, is_whole, &landmarks)
}

#[test]
fn runs_go_to_their_loops() {
    for (what, walked, is_whole, expected) in [
        ("a callback", "rlnxnlMFCFn", true, "rlMFnxnlCFn"),
        ("between two comparisons", "rlMFBnn", true, "rlMFnn"),
        ("an XS method", "rlnnlMFnx", true, "rlMFnnlnx"),
        ("an eval in a callback", "rlxldlMCFn", true, "rlMxldlCFn"),
        ("a thread", "xnlMCFn", true, "xnlCFn"),
        ("an INIT block", "rnnlCn", true, "rnnlCn"),
        ("a block's last call", "rlnlnlMTCC", true, "rlMnlTCnlC"),
        ("a block's callback", "rlnlxlMTC", true, "rlMnlTxlC"),
        ("both", "rlnlxlMTCC", true, "rlMnlTCxlC"),
        ("BEGIN in eval_sv", "rlxnlMEC", true, "rlMxnlEC"),
        ("no root", "xlMFCTCn", false, "MFCxlTCn"),
        ("no loop", "MFx", false, "MFx"),
        ("a broken chain", "rlxlFn", false, "rlxlFn"),
    ] {
        assert_eq!(arranged(walked, is_whole), frames(expected), "{what}");
    }
}

#[test]
fn a_nulled_statement_gives_its_line_to_what_follows_it() {
    const SIZE: u64 = size_of::<Op>() as u64;
    const NEXT_STATE: u16 = 1;
    let op = |code: u16, [sibling, child, next]: [u64; 3], line: u32| Op {
        next: next * SIZE,
        sibling: sibling * SIZE,
        function: 1,
        target: if code == 0 { NEXT_STATE.into() } else { 0 },
        bits: code | u16::from(sibling != 0) << 14,
        flags: u8::from(child != 0) * 4,
        private: 0,
        line,
        first_child: child * SIZE,
    };
    // Statement 10 is `and(test, scope(nulled 11, call), other)`, and the call returns to statement 12.
    let ops = [
        op(NEXT_STATE, [1, 0, 2], 10),
        op(9, [7, 2, 3], 0),
        op(9, [3, 0, 1], 0),
        op(2, [6, 4, 7], 0),
        op(0, [5, 0, 5], 11),
        op(9, [0, 0, 7], 0),
        op(9, [0, 0, 0], 0),
        op(NEXT_STATE, [0, 0, 0], 12),
    ];
    let codes = Codes {
        next_state: NEXT_STATE,
        scope: 2,
        leaving: [0; 3],
    };
    let memory: &[u8] = bytemuck::cast_slice(&ops);
    let line = |sought| refine(&memory, codes, (0, 10), sought);
    let at = |index: u32| index * SIZE as u32;
    let lines = [2, 5, 6, 7].map(|index| line(Sought::Op(at(index))));
    assert_eq!(lines, [Some(10), Some(11), Some(10), None]);
    assert_eq!(line(Sought::ReturnTo(at(7))), Some(11));
    assert_eq!(refine(&memory, codes, (0, 3), Sought::Op(at(5))), None);
}

#[test]
fn the_script_is_found_among_the_options() {
    for (command, expected) in [
        ("/usr/bin/perl -w /usr/bin/exiftool a.jpg", Some("exiftool")),
        (
            "perl5.36.0 -Ilib -wI lib -Mfeature=say jobs/mail.pl",
            Some("mail"),
        ),
        ("perl -i.new -d:Trace -- -odd.pl", Some("-odd")),
        ("perl -lane secret", None),
        ("perl -i -E secret", None),
        ("perl - secret", None),
        ("perl", None),
        ("perldoc secret", None),
        ("starman worker", None),
    ] {
        let command = command.replace(' ', "\0") + "\0";
        assert_eq!(service::script(&command), expected, "{command:?}");
    }
    assert_eq!(service::script("perl\0cut"), None);
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn arranging_keeps_the_order_of_each_kind_and_every_callee(walked in "[lrdnx]{0,12}M?[FCBTE]{0,8}[nx]{0,2}", is_whole: bool) {
        let parts = |frames: Vec<Frame>| -> (Vec<_>, Vec<_>) {
            frames.into_iter().partition(|frame| frame.script().is_some())
        };
        let ((chain, native), (kept, rest)) = (parts(frames(&walked)), parts(arranged(&walked, is_whole)));
        prop_assert_eq!(native, rest);
        // Only the two ends may be left out.
        prop_assert!(kept.len() + 2 >= chain.len());
        prop_assert!(chain.starts_with(&kept) || chain[1..].starts_with(&kept));
    }

    #[test]
    fn no_bytes_make_a_reader_panic(words in prop::collection::vec(prop_oneof![0..200u64, Just(4 << 16 | 1 << 14), any::<u64>()], 0..40)) {
        fuzz(bytemuck::cast_slice(&words));
    }
}
