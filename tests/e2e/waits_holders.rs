//! The holder of a lock or of the GIL, against the workloads' source.

use pilotlight_tests::machine::{full_matrix, tool};
use pilotlight_tests::workload::{program, source};
use pilotlight_tests::{cmd, needs_root};
use profiler_model::label;

use crate::python::Python;
use crate::waits::{asleep, share, wall};

#[test]
fn a_holder_changes_while_the_waiter_sleeps_on_and_the_time_adds_up() {
    needs_root!();
    // There a lock's owner has another number than for the profiler.
    let namespace = ["--pid", "--fork", "--mount-proc"];
    let mut workload = cmd!(tool("unshare"));
    workload.args(namespace).arg(program("contended.c"));
    let (profile, recording) = wall(&[], |it| it.command(workload));
    let holders = asleep(&profile, "last", label::WAIT_HOLDER);
    let waited: f64 = recording.output.stdout["waited ".len()..]
        .trim()
        .parse()
        .unwrap();
    let time = |part| share(&holders, part) * holders.values().sum::<u64>() as f64;
    assert!(
        (time("") / waited - 1.0).abs() < 0.1,
        "{waited}: {holders:#?}"
    );
    assert!(time("> hold_asleep (contended.c:") > 0.6e9, "{holders:#?}");
    assert!(time("> hold_busy (contended.c:") > 0.35e9, "{holders:#?}");
    assert!(time("hold_asleep") < waited - 0.4e9, "{holders:#?}");
    let report = &recording.output.stderr;
    assert!(report.contains("% held at main (contended.c:"), "{report}");
}

#[test]
fn a_holder_is_never_shown_outside_the_lock() {
    needs_root!();
    let (profile, _) = wall(&[], |it| it.command(cmd!(program("contended.c"), "turns")));
    let holders = asleep(&profile, "take_turns", label::WAIT_HOLDER);
    assert!(share(&holders, "> inside") > 0.1, "{holders:#?}");
    assert_eq!(share(&holders, "outside"), 0.0, "{holders:#?}");
}

#[test]
fn the_gil_is_told_from_pythons_other_locks_and_has_a_holder() {
    needs_root!();
    let mut builds = vec![
        Python::Program("3.9"),
        Python::Debian,
        Python::Library("3.14"),
    ];
    if full_matrix() {
        builds.extend(["3.10", "3.11", "3.12", "3.13", "3.14"].map(Python::Program));
    }
    for python in builds {
        let mut workload = python.interpreter();
        workload.arg(source("python/contended.py"));
        let (profile, recording) = wall(&[], |it| it.command(workload));
        for (function, kind, least) in [
            ("respond", "gil", 0.7),
            ("take_lock", "lock", 0.8),
            ("await_event", "condition", 0.8),
            ("main", "thread", 0.7),
        ] {
            let kinds = asleep(&profile, function, label::WAIT_KIND);
            let line = &recording.output.line;
            assert!(
                share(&kinds, kind) > least,
                "{function}: {kinds:?} of {line}"
            );
        }
        let holders = asleep(&profile, "respond", label::WAIT_HOLDER);
        assert!(
            share(&holders, "crunch (contended.py:") > 0.6,
            "{holders:#?}"
        );
    }
}
