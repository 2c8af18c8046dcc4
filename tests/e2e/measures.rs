//! Go's real heap and block profiles, in the terminal, the APIs and the UI.

use std::fs;
use std::path::Path;

use pilotlight_tests::machine::scratch;
use pilotlight_tests::servers::Collector;
use pilotlight_tests::{Process, browser, cmd, pilotlight, run, workload};
use profiler_model::format::Format;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::store_client::{add, empty, json};

const HELD: u64 = 65 << 20;
const WAITED: u64 = 290_000_000;

/// A collector with the two snapshots of each, five minutes apart, and the folder of their files.
fn imported() -> (Collector, TempDir) {
    let folder = scratch();
    run(cmd!(workload::program("snapshots.go"), folder.path()));
    let collector = Collector::start(&folder.path().join("data"));
    for (number, time) in [(1, "now-10m"), (2, "now-5m")] {
        let mut import = cmd!(pilotlight(), "import", "--url", collector.ui);
        import.args(["--label", "service_name=shop", "--time", time]);
        import.args(["heap", "block"].map(|name| folder.path().join(format!("{name}{number}"))));
        run(import);
    }
    (collector, folder)
}

/// Both of its outputs.
fn terminal(collector: &Collector, words: &[&str]) -> String {
    let mut command = cmd!(pilotlight());
    command.args(words).args(["--url", &collector.ui]);
    let finished = Process::start(command).finish().succeeded();
    finished.stdout + &finished.stderr
}

fn amount(top: &Value, function: &str, column: &str) -> u64 {
    let mut rows = top["rows"].as_array().unwrap().iter();
    let row = rows.find(|row| row["name"] == function).unwrap();
    row[column].as_u64().unwrap()
}

#[test]
fn a_heap_reads_as_its_size_and_a_block_profile_as_waiting() {
    let (collector, folder) = imported();
    let top = |event| json(&collector, "top", &[("event", event)]);
    for (event, kind) in [("inuse_space", "level"), ("alloc_space", "cumulative")] {
        let answer = top(event);
        let measure = json!({ "mode": "cpu", "event": event, "unit": "bytes", "kind": kind, "quantity": "bytes" });
        assert_eq!(answer["measure"], measure);
        // The runtime allocates a little on its behalf, when it starts a collection.
        let held = amount(&answer, "main.hold", "self");
        assert!((HELD..HELD + (16 << 10)).contains(&held), "{answer}");
        assert!(
            answer["quality"]["samples"].as_u64() < Some(1000),
            "{answer}"
        );
    }
    let (both, last) = (
        top("delay"),
        json(&collector, "top", &[("event", "delay"), ("from", "now-7m")]),
    );
    assert_eq!(both["measure"]["quantity"], "waiting");
    assert!(amount(&both, "main.wait", "total") >= WAITED);
    assert_eq!(both["total"], last["total"]);
    // With no resident memory, the mode means the runtime's own count.
    assert_eq!(
        json(&collector, "top", &[("mode", "memory")]),
        top("inuse_space")
    );
    let nothing = json(
        &collector,
        "top",
        &[("event", "inuse_space"), ("selector", "a='b'")],
    );
    assert_eq!(
        (&nothing["unit"], &nothing["total"]),
        (&json!("bytes"), &json!(0))
    );

    let path = |name: &str| folder.path().join(name).display().to_string();
    let heap = ["query", "--event", "inuse_space"];
    for question in [
        &[][..],
        &["--top"],
        &["--series"],
        &["--values", "service_name"],
        &["--calls", "main.hold"],
        &["--search", "hold"],
        &["--base", "{}"],
    ] {
        let text = terminal(&collector, &[&heap, question].concat());
        assert!(text.matches("65.0 MB").count() >= 2, "{text}");
        assert!(
            text.contains("inuse_space: 65.0 MB, averaged over snapshots"),
            "{text}"
        );
    }
    let text = terminal(&collector, &["query", "--event", "delay"]);
    assert!(
        text.contains("s of waiting since the process started"),
        "{text}"
    );
    let text = terminal(&collector, &["diff", &path("heap1"), &path("heap2")]);
    assert!(text.contains("65.0 MB    65.0 MB  main.hold"), "{text}");

    // An export says what it is, also when it is read again.
    let [svg, pprof] = ["out.svg", "out.pb.gz"].map(path);
    terminal(
        &collector,
        &["query", "--event", "alloc_space", "-o", &svg, "-o", &pprof],
    );
    let image = fs::read_to_string(&svg).unwrap();
    assert!(
        image.contains("main.hold (68,1") && image.contains(" bytes, "),
        "{image}"
    );
    let mut view = Process::start(cmd!(pilotlight(), "view", pprof));
    assert!(
        view.wait_for_line("alloc_space: ")
            .ends_with(" MB since the process started")
    );
    view.wait_for_line("open: ");
    view.stop();
}

