//! Real Java programs, against the VM's own backtrace and against their bytecode.

use std::collections::{BTreeSet, HashMap, HashSet};

use pilotlight_tests::java::{self, classes, home, java};
use pilotlight_tests::machine::{free_port, scratch, tool};
use pilotlight_tests::servers::curl;
use pilotlight_tests::{Process, Stack, Stacks, cmd, needs_root, real, recorder, run, wait_until};

use crate::java::java_frames;

#[track_caller]
fn assert_named(stacks: &Stacks) {
    let count = |is_counted: &dyn Fn(&str) -> bool| {
        let frames = |stack: &Stack| stack.user.iter().filter(|it| is_counted(it)).count() as u64;
        stacks
            .iter()
            .map(|stack| stack.count * frames(stack))
            .sum::<u64>()
    };
    let (unnamed, named) = (
        count(&|it| it.starts_with("[jvm]")),
        count(&|it| it.contains(".java")),
    );
    println!(
        "{named} Java frames have a name and {unnamed} have none; {:?}",
        stacks.stops()
    );
    assert!(
        unnamed * 1000 <= named,
        "{}",
        stacks.filter(|it| it.user.iter().any(|it| it.starts_with("[jvm]")))
    );
}

/// The number that the frames above `probe` spell. Their names start with `class`.
pub fn point(stack: &Stack, class: &str) -> Option<usize> {
    let name = |frame| str::split(frame, " (").next()?.strip_prefix(class);
    let names = || stack.user.iter().filter_map(|frame| name(frame));
    names().find(|name| *name == "stay")?;
    let digits = names().filter_map(|name| ["zero", "one"].iter().position(|it| *it == name));
    Some(
        digits
            .enumerate()
            .map(|(place, digit)| digit << place)
            .sum(),
    )
}

/// A function and a line for each frame. A generated class loses what differs from run to run.
fn backtrace(printed: &str) -> Vec<String> {
    let frames = printed.split_terminator(';').map(|frame| {
        let (function, line) = frame.rsplit_once(' ').unwrap();
        let (class, method) = function.rsplit_once('.').unwrap();
        let class = class.split('/').next().unwrap();
        let class = class.find("$$Lambda").map_or(class, |at| &class[..at + 8]);
        // Java 8 makes up lines from a million for these.
        let line = line
            .parse()
            .ok()
            .filter(|line| (0..1_000_000).contains(line));
        format!("{class}.{method} {}", line.unwrap_or(0))
    });
    frames.collect()
}

#[test]
fn stacks_in_javac_are_those_of_the_vms_own_backtrace() {
    needs_root!();
    for version in java::versions() {
        let mut command = java(
            version,
            &["-XX:+UnlockDiagnosticVMOptions", "-XX:+ShowHiddenFrames"],
        );
        // Which inlined method runs is inferred, and the number of a point must not rest on that.
        command.args(["-XX:CompileCommand=dontinline,Probe.stay", "Probe", "1500"]);
        let mut workload = Process::gated(command);
        let live = recorder()
            .options(&["--lines"])
            .attach(&["--pid", &workload.pid()]);
        workload.release();
        // Names are read from the VM, so it outlives the recording.
        workload.wait_for_line("done");
        let (stacks, printed) = (live.interrupt().stacks, workload.stdout());
        let points = printed
            .lines()
            .filter_map(|line| line.strip_prefix("point ")?.split_once(' '));
        let theirs = Vec::from_iter(points.map(|(_, frames)| backtrace(frames)));
        let ours = |stack: &Stack| {
            let frames = stack
                .user
                .iter()
                .skip_while(|it| !it.starts_with("Probe.main "));
            let frames = frames.take_while(|it| !it.starts_with("Probe.probe "));
            Vec::from_iter(frames.map(|frame| match crate::node::parts(frame) {
                Some((function, _, line)) => format!("{function} {line}"),
                None => format!("{} 0", frame.split(" (").next().unwrap()),
            }))
        };
        let samples = stacks.filter(|stack| point(stack, "Probe.").is_some());
        let complete = samples.filter(|stack| stack.stop.is_none());
        for stack in complete.iter() {
            assert_eq!(
                ours(stack),
                theirs[point(stack, "Probe.").unwrap()],
                "Java {version}"
            );
        }
        let (total, right) = (samples.total(), complete.total());
        println!("javac on Java {version}: {right} of {total} samples are right");
        assert!(
            total >= 1000 && right * 1000 >= total * 999,
            "{right} of {total}: {:?}",
            samples.stops()
        );
    }
}

