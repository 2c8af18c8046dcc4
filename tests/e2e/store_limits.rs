//! What a collector does with clients that stall or leave, and which answers carry which notes.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use pilotlight_tests::machine::scratch;
use pilotlight_tests::servers::{Collector, curl, metric};
use pilotlight_tests::{Process, cmd, needs_root, pilotlight, wait_until};
use profiler_model::Profile;

use crate::store_client::{
    MILLISECOND, THAT_DAY, add, empty, get, json, numbered, send, start, stored, wait_for_segments,
};

const CONNECTIONS: &str = "pilotlight_collector_connections";

fn begin(url: &str, start: &str) -> TcpStream {
    let mut stream = TcpStream::connect(url.trim_start_matches("http://")).unwrap();
    stream
        .set_read_timeout(Some(Duration::from_secs(120)))
        .unwrap();
    stream.write_all(start.as_bytes()).unwrap();
    stream
}

fn request(route: &str) -> String {
    let [(_, from), (_, to)] = THAT_DAY;
    format!("GET /api/v1/{route}&from={from}&to={to} HTTP/1.1\r\nHost: localhost\r\n\r\n")
}

#[test]
fn clients_that_stall_at_any_point_are_dropped() {
    let data = scratch();
    let collector = start(data.path(), &[]);
    let (mut profile, name) = (empty(), "n".repeat(60_000));
    add(&mut profile, &vec![&*name; 400].join(";"), [&[], &[]], 1);
    send(&collector, &profiler_proto::encode(&profile, 1));
    let upload = "POST /api/v1/import HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/x-protobuf\r\nContent-Length: 99\r\n\r\nx";
    let mut streams = [
        begin(&collector.ui, upload),
        begin(&collector.ui, &request("profile?format=folded")),
        begin(&collector.ui, ""),
        begin(&collector.ui, "GET /healthz HTTP/1.1\r\nHo"),
        begin(&collector.grpc, ""),
        begin(&collector.grpc, "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"),
    ];
    // One is the scrape's own.
    let has =
        |count: f64| wait_until(|| (metric(&collector.ui, CONNECTIONS) == count).then_some(()));
    has(7.0).expect("they are open");
    has(1.0).expect("they are closed");
    let [upload, unread] = [0, 1].map(|at| {
        let mut bytes = Vec::new();
        // It may end with a reset.
        let _ = streams[at].read_to_end(&mut bytes);
        bytes
    });
    assert!(upload.starts_with(b"HTTP/1.1 503"));
    assert!(unread.starts_with(b"HTTP/1.1 200") && unread.len() < 400 * name.len());
}

#[test]
fn idle_clients_make_way_and_leave_the_store_its_descriptors() {
    let data = scratch();
    let command = cmd!(
        "prlimit",
        "--nofile=128",
        pilotlight(),
        "collector",
        "--flush-size",
        "1"
    );
    let collector = Collector::with(command, data.path());
    let _idle =
        Vec::from_iter((0..150).map(|n| begin([&collector.ui, &collector.grpc][n % 2], "")));
    send(&collector, &numbered(1));
    wait_for_segments(data.path(), |names| names.len() == 1);
    assert_eq!(curl(&format!("{}/readyz", collector.ui), &[]).0, 200);
    assert!(metric(&collector.ui, CONNECTIONS) <= 64.0);
    assert!(!collector.process.stderr().contains("Too many open files"));
}

