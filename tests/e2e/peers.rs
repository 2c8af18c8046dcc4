//! The tools that people already run: the OpenTelemetry Collector, Pyroscope's clients, and Go's compiler.

use std::fs;

use pilotlight_tests::machine::{conda, free_port, scratch, tool};
use pilotlight_tests::servers::{Collector, agent, curl};
use pilotlight_tests::workload::{program, source};
use pilotlight_tests::{Process, Stacks, cmd, needs_root, pilotlight, run, wait_until};
use serde_json::{Value, json};

use crate::grafana::CPU;
use crate::store_client::start;

#[test]
fn profiles_pass_through_an_opentelemetry_collector() {
    needs_root!();
    let folder = scratch();
    let token = folder.path().join("token");
    fs::write(&token, "secret").unwrap();
    let options = ["--write-token-file", token.to_str().unwrap()];
    let [by_grpc, by_http, by_json] =
        ["grpc", "http", "json"].map(|name| start(&folder.path().join(name), &options));
    let [grpc, http] = [(); 2].map(|()| format!("127.0.0.1:{}", free_port()));
    let headers = json!({ "authorization": "Bearer secret" });
    let config = json!({
        "receivers": { "otlp": { "protocols": { "grpc": { "endpoint": grpc }, "http": { "endpoint": http } } } },
        "exporters": {
            "otlp_grpc": { "endpoint": by_grpc.grpc, "tls": { "insecure": true }, "headers": headers },
            "otlp_http": { "endpoint": by_http.ui, "headers": headers },
            "otlp_http/json": { "endpoint": by_json.ui, "headers": headers, "encoding": "json" },
        },
        "service": { "pipelines": { "profiles": { "receivers": ["otlp"], "exporters": ["otlp_grpc", "otlp_http", "otlp_http/json"] } } },
    });
    let path = folder.path().join("config.yaml");
    fs::write(&path, config.to_string()).unwrap();
    let gate = "--feature-gates=service.profilesSupport";
    let mut otelcol = cmd!(tool("otelcol"), gate, "--config", path);
    otelcol.env("NO_PROXY", "*");
    let otelcol = Process::start(otelcol);
    otelcol.wait_for_message("Everything is ready");

    for (address, protocol) in [(&grpc, "grpc"), (&http, "http/protobuf")] {
        let mut workload = Process::gated(cmd!(program("basic.c"), "300"));
        let label = format!("by={protocol}");
        let agent = agent(
            address,
            &[
                "--pid",
                &workload.pid(),
                "--protocol",
                protocol,
                "--label",
                &label,
            ],
        );
        workload.release();
        workload.finish().succeeded();
        let log = agent.stop().stderr;
        for collector in [&by_grpc, &by_http, &by_json] {
            let arrived = wait_until(|| {
                let stacks =
                    collector.query(&format!(r#"{{by="{protocol}",service_name="basic"}}"#));
                log.contains(&format!(" {} samples were sent", stacks.total()))
                    .then_some(stacks)
            });
            arrived
                .unwrap_or_else(|| panic!("{log}{}", otelcol.stderr()))
                .assert_path("main;outer;inner");
        }
    }
}

#[test]
fn custom_headers_go_with_every_request() {
    needs_root!();
    let folder = scratch();
    let token = folder.path().join("token");
    fs::write(&token, "a=b").unwrap();
    let collector = start(
        &folder.path().join("data"),
        &["--write-token-file", token.to_str().unwrap()],
    );
    let workload = Process::start(cmd!(program("basic.c"), "600000"));
    for (address, protocol) in [(&collector.grpc, "grpc"), (&collector.ui, "http/protobuf")] {
        let options = [
            "--pid",
            &workload.pid(),
            "--protocol",
            protocol,
            "--interval",
            "100ms",
        ];
        let agent = agent(
            address,
            &[&options[..], &["--header", "Authorization=Bearer a=b"]].concat(),
        );
        collector.wait_for("inner", collector.query("{}").total() + 50);
        assert!(!agent.stop().stderr.contains("cannot send"));
    }
}

#[test]
fn pyroscopes_python_sdk_pushes() {
    let data = scratch();
    let collector = Collector::start(data.path());
    let mut script = cmd!(tool("python3"), source("pushing.py"), collector.ui);
    script.env("NO_PROXY", "*");
    let _script = Process::start(script);
    let selector = r#"{service_name="shop",region="eu",step="checkout"}"#;
    let pushed =
        wait_until(|| Some(collector.query(selector)).filter(|it| it.with("inner").total() >= 20));
    pushed.unwrap().assert_path("outer;inner");
}

#[test]
fn pyroscopes_go_client_gets_what_grafana_asks_for() {
    let folder = scratch();
    let collector = Collector::start(&folder.path().join("data"));
    let file = folder.path().join("in.folded");
    for (labels, folded) in [
        (["service_name=a", "zone=x"], "main;f 3\nmain 1\n"),
        (["service_name=a", "zone=y"], "main;g 2\n"),
        (["service_name=b", "zone=x"], "other 5\n"),
    ] {
        fs::write(&file, folded).unwrap();
        let mut import = cmd!(
            pilotlight(),
            "import",
            "--url",
            collector.ui,
            file,
            "--time",
            "2023-11-14T22:00:05Z"
        );
        import.args(labels.iter().flat_map(|label| ["--label", label]));
        run(import);
    }
    let start = crate::store_client::START_MS;
    let ask = |method: &str, mut request: Value| -> Value {
        (request["start"], request["end"]) = (start.into(), (start + 60_000).to_string().into());
        let [protobuf, json] = ["proto", "json"].map(|encoding| {
            let answer = run(cmd!(
                tool("querier"),
                collector.ui,
                encoding,
                method,
                request.to_string()
            ));
            serde_json::from_str::<Value>(&answer).unwrap()
        });
        assert_eq!(protobuf, json);
        protobuf
    };
    let types = ask("ProfileTypes", json!({}));
    // Folded text has no period, so it is no time. The type of CPU time still finds it.
    let expected = json!({ "ID": "process_cpu:samples:count:cpu:nanoseconds", "name": "process_cpu", "sampleType": "samples", "sampleUnit": "count", "periodType": "cpu", "periodUnit": "nanoseconds" });
    assert_eq!(types["profileTypes"], json!([expected]));
    assert_eq!(
        ask("LabelNames", json!({}))["names"],
        json!(["service_name", "zone"])
    );
    let matcher = format!(r#"{{__profile_type__="{CPU}",service_name="b"}}"#);
    assert_eq!(
        ask(
            "LabelValues",
            json!({ "name": "zone", "matchers": [matcher] })
        )["names"],
        json!(["x"])
    );

    let request = json!({ "profileTypeID": CPU, "labelSelector": "{}", "groupBy": ["service_name", "zone"], "step": 10, "limit": 2 });
    let line = |service, value| {
        json!({
            "labels": [{ "name": "service_name", "value": service }, { "name": "zone", "value": "x" }],
            "points": [{ "value": value, "timestamp": (start + 10_000).to_string() }],
        })
    };
    assert_eq!(
        ask("SelectSeries", request)["series"],
        json!([line("b", 5), line("a", 4)])
    );

    let request =
        json!({ "profileTypeID": CPU, "labelSelector": r#"{service_name="a"}"#, "maxNodes": 100 });
    let level =
        |values: &[u32]| json!({ "values": Vec::from_iter(values.iter().map(u32::to_string)) });
    let levels = [
        level(&[0, 6, 0, 0]),
        level(&[0, 6, 1, 1]),
        level(&[0, 3, 3, 2, 0, 2, 2, 3]),
    ];
    let expected = json!({ "names": ["total", "main", "f", "g"], "levels": levels, "total": "6", "maxSelf": "3" });
    assert_eq!(
        ask("SelectMergeStacktraces", request)["flamegraph"],
        expected
    );
}

#[test]
fn bad_requests_are_refused_with_their_cause_and_a_retried_push_counts_once() {
    let folder = scratch();
    let collector = Collector::start(&folder.path().join("data"));
    let post = |route: &str, kind: &str, options: &[&str]| {
        let kind = format!("content-type: application/{kind}");
        curl(
            &format!("{}{route}", collector.ui),
            &[&["-H", &kind], options].concat(),
        )
    };
    let bomb = folder.path().join("bomb");
    run(cmd!(
        "sh",
        "-c",
        r#"head -c 70M /dev/zero | gzip -1 > "$0""#,
        bomb
    ));
    let bomb = [
        "-H",
        "content-encoding: gzip",
        "--data-binary",
        &format!("@{}", bomb.display()),
    ];
    let (push, otlp) = ("/push.v1.PusherService/Push", "/v1development/profiles");
    let series = "/querier.v1.QuerierService/SelectSeries";
    for (route, kind, options, status, cause) in [
        (otlp, "x-protobuf", &bomb[..], 413, "over the limit"),
        (otlp, "x-protobuf", &["-d", "junk"], 400, "invalid OTLP"),
        (otlp, "xml", &["-d", "{}"], 415, "application/x-protobuf"),
        (
            otlp,
            "json",
            &["-d", r#"{"resourceProfiles":1}"#],
            400,
            "wrong type",
        ),
        (push, "proto", &bomb, 413, "over the limit"),
        (
            push,
            "json",
            &[
                "-d",
                r#"{"series":[{"samples":[{"rawProfile":"anVuaw=="}]}]}"#,
            ],
            400,
            "not whole pprof",
        ),
        (
            series,
            "json",
            &["-d", r#"{"profileTypeID":"cpu"}"#],
            400,
            "five parts",
        ),
        (series, "json", &["-d", r#"{"step":0.001}"#], 429, "steps"),
    ] {
        let answer = post(route, kind, options);
        assert!(
            answer.0 == status && answer.1.contains(cause),
            "{route} {options:?}: {answer:?}"
        );
    }

    let [folded, pprof] = ["in.folded", "out.pb.gz"].map(|name| folder.path().join(name));
    fs::write(&folded, "main;f 3\n").unwrap();
    run(cmd!(pilotlight(), "import", "--url", collector.ui, folded));
    run(cmd!(
        pilotlight(),
        "query",
        "--url",
        collector.ui,
        "--from",
        "now-1m",
        "-o",
        pprof
    ));
    let profile = run(cmd!("base64", "-w0", pprof));
    let body = json!({ "series": [{ "labels": [{ "name": "by", "value": "push" }], "samples": [{ "rawProfile": profile }] }] });
    for _ in 0..2 {
        assert_eq!(
            post(push, "json", &["-d", &body.to_string()]),
            (200, "{}".into())
        );
    }
    assert_eq!(collector.query(r#"{by="push"}"#), Stacks::parse("main;f 3"));
}

#[test]
fn a_merged_profile_guides_gos_compiler() {
    needs_root!();
    let folder = scratch();
    let collector = Collector::start(&folder.path().join("data"));
    let (binary, profile) = (
        folder.path().join("guided"),
        folder.path().join("cpu.pb.gz"),
    );
    let go = |words: &[&str]| {
        let mut go = cmd!(conda("go", "go"), "-C", folder.path());
        go.args(words).env("CGO_ENABLED", "0").env_remove("GOROOT");
        Process::start(go).finish().succeeded()
    };
    let text = source("guided.go").display().to_string();
    go(&[
        "build",
        "-ldflags=-s -w",
        "-o",
        binary.to_str().unwrap(),
        &text,
    ]);
    for _ in 0..2 {
        let mut workload = Process::gated(cmd!(binary));
        let agent = agent(&collector.grpc, &["--pid", &workload.pid()]);
        workload.release();
        workload.finish().succeeded();
        agent.stop();
    }
    run(cmd!(
        pilotlight(),
        "query",
        "--url",
        collector.ui,
        r#"{service_name="guided"}"#,
        "-o",
        profile
    ));

    let inlines = |profile: &str| {
        let said = go(&[
            "build",
            &format!("-pgo={profile}"),
            "-gcflags=-m",
            "-o",
            "/dev/null",
            &text,
        ])
        .stderr;
        said.contains("inlining call to scramble")
    };
    assert_eq!(
        ["off", profile.to_str().unwrap()].map(inlines),
        [false, true]
    );
}
