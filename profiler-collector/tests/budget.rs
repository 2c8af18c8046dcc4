//! Requests that are small on the wire and large in memory, each against the bytes that the
//! collector really allocates. The count is the whole process's, so there is one test.

use std::io::Write;

use profiler_collector::fuzzing::{Counting, Subject};
use profiler_model::format::{Format, Options};
use profiler_model::{
    Ending, Kind, LabelsId, Language, Line, Location, LocationId, Measure, Profile, Window,
};
use prost::Message;
use prost::encoding::bytes::encode as field;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

const OTLP: (&str, &str) = ("content-type", "application/x-protobuf");
const PUSH: &str = "/push.v1.PusherService/Push";

fn location(profile: &mut Profile, name: &str, file: &str) -> LocationId {
    let function = profile.tables.add_function(name, file, 1);
    profile
        .tables
        .add_location(Location::named(function, 2, Language::Native))
}

fn sample(profile: &mut Profile, locations: Vec<LocationId>, labels: &[(&str, &str)]) {
    let stack = profile.tables.add_stack(locations, Ending::Complete);
    let process = profile.tables.add_labels(labels.iter().copied());
    profile.add_sample(stack, process, LabelsId::EMPTY, None, 1);
}

/// Adds the `n`th of its samples.
type Shape = fn(&mut Profile, usize);

/// Each with the samples of one request, and how many requests there are.
const SHAPES: &[(&str, usize, usize, Shape)] = &[
    ("a long name in a deep stack", 1, 1, |profile, _| {
        let frame = location(profile, &"n".repeat(65_536), "");
        sample(profile, vec![frame; 16_384], &[]);
    }),
    ("inlined frames in many stacks", 500, 1, |profile, n| {
        let function = profile.tables.add_function("f", "", 0);
        let lines = vec![Line { function, line: 1 }; 4000];
        let inlined = profile.tables.add_location(Location {
            lines,
            ..Location::default()
        });
        let root = location(profile, &format!("r{n}"), "");
        sample(profile, vec![inlined, root], &[]);
    }),
    ("one long file for many functions", 600, 1, |profile, n| {
        let frame = location(profile, &format!("f{n}"), &"\u{1}".repeat(60_000));
        sample(profile, vec![frame], &[]);
    }),
    ("ever new functions", 3000, 8, |profile, n| {
        let frames = [format!("f{n}"), "main".into()].map(|name| location(profile, &name, "a.py"));
        sample(profile, frames.into(), &[]);
    }),
    ("few functions in ever new orders", 2000, 6, |profile, n| {
        let bit = |depth: usize| format!("f{}", (n >> (depth % 16)) & 1);
        let frames = (0..32)
            .map(|depth| location(profile, &bit(31 - depth), ""))
            .collect();
        sample(profile, frames, &[]);
    }),
    ("ever new labels", 1000, 6, |profile, n| {
        let (frame, name) = (location(profile, "f", ""), format!("{n:0100}"));
        let labels = ["service_name", "host", "process_name", "thread_name"].map(|it| (it, &*name));
        sample(profile, vec![frame], &labels);
    }),
    (
        "a long name for the process of many stacks",
        2000,
        1,
        |profile, n| {
            let frame = location(profile, &format!("f{n}"), "");
            sample(profile, vec![frame], &[("process_name", &"p".repeat(8000))]);
        },
    ),
    ("ever new links", 3000, 4, |profile, n| {
        let frame = location(profile, "f", "");
        sample(profile, vec![frame], &[]);
        let ids = [
            ("trace_id", format!("1{n:031x}")),
            ("span_id", format!("1{n:015x}")),
        ];
        profile.samples.last_mut().unwrap().labels = profile.tables.add_labels(ids);
    }),
    ("snapshots of ever new processes", 600, 4, |profile, n| {
        let frame = location(profile, "f", "");
        sample(profile, vec![frame], &[("process_pid", &n.to_string())]);
        profile.set_kind(Kind::Level);
    }),
    ("ever new notes and losses", 50, 20, |profile, n| {
        let frame = location(profile, "f", "");
        sample(profile, vec![frame], &[]);
        profile.add_note(&format!("{n:02000}"));
        profile.add_lost(&format!("{n:02000}"), 1);
    }),
];

fn profile(shape: Shape, samples: std::ops::Range<usize>) -> Profile {
    let mut profile = Profile::new(Measure::cpu_clock(1));
    profile.window = Window {
        start: 1 << 60,
        end: (1 << 60) + 1,
    };
    samples.for_each(|n| shape(&mut profile, n));
    profile
}

