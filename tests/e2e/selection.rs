//! The chosen processes are sampled, and no others.

use std::fs;
use std::path::PathBuf;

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

/// A new cgroup with one below it, removed when dropped.
struct Cgroup(PathBuf);

impl Cgroup {
    fn new() -> Self {
        let mounts = fs::read_to_string("/proc/mounts").unwrap();
        let mut mounts = mounts
            .lines()
            .map(|line| line.split(' ').collect::<Vec<_>>());
        let root = mounts
            .find(|fields| fields[2] == "cgroup2")
            .expect("no cgroup v2")[1];
        let path = PathBuf::from(format!("{root}/pilotlight-test-{}", std::process::id()));
        fs::create_dir_all(path.join("below")).unwrap();
        Self(path)
    }

    /// Starts a workload, and moves it to a folder under this one.
    fn admit(&self, name: &str, folder: &str) -> Process {
        let process = Process::gated(cmd!(basic(name).finish(), "200"));
        fs::write(self.0.join(folder).join("cgroup.procs"), process.pid()).unwrap();
        process
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let _ = fs::remove_dir(self.0.join("below"));
        let _ = fs::remove_dir(&self.0);
    }
}

#[test]
fn a_cgroup_brings_its_members_and_those_below() {
    needs_root!();
    let cgroup = Cgroup::new();
    let _bystander = bystander();
    let early = cgroup.admit("first", ".");
    let live = recorder().attach(&["--cgroup", cgroup.0.to_str().unwrap()]);
    for mut member in [early, cgroup.admit("second", "below")] {
        member.release();
        member.finish().succeeded();
    }
    let stacks = live.interrupt().stacks;
    crate::assert_each_keeps_its_names(&stacks);
    stacks.assert_never("another process", |stack| {
        !["first", "second"].contains(&&*stack.process)
    });
}
