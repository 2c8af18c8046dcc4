//! Generated code with no frame pointer among interpreted frames.

use std::process::Command;

use pilotlight_tests::workload::{Build, source};
use pilotlight_tests::{Process, Stack, Stacks, cmd, needs_root, recorder};

use crate::php;
use crate::python::{Python, follow, order, packages, passes, python_frames};

const GAP: &str = "[gap: native frames missing]";
const CALLERS: [&str; 4] = ["<module>", "outer", "middle", "inner"];
/// One for each way in which frames are tied to calls, and one that is a library.
const PYTHONS: [Python; 4] = [
    Python::Program("3.9"),
    Python::Program("3.10"),
    Python::Debian,
    Python::Library("3.14"),
];

fn generated(mut python: Command, how: &str) -> Command {
    let library = Build::of("generator.c").named("generator.so").finish();
    python
        .arg(source("python/generated.py"))
        .arg(library)
        .arg(how);
    python
}

fn is_generated(frame: &str) -> bool {
    frame.starts_with("[anonymous]")
}

/// Asserts that the samples which pass `is_work` have these Python frames, and returns them.
#[track_caller]
fn assert_callers(stacks: &Stacks, callers: &[&str], is_work: impl Fn(&Stack) -> bool) -> Stacks {
    let work = stacks.assert_often("the work", is_work);
    let is_right = |stack: &Stack| {
        python_frames(stack)
            .iter()
            .map(|frame| frame.0)
            .eq(callers.iter().copied())
    };
    let wrong = work.filter(|stack| !is_right(stack));
    assert!(
        wrong.total() * 50 <= work.total(),
        "of {}:\n{wrong}",
        work.total()
    );
    wrong.assert_never("wrong callers", |stack| stack.stop.is_none());
    work.filter(is_right)
}

fn in_kernel(stack: &Stack) -> bool {
    is_generated(stack.leaf())
}

#[test]
fn callers_stay_and_the_gap_is_marked() {
    needs_root!();
    for python in PYTHONS {
        let (stacks, _) = follow(generated(python.interpreter(), "bare"), 999);
        let work = assert_callers(&stacks, &CALLERS, in_kernel);
        let marked = work.assert_often("a gap", |stack| {
            stack.stop.is_some() && stack.user[stack.user.len() - 2] == GAP
        });
        assert!(marked.total() * 100 >= work.total() * 98, "{work}");
    }
}

#[test]
fn frames_on_both_sides_of_a_gap_come_once() {
    needs_root!();
    for python in PYTHONS {
        let (stacks, _) = follow(generated(python.interpreter(), "callback"), 999);
        let callers = [&CALLERS[..], &["called_back"]].concat();
        let path = ["inner", GAP, "called_back"];
        assert_callers(&stacks, &callers, |stack| passes(stack, "called_back"))
            .assert_never("a misplaced gap", |stack| order(stack, &path) != path);
    }
}

#[test]
fn a_frame_pointer_that_skips_a_caller_leaves_a_gap() {
    needs_root!();
    let (stacks, _) = follow(generated(Python::Debian.interpreter(), "stale"), 999);
    let work = assert_callers(&stacks, &CALLERS, in_kernel);
    work.assert_never("a silent gap", |stack| {
        !stack.has("call_kernel")
            && (stack.stop.is_none() || order(stack, &["launch", GAP]) != ["launch", GAP])
    });
}

#[test]
fn an_interpreter_that_no_walk_has_reached_is_found() {
    needs_root!();
    for python in [Python::Program("3.12"), Python::Library("3.14")] {
        let mut workload = Process::start(generated(python.interpreter(), "forever"));
        workload.wait_for_line("running");
        let live = recorder()
            .options(&["--lines", "-d", "3s"])
            .attach(&["--pid", &workload.pid()]);
        live.finish().stacks.assert_often("the callers", |stack| {
            in_kernel(stack) && order(stack, &CALLERS) == CALLERS
        });
    }
}

/// Until the agent has read the data, which it does within a second or so, stacks have a gap.
#[track_caller]
fn assert_registered_data_is_used(python: Python, how: &str, native_caller: &str) {
    let mut python = python.interpreter();
    python.env("PYTHONPATH", packages());
    let (stacks, _) = follow(generated(python, how), 999);
    let work = assert_callers(&stacks, &CALLERS, in_kernel);
    let whole = work.assert_often("a whole stack", |stack| stack.stop.is_none());
    whole.assert_never("a missing frame", |stack| {
        stack.has(GAP) || !stack.user.iter().any(|frame| frame.contains(native_caller))
    });
}

#[test]
fn frames_that_are_registered_for_exceptions_are_walked() {
    needs_root!();
    // Debian's libgcc keeps lists, and conda-forge's a tree.
    for python in [Python::Debian, Python::Program("3.14")] {
        assert_registered_data_is_used(python, "registered", "ffi_call");
    }
}

#[test]
fn numba_is_walked_by_what_it_tells_debuggers() {
    needs_root!();
    assert_registered_data_is_used(Python::Debian, "numba", "Dispatcher_call");
}

#[test]
fn the_trampolines_of_perf_support_repeat_no_frame() {
    needs_root!();
    for version in ["3.12", "3.13", "3.14"] {
        let mut python = Python::Program(version).interpreter();
        python.args(["-X", "perf"]);
        let (stacks, _) = follow(generated(python, "plain"), 999);
        let callers = [&CALLERS[..], &["scramble"]].concat();
        assert_callers(&stacks, &callers, |stack| passes(stack, "scramble"))
            .assert_complete(0.99)
            .assert_never("a trampoline", |stack| {
                stack.user.iter().any(|frame| frame.starts_with("py::"))
            });
    }
}

#[test]
fn php_keeps_the_callers_of_a_compiled_pattern() {
    needs_root!();
    for version in ["7.4", "8.5"] {
        let workload = Process::gated(cmd!(
            php::interpreter(version),
            "-n",
            php::script("patterns.php")
        ));
        let stacks = recorder().follow(workload).stacks;
        let path = ["{main}", "scan", "array_map", "search", "preg_match_all"];
        let work = stacks.assert_often("the pattern", in_kernel);
        work.assert_never("other callers", |stack| order(stack, &path) != path);
        work.assert_never("a silent gap", |stack| {
            stack.stop.is_some() != stack.has(GAP)
        });
    }
}