fn wrapped(tags: &[u32], content: Vec<u8>) -> Vec<u8> {
    tags.iter().rev().fold(content, |inner, &tag| {
        let mut outer = Vec::new();
        field(tag, &inner, &mut outer);
        outer
    })
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// With `turn` 0 every second shape is flushed, and with 1 the others are.
fn stored_shapes_are_answered(turn: usize) {
    for (number, &(name, samples, requests, shape)) in SHAPES.iter().enumerate() {
        println!("{name}");
        let flushes = (number + turn).is_multiple_of(2);
        let folder = tempfile::tempdir().unwrap();
        let subject = Subject::open(folder.path(), flushes).unwrap();
        for n in 0..requests {
            let profile = profile(shape, n * samples..(n + 1) * samples);
            let body = profiler_proto::encode(&profile, (n as u128 + 1) << 64).encode_to_vec();
            assert_eq!(
                subject.call("POST", "/api/v1/import", &[OTLP], body).status,
                204,
                "{name}"
            );
        }
        drop(subject);
        // Without `flushes`, what was too much for one log is in segments all the same.
        let has_segments = folder.path().join("segments").read_dir().unwrap().count() > 0;
        let subject = Subject::open(folder.path(), flushes || has_segments).unwrap();
        let statuses = subject.ask_everything();
        assert!(
            statuses.iter().all(|it| [200, 422].contains(&it.1)),
            "{name}: {statuses:?}"
        );
        for route in ["top?", "profile?format=flamegraph"] {
            let reply = subject.get(&format!("/api/v1/{route}&from=0&to=18000000000000"));
            let answer: serde_json::Value = serde_json::from_slice(&reply.body).expect(name);
            assert_eq!(answer["total"], samples * requests, "{name}: {route}");
        }
    }
}

fn pushed_shapes_are_taken_or_too_large() {
    for &(name, samples, _, shape) in SHAPES {
        let folder = tempfile::tempdir().unwrap();
        let subject = Subject::open(folder.path(), false).unwrap();
        let mut file = Vec::new();
        Format::Pprof
            .write(&profile(shape, 0..samples), Options::default(), &mut file)
            .unwrap();
        let body = wrapped(&[1, 2, 1], file).repeat(20);
        let status = subject
            .call("POST", PUSH, &[("content-type", "application/proto")], body)
            .status;
        assert!([200, 413].contains(&status), "{name}: {status}");
    }
}

fn bombs_are_too_large() {
    let folder = tempfile::tempdir().unwrap();
    let subject = Subject::open(folder.path(), false).unwrap();
    let empty = |tag| wrapped(&[tag], Vec::new()).repeat(1_000_000);
    let (proto, json) = (
        ("content-type", "application/proto"),
        ("content-type", "application/json"),
    );
    let series = format!(r#"{{"series":[{}[]]}}"#, "[],".repeat(1_000_000));
    let resources = format!(
        r#"{{"resourceProfiles":[{}{{}}]}}"#,
        "{},".repeat(1_000_000)
    );
    let names = String::from_iter((0..300_000).map(|n| format!("{n:x};f 1\n")));
    for (uri, kind, body) in [
        ("/api/v1/import", OTLP, vec![0; 40 << 20]),
        ("/api/v1/import", OTLP, empty(1)),
        ("/api/v1/import", OTLP, wrapped(&[1, 2], empty(2))),
        ("/api/v1/import", OTLP, wrapped(&[1, 2, 2], empty(2))),
        (
            "/api/v1/import",
            OTLP,
            wrapped(&[1, 2, 2, 2, 4], vec![1; 8 << 20]),
        ),
        (
            "/api/v1/import",
            OTLP,
            wrapped(&[2, 7, 1], vec![1; 12 << 20]),
        ),
        ("/api/v1/import", OTLP, wrapped(&[2], empty(2))),
        (PUSH, proto, empty(1)),
        (PUSH, proto, wrapped(&[1], empty(1))),
        (PUSH, proto, wrapped(&[1, 2, 1], gzip(&empty(2)))),
        (PUSH, json, series.into_bytes()),
        ("/api/v1/import", json, resources.into_bytes()),
        ("/ingest?name=a", proto, names.into_bytes()),
        ("/ingest?name=a&format=lines", proto, b"a\n".repeat(4 << 20)),
        (
            "/ingest?name=a&format=speedscope",
            json,
            vec![b' '; 16 << 20],
        ),
    ] {
        let headers = [kind, ("content-encoding", "gzip")];
        let packed = gzip(&body);
        assert_eq!(
            subject.call("POST", uri, &headers, packed.clone()).status,
            413,
            "{uri} {:?}",
            &body[..8]
        );
        if kind == OTLP {
            let frame = [&[1][..], &(packed.len() as u32).to_be_bytes(), &packed].concat();
            let headers = [
                ("content-type", "application/grpc"),
                ("grpc-encoding", "gzip"),
            ];
            let reply = subject.call("POST", profiler_proto::GRPC_METHOD, &headers, frame);
            assert_eq!(reply.status, tonic::Code::ResourceExhausted as u16);
        }
    }
}

#[test]
fn no_request_takes_more_than_its_share() {
    stored_shapes_are_answered(0);
    if pilotlight_tests::machine::full_matrix() {
        stored_shapes_are_answered(1);
    }
    pushed_shapes_are_taken_or_too_large();
    bombs_are_too_large();
}
