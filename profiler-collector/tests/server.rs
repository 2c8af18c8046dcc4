//! A real collector on loopback, driven over gRPC and HTTP.

use std::path::Path;

use profiler_collector::{Collector, Config};
use profiler_model::{Ending, Language, Location, Measure, Profile, label};
use profiler_proto::{ExportRequest, MAX_RECEIVE_BYTES, ProfilesServiceClient};
use serde_json::{Value, json};
use tokio::runtime::Runtime;
use tonic::codec::CompressionEncoding;
use tonic::{Code, Status};

const ANY_PORT: &str = "127.0.0.1:0";
/// 2023-11-14T22:13:20Z.
const START_MS: u64 = 1_700_000_000_000;
const THAT_DAY: &str = "from=2023-11-14T00:00:00Z&to=2023-11-15T00:00:00Z";

/// Dropping it stops the collector without a goodbye.
struct Running {
    runtime: Runtime,
    grpc: String,
    http: String,
}

impl Running {
    fn start(folder: &Path) -> Self {
        let collector = Collector::bind(&Config::new(folder, ANY_PORT, ANY_PORT)).unwrap();
        let (grpc, http) = (
            collector.grpc_addr().to_string(),
            collector.http_addr().to_string(),
        );
        let runtime = Runtime::new().unwrap();
        runtime.spawn(collector.serve(std::future::pending()));
        Self {
            runtime,
            grpc,
            http,
        }
    }

    fn send(&self, request: ExportRequest) -> Result<(), Status> {
        self.runtime.block_on(async {
            let client = ProfilesServiceClient::connect(format!("http://{}", self.grpc))
                .await
                .unwrap();
            client
                .send_compressed(CompressionEncoding::Gzip)
                .export(request)
                .await
                .map(drop)
        })
    }

    fn get(&self, path: &str) -> ureq::http::Response<String> {
        let agent = ureq::Agent::from(
            ureq::Agent::config_builder()
                .http_status_as_error(false)
                .proxy(None)
                .build(),
        );
        let response = agent
            .get(format!("http://{}{path}", self.http))
            .call()
            .unwrap();
        response.map(|mut body| body.read_to_string().unwrap())
    }

    fn folded(&self, params: &str) -> String {
        self.get(&format!(
            "/api/v1/profile?format=folded&{THAT_DAY}&{params}"
        ))
        .into_body()
    }

    fn json(&self, path: &str) -> Value {
        serde_json::from_str(self.get(path).body()).unwrap()
    }
}

/// One sample of `value` in `service;main`, on the host of the same name, with one sample lost.
fn request(id: u128, measure: Measure, service: &str, value: u64) -> ExportRequest {
    let mut profile = Profile::new(measure);
    let tables = &mut profile.tables;
    let frames = [("dispatch", true), ("main", false)].map(|(name, runtime_internal)| {
        let function = tables.add_function(name, "a.php", 1);
        tables.add_location(Location {
            runtime_internal,
            ..Location::named(function, 7, Language::Php)
        })
    });
    let stack = tables.add_stack(frames.to_vec(), Ending::Complete);
    let process = tables.add_labels(
        [label::SERVICE_NAME, label::PROCESS_NAME, label::HOST].map(|name| (name, service)),
    );
    let labels = tables.add_labels([(label::THREAD_NAME, "worker")]);
    profile.add_sample(stack, process, labels, Some(START_MS * 1_000_000), value);
    profile.add_lost("ring buffer full", 1);
    profiler_proto::encode(&profile, id)
}

fn cpu(id: u128, service: &str, samples: u64) -> ExportRequest {
    request(id, Measure::cpu_clock(1000), service, samples)
}

#[test]
fn what_is_acknowledged_is_there_once_after_a_restart_and_a_retry() {
    let folder = tempfile::tempdir().unwrap();
    Running::start(folder.path())
        .send(cpu(1, "api", 3))
        .unwrap();
    let collector = Running::start(folder.path());
    assert_eq!(collector.folded(""), "api;main 3\n");
    collector.send(cpu(1, "api", 3)).unwrap();
    collector.send(cpu(2, "api", 4)).unwrap();
    assert_eq!(collector.folded(""), "api;main 7\n");
}

