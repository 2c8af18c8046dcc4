//! One short test of each runtime's step, on and off the CPU. The guests' kernels run these too.

use std::fs;
use std::process::Command;

use pilotlight_tests::machine::{scratch, tool};
use pilotlight_tests::workload::{Build, source};
use pilotlight_tests::{Process, Stack, Stacks, cmd, needs_root, pilotlight, recorder, run};

use crate::node::node;
use crate::{php, published};

/// Records a workload that stays on one line, and returns the stack that it has printed of itself.
fn record(command: Command, options: &[&str]) -> (Stacks, String) {
    let mut workload = Process::start(command);
    let backtrace = workload.wait_for_line("stack ");
    let recorder = recorder()
        .options(&["--lines", "-d", "2s"])
        .options(options);
    let live = recorder.attach(&["--pid", &workload.pid()]);
    (live.finish().stacks, backtrace)
}

/// The frames in the workload's own file.
fn own_frames<'a>(frames: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
    frames
        .filter(|frame| frame.contains("/stacks/stack."))
        .collect()
}

fn frames_of(stack: &Stack) -> Vec<&str> {
    own_frames(stack.user.iter().map(String::as_str))
}

fn is_asleep(stack: &Stack) -> bool {
    let calls = ["nanosleep", "futex", "select", "ppoll"];
    (stack.kernel.iter()).any(|frame| calls.iter().any(|call| frame.contains(call)))
}

#[track_caller]
pub fn assert_follows(mut command: Command) {
    command.arg("naps");
    let (stacks, backtrace) = record(command, &["--mode", "wall"]);
    let expected = own_frames(backtrace.split(';'));
    let scripted = stacks.filter(|stack| !frames_of(stack).is_empty() && stack.stop.is_none());
    // Some instructions have no line, such as those that the compiler adds to a loop.
    let lacks_last_line =
        |stack: &Stack| stack.has("stay") && frames_of(stack) == expected[..expected.len() - 1];
    scripted.assert_never(&backtrace, |stack| {
        frames_of(stack) != expected && !lacks_last_line(stack)
    });
    let scripted = scripted.filter(|stack| frames_of(stack) == expected);
    // Of two seconds, in microseconds.
    assert!(scripted.total() > 1_500_000, "{stacks}");
    assert!(scripted.iter().any(is_asleep), "{stacks}");
    assert!(
        scripted.iter().any(|stack| stack.kernel.is_empty()),
        "{stacks}"
    );
}

#[test]
fn step_of_every_runtime_loads_in_every_mode() {
    needs_root!();
    let report = run(cmd!(pilotlight(), "doctor", "--runtimes"));
    let line = report.lines().last().unwrap();
    assert!(line.starts_with("ok      runtimes: "), "{report}");
    assert!(line.contains("python, php, v8, hotspot"), "{report}");
}

/// Each comes while the sampling goes on, and the programs are replaced for it.
#[test]
fn steps_are_added_as_runtimes_turn_up() {
    needs_root!();
    let mut shell = cmd!(
        "sh",
        "-c",
        r#""$1" -n -r "$2"; /usr/bin/python3 -ISBc "$3""#,
        "sh"
    );
    shell.arg(php::interpreter("8.2"));
    shell.arg("function spin() { for ($end = time() + 4; time() < $end;); } spin();");
    shell.arg("import time\ndef wait(): time.sleep(4)\nwait()");
    let stacks = recorder()
        .options(&["--mode", "wall"])
        .command(shell)
        .stacks;
    stacks.assert_often("PHP's function", |stack| stack.has("spin"));
    stacks.assert_often("Python's function", |stack| stack.has("wait"));
}

#[test]
fn step_of_perl() {
    needs_root!();
    assert_follows(cmd!("/usr/bin/perl", source("stacks/stack.pl")));
}

#[test]
fn step_of_php() {
    needs_root!();
    assert_follows(cmd!(
        php::interpreter("8.2"),
        "-n",
        source("stacks/stack.php")
    ));
}

#[test]
fn step_of_python() {
    needs_root!();
    assert_follows(cmd!("/usr/bin/python3", "-ISB", source("stacks/stack.py")));
}

#[test]
fn step_of_v8() {
    needs_root!();
    assert_follows(cmd!(node(20), "--max-opt=1", source("stacks/stack.js")));
}

#[test]
fn step_of_a_publisher() {
    needs_root!();
    let folder = scratch();
    let script = folder.path().join("script.tiny");
    fs::write(
        &script,
        "def main\ncall work\nend\ndef work\nspin 300\nsleep 300\nend\n",
    )
    .unwrap();
    let wall = recorder().options(&["--mode", "wall"]);
    let stacks = wall.command(cmd!(published::tiny(&[]), script)).stacks;
    for leaf in ["spin", "usleep"] {
        assert!(stacks.with("work").with(leaf).total() > 200_000, "{stacks}");
    }
}

/// Without its claim, PHP's generated code would go to V8, whose frames are the outermost.
#[test]
fn two_jits_in_one_process_each_get_their_own_code() {
    needs_root!();
    let includes = run(cmd!(tool("php-config8.2"), "--includes"));
    let addon = Build::of("node/php.c").named("php.node");
    let addon = addon
        .flags(&Vec::from_iter(includes.split_whitespace()))
        .finish();
    let folder = scratch();
    let settings = folder.path().join("php.ini");
    let options = php::opcache("8.2", "function");
    let lines = options.iter().map(|option| format!("{}\n", &option[2..]));
    fs::write(&settings, String::from_iter(lines)).unwrap();
    let mut command = cmd!(node(20), source("node/php.js"), addon);
    command
        .env("SETTINGS", settings)
        .env("PHP_INI_SCAN_DIR", "");
    command.env("SCRIPT", source("stacks/stack.php"));

    let (stacks, backtrace) = record(command, &[]);
    // The innermost frame of compiled PHP may have no line.
    let callers = own_frames(backtrace.rsplit_once(';').unwrap().0.split(';'));
    let right = stacks.assert_often("PHP under JavaScript", |stack| {
        let place = |name| stack.user.iter().position(|frame| frame.starts_with(name));
        let frames = frames_of(stack);
        stack.stop.is_none()
            && frames.starts_with(&callers)
            && place("stay") > place("array_map")
            && place("callsPhp (").is_some_and(|caller| Some(caller) < place("{main}"))
    });
    assert!(right.total() * 10 >= stacks.total() * 9, "{stacks}");
}
