//! Deno, stripped: conda-forge's build, and its makers' own, which has no unwind information.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use pilotlight_tests::machine::{
    DENO, IS_ARM64, conda, full_matrix, high_rate, node_module, rate, scratch,
};
use pilotlight_tests::workload::{Build, source};
use pilotlight_tests::{Process, Recording, Stack, Stacks, cmd, needs_root, pilotlight, recorder};
use tempfile::TempDir;

use crate::memory::Held;
use crate::node::{
    assert_calls, assert_native_frames_between, assert_right, assert_split, at, has,
    is_unnamed_script, name, parts, scene, workload,
};
use crate::source_maps::CALLS;
use crate::unread::assert_unread;

const ADVICE: &str = "start it with DENO_V8_FLAGS=--detailed-line-info";
const TIERS: [&str; 5] = ["Plain", "Ignition", "Sparkplug", "Maglev", "Turbofan"];

struct Deno {
    program: PathBuf,
    cache: TempDir,
    /// Whether it is told to keep positions.
    has_lines: bool,
}

impl Deno {
    fn new(release: &str, has_lines: bool) -> Self {
        let program = match release {
            "2.8" => conda("deno", "deno"),
            _ => node_module(DENO),
        };
        Self {
            program,
            cache: scratch(),
            has_lines,
        }
    }

    fn run(&self, script: impl AsRef<Path>) -> Command {
        let mut command = cmd!(self.program, "run", "-A", "--no-lock", script.as_ref());
        command
            .env("DENO_DIR", self.cache.path())
            .env("DENO_NO_UPDATE_CHECK", "1");
        command.envs(
            self.has_lines
                .then_some(("DENO_V8_FLAGS", "--detailed-line-info")),
        );
        command
    }

    /// Asserts that the only advice is that on lines, and only if they are missing.
    #[track_caller]
    fn assert_advice(&self, recording: &Recording) {
        let said = &recording.output.stderr;
        assert_eq!(said.contains(ADVICE), !self.has_lines, "{said}");
        assert!(
            !said.contains("source map") && !said.contains("not read"),
            "{said}"
        );
    }
}

/// All but V8's builtins and Deno's own code. A frame with no line has no file either.
fn scripted(stack: &Stack) -> impl Iterator<Item = &str> {
    let frames = stack.user.iter().map(String::as_str);
    frames.filter(|frame| !frame.starts_with("Builtins_") && !frame.starts_with("deno+"))
}

/// `tiers.js` has one chain of calls, which optimised code inlines.
fn assert_chain(stacks: &Stacks, title: &str) {
    const CHAIN: [&str; 4] = ["work", "outer", "middle", "split"];
    let samples = scene(stacks, title);
    assert_right(&samples, title, |stack| {
        let names = scripted(stack).map(name);
        let names = Vec::from_iter(names.skip_while(|name| *name != CHAIN[0]));
        CHAIN.starts_with(&names) && (!names.is_empty() || has(stack, "exports.cpuMs"))
    });
    let innermost = samples.filter(|stack| has(stack, "split")).total();
    assert!(innermost * 10 > samples.total() * 8, "{title}:\n{samples}");
}

fn check_scenes(deno: &Deno) {
    let mut command = deno.run(workload("scenes.js"));
    command.arg(Build::of("node/addon.c").named("addon.node").finish());
    let recording = (recorder()
        .rate(high_rate().midpoint(rate()))
        .options(&["--lines"]))
    .follow(Process::gated(command));
    deno.assert_advice(&recording);
    let stacks = recording.stacks;
    let callers = ["work", "outer", "middle"].map(|name| at("tiers.js", name, name));
    for title in TIERS {
        match deno.has_lines {
            true => assert_split(&stacks, title, "tiers.js", &callers, "split"),
            false => assert_chain(&stacks, title),
        }
    }
    if deno.has_lines {
        let top = [at("replaced.js", "(anonymous)", "top")];
        assert_split(&stacks, "Replaced", "replaced.js", &top, "once");
    }
    assert_calls(&stacks);
    if IS_ARM64 {
        // Its frame pointers do not tell where the frame of an add-on that keeps none begins.
        let called = stacks.assert_often("the add-on", |stack| has(stack, "addon_inner"));
        called.assert_never("callers that cannot be known", |it| it.stop.is_none());
    } else {
        assert_native_frames_between(&stacks, None);
    }
    let in_worker = stacks.filter(|stack| has(stack, "計算"));
    assert_right(&in_worker, "Worker", |stack| {
        let names = Vec::from_iter(scripted(stack).map(name));
        let path = ["(anonymous)", "jobs.inferred", "計算"];
        names.windows(path.len()).any(|it| it == path)
    });
}

