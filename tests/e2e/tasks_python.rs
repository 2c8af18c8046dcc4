//! asyncio's tasks, against their own objects and against `python -m asyncio ps`.

use std::process::Command;

use pilotlight_tests::machine::{conda, full_matrix, tool};
use pilotlight_tests::workload::source;
use pilotlight_tests::{Process, cmd, needs_root, run};

use crate::python::Python;
use crate::tasks::{Tasks, assert_near, said, time_in};

/// One for each way to keep tasks: in a set, and in lists.
const ENDS: [Python; 2] = [Python::Debian, Python::Program("3.14")];

fn start(mut python: Command, arguments: &[&str]) -> Process {
    python.arg(source("tasks/parked.py")).args(arguments);
    let mut process = Process::start(python);
    process.wait_for_line("ready");
    process
}

fn check(process: &Process) -> Tasks {
    let (tasks, output) = (Tasks::of(process, &[]), process.stdout());
    let expected = said(&output, "expect ");
    assert!(expected.len() >= 17, "{output}");
    let each = tasks.assert_each(&expected, 0);
    let locked = tasks.select(r#"{wait_kind="lock", wait_reason="Lock.acquire"}"#);
    assert_near(time_in(&locked, "locked"), 3.0 * each, 0.1);

    // A task that holds up the loop has its thread's stack, below the task that awaits it.
    let stacks = &tasks.all.stacks;
    assert_near(time_in(stacks, "blocks"), each, 0.35);
    stacks.assert_never("a task apart from its awaiter", |stack| {
        let place = stack.user.iter().position(|it| it.starts_with("blocks ("));
        place.is_some_and(|place| place != 1 || !stack.user[0].starts_with("runs ("))
    });
    let running = tasks.select(r#"{state="running"}"#);
    assert!(time_in(&running, "blocks") > 0.0, "{stacks}");
    // Besides those expected: `main`, `runs` and `blocks`.
    let count = expected.len() as f64 + 3.0;
    assert_near(stacks.total() as f64, count * each, 0.05);
    tasks
}

#[test]
fn each_task_has_its_coroutines_and_its_awaiters() {
    needs_root!();
    // The oldest and the newest are in the two tests below.
    let mut all = vec![Python::Program("3.13")];
    if full_matrix() {
        all.extend(["3.11", "3.12", "3.13t", "3.14t"].map(Python::Program));
        all.extend([
            Python::Debian,
            Python::DebianLibrary,
            Python::Library("3.14"),
        ]);
    }
    for python in all {
        check(&start(python.interpreter(), &["parked"]));
    }
}

#[test]
fn under_uvloop() {
    needs_root!();
    check(&start(cmd!(tool("python3")), &["parked", "uvloop"]));
}

#[test]
fn pythons_own_tool_sees_the_same() {
    needs_root!();
    let python = || cmd!(conda("python-3.14", "python3"));
    let process = start(python(), &["parked"]);
    let tasks = check(&process);
    let mut ps = python();
    ps.args(["-m", "asyncio", "ps", &process.pid()]);
    let table = run(ps).replace(" -> ", ">");
    let ours = Vec::from_iter(tasks.all.stacks.iter().map(|stack| {
        let names = stack
            .user
            .iter()
            .rev()
            .filter_map(|it| it.split(' ').next());
        Vec::from_iter(names).join(">")
    }));
    let mut compared = 0;
    for row in table.lines().skip(2).filter(|row| !row.contains("blocks")) {
        // A thread, a task's address and name, its stack, and perhaps its awaiter's.
        let words = Vec::from_iter(row.split_whitespace());
        let path = match words[..] {
            [_, _, _, own, awaiter, _, _] => format!("{own}>{awaiter}"),
            _ => words[3].to_owned(),
        };
        assert!(
            ours.iter().any(|it| it.contains(&path)),
            "{path}\n{ours:#?}"
        );
        compared += 1;
    }
    assert!(compared >= 17, "{table}");
}

#[test]
fn a_crowd_is_sampled() {
    needs_root!();
    for python in ENDS {
        let process = start(python.interpreter(), &["crowd"]);
        let stacks = Tasks::of(&process, &[]).all.stacks;
        let [many, few] = ["many", "few"].map(|it| time_in(&stacks, it));
        assert_near(many + few, 20_000.0 * 1.5e6, 0.4);
        assert_near(many / (many + few), 0.75, 0.15);
    }
}

#[test]
fn tasks_that_move_are_dropped() {
    needs_root!();
    for python in ENDS {
        let process = start(python.interpreter(), &["restless"]);
        let tasks = Tasks::of(&process, &[]);
        drop(process);
        let parked = tasks.select(r#"{thread_id=""}"#);
        assert!(time_in(&parked, "north_end") > 0.0 && time_in(&parked, "south_end") > 0.0);
        let line = |text| {
            let all = std::fs::read_to_string(source("tasks/parked.py")).unwrap();
            format!(
                ":{})",
                1 + all.lines().position(|it| it.ends_with(text)).unwrap()
            )
        };
        let (north, south) = (line("await north()"), line("gather(south())"));
        parked.assert_never("a stack that never was", |stack| {
            let names = Vec::from_iter(stack.user.iter().filter_map(|it| it.split(' ').next()));
            !match names[..] {
                ["wander", "north", "north_end", "sleep", "__sleep0"] => {
                    stack.user[0].ends_with(&north)
                }
                ["wander"]
                | ["wander", "south"]
                | ["wander", "south", "south_end", "sleep", "__sleep0"] => {
                    stack.user[0].ends_with(&south)
                }
                // Its creator still runs.
                ["south"] | ["main", "to_thread"] => true,
                _ => false,
            }
        });
    }
}
