//! `--mode memory`: what is still held, by the stack that first touched it.

use std::fs;
use std::process::Command;

use pilotlight_tests::machine::{cache, full_matrix, scratch, tool};
use pilotlight_tests::servers::{Collector, agent};
use pilotlight_tests::workload::{Build, program, source};
use pilotlight_tests::{Process, Stacks, cmd, needs_root, php, pilotlight, run, wait_until};
use rustix::process::Signal;
use serde_json::Value;
use tempfile::TempDir;

const MIB: u64 = 1 << 20;
/// What each leak, and each function of `pages.c`, holds.
pub const SIZE: u64 = 32 * MIB;
pub const HELD: &str = "resident:inuse_space";
const BEFORE: &str = "[resident before profiling began]";
const NO_FAULT: &str = "[no page fault sampled]";

/// A recording at the default rate, whose values are bytes.
pub struct Held {
    pub stacks: Stacks,
    pub messages: String,
    folder: TempDir,
}

fn recorder(folder: &TempDir) -> Command {
    let mut command = cmd!(pilotlight(), "record", "--mode", "memory");
    for (option, name) in [
        ("-o", "out.folded"),
        ("-o", "out.pb.gz"),
        ("--stats", "stats"),
    ] {
        command.arg(option).arg(folder.path().join(name));
    }
    command
}

impl Held {
    fn read(recorder: Process, folder: TempDir) -> Self {
        let messages = recorder.finish().stderr;
        let folded = fs::read_to_string(folder.path().join("out.folded"));
        Self {
            stacks: Stacks::parse(&folded.unwrap_or_else(|_| panic!("{messages}"))),
            messages,
            folder,
        }
    }

    pub fn of_command(options: &[&str], workload: Command) -> Self {
        let folder = scratch();
        let mut command = recorder(&folder);
        command.args(options).arg("--").arg(workload.get_program());
        command.args(workload.get_args());
        Self::read(Process::start(command), folder)
    }

    /// From a workload's first gate until `meanwhile` returns.
    pub fn during(workload: &mut Process, meanwhile: impl FnOnce(&mut Process)) -> Self {
        Self::with(&[], workload, meanwhile)
    }

    fn with(
        options: &[&str],
        workload: &mut Process,
        meanwhile: impl FnOnce(&mut Process),
    ) -> Self {
        let folder = scratch();
        let mut command = recorder(&folder);
        command.args(["--pid", &workload.pid()]).args(options);
        let mut recorder = Process::start(command);
        recorder.wait_for_line("sampling ");
        workload.release();
        meanwhile(workload);
        recorder.signal(Signal::INT);
        Self::read(recorder, folder)
    }

    fn between_gates(workload: &mut Process) -> Self {
        Self::during(workload, |it| drop(it.wait_for_line("gate 2")))
    }

    fn query(&self, options: &[&str]) -> Stacks {
        let mut query = cmd!(pilotlight(), "query", self.folder.path().join("out.pb.gz"));
        query.args(options).args(["-o", "-"]);
        Stacks::parse(&run(query))
    }

