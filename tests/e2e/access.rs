//! Tokens, TLS and the rules for addresses without them.

use std::fs;
use std::path::Path;

use pilotlight_tests::certificates::Authority;
use pilotlight_tests::machine::scratch;
use pilotlight_tests::sandbox::Sandbox;
use pilotlight_tests::servers::{ANY_PORT, Collector, agent, curl};
use pilotlight_tests::workload::program;
use pilotlight_tests::{Finished, Process, browser, cmd, needs_root, pilotlight, wait_until};

use crate::store_client::start;

const READING: &[&str] = &[
    "/",
    "/app.js",
    "/metrics",
    "/api/v1/agents",
    "/api/v1/calls?function=f",
    "/api/v1/diff",
    "/api/v1/labels",
    "/api/v1/labels/host/values",
    "/api/v1/measures",
    "/api/v1/profile",
    "/api/v1/search?function=f",
    "/api/v1/series",
    "/api/v1/status",
    "/api/v1/top",
    "/querier.v1.QuerierService/LabelNames",
    "/querier.v1.QuerierService/LabelValues",
    "/querier.v1.QuerierService/ProfileTypes",
    "/querier.v1.QuerierService/SelectMergeStacktraces",
    "/querier.v1.QuerierService/SelectSeries",
];
const WRITING: &[&str] = &[
    "/api/v1/import",
    "/push.v1.PusherService/Push",
    "/v1development/profiles",
];
const GRPC_READING: &[&str] = &[
    "/pilotlight.query.v1.QueryService/Profile",
    "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo",
];

fn file(folder: &Path, name: &str, content: &str) -> String {
    fs::write(folder.join(name), content).unwrap();
    folder.join(name).display().to_string()
}

/// Whether a request with these options for curl gets past the door.
fn is_let_in(collector: &Collector, route: &str, options: &[&str]) -> bool {
    if route == profiler_proto::GRPC_METHOD || GRPC_READING.contains(&route) {
        let grpc = [
            "--http2-prior-knowledge",
            "--include",
            "-H",
            "content-type: application/grpc",
            "-d",
            "",
        ];
        let (status, answer) = curl(
            &format!("{}{route}", collector.grpc),
            &[options, &grpc].concat(),
        );
        return status == 200
            && !["grpc-status: 16", "grpc-status: 7"]
                .iter()
                .any(|it| answer.contains(it));
    }
    let posts = WRITING.contains(&route) || route.starts_with("/querier");
    let post: &[_] = if posts { &["-d", ""] } else { &[] };
    let (status, answer) = curl(
        &format!("{}{route}", collector.ui),
        &[options, post].concat(),
    );
    assert!(![404, 405].contains(&status), "{route}: {status} {answer}");
    ![0, 401, 403].contains(&status)
}

/// Asserts whether all routes that read let such a request in, and all that write.
#[track_caller]
fn assert_may(collector: &Collector, options: &[&str], [read, write]: [bool; 2]) {
    let reading = [READING, GRPC_READING]
        .concat()
        .into_iter()
        .map(|route| (route, read));
    let writing = [WRITING, &[profiler_proto::GRPC_METHOD]]
        .concat()
        .into_iter()
        .map(|route| (route, write));
    for (route, expected) in reading.chain(writing) {
        assert_eq!(
            is_let_in(collector, route, options),
            expected,
            "{route} with {options:?}"
        );
    }
}

fn client(collector: &Collector, words: &[&str]) -> Finished {
    let mut command = cmd!(pilotlight());
    command.args(words).args(["--url", &collector.ui]);
    Process::start(command).finish()
}

#[test]
fn each_route_takes_only_its_own_token() {
    let folder = scratch();
    let [read, write] = [
        ("read", "reader\r\nsecond\r\n"),
        ("write", "\u{feff}writer"),
    ]
    .map(|(name, content)| file(folder.path(), name, content));
    let options = ["--read-token-file", &read, "--write-token-file", &write];
    let collector = start(&folder.path().join("data"), &options);
    assert_may(&collector, &[], [false, false]);
    assert_may(&collector, &["--oauth2-bearer", "reade"], [false, false]);
    assert_may(&collector, &["--oauth2-bearer", "writer"], [false, true]);
    assert_may(&collector, &["--user", "anyone:second"], [true, false]);
    for probe in ["/healthz", "/readyz"] {
        assert!(is_let_in(&collector, probe, &[]));
    }

    let profile = file(folder.path(), "in.folded", "main;secret_plan 3\n");
    client(&collector, &["import", &profile]).assert_refused(&["token is missing"]);
    client(&collector, &["import", &profile, "--token-file", &read])
        .assert_refused(&["not valid for writing"]);
    client(&collector, &["import", &profile, "--token-file", &write]).succeeded();
    client(&collector, &["query", "--token-file", &write])
        .assert_refused(&["not valid for reading"]);
    assert!(
        client(&collector, &["query", "--token-file", &read])
            .succeeded()
            .stdout
            .contains("secret_plan")
    );
    browser::drive("token.js", &[&collector.ui, "reader"]);

    fs::write(&read, "renewed").unwrap();
    wait_until(|| is_let_in(&collector, "/", &["--oauth2-bearer", "renewed"]).then_some(()))
        .unwrap();
    assert!(!is_let_in(&collector, "/", &["--oauth2-bearer", "reader"]));
}

