//! Samples' times and their number, where the clock is shifted or the timer cannot keep up.

use std::time::{SystemTime, UNIX_EPOCH};

use pilotlight_tests::machine::scratch;
use pilotlight_tests::workload::program;
use pilotlight_tests::{Process, Recorder, cmd, needs_root, pilotlight, recorder};

use crate::php;

fn now() -> u64 {
    SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap()
        .as_nanos() as u64
}

#[test]
fn times_are_true_in_a_time_namespace() {
    needs_root!();
    for seconds in [86_400, -60] {
        let offsets = [
            format!("--monotonic={seconds}"),
            format!("--boottime={seconds}"),
        ];
        let shifted = || {
            Recorder::with(cmd!(
                "unshare",
                "--time",
                "--fork",
                &offsets[0],
                &offsets[1],
                pilotlight()
            ))
        };
        let (folder, before) = (scratch(), now());
        let file = folder.path().join("out.pb.gz");
        let wall = shifted().options(&["--mode", "wall"]).output(&file);
        let stacks = wall.command(cmd!(program("basic.c"), "300")).stacks;
        let after = now();
        let profile = profiler_model::format::read(&std::fs::read(file).unwrap(), "out")
            .unwrap()
            .remove(0);
        assert!(
            before < profile.window.start && profile.window.end < after,
            "{:?}",
            profile.window
        );
        assert!(
            (150_000..2 * (after - before) / 1000).contains(&stacks.total()),
            "{stacks}"
        );
    }
}

#[test]
fn no_sample_of_a_very_deep_stack_goes_missing_in_silence() {
    needs_root!();
    const RATE: u32 = 4999;
    let mut workload = Process::gated(cmd!(php::interpreter("8.2"), "-n", php::script("deep.php")));
    let live = recorder().rate(RATE).attach(&["--pid", &workload.pid()]);
    workload.release();
    let milliseconds: f64 = workload.wait_for_line("took ").parse().unwrap();
    workload.finish().succeeded();
    let recording = live.finish();
    let due = milliseconds / 1000.0 * f64::from(RATE);
    assert!(
        recording.stat("taken") > 0.8 * due,
        "{due} were due: {:#}",
        recording.stats
    );
    recording
        .stacks
        .assert_often("a long walk", |stack| stack.depth_of("even") > 400);
    recording
        .stacks
        .assert_never("a short walk that does not say so", |stack| {
            stack.has("odd") && stack.stop.is_none() && !stack.has("{main}")
        });
}
