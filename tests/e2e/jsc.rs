//! JavaScriptCore, in `jsc` and in Bun, with no flags: against the workloads' source and `Error.stack`.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use pilotlight_tests::machine::{full_matrix, high_rate, node_module, scratch, tool};
use pilotlight_tests::servers::{Collector, agent};
use pilotlight_tests::workload::{Build, source};
use pilotlight_tests::{Process, Stack, Stacks, cmd, needs_root, recorder, run};

use crate::java_truth::point;
use crate::node::{is_unnamed_script, parts};
use crate::ruby::name as function;
use crate::unread::bun;

/// The option that keeps code out of the tier above each.
const TIERS: [&str; 4] = ["useBaselineJIT", "useDFGJIT", "useFTLJIT", ""];

/// A workload, behind what they all share.
fn script(folder: &Path, name: &str) -> PathBuf {
    let text = ["common.js", name].map(|it| fs::read_to_string(source("jsc").join(it)).unwrap());
    fs::write(folder.join(name), text.concat()).unwrap();
    folder.join(name)
}

fn engine(name: &str, script: &Path, without: &str) -> Command {
    let (mut command, prefix) = match name {
        "jsc" => (cmd!(tool("jsc"), "--useDollarVM=1", script, "--"), ""),
        _ => (bun(&[script.to_str().unwrap()]), "BUN_"),
    };
    command.envs((!without.is_empty()).then(|| (format!("{prefix}JSC_{without}"), "0")));
    command
}

/// Returns the backtraces that it has printed too.
fn record(command: Command) -> (Stacks, Vec<String>) {
    let mut workload = Process::gated(command);
    let recorder = recorder().rate(high_rate()).options(&["--lines"]);
    let live = recorder.attach(&["--pid", &workload.pid()]);
    workload.release();
    workload.wait_for_line("gate 2");
    let printed = workload.stdout();
    let points = printed.lines().filter_map(|it| it.strip_prefix("point "));
    let printed = Vec::from_iter(points.map(String::from));
    (live.interrupt().stacks.with_user_stack(), printed)
}

/// Each scene, and its callers in the script: a function, and some text on the line of its call.
#[rustfmt::skip]
const SCENES: &[(&str, &[(&str, &str)])] = &[
    ("inMethod", &[("scenes", "cart.größe()"), ("größe", "inMethod()")]),
    ("inGetter", &[("scenes", "cart.total"), ("total", "inGetter()")]),
    ("inConstructor", &[("scenes", "new Cart()"), ("Cart", "inConstructor()")]),
    ("inCallback", &[("scenes", "JSON.parse"), ("revive", "inCallback()")]),
    ("inGenerator", &[("scenes", "of items()"), ("items", "inGenerator()")]),
    ("inAwait", &[("later", "inAwait()")]),
    ("inBound", &[("scenes", "inBound.bind")]),
    ("inTail", &[("scenes", "passes()")]),
    ("step", &[("scenes", "outer()"), ("outer", "middle(sink"), ("middle", "step(x")]),
];

fn assert_scenes(name: &str) {
    let folder = scratch();
    let script = script(folder.path(), "scenes.js");
    let text = fs::read_to_string(&script).unwrap();
    let line = |number: u32| text.lines().nth(number as usize - 1).unwrap();
    for without in TIERS {
        let stacks = record(engine(name, &script, without)).0;
        println!("{name} without {without:?}: {:?}", stacks.stops());
        let whole = stacks.assert_complete(0.98).filter(|it| it.stop.is_none());
        let has = |stack: &Stack, name| stack.user.iter().any(|it| function(it) == name);
        for &(scene, expected) in SCENES {
            let seen = whole.assert_often(scene, |stack| has(stack, scene));
            seen.assert_never(&format!("other callers than {expected:?}"), |stack| {
                let callers = stack.user.iter().take_while(|it| function(it) != scene);
                let own = callers.filter_map(|frame| parts(frame));
                let own = own.filter(|it| Path::new(it.1) == script && !it.0.ends_with(" code"));
                let own = Vec::from_iter(own);
                let agree = |(ours, theirs): (&(&str, &str, u32), &(&str, &str))| {
                    ours.0 == theirs.0 && line(ours.2).contains(theirs.1)
                };
                own.len() != expected.len() || !own.iter().zip(expected).all(agree)
            });
        }
        (whole.filter(|it| has(it, "revive")))
            .assert_never("no host function", |it| !has(it, "parse"));
        whole.assert_often("a regular expression", |it| has(it, "matches"));

        let outer = whole.filter(|it| has(it, "outer"));
        let is_hot = |it: (&str, &str, u32)| {
            Path::new(it.1) == script && line(it.2).contains("The hot line")
        };
        let hot = outer.filter(|it| it.user.iter().filter_map(|it| parts(it)).any(is_hot));
        let inlined = outer.filter(|it| has(it, "step"));
        println!(
            "{} of {} in step, {} on its line",
            inlined.total(),
            outer.total(),
            hot.total()
        );
        assert!(inlined.total() * 10 > outer.total() * 7, "{outer}");
        assert!(hot.total() * 2 > inlined.total(), "{outer}");
    }
}

