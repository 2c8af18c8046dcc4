//! What Pyroscope's SDKs send to `/ingest`, asked for by the types that Grafana knows.

use pilotlight_tests::java;
use pilotlight_tests::machine::{JAVA_SDK, cache, node_module, scratch, tool};
use pilotlight_tests::servers::{Collector, curl};
use pilotlight_tests::workload::source;
use pilotlight_tests::{Process, Stacks, cmd, run, wait_until};
use serde_json::{Value, json};

use crate::grafana::{CPU, post};

const SECOND: u64 = 1_000_000_000;
const MIB: u64 = 1 << 20;

/// The total of the frames whose names have `function`. Of a level, it is that of the last snapshot.
fn amount(collector: &Collector, kind: &str, labels: &str, function: &str) -> u64 {
    let selector = format!(r#"{{service_name="shop",region="eu"{labels}}}"#);
    let mut request = json!({ "profileTypeID": kind, "labelSelector": selector });
    if kind.contains("inuse") || kind.contains("goroutine") {
        let mut series = request.clone();
        series["step"] = 0.1.into();
        let series = post(collector, "SelectSeries", &series);
        let points = series["series"][0]["points"].as_array();
        let Some(end) = points.and_then(|it| it.last()?["timestamp"].as_u64()) else {
            return 0;
        };
        request["start"] = (end - 200).into();
    }
    let flame = &post(collector, "SelectMergeStacktraces", &request)["flamegraph"];
    let levels = flame["levels"].as_array().unwrap().iter();
    let nodes = levels.flat_map(|it| it["values"].as_array().unwrap().chunks(4));
    let name = |node: &[Value]| flame["names"][node[3].as_u64().unwrap() as usize].as_str();
    let nodes = nodes.filter(|node| name(node).unwrap().contains(function));
    nodes.map(|node| node[1].as_u64().unwrap()).sum()
}

/// A type, more labels, a function, and the bounds of its total.
type Expected<'a> = (&'a str, &'a str, &'a str, [u64; 2]);

