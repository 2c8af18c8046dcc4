//! Resident memory in the stores, the terminal, MCP and the UI: levels, what grew, and OOM kills.

use pilotlight_tests::clickhouse::Engine;
use pilotlight_tests::machine::scratch;
use pilotlight_tests::servers::Collector;
use pilotlight_tests::{browser, cmd, pilotlight, run};
use profiler_model::{Measure, Profile, Window};
use serde_json::{Value, json};

use crate::assistants::{assert_has, call};
use crate::store_client::{
    MILLISECOND, START_MS, THAT_DAY, add, empty, json, send, start, wait_for_segments,
};

const MB: u64 = 1 << 20;
/// Each process's, 20 s apart.
const SNAPSHOTS: u64 = 30;
const LAST_MS: u64 = START_MS + (SNAPSHOTS - 1) * 20_000;
/// What the leak gains from the first snapshot to the last, and what the killed process then held.
const LEAKED: u64 = (SNAPSHOTS - 1) * 4 * MB;
const HELD: u64 = 300 * MB + 60 * MB + 4 * MB + LEAKED + 40 * MB;

fn snapshot(time_ms: u64, labels: [&[(&str, &str)]; 2], stacks: &[(&str, u64)]) -> Profile {
    let mut profile = Profile::new(Measure::resident());
    let start = time_ms * MILLISECOND;
    profile.window = Window {
        start,
        end: start + 20_000 * MILLISECOND,
    };
    for &(path, megabytes) in stacks {
        add(&mut profile, path, labels, megabytes * MB);
    }
    (profile.samples.iter_mut()).for_each(|it| (it.timestamp, it.count) = (None, 8));
    profile
}

/// `shop` leaks beside a large table, a cache that fills and a heap that is collected, and is killed.
/// `mail` reports at other times, and stays as it is.
fn fill(collector: &Collector) {
    let process = |name, pid| {
        let names = [("service_name", name), ("process_name", name)];
        [&names[..], &[("host", "web1"), ("process_pid", pid)]].concat()
    };
    let (shop, mail) = (process("shop", "7"), process("mail", "8"));
    let mut profiles = vec![empty()];
    add(&mut profiles[0], "main;spin", [&shop, &[]], 5);
    for n in 0..SNAPSHOTS {
        let time = START_MS + n * 20_000;
        let mut own = vec![("memory_kind", "anonymous")];
        profiles.push(snapshot(time + 3000, [&mail, &own], &[("main;load", 50)]));
        if time == LAST_MS {
            own.extend([("oom_kill", "true"), ("memory_limit", "555745280")]);
        }
        let stacks = [
            ("main;load_table", 300),
            ("main;warm_cache", 20 + 20 * n.min(2)),
            ("main;handle;remember", 4 + 4 * n),
            ("main;handle;render", 4 + 4 * (n % 10)),
        ];
        profiles.push(snapshot(time, [&shop, &own], &stacks));
    }
    send(collector, &profiler_proto::encode_all(&profiles, 1));
}

fn ask(collector: &Collector, route: &str, params: &[(&str, &str)]) -> Value {
    json(collector, route, &[&THAT_DAY, params].concat())
}

fn names(trends: &Value) -> Vec<&Value> {
    let trends = trends.as_array().unwrap().iter();
    trends.map(|trend| &trend["place"]["name"]).collect()
}

