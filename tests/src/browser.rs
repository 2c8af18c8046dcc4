//! Pages as a real browser shows them.

use crate::machine::{scratch, tool};
use crate::{cmd, run};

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