/// 2.9 has no builtin for these loads.
#[test]
fn a_builtin_without_a_frame_has_a_name_and_keeps_its_caller() {
    needs_root!();
    let deno = Deno::new("2.8", false);
    let mut command = deno.run(workload("shapes.js"));
    command.env("DENO_V8_FLAGS", "--no-turbo-inlining,--no-maglev-inlining");
    let stacks = recorder().follow(Process::gated(command)).stacks;
    let samples = scene(&stacks, "Shapes").with("Builtins_LoadIC_Megamorphic");
    assert_right(&samples, "Shapes", |stack| {
        stack.user.windows(2).any(|pair| pair == ["outer", "leaf"])
    });
}

/// Whether the compiler's frames are those of `NAME:LINE;…`, and how many of them have a line.
fn agrees(stack: &Stack, printed: &str) -> (bool, u64) {
    let callers = scripted(stack).take_while(|frame| !["Map.set", "probe"].contains(&name(frame)));
    let callers = Vec::from_iter(callers);
    let loader = callers.iter().rposition(|it| name(it) == "Module._compile");
    let ours = &callers[loader.map_or(0, |at| at + 1)..];
    let theirs = Vec::from_iter(printed.split(';').filter(|frame| !frame.is_empty()));
    let is_same = |(ours, theirs): (&&str, &&str)| {
        let (function, line) = theirs.rsplit_once(':').unwrap();
        name(ours) == function && parts(ours).is_none_or(|(.., ours)| ours.to_string() == line)
    };
    let lines = ours.iter().filter(|frame| parts(frame).is_some()).count();
    (
        ours.len() == theirs.len() && ours.iter().zip(&theirs).all(is_same),
        lines as u64,
    )
}

fn check_compiler(deno: &Deno) {
    // With no more than this file, the compiler parses and checks its own libraries.
    let input = deno.cache.path().join("input.ts");
    fs::write(&input, "export const title: string = document.title;").unwrap();
    let mut command = deno.run(source("deno/oracle.cjs"));
    command
        .arg(node_module("typescript/lib/_tsc.js"))
        .current_dir(deno.cache.path());
    command
        .args(["--noEmit", "--strict", "--target", "esnext"])
        .arg(input);
    let mut process = Process::gated(command);
    let live = (recorder().options(&["--lines"])).attach(&["--pid", &process.pid()]);
    process.release();
    let printed = process.finish().succeeded().stdout;
    let stacks = live.finish().stacks;
    stacks.assert_complete(0.99);

    let probes = printed
        .lines()
        .filter_map(|line| line.strip_prefix("probe ")?.split_once(' '));
    let probes = BTreeMap::from_iter(probes);
    let verdict = |stack: &Stack| {
        let number = |frame| probes.get(name(frame).strip_prefix("probe")?);
        Some(agrees(
            stack,
            stack.user.iter().map(String::as_str).find_map(number)?,
        ))
    };
    let is_unnamed = |stack: &Stack| stack.user.iter().any(|frame| is_unnamed_script(frame));
    let judged = stacks.filter(|stack| stack.stop.is_none() && verdict(stack).is_some());
    let unnamed = judged.filter(is_unnamed).total();
    let wrong = judged.filter(|stack| !is_unnamed(stack) && !verdict(stack).unwrap().0);
    let lines: u64 = judged
        .iter()
        .map(|it| verdict(it).unwrap().1 * it.count)
        .sum();
    let (total, complete) = (judged.total(), stacks.complete_share());
    println!(
        "{complete:.4} of {} complete; of {total} at {} probes, {} wrong, {unnamed} with a frame \
         unnamed; {lines} lines",
        stacks.total(),
        probes.len(),
        wrong.total(),
    );
    assert!(
        total > 100 && lines > total && unnamed * 20 <= total,
        "{judged}"
    );
    assert!(wrong.total() == 0, "{wrong}\n{printed}");
}

