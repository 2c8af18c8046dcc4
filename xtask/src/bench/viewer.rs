//! The time that the web UI takes to draw and to zoom a large profile, in headless Chromium.

use std::fs;
use std::path::Path;

use anyhow::Result;
use pilotlight_tests::machine::scratch;
use pilotlight_tests::servers::Collector;
use pilotlight_tests::{browser, cmd};
use xxhash_rust::xxh3::xxh3_64;

use crate::{needs, shell};

const NODES: usize = 100_000;
const FUNCTIONS: u64 = 10_000;
const MAX_DEPTH: usize = 60;

pub fn install() -> Result<()> {
    needs::apt(needs::BROWSER)?;
    if shell::root().join("node_modules/playwright-core").is_dir() {
        return Ok(());
    }
    needs::node_modules()
}

pub fn run(pilotlight: &Path) -> Result<()> {
    let folder = scratch();
    let [stacks, page] = ["large.folded", "large.html"].map(|name| folder.path().join(name));
    fs::write(&stacks, folded())?;
    let collector = Collector::with(cmd!(pilotlight, "collector"), &folder.path().join("data"));
    pilotlight_tests::run(cmd!(pilotlight, "import", "--url", collector.ui, stacks));
    pilotlight_tests::run(cmd!(pilotlight, "query", "--url", collector.ui, "-o", page));
    let url = format!("file://{}", page.display());
    print!("{}", browser::drive("benchmark.js", &[&url]));
    Ok(())
}

/// A tree that grows by branching off earlier stacks, with most of the time in a few of them.
fn folded() -> String {
    let mut draws = 0_u64;
    let mut random = |below: u64| {
        draws += 1;
        xxh3_64(&draws.to_le_bytes()) % below
    };
    let mut stacks = vec![vec![0]];
    let mut nodes = 1;
    while nodes < NODES {
        let mut stack = stacks[random(stacks.len() as u64) as usize].clone();
        let shared = stack.len() - random(stack.len().min(4) as u64) as usize;
        stack.truncate(shared.min(MAX_DEPTH - 8));
        let added = (1 + random(8) as usize).min(NODES - nodes);
        stack.extend((0..added).map(|_| random(FUNCTIONS)));
        nodes += added;
        stacks.push(stack);
    }
    let lines = stacks.iter().map(|stack| {
        let names = stack
            .iter()
            .map(|id| format!("module{}::function{id}", id % 97));
        let samples = 1 + 2000 / (1 + random(2000));
        format!("{} {samples}\n", Vec::from_iter(names).join(";"))
    });
    lines.collect()
}
