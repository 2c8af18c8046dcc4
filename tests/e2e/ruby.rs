//! Ruby's frames, against the workloads' source.

use std::fs;

use pilotlight_tests::machine::scratch;
use pilotlight_tests::ruby::{DEBIAN, builds, ruby};
use pilotlight_tests::workload::source;
use pilotlight_tests::{Process, Stack, needs_root, recorder, run};

use crate::jit::doctor;
use crate::node::parts;
use crate::unread::assert_rooted_but_unread;

pub fn name(frame: &str) -> &str {
    parts(frame).map_or(frame, |(name, ..)| name)
}

/// A method that is written in C has a class, and no file.
pub fn is_c_method(frame: &str) -> bool {
    frame.starts_with(char::is_uppercase) && frame.contains(['#', '.']) && parts(frame).is_none()
}

/// The Ruby frames of a stack with lines.
pub fn ruby_frames(stack: &Stack) -> Vec<&str> {
    let is_ruby = |frame: &&str| match parts(frame) {
        Some((_, file, _)) => ![".c", ".h", ".S", ".rs"]
            .iter()
            .any(|it| file.ends_with(it)),
        None => is_c_method(frame) || frame.starts_with("block "),
    };
    stack
        .user
        .iter()
        .map(String::as_str)
        .filter(is_ruby)
        .collect()
}

/// Each scene of `scenes.rb`, and its callers.
const SCENES: &[(&str, &str)] = &[
    (
        "method",
        "<main>;Object#scenes;Shop::WarehouseWithAVeryLongNameIndeed#größe",
    ),
    ("singleton", "<main>;Object#scenes;Shop::Cart.open"),
    ("mixin", "<main>;Object#scenes;Shop::Priced#total"),
    ("object", "<main>;Object#scenes;own"),
    ("anonymous", "<main>;Object#scenes;nameless"),
    ("defined", "<main>;Object#scenes;block in <class:Cart>"),
    ("rescue", "<main>;Object#scenes;Shop::Cart#pay"),
    ("eval", "<main>;Object#scenes;Kernel#eval;Object#scenes"),
    (
        "callback",
        "<main>;Object#scenes;Shop::Cart#<<;Hash#each_pair;block in Shop::Cart#<<;\
         Enumerable#each_with_index;Range#each;block (2 levels) in Shop::Cart#<<",
    ),
    ("thread", "block in Object#others"),
    ("fiber", "block in Object#others"),
    (
        "enumerator",
        "Enumerator#each;Enumerator::Generator#each;block in Object#others",
    ),
    (
        "child",
        "<main>;Object#others;Kernel#fork;block in Object#others;Kernel#then;\
         block (2 levels) in Object#others",
    ),
    ("moved", "<main>;Object#compacted;Late#go"),
    ("ractor", "block in Object#isolated"),
];

#[test]
fn every_kind_of_frame() {
    needs_root!();
    let script = source("ruby/scenes.rb");
    let text = fs::read_to_string(&script).unwrap();
    let line = 1 + text
        .lines()
        .position(|it| it.trim() == "in_rescue")
        .unwrap();
    let rescuer = format!("Shop::Cart#pay ({}:{line})", script.display());
    for (title, mut command) in builds() {
        command.arg(&script);
        let recorder = recorder().rate(999).options(&["--lines"]);
        let stacks = recorder.follow(Process::gated(command)).stacks;
        println!("{title}: {} samples, {:?}", stacks.total(), stacks.stops());
        let whole = stacks.filter(|stack| stack.stop.is_none());
        for (scene, expected) in SCENES {
            let function = format!("Object#in_{scene}");
            let callers = |stack: &Stack| {
                let names = Vec::from_iter(ruby_frames(stack).into_iter().map(name));
                Some(names[..names.iter().position(|it| *it == function)?].join(";"))
            };
            (whole.assert_often(&function, |stack| callers(stack).is_some()))
                .assert_never(expected, |stack| callers(stack).unwrap() != *expected);
        }
        whole.assert_often(&rescuer, |stack| stack.has(&rescuer));

        let order = [
            "ruby_run_node",
            "Shop::Cart#<<",
            "Hash#each_pair",
            "rb_hash_foreach",
            "block in Shop::Cart#<<",
            "Object#in_callback",
        ];
        whole.assert_never("native frames out of place", |stack| {
            let names = stack.user.iter().map(|frame| name(frame));
            let seen = Vec::from_iter(names.filter(|name| order.contains(name)));
            seen.contains(&"Object#in_callback") && seen != order
        });
    }
}

