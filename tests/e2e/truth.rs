//! Our stacks against each runtime's own backtrace, at many points in third-party programs.
//!
//! At each point a workload prints its backtrace, and then spins in a function called `probe` under
//! the thread name `pN`. A sample with that name is right if it reaches the root, and the callers
//! of `probe` have the backtrace's functions, files and lines.

use std::collections::{BTreeSet, HashMap};
use std::process::Command;

use pilotlight_tests::machine::{full_matrix, tool};
use pilotlight_tests::workload::{Build, source};
use pilotlight_tests::{Process, Stack, cmd, needs_root, recorder};

use crate::node::{node, parts};
use crate::php;
use crate::python::{Python, packages};

const POINTS: &str = "1500";

/// V8's backtrace has the name that a function gets at run time: from a computed key if it has none,
/// or as Node.js renames its `wrappedFn`. V8's profiler has the name in the source, and so do we.
fn agree((ours, theirs): (&String, &String)) -> bool {
    let mut places = ["(anonymous) ", "wrappedFn "]
        .into_iter()
        .filter_map(|name| ours.strip_prefix(name));
    ours == theirs || places.any(|place| theirs.ends_with(place))
}

/// Go may preempt a goroutine in `probe`. Its scheduler then runs on the thread's own stack.
fn is_scheduling(stack: &Stack) -> bool {
    let starts = [
        "runtime.mcall ",
        "runtime.morestack ",
        "runtime.gogo ",
        "gogo ",
    ];
    (stack.user.get(1)).is_some_and(|root| starts.iter().any(|start| root.starts_with(start)))
}

/// `is_script` tells the runtime's frames from others by their files.
#[track_caller]
fn compare(title: &str, workload: Command, is_script: impl Fn(&str) -> bool) {
    let mut workload = Process::gated(workload);
    let live = recorder()
        .rate(999)
        .options(&["--lines", "--by", "thread"])
        .attach(&["--pid", &workload.pid()]);
    workload.release();
    let printed = workload.finish().succeeded().stdout;
    let backtraces: HashMap<_, _> = (printed.lines())
        .filter_map(|line| line.strip_prefix("point ")?.split_once(' '))
        .collect();
    let backtrace = |stack: &Stack| {
        let point = stack
            .user
            .first()?
            .strip_prefix("[thread p")?
            .split_once(' ')?
            .0;
        backtraces.get(point).copied()
    };
    let callers = |frames: &mut dyn Iterator<Item = &str>| {
        let is_probe =
            |frame: &&str| ["probe", "main.probe"].contains(&frame.split(" (").next().unwrap());
        let frames = frames.take_while(|frame| !is_probe(frame));
        Vec::from_iter(
            frames
                .filter(|frame| {
                    parts(frame).is_some_and(|(_, file, line)| line > 0 && is_script(file))
                })
                .map(String::from),
        )
    };
    let ours = |stack: &Stack| callers(&mut stack.user.iter().map(String::as_str));
    let theirs = |stack: &Stack| callers(&mut backtrace(stack).unwrap().split(';'));

    let samples = live
        .finish()
        .stacks
        .filter(|stack| backtrace(stack).is_some() && !is_scheduling(stack));
    let complete = samples.filter(|stack| stack.stop.is_none());
    let wrong = complete.filter(|stack| {
        let (ours, theirs) = (ours(stack), theirs(stack));
        ours.len() != theirs.len() || !ours.iter().zip(&theirs).all(agree)
    });
    let (total, right) = (samples.total(), complete.total() - wrong.total());
    println!(
        "{title}: of {total} samples, {} reach the root and {right} are right",
        complete.total()
    );
    let differences = wrong.iter().map(|stack| {
        let (ours, theirs) = (ours(stack), theirs(stack));
        let same = ours
            .iter()
            .zip(&theirs)
            .take_while(|&pair| agree(pair))
            .count();
        let [ours, theirs] =
            [ours, theirs].map(|frames| Vec::from_iter(frames.into_iter().skip(same).take(2)));
        format!("after {same} frames:\n  ours   {ours:?}\n  theirs {theirs:?}\n")
    });
    assert!(
        wrong.total() == 0,
        "{title} has complete and wrong stacks, {}",
        String::from_iter(BTreeSet::from_iter(differences).into_iter().take(20))
    );
    assert!(
        total >= 1000 && right * 1000 >= total * 999,
        "{:?}\n{}",
        samples.stops(),
        samples.filter(|stack| stack.stop.is_some())
    );
}

#[test]
fn python() {
    needs_root!();
    for version in ["3.9", "3.14"] {
        for program in ["flask", "pyflakes"] {
            let mut command = Python::Program(version).interpreter();
            command
                .env("PYTHONPATH", packages())
                .arg(source("truth/probe.py"))
                .args([program, POINTS]);
            compare(&format!("{program} on Python {version}"), command, |file| {
                file.ends_with(".py") || file.starts_with('<')
            });
        }
    }
}

#[test]
fn php() {
    needs_root!();
    for jit in [None, Some("off")] {
        for program in ["slim", "codesniffer"] {
            let mut command = cmd!(php::interpreter("8.2"), "-derror_reporting=1");
            // Debian's settings load the extension.
            command.args(
                jit.iter()
                    .flat_map(|jit| php::opcache("8.2", jit).split_off(1)),
            );
            command
                .arg(source("truth/probe.php"))
                .args([program, POINTS]);
            let title = format!(
                "{program} on PHP 8.2{}",
                if jit.is_some() { " with OPcache" } else { "" }
            );
            compare(&title, command, |file| {
                file.contains(".php") || file.ends_with(".inc")
            });
        }
    }
}

#[test]
fn php_8_4() {
    needs_root!();
    for build in ["8.4", "8.4-zts"].into_iter().filter(|_| full_matrix()) {
        let mut command = cmd!(php::interpreter(build), "-n", "-derror_reporting=1");
        command.arg("-dinclude_path=/usr/share/php");
        let modules = pilotlight_tests::php::folder(build).join("modules");
        let files = ["ctype.so", "mbstring.so", "posix.so"].map(|name| modules.join(name));
        for file in files.iter().filter(|file| file.exists()) {
            command.arg(format!("-dextension={}", file.display()));
        }
        command
            .arg(source("truth/probe.php"))
            .args(["slim", POINTS]);
        compare(&format!("slim on PHP {build}"), command, |file| {
            file.contains(".php")
        });
    }
}

#[test]
fn javascript() {
    needs_root!();
    // With its loops peeled, Maglev loses some lines that cannot be recovered: see docs/node.md.
    for (version, flags) in [(20, &[][..]), (26, &["--no-maglev-loop-peeling"])] {
        let headers = format!(
            "-I{}",
            node(version).with_file_name("../include/node").display()
        );
        let addon = Build::of("truth/interrupter.cpp")
            .named("interrupter.node")
            .flags(&[&headers])
            .finish();
        for program in ["express", "typescript"] {
            let mut command = cmd!(node(version));
            command.args(flags).arg(source("truth/probe.js"));
            command.args([program, POINTS]).arg(&addon);
            compare(
                &format!("{program} on Node.js {version}"),
                command,
                |file| file.ends_with("js") || file.ends_with(".ts") || file.starts_with("node:"),
            );
        }
    }
}

#[test]
fn go() {
    needs_root!();
    let probe = tool("truth");
    for program in ["chi", "esbuild"] {
        compare(
            &format!("{program} on Go"),
            cmd!(&probe, program, POINTS),
            |file| file.ends_with(".go"),
        );
    }
}
