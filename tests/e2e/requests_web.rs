//! `--request-labels`: the endpoints of PHP and Python servers.

use std::collections::BTreeMap;
use std::fs;

use pilotlight_tests::machine::{conda, full_matrix, tool};
use pilotlight_tests::sites::{Site, WIKI_URLS};
use pilotlight_tests::workload::source;
use pilotlight_tests::{cmd, needs_root};

use crate::php::interpreter;
use crate::requests::{SECRET, assert_labelled, assert_secret_stayed, by};

pub const PARALLEL: [&str; 4] = ["--parallel", "--parallel-immediate", "--parallel-max", "3"];

/// For a site that serves `requests/index.php` or `requests/shop.py`.
pub fn assert_endpoints(site: &Site) {
    let urls = [
        format!("/orders/1234/items?key={SECRET}"),
        format!("/orders/98/items;jsessionid={SECRET}"),
        format!("/search?q={SECRET}"),
        "/report".into(),
    ];
    let urls = urls.each_ref().map(String::as_str);
    let (cookie, token) = (
        format!("session={SECRET}"),
        format!("Authorization: Bearer {SECRET}"),
    );
    let options = [PARALLEL, ["--cookie", &cookie, "--header", &token]];
    site.request(&urls, 2, &options.concat());
    let live = by("endpoint,http.request.method")
        .rate(499)
        .options(&["--mode", "wall"])
        .attach(&["--pid", &site.server.pid()]);
    site.request(&urls, 25, &options.concat());
    assert_secret_stayed(&live.process, "/orders/1234/items");
    let stacks = live.interrupt().stacks;
    for (function, endpoint) in [
        ("orders", "[endpoint /orders/{id}/items]"),
        ("search", "[endpoint /search]"),
        ("report", "[endpoint /report]"),
    ] {
        assert_labelled(&stacks, function, &[endpoint, "[http_request_method GET]"]);
    }
    let waits_for_work = ["sys_accept", "sys_epoll_"];
    stacks.assert_never("an endpoint between two requests", |stack| {
        let is_idle = |frame: &String| waits_for_work.iter().any(|it| frame.contains(it));
        stack.kernel.iter().any(is_idle) && !stack.has("[no endpoint]")
    });
}

#[test]
fn php_fpm_behind_a_front_controller() {
    needs_root!();
    assert_endpoints(&Site::fpm(&source("requests"), &["-n"]));
}

#[test]
fn apaches_module_behind_a_rewrite() {
    needs_root!();
    assert_endpoints(&Site::apache(&source("requests/index.php")));
}

#[test]
fn other_versions_and_servers_of_php() {
    needs_root!();
    let versions = ["7.4", "8.5", "8.0", "8.1", "8.3", "8.4"];
    for version in &versions[..if full_matrix() { 6 } else { 2 }] {
        let program = interpreter(version).with_file_name("php-cgi");
        assert_endpoints(&Site::cgi(&program, &source("requests")));
    }
    assert_endpoints(&Site::direct(|_, port| {
        let address = format!("127.0.0.1:{port}");
        cmd!(
            interpreter("8.2"),
            "-n",
            "-S",
            address,
            source("requests/index.php")
        )
    }));
}

#[test]
fn flask_in_gunicorns_threads() {
    needs_root!();
    assert_endpoints(&Site::direct(|_, port| {
        let mut server = cmd!(
            tool("gunicorn"),
            "--threads=3",
            "--chdir",
            source("requests")
        );
        server.args([&format!("--bind=127.0.0.1:{port}"), "shop:with_flask()"]);
        server.env("PYTHONDONTWRITEBYTECODE", "1");
        server
    }));
}

#[test]
fn fastapi_in_uvicorn() {
    needs_root!();
    assert_endpoints(&Site::direct(|_, port| {
        let mut server = cmd!(
            tool("python3"),
            "-B",
            "-m",
            "uvicorn",
            "--app-dir",
            source("requests")
        );
        server.args([
            "--host=127.0.0.1",
            &format!("--port={port}"),
            "--no-access-log",
        ]);
        server.args(["--factory", "shop:with_fastapi"]);
        server
    }));
}

#[test]
fn other_versions_of_python() {
    needs_root!();
    let versions = ["3.9", "3.14", "3.10", "3.12", "3.13", "3.13t", "3.14t"];
    for version in &versions[..if full_matrix() { 7 } else { 2 }] {
        let python = conda(&format!("python-{version}"), "python");
        let script = source("requests/shop.py");
        assert_endpoints(&Site::direct(|_, port| {
            cmd!(python, script, port.to_string())
        }));
    }
}

/// Microseconds by path, from the lines of `requests/wiki.php`.
fn measured(log: &str) -> BTreeMap<&str, f64> {
    let (mut times, mut last) = (BTreeMap::new(), BTreeMap::new());
    for line in log.lines() {
        let [worker, time, path] = Vec::from_iter(line.split(' ')).try_into().unwrap();
        let time: f64 = time.parse().unwrap();
        if let Some((start, path)) = last.insert(worker, (time, path)) {
            *times.entry(path).or_default() += time - start;
        }
    }
    times
}

#[test]
fn mediawikis_urls_get_their_shares_of_its_cpu_time() {
    needs_root!();
    let site = Site::mediawiki();
    let log = site.folder.path().join("requests.log");
    let live = by("endpoint").attach(&["--pid", &site.server.pid()]);
    // These let the agent examine the workers, and give each worker's log a last line.
    let load = |urls: &[&str], rounds| site.request(urls, rounds, &PARALLEL);
    load(&["/rest.php/v1/page/Main_Page"], 10);
    fs::remove_file(&log).unwrap();
    load(&WIKI_URLS, 12);
    load(&["/rest.php/v1/page/Main_Page"], 10);
    let stacks = live.interrupt().stacks;

    let log = fs::read_to_string(log).unwrap();
    let mut times = measured(&log);
    times.retain(|path, _| !path.starts_with("/rest.php"));
    assert_eq!(times.len(), WIKI_URLS.len());
    let count = |path: &str| stacks.with(&format!("[endpoint {path}]")).total() as f64;
    let samples: f64 = times.keys().map(|path| count(path)).sum();
    let time: f64 = times.values().sum();
    assert!(
        stacks.with("[no endpoint]").total() * 10 < stacks.total(),
        "{stacks}"
    );
    for (path, own) in &times {
        let (expected, found) = (own / time, count(path) / samples);
        let error = (expected * (1.0 - expected) / samples).sqrt();
        println!(
            "{path}: {found:.4} of {samples} samples, {expected:.4} of the time, error {error:.4}"
        );
        assert!(
            (found - expected).abs() < 5.0 * error,
            "{path}: {found} for {expected}"
        );
    }
}
