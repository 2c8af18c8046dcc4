//! A collector as the store's tests talk to it: batches in over gRPC, answers out over HTTP.

use std::path::Path;

use pilotlight_tests::servers::Collector;
use pilotlight_tests::{cmd, pilotlight, wait_until};
use profiler_model::{Ending, Language, Location, Measure, Profile};
use profiler_proto::{ExportRequest, ProfilesServiceClient};
use serde_json::Value;
use tonic::Status;

/// 2023-11-14T22:00:00Z, in Unix milliseconds.
pub const START_MS: u64 = 1_699_999_200_000;
pub const MILLISECOND: u64 = 1_000_000;
/// A range that holds all that the tests send.
pub const THAT_DAY: [(&str, &str); 2] = [
    ("from", "2023-11-14T00:00:00Z"),
    ("to", "2023-11-15T00:00:00Z"),
];

#[track_caller]
pub fn start(data: &Path, options: &[&str]) -> Collector {
    let mut command = cmd!(pilotlight(), "collector");
    command.args(options);
    Collector::with(command, data)
}

pub fn block_on<T>(work: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build();
    runtime.unwrap().block_on(work)
}

/// One attempt.
pub fn try_send(grpc: &str, request: &ExportRequest) -> Result<(), Status> {
    block_on(async {
        let client = ProfilesServiceClient::connect(grpc.to_owned()).await;
        let mut client = client.map_err(|error| Status::unavailable(error.to_string()))?;
        client.export(request.clone()).await.map(drop)
    })
}

/// Retries as an agent would.
#[track_caller]
pub fn send(collector: &Collector, request: &ExportRequest) {
    let settled = |sent: &Result<(), Status>| !matches!(sent, Err(status) if status.code() == tonic::Code::Unavailable);
    let sent = wait_until(|| Some(try_send(&collector.grpc, request)).filter(settled));
    sent.unwrap_or_else(|| panic!("{}", collector.process.stderr()))
        .unwrap();
}

/// The status and the body of a route under `/api/v1/`.
pub fn get(collector: &Collector, route: &str, params: &[(&str, &str)]) -> (u16, String) {
    let config = ureq::Agent::config_builder()
        .http_status_as_error(false)
        .proxy(None);
    let request = ureq::Agent::from(config.build()).get(format!("{}/api/v1/{route}", collector.ui));
    let mut response = request.query_pairs(params.iter().copied()).call().unwrap();
    (
        response.status().as_u16(),
        response.body_mut().read_to_string().unwrap(),
    )
}

#[track_caller]
pub fn json(collector: &Collector, route: &str, params: &[(&str, &str)]) -> Value {
    let (status, body) = get(collector, route, params);
    assert_eq!(status, 200, "{route} {params:?}: {body}");
    serde_json::from_str(&body).unwrap()
}

/// Adds `value` samples of a millisecond each. `path` is `root;leaf`.
pub fn add(profile: &mut Profile, path: &str, labels: [&[(&str, &str)]; 2], value: u64) {
    let tables = &mut profile.tables;
    let locations = Vec::from_iter(path.rsplit(';').map(|name| {
        let function = tables.add_function(name, "a.c", 1);
        tables.add_location(Location::named(function, 7, Language::Native))
    }));
    let stack = tables.add_stack(locations, Ending::Complete);
    let [process, thread] = labels.map(|labels| tables.add_labels(labels.iter().copied()));
    profile.add_sample(stack, process, thread, Some(START_MS * MILLISECOND), value);
}

pub fn empty() -> Profile {
    Profile::new(Measure::cpu_clock(MILLISECOND))
}

/// Request `n` has `n` samples of the function `fN`.
pub fn numbered(n: u64) -> ExportRequest {
    let mut profile = empty();
    add(
        &mut profile,
        &format!("f{n}"),
        [&[("service_name", "api")], &[]],
        n,
    );
    profiler_proto::encode(&profile, u128::from(n) << 64)
}

/// The numbers of the [`numbered`] requests that are stored, each of which must count exactly once.
#[track_caller]
pub fn stored(collector: &Collector) -> Vec<u64> {
    let (status, folded) = get(
        collector,
        "profile",
        &[THAT_DAY[0], THAT_DAY[1], ("format", "folded")],
    );
    assert_eq!(status, 200, "{folded}");
    let mut numbers = Vec::from_iter(folded.lines().map(|line| {
        let (name, count) = line.split_once(' ').unwrap();
        assert_eq!(
            name,
            format!("f{count}"),
            "a request counts more or less than once"
        );
        count.parse::<u64>().unwrap()
    }));
    numbers.sort_unstable();
    numbers
}

/// The sorted names in a folder of the store.
pub fn listing(data: &Path, folder: &str) -> Vec<String> {
    let entries = std::fs::read_dir(data.join(folder)).unwrap();
    let mut names =
        Vec::from_iter(entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()));
    names.sort();
    names
}

/// Waits until the log has no record, and the segments' names pass `done`.
#[track_caller]
pub fn wait_for_segments(data: &Path, done: impl Fn(&[String]) -> bool) {
    const HEADER_BYTES: u64 = 16;
    let is_empty = |name: &String| {
        data.join("log")
            .join(name)
            .metadata()
            .is_ok_and(|file| file.len() == HEADER_BYTES)
    };
    let ready = || listing(data, "log").iter().all(is_empty) && done(&listing(data, "segments"));
    assert!(
        wait_until(|| ready().then_some(())).is_some(),
        "{:?}",
        listing(data, "segments")
    );
}
