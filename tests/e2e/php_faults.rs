//! PHP in disguise, PHP of an unknown version, and PHP with damaged memory.

use std::path::Path;
use std::process::Command;

use pilotlight_tests::machine::{scratch, tool};
use pilotlight_tests::workload::{Build, copy, install};
use pilotlight_tests::{Process, cmd, needs_root, pilotlight, recorder, run};

use crate::php::{assert_matches_backtraces, interpreter, opcache, script, shop};

fn doctor(workload: Command) -> String {
    let process = Process::gated(workload);
    Process::start(cmd!(pilotlight(), "doctor", "--pid", process.pid()))
        .finish()
        .stdout
}

fn version_of(program: &Path) -> String {
    run(cmd!(program, "-n", "-r", "echo PHP_VERSION;"))
}

#[test]
fn a_renamed_and_stripped_interpreter_is_found() {
    needs_root!();
    let folder = scratch();
    let (original, renamed) = (interpreter("8.5"), folder.path().join("checkout"));
    run(cmd!("strip", "-o", renamed, original));
    let workload = |options: &[String]| {
        let mut command = shop(&renamed, options);
        command.env(
            "LD_LIBRARY_PATH",
            original.parent().unwrap().with_file_name("lib"),
        );
        command
    };
    assert_matches_backtraces(workload(&opcache("8.5", "tracing")), 999, &[]);
    let report = doctor(workload(&[]));
    assert!(
        report.contains(&format!("runtime: PHP {}\n", version_of(&original))),
        "{report}"
    );
}

#[test]
fn an_embedded_interpreter_is_found() {
    needs_root!();
    let includes = run(cmd!(tool("php-config8.2"), "--includes"));
    let includes: Vec<_> = includes.split_whitespace().collect();
    let host = Build::of("php/embed.c")
        .named("embed")
        .flags(&includes)
        .finish();
    let (stacks, _) = assert_matches_backtraces(cmd!(host, script("shop.php"), "70"), 999, &[]);
    stacks.assert_often("the host's frame before PHP's", |stack| {
        let place = |name| stack.user.iter().position(|frame| frame.starts_with(name));
        place("host_runs_script").is_some_and(|host| Some(host) < place("{main}"))
    });
}

#[test]
fn a_c_program_named_php_is_not_php() {
    needs_root!();
    let folder = scratch();
    let impostor = folder.path().join("php");
    copy(&Build::of("basic.c").finish(), &impostor);
    assert!(!doctor(cmd!(impostor, "1")).contains("runtime:"));
    let stacks = recorder().command(cmd!(impostor, "200")).stacks;
    stacks.assert_path("main;outer;inner");
}

#[test]
fn an_unknown_version_gives_native_frames_and_a_reason() {
    needs_root!();
    let mut bytes = std::fs::read(interpreter("8.2")).unwrap();
    let banner = b"X-Powered-By: PHP/8.2";
    let at = bytes.windows(banner.len()).position(|text| text == banner);
    bytes[at.unwrap() + banner.len() - 3] = b'9';
    let folder = scratch();
    let future = folder.path().join("php");
    install(&future, &bytes);

    let workload = || cmd!(future, "-n", script("shop.php"), "20");
    let report = doctor(workload());
    assert!(
        report.contains("not supported: it is PHP 9.2.") && report.contains("7.4 to 8.5"),
        "{report}"
    );
    let recording = recorder().follow(Process::gated(workload()));
    crate::unread::assert_unread(&recording, "PHP");
    let stacks = recording.stacks;
    stacks.assert_never("a PHP frame", |stack| {
        stack.has("{main}") || stack.has("burn")
    });
    stacks.assert_often("the loop", |stack| {
        stack.stop.as_deref() == Some("[incomplete: PHP frames are not read]")
            && stack.has("execute_ex")
    });
}

#[test]
fn damaged_frames_never_give_another_name() {
    needs_root!();
    let workload = cmd!(
        interpreter("8.2"),
        "-n",
        "-dextension=ffi",
        script("corrupt.php"),
        "100"
    );
    let stacks = recorder()
        .follow(Process::gated(workload))
        .stacks
        .with("spin");
    stacks.assert_often("a stop", |stack| {
        stack.stop.as_deref() == Some("[incomplete: interpreter frames not readable]")
    });
    let is_unnamed = |frame: &String| frame.starts_with("[php]");
    stacks.assert_often("a frame without a name", |stack| {
        stack.user.iter().any(is_unnamed)
    });
    stacks.assert_often("the mended stack", |stack| {
        stack.has("victim") && stack.stop.is_none()
    });
    stacks.assert_never("a name that is not in the source", |stack| {
        let callers = stack.user.iter().take_while(|frame| *frame != "spin");
        let names: Vec<_> = (callers
            .skip_while(|frame| *frame != "php_execute_script")
            .skip(1))
        .map(|frame| if is_unnamed(frame) { "?" } else { frame })
        .collect();
        match names[..] {
            ["{main}", "victim"] | ["{main}", "victim" | "?", "with_word"] => false,
            ["with_word"] => stack.stop.is_none(),
            _ => true,
        }
    });
}
