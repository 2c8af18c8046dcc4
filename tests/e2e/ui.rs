//! The web UI in Chromium, on data from real agents. The steps are in `tests/browser`.

use std::fs;
use std::process::Command;
use std::time::{SystemTime, UNIX_EPOCH};

use pilotlight_tests::machine::{rate, scratch, tool};
use pilotlight_tests::servers::{Collector, agent};
use pilotlight_tests::workload::{program, source};
use pilotlight_tests::{Process, browser, cmd, needs_root, pilotlight, run, wait_until};

/// As `tests/browser/driver.js` has it.
const MARKUP_LABEL: &str = r#"<b id="planted">"a\b" & c</b>"#;

/// Sends all of a workload's run to the collector, through an agent of its own.
fn profile(collector: &Collector, workload: Command, options: &[&str]) {
    let mut workload = Process::gated(workload);
    let pid = workload.pid();
    let agent = agent(&collector.grpc, &[&["--pid", &pid], options].concat());
    workload.release();
    workload.finish().succeeded();
    agent.stop();
}

fn now_in_milliseconds() -> u128 {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap();
    now.as_millis()
}

#[test]
fn a_newcomer_finds_the_hot_line_and_a_regression() {
    needs_root!();
    let data = scratch();
    let script = source("storefront.php");
    let sources = script.parent().unwrap();
    let command = cmd!(pilotlight(), "collector", "--source-dir", sources);
    let collector = Collector::with(command, data.path());
    let [start, deploy] = ["1", "2"].map(|release| {
        let started = now_in_milliseconds();
        let label = format!("release={release}");
        let options = ["--label", "service_name=shop", "--label", &label];
        profile(
            &collector,
            cmd!(tool("php8.2"), "-n", script, release, "1500"),
            &options,
        );
        started
    });
    let text = fs::read_to_string(&script).unwrap();
    let hot = text
        .lines()
        .position(|line| line.ends_with("// The hot line."));
    let hot = format!("storefront.php:{}", hot.unwrap() + 1);
    let end = now_in_milliseconds();

    // The other service stays out of the range that has the deployment in its middle.
    wait_until(|| (now_in_milliseconds() > 2 * deploy - start).then_some(()));
    let service = format!("service_name={MARKUP_LABEL}");
    let host = format!("host={MARKUP_LABEL}");
    let options = ["--label", &service, "--label", &host, "--mode", "cpu,wall"];
    profile(&collector, cmd!(program("markup.c")), &options);

    let [start, deploy, end] = [start, deploy, end].map(|time| time.to_string());
    for part in ["find", "explore"] {
        browser::drive(
            "fleet.js",
            &[part, &collector.ui, &hot, &start, &deploy, &end],
        );
    }
}

#[test]
fn an_html_file_is_the_whole_viewer() {
    needs_root!();
    let folder = scratch();
    let [page, folded] = ["out.html", "out.folded"].map(|name| folder.path().join(name));
    let mut record = cmd!(pilotlight(), "record", "-F", rate().to_string());
    record.arg("-o").arg(&page).arg("-o").arg(&folded);
    record.arg("--").arg(program("markup.c"));
    run(record);
    let url = format!("file://{}", page.display());
    browser::drive("file.js", &[&url, folded.to_str().unwrap()]);
}

#[test]
fn an_empty_page_fills_in_with_an_imported_file() {
    let folder = scratch();
    let file = folder.path().join("in.folded");
    fs::write(&file, "main;parse 30\nmain 10\n").unwrap();
    let collector = Collector::start(&folder.path().join("data"));
    let paths = [pilotlight(), file].map(|path| path.display().to_string());
    browser::drive("import.js", &[&collector.ui, &paths[0], &paths[1]]);
}

#[test]
fn the_pages_lead_to_answers_and_keep_their_state() {
    browser::drive("pages.js", &[]);
}

#[test]
fn the_main_paths_work_in_firefox() {
    browser::drive("firefox.js", &[tool("firefox-esr").to_str().unwrap()]);
}

#[test]
fn the_pages_follow_agents_and_outlast_an_outage() {
    needs_root!();
    browser::drive("live.js", &[program("waits.c").to_str().unwrap()]);
}
