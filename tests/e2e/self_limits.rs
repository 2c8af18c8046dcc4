//! The agent within its own limits, and with the least privileges.

use std::fs;

use pilotlight_tests::machine::{rate, scratch, tool};
use pilotlight_tests::servers::{ANY_PORT, Collector, agent, metric, metric_reaches};
use pilotlight_tests::workload::{basic, copy, program, source};
use pilotlight_tests::{Process, cmd, needs_root, pilotlight};

use crate::store_client::json;

#[test]
fn past_max_cpu_the_rate_falls_and_the_totals_stay_right() {
    needs_root!();
    const SECONDS: f64 = 6.0;
    let data = scratch();
    let collector = Collector::start(data.path());
    let mut workload = Process::gated(cmd!(program("deep.c"), "900", "6000"));
    let mut agent = cmd!(
        pilotlight(),
        "agent",
        "--collector",
        collector.grpc,
        "--pid",
        workload.pid()
    );
    agent.args(["-F", "4000", "--max-cpu", "3", "--mode", "cpu,wall"]);
    let mut agent = Process::start(agent);
    agent.wait_for_line("sampling ");
    workload.release();
    workload.finish().succeeded();
    assert!(
        agent
            .stop()
            .stderr
            .contains("past --max-cpu, and lowers its rate")
    );

    let top = json(&collector, "top", &[]);
    assert!(
        top["quality"]["samples"].as_f64().unwrap() < 0.8 * 4000.0 * SECONDS,
        "{top}"
    );
    assert!(top["notes"].to_string().contains("--max-cpu"), "{top}");
    for query in [
        &[][..],
        &[("mode", "wall"), ("selector", r#"{state="running"}"#)],
    ] {
        let nanos = json(&collector, "labels/host/values", query)["total"]
            .as_f64()
            .unwrap();
        assert!(
            (nanos / 1e9 / SECONDS - 1.0).abs() < 0.15,
            "{nanos} ns in {query:?}"
        );
    }
}

#[test]
fn past_max_memory_the_caches_go_and_stacks_stay_whole() {
    needs_root!();
    let data = scratch();
    let collector = Collector::start(data.path());
    let script = r#""$0" 100; exec "$1" 600000"#;
    let mut workload = Process::gated(cmd!(
        "sh",
        "-c",
        script,
        basic("first").finish(),
        basic("second").finish()
    ));
    let options = [
        "--pid",
        &workload.pid(),
        "--max-memory",
        "8MiB",
        "--http",
        ANY_PORT,
        "--interval",
        "200ms",
    ];
    let mut agent = agent(&collector.grpc, &options);
    let address = agent.wait_for_line("http: ");
    workload.release();
    collector.wait_for("first_inner", 20);
    let helpers = || pilotlight_tests::sandbox::children(agent.pid().parse().unwrap());
    let (before, sheddings) = (helpers(), "pilotlight_agent_sheddings_total");
    metric_reaches(&address, sheddings, metric(&address, sheddings) + 1.0);
    agent.wait_for_message("past --max-memory");
    workload.release();
    crate::assert_each_keeps_its_names(&collector.wait_for("second_inner", 100));
    assert!(helpers().iter().all(|helper| !before.contains(helper)));
}

#[test]
fn the_documented_capabilities_are_enough() {
    needs_root!();
    let folder = scratch();
    let collector = Collector::start(&folder.path().join("data"));
    let unit = fs::read_to_string(concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../deploy/systemd/pilotlight-agent.service"
    ));
    let unit = unit.unwrap();
    let granted = unit
        .lines()
        .find_map(|line| line.strip_prefix("AmbientCapabilities="));
    let granted = granted
        .unwrap()
        .to_lowercase()
        .replace("cap_", "+")
        .replace(' ', ",");
    let least = "+bpf,+perfmon,+sys_ptrace,+dac_read_search";
    assert!(granted.starts_with(least), "{granted}");
    let binary = folder.path().join("pilotlight");
    copy(&pilotlight(), &binary);

    let paranoid = fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").unwrap();
    let for_debian = if paranoid.trim().parse::<i32>().unwrap() > 2 {
        ",+sys_admin"
    } else {
        ""
    };

    for capabilities in [least, &granted].map(|set| set.to_owned() + for_debian) {
        let script = r#""$0" 300; env -u GATED "$1" -n "$2" 1 300"#;
        let workload = cmd!(
            "sh",
            "-c",
            script,
            program("basic.c"),
            tool("php8.2"),
            source("storefront.php")
        );
        let mut workload = Process::gated(workload);
        let mut agent = cmd!(
            tool("setpriv"),
            "--reuid=65534",
            "--regid=65534",
            "--clear-groups",
            "--no-new-privs"
        );
        for set in ["--inh-caps", "--ambient-caps", "--bounding-set"] {
            agent.arg(format!("{set}=-all,{capabilities}"));
        }
        agent.arg(&binary).args([
            "agent",
            "--collector",
            &collector.grpc,
            "--mode",
            "cpu,wall",
        ]);
        agent.args([
            "--pid",
            &workload.pid(),
            "-F",
            &rate().to_string(),
            "--label",
            &format!("with={capabilities}"),
        ]);
        let mut agent = Process::start(agent);
        agent.wait_for_line("sampling ");
        workload.release();
        workload.finish().succeeded();
        agent.stop();
        let stacks = collector.query(&format!(r#"{{with="{capabilities}"}}"#));
        stacks.assert_path("main;outer;inner");
        stacks.assert_often("a PHP function", |stack| stack.has("apply_discounts"));
    }
}
