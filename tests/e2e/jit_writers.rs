//! Real runtimes that write perf maps and jitdumps.

use std::fs;
use std::path::Path;
use std::process::Command;

use pilotlight_tests::machine::{conda, scratch, tool};
use pilotlight_tests::workload::source;
use pilotlight_tests::{Process, Recording, Stacks, cmd, needs_root, recorder, run};

/// Removes what a process leaves in `/tmp`.
pub struct Leftovers(pub String);

impl Drop for Leftovers {
    fn drop(&mut self) {
        let Self(pid) = self;
        for name in [
            format!("perf-{pid}.map"),
            format!("perfinfo-{pid}.map"),
            format!("jit-{pid}.dump"),
        ] {
            let _ = fs::remove_file(Path::new("/tmp").join(name));
        }
    }
}

/// Asserts that nearly all of these stacks lead into the C library's start of a process or thread.
#[track_caller]
fn assert_rooted(stacks: &Stacks) {
    stacks
        .assert_complete(0.98)
        .assert_never("a false root", |stack| {
            let is_start = |frame: &String| {
                frame.starts_with("__libc_start")
                    || frame.starts_with("libc.so")
                    || frame.starts_with("start_thread")
            };
            stack.stop.is_none() && !stack.user.iter().take(3).any(is_start)
        });
}

/// Asserts that `inner` often runs, nearly always in a complete stack, and never but for `outer`.
/// Runtimes decorate their names, so these are parts of names.
#[track_caller]
pub fn assert_calls(stacks: &Stacks, outer: &str, inner: &str) -> Stacks {
    let hot = stacks.assert_often(inner, |stack| stack.leaf().contains(inner));
    assert_rooted(&hot);
    hot.assert_never("another caller", |stack| {
        let caller = stack.user.iter().rev().nth(1);
        stack.stop.is_none() && !caller.is_some_and(|caller| caller.contains(outer))
    });
    hot
}

/// Records a program that says its PID first, in a folder of its own.
fn record_in_scratch(program: Command, options: &[&str]) -> Recording {
    let folder = scratch();
    let script = r#"echo "pid $$"; cd "$0" && exec "$@""#;
    let mut command = cmd!("sh", "-c", script, folder.path(), program.get_program());
    command.args(program.get_args());
    let mut live = recorder().options(options).launch(command);
    let _leftovers = Leftovers(live.process.wait_for_line("pid "));
    live.finish()
}

/// Records a gated workload between its first two gates, and calls `at_the_end` at the second.
pub fn record_between_gates(command: Command, at_the_end: impl FnOnce(&Process)) -> Recording {
    let mut workload = Process::gated(command);
    let _leftovers = Leftovers(workload.pid());
    let live = recorder().attach(&["--pid", &workload.pid()]);
    workload.release();
    workload.wait_for_line("gate 2");
    at_the_end(&workload);
    live.interrupt()
}

/// Records Node.js with a V8 whose heap Pilotlight cannot read, so that only `flag` gives names.
fn record_unknown_node(flag: &str, options: &[&str]) -> Stacks {
    let (node, folder) = (conda("node-26", "node"), scratch());
    let libraries = node.parent().unwrap().with_file_name("lib");
    let disguised = folder.path().join("libnode.so");
    let script = r#"LC_ALL=C sed s/v8dbg_/v8xxx_/g "$0"/libnode.so.147 > "$1""#;
    run(cmd!("sh", "-ec", script, libraries, disguised));
    let mut command = cmd!(
        "env",
        format!("LD_PRELOAD={}", disguised.display()),
        format!("LD_LIBRARY_PATH={}", libraries.display()),
        node
    );
    command.args([
        "--always-sparkplug",
        "--no-maglev",
        "--no-turbo-inlining",
        flag,
    ]);
    command.arg(source("jit/hot.js"));
    record_in_scratch(command, options).stacks
}

#[test]
fn node_with_a_perf_map() {
    needs_root!();
    let stacks = record_unknown_node("--perf-basic-prof", &[]);
    assert_calls(&stacks, "outer", "inner /");
}

#[test]
fn node_with_a_jitdump_has_lines() {
    needs_root!();
    let stacks = record_unknown_node("--perf-prof", &["--lines"]);
    let hot = assert_calls(&stacks, "outer", "inner /");
    let in_the_loop = hot.filter(|stack| stack.leaf().ends_with("hot.js:4)"));
    assert!(in_the_loop.total() * 2 > hot.total(), "{hot}");
}

#[test]
fn webassembly_inside_v8() {
    needs_root!();
    // Node.js writes its logs where it runs.
    let folder = scratch();
    let mut command = cmd!(
        conda("node-22", "node"),
        "--perf-basic-prof",
        source("jit/hot.js")
    );
    command
        .arg(crate::wasm::rust_guest("v0"))
        .current_dir(&folder);
    let stacks = record_between_gates(command, |_| {}).stacks;
    let hot = stacks.assert_often("the guest", |stack| stack.leaf().contains("demo::inner"));
    assert_rooted(&hot);
    hot.assert_often("its caller", |stack| {
        stack.user.iter().any(|frame| frame.contains("demo::outer")) && stack.has("Module._compile")
    });
}

#[test]
fn javascriptcore_with_a_jitdump() {
    needs_root!();
    // A library that does not say its version is not read, so that only the jitdump gives names.
    let folder = scratch();
    let script = r#"library=$(ldd "$0" | grep -o '/.*libjavascriptcore[^ ]*')
        LC_ALL=C sed s/jsc_get_minor/jsc_got_minor/ "$library" > "$1/${library##*/}""#;
    run(cmd!("sh", "-ec", script, tool("jsc"), folder.path()));
    let jsc = cmd!(
        "env",
        format!("LD_LIBRARY_PATH={}", folder.path().display()),
        tool("jsc"),
        "--useJITDump=true",
        "--jitDumpDirectory=.",
        source("jit/hot.js")
    );
    let stacks = record_in_scratch(jsc, &[]).stacks;
    let hot = stacks.assert_often("inner", |stack| stack.leaf().contains("inner"));
    assert_rooted(&hot);
    // Until it has been compiled too, the caller is a frame of the interpreter.
    hot.assert_often("outer", |stack| {
        stack.user.iter().any(|frame| frame.contains("outer"))
    });
}

#[test]
fn bun_with_a_jitdump() {
    needs_root!();
    let folder = scratch();
    let mut bun =
        crate::unread::unknown_bun(folder.path(), &[source("unread/spin.js").to_str().unwrap()]);
    bun.env("BUN_JSC_useJITDump", "1")
        .env("BUN_JSC_jitDumpDirectory", folder.path());
    // Or the caller would have no frame.
    bun.env("BUN_JSC_maximumInliningDepth", "1");
    let stacks = recorder().command(bun).stacks;
    let hot = stacks.assert_often("inner", |stack| stack.leaf().contains("inner"));
    assert!(hot.total() * 2 > stacks.total(), "{stacks}");
    hot.assert_often("outer", |stack| {
        stack.user.iter().any(|frame| frame.contains("outer"))
    });
    hot.assert_never("a lack of names", |stack| {
        stack
            .stop
            .as_ref()
            .is_some_and(|stop| stop.contains("not read") && stop.contains("JavaScriptCore"))
    });
}
