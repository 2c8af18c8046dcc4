//! Wall time: every moment of a thread lands on a stack and a state. Values are microseconds.

use std::process::Command;

use pilotlight_tests::machine::{scratch, tool};
use pilotlight_tests::servers::{Collector, agent};
use pilotlight_tests::workload::{program, source};
use pilotlight_tests::{
    Process, Recorder, Recording, Stacks, cmd, needs_root, pilotlight, recorder, run, wait_until,
};

/// Each stack starts with its state, as in `[sleeping]`.
fn wall() -> Recorder {
    recorder().options(&["--mode", "wall", "--by", "state"])
}

fn waits(way: &str) -> Command {
    cmd!(program("waits.c"), way)
}

fn reported(recording: &Recording, name: &str) -> f64 {
    let mut lines = recording.output.stdout.lines();
    lines
        .find_map(|line| line.strip_prefix(name)?.trim().parse().ok())
        .unwrap()
}

#[track_caller]
fn assert_near(stacks: &Stacks, expected: f64, share: f64) {
    let error = stacks.total() as f64 / expected - 1.0;
    assert!(
        error.abs() < share,
        "{} for {expected}:\n{stacks}",
        stacks.total()
    );
}

/// A busy machine adds time in the run queue, and the workload's own clocks allow for that.
#[track_caller]
fn assert_works_30_and_sleeps_70(workload: Command) {
    let recording = wall().command(workload);
    let duty = recording.stacks.with("duty");
    assert_near(&duty, reported(&recording, "elapsed"), 0.03);
    assert_near(
        &duty.with("[running]").with("work"),
        reported(&recording, "ran"),
        0.1,
    );
    assert_near(&duty.with("[sleeping]").with("rest"), 2_100_000.0, 0.05);
    duty.assert_complete(0.99)
        .with("[sleeping]")
        .assert_often("the kernel's frames", |stack| {
            stack
                .kernel
                .iter()
                .any(|frame| frame.contains("nanosleep") || frame.contains("select"))
        });
}

#[test]
fn c_works_30_and_sleeps_70() {
    needs_root!();
    assert_works_30_and_sleeps_70(waits("duty"));
}

#[test]
fn python_works_30_and_sleeps_70() {
    needs_root!();
    assert_works_30_and_sleeps_70(cmd!("/usr/bin/python3", source("duty.py")));
}

#[test]
fn php_works_30_and_sleeps_70() {
    needs_root!();
    assert_works_30_and_sleeps_70(cmd!(tool("php"), "-n", source("duty.php")));
}

#[test]
fn a_thread_that_changes_cpu_in_its_sleep_adds_up() {
    needs_root!();
    assert_works_30_and_sleeps_70(waits("hop"));
}

#[test]
fn a_lock_wait_is_a_sleep_at_its_call_site() {
    needs_root!();
    let recording = wall().command(waits("lock"));
    let waiting = recording.stacks.with("wait_for_lock").with("[sleeping]");
    let in_futex = waiting.filter(|stack| stack.kernel.iter().any(|frame| frame.contains("futex")));
    assert!(
        in_futex.with("pthread_mutex_lock").total() > 850_000,
        "{}",
        recording.stacks
    );

    let report = &recording.output.stderr;
    assert!(report.contains("Time by state"), "{report}");
    assert!(
        report
            .lines()
            .any(|line| line.contains("sleeping  wait_for_lock > ")),
        "{report}"
    );
}

#[test]
fn a_disk_wait_is_io() {
    needs_root!();
    // The usual scratch folder may be in memory.
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let stacks = wall()
        .command(cmd!(program("waits.c"), "disk", folder.path().join("file")))
        .stacks;
    let (asleep, io) = (
        stacks.with("wait_for_disk").with("[sleeping]"),
        stacks.with("wait_for_disk").with("[io]"),
    );
    assert!(
        io.with("fsync").total() > 50_000 + asleep.total(),
        "{stacks}"
    );
}

#[test]
fn a_wait_for_a_cpu_is_runnable_and_a_filter_keeps_only_that() {
    needs_root!();
    let stacks = wall()
        .options(&["--state", "runnable"])
        .command(waits("crowd"))
        .stacks;
    stacks.assert_never("another state", |stack| !stack.has("[runnable]"));
    // Of three threads that need 300 ms each, one waits 300 ms at the least, and one 600 ms.
    assert!(
        stacks.with("wait_for_cpu").with("work").total() > 850_000,
        "{stacks}"
    );
}

fn idle(threads: &str) -> Process {
    let mut process = Process::start(cmd!(program("waits.c"), "idle", threads));
    process.wait_for_line("idle");
    process
}

#[test]
fn threads_that_never_wake_show_for_the_whole_time() {
    needs_root!();
    let process = idle("49");
    let live = wall()
        .options(&["--by", "thread"])
        .attach(&["--pid", &process.pid()]);
    let began = std::time::Instant::now();
    std::thread::sleep(std::time::Duration::from_secs(2));
    let least = began.elapsed().as_micros() as u64;
    let stacks = live.interrupt().stacks;
    let most = began.elapsed().as_micros() as u64 + 1_000_000;
    assert_eq!(stacks.iter().count(), 50, "{stacks}");
    stacks
        .assert_complete(1.0)
        .assert_never("a gap, or another place", |stack| {
            !(least..most).contains(&stack.count)
                || !stack.has("never_wake")
                || !stack.has("[sleeping]")
        });
}

#[test]
fn a_ping_pong_is_sampled_by_time_and_not_by_switch() {
    needs_root!();
    let mut process = Process::start(waits("ping-pong"));
    process.wait_for_line("trips");
    let recording = wall()
        .rate(99)
        .options(&["-d", "2s"])
        .attach(&["--pid", &process.pid()])
        .finish();
    assert!(recording.stat("taken") < 2000.0, "{:#}", recording.stats);
    recording
        .stacks
        .assert_never("one thread's frames in the other", |stack| {
            stack.has("echo") && stack.has("ping_pong")
        });
    assert!(recording.stacks.total() > 3_000_000, "{}", recording.stacks);
}

#[test]
fn an_agent_sends_wall_time_beside_cpu_time() {
    needs_root!();
    let (data, process) = (scratch(), idle("0"));
    let busy = Process::start(cmd!(program("deep.c"), "1", "600000"));
    let collector = Collector::start(data.path());
    let pids = format!("{},{}", process.pid(), busy.pid());
    let _agent = agent(
        &collector.grpc,
        &["--mode", "cpu,wall", "--interval", "300ms", "--pid", &pids],
    );
    let query = |state: &str| {
        let selector = format!("{{state=\"{state}\"}}");
        Stacks::parse(&run(cmd!(
            pilotlight(),
            "query",
            "--url",
            collector.ui,
            selector,
            "--mode",
            "wall",
            "-o",
            "-"
        )))
    };
    collector
        .wait_for("bottom", 100)
        .assert_never("a sleeper in CPU time", |stack| stack.has("never_wake"));
    wait_until(|| (query("sleeping").with("never_wake").total() > 500_000).then_some(())).unwrap();
    let running = query("running");
    running.assert_often("the busy one", |stack| stack.has("bottom"));
    running.assert_never("the sleeper", |stack| stack.has("never_wake"));
}
