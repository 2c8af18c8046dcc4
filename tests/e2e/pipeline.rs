//! From the agent, over gRPC, to a collector and back out.

use std::collections::BTreeSet;

use pilotlight_tests::machine::{rate, scratch, tool};
use pilotlight_tests::servers::{Collector, agent};
use pilotlight_tests::workload::{basic, program};
use pilotlight_tests::{Process, browser, cmd, needs_root, pilotlight};
use rustix::process::Signal;
use serde_json::Value;

/// Runs a gated workload under an agent, which must send the last of it when it is stopped.
fn send(collector: &str, workload: &str, arguments: &[&str]) {
    // The shell stays, so that the agent has a target until it is told to stop.
    let mut command = cmd!(
        "sh",
        "-c",
        r#""$0" "$@"; echo done; read never"#,
        program(workload)
    );
    command.args(arguments);
    let mut target = Process::gated(command);
    let options = [
        "--pid",
        &target.pid(),
        "--interval",
        "1h",
        "--label",
        "team=core",
    ];
    let agent = agent(collector, &options);
    target.release();
    target.wait_for_line("done");
    agent.stop();
}

fn host_name() -> String {
    rustix::system::uname()
        .nodename()
        .to_str()
        .unwrap()
        .to_owned()
}

#[test]
fn stacks_survive_grpc_and_a_killed_collector() {
    needs_root!();
    let data = scratch();
    let collector = Collector::start(data.path());
    send(&collector.grpc, "deep.c", &["500", "700"]);
    let before = collector.query("{}");
    before
        .of("deep")
        .assert_complete(0.99)
        .assert_path(&format!("main;{}bottom", "descend;".repeat(500)));
    let samples = before.with("bottom").total() as f64;
    assert!(
        (samples / (0.7 * f64::from(rate())) - 1.0).abs() < 0.2,
        "{before}"
    );

    collector.process.signal(Signal::KILL);
    collector.process.finish();
    let collector = Collector::start(data.path());
    assert_eq!(collector.query("{}"), before);
    collector.process.stop();
}

#[test]
fn labels_select_samples() {
    needs_root!();
    let data = scratch();
    let collector = Collector::start(data.path());
    send(&collector.grpc, "family.c", &[]);
    let family = collector.query("{}").with("early_work");
    family.assert_path("early_thread;early_work");
    for (selector, matches) in [
        (format!(r#"{{host="{}"}}"#, host_name()).as_str(), true),
        (r#"{service_name="family",team="core"}"#, true),
        (r#"{thread_name="early"}"#, true),
        (r#"{thread_name="late"}"#, false),
        (r#"{service_name!~"fam.*"}"#, false),
    ] {
        let found = collector.query(selector).with("early_work").total();
        assert_eq!(
            found,
            if matches { family.total() } else { 0 },
            "{selector}"
        );
    }
}

#[test]
fn the_official_python_bindings_decode_the_request() {
    needs_root!();
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/peers/otlp_receiver.py");
    let mut receiver = Process::start(cmd!(tool("python3"), script));
    send(&receiver.wait_for_line("grpc: "), "family.c", &[]);
    let printed = receiver.stdout();
    let samples: Vec<Value> = printed
        .lines()
        .skip(1)
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();

    let mut processes = BTreeSet::new();
    for (leaf, caller, thread) in [
        ("early_work", "early_thread", "early"),
        ("late_work", "late_thread", "late"),
        ("child_work", "descendants", "family"),
    ] {
        let samples: Vec<_> = samples
            .iter()
            .filter(|sample| sample["leaf_first"][0] == leaf)
            .collect();
        let count: u64 = samples
            .iter()
            .filter_map(|sample| sample["count"].as_u64())
            .sum();
        assert!((120..300).contains(&count), "{count} in {leaf}: {printed}");
        for sample in samples {
            assert_eq!(sample["leaf_first"][1], caller, "{sample}");
            assert_eq!(sample["type"], "samples", "{sample}");
            assert_eq!(sample["period"], 1_000_000_000 / rate(), "{sample}");
            assert_eq!(sample["host.name"], host_name(), "{sample}");
            assert_eq!(sample["service.name"], "family", "{sample}");
            assert_eq!(sample["process.executable.name"], "family", "{sample}");
            assert_eq!(sample["thread.name"], thread, "{sample}");
            assert!(sample["cpu.logical_number"].is_u64(), "{sample}");
            let [pid, tid] = ["process.pid", "thread.id"].map(|key| sample[key].as_u64().unwrap());
            assert_eq!(pid == tid, thread == "family", "{sample}");
            processes.insert(pid);
        }
    }
    assert_eq!(processes.len(), 2, "{processes:?}");
}

#[test]
fn samples_carry_their_pid_and_cpu() {
    needs_root!();
    let data = scratch();
    let collector = Collector::start(data.path());
    let allowed = rustix::thread::sched_getaffinity(None).unwrap();
    let cpu = (0..rustix::thread::CpuSet::MAX_CPU)
        .rfind(|&cpu| allowed.is_set(cpu))
        .unwrap();
    let pinned = cmd!(
        "taskset",
        "-c",
        cpu.to_string(),
        program("basic.c"),
        "200000"
    );
    let mut target = Process::gated(pinned);
    let agent = agent(
        &collector.grpc,
        &["--pid", &target.pid(), "--interval", "500ms"],
    );
    target.release();
    collector.wait_for("inner", 50);
    agent.stop();
    let selector = format!(
        r#"{{process_pid="{}",cpu_logical_number="{cpu}"}}"#,
        target.pid()
    );
    assert_eq!(collector.query(&selector), collector.query("{}"));
}

/// Runs `up` with the given wrapper, which starts `first` when it reads a line.
pub fn up_with_a_workload(wrapper: &[&str], data: &std::path::Path) -> Collector {
    // It outlasts the compiling of its table, however slow the machine is, and ends with the input.
    let script = r#"{ read go <&3; "$0" 10000 & read end <&3; kill $!; } & exec "$@""#;
    let mut up = cmd!("env");
    up.args(wrapper)
        .args(["sh", "-c", &format!("exec 3<&0; {script}")]);
    up.args([basic("first").finish(), pilotlight()]);
    up.args(["up", "--interval", "500ms", "-F", &rate().to_string()]);
    let mut up = Collector::with(up, data);
    up.process.wait_for_line("sampling ");
    up.process.release();
    up.wait_for("outer", 200)
        .of("first")
        .assert_path("main;outer;first_inner");
    up
}

#[test]
fn up_shows_a_flame_graph_in_the_browser() {
    needs_root!();
    let data = scratch();
    let up = up_with_a_workload(&["unshare", "--pid", "--fork", "--mount-proc"], data.path());
    let page = browser::render(&up.ui);
    assert!(browser::shows(&page, "first_inner"), "{page}");
}
