//! The chosen processes are sampled, and no others.

use std::fs;

use pilotlight_tests::cgroup::Cgroup;
use pilotlight_tests::workload::{basic, program};
use pilotlight_tests::{Process, cmd, needs_root, record, recorder};

/// A busy process that nobody asked about. It outlasts any recording.
fn bystander() -> Process {
    Process::start(cmd!(basic("third").finish(), "200000"))
}

#[test]
fn a_pid_brings_its_threads_and_later_descendants() {
    needs_root!();
    let family = Process::gated(cmd!(program("family.c")));
    let _bystander = bystander();
    (recorder().follow(family).stacks)
        .assert_path("early_thread;early_work")
        .assert_path("late_thread;late_work")
        .assert_path("main;descendants;child_work")
        .assert_path("main;descendants;grandchild_work")
        .assert_never("another process", |stack| stack.process != "family");
}

#[test]
fn a_pid_brings_the_descendants_that_it_already_has() {
    needs_root!();
    let parent = Process::gated(cmd!("sh", "-c", r#""$0" 300; true"#, program("basic.c")));
    recorder()
        .follow(parent)
        .stacks
        .assert_path("main;outer;inner");
}

#[test]
fn a_command_is_recorded_alone() {
    needs_root!();
    let _bystander = bystander();
    (record(cmd!(program("basic.c"), "300")).stacks)
        .assert_path("main;outer;inner")
        .assert_never("the bystander", |stack| stack.process == "third");
}

#[test]
fn a_duration_ends_the_recording_and_leaves_the_target_running() {
    needs_root!();
    let target = bystander();
    let recording = recorder()
        .options(&["-d", "2s"])
        .attach(&["--pid", &target.pid()])
        .finish();
    recording.stacks.assert_path("main;outer;third_inner");
    let status = fs::read_to_string(format!("/proc/{}/status", target.pid())).unwrap();
    assert!(status.contains("R (running)"), "{status}");
}

#[test]
fn a_cgroup_brings_its_members_and_those_below() {
    needs_root!();
    let cgroup = Cgroup::create();
    let _bystander = bystander();
    let admit = |name, below| cgroup.admit(cmd!(basic(name).finish(), "200"), below);
    let early = admit("first", ".");
    let live = recorder().attach(&["--cgroup", cgroup.path()]);
    for mut member in [early, admit("second", "below")] {
        member.release();
        member.finish().succeeded();
    }
    let stacks = live.interrupt().stacks;
    crate::assert_each_keeps_its_names(&stacks);
    stacks.assert_never("another process", |stack| {
        !["first", "second"].contains(&&*stack.process)
    });
}