/// Each class, method and line, with each method that is invoked there.
fn invocations(javap: &str) -> HashSet<(&str, &str, u32, &str)> {
    let (mut all, mut class, mut method) = (HashSet::new(), "", "");
    let (mut calls, mut lines) = (Vec::new(), Vec::<(u32, u32)>::new());
    for row in javap.lines() {
        let words = Vec::from_iter(row.split_whitespace());
        if !row.starts_with("    ") {
            for (offset, callee) in calls.drain(..) {
                let start = lines.iter().map(|it| it.0).filter(|&it| it <= offset).max();
                let found = lines.iter().filter(|it| Some(it.0) == start);
                all.extend(found.map(|it| (class, method, it.1, callee)));
            }
            lines.clear();
        }
        if let Some(at) = words
            .iter()
            .position(|it| ["class", "interface"].contains(it))
            .filter(|_| row.ends_with('{'))
        {
            class = words[at + 1].split('<').next().unwrap();
        } else if row.starts_with("  ") && !row.starts_with("   ") {
            method = match row.split('(').next().unwrap().rsplit(' ').next().unwrap() {
                "{};" => "<clinit>",
                name if name == class => "<init>",
                name => name,
            };
        } else if let ["line", line, offset] = words[..] {
            lines.push((
                offset.parse().unwrap(),
                line.trim_end_matches(':').parse().unwrap(),
            ));
        } else if words.get(1).is_some_and(|it| it.starts_with("invoke")) {
            let target = words[words.len() - 1].rsplit(':').nth(1).unwrap();
            let callee = target.rsplit('.').next().unwrap().trim_matches('"');
            calls.push((words[0].trim_end_matches(':').parse().unwrap(), callee));
        }
    }
    all
}

/// A sample may land on any instruction, so no backtrace can be had for it. But if a frame were
/// skipped or made up, its caller's line would not invoke a method of that name.
#[test]
fn every_call_in_a_whole_run_of_javac_is_in_the_bytecode() {
    needs_root!();
    for version in java::versions() {
        // After each marking of the heap, a compiled method's first call runs into a barrier.
        let marks_often = [
            "-XX:+UseG1GC",
            "-XX:-G1UseAdaptiveIHOP",
            "-XX:InitiatingHeapOccupancyPercent=0",
            "-Xmn16m",
        ];
        let mut command = java(version, if version > 8 { &marks_often } else { &[] });
        command.args(["Compile", "2000"]);
        let stacks = recorder()
            .options(&["--lines"])
            .command(command)
            .stacks
            .with_user_stack();
        println!(
            "javac on Java {version}: {:.2}% of {} reach the root",
            100.0 * stacks.complete_share(),
            stacks.total()
        );
        assert_named(stacks.assert_complete(0.995));
        let mut calls = HashMap::new();
        for stack in stacks.iter().filter(|it| it.stop.is_none()) {
            let java = java_frames(stack);
            assert!(
                java.first()
                    .is_none_or(|root| !root.0.starts_with("com.sun.tools")),
                "{stack:?}"
            );
            for pair in stack.user.windows(2) {
                let [caller, callee] =
                    [&pair[0], &pair[1]].map(|it| it.split(" (").next().unwrap());
                // The VM makes the calls of method handles.
                if let Some(&(_, _, line)) = crate::node::parts(&pair[0])
                    .as_ref()
                    .filter(|it| it.1.ends_with(".java"))
                    && pair[1].contains(".java")
                    && ![caller, callee]
                        .iter()
                        .any(|it| it.starts_with("java.lang.invoke."))
                {
                    let ((class, method), name) = (
                        caller.rsplit_once('.').unwrap(),
                        callee.rsplit('.').next().unwrap(),
                    );
                    calls.insert((class, method, line, name), stack);
                }
            }
        }
        let mut javap = cmd!(
            home(version).join("bin/javap"),
            "-J-XX:TieredStopAtLevel=1",
            "-c",
            "-l",
            "-p",
            "-cp"
        );
        javap.arg(format!(
            "{}:{}",
            classes().display(),
            home(version).join("lib/tools.jar").display()
        ));
        javap.args(BTreeSet::from_iter(calls.keys().map(|call| call.0)));
        let listing = run(javap);
        let known = invocations(&listing);
        let wrong = Vec::from_iter(calls.iter().filter(|(call, _)| !known.contains(*call)));
        let shown = wrong.iter().map(|(call, stack)| {
            format!(
                "{call:?} in {:?}\n",
                &stack.user[stack.user.len().saturating_sub(4)..]
            )
        });
        assert!(
            calls.len() > 1000 && wrong.is_empty(),
            "of {} calls:\n{}",
            calls.len(),
            String::from_iter(shown)
        );
    }
}

#[test]
fn tomcat_and_h2_under_load() {
    needs_root!();
    let (folder, port) = (scratch(), free_port());
    let mut server = real::tomcat(port);
    server.current_dir(folder.path());
    let (server, url) = (Process::start(server), format!("http://127.0.0.1:{port}/"));
    // It listens before it serves.
    let serves = wait_until(|| (curl(&url, &[]).0 == 200).then_some(()));
    assert!(serves.is_some(), "{}", server.stderr());
    let live = recorder()
        .options(&["--lines"])
        .attach(&["--pid", &server.pid()]);
    run(cmd!(tool("wrk"), "-t1", "-c16", "-d4", url));
    let stacks = live.interrupt().stacks.with_user_stack();
    println!(
        "{:.2}% of {} reach the root",
        100.0 * stacks.complete_share(),
        stacks.total()
    );
    assert_named(stacks.assert_complete(0.995));
    stacks.assert_often("a query for the page", |stack| {
        let frames = Vec::from_iter(java_frames(stack).into_iter().map(|it| it.0));
        let has = |name| frames.iter().any(|it| it.starts_with(name));
        frames.first() == Some(&"java.lang.Thread.run")
            && has("Shop.doGet")
            && has("org.h2.command.")
    });
}
