//! Threads' lanes, and the search by pattern. The stores' own suite runs [`check`] on each store.

use pilotlight_tests::machine::scratch;
use pilotlight_tests::servers::Collector;
use profiler_model::{Measure, Profile};
use serde_json::{Value, json};

use crate::store_client::{MILLISECOND, START_MS, add, get, json, send, start, wait_for_segments};

/// A day after the other tests' samples.
const FROM_MS: u64 = START_MS + 86_400_000;

/// Two hosts with the same ids. One thread changes its name, and one sample has no thread.
fn fill(collector: &Collector) {
    let mut profile = Profile::new(Measure::wall_clock(1));
    for (second, host, id, name, state, path, ms) in [
        (0, "a", "7", "new", "running", "main;Parse", 300),
        (0, "a", "7", "new", "sleeping", "main;poll", 700),
        (2, "a", "7", "worker", "running", "main;parse_all", 100),
        (1, "b", "7", "worker", "running", "main;reparse", 200),
        (1, "a", "8", "pool", "sleeping", "main;poll", 1000),
        (1, "a", "", "", "io", "main;read", 50),
    ] {
        let process = [("host", host), ("process_pid", "7")];
        let thread = [("thread_id", id), ("thread_name", name), ("state", state)];
        add(&mut profile, path, [&process, &thread], ms * MILLISECOND);
        let sample = profile.samples.last_mut().unwrap();
        (sample.timestamp, sample.count) = (Some((FROM_MS + second * 1000) * MILLISECOND), 1);
    }
    profile.window.start = FROM_MS * MILLISECOND;
    profile.window.end = (FROM_MS + 3000) * MILLISECOND;
    send(collector, &profiler_proto::encode(&profile, 7 << 100));
}

fn ask(collector: &Collector, route: &str, more: &[(&str, &str)]) -> Value {
    let [from, to] = [FROM_MS, FROM_MS + 3000].map(|time| time.to_string());
    let range = [("from", &*from), ("to", &to), ("mode", "wall")];
    json(collector, route, &[&range, more].concat())
}

/// Each as `HOST ID NAME STATE MILLISECONDS...`.
fn lanes(answer: &Value) -> Vec<String> {
    let list = |value: &Value| value.as_array().unwrap().clone();
    let lanes = list(&answer["lanes"]).into_iter().map(|lane| {
        let names = ["host", "thread_id", "thread_name"].map(|key| lane[key].as_str().unwrap());
        let states = list(&lane["states"]).into_iter().map(|state| {
            let values = list(&state["values"]).into_iter();
            let values = Vec::from_iter(values.map(|it| it.as_u64().unwrap() / MILLISECOND));
            format!(" {} {values:?}", state["value"].as_str().unwrap())
        });
        names.join(" ") + &String::from_iter(states)
    });
    lanes.collect()
}

pub fn check(collector: &Collector) {
    fill(collector);
    let all = [
        "a 7 worker running [300, 0, 100] sleeping [700, 0, 0]",
        "b 7 worker running [0, 200, 0]",
        "a 8 pool sleeping [0, 1000, 0]",
    ];
    let answer = ask(collector, "threads", &[("step", "1s")]);
    assert_eq!(lanes(&answer), all);
    assert!(answer["notes"].to_string().contains("Roll-ups drop"));
    for selector in ["{host='a'}", "host='a',", " {} "] {
        let params = [("step", "1s"), ("limit", "1"), ("selector", selector)];
        let answer = ask(collector, "threads", &params);
        assert_eq!(lanes(&answer), all[..1]);
        assert_eq!(answer["more"], if selector == " {} " { 2 } else { 1 });
    }

    for (text, regex, ms) in [
        ("parse", "false", 300),
        ("/parse/", "false", 0),
        ("parse", "true", 600),
        (r"^pars\w$|READ", "true", 350),
    ] {
        let found = ask(collector, "search", &[("function", text), ("regex", regex)]);
        assert_eq!(found["total"], ms * MILLISECOND, "{text}");
    }
    let (status, reason) = get(
        collector,
        "search",
        &[("function", "(parse"), ("regex", "true")],
    );
    assert_eq!(status, 400);
    assert!(reason.contains("unclosed group"), "{reason}");
}

#[test]
fn rolled_up_samples_have_no_lanes_and_say_why() {
    let data = scratch();
    let collector = start(
        data.path(),
        &["--flush-size", "1", "--roll-up-after", "1ms"],
    );
    fill(&collector);
    wait_for_segments(data.path(), |names| {
        !names.is_empty() && names.iter().all(|name| name.ends_with("-rolled"))
    });
    let answer = ask(&collector, "threads", &[]);
    assert_eq!(answer["lanes"], json!([]));
    assert!(answer["notes"].to_string().contains("Roll-ups drop"));
}