#[test]
fn a_query_stops_when_its_client_leaves_and_at_its_timeout() {
    // Each value takes a good part of a second to match, and all of them far longer than the test waits.
    let slow = "top?selector=v=~%22(?:%5Cb%7C.)*(?:.?)%7B900%7Dx%22";
    let (data, mut profile) = (scratch(), empty());
    for n in 0..1900 {
        add(
            &mut profile,
            "main",
            [&[("v", &format!("{n}{}", "é".repeat(4000)))], &[]],
            1,
        );
    }
    let collector = start(data.path(), &["--query-timeout", "1h"]);
    send(&collector, &profiler_proto::encode(&profile, 1));
    let cpu = || metric(&collector.ui, "process_cpu_seconds_total");
    let (before, both_workers) = (
        cpu(),
        [(); 2].map(|()| begin(&collector.ui, &request(slow))),
    );
    wait_until(|| (cpu() > before + 2.0).then_some(())).unwrap();
    send(&collector, &numbered(1));
    assert_eq!(
        metric(&collector.ui, "pilotlight_collector_query_seconds_total"),
        0.0
    );
    drop(both_workers);
    let is_free =
        || (metric(&collector.ui, "pilotlight_collector_query_seconds_total") > 0.0).then_some(());
    wait_until(is_free).expect("the queries stop");
    collector.process.stop();

    let collector = start(data.path(), &["--query-timeout", "1s"]);
    let mut answer = [0; 12];
    begin(&collector.ui, &request(slow))
        .read_exact(&mut answer)
        .unwrap();
    assert_eq!(&answer, b"HTTP/1.1 422");
}

/// Whether each route has the note, which all must agree on.
#[track_caller]
fn is_noted(collector: &Collector, selector: &str, note: &str) -> bool {
    let routes = [
        "top",
        "profile",
        "calls",
        "diff",
        "labels",
        "labels/process_pid/values",
        "series",
        "search",
    ];
    let params = [
        THAT_DAY[0],
        THAT_DAY[1],
        ("selector", selector),
        ("function", "main"),
    ];
    let mut found = Vec::from(routes.map(|route| get(collector, route, &params).1.contains(note)));
    let query = serde_json::json!({ "matchers": [selector], "start": 1 }).to_string();
    let url = format!("{}/querier.v1.QuerierService/LabelNames", collector.ui);
    found.push(
        curl(&url, &["--include", "--json", &query])
            .1
            .contains(note),
    );
    assert!(
        found.iter().all(|&it| it == found[0]),
        "{selector}: {found:?}"
    );
    found[0]
}

#[test]
fn a_note_goes_with_its_data_on_every_route() {
    let data = scratch();
    let collector = start(data.path(), &["--max-series", "2"]);
    let mut agent = empty();
    add(
        &mut agent,
        "main",
        [&[("service_name", "calm"), ("host", "a")], &[]],
        1,
    );
    for pid in ["1", "2", "3"] {
        add(
            &mut agent,
            "main",
            [
                &[
                    ("service_name", "pool"),
                    ("host", "a"),
                    ("process_pid", pid),
                ],
                &[],
            ],
            1,
        );
    }
    let [mut first, mut second] = [empty(), empty()];
    add(&mut first, "main", [&[("service_name", "file")], &[]], 1);
    add(
        &mut second,
        "main",
        [&[("service_name", "file"), ("run", "2")], &[]],
        1,
    );
    first.add_note("from the first file");
    first.add_lost("before_import", 5);
    for (id, profile) in (1..).zip([agent, first, second]) {
        send(&collector, &profiler_proto::encode(&profile, id << 64));
    }
    let check = |collector: &Collector| {
        for (selector, is_folded, is_first) in [
            ("{}", true, true),
            ("service_name='pool'", true, false),
            // Its one sample is stored without the label.
            ("process_pid='3'", true, false),
            ("service_name='calm'", false, false),
            ("service_name='file'", false, true),
            ("run='2'", false, false),
        ] {
            assert_eq!(
                is_noted(collector, selector, "too many label sets"),
                is_folded,
                "{selector}"
            );
            assert_eq!(
                is_noted(collector, selector, "from the first file"),
                is_first,
                "{selector}"
            );
            let top = json(
                collector,
                "top",
                &[THAT_DAY[0], THAT_DAY[1], ("selector", selector)],
            );
            assert_eq!(
                top["quality"]["lost"],
                if is_first { 5 } else { 0 },
                "{selector}"
            );
        }
    };
    check(&collector);
    collector.process.stop();
    let collector = start(
        data.path(),
        &[
            "--max-series",
            "2",
            "--flush-size",
            "1",
            "--roll-up-after",
            "1ms",
        ],
    );
    wait_for_segments(
        data.path(),
        |names| matches!(names, [name] if name.ends_with("rolled")),
    );
    check(&collector);
}

