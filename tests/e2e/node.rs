//! Node.js with no flags: JavaScript frames by the line, in every tier, between native frames.

use std::fs;
use std::path::PathBuf;

use pilotlight_tests::machine::conda;
use pilotlight_tests::workload::{Build, source};
use pilotlight_tests::{Process, Stack, Stacks, cmd, needs_root, pilotlight, recorder};
use rustix::process::Signal;

pub fn node(version: u32) -> PathBuf {
    conda(&format!("node-{version}"), "node")
}

/// The name, the file and the line of a frame that has them.
pub fn parts(frame: &str) -> Option<(&str, &str, u32)> {
    let (name, place) = frame.strip_suffix(')')?.rsplit_once(" (")?;
    let (file, line) = place.rsplit_once(':')?;
    Some((name, file, line.parse().ok()?))
}

pub fn is_unnamed_script(frame: &str) -> bool {
    frame.starts_with("[v8js]")
}

pub fn workload(file: &str) -> PathBuf {
    source(&format!("node/{file}"))
}

/// The frame of a function at the line that ends in this comment.
pub fn at(file: &str, function: &str, comment: &str) -> String {
    let (path, comment) = (workload(file), format!("// {comment}"));
    let text = fs::read_to_string(&path).unwrap();
    let index = text.lines().position(|line| line.ends_with(&comment));
    format!("{function} ({}:{})", path.display(), index.unwrap() + 1)
}

/// The frames that lie in one workload.
fn frames_in<'a>(stack: &'a Stack, file: &str) -> Vec<&'a str> {
    let frames = stack.user.iter().map(String::as_str);
    frames
        .filter(|frame| frame.contains(&format!("/node/{file}")))
        .collect()
}

pub fn name(frame: &str) -> &str {
    parts(frame).map_or(frame, |(name, ..)| name)
}

pub fn has(stack: &Stack, function: &str) -> bool {
    stack.user.iter().any(|frame| name(frame) == function)
}

/// A scene's samples, but for those that are known to be a helper thread's.
pub fn scene(stacks: &Stacks, title: &str) -> Stacks {
    let samples = stacks.of(title).with_user_stack();
    samples.filter(|stack| stack.stop.is_some() || has(stack, "__libc_start_main"))
}

/// Asserts that 98% of the samples reach the root, have names and are right.
#[track_caller]
pub fn assert_right(samples: &Stacks, title: &str, is_right: impl Fn(&Stack) -> bool) {
    let bad = samples.filter(|stack| {
        let is_named = !stack.user.iter().any(|frame| is_unnamed_script(frame));
        !(stack.stop.is_none() && is_named && is_right(stack))
    });
    let (count, total) = (bad.total(), samples.total());
    println!("{title}: {count} of {total} samples are not right");
    assert!(
        total >= 100 && count * 50 <= total,
        "{title}, of {total}:\n{bad}"
    );
}

/// Asserts that a function runs below these callers, and spends its time 3:1 on two lines.
#[track_caller]
pub fn assert_split(stacks: &Stacks, title: &str, file: &str, callers: &[String], function: &str) {
    let samples = scene(stacks, title);
    assert_right(&samples, title, |stack| {
        let frames = frames_in(stack, file);
        let frames = frames.iter().skip_while(|frame| **frame != callers[0]);
        let frames: Vec<_> = frames.collect();
        if frames.is_empty() {
            // Between two rounds of work, the scene looks at the clock.
            return has(stack, "exports.cpuMs");
        }
        frames.split_last().is_some_and(|(leaf, rest)| {
            let expected = callers
                .get(rest.len())
                .map_or(function, |frame| name(frame));
            name(leaf) == expected && rest.iter().copied().eq(callers.iter().take(rest.len()))
        })
    });
    let on = |comment| samples.with(&at(file, function, comment)).total() as f64;
    let (three, both) = (on("three"), on("three") + on("one"));
    println!("{title}: {three} of {both} on the first line");
    assert!(both > 0.8 * samples.total() as f64, "{title}:\n{samples}");
    assert!((0.6..0.88).contains(&(three / both)), "{title}:\n{samples}");
}

/// In `calls.js`, each function's name is its caller's with one more letter.
pub fn assert_calls(stacks: &Stacks) {
    let samples = scene(stacks, "Calls");
    let names = |stack: &Stack| -> Vec<String> {
        let is_own = |name: &&str| name.trim_end_matches(['a', 'b', 'c', 'd']) == "f";
        let names = stack.user.iter().map(|frame| name(frame));
        names.filter(is_own).map(Into::into).collect()
    };
    assert_right(&samples, "Calls", |stack| has(stack, "scene"));
    let wrong = samples.filter(|stack| {
        let names = names(stack);
        let is_call = |pair: &[String]| pair[1][..pair[1].len() - 1] == pair[0];
        !(names.first().is_none_or(|root| root == "f") && names.windows(2).all(is_call))
    });
    assert!(wrong.total() * 200 <= samples.total(), "{wrong}");
    samples.assert_often("a function three calls down", |stack| has(stack, "faaa"));
}

