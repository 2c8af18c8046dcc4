//! Pages as a real browser shows them.

use std::path::Path;
use std::sync::Mutex;

use crate::machine::{scratch, tool};
use crate::{cmd, pilotlight, run};

/// Runs a script of `tests/browser`, which drives a browser, and returns what it printed.
#[track_caller]
pub fn drive(script: &str, arguments: &[&str]) -> String {
    // A browser keeps a small machine busy, so tests take turns.
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock();
    let tests = Path::new(env!("CARGO_MANIFEST_DIR"));
    assert!(
        tests.join("../node_modules/playwright-core").is_dir(),
        "playwright-core is missing; `cargo xtask test` or `npm ci` installs it"
    );
    let mut node = cmd!(tool("node"), tests.join("browser").join(script));
    node.args(arguments).env("CHROMIUM", tool("chromium"));
    node.env("PILOTLIGHT", pilotlight());
    run(node)
}

/// The elements of a page once its scripts have run, as HTML, without the scripts and their data.
pub fn render(url: &str) -> String {
    let profile = scratch();
    let mut chromium = cmd!(
        tool("chromium"),
        "--headless",
        "--disable-gpu",
        "--no-first-run"
    );
    chromium.args([
        "--disable-background-networking",
        "--disable-component-update",
    ]);
    chromium.args(["--disable-sync", "--disable-quic", "--no-proxy-server"]);
    chromium.arg("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1");
    chromium.arg(format!("--user-data-dir={}", profile.path().display()));
    if rustix::process::geteuid().is_root() {
        chromium.arg("--no-sandbox");
    }
    chromium.args([
        "--window-size=1280,800",
        "--virtual-time-budget=5000",
        "--dump-dom",
        url,
    ]);
    let page = run(chromium);
    let parts = page.split("<script").map(|part| {
        part.split_once("</script>")
            .map_or(part, |(_, after)| after)
    });
    parts.collect()
}

/// Whether an element of a rendered page has exactly this text.
pub fn shows(page: &str, text: &str) -> bool {
    page.split(['<', '>']).any(|part| part.trim() == text)
}
