//! The CPU time of one more sample.
//!
//! Each tool records the same CPU time of the same program at two rates. The difference in cost,
//! over the difference in samples, leaves out start-up and the program itself. The program stops
//! after a fixed CPU time, which includes whatever the kernel does in its interrupts: so perf is
//! not charged for copying stacks, while Pilotlight is charged for its eBPF run time.

use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use pilotlight_tests::workload::program;
use pilotlight_tests::{Recorder, cmd};

use super::perf;

const ROUNDS: usize = 5;
const RATES: [u32; 2] = [99, 1999];
const MILLISECONDS: &str = "4000";
/// With `_start`, two frames of libc, `main` and `bottom`, this makes 25 frames.
const DEPTH: &str = "20";

fn workload() -> Command {
    cmd!(program("deep.c"), DEPTH, MILLISECONDS)
}

/// Microseconds for one more sample, from the samples and the seconds at each rate.
fn marginal([low, high]: [(f64, f64); 2]) -> f64 {
    (high.1 - low.1) / (high.0 - low.0) * 1e6
}

pub fn run(pilotlight: &Path) -> Result<()> {
    let (mut ebpf, mut agent, mut ours, mut theirs, mut ratios) =
        (vec![], vec![], vec![], vec![], vec![]);
    for _ in 0..ROUNDS {
        let recordings = RATES.map(|rate| {
            Recorder::with(cmd!(pilotlight))
                .rate(rate)
                .command(workload())
        });
        for recording in &recordings {
            let complete = recording.stacks.complete_share();
            ensure!(
                complete >= 0.99,
                "only {complete:.3} of the stacks were complete"
            );
        }
        let cost = |key| {
            marginal(
                recordings
                    .each_ref()
                    .map(|run| (run.stat("samples"), run.stat(key))),
            )
        };
        let (in_kernel, in_agent) = (cost("bpf_cpu_seconds"), cost("agent_cpu_seconds"));

        let [low, high] = RATES.map(|rate| perf::profile(&workload(), rate));
        let peer = marginal([low?, high?].map(|run| (run.samples.len() as f64, run.cpu_seconds)));

        ebpf.push(in_kernel);
        agent.push(in_agent);
        ours.push(in_kernel + in_agent);
        theirs.push(peer);
        ratios.push((in_kernel + in_agent) / peer);
    }

    println!("| One more 25-frame sample | Median of {ROUNDS} | Range |\n|---|---|---|");
    row("Pilotlight, eBPF (us)", ebpf, 1);
    row("Pilotlight, agent (us)", agent, 1);
    row("Pilotlight, both (us)", ours, 1);
    row(
        "perf record --call-graph dwarf, perf script (us)",
        theirs,
        1,
    );
    row("Pilotlight / perf", ratios, 3);
    Ok(())
}

fn row(title: &str, mut values: Vec<f64>, digits: usize) {
    values.sort_by(f64::total_cmp);
    let (least, median, most) = (values[0], values[ROUNDS / 2], values[ROUNDS - 1]);
    println!("| {title} | {median:.digits$} | {least:.digits$} to {most:.digits$} |");
}
