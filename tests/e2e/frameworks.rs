//! On real frameworks, the answer is among the first five rows of the default output.

use std::ffi::OsStr;
use std::fs;
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::Command;

use pilotlight_tests::machine::{free_port, scratch, tool};
use pilotlight_tests::servers::{Collector, agent, curl};
use pilotlight_tests::workload::source;
use pilotlight_tests::{Finished, Process, cmd, needs_root, pilotlight, recorder, run, wait_until};
use serde_json::Value;

/// The five rows under the first header that holds `column`.
#[track_caller]
pub fn first_rows<'a>(text: &'a str, column: &str) -> Vec<&'a str> {
    let rows = text
        .lines()
        .skip_while(|line| !line.contains(column))
        .skip(1);
    let rows = Vec::from_iter(rows.take_while(|line| !line.is_empty()).take(5));
    assert!(!rows.is_empty(), "no table with {column}:\n{text}");
    rows
}

pub fn line_of(file: &str, text: &str) -> usize {
    let source = fs::read_to_string(source(file)).unwrap();
    1 + source.lines().position(|line| line.contains(text)).unwrap()
}

fn ask(words: &[&dyn AsRef<OsStr>]) -> Finished {
    let mut command = Command::new(pilotlight());
    command.args(words);
    Process::start(command).finish()
}

pub fn listening(port: u16, server: &Process) -> String {
    let is_up = || TcpStream::connect(("127.0.0.1", port)).is_ok();
    wait_until(|| (is_up() || server.stderr().contains("Err")).then_some(()));
    assert!(is_up(), "{}", server.stderr());
    format!("http://127.0.0.1:{port}")
}

/// Asks `count` times, one after the other.
pub fn request(url: &str, count: usize) {
    let mut curl = cmd!(
        tool("curl"),
        "--disable",
        "--silent",
        "--fail",
        "--noproxy",
        "*"
    );
    curl.arg(format!("{url}?n=[1-{count}]"));
    run(curl);
}

/// One build of the Django site, in a folder of its own, under gunicorn.
struct Django {
    server: Process,
    url: String,
}

impl Django {
    fn start(folder: &Path, version: &str) -> Self {
        let (folder, port) = (folder.join(version), free_port());
        let mut text = fs::read_to_string(source("frameworks/django_shop.py")).unwrap();
        if version == "2" {
            text = format!("\n\n{}", text.replace("# audit(", "audit("));
        }
        fs::create_dir_all(&folder).unwrap();
        fs::write(folder.join("shop.py"), text).unwrap();
        let address = format!("127.0.0.1:{port}");
        let mut gunicorn = cmd!(
            tool("gunicorn"),
            "--bind",
            address,
            "--chdir",
            folder,
            "shop"
        );
        gunicorn.env("DD_VERSION", version);
        let server = Process::start(gunicorn);
        let url = listening(port, &server) + "/";
        request(&url, 20);
        Self { server, url }
    }

    fn record(&self, file: PathBuf) -> PathBuf {
        let live = recorder()
            .output(&file)
            .attach(&["--pid", &self.server.pid()]);
        request(&self.url, 600);
        live.interrupt();
        file
    }
}

#[test]
fn djangos_new_function_is_the_cause_and_a_build_passes_against_itself() {
    needs_root!();
    let folder = scratch();
    let [base, again, new] =
        [("1", "base"), ("1", "again"), ("2", "new")].map(|(version, name)| {
            Django::start(folder.path(), version)
                .record(folder.path().join(format!("{name}.pb.gz")))
        });
    // Each served as many requests, however busy the machine was.
    ask(&[
        &"diff",
        &base,
        &again,
        &"--per=share",
        &"--fail-on-regression",
    ])
    .succeeded();

    let output = ask(&[
        &"diff",
        &base,
        &new,
        &"--per=share",
        &"--fail-on-regression",
    ]);
    assert_eq!(output.status.code(), Some(3), "{output:#?}");
    let call = line_of("frameworks/django_shop.py", "# deploy") + 2;
    for text in [
        output.stdout,
        ask(&[&"diff", &base, &new]).succeeded().stdout,
    ] {
        let row = first_rows(&text, "CAUSE")[0];
        assert!(
            row.contains(" real ")
                && row.contains("  audit (")
                && row.contains(&format!("shop.py:{call})")),
            "{text}"
        );
    }
    let json = ask(&[&"diff", &base, &new, &"--json"]).succeeded().stdout;
    let json: Value = serde_json::from_str(&json).unwrap();
    assert_eq!(json["comparison"]["causes"][0]["function"]["name"], "audit");
    let markdown = ask(&[&"diff", &base, &new, &"--markdown"])
        .succeeded()
        .stdout;
    assert!(markdown.contains("| real | `audit ("), "{markdown}");
}