/// The methods of `churn.rb`, each with all that calls it.
const CALLERS: &[(&str, &str)] = &[
    ("Object#churn", "<main>"),
    ("Left#one", "Object#churn"),
    ("Left#two", "Left#one"),
    ("Left#three", "Left#one"),
    ("Array#sum", "Left#two"),
    ("block in Left#two", "Array#sum"),
    ("Left#four", "block in Left#two"),
    ("Right#five", "Object#churn"),
    ("Right#six", "Right#five"),
    ("Kernel#catch", "Right#six"),
    ("block in Right#six", "Kernel#catch"),
    ("Right#seven", "block in Right#six"),
    ("Kernel#throw", "Right#seven"),
    ("Right#eight", "Object#churn"),
    ("Right#nine", "Right#eight"),
    ("Kernel#raise", "Right#nine"),
    ("Object#resume", "Object#churn"),
    ("Fiber#resume", "Object#resume"),
    ("Object#in_fiber", "block in <main>"),
    ("Object#parked", "Object#in_fiber"),
    ("Fiber.yield", "Object#parked"),
];

fn has_wrong_caller(stack: &Stack) -> bool {
    ruby_frames(stack).windows(2).any(|pair| {
        let known = CALLERS.iter().find(|(callee, _)| *callee == name(pair[1]));
        known.is_some_and(|(_, caller)| *caller != name(pair[0]))
    })
}

#[test]
fn calls_switches_and_replaced_code_leave_no_wrong_frame() {
    needs_root!();
    for (title, mut command) in builds() {
        command.arg(source("ruby/churn.rb")).arg("1");
        let recorder = recorder().rate(1999).options(&["--lines"]);
        let stacks = recorder.follow(Process::gated(command)).stacks;
        println!("{title}: {} samples, {:?}", stacks.total(), stacks.stops());
        let whole = stacks.assert_complete(0.85).filter(|it| it.stop.is_none());
        whole.assert_never("a method under the wrong caller", has_wrong_caller);
        whole.assert_never("a fiber's frames on the thread's stack", |stack| {
            let has = |wanted| stack.user.iter().any(|frame| name(frame) == wanted);
            has("Object#in_fiber") && has("ruby_run_node")
        });
        let made = |stack: &Stack| {
            let frame = stack.user.iter().find(|frame| frame.starts_with("Made"))?;
            let (function, file, _) = parts(frame)?;
            let number = file.strip_prefix("made")?.strip_suffix(".rb")?;
            Some(function == format!("Made{number}#made{number}"))
        };
        whole.assert_often("replaced code", |stack| made(stack).is_some());
        whole.assert_never("a freed name", |stack| made(stack) == Some(false));
    }
}

#[test]
fn threads_that_wait() {
    needs_root!();
    for (_, mut command) in builds() {
        command.arg(source("ruby/waits.rb"));
        let workload = Process::gated(command);
        let recorder = recorder().options(&["--mode", "wall", "-d", "500ms", "--lines"]);
        let stacks = recorder.attach(&["--pid", &workload.pid()]).finish().stacks;
        for path in [
            "<main>;Thread#join",
            "block in <main>;Worker#listen;IO#gets",
            "block in <main>;Worker#wait;Thread::Queue#pop",
        ] {
            stacks.assert_often(path, |stack| {
                let names = Vec::from_iter(ruby_frames(stack).into_iter().map(name));
                stack.stop.is_none() && names.join(";") == path
            });
        }
    }
}

#[test]
fn an_unknown_version_gives_native_frames_and_the_reason() {
    needs_root!();
    let mut asked = ruby(DEBIAN);
    asked.args([
        "-e",
        r"print File.read('/proc/self/maps')[%r{/\S+/libruby\S+}]",
    ]);
    let mut library = fs::read(run(asked).trim()).unwrap();
    let known = b"ruby 3.1.";
    for at in 0..library.len() - known.len() {
        if library[at] == b'r' && library[at..].starts_with(known) {
            library[at + 5] = b'9';
        }
    }
    let folder = scratch();
    fs::write(folder.path().join("libruby-3.1.so.3.1"), library).unwrap();
    let future = |script| {
        let mut command = ruby(DEBIAN);
        command.env("LD_LIBRARY_PATH", folder.path());
        command.args(["--disable-gems", "-e", script]);
        command
    };
    let busy = future("10000.times { |i| i * i } while Process.times.utime < 0.4");
    assert_rooted_but_unread(&recorder().command(busy), "Ruby");
    let report = doctor(&Process::gated(future("warn 'gate 1'; gets")));
    assert!(
        report.contains("not supported: it is Ruby 9.1."),
        "{report}"
    );
}
