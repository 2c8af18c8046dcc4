//! The CPU time of one more Python sample, beside `py-spy --native`, by the method of
//! [`cost`](super::cost). py-spy is not charged for the time for which it stops the program.

use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};
use pilotlight_tests::machine::{scratch, tool};
use pilotlight_tests::workload::source;
use pilotlight_tests::{Process, Recorder, cmd};

use super::cost::marginal;
use super::perf::timed;

const ROUNDS: usize = 3;
/// With fewer samples, Pilotlight's cost is lost in the noise of its start-up.
const RATES: [u32; 2] = [999, 9999];
const SECONDS: &str = "10";
/// py-spy cannot keep up with much more.
const PEER_RATES: [u32; 2] = [49, 499];
const PEER_SECONDS: &str = "3";

fn workload(seconds: &str) -> Process {
    Process::gated(cmd!(
        "/usr/bin/python3",
        "-B",
        source("python/steady.py"),
        seconds
    ))
}

/// The samples and the CPU seconds of one recording.
fn ours(pilotlight: &Path, rate: u32) -> Result<(f64, f64)> {
    let run = Recorder::with(cmd!(pilotlight))
        .rate(rate)
        .follow(workload(SECONDS));
    let whole = run
        .stacks
        .filter(|stack| stack.stop.is_none() && stack.has("descend"));
    let share = whole.total() as f64 / run.stat("samples");
    ensure!(
        share >= 0.95,
        "only {share:.3} of the samples had their Python frames"
    );
    let seconds = run.stat("bpf_cpu_seconds") + run.stat("agent_cpu_seconds");
    Ok((run.stat("samples"), seconds))
}

fn py_spy(rate: u32) -> Result<(f64, f64)> {
    let (folder, mut python) = (scratch(), workload(PEER_SECONDS));
    let output = folder.path().join("folded");
    let mut record = cmd!(tool("py-spy"), "record", "--native", "--format", "raw");
    record.args(["--rate", &rate.to_string(), "--pid", &python.pid()]);
    record.arg("--output").arg(&output);
    python.release();
    let (_, seconds) = timed(record)?;
    let folded = fs::read_to_string(output)?;
    let counts = (folded.lines()).filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok());
    Ok((counts.sum(), seconds))
}

pub fn run(pilotlight: &Path) -> Result<()> {
    let mut rounds = Vec::new();
    for _ in 0..ROUNDS {
        let [low, high] = RATES.map(|rate| ours(pilotlight, rate));
        let own = marginal([low?, high?]);
        let [low, high] = PEER_RATES.map(py_spy);
        let peer = marginal([low?, high?]);
        rounds.push([
            ("Pilotlight, eBPF and agent (us)", own),
            ("py-spy --native (us)", peer),
            ("Pilotlight / py-spy", own / peer),
        ]);
    }
    crate::meter::print_rounds("One more sample of 25 Python frames", &rounds);
    Ok(())
}