fn check(collector: &Collector, is_rolled_up: bool) {
    assert_eq!(ask(collector, "top", &[])["total"], 5 * MILLISECOND);
    let mail = [("mode", "memory"), ("selector", "service_name='mail'")];
    let top = ask(collector, "top", &mail);
    assert_eq!(
        (&top["total"], &top["measure"]["kind"]),
        (&json!(50 * MB), &json!("level"))
    );

    let growth = ask(collector, "growth", &[]);
    assert_eq!(names(&growth["lines"])[0], "remember", "{growth}");
    assert_eq!(names(&growth["lines"]).len(), 3, "{growth}");
    assert_eq!(names(&growth["steady"]), ["remember"], "{growth}");
    let leak = &growth["steady"][0];
    assert_eq!(leak["callers"][0]["name"], "handle");
    // A minute's three snapshots are one average then, which lies a snapshot further in at each end.
    let gain = LEAKED - if is_rolled_up { 8 * MB } else { 0 };
    let [before, after] = ["base_total", "total"].map(|it| leak[it].as_u64().unwrap());
    assert_eq!(after - before, gain, "{growth}");

    let kills = ask(collector, "oom_kills", &[]);
    let selector = r#"{service_name="shop",host="web1",process_pid="7",oom_kill="true"}"#;
    let kill = json!({
        "time_ms": if is_rolled_up { LAST_MS / 60_000 * 60_000 } else { LAST_MS },
        "service": "shop", "host": "web1", "process_name": "shop", "process_pid": "7",
        "total": HELD, "limit": 530 * MB, "selector": selector,
    });
    assert_eq!(kills["kills"], json!([kill]));
    // The last profile is whole, whatever other snapshots the range holds.
    let last = [("mode", "memory"), ("selector", selector)];
    assert_eq!(ask(collector, "top", &last)["total"], HELD);
}

#[test]
fn a_leak_and_its_kill_are_found_in_the_embedded_store_and_after_roll_up() {
    let data = scratch();
    let collector = start(data.path(), &["--flush-size", "1"]);
    fill(&collector);
    check(&collector, false);
    wait_for_segments(data.path(), |names| !names.is_empty());
    collector.process.stop();
    let collector = start(data.path(), &["--roll-up-after", "1ms"]);
    wait_for_segments(data.path(), |names| names[0].ends_with("-rolled"));
    check(&collector, true);
}

#[test]
fn a_leak_and_its_kill_are_found_in_clickhouse() {
    let (engine, data) = (Engine::start(), scratch());
    let collector = start(data.path(), &["--store", &engine.url("memory")]);
    fill(&collector);
    check(&collector, false);
}

#[test]
fn the_terminal_mcp_and_the_ui_lead_with_the_leak() {
    let data = scratch();
    let collector = start(data.path(), &[]);
    fill(&collector);
    let (from, to) = (THAT_DAY[0].1, THAT_DAY[1].1);
    let terminal = |words: &[&str]| {
        let mut command = cmd!(pilotlight());
        command.args(words).args(["--url", &collector.ui]);
        command.args(["--to", to]);
        run(command)
    };
    let growth = terminal(&["query", "--growth", "--from", from]);
    let leak = " +116.0 MB     4.0 MB   120.0 MB  remember (a.c:7)";
    assert_eq!(growth.lines().nth(3), Some(leak), "{growth}");
    assert_has(&growth, &[&format!("{leak} < handle"), "first touched"]);
    let kills = terminal(&["query", "--oom-kills", "--from", from]);
    assert_has(&kills, &["520.0 MB   530.0 MB  shop"]);

    // The table's share falls most, but its bytes stay.
    let [second, last] = [START_MS + 1, LAST_MS].map(|it| it.to_string());
    let times = ["--base-from", from, "--base-to", &second, "--from", &last];
    let diff = terminal(
        &[
            &["diff", "{service_name='shop'}", "--mode=memory"],
            &times[..],
        ]
        .concat(),
    );
    let mut rows = diff.lines().skip_while(|it| !it.ends_with("FUNCTION"));
    assert_has(rows.nth(1).unwrap(), &["+116.0 MB", "remember"]);

    let calls = json!([["memory", { "from": from, "to": to }]]);
    let answer = &call("auto", &[&format!("{}/mcp", collector.ui), "any"], &calls)[0];
    assert_has(answer, &[&growth, &kills, "50.0 MB  2023-11-14T", "mail"]);

    browser::drive("memory.js", &[&collector.ui]);
}
