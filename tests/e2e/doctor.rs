//! `pilotlight doctor` tells what works on a host and in a process, and why the rest does not.

use pilotlight_tests::workload::{Build, program};
use pilotlight_tests::{Process, cmd, needs_root, pilotlight, run};

/// What `doctor --pid` says about the main file of a running program.
fn verdict_on(path: &std::path::Path) -> String {
    let process = Process::gated(cmd!(path, "1"));
    let report = Process::start(cmd!(pilotlight(), "doctor", "--pid", process.pid()))
        .finish()
        .stdout;
    assert!(
        report.contains("libc.so") && report.contains("vdso"),
        "{report}"
    );
    let path = path.to_str().unwrap();
    // The verdict is on the file's line, and the reasons are indented below it.
    let mut lines = report.lines().skip_while(|line| !line.ends_with(path));
    let verdict = lines
        .next()
        .unwrap_or_else(|| panic!("no {path} in:\n{report}"));
    let reasons = lines.take_while(|line| line.starts_with(' '));
    verdict.replace(path, "") + &reasons.collect::<String>()
}

#[test]
fn a_fit_host_passes() {
    needs_root!();
    let report = run(cmd!(pilotlight(), "doctor"));
    let release = rustix::system::uname()
        .release()
        .to_str()
        .unwrap()
        .to_owned();
    assert!(
        report.contains(&release) && report.contains("BTF"),
        "{report}"
    );
}

#[test]
fn missing_privileges_fail_with_the_remedy() {
    needs_root!();
    let mut doctor = crate::errors::with_capabilities("");
    doctor.arg("doctor");
    let report = Process::start(doctor).finish();
    assert!(
        !report.status.success() && report.stdout.contains("CAP_BPF"),
        "{report:#?}"
    );
}

#[test]
fn each_mapping_gets_a_verdict() {
    needs_root!();
    let sound = verdict_on(&program("basic.c"));
    assert!(
        sound.starts_with("ok") && sound.contains(".eh_frame"),
        "{sound}"
    );
    let stripped = verdict_on(&Build::of("basic.c").flags(&["-s"]).finish());
    assert!(
        stripped.starts_with("limited") && stripped.contains("stripped"),
        "{stripped}"
    );

    let folder = pilotlight_tests::machine::scratch();
    let bare = folder.path().join("bare");
    run(cmd!(
        "objcopy",
        "-R",
        ".eh_frame",
        "-R",
        ".eh_frame_hdr",
        program("basic.c"),
        bare
    ));
    let bare = verdict_on(&bare);
    assert!(
        bare.contains("unwind:") && !bare.contains("from .eh_frame"),
        "{bare}"
    );
}

#[test]
fn advice_is_given_once_for_all_the_files_that_it_mends() {
    needs_root!();
    let stripped = |file, name, flags: &[&str]| {
        Build::of(file)
            .named(name)
            .flags(&["-s"])
            .flags(flags)
            .finish()
    };
    let mut command = cmd!(stripped("basic.c", "first", &[]), "1");
    command.env(
        "LD_PRELOAD",
        stripped("basic.c", "second.so", &["-shared", "-fPIC"]),
    );
    let process = Process::gated(command);
    let mut doctor = cmd!(pilotlight(), "doctor", "--pid", process.pid());
    doctor.env_remove("DEBUGINFOD_URLS");
    let report = run(doctor);
    let parts = Vec::from_iter(report.split("DEBUGINFOD_URLS"));
    assert!(
        matches!(parts[..], [_, files] if files.contains("first") && files.contains("second.so")),
        "{report}"
    );
}