#[test]
fn too_many_stacks_are_merged_and_the_largest_stay_exact() {
    let data = scratch();
    let collector = start(
        data.path(),
        &["--query-memory", "2MiB", "--flush-size", "1"],
    );
    for request in 1..=6 {
        let mut profile = empty();
        add(&mut profile, "main;hot", [&[], &[]], 500);
        for n in 0..3000 {
            add(
                &mut profile,
                &format!("main;exec;f{request}_{n};alloc"),
                [&[], &[]],
                1,
            );
        }
        send(&collector, &profiler_proto::encode(&profile, request << 64));
    }
    let top = json(&collector, "top", &THAT_DAY);
    assert_eq!(top["notes"], serde_json::json!([Profile::MERGED_NOTE]));
    let row = |at: usize| {
        (
            top["rows"][at]["name"].as_str().unwrap(),
            top["rows"][at]["self"].as_u64().unwrap() / MILLISECOND,
        )
    };
    assert_eq!([row(0), row(1)], [("alloc", 18_000), ("hot", 3000)]);
    let folded = get(
        &collector,
        "profile",
        &[THAT_DAY[0], THAT_DAY[1], ("format", "folded")],
    )
    .1;
    assert!(folded.contains("main;hot 3000\n") && folded.contains("main;exec;[merged];alloc "));
    assert_eq!(get(&collector, "diff", &THAT_DAY).0, 422);
    let [(_, from), (_, to)] = THAT_DAY;
    let gate = cmd!(
        pilotlight(),
        "diff",
        "{}",
        "{}",
        "--url",
        collector.ui,
        "--from",
        from,
        "--to",
        to,
        "--fail-above",
        "1"
    );
    let gate = Process::start(gate).finish();
    assert!(
        gate.status.code() == Some(1) && gate.stderr.contains("cannot judge"),
        "{gate:?}"
    );
}

#[test]
fn a_full_disk_is_not_ready_and_a_damaged_log_on_it_still_answers() {
    needs_root!();
    let data = scratch();
    let script = r#"mount -t tmpfs -o size=1m tmpfs "$0" && echo mounted >&2 && exec sleep 600"#;
    let mut holder = Process::start(cmd!("unshare", "--mount", "sh", "-c", script, data.path()));
    holder.wait_for_line("mounted");
    let disk = std::path::PathBuf::from(format!(
        "/proc/{}/root{}",
        holder.pid(),
        data.path().display()
    ));
    let collector = start(&disk, &[]);
    (1..=3).for_each(|n| send(&collector, &numbered(n)));
    collector.process.stop();
    let log = disk.join("log/0000000001.log");
    let mut bytes = std::fs::read(&log).unwrap();
    bytes[60] ^= 1;
    std::fs::write(&log, bytes).unwrap();
    std::fs::write(disk.join("ballast"), vec![0; 2 << 20]).unwrap_err();

    let collector = start(&disk, &[]);
    let readiness = || curl(&format!("{}/readyz", collector.ui), &[]).0;
    assert_eq!((stored(&collector), readiness()), (vec![2, 3], 503));
    assert!(is_noted(&collector, "{}", "0000000001.log is damaged"));
    std::fs::remove_file(disk.join("ballast")).unwrap();
    wait_until(|| (readiness() == 200).then_some(())).unwrap();
    send(&collector, &numbered(4));
    assert_eq!(stored(&collector), [2, 3, 4]);
}

#[test]
fn stalled_uploads_give_their_memory_to_one_that_moves() {
    let data = scratch();
    let collector = start(data.path(), &["--max-memory", "128MiB"]);
    let head = "POST /api/v1/import HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/x-protobuf\r\nContent-Length: 2900000\r\n\r\n";
    let mut stalled = begin(&collector.ui, &(head.to_owned() + &"x".repeat(2_800_000)));
    let mut request = numbered(1);
    request.resource_profiles[0].schema_url = " ".repeat(2_000_000);
    send(&collector, &request);
    // Had it kept its place, its end would be parsed, and refused as invalid.
    stalled.write_all(&[b'x'; 100_000]).unwrap();
    let mut answer = [0; 12];
    stalled.read_exact(&mut answer).unwrap();
    assert_eq!((&answer, stored(&collector)), (b"HTTP/1.1 503", vec![1]));
}