#[track_caller]
fn assert_arrive(collector: &Collector, mut workload: Process, expected: &[Expected<'_>]) {
    workload.wait_for_line("done");
    for &(kind, labels, function, [least, most]) in expected {
        let ask = || amount(collector, kind, labels, function);
        let found = wait_until(|| Some(ask()).filter(|&it| it >= least)).unwrap_or_else(ask);
        let types = post(collector, "ProfileTypes", &json!({}));
        let ids =
            Vec::from_iter((types["profileTypes"].as_array().unwrap().iter()).map(|it| &it["ID"]));
        assert!(
            (least..=most).contains(&found) && ids.iter().any(|&it| it == kind),
            "{kind} of {function} is {found}, not {least} to {most}; there are {ids:?}\n{}{}",
            workload.stdout(),
            workload.stderr()
        );
    }
}

fn start(mut command: std::process::Command) -> Process {
    command.env("NO_PROXY", "*");
    Process::start(command)
}

#[test]
fn go() {
    let data = scratch();
    let collector = Collector::start(data.path());
    let workload = start(cmd!(tool("sdk"), collector.ui));
    let (bytes, wait) = ([64 * MIB, 65 * MIB], [SECOND / 4, 60 * SECOND]);
    #[rustfmt::skip]
    assert_arrive(&collector, workload, &[
        // The SDK loses what runs while it sends.
        (CPU, r#",step="checkout""#, "main.burn", [SECOND / 3, SECOND * 5 / 4]),
        ("memory:alloc_space:bytes:space:bytes", "", "main.keep", bytes),
        ("memory:inuse_space:bytes:space:bytes", "", "main.keep", bytes),
        ("memory:alloc_objects:count:space:bytes", "", "main.keep", [4, 100_000]),
        ("block:contentions:count:contentions:count", "", "main.contend", [1, 1]),
        ("block:delay:nanoseconds:contentions:count", "", "main.contend", wait),
        ("mutex:contentions:count:contentions:count", "", "main.hold", [1, 1]),
        ("mutex:delay:nanoseconds:contentions:count", "", "main.hold", wait),
        ("goroutine:goroutine:count:goroutine:count", "", "main.park", [7, 7]),
    ]);
}

#[test]
fn java() {
    let folder = scratch();
    let collector = Collector::start(&folder.path().join("data"));
    let jar = cache().unwrap().join(format!("maven/agent-{JAVA_SDK}.jar"));
    let bin = java::home(java::OLDEST).join("bin");
    run(cmd!(
        bin.join("javac"),
        "-cp",
        jar,
        "-d",
        folder.path(),
        source("sdk/Shop.java")
    ));
    let agent = format!("-javaagent:{}", jar.display());
    let mut command = cmd!(bin.join("java"), agent, "-cp", folder.path(), "Shop");
    command.env_remove("JAVA_TOOL_OPTIONS").envs([
        ("PYROSCOPE_APPLICATION_NAME", "shop"),
        ("PYROSCOPE_SERVER_ADDRESS", &collector.ui),
        ("PYROSCOPE_LABELS", "region=eu"),
        ("PYROSCOPE_FORMAT", "jfr"),
        ("PYROSCOPE_UPLOAD_INTERVAL", "2s"),
        // This samples elapsed time, and CPU time is the part of it in which a thread could run.
        ("PYROSCOPE_PROFILER_EVENT", "wall"),
        ("PYROSCOPE_PROFILER_ALLOC", "512k"),
        ("PYROSCOPE_PROFILER_LOCK", "10ms"),
    ]);
    let (step, burnt) = (r#",step="checkout""#, [SECOND / 2, 60 * SECOND]);
    #[rustfmt::skip]
    assert_arrive(&collector, start(command), &[
        (CPU, step, "Shop.burn", burnt),
        ("wall:wall:nanoseconds:wall:nanoseconds", step, "Shop.burn", burnt),
        ("memory:alloc_outside_tlab_bytes:bytes:space:bytes", "", "Shop.allocate", [32 * MIB, 129 * MIB]),
        ("mutex:contentions:count:contentions:count", "", "Shop.contend", [4, 10]),
        ("mutex:delay:nanoseconds:contentions:count", "", "Shop.contend", [SECOND / 5, 60 * SECOND]),
    ]);
}

#[test]
fn node() {
    let data = scratch();
    let collector = Collector::start(data.path());
    let sdk = node_module("@pyroscope/nodejs/dist/cjs/index.js");
    let workload = start(cmd!(tool("node"), source("sdk/shop.js"), sdk, collector.ui));
    let step = r#",step="checkout""#;
    #[rustfmt::skip]
    assert_arrive(&collector, workload, &[
        ("wall:wall:nanoseconds:wall:nanoseconds", step, ":burn:", [SECOND / 10, 60 * SECOND]),
        ("wall:cpu:nanoseconds:cpu:nanoseconds", step, ":burn:", [SECOND / 50, 2 * SECOND]),
        ("memory:inuse_space:bytes:space:bytes", "", ":keep:", [44 * MIB, 84 * MIB]),
    ]);
}

#[test]
fn folded_text_is_typed_by_its_name_and_a_bad_request_is_explained() {
    let data = scratch();
    let collector = Collector::start(data.path());
    let send = |query: &str, options: &[&str]| {
        let url = format!("{}/ingest?{query}", collector.ui);
        curl(&url, &[&["--globoff"], options].concat())
    };
    let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() - 20;
    for (name, more, body) in [
        ("shop.cpu", "sampleRate=50", "main;f 3"),
        // A retry.
        ("shop.cpu", "sampleRate=50", "main;f 3"),
        ("shop", "format=lines", "main;g\nmain;g\n"),
        ("shop.wall", "", "main;f 5"),
        ("shop.alloc_space", "", "main;f 4096"),
        ("shop.mutex_duration", "", "main;f 7"),
        ("a.b.c", "", "other 1"),
    ] {
        let query = format!(
            "name={name}{{region=eu}}&from={now}&until={}&{more}",
            now + 10
        );
        assert_eq!(send(&query, &["--data-binary", body]), (200, String::new()));
    }
    for (kind, function, expected) in [
        (CPU, "f", 60_000_000),
        (CPU, "g", 20_000_000),
        ("wall:wall:nanoseconds:wall:nanoseconds", "f", 50_000_000),
        ("memory:alloc_space:bytes:space:bytes", "f", 4096),
        ("mutex:delay:nanoseconds:contentions:count", "f", 7),
    ] {
        assert_eq!(amount(&collector, kind, "", function), expected, "{kind}");
    }
    let dotted = collector.query(r#"{service_name="a.b.c"}"#);
    assert_eq!(dotted, Stacks::parse("other 1"));

    let origin = format!("origin: {}", collector.ui);
    let form = "content-type: multipart/form-data; boundary=x";
    #[rustfmt::skip]
    let refusals: &[(&str, &[&str], u16, &str)] = &[
        ("", &["-d", "f 1"], 400, "name is required"),
        ("name=a{b", &["-d", "f 1"], 400, "looks like"),
        ("name=a&from=soon", &["-d", "f 1"], 400, "not a time"),
        ("name=a&sampleRate=-1", &["-d", "f 1"], 400, "sampleRate"),
        ("name=a", &["-d", "f 1", "-H", &origin], 403, "web page"),
        ("name=a", &["-d", "f"], 422, "does not end in a space and a value"),
        ("name=a&format=trie", &["-d", "f 1"], 422, "the format is"),
        ("name=a&format=jfr", &["-d", "FLR"], 422, "cut short"),
        ("name=a", &["-F", "profile=x", "-F", "prev_profile=x"], 422, "upgrade"),
        ("name=a", &["-F", "other=x"], 422, "no part"),
        ("name=a", &["-F", "profile=x", "-F", "sample_type_config=["], 422, "sample_type_config"),
        ("name=a", &["-d", "--x\r\n", "-H", form], 422, "multipart"),
    ];
    for &(query, options, status, cause) in refusals {
        let answer = send(query, options);
        assert!(
            answer.0 == status && answer.1.contains(cause),
            "{query} {options:?}: {answer:?}"
        );
    }
}
