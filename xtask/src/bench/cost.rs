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
const RATES: [u32; 2] = [99, 4999];
const MILLISECONDS: &str = "4000";
/// With `_start`, two frames of libc, `main` and `bottom`, this makes 25 frames.
const DEPTH: &str = "20";

fn workload() -> Command {
    cmd!(program("deep.c"), DEPTH, MILLISECONDS)
}

/// Microseconds for one more sample, from the samples and the seconds at each rate.
pub fn marginal([low, high]: [(f64, f64); 2]) -> f64 {
    (high.1 - low.1) / (high.0 - low.0) * 1e6
}

/// Microseconds for one more sample: in eBPF, and in the agent.
fn pilotlight_costs(pilotlight: &Path) -> Result<[f64; 2]> {
    let runs = RATES.map(|rate| {
        Recorder::with(cmd!(pilotlight))
            .rate(rate)
            .command(workload())
    });
    for run in &runs {
        let complete = run.stacks.complete_share();
        ensure!(
            complete >= 0.99,
            "only {complete:.3} of the stacks were complete"
        );
    }
    let cost = |key| {
        marginal(
            runs.each_ref()
                .map(|run| (run.stat("samples"), run.stat(key))),
        )
    };
    Ok(["bpf_cpu_seconds", "agent_cpu_seconds"].map(cost))
}

/// Microseconds for one more sample: with a plain `perf script`, and with a lean one.
fn perf_costs() -> Result<[f64; 2]> {
    let [low, high] = RATES.map(|rate| perf::record(&workload(), rate));
    let runs = [low?, high?];
    let cost = |options| -> Result<f64> {
        let [low, high] = runs.each_ref().map(|run| -> Result<_> {
            let (text, seconds) = run.script(options)?;
            Ok((
                text.matches("\n\n").count() as f64,
                run.cpu_seconds + seconds,
            ))
        });
        Ok(marginal([low?, high?]))
    };
    Ok([cost(&[])?, cost(perf::LEAN)?])
}

pub fn run(pilotlight: &Path) -> Result<()> {
    let mut rounds = Vec::new();
    for _ in 0..ROUNDS {
        let ([ebpf, agent], [plain, lean]) = (pilotlight_costs(pilotlight)?, perf_costs()?);
        let both = ebpf + agent;
        rounds.push([
            ("Pilotlight, eBPF (us)", ebpf),
            ("Pilotlight, agent (us)", agent),
            ("Pilotlight, both (us)", both),
            ("perf (us)", plain),
            ("perf, lean (us)", lean),
            ("Pilotlight / perf", both / plain),
            ("Pilotlight / perf, lean", both / lean),
        ]);
    }

    println!("| One more 25-frame sample | Median of {ROUNDS} | Range |\n|---|---|---|");
    for (row, (title, _)) in rounds[0].iter().enumerate() {
        let mut values: Vec<_> = rounds.iter().map(|round| round[row].1).collect();
        values.sort_by(f64::total_cmp);
        let (least, median, most) = (values[0], values[ROUNDS / 2], values[ROUNDS - 1]);
        println!("| {title} | {median:.2} | {least:.2} to {most:.2} |");
    }
    Ok(())
}
