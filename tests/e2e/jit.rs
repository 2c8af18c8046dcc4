//! Perf maps and jitdumps that are awkward, damaged or not to be trusted, and VTune's API.

use std::process::Command;

use pilotlight_tests::machine::{scratch, tool};
use pilotlight_tests::workload::Build;
use pilotlight_tests::{Process, Recording, Stacks, cmd, needs_root, pilotlight, recorder, run};

/// The process is named after its mode.
fn generator(mode: &str) -> Command {
    cmd!(Build::of("jit/generator.c").named(mode).finish(), mode)
}

/// Records generators one after another, each from its first gate to its last, and leaves them there.
fn record_held<const N: usize>(commands: [Command; N]) -> (Recording, [Process; N]) {
    let mut workloads = commands.map(Process::gated);
    let pids = workloads.each_ref().map(Process::pid);
    let live = recorder().attach(&Vec::from_iter(pids.iter().flat_map(|pid| ["--pid", pid])));
    for workload in &mut workloads {
        workload.release();
        workload.wait_for_line("gate 3");
    }
    (live.interrupt(), workloads)
}

/// Asserts that `callback` is often seen, and always below a frame that has no name.
#[track_caller]
fn assert_unnamed_above(stacks: &Stacks, callback: &str) {
    stacks.assert_path(&format!("main;run;*;{callback}"));
    stacks.with(callback).assert_never("a name", |stack| {
        !stack
            .user
            .iter()
            .any(|frame| frame.starts_with("[anonymous]+0x"))
    });
}

/// Asserts that the summary has this advice on a program, and that the counts still come last.
#[track_caller]
pub fn assert_note(recording: &Recording, program: &str, advice: &str) {
    let summary = &recording.output.stderr;
    let start = format!("note: generated code in {program} ");
    let is_note = |line: &str| line.starts_with(&start) && line.contains(advice);
    assert!(summary.lines().any(is_note), "{summary}");
    assert!(summary.trim_end().ends_with(" lost"), "{summary}");
}

pub fn doctor(workload: &Process) -> String {
    run(cmd!(pilotlight(), "doctor", "--pid", workload.pid()))
}

#[test]
fn only_the_bad_lines_and_records_are_skipped() {
    needs_root!();
    let stacks = record_held(["messy", "cut"].map(generator)).0.stacks;
    for (mode, name) in [("messy", "demo::for_even"), ("cut", "for_even")] {
        stacks
            .of(mode)
            .assert_path(&format!("main;run;{name};even"));
        assert_unnamed_above(&stacks.of(mode), "odd");
    }
}

#[test]
fn names_follow_code_that_is_replaced() {
    needs_root!();
    let modes = ["append", "rewrite", "dump"];
    let stacks = record_held(modes.map(generator)).0.stacks;
    for mode in modes {
        for (callback, right, wrong) in [
            ("even", "for_even", "for_odd"),
            ("odd", "for_odd", "for_even"),
        ] {
            let stacks = stacks.of(mode).with(callback);
            stacks.assert_never("the other code's name", |stack| stack.has(wrong));
            // Only a jitdump tells exactly when the code changed.
            let least = if mode == "dump" { 1.0 } else { 0.5 };
            let named = stacks.with(right).total();
            let complete = stacks.assert_often("a root", |stack| stack.stop.is_none());
            assert!(named as f64 >= least * complete.total() as f64, "{stacks}");
        }
    }
}

#[test]
fn a_map_of_two_million_lines_takes_bounded_memory() {
    needs_root!();
    let (small, _) = record_held([generator("silent")]);
    let (huge, _) = record_held([generator("huge")]);
    huge.stacks.assert_path("main;run;for_even;even");
    // The file alone is larger than this.
    let growth = huge.stat("peak_memory_bytes") - small.stat("peak_memory_bytes");
    assert!(growth < 48e6, "it took {growth} bytes more");
}

#[test]
fn a_map_that_comes_after_the_samples_still_names_them() {
    needs_root!();
    let mut workload = Process::gated(generator("late"));
    let live = recorder().attach(&["--pid", &workload.pid()]);
    workload.release();
    workload.wait_for_line("gate 2");
    assert!(doctor(&workload).contains("names: none: have its runtime write a perf map"));
    workload.release();
    workload.wait_for_line("gate 3");
    let recording = live.interrupt();
    recording.stacks.assert_path("main;run;for_even;even");
    assert!(!recording.output.stderr.contains("note: generated"));
}

#[test]
fn two_containers_each_have_their_own_perf_1_map() {
    needs_root!();
    let program = generator("named").get_program().to_owned();
    let contained = |name| cmd!(tool("unshare"), "--pid", "--fork", program, "named", name);
    let names = ["first", "second"];
    let stacks = record_held(names.map(contained)).0.stacks;
    for name in names {
        stacks.assert_path(&format!("main;run;{name}"));
    }
}

#[test]
fn a_map_that_is_missing_or_not_the_processes_own_gives_a_reason() {
    needs_root!();
    let cases = [
        ("fifo", "it is not a regular file"),
        ("symlink", "it is a link"),
        ("hardlink", "it is a link"),
        ("stranger", "it belongs to another user"),
        ("stale", "it is older than the process"),
        ("silent", "INTEL_JIT_PROFILER64"),
    ];
    let (recording, workloads) = record_held(cases.map(|(mode, _)| generator(mode)));
    for (mode, reason) in cases {
        assert_unnamed_above(&recording.stacks.of(mode), "even");
        assert_note(&recording, mode, reason);
    }
    assert!(doctor(&workloads[0]).contains(cases[0].1));
}

#[test]
fn wall_time_shows_a_thread_that_sleeps_under_generated_code() {
    needs_root!();
    let workload = Process::gated(generator("asleep"));
    let mut wall = cmd!(pilotlight(), "record", "--pid", workload.pid());
    wall.args(["--mode", "wall", "-d", "500ms", "-o", "-"]);
    Stacks::parse(&run(wall)).assert_path("main;run;for_sleeper;sleeper");
}

#[test]
fn reports_to_vtune_give_names_and_lines() {
    needs_root!();
    let built = |path: &str| {
        let tests = std::env::current_exe().unwrap();
        let path = tests.parent().unwrap().with_file_name(path);
        assert!(
            path.is_file(),
            "run `cargo build --workspace --lib --examples`"
        );
        path
    };
    let folder = scratch();
    let mut client = cmd!(built("examples/vtune_client"));
    client.env("INTEL_JIT_PROFILER64", built("libpilotlight_vtune.so"));
    client.env("JITDUMPDIR", folder.path());
    let stacks = recorder().options(&["--lines"]).command(client).stacks;
    stacks.assert_complete(0.98);
    stacks.assert_often("a name alone", |stack| stack.leaf() == "demo::plain");
    for name in ["first", "second"] {
        let [long, short] = [11, 12].map(|line| {
            let frame = format!("{name} ({name}.toy:{line})");
            stacks
                .assert_often(&frame, |stack| stack.leaf() == frame)
                .total()
        });
        assert!(long > short, "{stacks}");
    }
}