/// The program's modules come from a file and from a server.
fn check_typescript(deno: &Deno) {
    let folder = deno.cache.path().join("my shöp");
    fs::create_dir(&folder).unwrap();
    let mut serve = deno.run(source("deno/remote.js"));
    serve.arg(source("typescript"));
    let mut server = Process::start(serve);
    let line = server.wait_for_line("at ");
    let prices = format!("{}/prices.ts?v=1", line.trim().trim_start_matches("at "));
    let text = |file| fs::read_to_string(source("typescript").join(file)).unwrap();
    let main = folder.join("main.ts");
    fs::write(&main, text("main.ts").replace("./prices", &prices)).unwrap();

    let recording = recorder().options(&["--lines"]).command(deno.run(&main));
    deno.assert_advice(&recording);
    let expected = CALLS.map(|(file, function)| {
        let comment = format!("// {function}");
        let index = text(file).lines().position(|line| line.ends_with(&comment));
        let path = if file == "main.ts" {
            main.to_str().unwrap()
        } else {
            &prices
        };
        match deno.has_lines {
            true => format!("{function} ({path}:{})", index.unwrap() + 1),
            false => function.to_owned(),
        }
    });
    let hot = (recording.stacks).assert_often("price", |stack| name(stack.leaf()) == "price");
    let wrong = hot.filter(|stack| !stack.user.ends_with(&expected));
    assert!(
        wrong.total() * 10 <= hot.total(),
        "of {}:\n{wrong}",
        hot.total()
    );
}

fn check_other_modes(deno: &Deno, description: &str) {
    let mut process = Process::gated(deno.run(source("deno/pages.js")));
    let held = Held::during(&mut process, |it| drop(it.wait_for_line("gate 2")));
    let held = held.stacks.with("hoard");
    assert!(held.total() > 64 << 20, "{held}");
    held.assert_complete(0.98);

    let mut record = cmd!(pilotlight(), "record", "--pid", process.pid());
    record.args([
        "--mode",
        "wall",
        "-d",
        "500ms",
        "--by",
        "service_name",
        "-o",
        "-",
    ]);
    let stacks = Stacks::parse(&pilotlight_tests::run(record));
    let waiting = stacks.assert_often("the call that waits", |stack| stack.has("gate"));
    waiting.assert_complete(0.98);
    waiting.assert_never("another service", |stack| {
        !stack.has("[service_name pages]")
    });

    let report = crate::jit::doctor(&process);
    assert!(
        report.contains(&format!("runtime: {description}")),
        "{report}"
    );
}

macro_rules! releases {
    ($($module:ident $release:literal $v8:literal $usual:literal,)*) => {$(
        mod $module {
            use super::*;

            /// With and without lines, or by default just one of the two.
            fn each(usual: bool) -> impl Iterator<Item = Deno> {
                let both = [usual, !usual].into_iter().take(1 + usize::from(full_matrix()));
                both.map(|has_lines| Deno::new($release, has_lines))
            }

            #[test]
            fn every_tier_shows_its_functions() {
                needs_root!();
                each($usual).for_each(|deno| check_scenes(&deno));
            }

            #[test]
            fn the_compiler_of_typescript_has_the_stacks_that_v8_gives() {
                needs_root!();
                each(!$usual).for_each(|deno| check_compiler(&deno));
            }

            #[test]
            fn typescript_has_its_own_files_and_lines() {
                needs_root!();
                each(true).for_each(|deno| check_typescript(&deno));
            }

            #[test]
            fn memory_and_wall_time_show_the_script() {
                needs_root!();
                let description = format!("Deno {} (V8 {})", $release, $v8);
                check_other_modes(&Deno::new($release, false), &description);
            }
        }
    )*};
}

releases! {
    v2_8 "2.8" "14.9" true,
    v2_9 "2.9" "15.8" false,
}

#[test]
fn a_version_that_was_not_checked_gives_native_frames_and_a_reason() {
    needs_root!();
    let mut deno = Deno::new("2.8", false);
    // The later copies of the number are in snapshots, which V8 would refuse.
    let script = r#"LC_ALL=C sed '0,/14\.9\.207\./s//14.8.207./' "$0" > "$1"; chmod +x "$1""#;
    let copy = deno.cache.path().join("deno");
    pilotlight_tests::run(cmd!("sh", "-ec", script, deno.program, copy));
    deno.program = copy;
    let recording = pilotlight_tests::record(deno.run(source("unread/spin.js")));
    assert_unread(&recording, "JavaScript");
    let said = recording.output.stderr;
    assert!(
        said.contains("V8 14.8 is not that of Deno 2.8, 2.9"),
        "{said}"
    );
}
