//! A process is followed from its first sample to its last, whatever becomes of it and its file.

use std::fs;
use std::path::Path;

use pilotlight_tests::machine::scratch;
use pilotlight_tests::workload::{basic, copy, program};
use pilotlight_tests::{Process, Recorder, Stacks, cmd, needs_root, pilotlight, record, recorder};

use crate::assert_each_keeps_its_names;

#[test]
fn a_fork_without_exec_inherits_its_mappings() {
    needs_root!();
    record(cmd!(program("family.c")))
        .stacks
        .assert_complete(0.99)
        .assert_path("main;descendants;child_work")
        .assert_path("main;descendants;grandchild_work");
}

#[test]
fn an_exec_at_the_same_addresses_starts_afresh() {
    needs_root!();
    let first = basic("first").flags(&["-static"]).finish();
    let second = basic("second").flags(&["-static", "-DPADDING=64"]).finish();
    let stacks = record(cmd!(first, "300", second, "300")).stacks;
    assert_each_keeps_its_names(stacks.assert_complete(0.99));
}

#[test]
fn a_reused_pid_is_a_new_process() {
    needs_root!();
    let [first, second] = ["first", "second"].map(|name| basic(name).flags(&["-no-pie"]).finish());
    let in_namespace = cmd!("unshare", "--pid", "--fork", "--mount-proc", pilotlight());
    let recording =
        Recorder::with(in_namespace).command(cmd!(program("same_pid.c"), first, second));
    assert_each_keeps_its_names(recording.stacks.assert_complete(0.99));
}

/// Starts `first`, does something to its file, and only then attaches.
fn record_after(change: impl Fn(&Path)) -> Stacks {
    let folder = scratch();
    let path = folder.path().join("first");
    copy(&basic("first").finish(), &path);
    let workload = Process::gated(cmd!(path, "400"));
    change(&path);
    recorder().follow(workload).stacks
}

#[test]
fn a_deleted_binary_keeps_its_names() {
    needs_root!();
    let stacks = record_after(|path| fs::remove_file(path).unwrap());
    stacks
        .assert_complete(0.99)
        .assert_path("main;outer;first_inner");
}

#[test]
fn a_process_outlives_its_main_thread() {
    needs_root!();
    // Longer than a process is remembered after its main thread.
    record(cmd!(program("main_ends.c"), "3000"))
        .stacks
        .assert_complete(0.99)
        .assert_path("survivor;work");
}

#[test]
fn a_deleted_binary_is_found_without_a_main_thread() {
    needs_root!();
    let folder = scratch();
    let path = folder.path().join("main_ends");
    copy(&program("main_ends.c"), &path);
    let workload = Process::gated(cmd!(&path, "400"));
    fs::remove_file(path).unwrap();
    (recorder().follow(workload).stacks)
        .assert_complete(0.99)
        .assert_path("survivor;work");
}

#[test]
fn a_replaced_binary_keeps_the_names_of_the_running_code() {
    needs_root!();
    let stacks = record_after(|path| copy(&basic("second").finish(), path));
    stacks
        .assert_complete(0.99)
        .assert_path("main;outer;first_inner");
    stacks.assert_never("the new file's names", |stack| stack.has("second_inner"));
}

#[test]
fn a_binary_overwritten_between_runs_never_lends_its_names() {
    needs_root!();
    let folder = scratch();
    let [first, second] = ["first", "second"].map(|name| basic(name).finish());
    // One inode holds each program in turn, and the links give the processes their names.
    let script = r#"cd "$0"; cp "$1" file; ln -s file first; ln -s file second
                    ./first 400; cat "$2" > file; ./second 400"#;
    let stacks = record(cmd!("sh", "-ec", script, folder.path(), first, second)).stacks;
    stacks.of("second").assert_path("main;outer;second_inner");
    stacks
        .of("second")
        .assert_never("the old names", |stack| stack.has("first_inner"));
    stacks
        .of("first")
        .assert_never("the new names", |stack| stack.has("second_inner"));
}

#[test]
fn binaries_truncated_while_they_are_read_do_no_harm() {
    needs_root!();
    let folder = scratch();
    let first = basic("first").flags(&["-g", "-static"]).finish();
    let script = r#"cd "$0"
        for n in $(seq 150); do
            cp "$1" cut$n; echo $n >> cut$n; ./cut$n $((n % 10)); truncate -s $((n * 100)) cut$n
        done
        "$2" 300"#;
    let stacks = record(cmd!(
        "sh",
        "-ec",
        script,
        folder.path(),
        first,
        basic("second").finish()
    ))
    .stacks;
    stacks
        .of("second")
        .assert_complete(0.99)
        .assert_path("main;outer;second_inner");
    stacks
        .with("first_inner")
        .assert_never("a wrong caller", |stack| {
            stack.stop.is_none() && !stack.has("outer")
        });
}
