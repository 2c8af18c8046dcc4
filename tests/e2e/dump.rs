//! `pilotlight dump` gives each thread's stack as the workload's source has it.

use std::fs;

use pilotlight_tests::machine::tool;
use pilotlight_tests::workload::{Build, source};
use pilotlight_tests::{Process, cmd, needs_root, pilotlight, run, wait_until};
use rustix::process::Signal;
use serde_json::Value;

use crate::php::interpreter;
use crate::python::Python;

fn text(process: &Process, options: &[&str]) -> String {
    let mut dump = cmd!(pilotlight(), "dump", "--pid", process.pid());
    dump.args(options).env_remove("DEBUGINFOD_URLS");
    run(dump)
}

fn threads(process: &Process, options: &[&str]) -> Vec<Value> {
    let dump = text(process, &[options, &["--json"]].concat());
    let mut dump: Value = serde_json::from_str(&dump).unwrap();
    serde_json::from_value(dump["threads"].take()).unwrap()
}

#[track_caller]
fn named<'a>(threads: &'a [Value], name: &str) -> &'a Value {
    let found = threads.iter().find(|thread| thread["name"] == name);
    found.unwrap_or_else(|| panic!("no {name} in {threads:#?}"))
}

fn frames(thread: &Value) -> impl DoubleEndedIterator<Item = &Value> {
    thread["frames"].as_array().unwrap().iter()
}

fn has_kind(thread: &Value, kind: &str) -> bool {
    frames(thread).any(|frame| frame["kind"] == kind)
}

/// Asserts a thread's frames in a workload's file: each a function, and some text on its line.
#[track_caller]
fn assert_at(thread: &Value, file: &str, expected: &[(&str, &str)]) {
    let path = source(file);
    let code = fs::read_to_string(&path).unwrap();
    let found = Vec::from_iter(frames(thread).filter(|it| it["file"] == path.to_str().unwrap()));
    let is_right = |(frame, (function, text)): (&&Value, &(&str, &str))| {
        let line = code
            .lines()
            .nth(frame["line"].as_u64().unwrap() as usize - 1);
        frame["function"] == *function && line.unwrap().contains(text)
    };
    assert!(
        found.len() == expected.len() && found.iter().zip(expected).all(is_right),
        "{expected:?} is not {thread:#}"
    );
    assert!(thread["incomplete"].is_null(), "{thread:#}");
}

#[track_caller]
fn assert_wants_a_cpu(thread: &Value) {
    assert!(
        thread["state"] == "running" || thread["state"] == "runnable",
        "{thread:#}"
    );
}

/// The line of `/proc/PID/status` with this key.
fn status(task: &Value, key: &str) -> String {
    let status = fs::read_to_string(format!("/proc/{task}/status")).unwrap();
    status
        .lines()
        .find(|line| line.starts_with(key))
        .unwrap()
        .into()
}

fn wait_for_state(process: &Process, state: &str) {
    let pid = process.pid().parse().unwrap();
    wait_until(|| status(&pid, "State:").contains(state).then_some(())).unwrap();
}

#[test]
fn native_threads_running_and_asleep_are_seen_and_none_is_woken() {
    needs_root!();
    let file = "live/threads.c";
    let process = Process::gated(cmd!(Build::of(file).named("threads").finish()));
    let all = threads(&process, &[]);
    assert_eq!((all.len(), all[0]["id"].to_string()), (5, process.pid()));
    assert_at(&all[0], file, &[("main", "GATE(1)")]);
    let (busy, idle) = (named(&all, "busy\x1b[2J"), named(&all, "idle"));
    assert_at(busy, file, &[("spin", "for (;;)"), ("busy", "spin();")]);
    assert_wants_a_cpu(busy);
    assert_at(idle, file, &[("rest", "pause()"), ("idle", "rest();")]);
    assert!(
        idle["state"] == "sleeping" && has_kind(idle, "kernel"),
        "{idle:#}"
    );

    let sleeps = || [busy, idle].map(|it| status(&it["id"], "voluntary_ctxt_switches"));
    let (before, text) = (sleeps(), text(&process, &[]));
    assert_eq!(sleeps(), before);
    assert!(
        text.contains(&format!("3 threads, sleeping: {} \"idle\", ", idle["id"])),
        "{text}"
    );
    assert_eq!(text.matches("    rest (").count(), 1, "{text}");
    assert!(!text.contains('\x1b'), "{text}");
}