#[test]
fn every_kind_of_frame_in_each_tier_of_jsc() {
    needs_root!();
    assert_scenes("jsc");
}

#[test]
fn every_kind_of_frame_in_each_tier_of_bun() {
    needs_root!();
    assert_scenes("bun");
}

#[test]
fn the_prefix_of_a_wide_bytecode_is_its_functions() {
    needs_root!();
    let folder = scratch();
    let script = script(folder.path(), "wide.js");
    for name in ["jsc", "bun"] {
        let stacks = record(engine(name, &script, TIERS[0])).0;
        let inside = stacks.assert_often("the loop", |it| {
            it.user.iter().any(|it| function(it) == "repeat")
        });
        let has_leaf = inside.filter(|it| it.user.iter().any(|it| function(it) == "wide"));
        assert!(has_leaf.total() * 100 >= inside.total() * 93, "{inside}");
    }
}

/// TypeScript's compiler, in which each third function may call `probe` on its first line.
fn probed_compiler(folder: &Path) -> PathBuf {
    let text = fs::read_to_string(node_module("typescript/lib/typescript.js")).unwrap();
    let lines = text.lines().enumerate().map(|(number, line)| {
        let is_head = line.trim_start().starts_with("function ") && line.ends_with(") {");
        let probe = " if (isDue()) probe();";
        [
            line,
            if is_head && number % 3 == 0 {
                probe
            } else {
                ""
            },
            "\n",
        ]
        .concat()
    });
    fs::write(folder.join("typescript.js"), String::from_iter(lines)).unwrap();
    folder.join("typescript.js")
}

/// The frames in files. A backtrace has no name for what has none of its own.
fn places<'a>(frames: impl Iterator<Item = &'a str>) -> Vec<(&'a str, &'a str, u32)> {
    let callers = frames.take_while(|frame| function(frame) != "probe");
    let each = |(name, file, line)| match name {
        "(anonymous)" | "<anonymous>" | "module code" | "global code" => ("", file, line),
        _ => (name, file, line),
    };
    let all = callers.filter_map(parts).map(each);
    all.filter(|it| it.1.ends_with(".js")).collect()
}

#[test]
fn typescripts_compiler_agrees_with_its_own_backtraces() {
    needs_root!();
    let folder = scratch();
    let (script, compiler) = (
        script(folder.path(), "compiler.js"),
        probed_compiler(folder.path()),
    );
    let tiers = &TIERS[if full_matrix() { 0 } else { 3 }..];
    for (name, without) in ["jsc", "bun"]
        .iter()
        .flat_map(|it| tiers.iter().map(move |tier| (it, tier)))
    {
        let mut command = engine(name, &script, without);
        command
            .arg(&compiler)
            .arg(node_module("typescript/lib/lib.dom.d.ts"))
            .arg("1200");
        let (stacks, printed) = record(command);
        let samples = stacks.filter(|stack| point(stack, "").is_some());
        let lacks_name = |stack: &Stack| stack.user.iter().any(|it| is_unnamed_script(it));
        let whole = samples.filter(|stack| stack.stop.is_none() && !lacks_name(stack));
        let (mut differences, mut right) = (BTreeSet::new(), 0);
        for stack in whole.iter() {
            let theirs = &printed[point(stack, "").unwrap()];
            let theirs = places(theirs.split(';'));
            let ours = places(stack.user.iter().map(String::as_str));
            let same = ours.iter().zip(&theirs).take_while(|(a, b)| a == b).count();
            // A frame with no line shows its name alone.
            let has_line = |it: &&(&str, &str, u32)| !stack.has(it.0) && !it.0.is_empty();
            if ours == theirs {
                right += stack.count;
            } else if !ours
                .iter()
                .filter(has_line)
                .eq(theirs.iter().filter(has_line))
            {
                let around = |all: &[_]| {
                    format!(
                        "{:?}",
                        Vec::from_iter(all.iter().skip(same.max(1) - 1).take(3))
                    )
                };
                differences.insert(format!("{}, not {}\n", around(&ours), around(&theirs)));
            }
        }
        let unnamed = stacks.filter(lacks_name);
        println!(
            "{name} without {without:?}: {:.2}% of {} reach the root, {} lack a name; at the points, {right} of {} are right; {:?}",
            100.0 * stacks.complete_share(),
            stacks.total(),
            unnamed.total(),
            samples.total(),
            stacks.stops()
        );
        assert!(
            differences.is_empty(),
            "{}",
            String::from_iter(differences.into_iter().take(20))
        );
        assert!(right >= 200 && right * 100 >= samples.total() * 98);
        stacks.assert_complete(0.98);
    }
}

