//! Python's threads: whose frames they run, and what they are called.

use pilotlight_tests::workload::{Build, source};
use pilotlight_tests::{Process, Stack, needs_root, recorder};

use crate::python::{Python, follow, passes, python_frames};

fn a_thread_has_the_frames_of_the_state_that_it_runs(python: Python) {
    let lender = Build::of("python/lender.c").named("lender.so").finish();
    let mut command = python.interpreter();
    command.arg(source("python/states.py")).arg(lender);
    let (stacks, _) = follow(command, 1999);
    // Names are qualified from 3.11.
    let names = |stack: &Stack| {
        let frames = python_frames(stack).into_iter();
        Vec::from_iter(frames.map(|frame| frame.0.rsplit('.').next().unwrap().to_owned())).join(";")
    };
    let mut right = 0;
    for (name, callers) in [
        ("guest", "_bootstrap;_bootstrap_inner;run;host;<module>;"),
        ("own", "<module>;host;<module>;"),
        ("lent", ""),
    ] {
        let work = stacks.filter(|stack| passes(stack, &format!("{name}_inner")));
        let inner = format!("{callers}{name}_outer;{name}_inner");
        work.assert_complete(0.99)
            .assert_never("other callers", |stack| {
                stack.stop.is_none()
                    && ![inner.clone(), format!("{inner};{name}_leaf")].contains(&names(stack))
            });
        right += work.total();
    }
    // A stack that had lost its inner frames would not be counted above.
    assert!(right * 100 >= stacks.total() * 90, "{stacks}");
}

fn a_thread_has_the_name_that_it_was_given(python: Python) {
    let mut command = python.interpreter();
    command.arg(source("python/named.py"));
    let recording = recorder()
        .options(&["--by", "thread"])
        .follow(Process::gated(command));
    for (function, name) in [
        ("plain", "invoices"),
        ("long_and_foreign", "Überweisungen für 東京"),
        ("renamed", "after"),
        ("pooled", "pool_0"),
        ("main", "python3"),
    ] {
        let work = (recording.stacks).assert_often(function, |stack| {
            stack.user.windows(2).any(|pair| pair == [function, "spin"])
        });
        let label = format!("[thread {name} ");
        let named = work.assert_often(name, |stack| stack.user[0].starts_with(&label));
        assert!(named.total() * 2 > work.total(), "{work}");
    }
    (recording.stacks).assert_often("worker", |stack| {
        stack
            .user
            .first()
            .is_some_and(|root| root.starts_with("[thread worker "))
    });
}

macro_rules! tests {
    ($($build:ident: $python:expr,)*) => {$(
        mod $build {
            use super::*;

            #[test]
            fn states() {
                needs_root!();
                a_thread_has_the_frames_of_the_state_that_it_runs($python);
            }

            #[test]
            fn names() {
                needs_root!();
                a_thread_has_the_name_that_it_was_given($python);
            }
        }
    )*};
}

tests! {
    v3_9: Python::Program("3.9"),
    v3_10: Python::Program("3.10"),
    v3_11: Python::Debian,
    v3_12: Python::Program("3.12"),
    v3_13: Python::Program("3.13"),
    v3_13_free_threaded: Python::Program("3.13t"),
    v3_14: Python::Program("3.14"),
    v3_14_free_threaded: Python::Program("3.14t"),
}