#[test]
fn mutual_tls_takes_only_trusted_certificates_and_follows_their_renewal() {
    let folder = scratch();
    let [ours, other] = ["ours", "other"].map(|name| Authority::new(folder.path(), name));
    let [ca, other_ca] = [&ours, &other].map(|it| it.pem.to_str().unwrap());
    let ([cert, key], friend, stranger) = (
        ours.issue("server"),
        ours.issue("friend"),
        other.issue("stranger"),
    );
    let options = [
        "--tls-cert",
        &cert,
        "--tls-key",
        &key,
        "--tls-client-ca",
        ca,
    ];
    let collector = start(&folder.path().join("data"), &options);
    let as_friend = ["--cert", &friend[0], "--key", &friend[1]];
    assert_may(&collector, &["--cacert", ca], [false, false]);
    assert_may(
        &collector,
        &[
            "--cacert",
            ca,
            "--cert",
            &stranger[0],
            "--key",
            &stranger[1],
        ],
        [false, false],
    );
    assert_may(
        &collector,
        &[&as_friend[..], &["--cacert", ca]].concat(),
        [true, true],
    );
    assert!(is_let_in(&collector, "/healthz", &["--cacert", ca]));

    let query = |ca, [cert, key]: &[String; 2]| {
        client(
            &collector,
            &[
                "query",
                "--tls-ca",
                ca,
                "--tls-cert",
                cert,
                "--tls-key",
                key,
            ],
        )
    };
    query(ca, &friend).succeeded();
    query(other_ca, &friend).assert_refused(&["certificate is not trusted"]);
    query(ca, &stranger).assert_refused(&["does not trust the client certificate"]);

    // Half of a renewal changes nothing.
    fs::copy(&stranger[0], &cert).unwrap();
    wait_until(|| {
        query(ca, &friend).succeeded();
        collector
            .process
            .stderr()
            .contains("keeping what it held before")
            .then_some(())
    })
    .unwrap();
    fs::copy(&stranger[1], &key).unwrap();
    wait_until(|| query(other_ca, &friend).status.success().then_some(())).unwrap();
}

#[test]
fn an_agent_says_why_it_is_refused_and_keeps_its_samples() {
    needs_root!();
    let folder = scratch();
    let [ours, other] = ["ours", "other"].map(|name| Authority::new(folder.path(), name));
    let [ca, other_ca] = [&ours, &other].map(|it| it.pem.to_str().unwrap());
    let ([cert, key], friend, stranger) = (
        ours.issue("server"),
        ours.issue("friend"),
        other.issue("stranger"),
    );
    let [token, wrong] = ["right", "wrong"].map(|name| file(folder.path(), name, name));
    let options = [
        "--tls-cert",
        &cert,
        "--tls-key",
        &key,
        "--tls-client-ca",
        ca,
        "--write-token-file",
        &token,
    ];
    let collector = start(&folder.path().join("data"), &options);
    let mut workload = Process::gated(cmd!(program("basic.c"), "300"));
    let pid = workload.pid();
    let [as_friend, as_stranger] =
        [&friend, &stranger].map(|it| ["--tls-cert", &it[0], "--tls-key", &it[1]]);
    let start = |url: &str, options: &[&[&str]]| {
        agent(
            url,
            &[
                &["--pid", &pid, "--interval", "100ms"],
                &options.concat()[..],
            ]
            .concat(),
        )
    };

    for (url, protocol) in [(&collector.grpc, "grpc"), (&collector.ui, "http/protobuf")] {
        let with = ["--protocol", protocol, "--tls-ca"];
        for (options, message) in [
            (
                &[&with[..], &[other_ca], &as_friend][..],
                "certificate is not trusted",
            ),
            (
                &[&with, &[ca], &as_stranger],
                "trust the client certificate",
            ),
            (&[&with, &[ca]], "needs a client certificate"),
            (&[&with, &[ca], &as_friend], "the token is missing"),
        ] {
            start(url, options).wait_for_message(message);
        }
    }

    // Its token and its certificate are mended while it runs.
    let agent = start(
        &collector.grpc,
        &[&["--tls-ca", ca, "--token-file", &wrong], &as_stranger],
    );
    workload.release();
    workload.finish().succeeded();
    for (good, bad) in friend.iter().zip(&stranger) {
        fs::copy(good, bad).unwrap();
    }
    agent.wait_for_message("access is refused: the token is not valid for writing");
    fs::copy(&token, &wrong).unwrap();
    agent.stop();
    let query = client(
        &collector,
        &[&["query", "-o", "-", "--tls-ca", ca], &as_friend[..]].concat(),
    );
    pilotlight_tests::Stacks::parse(&query.succeeded().stdout).assert_path("main;outer;inner");
}