/// Asserts that the last of `path` often runs, and always under the others.
#[track_caller]
fn assert_order(stacks: &Stacks, path: &[&str]) {
    let whole = stacks.filter(|stack| stack.stop.is_none());
    let seen = whole.assert_often(path[path.len() - 1], |it| it.has(path[path.len() - 1]));
    seen.assert_never(&format!("another path than {path:?}"), |stack| {
        let mut frames = stack.user.iter();
        !path
            .iter()
            .all(|wanted| frames.any(|it| it.starts_with(wanted)))
    });
}

#[test]
fn a_running_host_has_its_c_between_the_lines_of_its_script() {
    needs_root!();
    let mut host = Process::start(cmd!(Build::of("jsc/host.c").named("host").finish()));
    host.wait_for_line("running");
    let recorder = recorder().options(&["--lines", "-d", "1s"]);
    let stacks = recorder.attach(&["--pid", &host.pid()]).finish().stacks;
    let path = [
        "main",
        "JSEvaluateScript",
        "global code (page.js:109)",
        "outer (page.js:107)",
        "relay_in_c",
        "JSObjectCallAsFunction",
        "inner (page.js:103)",
    ];
    assert_order(stacks.assert_complete(0.98), &path);
}

#[test]
fn typescript_in_bun_has_its_own_lines_as_it_is_and_as_a_bundle() {
    needs_root!();
    let (folder, script) = (scratch(), source("jsc/shop.ts"));
    let mut build = bun(&[
        "build",
        "--target=bun",
        "--sourcemap=linked",
        "--minify-whitespace",
    ]);
    build.arg(&script).arg("--outdir").arg(folder.path());
    run(build);
    let path = [("module code", 25), ("total", 19), ("sum", 8)];
    let path = path.map(|(name, line)| format!("{name} ({}:{line})", script.display()));
    for program in [script.clone(), folder.path().join("shop.js")] {
        let command = bun(&[program.to_str().unwrap()]);
        let stacks = recorder().options(&["--lines"]).command(command).stacks;
        assert_order(&stacks, &path.each_ref().map(String::as_str));
    }
}

#[test]
fn scripts_name_their_services_and_show_while_they_sleep() {
    needs_root!();
    let (data, script) = (scratch(), source("stacks/stack.jsc.js"));
    let collector = Collector::start(data.path());
    for name in ["jsc", "bun"] {
        crate::runtimes::assert_follows(engine(name, &script, ""));
        let mut napping = engine(name, &script, "");
        napping.arg("naps");
        let mut workload = Process::start(napping);
        workload.wait_for_line("stack ");
        let before = collector.query(r#"{service_name="stack.jsc"}"#).total();
        let options = [
            "--pid",
            &workload.pid(),
            "--mode",
            "cpu",
            "--interval",
            "200ms",
        ];
        let agent = agent(&collector.grpc, &options);
        let has_grown = || collector.query(r#"{service_name="stack.jsc"}"#).total() > before;
        pilotlight_tests::wait_until(|| has_grown().then_some(())).unwrap();
        agent.stop();
    }
}
