//! Tasks, endpoints, causes of waiting and the ids of traces, in the stores and all that reads them.

use pilotlight_tests::clickhouse::Engine;
use pilotlight_tests::machine::{scratch, tool};
use pilotlight_tests::servers::Collector;
use pilotlight_tests::{Process, browser, cmd, pilotlight, run};
use profiler_model::{Measure, Profile};
use serde_json::{Value, json};

use crate::assistants::{assert_has, call};
use crate::store_client::{
    MILLISECOND, START_MS, THAT_DAY, add, empty, json, send, start, wait_for_segments,
};

const SECOND: u64 = 1000 * MILLISECOND;
const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";
const SPANS: [&str; 2] = ["00f067aa0ba902b7", "53995c3f42cd8ad8"];
const CPU: &str = "process_cpu:cpu:nanoseconds:cpu:nanoseconds";

/// `/search` burns most, `/orders/{id}` waits for a database, and the tasks of `/cart` for a mutex.
/// One trace passes through two services.
fn fill(collector: &Collector) {
    let [shop, tax] = ["shop", "tax"].map(|name| [("service_name", name)]);
    let [search, order, cart] = ["/search", "/orders/{id}", "/cart"].map(|it| ("endpoint", it));
    let [first, second] = SPANS.map(|id| [order, ("trace_id", TRACE), ("span_id", id)]);
    let mut cpu = empty();
    add(&mut cpu, "main;search;rank", [&shop, &[search]], 900);
    add(&mut cpu, "main;order;render", [&shop, &first], 70);
    add(&mut cpu, "main;rate", [&tax, &second[1..]], 20);
    add(&mut cpu, "main;sweep", [&shop, &[]], 500);

    let asleep = ("state", "sleeping");
    let database = [("wait_kind", "socket"), ("wait_target", "127.0.0.1:5432")];
    let mut wall = Profile::new(Measure::wall_clock(SECOND));
    for (path, labels, seconds) in [
        ("main;search;rank", &[search, ("state", "running")][..], 9),
        (
            "main;search;log",
            &[search, asleep, ("wait_kind", "lock")],
            1,
        ),
        (
            "main;order;load",
            &[order, asleep, database[0], database[1]],
            6,
        ),
        (
            "main;order;save",
            &[order, asleep, database[0], database[1]],
            2,
        ),
        ("main;epoll_wait", &[asleep, ("wait_kind", "poll")], 50),
    ] {
        add(&mut wall, path, [&shop, labels], seconds * SECOND);
    }
    let mut tasks = Profile::new(Measure::tasks(SECOND));
    let mutex = [cart, asleep, ("wait_reason", "sync.Mutex.Lock")];
    add(&mut tasks, "serve;reserve", [&shop, &mutex], 32 * SECOND);

    let mut profiles = [cpu, wall, tasks];
    for profile in &mut profiles {
        for (sample, at) in profile.samples.iter_mut().zip(0..) {
            sample.timestamp = Some(START_MS * MILLISECOND + at * 2 * SECOND);
        }
    }
    send(collector, &profiler_proto::encode_all(&profiles, 1));
}

fn ask(collector: &Collector, route: &str, params: &[(&str, &str)]) -> Value {
    json(collector, route, &[&THAT_DAY, params].concat())
}

/// The milliseconds in the answer to Pyroscope's own client, or its error.
fn pyroscope(collector: &Collector, method: &str, mut request: Value) -> Result<u64, String> {
    request["profileTypeID"] = CPU.into();
    (request["start"], request["end"]) = (START_MS.into(), (START_MS + 60_000).into());
    let [protobuf, json] = ["proto", "json"].map(|encoding| {
        let request = request.to_string();
        let client = cmd!(tool("querier"), collector.ui, encoding, method, request);
        let finished = Process::start(client).finish();
        let answer = serde_json::from_str::<Value>(&finished.stdout);
        let answer = answer.map_err(|_| finished.stderr)?;
        let total = answer["flamegraph"]["total"].as_str().unwrap_or("0");
        Ok::<_, String>(total.parse::<u64>().unwrap() / MILLISECOND)
    });
    assert_eq!(protobuf.as_ref().ok(), json.as_ref().ok());
    protobuf
}

fn check_rankings(collector: &Collector) {
    for (mode, total) in [("wall", 68), ("tasks", 32)] {
        let top = ask(collector, "top", &[("mode", mode)]);
        assert_eq!(top["total"], total * SECOND, "{top}");
    }
    let answer = ask(collector, "endpoints", &[]);
    let rankings = answer["rankings"].as_array().unwrap().iter();
    let rankings = Vec::from_iter(rankings.map(|ranking| {
        let endpoints = ranking["endpoints"].as_array().unwrap().iter();
        let endpoints = Vec::from_iter(endpoints.map(|it| [&it["name"], &it["total"]]));
        json!([ranking["measure"]["quantity"], endpoints])
    }));
    let expected = [
        json!([
            "cpu",
            [
                ["/search", 900 * MILLISECOND],
                ["/orders/{id}", 70 * MILLISECOND]
            ]
        ]),
        json!(["wall", [["/orders/{id}", 8 * SECOND], ["/search", SECOND]]]),
        json!(["tasks", [["/cart", 32 * SECOND]]]),
    ];
    assert_eq!(rankings, expected);
}

