//! Go stacks stay true where the runtime changes stacks.

use std::path::{Path, PathBuf};

use pilotlight_tests::machine::{NEWEST_GO, conda, high_rate, scratch};
use pilotlight_tests::workload::{Build, install, source};
use pilotlight_tests::{Process, Recording, Stacks, cmd, needs_root, record, recorder, run};

/// Attaches first: a sample taken before the table is loaded holds a copy of only one stack.
fn switches(place: &str) -> Stacks {
    let program = Build::of("switches.go").flags(&["-ldflags=-s -w"]).finish();
    // An emulated handler gets few of the samples.
    let stacks = recorder()
        .rate(high_rate())
        .follow(Process::gated(cmd!(program, place)))
        .stacks;
    stacks.assert_complete(0.99);
    stacks
}

/// Asserts that `frame` is often seen under `caller`, in a stack that goes back to the goroutine's
/// start, and is never a root itself.
#[track_caller]
fn assert_crosses(stacks: &Stacks, caller: &str, frame: &str) {
    stacks.assert_path(&format!("runtime.goexit;runtime.main;main.main;{caller}"));
    stacks.with(caller).assert_often(frame, |s| s.has(frame));
    stacks.assert_never("a false root", |stack| {
        stack.stop.is_none() && stack.user.first().is_some_and(|root| root == frame)
    });
}

#[test]
fn prologues_and_functions_without_a_frame() {
    needs_root!();
    switches("calls").assert_path("runtime.main;main.main;main.calls;main.thin;main.leaf");
}

#[test]
fn the_vdso_leads_back_to_the_goroutine() {
    needs_root!();
    let stacks = switches("clock");
    assert_crosses(&stacks, "main.clock", "time.now");
    (stacks.with("time.now")).assert_often("the vDSO", |stack| stack.leaf() != "time.now");
}

#[test]
fn the_system_stack_leads_back_to_the_goroutine() {
    needs_root!();
    let stacks = switches("statistics");
    assert_crosses(&stacks, "main.statistics", "runtime.systemstack");
}

#[test]
fn a_signal_handler_leads_back_to_the_goroutine() {
    needs_root!();
    assert_crosses(&switches("signals"), "main.signals", "runtime.sigtramp");
}

#[test]
fn a_callback_leads_back_through_c() {
    needs_root!();
    let stacks = switches("callback");
    assert_crosses(&stacks, "main.callback", "main.calledBack");
    (stacks.with("main.calledBack")).assert_never("a missing caller", |stack| {
        stack.stop.is_none() && !(stack.has("crosscall2") && stack.has("main.callback"))
    });
}

#[test]
fn the_scheduler_starts_at_mcall() {
    needs_root!();
    (switches("yield").with("runtime.gosched_m"))
        .assert_path("runtime.mcall;runtime.gosched_m")
        .assert_never("a frame below mcall", |stack| {
            stack.stop.is_none() && stack.user[0] != "runtime.mcall"
        });
}

/// Builds with the release after the one that builds the other workloads, fetched by `go` itself.
pub fn newest(folder: &Path, file: &str, flags: &[&str]) -> PathBuf {
    let program = folder.join(file.trim_end_matches(".go"));
    let mut build = cmd!(conda("go", "go"), "build", "-o", program);
    build.args(flags).arg(source(file));
    build
        .env("GOTOOLCHAIN", NEWEST_GO)
        .env("CGO_ENABLED", "0")
        .env_remove("GOROOT");
    run(build);
    program
}

fn newest_inlined(folder: &Path, mode: &str) -> PathBuf {
    let flags = [&format!("-buildmode={mode}"), "-ldflags=-s -w"];
    newest(folder, "inlined.go", &flags)
}

/// A copy of a program in which `from` reads `to`.
fn patched(program: &Path, from: &[u8], to: &[u8]) -> PathBuf {
    let mut bytes = std::fs::read(program).unwrap();
    let places = Vec::from_iter((0..bytes.len()).filter(|&at| bytes[at..].starts_with(from)));
    assert!(!places.is_empty());
    for at in places {
        bytes[at..at + to.len()].copy_from_slice(to);
    }
    let copy = program.with_file_name("future");
    install(&copy, &bytes);
    copy
}

#[test]
fn inlined_calls_in_the_newest_release_and_a_note_for_later_ones() {
    needs_root!();
    let folder = scratch();
    let newest = newest_inlined(folder.path(), "exe");
    let path = "runtime.main;main.main;main.outer;main.middle;main.leaf";
    let recording = record(cmd!(newest));
    recording.stacks.assert_path(path);
    assert!(
        !recording.output.stderr.contains("note:"),
        "{:?}",
        recording.output
    );

    let future = patched(&newest, NEWEST_GO.as_bytes(), b"go1.99");
    let recording = record(cmd!(future));
    recording.stacks.assert_path(path);
    let note = "note: future is not fully supported: it was built by Go 1.99, and this Pilotlight knows 1.18 to 1.27";
    assert!(
        recording.output.stderr.contains(note),
        "{:?}",
        recording.output
    );
}

/// Clears a word of `runtime.moduledata` in the file, as if a new release had moved it.
fn record_without_word(index: usize, mode: &str) -> Recording {
    let folder = scratch();
    let (program, module) = (
        newest_inlined(folder.path(), mode),
        folder.path().join("module"),
    );
    run(cmd!(
        "objcopy",
        "-O",
        "binary",
        "-j",
        ".go.module",
        program,
        module
    ));
    let before = std::fs::read(module).unwrap();
    let mut after = before.clone();
    after[index * 8..][..8].fill(0);
    record(cmd!(patched(&program, &before, &after)))
}

#[test]
fn a_function_table_that_is_not_found_gives_a_note() {
    needs_root!();
    // The capacity of the first slice, which the program never looks at.
    let said = record_without_word(3, "exe").output.stderr;
    assert!(said.contains("its function table is not read"), "{said}");
}

#[test]
fn inlined_calls_that_are_not_found_make_a_stack_incomplete() {
    needs_root!();
    // `gofunc`, a pointer that the dynamic loader fills in again.
    let recording = record_without_word(43, "pie");
    crate::unread::assert_unread(&recording, "inlined Go")
        .assert_often("the outer function", |stack| stack.leaf() == "main.outer");
    recording
        .stacks
        .assert_never("a guess", |stack| stack.has("main.leaf"));
}
