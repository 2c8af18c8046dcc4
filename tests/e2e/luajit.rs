//! LuaJIT's frames against `debug.getinfo`, in the interpreter and in traces.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::path::PathBuf;

use pilotlight_tests::machine::{IS_ARM64, conda, full_matrix, scratch, tool, unpacked};
use pilotlight_tests::workload::{install, source};
use pilotlight_tests::{Process, Stack, Stacks, cmd, needs_root, record, recorder};

use crate::jit::doctor;
use crate::memory::Held;
use crate::node::parts;
use crate::unread::assert_unread;

/// Debian's, which is stripped, and OpenResty's fork.
fn commands() -> Vec<PathBuf> {
    let mut all = vec![tool("luajit")];
    all.extend((!IS_ARM64).then(|| conda("luajit-openresty", "luajit")));
    if full_matrix() {
        all.extend([conda("luajit-2025", "luajit"), unpacked("usr/bin/luajit")]);
    }
    all
}

pub fn script(name: &str) -> PathBuf {
    source("lua").join(name)
}

/// A frame's function and file, and its line unless it has none.
fn lua_frame(frame: &str) -> Option<((&str, &str), Option<u32>)> {
    let with_line = parts(frame).map(|(name, file, line)| ((name, file), Some(line)));
    let without = || Some((frame.strip_suffix(')')?.rsplit_once(" (")?, None));
    let ((name, file), line) = with_line.or_else(without)?;
    let is_lua = file.ends_with(".lua") || file.contains("_by_lua(");
    is_lua.then_some(((name, file), line.filter(|&line| line != 0)))
}

fn lua_frames(stack: &Stack) -> impl Iterator<Item = ((&str, &str), Option<u32>)> {
    stack.user.iter().filter_map(|frame| lua_frame(frame))
}

/// Asserts that each complete stack through `function` is one that `oracle.lua` has `printed`.
/// A trace gives the innermost line only roughly, so `is_exact` says whether to compare that too.
#[track_caller]
pub fn assert_possible(
    title: &str,
    stacks: &Stacks,
    printed: &str,
    function: &str,
    is_exact: bool,
) {
    let mut possible: HashMap<Vec<_>, Vec<Vec<_>>> = HashMap::new();
    for stack in printed.lines().filter_map(|it| it.strip_prefix("stack ")) {
        let (functions, lines) = stack.split(';').filter_map(lua_frame).unzip();
        possible.entry(functions).or_default().push(lines);
    }
    let is_possible = |stack: &Stack, with_innermost: bool| {
        let (functions, ours): (Vec<_>, Vec<_>) = lua_frames(stack).unzip();
        let (innermost, callers) = ours.split_last().unwrap();
        let mut all = possible.get(&functions).into_iter().flatten();
        all.any(|theirs| {
            theirs.starts_with(callers)
                && (!with_innermost || innermost.is_none() || theirs.last() == Some(innermost))
        })
    };
    let inside = stacks.assert_often(function, |stack| {
        stack.stop.is_none() && lua_frames(stack).any(|((name, _), _)| name == function)
    });
    let wrong = inside.filter(|stack| !is_possible(stack, is_exact));
    let off_line = inside.filter(|stack| !is_possible(stack, true)).total();
    let no_line = inside.filter(|stack| lua_frames(stack).last().unwrap().1.is_none());
    println!(
        "{title}: {:.2}% of {} samples are complete. Of {} compared, {} are wrong, {off_line} end \
         on a line that does not run there, and {} on none",
        stacks.complete_share() * 100.0,
        stacks.with_user_stack().total(),
        inside.total(),
        wrong.total(),
        no_line.total(),
    );
    assert!(wrong.total() == 0, "{title} has wrong stacks:\n{wrong}");
    assert!(no_line.total() * 5 < inside.total(), "{no_line}");
}