/// `builtin` is the frame that calls back to compare, unless V8 inlines it.
pub fn assert_native_frames_between(stacks: &Stacks, builtin: Option<&str>) {
    let callers = [
        "__libc_start_main",
        "callsAddon",
        "addon_outer",
        "addon_inner",
        "napi_call_function",
        "calledBack",
    ];
    let order = Vec::from_iter(callers.into_iter().chain(builtin).chain(["compare"]));
    let samples = scene(stacks, "Mixed").filter(|stack| has(stack, "compare"));
    assert_right(&samples, "Mixed", |stack| {
        let names = stack.user.iter().map(|frame| name(frame));
        names
            .filter(|name| order.contains(name))
            .eq(order.iter().copied())
    });
}

fn assert_worker(stacks: &Stacks) {
    let file = "worker.mjs";
    let callers = [
        at(file, "(anonymous)", "top"),
        at(file, "jobs.inferred", "inferred"),
    ];
    let samples = stacks.filter(|stack| has(stack, "計算"));
    assert_right(&samples, "Worker", |stack| {
        let frames = frames_in(stack, file);
        frames.len() == 3 && frames[..2] == callers && has(stack, "node::worker::Worker::Run")
    });
    samples.assert_often("the method's line", |stack| {
        stack.has(&at(file, "計算", "method"))
    });
}

fn check_scenes(version: u32, tiers: &[&str]) {
    let addon = Build::of("node/addon.c").named("addon.node").finish();
    let process = Process::gated(cmd!(node(version), workload("scenes.js"), addon));
    let stacks = recorder().options(&["--lines"]).follow(process).stacks;
    let callers = ["work", "outer", "middle"].map(|name| at("tiers.js", name, name));
    for title in ["Plain", "Ignition", "Sparkplug"].iter().chain(tiers) {
        assert_split(&stacks, title, "tiers.js", &callers, "split");
    }
    let top = [at("replaced.js", "(anonymous)", "top")];
    assert_split(&stacks, "Replaced", "replaced.js", &top, "once");
    assert_calls(&stacks);
    assert_native_frames_between(&stacks, Some("Builtins_ArrayPrototypeSort"));
    assert_worker(&stacks);
}

fn check_builtin_without_frame(version: u32) {
    let file = "shapes.js";
    let mut command = cmd!(node(version), "--no-turbo-inlining", "--no-maglev-inlining");
    command.arg(workload(file));
    let recording = (recorder().options(&["--lines"])).follow(Process::gated(command));
    let samples = scene(&recording.stacks, "Shapes").with("Builtins_LoadIC_Megamorphic");
    let callers = [at(file, "outer", "call"), at(file, "leaf", "loads")];
    assert_right(&samples, "Shapes", |stack| {
        frames_in(stack, file).ends_with(&[&callers[0], &callers[1]])
    });
}

/// The second half is read only when its functions are long gone.
fn check_collections(version: u32) {
    let flags = ["--expose-gc", "--compact-on-every-full-gc"];
    let mut command = cmd!(node(version));
    command.args(flags).arg(workload("churn.js"));
    let mut process = Process::gated(command);
    let live = recorder()
        .options(&["--lines"])
        .attach(&["--pid", &process.pid()]);
    for (gate, signal) in [("gate 2", Signal::STOP), ("gate 3", Signal::CONT)] {
        process.release();
        process.wait_for_line(gate);
        live.process.signal(signal);
    }
    let stacks = live.interrupt().stacks;
    stacks.assert_never("a name from another script", |stack| {
        let mut script = None;
        let frames = stack.user.iter().filter_map(|frame| parts(frame));
        let mut made = frames.filter(|(name, file, _)| {
            file.starts_with("made") || name.starts_with("inner1") || name.starts_with("outer1")
        });
        made.any(|(name, file, line)| {
            let number = file.trim_matches(|c: char| !c.is_ascii_digit());
            let first: u32 = number.parse().unwrap();
            let is_right = match name.strip_suffix(number) {
                Some("inner") => line == first + 2,
                Some("outer") => line == first + 3,
                _ => name == "(anonymous)" && (first + 1..first + 12).contains(&line),
            };
            !is_right || *script.get_or_insert(first) != first
        })
    });
    let made = |stack: &Stack| stack.user.iter().any(|frame| frame.contains("(made"));
    scene(&stacks, "Prompt")
        .assert_complete(0.98)
        .assert_often("a made function", made);
    stacks
        .of("Late")
        .assert_often("a function that is gone", |stack| {
            stack.user.iter().any(|frame| is_unnamed_script(frame))
        });
}

macro_rules! versions {
    ($($module:ident $version:literal $tiers:expr,)*) => {$(
        mod $module {
            #[test]
            fn every_tier_shows_by_the_line() {
                super::needs_root!();
                super::check_scenes($version, &$tiers);
            }

            #[test]
            fn a_builtin_without_a_frame_keeps_its_caller() {
                super::needs_root!();
                super::check_builtin_without_frame($version);
            }

            #[test]
            fn heavy_collection_gives_no_wrong_names() {
                super::needs_root!();
                super::check_collections($version);
            }
        }
    )*};
}