#[test]
fn loopback_refuses_foreign_hosts_and_origins() {
    let data = scratch();
    let collector = start(data.path(), &["--allow-host", "Profiles.example"]);
    let own = format!("Origin: {}", collector.ui);
    for header in ["Host: rebound.example", "Origin: https://other.example"] {
        assert_may(&collector, &["-H", header], [false, false]);
    }
    for (header, is_welcome) in [
        ("Host: 127.0.0.1.example", false),
        ("Origin: null", false),
        ("Origin: http://127.0.0.1:1", false),
        ("Host: localhost:8080", true),
        ("Host: [::1]:8080", true),
        ("Host: profiles.example:443", true),
        ("Origin: https://profiles.example", true),
        (&own, true),
    ] {
        assert_eq!(
            is_let_in(&collector, "/api/v1/top", &["-H", header]),
            is_welcome,
            "{header}"
        );
    }
}

#[test]
fn a_network_needs_authentication_or_the_word_insecure() {
    needs_root!();
    let (folder, sandbox) = (scratch(), Sandbox::with_network());
    let token = file(folder.path(), "token", "secret");
    let launch = |options: &[&str]| {
        let mut command = cmd!(
            pilotlight(),
            "collector",
            "--data-dir",
            folder.path().join("data")
        );
        command.args(options);
        Process::start(sandbox.command(command))
    };
    let everywhere = "0.0.0.0:0";
    launch(&["--grpc", everywhere, "--read-token-file", &token])
        .finish()
        .assert_refused(&["--write-token-file", "--insecure"]);
    launch(&["--http", everywhere, "--write-token-file", &token])
        .finish()
        .assert_refused(&["--read-token-file", "--insecure"]);

    for (option, may) in [
        (&["--read-token-file", &token][..], [true, false]),
        (&["--insecure"], [true, true]),
    ] {
        let mut process = launch(&[&["--grpc", ANY_PORT, "--http", everywhere], option].concat());
        let [grpc, ui] =
            ["grpc: ", "ui: "].map(|it| process.wait_for_line(it).replace("0.0.0.0", "127.0.0.1"));
        let collector = Collector { process, grpc, ui };
        let asks = |route| is_let_in(&collector, route, &["--oauth2-bearer", "secret"]);
        assert_eq!(
            sandbox.in_network(|| ["/api/v1/top", "/api/v1/import"].map(asks)),
            may
        );
        pilotlight_tests::sandbox::end(collector.process, rustix::process::Signal::TERM)
            .succeeded();
    }
}

#[test]
fn files_and_keys_that_make_no_sense_are_named() {
    let folder = scratch();
    let authority = Authority::new(folder.path(), "ca");
    let ([cert, _], [_, other_key]) = (authority.issue("one"), authority.issue("two"));
    let [empty, config] = [("empty", ""), ("config", "tls_certt = 'x'")]
        .map(|(name, text)| file(folder.path(), name, text));
    for (options, words) in [
        (&["--read-token-file", &empty][..], [&empty, "no token"]),
        (
            &["--tls-cert", &empty, "--tls-key", &other_key],
            [&empty, "certificate"],
        ),
        (
            &["--tls-cert", &cert, "--tls-key", &cert],
            [&cert, "private key"],
        ),
        (
            &["--tls-cert", &cert, "--tls-key", &other_key],
            [&other_key, "does not go with"],
        ),
        (&["--config", &config], ["tls_certt", "unknown key"]),
    ] {
        let mut command = cmd!(
            pilotlight(),
            "collector",
            "--grpc",
            ANY_PORT,
            "--http",
            ANY_PORT
        );
        command.args(options).current_dir(&folder);
        Process::start(command).finish().assert_refused(&words);
    }
}