    pub fn of_kind(&self, kind: &str) -> Stacks {
        self.query(&[&format!(r#"{{memory_kind="{kind}"}}"#)])
    }

    fn stat(&self, name: &str) -> u64 {
        let text = fs::read(self.folder.path().join("stats")).unwrap();
        let stats: Value = serde_json::from_slice(&text).unwrap();
        stats[name].as_u64().unwrap()
    }
}

/// A number of `/proc/PID/status` or the like, in bytes.
pub fn size(process: &Process, file: &str, name: &str) -> u64 {
    let text = fs::read_to_string(format!("/proc/{}/{file}", process.pid())).unwrap();
    let line = text.lines().find_map(|line| line.strip_prefix(name));
    let kib = line.unwrap().split_whitespace().nth(1).unwrap();
    kib.parse::<u64>().unwrap() << 10
}

/// Asserts that each frame holds this many bytes, within 15% of [`SIZE`].
#[track_caller]
pub fn assert_holds(stacks: &Stacks, expected: &[(&str, u64)]) {
    for &(frame, bytes) in expected {
        let found = stacks.with(frame).total();
        assert!(
            found.abs_diff(bytes) < SIZE * 15 / 100,
            "{frame} holds {found}, not {bytes}:\n{stacks}"
        );
    }
}

pub fn pages(scene: &str) -> Process {
    let mut command = cmd!(program("pages.c"), scene);
    // The folder for temporary files may be in memory.
    command.env("FOLDER", cache().unwrap());
    Process::gated(command)
}

#[track_caller]
fn assert_leak_is_first(workload: Command, [leak, scratch]: [&str; 2]) -> Held {
    let held = Held::between_gates(&mut Process::gated(workload));
    assert_holds(&held.stacks, &[(leak, SIZE), (scratch, 0)]);
    let others = held.stacks.filter(|it| !it.has(leak) && !it.has(BEFORE));
    assert!(others.total() < SIZE / 2, "{others}");
    held.stacks.with(leak).assert_complete(0.9);
    let table = run(cmd!(
        pilotlight(),
        "query",
        held.folder.path().join("out.pb.gz")
    ));
    let mut rows = table.lines().skip_while(|it| !it.contains("SELF%")).skip(1);
    let first = rows.find(|it| !it.contains(BEFORE)).unwrap();
    assert!(first.contains(leak), "{table}");
    assert!(held.messages.contains("touched a page first"));
    held
}

#[track_caller]
fn assert_line(held: &Held, file: &str, text: &str) {
    let code = fs::read_to_string(source(&format!("leaks/{file}"))).unwrap();
    let line = 1 + code.lines().position(|it| it.contains(text)).unwrap();
    let (stacks, place) = (held.query(&["--lines"]), format!("{file}:{line}"));
    let there = stacks.filter(|it| it.user.iter().any(|frame| frame.contains(&place)));
    assert!(there.total() > SIZE * 8 / 10, "{place}:\n{stacks}");
}

#[test]
fn a_leak_in_c() {
    needs_root!();
    let built = Build::of("leaks/leak.c").named("leak").flags(&["-g"]);
    let held = assert_leak_is_first(cmd!(built.finish()), ["leak", "scratch"]);
    held.stacks.assert_path("main;leak");
    assert_line(&held, "leak.c", "malloc(BLOCK)");
    assert!(!held.messages.contains("keep freed pages"));
}

#[test]
fn a_leak_keeps_its_size_when_the_kernel_thins_the_faults() {
    needs_root!();
    // Inlined, `memset` would make `leak` itself the first to touch one page in 256.
    let flags = ["-g", "-fno-builtin"];
    let built = Build::of("leaks/leak.c").named("leak").flags(&flags);
    let mut workload = Process::gated(cmd!(built.finish()));
    let options = ["-F", "19", "--runtime-frames"];
    let held = Held::with(&options, &mut workload, |it| {
        drop(it.wait_for_line("gate 2"))
    });
    assert_holds(&held.stacks, &[("leak", SIZE), ("scratch", 0)]);
    // It has touched 5,632 blocks.
    assert!(held.stat("taken") < 4500, "{}", held.stat("taken"));
    let leak = held.stacks.with("leak");
    leak.assert_never("a stack without the C library's frames", |it| {
        it.leaf() == "leak"
    });
}

#[test]
fn a_leak_in_rust() {
    needs_root!();
    let built = Build::of("leaks/leak.rs").named("leak").finish();
    assert_leak_is_first(cmd!(built), ["leak::leak", "leak::scratch"]);
}

#[test]
fn a_leak_in_go() {
    needs_root!();
    let built = Build::of("leaks/leak.go").named("leak").finish();
    assert_leak_is_first(cmd!(built), ["main.leak", "main.scratch"]);
}

#[test]
fn a_leak_in_python() {
    needs_root!();
    let workload = cmd!("/usr/bin/python3", "-u", source("leaks/leak.py"));
    let held = assert_leak_is_first(workload, ["leak", "scratch"]);
    assert_line(&held, "leak.py", "kept.append");
}

#[test]
fn a_leak_in_perl() {
    needs_root!();
    let workload = cmd!(tool("perl"), source("leaks/leak.pl"));
    let held = assert_leak_is_first(workload, ["main::leak", "main::scratch"]);
    assert_line(&held, "leak.pl", "push @kept");
}

#[test]
fn a_leak_in_php() {
    needs_root!();
    let more = php::UNPACKED.into_iter().filter(|_| full_matrix());
    for build in more.chain(["8.2"]) {
        let workload = cmd!(php::interpreter(build), "-n", source("leaks/leak.php"));
        let held = assert_leak_is_first(workload, ["leak", "scratch"]);
        assert_line(&held, "leak.php", "$kept[] =");
        assert!(held.messages.contains("keep freed pages"));
    }
}

#[test]
fn a_leak_in_ruby() {
    needs_root!();
    let workload = cmd!(tool("ruby"), source("leaks/leak.rb"));
    let held = assert_leak_is_first(workload, ["Object#leak", "Object#scratch"]);
    assert_line(&held, "leak.rb", "kept <<");
}

#[test]
fn a_leak_in_node() {
    needs_root!();
    let workload = cmd!(tool("node"), "--expose-gc", source("leaks/leak.js"));
    let held = assert_leak_is_first(workload, ["leak", "scratch"]);
    assert_line(&held, "leak.js", "kept.push");
    assert!(held.messages.contains("move objects and reuse pages"));
}

#[test]
fn pages_count_only_while_they_take_memory() {
    needs_root!();
    let mut workload = pages("plain");
    let held = Held::between_gates(&mut workload);
    let expected = [
        ("written", SIZE),
        ("written_after_reading", SIZE),
        ("in_a_system_call", SIZE),
        (NO_FAULT, SIZE),
        ("given_back", 0),
        ("unmapped", 0),
        ("only_read", 0),
    ];
    assert_holds(&held.stacks, &expected);
    assert_eq!(held.stacks.total(), size(&workload, "status", "VmRSS"));
}

#[test]
fn pages_may_be_huge() {
    needs_root!();
    let mut workload = pages("huge");
    let held = Held::between_gates(&mut workload);
    let expected = [
        ("in_huge_pages", SIZE),
        ("scattered_in_huge_pages", SIZE),
        ("given_back", 0),
        ("only_read", 0),
    ];
    assert_holds(&held.stacks, &expected);
    if pilotlight_tests::machine::is_guest() {
        assert!(size(&workload, "smaps_rollup", "AnonHugePages") > SIZE);
    }
}

#[test]
fn pages_follow_mremap() {
    needs_root!();
    let held = Held::between_gates(&mut pages("moves"));
    let expected = [
        ("moved", SIZE),
        ("moved_to_a_place", SIZE),
        ("in_its_place", SIZE),
        ("written", SIZE),
        ("moved_and_freed", 0),
    ];
    assert_holds(&held.stacks, &expected);
}

#[test]
fn pages_after_a_fork_stay_with_the_parent_or_go_to_the_copier() {
    needs_root!();
    let mut workload = pages("fork");
    let held = Held::between_gates(&mut workload);
    let of = |pid| held.query(&[&format!(r#"{{process_pid="{pid}"}}"#)]);
    let in_parent = [
        ("written", SIZE),
        ("before_the_fork", SIZE),
        ("written_again", 0),
    ];
    assert_holds(&of(workload.pid()), &in_parent);
    let in_child = [("in_child", SIZE), ("[inherited at fork]", SIZE)];
    assert_holds(&of(workload.wait_for_line("child ")), &in_child);
}

#[test]
fn files_and_shared_memory_are_kept_apart() {
    needs_root!();
    let mut workload = pages("files");
    let held = Held::between_gates(&mut workload);
    for (kind, function, field) in [
        ("file", "file_read", "RssFile"),
        ("anonymous", "file_copied", "RssAnon"),
        ("shared", "shared", "RssShmem"),
    ] {
        let stacks = held.of_kind(kind);
        assert_holds(&stacks, &[(function, SIZE)]);
        assert_eq!(stacks.total(), size(&workload, "status", field), "{kind}");
    }
}

#[test]
fn what_was_there_before_says_so() {
    needs_root!();
    let mut workload = pages("idle");
    assert_holds(
        &Held::between_gates(&mut workload).stacks,
        &[(BEFORE, SIZE)],
    );
}

#[test]
fn a_command_that_has_ended_shows_its_last_state_or_its_peak() {
    needs_root!();
    let last = Held::of_command(&[], cmd!(program("pages.c"), "peak"));
    assert_holds(&last.stacks, &[("written", SIZE), ("at_the_peak", 0)]);
    assert!(last.messages.contains("--peak"), "{}", last.messages);
    let peak = Held::of_command(&["--peak"], cmd!(program("pages.c"), "peak"));
    assert_holds(&peak.stacks, &[("written", 0), ("at_the_peak", 3 * SIZE)]);
}

#[test]
fn exec_starts_a_process_over() {
    needs_root!();
    let script = r#"echo gate 1; read go; unset GATED; exec "$0" peak"#;
    let mut shell = Process::gated(cmd!("sh", "-c", script, program("pages.c")));
    let held = Held::during(&mut shell, |it| {
        let pid = it.pid().parse::<u32>().unwrap();
        let status = || fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
        wait_until(|| status().contains("zombie").then_some(()));
    });
    assert_holds(&held.stacks.of("pages"), &[("written", SIZE)]);
    assert_eq!(held.stacks.with(BEFORE).total(), 0, "{}", held.stacks);
}

#[test]
fn a_vast_heap_is_thinned_and_weighed() {
    needs_root!();
    // Four times as many blocks as are followed in one process.
    let mut workload = Process::gated(cmd!(program("pages.c"), "vast", "64"));
    let held = Held::between_gates(&mut workload);
    let found = held.stacks.with("in_huge_pages").total();
    assert!(found.abs_diff(64 * SIZE) < 2 * SIZE, "{}", held.stacks);
    assert!(held.stat("samples") < 8200, "{}", held.stat("samples"));
}

/// Asks a collector until the answer passes a test.
#[track_caller]
pub fn ask_until(
    collector: &Collector,
    options: &[&str],
    is_it: impl Fn(&Stacks) -> bool,
) -> Stacks {
    let ask = || {
        let mut query = cmd!(pilotlight(), "query", "--url", collector.ui, "-o", "-");
        query.args(options);
        Stacks::parse(&Process::start(query).finish().stdout)
    };
    wait_until(|| Some(ask()).filter(&is_it)).unwrap_or_else(|| panic!("{options:?}:\n{}", ask()))
}

#[test]
fn an_agent_sends_a_level_and_its_growth() {
    needs_root!();
    let data = scratch();
    let collector = Collector::start(data.path());
    let mut workload = pages("plain");
    let options = ["--pid", &workload.pid(), "--mode", "cpu,memory"];
    let agent = agent(
        &collector.grpc,
        &[&options[..], &["--interval", "300ms"]].concat(),
    );
    workload.release();
    workload.wait_for_line("gate 2");
    let resident = size(&workload, "status", "VmRSS");
    let recent = ["--event", HELD, "--from", "now-2s"];
    let level = ask_until(&collector, &recent, |it| it.total() == resident);
    assert_holds(&level, &[("written", SIZE), ("unmapped", 0)]);
    agent.stop();
    // Each page counts once, however many profiles have been sent since.
    let growth = ask_until(&collector, &["--event", "resident:alloc_space"], |_| true);
    assert_holds(
        &growth,
        &[("written", SIZE), ("in_a_system_call", SIZE), (NO_FAULT, 0)],
    );
}

#[test]
fn up_has_three_modes_unless_it_is_given_one() {
    needs_root!();
    let measures = |options: &[&str]| {
        let (data, mut workload) = (scratch(), Process::gated(cmd!(program("basic.c"), "300")));
        let mut up = cmd!(pilotlight(), "up", "-F", "199", "--interval", "200ms");
        up.args(["--pid", &workload.pid()]).args(options);
        let collector = Collector::with(up, data.path());
        workload.release();
        collector.wait_for("inner", 40);
        let listed = run(cmd!(
            pilotlight(),
            "query",
            "--url",
            collector.ui,
            "--measures"
        ));
        collector.process.stop();
        ["cpu-clock", "wall-clock", HELD].map(|event| listed.contains(event))
    };
    assert_eq!(measures(&[]), [true; 3]);
    assert_eq!(measures(&["--mode", "cpu"]), [true, false, false]);
    assert_eq!(measures(&["--event", "cpu-clock"]), [true, false, false]);
}