fn check_ids(collector: &Collector) {
    let [trace, span] = [("trace_id", TRACE), ("span_id", SPANS[1])]
        .map(|(name, id)| ask(collector, "top", &[("selector", &format!("{name}='{id}'"))]));
    assert_eq!(trace["total"], 90 * MILLISECOND);
    assert_eq!(
        (&span["total"], &span["notes"]),
        (&json!(20 * MILLISECOND), &json!([]))
    );

    let stacks = |request| pyroscope(collector, "SelectMergeStacktraces", request);
    let spans = |request| pyroscope(collector, "SelectMergeSpanProfile", request);
    assert_eq!(
        stacks(json!({ "traceIdSelector": [TRACE.to_uppercase()] })),
        Ok(90)
    );
    assert_eq!(
        stacks(json!({ "traceIdSelector": ["1".repeat(32)] })),
        Ok(0)
    );
    assert_eq!(stacks(json!({ "spanSelector": [SPANS[0]] })), Ok(70));
    assert_eq!(spans(json!({ "spanSelector": SPANS })), Ok(90));
    let taxed = json!({ "spanSelector": SPANS, "labelSelector": "{service_name=\"tax\"}" });
    assert_eq!(spans(taxed), Ok(20));
    for (refusal, cause) in [
        (spans(json!({})), "names no span"),
        (spans(json!({ "spanSelector": [TRACE] })), "16 hexadecimal"),
        (stacks(json!({ "profileIdSelector": ["a"] })), "UUID"),
    ] {
        assert_has(&refusal.unwrap_err(), &[cause]);
    }
}

#[test]
fn roll_up_keeps_endpoints_and_tasks_and_says_that_ids_are_lost() {
    let data = scratch();
    let collector = start(data.path(), &["--flush-size", "1"]);
    fill(&collector);
    wait_for_segments(data.path(), |names| !names.is_empty());
    check_rankings(&collector);
    check_ids(&collector);
    collector.process.stop();

    let collector = start(data.path(), &["--roll-up-after", "1ms"]);
    wait_for_segments(data.path(), |names| names[0].ends_with("-rolled"));
    check_rankings(&collector);
    let selector = format!("trace_id='{TRACE}'");
    for answer in [
        ask(&collector, "top", &[("selector", &selector)]),
        ask(&collector, "labels/span_id/values", &[]),
    ] {
        assert_has(&answer["notes"].to_string(), &["has been rolled up"]);
    }
    assert_eq!(ask(&collector, "top", &[])["notes"], json!([]));
}

#[test]
fn clickhouse_ranks_endpoints_and_finds_ids() {
    let (engine, data) = (Engine::start(), scratch());
    let collector = start(data.path(), &["--store", &engine.url("requests")]);
    fill(&collector);
    check_rankings(&collector);
    check_ids(&collector);
}

#[test]
fn the_terminal_mcp_and_the_ui_lead_from_an_endpoint_to_its_line() {
    let data = scratch();
    let collector = start(data.path(), &[]);
    fill(&collector);
    let (from, to) = (THAT_DAY[0].1, THAT_DAY[1].1);
    let query = |words: &[&str]| {
        let mut command = cmd!(pilotlight(), "query", "--url", collector.ui);
        command.args(["--from", from, "--to", to]).args(words);
        run(command)
    };
    let endpoints = query(&["--endpoints"]);
    assert_has(
        &endpoints,
        &[
            "92.8%    900.0ms  /search\n",
            "8.00s  /orders/{id}  (100% socket 127.0.0.1:5432)",
            "32.00s  /cart  (100% sync.Mutex.Lock)",
        ],
    );
    let selector = format!("{{span_id=\"{}\"}}", SPANS[1]);
    assert_eq!(query(&[&selector, "-o", "-"]), "main;rate 20\n");
    assert_eq!(
        query(&["--mode=tasks", "-o", "-"]),
        "serve;reserve 32000000\n"
    );

    let calls = json!([
        ["endpoints", { "from": from, "to": to }],
        ["hot_spots", { "from": from, "to": to, "mode": "tasks" }],
        ["hot_spots", { "from": from, "to": to, "selector": selector }],
    ]);
    let answers = call("auto", &[&format!("{}/mcp", collector.ui), "any"], &calls);
    assert_has(&answers[0], &[&endpoints]);
    assert_has(&answers[1], &["32.00s of wall time, summed over tasks"]);
    assert_has(&answers[2], &["Selected: 20.0ms of CPU time"]);

    let page = data.path().join("wall.html").display().to_string();
    query(&["--mode=wall", "-o", &page]);
    browser::drive(
        "requests.js",
        &[&collector.ui, TRACE, &format!("file://{page}")],
    );
}
