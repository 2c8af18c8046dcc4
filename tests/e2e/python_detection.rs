//! CPython is known by its content, and names its service after its script.

use std::fs;
use std::path::Path;
use std::process::Command;

use pilotlight_tests::machine::{conda, scratch};
use pilotlight_tests::servers::{Collector, agent};
use pilotlight_tests::workload::{Build, copy, install, source};
use pilotlight_tests::{Process, cmd, needs_root, pilotlight, recorder, run};

use crate::python::{follow, passes, python_frames};

const DEBIAN: &str = "/usr/bin/python3";

fn split(python: impl AsRef<Path>) -> Command {
    cmd!(python.as_ref(), "-B", source("python/split.py"))
}

fn doctor(command: Command) -> String {
    let process = Process::gated(command);
    let doctor = cmd!(pilotlight(), "doctor", "--pid", process.pid());
    Process::start(doctor).finish().stdout
}

#[test]
fn doctor_names_the_version() {
    needs_root!();
    for (python, kind) in [
        (conda("python-3.9", "python3"), ""),
        (DEBIAN.into(), ""),
        (conda("python-3.14t", "python3"), ", free-threaded"),
    ] {
        let version = run(cmd!(python, "--version")).replace("Python", "CPython");
        let report = doctor(split(python));
        assert!(
            report.contains(&format!("runtime: {}{kind}\n", version.trim())),
            "{report}"
        );
    }
}

#[test]
fn a_renamed_interpreter_is_known_and_a_namesake_is_not() {
    needs_root!();
    let folder = scratch();
    let renamed = folder.path().join("worker");
    copy(Path::new(DEBIAN), &renamed);
    let (stacks, _) = follow(split(renamed), 999);
    stacks
        .of("worker")
        .assert_often("a Python frame", |stack| passes(stack, "split"));

    let namesake = Build::of("basic.c").named("python3").finish();
    let report = doctor(cmd!(namesake, "1"));
    assert!(
        report.contains("python3") && !report.contains("runtime:"),
        "{report}"
    );
    let stacks = recorder().command(cmd!(namesake, "200")).stacks;
    stacks.assert_path("main;outer;inner");
}

#[test]
fn an_unknown_version_gives_native_frames_and_a_reason() {
    needs_root!();
    let number = run(cmd!(DEBIAN, "-c", "import sys; print(sys.hexversion)"));
    let number: u64 = number.trim().parse().unwrap();
    let mut program = fs::read(DEBIAN).unwrap();
    for word in program.chunks_exact_mut(8) {
        if word == number.to_le_bytes() {
            word[2] = 99;
        }
    }
    let folder = scratch();
    let future = folder.path().join("python3");
    install(&future, &program);

    let report = doctor(split(&future));
    assert!(
        report.contains("not supported: it is CPython 3.99."),
        "{report}"
    );
    let recording = recorder().follow(Process::gated(split(&future)));
    crate::unread::assert_rooted_but_unread(&recording, "Python");
    let stacks = recording.stacks;
    stacks.assert_often("the loop", |stack| {
        passes(stack, "_PyEval_EvalFrameDefault")
    });
    stacks.assert_never("a Python frame", |stack| !python_frames(stack).is_empty());
}

#[test]
fn dispatch_frames_show_on_request() {
    needs_root!();
    let recording = recorder()
        .options(&["--runtime-frames"])
        .follow(Process::gated(split(DEBIAN)));
    let path = "PyEval_EvalCode;_PyEval_EvalFrameDefault;<module>;split";
    recording
        .stacks
        .assert_often(path, |stack| stack.user.join(";").contains(path));
}

#[test]
fn the_service_is_named_after_the_script_or_module() {
    needs_root!();
    let data = scratch();
    let collector = Collector::start(data.path());
    let script = r#""$0" -B split.py; "$0" -B -m calls; echo done; read never"#;
    let mut shell = cmd!("sh", "-c", script, DEBIAN);
    shell.current_dir(source("python"));
    let mut target = Process::gated(shell);
    let agent = agent(
        &collector.grpc,
        &["--pid", &target.pid(), "--interval", "1h"],
    );
    target.release();
    // The first script reads ahead, so the second is let go only once it waits.
    pilotlight_tests::wait_until(|| (target.stdout().matches("gate").count() == 2).then_some(()));
    target.release();
    target.wait_for_line("done");
    agent.stop();
    for (service, function) in [("split", "split"), ("calls", "f_p")] {
        let stacks = collector.query(&format!(r#"{{service_name="{service}"}}"#));
        stacks.assert_often(function, |stack| stack.has(function));
    }
}
