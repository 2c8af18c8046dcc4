//! The embedded store under kills, damage, a full disk and its limits.

use std::fs;
use std::time::{Duration, Instant};

use fastrand::Rng;
use pilotlight_tests::machine::scratch;
use pilotlight_tests::servers::{ANY_PORT, Collector};
use pilotlight_tests::{Process, cmd, needs_root, pilotlight, wait_until};
use rustix::process::Signal;
use tonic::Code;

use crate::store_client::*;

/// Each request is flushed, every fourth flush is compacted, and roll-up follows.
const BUSY: [&str; 4] = ["--flush-size", "1", "--roll-up-after", "2s"];

/// Whether a draft's name is that of a flush, not of a compaction or a roll-up.
fn is_flush(draft: &str) -> bool {
    draft
        .split_once('-')
        .is_some_and(|(first, last)| first == last)
}

#[test]
fn two_hundred_kills_lose_no_acknowledged_sample_and_count_none_twice() {
    let (data, mut rng) = (scratch(), Rng::with_seed(1));
    let mut next = 1;
    let mut interrupted = [0, 0];
    for kill in 0..200 {
        if kill % 10 == 5 {
            let mut command = cmd!(
                pilotlight(),
                "collector",
                "--grpc",
                ANY_PORT,
                "--http",
                ANY_PORT,
                "--data-dir",
                data.path()
            );
            command.args(BUSY);
            let _killed_while_recovering = Process::start(command);
            std::thread::sleep(Duration::from_micros(rng.u64(..20_000)));
        }
        let collector = start(data.path(), &BUSY);
        if kill % 10 == 0 {
            let mut found = stored(&collector);
            // The request under way at the last kill may or may not have been stored.
            found.retain(|&n| n != next);
            assert_eq!(found, Vec::from_iter(1..next));
        }
        // New requests wait for flushes, so the time that they take is the time that a flush takes.
        let began = Instant::now();
        for _ in 0..2 {
            send(&collector, &numbered(next));
            next += 1;
        }
        let pace = began.elapsed().min(Duration::from_millis(200));
        let again = rng.u64(1..next);
        std::thread::scope(|scope| {
            let sender = scope.spawn(|| {
                let _ = try_send(&collector.grpc, &numbered(again));
                while try_send(&collector.grpc, &numbered(next)).is_ok() {
                    next += 1;
                }
            });
            // Some kills are aimed at a segment that is being written, and the rest are random.
            if kill % 5 == 0 {
                let is_aimed_at = |draft: &String| is_flush(draft) == (kill % 10 == 0);
                while !sender.is_finished()
                    && !listing(data.path(), "drafts").iter().any(is_aimed_at)
                {
                    std::thread::sleep(Duration::from_micros(500));
                }
            } else {
                std::thread::sleep(pace.mul_f64(rng.f64()));
            }
            collector.process.signal(Signal::KILL);
        });
        let log = collector.process.finish().stderr;
        assert!(
            !log.contains("damaged") && !log.contains("panicked"),
            "{log}"
        );
        for draft in listing(data.path(), "drafts") {
            interrupted[usize::from(is_flush(&draft))] += 1;
        }
    }
    println!("{next} requests; [compactions, flushes] cut short: {interrupted:?}");
    assert!(
        interrupted.iter().all(|&count| count > 0),
        "{interrupted:?}"
    );
    let collector = start(data.path(), &[]);
    (1..=next)
        .rev()
        .take(50)
        .for_each(|n| send(&collector, &numbered(n)));
    assert_eq!(stored(&collector), Vec::from_iter(1..=next));
    // Compaction has got somewhere between the kills, or does now.
    wait_until(|| (listing(data.path(), "segments").len() < next as usize / 2).then_some(()))
        .unwrap();
}

#[test]
fn a_cut_log_and_a_corrupt_segment_are_reported_and_set_aside() {
    let data = scratch();
    let collector = start(data.path(), &["--flush-size", "1"]);
    (1..=3).for_each(|n| send(&collector, &numbered(n)));
    wait_for_segments(data.path(), |names| names.len() == 3);
    collector.process.stop();
    let collector = start(data.path(), &[]);
    (4..=5).for_each(|n| send(&collector, &numbered(n)));
    collector.process.stop();

    let log = data.path().join("log/0000000004.log");
    let bytes = fs::read(&log).unwrap();
    fs::write(&log, &bytes[..bytes.len() - 5]).unwrap();
    let samples = data
        .path()
        .join("segments/0000000002-0000000002/samples-0000.parquet");
    let mut bytes = fs::read(&samples).unwrap();
    bytes[40] ^= 1;
    fs::write(&samples, bytes).unwrap();

    let collector = start(data.path(), &[]);
    assert_eq!(stored(&collector), [1, 3, 4]);
    let notes = json(&collector, "top", &THAT_DAY)["notes"].to_string();
    assert!(
        notes.contains("0000000002-0000000002 is damaged")
            && notes.contains("0000000004.log is damaged"),
        "{notes}"
    );
    assert_eq!(listing(data.path(), "damaged").len(), 2);
    let log = collector.process.stop().stderr;
    assert!(
        log.contains("that were acknowledged")
            && log.contains("samples-0000.parquet fails its checksum"),
        "{log}"
    );
}

