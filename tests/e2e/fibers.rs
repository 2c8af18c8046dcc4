//! Programs that switch stacks themselves. A stack ends where its fiber starts.

use pilotlight_tests::machine::IS_ARM64;
use pilotlight_tests::workload::{program, source};
use pilotlight_tests::{Process, Stack, Stacks, cmd, needs_root, record, recorder};

use crate::python::{Python, follow, packages, passes, python_frames};

fn fibers(how: &str) -> Stacks {
    let workload = Process::gated(cmd!(program("fibers.c"), how));
    recorder().follow(workload).stacks
}

#[test]
fn a_stack_ends_at_its_fibers_start() {
    needs_root!();
    for how in [
        "ucontext",
        "unmapped",
        "zero",
        "poison",
        "function",
        "trampoline",
    ] {
        let stacks = fibers(how).with("crunch");
        let start = if how == "trampoline" {
            how
        } else {
            "fiber_main"
        };
        stacks
            .assert_complete(0.99)
            .assert_path("fiber_main;crunch");
        stacks.assert_never(how, |stack| stack.stop.is_none() && stack.user[0] != start);
    }
}

#[test]
fn so_does_one_that_the_agent_finishes() {
    needs_root!();
    // Only the shell is loaded ahead.
    let stacks = record(cmd!(
        "sh",
        "-c",
        "exec \"$0\" ucontext",
        program("fibers.c")
    ))
    .stacks;
    stacks
        .with("crunch")
        .assert_complete(0.99)
        .assert_path("fiber_main;crunch");
}

#[test]
fn a_switch_in_progress_gives_no_wrong_caller() {
    needs_root!();
    let stacks = fibers("switches").with("swapcontext");
    // On arm64 it overwrites its return address at once, and has a caller for two instructions.
    if IS_ARM64 {
        stacks.assert_often("a stop", |stack| stack.stop.is_some());
    } else {
        (stacks.assert_path("main;ping")).assert_often("the fiber", |stack| stack.has("pong"));
    }
    stacks.assert_never("another caller", |stack| {
        let callers: Vec<_> = stack.user.iter().map(String::as_str).collect();
        !matches!(
            (callers.as_slice(), &stack.stop),
            (
                ["pong", "swapcontext"] | [.., "main", "ping", "swapcontext"],
                None
            ) | (["swapcontext"] | ["swapcontext", "setcontext"], Some(_))
        )
    });
}

#[test]
fn a_fiber_of_boost_is_complete() {
    needs_root!();
    let workload = Process::gated(cmd!(program("boost_fiber.cpp")));
    let stacks = recorder().follow(workload).stacks.with("crunch");
    stacks
        .assert_complete(0.99)
        .assert_path("fiber_main;crunch");
    stacks.assert_never("a frame beyond the start", |stack| {
        stack.stop.is_none() && !stack.user[0].contains("fiber_entry")
    });
}

#[test]
fn a_greenlet_has_none_of_its_creators_frames() {
    needs_root!();
    let mut command = Python::Debian.interpreter();
    command
        .env("PYTHONPATH", packages())
        .arg(source("python/green.py"));
    let (stacks, _) = follow(command, 1999);
    let names =
        |stack: &Stack| Vec::from_iter(python_frames(stack).iter().map(|frame| frame.0.to_owned()));
    let work = stacks.filter(|stack| passes(stack, "crunch"));
    work.assert_complete(0.99)
        .assert_never("a stale frame", |stack| {
            stack.stop.is_none()
                && (names(stack) != ["task", "crunch"]
                    || !stack.user[0].contains("inner_bootstrap"))
        });
}
