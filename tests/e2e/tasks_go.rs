//! Goroutines in stripped programs, against Go's own goroutine profile and dump.

use std::fs;
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::{Duration, Instant};

use pilotlight_tests::machine::{free_port, scratch, tool};
use pilotlight_tests::servers::curl;
use pilotlight_tests::workload::Build;
use pilotlight_tests::{Process, cmd, needs_root, recorder, wait_until};

use crate::tasks::{Tasks, assert_near, said, time_in};

const STRIPPED: &str = "-ldflags=-s -w";

fn parked() -> PathBuf {
    let build = Build::of("tasks/parked.go").named("parked");
    build.flags(&[STRIPPED]).finish()
}

fn start(program: &Path, scene: &str) -> Process {
    let mut process = Process::start(cmd!(program, scene));
    process.wait_for_line("ready");
    process
}

fn check(program: &Path) {
    let process = start(program, "parked");
    let (tasks, output) = (Tasks::of(&process, &[]), process.stdout());
    drop(process);
    let stacks = &tasks.all.stacks;
    let mut expected = said(&output, "expect ");
    expected.retain(|stack| stack.contains("runtime.gopark ("));
    assert_eq!(expected.len(), 9, "{output}");
    let each = tasks.assert_each(&expected, 1);

    // Those that have a thread get the scheduler's own account of it.
    for function in ["main.inKernel", "main.spin", "main.main"] {
        assert_near(time_in(stacks, function), each, 0.35);
    }
    assert_near(stacks.total() as f64, 12.0 * each, 0.1);

    let created = said(&output, "created ");
    assert_eq!(created.len(), 11, "{output}");
    for (reason, creator) in created.iter().filter_map(|line| line.split_once('|')) {
        let stacks = match reason {
            "syscall" | "runnable" | "running" => stacks.clone(),
            _ => tasks.select(&format!("{{wait_reason={reason:?}}}")),
        };
        let found = stacks.filter(|stack| stack.user[0] == creator).total() as f64;
        assert!(found > each / 2.0, "{reason}, {creator}:\n{stacks}");
    }
    let locked = tasks.select(r#"{wait_kind="lock", state="sleeping"}"#);
    assert_near(
        time_in(&locked, "main.(*account).withdraw"),
        3.0 * each,
        0.1,
    );
}

#[test]
fn each_goroutine_has_its_stack_its_reason_and_its_creator() {
    needs_root!();
    check(&parked());
}

#[test]
fn the_newest_release_when_position_independent() {
    needs_root!();
    let folder = scratch();
    fs::create_dir(folder.path().join("tasks")).unwrap();
    let flags = [STRIPPED, "-buildmode=pie"];
    check(&crate::go::newest(folder.path(), "tasks/parked.go", &flags));
}

/// Debian 12 builds it with Go 1.19, and strips it.
#[test]
fn a_packaged_server_against_its_own_profile() {
    needs_root!();
    let (folder, port) = (scratch(), free_port());
    fs::write(folder.path().join("prometheus.yml"), "").unwrap();
    let mut command = cmd!("env", "-C", folder.path(), tool("prometheus"));
    command.args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"]);
    command.arg(format!("--web.listen-address=127.0.0.1:{port}"));
    let server = Process::start(command);
    server.wait_for_message("Server is ready");
    let tasks = Tasks::of(&server, &[]);
    let url = format!("http://127.0.0.1:{port}/debug/pprof/goroutine?debug=1");
    let (_, profile) = curl(&url, &[]);

    // Such a profile leaves out the runtime's innermost frames.
    let ours = Vec::from_iter(tasks.all.stacks.iter().map(|it| it.user.join(";")));
    let mut compared = 0;
    for record in profile
        .split("\n\n")
        .filter(|it| !it.contains("net/http.(*conn"))
    {
        let frames = said(record, "#\t").into_iter().rev().map(|frame| {
            let words = Vec::from_iter(frame.split_whitespace());
            format!("{} ({})", words[1].split("+0x").next().unwrap(), words[2])
        });
        let path = Vec::from_iter(frames).join(";");
        assert!(
            ours.iter().any(|it| it.contains(&path)),
            "{path}\n{ours:#?}"
        );
        compared += 1;
    }
    assert!(compared > 15, "{profile}");
}

#[test]
fn a_crowd_is_sampled_within_the_budget() {
    needs_root!();
    let process = start(&parked(), "crowd");
    let options = ["--mode", "tasks", "--lines", "--wall-budget=4"];
    let live = (recorder().rate(99).options(&options)).attach(&["--pid", &process.pid()]);
    let threads = fs::read_dir(format!("/proc/{}/task", live.process.pid())).unwrap();
    let mut threads = threads.map(|entry| entry.unwrap().path());
    let is_reader = |path: &PathBuf| fs::read(path.join("comm")).is_ok_and(|it| it == b"tasks\n");
    let accounts = threads.find(is_reader).unwrap().join("schedstat");
    let spent = || {
        let text = fs::read_to_string(&accounts).unwrap();
        text.split(' ').next().unwrap().parse::<f64>().unwrap() / 1e9
    };
    // The binary is examined once, outside the budget.
    let mut before = spent();
    wait_until(|| {
        sleep(Duration::from_millis(300));
        let last = std::mem::replace(&mut before, spent());
        (before - last < 0.03 && before > 0.005).then_some(())
    });
    let start = Instant::now();
    sleep(Duration::from_secs(3));
    let share = (spent() - before) / start.elapsed().as_secs_f64();
    let stacks = live.interrupt().stacks;
    assert!(share < 0.03, "{share} of a CPU, and not half of 4%");

    let [many, few, one] =
        ["main.many", "main.few", "main.inKernel"].map(|it| time_in(&stacks, it));
    assert_near(many + few, 100_000.0 * one, 0.25);
    assert_near(many / (many + few), 0.75, 0.15);
}

/// Returns whether any goroutine moved.
fn check_restless(process: &Process) -> bool {
    let tasks = Tasks::of(process, &[]);
    let parked = tasks
        .all
        .stacks
        .filter(|it| it.leaf().starts_with("runtime.gopark "));
    assert!(time_in(&parked, "main.north") > 0.0 && time_in(&parked, "main.south") > 0.0);
    parked.assert_never("a stack that never was", |stack| {
        let count = |name: &str| stack.user.iter().filter(|it| it.starts_with(name)).count();
        let names = ["north ", "northEnd ", "descend ", "south ", "southEnd "];
        let counts = names.map(|name| count(&format!("main.{name}")));
        let is_possible = [[1, 1, 41, 0, 0], [0, 0, 0, 1, 1], [0; 5]].contains(&counts);
        let helps_collector = count("runtime.gcAssist") > 0;
        stack.stop.is_some() || !(is_possible || helps_collector)
    });
    tasks.all.stats["lost_reasons"]["task moved while it was read"].as_u64() > Some(0)
}

#[test]
fn goroutines_that_move_are_dropped_and_counted() {
    needs_root!();
    let process = start(&parked(), "restless");
    // While the reader shares a CPU with the program, that stands still.
    let is_parallel = std::thread::available_parallelism().unwrap().get() > 1;
    assert!((0..20).any(|_| check_restless(&process) || !is_parallel));
}