#[test]
fn the_ui_and_a_page_show_bytes_and_waiting() {
    let (collector, folder) = imported();
    let page = folder.path().join("heap.html").display().to_string();
    terminal(
        &collector,
        &["query", "--event", "inuse_space", "-o", &page],
    );
    browser::drive("measures.js", &[&collector.ui, &format!("file://{page}")]);
}

fn call(collector: &Collector, method: &str, request: &Value) -> Value {
    let agent = ureq::Agent::from(ureq::Agent::config_builder().proxy(None).build());
    let post = agent.post(format!("{}/{method}", collector.ui));
    let mut response = post
        .content_type("application/json")
        .send(request.to_string())
        .unwrap();
    serde_json::from_str(&response.body_mut().read_to_string().unwrap()).unwrap()
}

fn push(collector: &Collector, file: &Path, labels: &[(&str, &str)]) {
    let labels = labels
        .iter()
        .map(|(name, value)| json!({ "name": name, "value": value }));
    let samples = [json!({ "rawProfile": run(cmd!("base64", "-w0", file)) })];
    let series = json!({ "labels": Vec::from_iter(labels), "samples": samples });
    call(
        collector,
        "push.v1.PusherService/Push",
        &json!({ "series": [series] }),
    );
}

#[test]
fn an_older_sdks_profile_id_finds_its_span() {
    const SPAN: &str = "00f067aa0ba902b7";
    let folder = scratch();
    let collector = Collector::start(&folder.path().join("data"));
    let (mut profile, file) = (empty(), folder.path().join("cpu.pb.gz"));
    add(
        &mut profile,
        "main;in_span",
        [&[], &[("profile_id", SPAN)]],
        3,
    );
    add(&mut profile, "main;beside", [&[], &[]], 5);
    let mut out = fs::File::create(&file).unwrap();
    Format::Pprof
        .write(&profile, Default::default(), &mut out)
        .unwrap();
    push(&collector, &file, &[("service_name", "shop")]);
    let request = json!({ "profileTypeID": "process_cpu:cpu:nanoseconds:cpu:nanoseconds", "spanSelector": [SPAN] });
    let answer = call(
        &collector,
        "querier.v1.QuerierService/SelectMergeSpanProfile",
        &request,
    );
    assert_eq!(answer["flamegraph"]["total"], 3_000_000);
}

#[test]
fn pyroscopes_families_stay_apart_and_have_the_ids_that_grafana_knows() {
    let folder = scratch();
    run(cmd!(workload::program("snapshots.go"), folder.path()));
    let collector = Collector::start(&folder.path().join("data"));
    for (file, family, session) in [
        ("heap1", "memory", "a"),
        ("heap2", "memory", "a"),
        ("heap1", "memory", "b"),
        ("block1", "block", "a"),
        ("block1", "mutex", "a"),
        ("block1", "mutex", "b"),
    ] {
        let labels = [("__name__", family), ("__session_id__", session)];
        push(&collector, &folder.path().join(file), &labels);
    }
    let ask = |method, request| {
        call(
            &collector,
            &format!("querier.v1.QuerierService/{method}"),
            &request,
        )
    };
    let types = ask("ProfileTypes", json!({}));
    let ids = types["profileTypes"].as_array().unwrap().iter();
    let ids = Vec::from_iter(ids.map(|it| it["ID"].as_str().unwrap()));
    let expected = [
        "block:contentions:count:contentions:count",
        "block:delay:nanoseconds:contentions:count",
        "memory:alloc_objects:count:space:bytes",
        "memory:alloc_space:bytes:space:bytes",
        "memory:inuse_objects:count:space:bytes",
        "memory:inuse_space:bytes:space:bytes",
        "mutex:contentions:count:contentions:count",
        "mutex:delay:nanoseconds:contentions:count",
    ];
    assert_eq!(ids, expected);
    let total = |id: &str| {
        let answer = ask("SelectMergeStacktraces", json!({ "profileTypeID": id }));
        answer["flamegraph"]["total"].as_u64().unwrap()
    };
    // Two processes hold that much, and what SDKs push of allocations are differences.
    assert_eq!([total(ids[5]) / HELD, total(ids[3]) / HELD], [2, 3]);
    assert_eq!(
        total("inuse_space:inuse_space:bytes:inuse_space:bytes"),
        total(ids[5])
    );
    assert_eq!(total(ids[7]), 2 * total(ids[1]));
    let series = ask(
        "SelectSeries",
        json!({ "profileTypeID": ids[5], "step": 3600 }),
    );
    assert_eq!(
        series["series"][0]["points"][0]["value"],
        total(ids[5]) as f64
    );

    let top = json(&collector, "top", &[("event", "delay")]);
    assert_eq!(
        (&top["measure"]["event"], &top["total"]),
        (&json!("block:delay"), &json!(total(ids[1])))
    );
    assert!(
        top["notes"][0].as_str().unwrap().contains("mutex:delay"),
        "{top}"
    );
}
