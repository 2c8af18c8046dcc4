//! Each mistake gets a message that says what to do, before any time is spent recording.

use std::net::TcpListener;
use std::process::Command;

use pilotlight_tests::machine::{scratch, tool};
use pilotlight_tests::servers::ANY_PORT;
use pilotlight_tests::workload::program;
use pilotlight_tests::{Finished, Process, Stacks, cmd, needs_root, pilotlight};

fn attempt(arguments: &[&str]) -> Finished {
    let mut command = cmd!(pilotlight());
    command.args(arguments);
    Process::start(command).finish()
}

/// Asserts that `record` refuses with these words, and never starts its command.
#[track_caller]
fn assert_record_refused(mut pilotlight: Command, options: &[&str], words: &[&str]) {
    pilotlight
        .arg("record")
        .args(options)
        .args(["--", "echo", "started"]);
    let finished = Process::start(pilotlight).finish();
    finished.assert_refused(words);
    assert_eq!(finished.stdout, "");
}

/// `pilotlight` as root, but with only these capabilities.
pub fn with_capabilities(capabilities: &str) -> Command {
    let bounds = format!("--bounding-set=-all{capabilities}");
    cmd!(tool("setpriv"), "--inh-caps=-all", bounds, pilotlight())
}

#[test]
fn missing_privileges() {
    needs_root!();
    assert_record_refused(
        with_capabilities(""),
        &[],
        &["root", "CAP_BPF", "CAP_PERFMON"],
    );
    assert_record_refused(with_capabilities(",+bpf"), &[], &["CAP_PERFMON"]);
    assert_record_refused(with_capabilities(",+perfmon"), &[], &["CAP_BPF"]);
}

#[test]
fn too_little_lockable_memory_is_named_or_does_not_matter() {
    needs_root!();
    let unprivileged =
        with_capabilities(",+bpf,+perfmon,+sys_admin,+sys_ptrace,+syslog,+dac_read_search");
    let mut limited = cmd!("prlimit", "--memlock=0:0", unprivileged.get_program());
    limited
        .args(unprivileged.get_args())
        .args(["record", "-F", "999", "-o", "-", "--"]);
    limited.arg(program("basic.c")).arg("300");
    let finished = Process::start(limited).finish();
    if finished.status.success() {
        Stacks::parse(&finished.stdout).assert_path("main;outer;inner");
    } else {
        finished.assert_refused(&["lock", "memory"]);
    }
}

#[test]
fn a_pid_that_does_not_exist() {
    needs_root!();
    // No PID reaches 2^22.
    attempt(&["record", "--pid", "4194304"]).assert_refused(&["4194304", "process"]);
    attempt(&["doctor", "--pid", "4194304"]).assert_refused(&["4194304"]);
    attempt(&["record", "--pid", "nginx"]).assert_refused(&["nginx", "--pid"]);
}

#[test]
fn a_folder_that_is_no_cgroup() {
    needs_root!();
    let folder = scratch();
    let path = folder.path().to_str().unwrap();
    attempt(&["record", "--cgroup", path]).assert_refused(&[path, "cgroup"]);
}

#[test]
fn a_command_that_does_not_exist() {
    needs_root!();
    let finished = attempt(&["record", "--", "/no/such/program"]);
    assert!(
        !finished.status.success() && finished.stderr.contains("/no/such/program"),
        "{finished:#?}"
    );
}

#[test]
fn an_output_that_cannot_be_written() {
    needs_root!();
    for option in ["-o", "--stats"] {
        let path = "/no/such/folder/out.folded";
        assert_record_refused(cmd!(pilotlight()), &[option, path], &[path]);
    }
}

#[test]
fn an_output_of_no_known_format() {
    let folder = scratch();
    let path = folder.path().join("out.xyz");
    assert_record_refused(
        cmd!(pilotlight()),
        &["-o", path.to_str().unwrap()],
        &["out.xyz", ".folded"],
    );
}

#[test]
fn a_refused_recording_leaves_an_old_output_alone() {
    needs_root!();
    let folder = scratch();
    let path = folder.path().join("old.folded");
    std::fs::write(&path, "old 1\n").unwrap();
    attempt(&["record", "--pid", "4194304", "-o", path.to_str().unwrap()])
        .assert_refused(&["4194304"]);
    assert_eq!(std::fs::read_to_string(path).unwrap(), "old 1\n");
}

#[test]
fn senseless_options() {
    attempt(&["record"]).assert_refused(&["--pid"]);
    assert_record_refused(cmd!(pilotlight()), &["-F", "0"], &["0"]);
    assert_record_refused(cmd!(pilotlight()), &["-d", "soon"], &["soon"]);
}

#[test]
fn a_port_in_use() {
    let listener = TcpListener::bind(ANY_PORT).unwrap();
    let taken = listener.local_addr().unwrap().to_string();
    for (busy, free) in [("--grpc", "--http"), ("--http", "--grpc")] {
        let data = scratch();
        let data = data.path().to_str().unwrap();
        attempt(&[
            "collector",
            "--data-dir",
            data,
            busy,
            &taken,
            free,
            ANY_PORT,
        ])
        .assert_refused(&[&taken, "in use", busy]);
    }
}

#[test]
fn a_collector_that_is_not_there() {
    // Bound and not listening: connections are refused, and no other server can take the port.
    use rustix::net::{AddressFamily, SocketType, bind, getsockname, socket};
    let socket = socket(AddressFamily::INET, SocketType::STREAM, None).unwrap();
    bind(&socket, &ANY_PORT.parse::<std::net::SocketAddr>().unwrap()).unwrap();
    let address = std::net::SocketAddr::try_from(getsockname(&socket).unwrap()).unwrap();
    let url = format!("http://{address}");
    attempt(&["query", "--url", &url]).assert_refused(&[&url, "collector"]);
}
