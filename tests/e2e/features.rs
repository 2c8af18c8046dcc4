//! A kernel is judged by what it can do. These tests hide a part of it from one command, in a mount
//! namespace of that command's own.

use std::fs;
use std::process::Command;

use pilotlight_tests::machine::{IS_ARM64, scratch};
use pilotlight_tests::workload::program;
use pilotlight_tests::{Finished, Process, cmd, needs_root, pilotlight};

const BTF: &str = "/sys/kernel/btf/vmlinux";
const SYMBOLS: &str = "/proc/kallsyms";

/// The kernel's BTF, with another name for one of its types, members or functions.
fn without(name: &str) -> Vec<u8> {
    let (mut bytes, whole) = (fs::read(BTF).unwrap(), format!("\0{name}\0"));
    let at = memchr::memmem::find(&bytes, whole.as_bytes()).expect(name);
    bytes[at + 1] = b'X';
    bytes
}

/// Runs `command`, which finds `content` in place of a file.
fn with(file: &str, content: &[u8], command: &Command) -> Finished {
    let folder = scratch();
    fs::write(folder.path().join("content"), content).unwrap();
    let script = r#"cd "$0"; mount --bind content "$1"; shift; exec "$@""#;
    let mut hidden = cmd!(
        "unshare",
        "--mount",
        "sh",
        "-ec",
        script,
        folder.path(),
        file
    );
    hidden.arg(command.get_program()).args(command.get_args());
    Process::start(hidden).finish()
}

fn record(mut start: Command, options: &[&str]) -> Command {
    start.args(["record", "-F", "99"]).args(options);
    start.arg("--").arg(program("basic.c")).arg("200");
    start
}

/// It makes `uname` report Linux 2.6.
fn as_old() -> Command {
    cmd!("setarch", "--uname-2.6", pilotlight())
}

#[track_caller]
fn assert_records(finished: Finished) {
    let finished = finished.succeeded();
    assert!(finished.stdout.contains("inner"), "{}", finished.stdout);
}

#[test]
fn what_every_mode_needs_is_named() {
    needs_root!();
    let btf = without("mm_mt");
    with(BTF, &btf, &record(cmd!(pilotlight()), &[]))
        .assert_refused(&["lacks mm_struct.mm_mt", "6.1"]);
    let report = with(BTF, &btf, &cmd!(pilotlight(), "doctor")).stdout;
    assert!(
        report.contains("broken  BTF: this kernel lacks mm_struct.mm_mt"),
        "{report}"
    );
}

#[test]
fn a_kernel_that_lacks_one_mode_runs_the_others() {
    needs_root!();
    for (hidden, mode, named) in [
        ("bpf_copy_from_user_task", "wall", "bpf_copy_from_user_task"),
        ("btf_trace_ma_write", "memory", "the tracepoint ma_write"),
        (
            "pagefault_disabled",
            "memory",
            "task_struct.pagefault_disabled",
        ),
    ] {
        let (btf, lack) = (without(hidden), format!("this kernel lacks {named}"));
        with(BTF, &btf, &record(cmd!(pilotlight()), &["--mode", mode]))
            .assert_refused(&[&lack, "--mode"]);
        assert_records(with(BTF, &btf, &record(cmd!(pilotlight()), &[])));
        let report = with(BTF, &btf, &cmd!(pilotlight(), "doctor")).stdout;
        let line = report
            .lines()
            .find(|line| line.contains(" modes: "))
            .unwrap();
        assert!(
            line.starts_with("limited") && line.contains(mode) && line.contains(&lack),
            "{report}"
        );
    }
}

#[test]
fn an_agent_leaves_out_a_mode_that_it_cannot_run_and_says_so() {
    needs_root!();
    let data = scratch();
    let collector = pilotlight_tests::servers::Collector::start(data.path());
    let mut target = Process::gated(cmd!(program("basic.c"), "500"));
    fs::write(data.path().join("btf"), without("bpf_iter_task")).unwrap();
    let script = r#"mount --bind "$0" "$1"; shift; exec "$@""#;
    let mut agent = cmd!(
        "unshare",
        "--mount",
        "sh",
        "-ec",
        script,
        data.path().join("btf"),
        BTF
    );
    agent.arg(pilotlight()).args([
        "agent",
        "--mode",
        "cpu,wall",
        "-F",
        "99",
        "--pid",
        &target.pid(),
    ]);
    agent.args(["--collector", &collector.grpc]);
    let mut agent = Process::start(agent);
    agent.wait_for_line("sampling ");
    target.release();
    target.finish().succeeded();
    agent.signal(rustix::process::Signal::INT);
    let said = agent.finish().succeeded().stderr;
    assert!(
        said.contains("Wall time and tasks cannot be profiled: this kernel lacks bpf_iter_task"),
        "{said}"
    );
    collector.query("{}").assert_path("main;outer;inner");
}

/// RHEL 9 calls itself 5.14. Only on x86-64 does the machine code show the fix of the deadlock.
#[test]
fn an_old_number_needs_some_other_sign_of_the_fix() {
    needs_root!();
    let checks_copies =
        memchr::memmem::find(&fs::read(BTF).unwrap(), b"\0__check_object_size\0").is_some();
    if !IS_ARM64 {
        let symbols = fs::read(SYMBOLS).unwrap();
        assert_records(with(SYMBOLS, &symbols, &record(as_old(), &[])));
    }
    let unproved = with(SYMBOLS, b"", &record(as_old(), &[]));
    if checks_copies {
        unproved.assert_refused(&["2.6", "deadlock", "--allow-unsafe-kernel"]);
        assert_records(with(
            SYMBOLS,
            b"",
            &record(as_old(), &["--allow-unsafe-kernel"]),
        ));
        // Another function stands in for the one that the fix calls.
        let symbols = fs::read_to_string(SYMBOLS).unwrap();
        let swapped = (symbols.replace(" nmi_uaccess_okay\n", " other\n"))
            .replace(" vfs_read\n", " nmi_uaccess_okay\n");
        with(SYMBOLS, swapped.as_bytes(), &record(as_old(), &[])).assert_refused(&["deadlock"]);
    } else {
        assert_records(unproved);
    }
}
