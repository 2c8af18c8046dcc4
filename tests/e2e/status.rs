//! What the two servers say of themselves: metrics, probes, logs and the list of agents.

use pilotlight_tests::machine::{scratch, tool};
use pilotlight_tests::servers::{ANY_PORT, Collector, agent, curl, metric, metric_reaches};
use pilotlight_tests::workload::program;
use pilotlight_tests::{Process, browser, cmd, needs_root, pilotlight, run};
use serde_json::Value;

use crate::store_client::json;

/// Prometheus's own client library, which is strict about the format.
const PARSER: &str = "import sys; from prometheus_client.openmetrics import parser
print(len(list(parser.text_string_to_metric_families(sys.argv[1]))))";

#[test]
fn both_servers_count_the_same_samples_and_the_ui_lists_the_agent() {
    needs_root!();
    let data = scratch();
    let collector = Collector::start(data.path());
    let mut workload = Process::gated(cmd!(program("basic.c"), "500"));
    let host = r#"host=<b id="planted">"a\b" & c</b>"#;
    let options = [
        "--pid",
        &workload.pid(),
        "--http",
        ANY_PORT,
        "--interval",
        "100ms",
        "--label",
        host,
    ];
    let mut agent = agent(&collector.grpc, &options);
    let address = agent.wait_for_line("http: ");
    // It is listed before it has any sample.
    metric_reaches(&collector.ui, "pilotlight_collector_agents", 1.0);
    workload.release();
    workload.finish().succeeded();
    metric_reaches(&address, "pilotlight_agent_samples_sent_total", 100.0);

    for server in [&collector.ui, &address] {
        for probe in ["healthz", "readyz"] {
            assert_eq!(curl(&format!("{server}/{probe}"), &[]).0, 200);
        }
        let (_, metrics) = curl(&format!("{server}/metrics"), &[]);
        let families = run(cmd!(tool("python3"), "-c", PARSER, metrics));
        assert!(families.trim().parse::<u32>().unwrap() > 10, "{metrics}");
        assert!(metric(server, "process_resident_memory_bytes") > 1e6);
    }
    agent.stop();
    let stored = collector.query("{}").total();
    assert_eq!(
        metric(&collector.ui, "pilotlight_collector_samples_total"),
        stored as f64
    );
    assert_eq!(
        json(&collector, "agents", &[])["agents"][0]["samples"],
        stored
    );
    browser::drive("agents.js", &[&collector.ui, env!("CARGO_PKG_VERSION")]);
}

#[test]
fn json_logs_have_one_object_a_line_to_the_last_error() {
    needs_root!();
    let data = scratch();
    let workload = Process::gated(cmd!(program("basic.c"), "1"));
    let start = || {
        let mut up = cmd!(
            pilotlight(),
            "up",
            "--pid",
            workload.pid(),
            "--data-dir",
            data.path()
        );
        up.args(["--grpc", ANY_PORT, "--http", ANY_PORT])
            .env("PILOTLIGHT_LOG_FORMAT", "json");
        Process::start(up)
    };
    let first = start();
    first.wait_for_message("ui: http://");
    let logs = start().finish().stderr + &first.stop().stderr;
    let lines = Vec::from_iter(
        logs.lines()
            .map(|line| serde_json::from_str::<Value>(line).expect(line)),
    );
    let has = |level: &str, text: &str| {
        let is_it = |line: &Value| {
            line["level"] == level && line["message"].as_str().unwrap().contains(text)
        };
        lines
            .iter()
            .any(|line| line["timestamp"].is_string() && is_it(line))
    };
    assert!(
        has("INFO", "sampling ") && has("ERROR", "--data-dir"),
        "{logs}"
    );
}
