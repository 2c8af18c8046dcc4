//! The OpenTelemetry eBPF profiler as a sender, in a PID namespace of its own.

use std::fs;

use pilotlight_tests::machine::scratch;
use pilotlight_tests::sandbox::Sandbox;
use pilotlight_tests::servers::Collector;
use pilotlight_tests::{Process, cmd, needs_root, otel, pilotlight, wait_until};

use crate::late_names::split;
use crate::store_client::json;

#[test]
fn its_services_and_frames_are_named() {
    needs_root!();
    let (folder, symbols, sandbox) = (scratch(), scratch(), Sandbox::create());
    let [program, debug] = split(folder.path(), "shop", &[]);
    fs::rename(debug, symbols.path().join("shop.debug")).unwrap();
    let collector = cmd!(pilotlight(), "collector", "--symbols-dir", symbols.path());
    let collector = Collector::with(collector, &folder.path().join("data"));
    let script = "def spin():\n while True: pass\nspin()";
    let _workloads = [
        cmd!(program, "600000"),
        cmd!("/usr/bin/python3", "-c", script),
    ]
    .map(|it| Process::start(sandbox.command(it)));
    let profiler = Process::start(otel::agent(&sandbox, &collector.grpc, 99));

    for (service, path) in [("shop", "main;outer;inner"), ("python3.11", "spin")] {
        let ask = || collector.query(&format!(r#"{{service_name="{service}"}}"#));
        let leaf = path.rsplit(';').next().unwrap();
        let found = wait_until(|| Some(ask()).filter(|it| it.with(leaf).total() >= 50));
        let found = found.unwrap_or_else(|| panic!("{}{}", ask(), profiler.stderr()));
        found.assert_path(path);
    }
    let graph = json(&collector, "profile", &[("from", "now-1h"), ("to", "now")]);
    let frames = graph["frames"].as_array().unwrap();
    let kind = |name| &frames.iter().find(|it| it["name"] == name).unwrap()["kind"];
    assert_eq!([kind("inner"), kind("spin")], ["native", "cpython"]);
    assert_eq!(
        [&graph["quantity"], &graph["scale"]],
        [&"cpu".into(), &serde_json::Value::from(10_101_010)]
    );
}
