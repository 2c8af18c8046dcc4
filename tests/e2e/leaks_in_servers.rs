//! A leak in a real server under load heads "what grew".

use pilotlight_tests::machine::{free_port, scratch, tool};
use pilotlight_tests::servers::Collector;
use pilotlight_tests::workload::source;
use pilotlight_tests::{Process, cmd, needs_root, pilotlight, run};

use crate::frameworks::{first_rows, line_of, listening, request};
use crate::memory::{HELD, ask_until};

const FIRST_REQUESTS: usize = 400;
/// URLs are numbered from 1 each time, so 1,000 of these are new.
const REQUESTS: usize = 1400;

/// The server has warmed up, so what it gains from here on is not its start.
#[track_caller]
fn assert_heads_growth(server: &Process, url: &str, file: &str) {
    let data = scratch();
    let collector = Collector::start(data.path());
    let mut command = cmd!(pilotlight(), "agent", "--collector", collector.grpc);
    command.args([
        "--pid",
        &server.pid(),
        "--mode",
        "memory",
        "--interval",
        "1s",
    ]);
    let mut agent = Process::start(command);
    agent.wait_for_line("sampling ");
    // A process gets its runtime's name for the service with its first sample.
    request(url, FIRST_REQUESTS);
    ask_until(&collector, &["--event", HELD], |stacks| {
        stacks.iter().any(|stack| stack.user.len() > 1)
    });
    request(url, REQUESTS);
    agent.stop();

    let text = run(cmd!(
        pilotlight(),
        "query",
        "--url",
        collector.ui,
        "--growth"
    ));
    let line = line_of(&format!("frameworks/{file}"), "the leak");
    let place = format!("{}:{line}", file.rsplit('/').next().unwrap());
    assert!(first_rows(&text, "GREW")[0].contains(&place), "{text}");
}

#[test]
fn django_keeps_every_page() {
    needs_root!();
    let port = free_port();
    let mut gunicorn = cmd!(tool("gunicorn"), "--bind", format!("127.0.0.1:{port}"));
    gunicorn.arg("--chdir").arg(source("frameworks"));
    gunicorn
        .arg("django_leak")
        .env("PYTHONDONTWRITEBYTECODE", "1");
    let server = Process::start(gunicorn);
    let url = listening(port, &server) + "/";
    request(&url, 20);
    assert_heads_growth(&server, &url, "django_leak.py");
}

#[test]
fn express_keeps_a_part_of_every_page() {
    needs_root!();
    let mut server = Process::start(cmd!(tool("node"), source("frameworks/express/leak.js")));
    let url = server.wait_for_line("listening at ") + "/";
    request(&url, 300);
    assert_heads_growth(&server, &url, "express/leak.js");
}
