//! The other ways to the store's data: gRPC, the command line and DuckDB.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use pilotlight_tests::machine::{scratch, tool};
use pilotlight_tests::servers::Collector;
use pilotlight_tests::{Finished, Process, cmd, pilotlight, run};
use profiler_collector::api;
use serde_json::{Value, json};
use tonic::transport::Channel;
use tonic::{Code, Request, Status};
use tonic_reflection::pb::v1::ServerReflectionRequest;
use tonic_reflection::pb::v1::server_reflection_client::ServerReflectionClient;
use tonic_reflection::pb::v1::server_reflection_request::MessageRequest;

use crate::store_client::*;
use crate::store_queries::fill;

/// `new` spends more of its time in `parse` than `old` does, and has traded `gone` for `fresh`.
fn two_services(data: &Path) -> Collector {
    let collector = start(data, &[]);
    let mut profile = empty();
    for (service, path, value) in [
        ("old", "main;parse", 10),
        ("old", "main;gone", 90),
        ("new", "main;parse", 60),
        ("new", "main;fresh\u{1b}", 140),
    ] {
        add(
            &mut profile,
            path,
            [&[("service_name", service)], &[]],
            value,
        );
    }
    send(&collector, &profiler_proto::encode(&profile, 1));
    collector
}

fn pilotlight_with(collector: &Collector, words: &[&str]) -> Finished {
    let mut command = cmd!(pilotlight());
    command.args(words).args([
        "--url",
        &collector.ui,
        "--from",
        THAT_DAY[0].1,
        "--to",
        THAT_DAY[1].1,
    ]);
    Process::start(command).finish()
}

#[track_caller]
fn assert_has_row(output: &Finished, row: &str) {
    let mut rows = output
        .stdout
        .lines()
        .map(|line| Vec::from_iter(line.split_whitespace()).join(" "));
    assert!(
        rows.any(|found| found == row) && !output.stdout.contains('\u{1b}'),
        "no {row:?} in {output:#?}"
    );
}

async fn connect(collector: &Collector) -> Channel {
    Channel::from_shared(collector.grpc.clone())
        .unwrap()
        .connect()
        .await
        .unwrap()
}

fn call<T: prost::Message + Default + 'static>(
    collector: &Collector,
    method: &str,
    query: &api::Query,
) -> Result<T, Status> {
    block_on(async {
        let mut client = tonic::client::Grpc::new(connect(collector).await);
        client.ready().await.unwrap();
        let path = format!("/pilotlight.query.v1.QueryService/{method}")
            .parse()
            .unwrap();
        let answer = client.unary(
            Request::new(query.clone()),
            path,
            tonic_prost::ProstCodec::default(),
        );
        Ok(answer.await?.into_inner())
    })
}

#[test]
fn grpc_answers_as_http_does_and_lists_itself() {
    let data = scratch();
    let collector = two_services(data.path());
    let params = [
        THAT_DAY[0],
        THAT_DAY[1],
        ("by", "service_name"),
        ("function", "parse"),
        ("format", "folded"),
    ];
    let query: api::Query = serde_json::from_value(json!(BTreeMap::from(params))).unwrap();
    macro_rules! assert_same {
        ($($method:literal $route:literal $answer:ident,)*) => {$(
            let answer: api::$answer = call(&collector, $method, &query).unwrap();
            assert_eq!(json!(answer), json(&collector, $route, &params));
        )*};
    }
    assert_same! {
        "Measures" "measures" MeasuresAnswer,
        "LabelNames" "labels" LabelNamesAnswer,
        "LabelValues" "labels/service_name/values" LabelValuesAnswer,
        "Series" "series" SeriesAnswer,
        "Top" "top" TopAnswer,
        "Calls" "calls" CallsAnswer,
        "Source" "source" SourceAnswer,
        "Diff" "diff" DiffAnswer,
        "Regressions" "regressions" RegressionsAnswer,
        "Search" "search" SearchAnswer,
    }
    let profile: api::ProfileAnswer = call(&collector, "Profile", &query).unwrap();
    assert_eq!(
        profile.data,
        get(&collector, "profile", &params).1.as_bytes()
    );
    let refusal = call::<api::CallsAnswer>(&collector, "Calls", &api::Query::default());
    assert_eq!(refusal.unwrap_err().code(), Code::InvalidArgument);

    let services = block_on(async {
        let message_request = Some(MessageRequest::ListServices(String::new()));
        let request = tonic::codegen::tokio_stream::once(ServerReflectionRequest {
            message_request,
            host: String::new(),
        });
        let mut client = ServerReflectionClient::new(connect(&collector).await);
        client
            .server_reflection_info(request)
            .await?
            .into_inner()
            .message()
            .await
    });
    assert!(
        format!("{services:?}").contains("pilotlight.query.v1.QueryService"),
        "{services:?}"
    );
}