#[test]
fn a_full_disk_refuses_writes_as_retryable_and_serves_reads() {
    needs_root!();
    let data = scratch();
    let script = r#"mount -t tmpfs -o size=1m tmpfs "$0" && head -c 800k /dev/zero > "$0/ballast" && exec "$@""#;
    let command = cmd!(
        "unshare",
        "--mount",
        "sh",
        "-c",
        script,
        data.path(),
        pilotlight(),
        "collector",
        "--flush-size",
        "1"
    );
    let collector = Collector::with(command, data.path());
    let refusal = |n| {
        try_send(&collector.grpc, &numbered(n))
            .err()
            .map(|status| (n, status))
    };
    let (refused, status) = (1..1000).find_map(refusal).unwrap();
    assert!(
        refused > 1 && status.code() == Code::Unavailable,
        "{refused}: {status}"
    );
    assert_eq!(stored(&collector), Vec::from_iter(1..refused));

    let disk = format!(
        "/proc/{}/root{}",
        collector.process.pid(),
        data.path().display()
    );
    fs::remove_file(format!("{disk}/ballast")).unwrap();
    send(&collector, &numbered(refused));
    assert_eq!(stored(&collector), Vec::from_iter(1..=refused));
}

#[test]
fn twenty_thousand_short_workers_make_few_series_and_keep_their_total() {
    let data = scratch();
    let collector = start(data.path(), &["--max-series", "300"]);
    for request in 0..20 {
        let mut profile = empty();
        for worker in request * 1000..(request + 1) * 1000 {
            let (id, name) = (worker.to_string(), format!("worker-{worker}"));
            let process = [
                ("service_name", "pool"),
                ("host", "web1"),
                ("zone", "a"),
                ("process_pid", &id),
                ("process_name", &name),
            ];
            add(
                &mut profile,
                "main;work",
                [&process, &[("thread_name", &name), ("thread_id", &id)]],
                1,
            );
        }
        add(
            &mut profile,
            "main",
            [
                &[("service_name", "calm")],
                &[("thread_name", &format!("calm-{request}"))],
            ],
            1,
        );
        send(
            &collector,
            &profiler_proto::encode(&profile, (request + 1) << 64),
        );
    }
    let values = |selector, label| {
        let params = [
            THAT_DAY[0],
            THAT_DAY[1],
            ("selector", selector),
            ("limit", "100000"),
        ];
        let answer = json(&collector, &format!("labels/{label}/values"), &params);
        (
            answer["values"].as_array().unwrap().len(),
            answer["total"].as_u64().unwrap() / MILLISECOND,
        )
    };
    assert_eq!(values(r#"{zone="a"}"#, "thread_name"), (301, 20_000));
    assert_eq!(values(r#"{zone="a"}"#, "process_name"), (601, 20_000));
    assert_eq!(values(r#"{service_name="calm"}"#, "thread_name"), (20, 20));
    assert!(
        json(&collector, "top", &THAT_DAY)["notes"]
            .to_string()
            .contains("too many label sets")
    );
}

#[test]
fn a_query_past_a_limit_is_refused_and_others_go_on() {
    let data = scratch();
    let collector = start(data.path(), &["--query-memory", "32KiB"]);
    let mut profile = empty();
    for n in 0..1000 {
        add(&mut profile, &format!("main;f{n}"), [&[], &[]], 1);
    }
    send(&collector, &profiler_proto::encode(&profile, 1));
    let assert_refused = |collector: &Collector, route, step, cause| {
        let (status, reason) = get(
            collector,
            route,
            &[THAT_DAY[0], THAT_DAY[1], ("step", step)],
        );
        assert!(status == 422 && reason.contains(cause), "{status} {reason}");
    };
    assert_refused(&collector, "top", "", "needs over 32 KiB");
    assert_refused(&collector, "series", "1ms", "lengthen its step");
    assert_eq!(
        json(&collector, "series", &THAT_DAY)["series"][0]["total"],
        1000 * MILLISECOND
    );
    collector.process.stop();
    assert_refused(
        &start(data.path(), &["--query-timeout", "1ns"]),
        "top",
        "",
        "ran out of time",
    );
}

#[test]
fn data_past_its_age_is_deleted() {
    let data = scratch();
    let collector = start(
        data.path(),
        &["--flush-interval", "1ms", "--retention", "1ms"],
    );
    send(&collector, &numbered(1));
    wait_for_segments(data.path(), <[String]>::is_empty);
    assert!(wait_until(|| stored(&collector).is_empty().then_some(())).is_some());
}