#[test]
fn queries_select_by_label_mode_event_and_time() {
    let folder = tempfile::tempdir().unwrap();
    let collector = Running::start(folder.path());
    collector.send(cpu(1, "api", 3)).unwrap();
    collector.send(cpu(2, "db", 5)).unwrap();
    collector
        .send(request(3, Measure::wall_clock(1000), "api", 9000))
        .unwrap();
    collector
        .send(request(4, Measure::counter("page-faults", 1), "api", 11))
        .unwrap();
    for (params, expected) in [
        ("", "api;main 3\ndb;main 5\n"),
        (
            "selector=host=~%22d.*%22,thread_name=%22worker%22",
            "db;main 5\n",
        ),
        ("selector=host=%22none%22", ""),
        ("mode=wall", "api;main 9\n"),
        ("mode=wall&lines=true", "api;main (a.php:7) 9\n"),
        ("mode=wall&runtime_frames=true", "api;main;dispatch 9\n"),
        ("event=page-faults", "api;main 11\n"),
    ] {
        assert_eq!(collector.folded(params), expected, "{params}");
    }
    assert_eq!(collector.json("/api/v1/profile")["total"], 0);
    assert_eq!(
        collector.json(&format!(
            "/api/v1/profile?from={START_MS}&to={}",
            START_MS + 1
        ))["quality"]["lost"],
        2
    );
    assert_eq!(
        collector.json(&format!("/api/v1/labels/service_name/values?{THAT_DAY}")),
        json!({ "values": [{ "value": "db", "total": 5000 }, { "value": "api", "total": 3000 }], "total": 8000, "notes": [],
            "measure": { "mode": "cpu", "event": "cpu-clock", "unit": "nanoseconds", "kind": "sum", "quantity": "cpu" } })
    );
}

#[test]
fn a_refused_request_stores_nothing_and_others_go_on() {
    let folder = tempfile::tempdir().unwrap();
    let collector = Running::start(folder.path());
    let [mut dangling, mut doubled, mut huge] = [(); 3].map(|()| cpu(1, "api", 3));
    dangling
        .dictionary
        .as_mut()
        .unwrap()
        .location_table
        .truncate(1);
    doubled.resource_profiles.extend_from_within(..);
    huge.resource_profiles[0].schema_url = " ".repeat(MAX_RECEIVE_BYTES);
    for (request, code, cause) in [
        (dangling, Code::InvalidArgument, "location index"),
        (doubled, Code::InvalidArgument, "profile_id"),
        (huge, Code::ResourceExhausted, "size limit"),
    ] {
        let status = collector.send(request).unwrap_err();
        assert!(
            status.code() == code && status.message().contains(cause),
            "{status}"
        );
    }
    collector.send(cpu(1, "api", 4)).unwrap();
    assert_eq!(collector.folded(""), "api;main 4\n");
}

#[test]
fn a_write_that_fails_is_retryable() {
    let folder = tempfile::tempdir().unwrap();
    let collector = Running::start(folder.path());
    std::fs::remove_dir_all(folder.path().join("log")).unwrap();
    assert_eq!(
        collector.send(cpu(1, "api", 3)).unwrap_err().code(),
        Code::Unavailable
    );
}

#[test]
fn a_bad_query_is_told_why() {
    let folder = tempfile::tempdir().unwrap();
    let collector = Running::start(folder.path());
    for (params, cause) in [
        ("selector=host=web", "a value in quotes"),
        ("from=yesterday", "is not a time"),
        ("from=now&to=now-1h", "range is empty"),
        ("mode=heap", "`tasks` or `memory`"),
        ("format=png", "folded"),
        ("selecter=x", "selecter"),
    ] {
        let response = collector.get(&format!("/api/v1/profile?{params}"));
        assert!(
            response.status() == 400 && response.body().contains(cause),
            "{response:?}"
        );
    }
}

#[test]
fn the_page_and_all_that_it_names_are_served_under_a_strict_policy() {
    let folder = tempfile::tempdir().unwrap();
    let collector = Running::start(folder.path());
    let page = collector.get("/").into_body();
    let links: Vec<_> = ["href=\"", "src=\""]
        .iter()
        .flat_map(|name| page.split(name).skip(1))
        .collect();
    assert!(!links.is_empty());
    for link in links
        .iter()
        .filter_map(|rest| rest.split('"').next())
        .chain(["", "viewer.js"])
    {
        let response = collector.get(&format!("/{link}"));
        let policy = response.headers()["content-security-policy"]
            .to_str()
            .unwrap();
        assert!(
            response.status() == 200
                && policy.starts_with("default-src 'none'")
                && !policy.contains("unsafe"),
            "{link}"
        );
    }
}

#[test]
fn a_port_or_a_folder_in_use_is_refused_with_advice() {
    let folder = tempfile::tempdir().unwrap();
    let first = Running::start(folder.path());
    for (grpc, http, advice) in [
        (&*first.grpc, ANY_PORT, "choose another with --grpc"),
        (ANY_PORT, &*first.http, "choose another with --http"),
        (ANY_PORT, "4040", "HOST:PORT with --http"),
        (ANY_PORT, ANY_PORT, "another collector is using it"),
    ] {
        let error = Collector::bind(&Config::new(folder.path(), grpc, http))
            .err()
            .unwrap()
            .to_string();
        assert!(error.contains(advice), "{error}");
    }
}

#[tokio::test]
async fn shutdown_frees_the_folder() {
    let folder = tempfile::tempdir().unwrap();
    let config = Config::new(folder.path(), ANY_PORT, ANY_PORT);
    Collector::bind(&config)
        .unwrap()
        .serve(async {})
        .await
        .unwrap();
    assert!(Collector::bind(&config).is_ok());
}