#[test]
fn the_query_command_asks_each_question() {
    let data = scratch();
    let collector = two_services(data.path());
    for (words, row) in [
        ("--measures", "cpu nanoseconds cpu-clock"),
        ("--labels", "service_name"),
        ("--values service.name", "66.7% 200.0ms new"),
        (
            "--series --step 1h --group-by service_name",
            "2023-11-14T22:00:00.000Z 100.0ms old",
        ),
        ("--top --lines", "23.3% 70.0ms 23.3% 70.0ms parse (a.c:7)"),
        ("--calls parse", "100.0% 70.0ms main"),
        ("--search pars", "30.0% 60.0ms new"),
        (
            r#"{service_name="new"} --base {service_name="old"}"#,
            "10.0% 30.0% +20.0 10.0% 30.0% +20.0 parse",
        ),
        ("--labels --json", r#"{"names":["service_name"]}"#),
    ] {
        let words = Vec::from_iter(["query"].into_iter().chain(words.split(' ')));
        assert_has_row(&pilotlight_with(&collector, &words).succeeded(), row);
    }
    pilotlight_with(&collector, &["query", "--labels", "--top"])
        .assert_refused(&["cannot be used with"]);
}

#[test]
fn a_saved_file_answers_as_its_collector_does() {
    let data = scratch();
    let collector = two_services(data.path());
    let file = data.path().join("saved.pb.gz").display().to_string();
    pilotlight_with(&collector, &["query", "-o", &file]).succeeded();
    for question in [
        "",
        "--lines --limit 1",
        "--measures",
        "--values service_name",
        "--top --sort total --focus parse",
        "--calls parse --in a.c",
        "--search pars",
        "{service_name='new'} -o -",
    ] {
        let words = Vec::from_iter(question.split_whitespace());
        let theirs = pilotlight_with(&collector, &[&["query"], &words[..]].concat());
        let mut ours = cmd!(pilotlight(), "query", file);
        ours.args(words);
        assert_eq!(run(ours), theirs.succeeded().stdout, "{question}");
    }
    let series = ["query", "--series", "--search", "pars", "--step", "1d"];
    let series = pilotlight_with(&collector, &series).succeeded();
    assert_has_row(&series, "2023-11-14T00:00:00.000Z 70.0ms");
    let missed = pilotlight_with(&collector, &["query", "--calls", "pars"]).succeeded();
    assert!(
        missed.stderr.contains("Did you mean: parse?"),
        "{missed:#?}"
    );
    pilotlight_with(&collector, &["query", "absent.pb.gz"])
        .assert_refused(&["cannot read absent.pb.gz"]);
}

#[test]
fn diff_compares_selections_and_files_and_fails_past_its_threshold() {
    let data = scratch();
    let collector = two_services(data.path());
    let [old, new] = [r#"{service_name="old"}"#, r#"{service_name="new"}"#];
    let files =
        ["old.folded", "new.pb.gz"].map(|name| data.path().join(name).display().to_string());
    fs::write(&files[0], "main;parse 1\r\nmain;gone 9\r\n").unwrap();
    pilotlight_with(&collector, &["query", new, "-o", &files[1]]).succeeded();
    for [base, new] in [[old, new], [&files[0], &files[1]], [&files[0], new]] {
        let diff =
            |points| pilotlight_with(&collector, &["diff", base, new, "--fail-above", points]);
        let output = diff("70").succeeded();
        assert_has_row(&output, "10.0% 30.0% +20.0 10.0% 30.0% +20.0 parse");
        assert_has_row(&output, "90.0% 0.0% -90.0 90.0% 0.0% -90.0 gone [vanished]");
        assert_has_row(
            &output,
            "0.0% 70.0% +70.0 0.0% 70.0% +70.0 fresh [appeared]",
        );
        assert_eq!(diff("69.9").status.code(), Some(3));
    }
    pilotlight_with(
        &collector,
        &["diff", old, "--base-to", "2023-11-14T01:00:00Z"],
    )
    .assert_refused(&["has no samples"]);
}

#[test]
fn duckdb_reads_the_segments_and_gets_the_same_totals() {
    let data = scratch();
    let collector = start(data.path(), &["--flush-size", "1"]);
    fill(&collector, 3);
    wait_for_segments(data.path(), |names| {
        names == ["0000000001-0000000016", "0000000017-0000000032"]
    });
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("peers/duckdb_totals.py");
    let theirs: Value =
        serde_json::from_str(&run(cmd!(tool("python3"), script, "totals", data.path()))).unwrap();
    let ours = |route, list, key, field| {
        let rows = json(&collector, route, &THAT_DAY)[list].take();
        let rows = rows
            .as_array()
            .unwrap()
            .iter()
            .filter(|row| row[field] != 0);
        let totals = BTreeMap::from_iter(rows.map(|row| (row[key].as_str().unwrap(), &row[field])));
        assert!(totals.len() >= 3);
        json!(totals)
    };
    assert_eq!(
        theirs["services"],
        ours("labels/service_name/values", "values", "value", "total")
    );
    assert_eq!(theirs["leaves"], ours("top", "rows", "name", "self"));
}