/// Returns the functions that were seen.
#[track_caller]
fn compare(luajit: &PathBuf, module: &str, is_compiling: bool) -> BTreeSet<String> {
    let engine = if is_compiling { "-jon" } else { "-joff" };
    let seconds = if full_matrix() { "3" } else { "1" };
    let mut workload = Process::gated(cmd!(luajit, engine, script("run.lua"), module, seconds));
    let live = (recorder().rate(1999).options(&["--lines"])).attach(&["--pid", &workload.pid()]);
    workload.release();
    workload.wait_for_line("gate 2");
    let stacks = live.interrupt().stacks;
    workload.release();
    let printed = workload.finish().succeeded().stdout;
    let title = format!("{module} on {} {engine}", luajit.display());
    assert_possible(&title, &stacks, &printed, "work", !is_compiling);
    // The way back from an FFI callback is not read, and `calls` takes it all the time.
    stacks.assert_complete(if module == "calls" { 0.96 } else { 0.995 });
    let frames = stacks.iter().flat_map(lua_frames);
    frames.map(|((name, _), _)| name.to_owned()).collect()
}

#[test]
fn every_kind_of_call_agrees_with_getinfo() {
    needs_root!();
    for luajit in commands() {
        for is_compiling in [false, true] {
            let seen = compare(&luajit, "calls", is_compiling);
            // In a trace, the last three are too short to have a snapshot of their own.
            let names = ["fibonacci", "label", "sort_in_c", "sum", "clamp", "__add"];
            for &name in &names[..if is_compiling { 3 } else { 6 }] {
                assert!(seen.contains(name), "no {name} in {seen:?}");
            }
        }
    }
}

#[test]
fn luajits_own_disassemblers_agree_with_getinfo() {
    needs_root!();
    let count = if full_matrix() { usize::MAX } else { 1 };
    for luajit in commands().into_iter().take(count) {
        for is_compiling in [false, true] {
            assert!(compare(&luajit, "disassembler", is_compiling).contains("bcline"));
        }
    }
}

#[test]
fn calls_that_are_inlined_into_a_trace_show_in_every_mode() {
    needs_root!();
    const PATH: &str = "main chunk;rounds;outer;inner";
    let start = |mode| Process::gated(cmd!(tool("luajit"), script("modes.lua"), mode));
    let assert_mostly_inner = |stacks: &Stacks| {
        let inner = stacks.assert_path(PATH).with("inner");
        let whole = inner.filter(|stack| stack.stop.is_none() && stack.has("lua_pcall"));
        assert!(whole.total() * 10 > stacks.total() * 8, "{stacks}");
    };
    let shown = || recorder().options(&["--runtime-frames"]);
    assert_mostly_inner(&shown().follow(start("cpu")).stacks);
    let wall = shown().options(&["--mode", "wall"]).rate(99);
    assert_mostly_inner(&wall.follow(start("wall")).stacks.with("rounds"));
    let held = Held::during(&mut start("memory"), |it| drop(it.wait_for_line("gate 2")));
    let bytes = held.stacks.assert_path(PATH).with("inner").total();
    assert!((40 << 20..88 << 20).contains(&bytes), "{}", held.stacks);
}

#[test]
fn a_chunks_source_stays_out_of_the_profile() {
    needs_root!();
    let text = "local function secret() for _ = 1, 1e5 do end end \
                repeat secret() until os.clock() > 0.2";
    let mut command = cmd!(tool("luajit"), "-joff", "-e");
    command.arg(format!("loadstring({text:?})()"));
    let stacks = recorder().options(&["--lines"]).command(command).stacks;
    stacks.assert_often("the chunk", |stack| stack.has("secret ([string]:1)"));
    assert!(!format!("{stacks}").contains("local function"));
}

#[test]
fn a_build_with_another_layout_gets_native_frames_and_a_reason() {
    needs_root!();
    // The comparison of an opcode with FUNCF, as if a bytecode had been added. Only traces run it.
    let (known, other) = (b"\x83\xfd\x59\x72", b"\x83\xfd\x5a\x72");
    let mut bytes = fs::read(tool("luajit")).unwrap();
    let at = bytes.windows(4).position(|code| code == known).unwrap();
    bytes[at..at + 4].copy_from_slice(other);
    let folder = scratch();
    let changed = folder.path().join("billing");
    install(&changed, &bytes);

    let spin = "while os.clock() < 0.2 do for _ = 1, 1e5 do end end";
    let recording = record(cmd!(changed, "-joff", "-e", spin));
    assert_unread(&recording, "LuaJIT");
    let why = "it is LuaJIT 2.1.0-beta3, in a build whose bytecode is not known";
    assert!(recording.output.stderr.contains(why));
    let waiting = cmd!(tool("luajit"), script("modes.lua"), "cpu");
    assert!(doctor(&Process::gated(waiting)).contains("runtime: LuaJIT 2.1.0-beta3"));
}