#[test]
fn a_thread_that_has_ended_is_listed_and_a_stopped_one_has_its_stack() {
    needs_root!();
    let file = "live/threads.c";
    let mut process = Process::gated(cmd!(Build::of(file).named("threads").finish(), "end"));
    process.release();
    wait_for_state(&process, "zombie");
    process.signal(Signal::STOP);
    let all = threads(&process, &[]);
    assert!(
        all[0]["state"] == "ended" && all[0]["unseen"].is_string(),
        "{all:#?}"
    );
    let busy = named(&all, "busy\x1b[2J");
    assert_at(busy, file, &[("spin", "for (;;)"), ("busy", "spin();")]);
    assert_eq!(busy["state"], "stopped");

    let missing = Process::start(cmd!(pilotlight(), "dump", "--pid", "4194304"));
    missing.finish().assert_refused(&["no process", "4194304"]);
}

#[test]
fn python_threads_have_their_names_and_native_frames_on_request() {
    needs_root!();
    let file = "live/threads.py";
    let mut python = Python::Debian.interpreter();
    python.arg(source(file));
    let process = Process::gated(python);
    let all = threads(&process, &[]);
    assert_at(
        &all[0],
        file,
        &[("main", "readline"), ("<module>", "main()")],
    );
    assert_at(named(&all, "cruncher"), file, &[("crunch", "while True")]);
    let poller = named(&all, "poller");
    assert_at(poller, file, &[("poll", "sleep")]);
    assert_eq!(poller["state"], "sleeping");
    assert!(
        all.iter()
            .flat_map(frames)
            .all(|it| it["kind"] == "cpython"),
        "{all:#?}"
    );

    for (option, other) in [("native", "kernel"), ("kernel", "native")] {
        let all = threads(&process, &[&format!("--{option}")]);
        let poller = named(&all, "poller");
        assert_at(poller, file, &[("poll", "sleep")]);
        assert!(
            has_kind(poller, option) && !has_kind(poller, other),
            "{poller:#}"
        );
    }
}

/// Compares the main thread of a workload in `stacks/` with the backtrace that it prints.
#[track_caller]
fn assert_own_backtrace(command: std::process::Command) {
    let mut process = Process::start(command);
    let printed = process.wait_for_line("stack ");
    let main = &threads(&process, &[])[0];
    let placed = frames(main).rev().filter(|frame| frame["file"].is_string());
    let found = placed.map(|it| {
        let [function, file] = ["function", "file"].map(|key| it[key].as_str().unwrap());
        let function = function.rsplit('.').next().unwrap();
        format!("{function} ({file}:{})", it["line"])
    });
    let expected = printed.split(';').filter(|frame| frame.ends_with(')'));
    assert_eq!(Vec::from_iter(found), Vec::from_iter(expected), "{main:#}");
    assert_wants_a_cpu(main);
}

#[test]
fn php_is_seen_running_and_asleep() {
    needs_root!();
    let php = |file| cmd!(interpreter("8.2"), "-n", source(file));
    assert_own_backtrace(php("stacks/stack.php"));
    let file = "live/waits.php";
    let main = &threads(&Process::gated(php(file)), &[])[0];
    assert_at(main, file, &[("ask", "fgets"), ("{main}", "ask();")]);
    assert!(
        main["state"] == "sleeping" && main["frames"][0]["function"] == "fgets",
        "{main:#}"
    );
}

#[test]
fn node_is_seen_running_and_asleep_beside_its_native_threads() {
    needs_root!();
    let node = |file| cmd!(tool("node"), "--no-opt", "--no-maglev", source(file));
    assert_own_backtrace(node("stacks/stack.js"));
    let file = "live/waits.js";
    let all = threads(&Process::gated(node(file)), &[]);
    let expected = [
        ("block", "Atomics.wait"),
        ("main", "block();"),
        ("(anonymous)", "main();"),
    ];
    assert_at(&all[0], file, &expected);
    assert!(
        all[0]["state"] == "sleeping" && !has_kind(&all[0], "native"),
        "{all:#?}"
    );
    assert!(
        all.len() > 1 && all[1..].iter().all(|it| has_kind(it, "native")),
        "{all:#?}"
    );
}