// Node.js has Maglev from 24 on.
versions! {
    v20 20 ["Turbofan"],
    v22 22 ["Turbofan"],
    v24 24 ["Maglev", "Turbofan"],
    v26 26 ["Maglev", "Turbofan"],
}

#[test]
fn a_source_that_is_being_moved_does_not_cost_its_functions_their_lines() {
    needs_root!();
    let mut process = Process::gated(cmd!(node(20), workload("young.js")));
    let live = (recorder().options(&["--lines"])).attach(&["--pid", &process.pid()]);
    process.release();
    process.wait_for_line("gate 2");
    let stacks = live.interrupt().stacks;
    // A frame that is being made or left may have no line, so only those in a call are judged.
    let caller = |stack: &Stack| {
        let is_call = |pair: &&[String]| {
            pair[0].starts_with("made") && !pair[1].starts_with("Builtins_DeoptimizationEntry")
        };
        Some(stack.user.windows(2).find(is_call)?[0].clone())
    };
    let calls = stacks.assert_often("a made function in a call", |stack| caller(stack).is_some());
    calls.assert_never("a function without its line", |stack| {
        caller(stack).is_some_and(|frame| parts(&frame).is_none())
    });
}

#[test]
fn the_doctor_names_the_version() {
    needs_root!();
    let process = Process::gated(cmd!(node(24), workload("churn.js")));
    let doctor = Process::start(cmd!(pilotlight(), "doctor", "--pid", process.pid()));
    let report = doctor.finish().stdout;
    assert!(report.contains("runtime: Node.js 24 (V8 13.6)"), "{report}");
}

#[test]
fn wall_time_shows_where_a_script_waits() {
    needs_root!();
    let process = Process::gated(cmd!(node(26), workload("churn.js")));
    let mut record = cmd!(pilotlight(), "record", "--pid", process.pid());
    record.args(["--mode", "wall", "-d", "1s", "-o", "-"]);
    let stacks = Stacks::parse(&pilotlight_tests::run(record));
    let waiting = stacks.assert_often("the call that waits", |stack| {
        stack.has("exports.gate") && stack.has("readSync") && stack.has("node::Start")
    });
    waiting.assert_complete(0.98);
}

fn came_too_soon(stack: &Stack) -> bool {
    stack.stop.as_deref() == Some("[incomplete: interpreter not read yet]")
}

#[test]
fn a_command_has_its_functions_from_the_start_though_v8_is_a_library() {
    needs_root!();
    let stacks = recorder()
        .command(cmd!(node(26), source("service.js"), "3000"))
        .stacks;
    stacks.assert_never("a walk before V8 was read", came_too_soon);
    stacks.assert_often("a function of the script", |stack| stack.has("handle"));
}

/// The program names `libnode.so`, and only that names `libcrypto.so`.
#[test]
fn a_command_has_its_functions_from_the_start_in_a_library_of_a_library() {
    needs_root!();
    let script = "(function derive() { crypto.pbkdf2Sync('a', 'b', 2e6, 32, 'sha256'); })()";
    let script = format!("const crypto = require('node:crypto'); {script}");
    let stacks = recorder().command(cmd!(node(26), "-e", script)).stacks;
    stacks.assert_never("a walk before a library was read", came_too_soon);
    let deriving = stacks.assert_often("the library's function", |stack| stack.has("HMAC_Final"));
    deriving.assert_never("a stack without its caller", |stack| !stack.has("derive"));
}

#[test]
fn a_caller_whose_code_was_thrown_away_keeps_its_line() {
    needs_root!();
    const FILE: &str = "deoptimized.js";
    for (version, compiler) in [
        (20, "Turbofan"),
        (24, "Maglev"),
        (26, "Turbofan"),
        (26, "Maglev"),
    ] {
        let command = cmd!(
            node(version),
            "--allow-natives-syntax",
            workload(FILE),
            compiler
        );
        let stacks = recorder()
            .options(&["--lines"])
            .follow(Process::gated(command))
            .stacks;
        let call = at(FILE, "outer", "the call");
        let work = stacks.assert_often("spin", |stack| has(stack, "spin") && has(stack, "outer"));
        work.assert_never("another line", |stack| !stack.has(&call));
    }
}

#[test]
fn a_caller_in_a_peeled_loop_keeps_its_line() {
    needs_root!();
    for version in [24, 26] {
        let mut ticks = Process::gated(cmd!(node(version), "--no-opt", workload("ticks.js")));
        let live = (recorder().options(&["--lines"])).attach(&["--pid", &ticks.pid()]);
        ticks.release();
        let printed = ticks.finish().succeeded().stdout;
        let caller = printed.lines().next().unwrap();
        let work = live.finish().stacks.filter(|stack| has(stack, "tick"));
        assert_right(&work, caller, |stack| stack.has(caller));
    }
}
