//! Which builds of Perl are read, what is said of the others, and the name of the service.

use std::fs;
use std::path::Path;
use std::process::Command;

use pilotlight_tests::machine::{scratch, tool};
use pilotlight_tests::servers::{Collector, agent};
use pilotlight_tests::workload::{copy, install};
use pilotlight_tests::{Process, cmd, needs_root, record, run};

use crate::jit::doctor;
use crate::perl::{DEBIAN, script};

#[test]
fn a_renamed_interpreter_is_known_by_its_content() {
    needs_root!();
    let folder = scratch();
    let renamed = folder.path().join("billing");
    copy(DEBIAN.as_ref(), &renamed);
    let version = run(cmd!(DEBIAN, "-eprintf '%vd', $^V"));
    let report = doctor(&Process::gated(cmd!(renamed, script("calls.pl"), "0")));
    assert!(
        report.contains(&format!("runtime: Perl {version}\n")),
        "{report}"
    );
}

/// Debian's program, with another number in `PL_version`.
fn as_version(number: u8, path: &Path) -> Command {
    let symbols = run(cmd!(tool("nm"), "-D", DEBIAN));
    let line = symbols.lines().find(|line| line.ends_with(" PL_version"));
    let address = usize::from_str_radix(line.unwrap().split(' ').next().unwrap(), 16).unwrap();
    let mut program = fs::read(DEBIAN).unwrap();
    assert_eq!(std::mem::replace(&mut program[address], number), 36);
    install(path, &program);
    cmd!(
        path,
        "-e",
        "sub work { $n += $_ for 1 .. 10000 } work() while (times)[0] < 0.3"
    )
}

#[test]
fn an_unknown_version_or_layout_gives_native_frames_and_a_reason() {
    needs_root!();
    let folder = scratch();
    for (number, reason) in [
        (98, "it is Perl 5.98.0, and this Pilotlight knows"),
        (26, "it is Perl 5.26.0, but its interpreter does not have"),
    ] {
        let recording = record(as_version(number, &folder.path().join("perl")));
        crate::unread::assert_rooted_but_unread(&recording, "Perl");
        assert!(
            recording.output.stderr.contains(reason),
            "{:#?}",
            recording.output
        );
        (recording.stacks).assert_never("a Perl frame", |stack| stack.has("main::work"));
    }
}

#[test]
fn a_build_with_other_options_gives_native_frames_and_a_reason() {
    needs_root!();
    let folder = scratch();
    let (path, program) = (folder.path().join("perl"), fs::read(DEBIAN).unwrap());
    let threads = b" USE_ITHREADS ";
    let at = (program.windows(threads.len())).position(|it| it == threads);
    for (option, reason) in [
        (b"              ", "but it was built without threads"),
        (b" USE_QUADMATH ", "but it was built with USE_QUADMATH"),
    ] {
        let mut program = program.clone();
        program[at.unwrap()..][..threads.len()].copy_from_slice(option);
        install(&path, &program);
        let report = doctor(&Process::gated(cmd!(path, script("calls.pl"), "0")));
        assert!(report.contains(reason), "{report}");
    }
}

#[test]
fn a_version_that_has_not_been_run_says_so() {
    needs_root!();
    let folder = scratch();
    let recording = record(as_version(38, &folder.path().join("perl")));
    let note = "note: perl is not fully supported: it is Perl 5.38.0, which is untested";
    assert!(
        recording.output.stderr.contains(note),
        "{:#?}",
        recording.output
    );
    recording.stacks.assert_path("(main);main::work");
}

#[test]
fn the_service_is_named_after_the_script() {
    needs_root!();
    let data = scratch();
    let collector = Collector::start(data.path());
    let mut target = Process::gated(cmd!(DEBIAN, "-w", script("calls.pl"), "1"));
    let agent = agent(&collector.grpc, &["--pid", &target.pid()]);
    target.release();
    target.finish().succeeded();
    agent.stop();
    let stacks = collector.query(r#"{service_name="calls"}"#);
    stacks.assert_often("the work", |stack| stack.has("main::work"));
}
