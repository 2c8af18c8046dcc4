//! Programs that copy their own code onto huge pages have the frames and names of a plain run.

use std::fs;
use std::process::Command;

use pilotlight_tests::workload::program;
use pilotlight_tests::{Process, Stacks, cmd, needs_root, record, recorder};

use crate::php;

/// Attaches once the code has moved. Whether a small program's code holds a whole huge page
/// depends on its random address, so it may take several starts.
fn attach(command: impl Fn() -> Command) -> Stacks {
    let has_moved = |workload: &Process| {
        let maps = fs::read_to_string(format!("/proc/{}/maps", workload.pid())).unwrap();
        let mut code = maps.lines().filter(|line| line.contains(" r-xp "));
        code.any(|line| !line.contains(['/', '[']) || line.contains("huge"))
    };
    let mut starts = (0..50).map(|_| Process::gated(command()));
    recorder().follow(starts.find(has_moved).unwrap()).stacks
}

#[track_caller]
fn assert_plain(stacks: &Stacks, function: &str, root: &str) {
    let work = stacks.with(function);
    work.assert_complete(0.99);
    work.assert_never("a frame without its file", |stack| {
        stack.stop.is_none()
            && (!stack.has(root)
                || stack
                    .user
                    .iter()
                    .any(|frame| frame.starts_with("[anonymous]")))
    });
    assert!(work.total() * 2 > stacks.total(), "{stacks}");
}

#[test]
fn php_with_huge_code_pages() {
    needs_root!();
    for version in ["8.1", "8.2", "8.5"] {
        let mut options = php::opcache(version, "off");
        options.push("-dopcache.huge_code_pages=1".into());
        let shop = || php::shop(&php::interpreter(version), &options);
        for stacks in [attach(shop), record(shop()).stacks] {
            assert_plain(&stacks, "burn", "{main}");
        }
    }
}

/// As Node.js's `--use-largepages=on` does, whose builds for the tests have V8 in a library.
#[test]
fn a_program_that_moves_the_middle_of_its_code() {
    needs_root!();
    let program = program("moved.c");
    for stacks in [attach(|| cmd!(&program)), record(cmd!(&program)).stacks] {
        stacks.assert_path("main;outer;inner");
        assert_plain(&stacks, "inner", "main");
    }
}
