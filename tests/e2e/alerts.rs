//! The counters of CPU time, as Prometheus scrapes them and alerts on them.

use std::fs;
use std::path::{Path, PathBuf};

use pilotlight_tests::clickhouse::Engine;
use pilotlight_tests::machine::{free_port, scratch, tool};
use pilotlight_tests::servers::{Collector, agent, curl, metric};
use pilotlight_tests::workload::program;
use pilotlight_tests::{Process, cmd, needs_root, pilotlight, run, wait_until};
use profiler_model::{Measure, Profile};
use serde_json::{Value, json};

use crate::store_client::{MILLISECOND, add, empty, send, start};

const RULES: &str = "../deploy/prometheus/pilotlight.rules.yml";
/// promtool reads only the format that came before OpenMetrics.
const TO_OLDER_FORMAT: &str = "import sys, types, prometheus_client.openmetrics.parser as parser
families = list(parser.text_string_to_metric_families(sys.argv[1]))
import prometheus_client
print(prometheus_client.generate_latest(types.SimpleNamespace(collect=lambda: families)).decode())";

fn file(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

fn profile(stacks: &[(&str, &str, u64)]) -> Profile {
    let mut profile = empty();
    for &(service, path, millis) in stacks {
        let labels = [("service_name", service)];
        add(&mut profile, path, [&labels, &[]], millis);
    }
    profile
}

/// The sorted lines of the counters, without the names' common parts.
fn counters(collector: &Collector) -> Vec<String> {
    let (_, text) = curl(&format!("{}/metrics", collector.ui), &[]);
    let lines = text.lines().filter_map(|it| it.strip_prefix("pilotlight_"));
    let lines = lines.filter_map(|it| it.split_once("_cpu_seconds_total"));
    let mut lines = Vec::from_iter(lines.map(|(name, rest)| name.to_owned() + rest));
    lines.sort();
    lines
}

#[test]
fn retries_count_once_in_either_store_and_after_a_restart() {
    let engine = Engine::start();
    let clickhouse = engine.url("counters");
    for store in [&[][..], &["--store", &clickhouse]] {
        let data = scratch();
        let options = [store, &["--count-function", "parse"]].concat();
        let api = [
            ("api", "main;parse;parse;lex", 1500),
            ("api", "parser", 500),
        ];
        let first = profiler_proto::encode(&profile(&api), 1);
        let collector = start(data.path(), &options);
        (0..2).for_each(|_| send(&collector, &first));
        let mut wall = Profile::new(Measure::wall_clock(MILLISECOND));
        add(&mut wall, "parse", [&[("service_name", "api")], &[]], 9000);
        send(&collector, &profiler_proto::encode(&wall, 100));
        assert_eq!(
            counters(&collector),
            [
                r#"function{service_name="api",function="parse"} 1.5"#,
                r#"service{overflow="true"} 0.0"#,
                r#"service{service_name="api"} 2.0"#,
            ]
        );
        collector.process.stop();

        // Half of this request is a retry.
        let both = profile(&[api[0], api[1], ("db", "main", 250)]);
        let collector = start(data.path(), &options);
        send(&collector, &profiler_proto::encode(&both, 1));
        assert_eq!(
            counters(&collector),
            [
                r#"service{overflow="true"} 0.0"#,
                r#"service{service_name="db"} 0.25"#,
            ]
        );
    }
}

#[test]
fn time_past_the_limit_on_series_is_counted_as_overflow() {
    let data = scratch();
    let options = ["--max-cpu-series", "2", "--count-function", "f"];
    let collector = start(data.path(), &options);
    let long = "x".repeat(257);
    for (n, service) in (1..).zip([&long, "a", "b", "a"]) {
        let profile = profile(&[(service, "f", 1000)]);
        send(&collector, &profiler_proto::encode(&profile, n));
    }
    assert_eq!(
        counters(&collector),
        [
            r#"function{overflow="true",function="f"} 2.0"#,
            r#"function{service_name="a",function="f"} 2.0"#,
            r#"service{overflow="true"} 2.0"#,
            r#"service{service_name="a"} 2.0"#,
        ]
    );
    assert_eq!(
        metric(&collector.ui, "pilotlight_collector_cpu_series"),
        2.0
    );
    collector.process.wait_for_message("--max-cpu-series is 2");

    let (_, text) = curl(&format!("{}/metrics", collector.ui), &[]);
    let text = run(cmd!(tool("python3"), "-c", TO_OLDER_FORMAT, text));
    let check = r#"printf %s "$1" | "$0" check metrics"#;
    run(cmd!("sh", "-c", check, tool("promtool"), text));

    let mut many = cmd!(pilotlight(), "collector", "--data-dir", data.path());
    many.args((0..65).map(|n| format!("--count-function=f{n}")));
    let refused = Process::start(many).finish();
    refused.assert_refused(&["65 functions", "the limit is 64"]);
}

#[test]
fn the_shipped_rules_fire_only_when_they_should() {
    run(cmd!(tool("promtool"), "check", "rules", file(RULES)));
    let cases = file("peers/rules.test.yml");
    run(cmd!(tool("promtool"), "test", "rules", cases));
}

#[test]
fn prometheus_scrapes_with_the_read_token_and_fires_on_a_hot_function() {
    needs_root!();
    let folder = scratch();
    let write = |name: &str, text: &str| {
        fs::write(folder.path().join(name), text).unwrap();
        folder.path().join(name).to_str().unwrap().to_owned()
    };
    let token = write("token", "reader\n");
    let options = "count_function = ['inner', 'absent']\nmax_cpu_series = 3\n";
    let options = write("collector.toml", options);
    let options = ["--config", &options, "--read-token-file", &token];
    let collector = start(&folder.path().join("data"), &options);
    assert_eq!(curl(&format!("{}/metrics", collector.ui), &[]).0, 401);
    let awkward = "a\"} 1\nplanted{b=\"\\n é";
    let planted = profile(&[(awkward, "f", 1000)]);
    send(&collector, &profiler_proto::encode(&planted, 1));

    // The rules as shipped, but for their patience. The floor of 0.1 cores would time the machine.
    let rules = fs::read_to_string(file(RULES)).unwrap();
    let rules = rules
        .replace("for: 15m", "for: 1s")
        .replace("> 0.1)", "> 0)");
    let config = json!({
        "global": { "scrape_interval": "1s", "evaluation_interval": "500ms" },
        "rule_files": [write("rules.yml", &rules)],
        "scrape_configs": [{
            "job_name": "pilotlight",
            "authorization": { "credentials_file": token },
            "static_configs": [{ "targets": [collector.ui.trim_start_matches("http://")] }],
        }],
    });
    let address = format!("127.0.0.1:{}", free_port());
    let mut prometheus = cmd!(tool("prometheus"), "--web.listen-address", address);
    prometheus.args(["--config.file", &write("config.yml", &config.to_string())]);
    prometheus
        .arg("--storage.tsdb.path")
        .arg(folder.path().join("tsdb"));
    let prometheus = Process::start(prometheus);
    let answer = |query: &str| {
        let query = format!("query={query}");
        let url = format!("http://{address}/api/v1/query");
        let found = wait_until(|| {
            let (_, body) = curl(&url, &["--data-urlencode", &query]);
            let body: Value = serde_json::from_str(&body).ok()?;
            Some(body["data"]["result"].as_array()?.clone()).filter(|it| !it.is_empty())
        });
        found.unwrap_or_else(|| panic!("{query} has no answer:\n{}", prometheus.stderr()))
    };
    let scraped = answer("pilotlight_service_cpu_seconds_total > 0");
    assert_eq!(scraped.len(), 1);
    assert_eq!(scraped[0]["metric"]["service_name"], awkward);

    let mut workload = Process::gated(cmd!(program("basic.c"), "600000"));
    let (pid, service) = (workload.pid(), "service_name=shop");
    let options = ["--pid", &pid, "--interval", "200ms", "--label", service];
    let _agent = agent(&collector.grpc, &options);
    workload.release();
    let firing = |name: &str| answer(&format!("ALERTS{{alertname='{name}',alertstate='firing'}}"));
    let hot = firing("PilotlightFunctionIsHot");
    assert_eq!(hot.len(), 1);
    assert_eq!(hot[0]["metric"]["service_name"], "shop");
    assert_eq!(hot[0]["metric"]["function"], "inner");
    firing("PilotlightCpuSeriesLimit");
}
