//! A runtime that has no reader is named by the profile, by its trust line and by `doctor`.

use std::path::Path;
use std::process::Command;

use pilotlight_tests::machine::{BUN, node_module, scratch, tool};
use pilotlight_tests::workload::{copy, source};
use pilotlight_tests::{Process, Recording, Stacks, cmd, needs_root, record, recorder, run};

use crate::jit::doctor;

pub fn bun(arguments: &[&str]) -> Command {
    let mut command = cmd!(node_module(BUN));
    command.args(arguments).env("DO_NOT_TRACK", "1");
    command.env("BUN_RUNTIME_TRANSPILER_CACHE_PATH", "0");
    command
}

/// A copy in `folder` that calls itself a release to come.
pub fn unknown_bun(folder: &Path, arguments: &[&str]) -> Command {
    let (known, copy) = (bun(arguments), folder.join("bun"));
    if !copy.exists() {
        let script = r#"LC_ALL=C sed 's/Bun v1\./Bun v9./g' "$0" > "$1"; chmod +x "$1""#;
        run(cmd!("sh", "-ec", script, known.get_program(), copy));
    }
    let mut command = cmd!(copy);
    let variables = known.get_envs().map(|(name, value)| (name, value.unwrap()));
    command.args(arguments).envs(variables);
    command
}

/// Asserts that a note and the last line name the runtime, and returns the stacks that do.
#[track_caller]
pub fn assert_unread(recording: &Recording, runtime: &str) -> Stacks {
    let (said, lack) = (
        &recording.output.stderr,
        format!("{runtime} frames are not read"),
    );
    assert!(said.contains(&format!("note: {lack} in ")), "{said}");
    assert!(
        said.lines()
            .last()
            .unwrap()
            .contains(&format!("% complete ({lack})")),
        "{said}"
    );
    let marker = format!("[incomplete: {lack}");
    (recording.stacks).assert_often(&lack, |stack| {
        stack
            .stop
            .as_ref()
            .is_some_and(|stop| stop.starts_with(&marker))
    })
}

/// Asserts too that 99% of the native stacks reach their root.
#[track_caller]
pub fn assert_rooted_but_unread(recording: &Recording, runtime: &str) {
    assert_unread(recording, runtime);
    let (stacks, marker) = (
        recording.stacks.with_user_stack(),
        format!("[incomplete: {runtime} frames are not read]"),
    );
    let cut = stacks.filter(|stack| stack.stop.as_ref().is_some_and(|stop| *stop != marker));
    assert!(cut.total() * 100 <= stacks.total(), "{cut}");
}

/// `waiting` prints `gate 1` and stays.
#[track_caller]
fn check(runtime: &str, why: &str, busy: Command, waiting: Command) {
    let recording = record(busy);
    let marked = assert_unread(&recording, runtime).total();
    let stacks = recording.stacks.with_user_stack();
    assert!(marked * 2 > stacks.total(), "{stacks}");
    let report = doctor(&Process::gated(waiting));
    let verdict = format!("runtime: not supported: {why}");
    assert!(report.contains(&verdict), "{report}");
}

#[test]
fn tcl_under_another_name() {
    needs_root!();
    let folder = scratch();
    let renamed = folder.path().join("billing");
    copy(&tool("tclsh8.6"), &renamed);
    let tcl = || cmd!(renamed, source("unread/spin.tcl"));
    check("Tcl", "this Pilotlight has no reader for Tcl", tcl(), tcl());
}

const WAIT: &str = "console.log('gate 1'); setTimeout(() => {}, 1e6)";

#[test]
fn an_unknown_release_of_bun() {
    needs_root!();
    let folder = scratch();
    check(
        "JavaScriptCore",
        "it is Bun 9.",
        unknown_bun(folder.path(), &[source("unread/spin.js").to_str().unwrap()]),
        unknown_bun(folder.path(), &["-e", WAIT]),
    );
}

#[test]
fn the_name_reaches_the_page_and_the_saved_profile() {
    needs_root!();
    let folder = scratch();
    let [page, saved] = ["out.html", "out.pb.gz"].map(|name| folder.path().join(name));
    (recorder().output(&page).output(&saved))
        .command(cmd!(tool("tclsh8.6"), source("unread/spin.tcl")));
    let file = run(cmd!("sh", "-c", r#"gzip -dc "$0" | tr -cd ' -~'"#, saved));
    assert!(file.contains("Tcl frames are not read in libtcl8.6.so: "));
    let dom = run(cmd!(
        tool("chromium"),
        "--headless",
        "--no-sandbox",
        "--disable-background-networking",
        format!(
            "--user-data-dir={}",
            folder.path().join("browser").display()
        ),
        "--dump-dom",
        page
    ));
    assert!(dom.contains("% complete (Tcl frames are not read) · "));
}