#[test]
fn a_deploy_of_django_is_listed_with_its_cause() {
    needs_root!();
    let folder = scratch();
    let collector = Collector::start(&folder.path().join("data"));
    for version in ["1", "2"] {
        let site = Django::start(folder.path(), version);
        let agent = agent(&collector.grpc, &["--pid", &site.server.pid()]);
        request(&site.url, 2000);
        agent.stop();
    }
    let output = ask(&[
        &"regressions",
        &"--url",
        &collector.ui,
        &"--fail-on-regression",
    ]);
    assert_eq!(output.status.code(), Some(3), "{output:#?}");
    let text = &output.stdout;
    let first = text.lines().next().unwrap();
    assert!(
        first.ends_with(r#" cores from version "1" to "2""#),
        "{text}"
    );
    assert!(first_rows(text, "CAUSE")[0].contains("  audit ("), "{text}");

    let route = "diff?selector=service_version='2'&base_selector=service_version='1'";
    let (_, json) = curl(&format!("{}/api/v1/{route}", collector.ui), &[]);
    let json: Value = serde_json::from_str(&json).unwrap();
    assert_eq!(
        json["comparison"]["causes"][0]["function"]["name"], "audit",
        "{json}"
    );
}

#[test]
fn a_job_with_more_cpu_time_in_the_same_functions_fails_the_gate() {
    needs_root!();
    let folder = scratch();
    let [base, again, new] =
        [("base", "500"), ("again", "500"), ("new", "1500")].map(|(name, millis)| {
            let file = folder.path().join(format!("{name}.pb.gz"));
            let job = cmd!(pilotlight_tests::workload::program("basic.c"), millis);
            recorder().output(&file).command(job);
            file
        });
    ask(&[&"diff", &base, &again, &"--fail-on-regression"]).succeeded();
    ask(&[&"diff", &new, &base, &"--fail-on-regression"]).succeeded();
    let output = ask(&[&"diff", &base, &new, &"--fail-on-regression"]);
    assert_eq!(output.status.code(), Some(3), "{output:#?}");
    assert!(
        first_rows(&output.stdout, "CAUSE")[0].contains("  inner"),
        "{output:#?}"
    );
}

#[test]
fn mediawikis_hottest_lines_are_php() {
    needs_root!();
    let folder = scratch();
    let settings = folder.path().join("LocalSettings.php");
    let mut install = cmd!(
        tool("php8.2"),
        "/usr/share/mediawiki/maintenance/install.php"
    );
    install.args([
        "--dbtype=sqlite",
        "--pass=a long password",
        "--server=http://127.0.0.1",
    ]);
    for option in ["--dbpath", "--confpath"] {
        install.arg(option).arg(folder.path());
    }
    install.args(["Wiki", "admin"]);
    run(install);
    let wiki = cmd!(
        tool("php8.2"),
        source("frameworks/mediawiki.php"),
        "--conf",
        settings
    );
    let file = folder.path().join("wiki.pb.gz");
    recorder().output(&file).command(wiki);

    let text = ask(&[&"query", &file, &"--lines"]).succeeded().stdout;
    let rows = Vec::from_iter(text.lines().skip(1).take(25));
    // PHP's own start and end have no script to be counted for.
    let in_php = rows.iter().filter(|row| row.contains(".php:")).count();
    assert!(in_php >= 23, "{text}");
    assert!(
        first_rows(&text, "LINE")
            .iter()
            .all(|row| row.contains(".php:")),
        "{text}"
    );
    let own = ask(&[
        &"query",
        &file,
        &"--only-mine",
        &"--sort=total",
        &"--limit=500",
    ])
    .succeeded()
    .stdout;
    assert!(
        own.contains("Parser::parse (") && !own.contains("RemexHtml\\Tokenizer"),
        "{own}"
    );
    let missed = ask(&[&"query", &file, &"--calls", &"internalparse"])
        .succeeded()
        .stderr;
    assert!(
        missed.contains("Did you mean: Parser::internalParse ("),
        "{missed}"
    );
}

#[test]
fn fastapis_slow_query_leads_its_wall_time() {
    needs_root!();
    let (folder, port) = (scratch(), free_port());
    let script = source("frameworks/fastapi_shop.py");
    let server = Process::start(cmd!(tool("python3"), script, port.to_string()));
    let url = listening(port, &server);
    // The pool keeps the threads that this takes.
    run(cmd!(
        tool("wrk"),
        "-t1",
        "-c30",
        "-d1",
        "--timeout=60",
        format!("{url}/report")
    ));
    let file = folder.path().join("wall.pb.gz");
    let recorder = recorder()
        .rate(99)
        .options(&["--mode", "wall"])
        .output(&file);
    let live = recorder.attach(&["--pid", &server.pid()]);
    request(&format!("{url}/items"), 50);
    request(&format!("{url}/report"), 5);
    let report = live.interrupt().output.stderr;

    let line = line_of("frameworks/fastapi_shop.py", "# the slow query");
    for text in [report, ask(&[&"query", &file]).succeeded().stdout] {
        let row = first_rows(&text, "BUSY%")[0];
        assert!(
            row.contains("sleeping") && row.contains(&format!("fastapi_shop.py:{line})")),
            "{text}"
        );
        assert!(
            first_rows(&text, "Set aside")[0].contains("threading.py"),
            "{text}"
        );
    }
}

#[test]
fn expresss_anonymous_routes_are_rows_of_their_own() {
    needs_root!();
    let mut server = Process::start(cmd!(tool("node"), source("frameworks/express/server.js")));
    let url = server.wait_for_line("listening at ");
    let mut record = Process::start(cmd!(
        pilotlight(),
        "record",
        "-F",
        "999",
        "--pid",
        server.pid()
    ));
    record.wait_for_line("sampling ");
    for route in ["search", "checkout"] {
        request(&format!("{url}/{route}"), 100);
    }
    let text = record.stop().stdout;
    let rows = first_rows(&text, "FUNCTION");
    for (file, start) in [
        ("routes.js", "/search"),
        ("routes.js", "/checkout"),
        ("server.js", "app.use(("),
    ] {
        let line = line_of(&format!("frameworks/express/{file}"), start);
        let is_it =
            |row: &&str| row.contains("(anonymous) (") && row.ends_with(&format!("{file}:{line})"));
        assert!(rows.iter().any(is_it), "{start}:\n{text}");
    }
}
