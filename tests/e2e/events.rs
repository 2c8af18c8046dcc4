//! When samples are taken: at random times, on other events, and on chosen CPUs.

use std::process::Command;

use pilotlight_tests::machine::{scratch, tool};
use pilotlight_tests::workload::program;
use pilotlight_tests::{Process, cmd, needs_root, pilotlight, real, recorder, run};

fn waits(way: &str) -> Command {
    cmd!(program("waits.c"), way)
}

#[test]
fn work_in_step_with_the_rate_is_not_misread() {
    needs_root!();
    for mode in ["cpu", "wall"] {
        let workload = cmd!(program("waits.c"), "periodic", "1000000");
        let options: &[_] = if mode == "wall" {
            &["--state", "running"]
        } else {
            &[]
        };
        let stacks = recorder()
            .rate(1000)
            .options(&["--mode", mode])
            .options(options)
            .command(workload)
            .stacks;
        let share = stacks.with("tenth").total() as f64 / stacks.with("periodic").total() as f64;
        assert!((0.06..0.14).contains(&share), "{mode}: {share}\n{stacks}");
    }
}

#[test]
fn page_faults_and_context_switches_are_counted() {
    needs_root!();
    // The kernel changes the period as it goes, and drops part of a count when it does.
    let faults = recorder()
        .options(&["--event", "page-faults"])
        .command(waits("faults"))
        .stacks;
    assert!(
        (100_000..300_000).contains(&faults.with("touch_pages").total()),
        "{faults}"
    );
    assert!(
        faults.with("touch_pages").total() * 10 > faults.total() * 8,
        "{faults}"
    );

    let folder = scratch();
    let file = folder.path().join("switches.pb.gz");
    let switches = recorder()
        .options(&["--event", "context-switches"])
        .output(&file)
        .command(waits("doze"))
        .stacks;
    assert!(
        (2_500..10_000).contains(&switches.with("doze").total()),
        "{switches}"
    );
    let raw = run(cmd!(
        tool("go"),
        "tool",
        "pprof",
        "-raw",
        "-symbolize=none",
        file
    ));
    assert!(raw.contains("context-switches/count"), "{raw}");
}

/// Which half runs depends on the machine, and the doctor has to agree with what happens.
#[test]
fn hardware_events_work_or_say_why_not() {
    needs_root!();
    let report = run(cmd!(pilotlight(), "doctor"));
    assert!(
        report.contains("hypervisor: ") && report.contains("steal time: "),
        "{report}"
    );
    let folder = scratch();
    let file = folder.path().join("cycles.speedscope.json");
    let cycles = recorder()
        .options(&["--event", "cycles"])
        .output(&file)
        .command(cmd!(program("deep.c"), "1", "300"));
    cycles.stacks.assert_path("main;descend;bottom");

    let has_counter = !report.contains("no counters for cycles");
    assert_eq!(
        cycles.output.stderr.matches("no PMU").count(),
        usize::from(!has_counter)
    );
    let instructions = Process::start(cmd!(
        pilotlight(),
        "record",
        "--event",
        "instructions",
        "--",
        "true"
    ))
    .finish();
    match has_counter {
        true => drop(instructions.succeeded()),
        false => instructions.assert_refused(&["instructions", "PMU", "cpu-clock"]),
    }
}

#[test]
fn a_fallback_is_noted_in_the_profile() {
    needs_root!();
    let folder = scratch();
    let file = folder.path().join("cycles.pb.gz");
    let recording = recorder()
        .options(&["--event", "cycles"])
        .output(&file)
        .command(cmd!(program("deep.c"), "1", "100"));
    let comments = run(cmd!(
        tool("go"),
        "tool",
        "pprof",
        "-comments",
        "-symbolize=none",
        file
    ));
    assert_eq!(
        comments.contains("no PMU"),
        recording.output.stderr.contains("no PMU"),
        "{comments}"
    );
}

#[test]
fn cpus_are_picked_or_spared_and_break_the_result_down() {
    needs_root!();
    let both = recorder()
        .options(&["--by", "cpu,thread"])
        .command(waits("cpus"))
        .stacks;
    let [first, second] = [
        ("on_first_cpu", "[thread left "),
        ("on_second_cpu", "[thread right "),
    ]
    .map(|(function, thread)| {
        let stacks = both.assert_often("its thread", |stack| {
            stack.has(function) && stack.user[1].starts_with(thread)
        });
        let cpu = stacks.iter().next().unwrap().user[0].clone();
        stacks.assert_never("another CPU", |stack| stack.user[0] != cpu);
        cpu.trim_start_matches("[cpu ")
            .trim_end_matches(']')
            .to_owned()
    });
    assert_ne!(first, second);
    for (choice, mode) in [(second, "cpu"), (format!("^{first}"), "wall")] {
        let stacks = recorder()
            .options(&["--cpus", &choice, "--mode", mode])
            .command(waits("cpus"))
            .stacks;
        stacks.assert_never("the other CPU", |stack| stack.has("on_first_cpu"));
        stacks.assert_often("this CPU", |stack| stack.has("on_second_cpu"));
    }
    let refused =
        Process::start(cmd!(pilotlight(), "record", "--cpus", "8000", "--", "true")).finish();
    refused.assert_refused(&["8000", "CPUs are"]);
}

#[test]
fn each_polling_thread_of_dpdk_has_complete_stacks() {
    needs_root!();
    let testpmd = real::testpmd();
    let live = recorder()
        .options(&["--by", "thread", "-d", "2s"])
        .attach(&["--pid", &testpmd.pid()]);
    let stacks = live.finish().stacks;
    let polling = stacks.assert_complete(0.995).filter(|stack| {
        stack.user[0].starts_with("[thread lcore-worker")
            || stack.user[0].starts_with("[thread rte-worker")
    });
    assert!(polling.total() * 10 > stacks.total() * 9, "{stacks}");
    polling.assert_often("DPDK's loop", |stack| {
        stack.has("eal_thread_loop")
            || stack
                .user
                .iter()
                .any(|frame| frame.starts_with("librte_eal"))
    });
}
