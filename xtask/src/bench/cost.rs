//! The CPU time of one more sample.
//!
//! Each tool records a fixed CPU time of the same program at two rates. The difference in cost,
//! over the difference in samples, leaves out start-up and the program itself. The program stops
//! after a fixed CPU time, which includes whatever the kernel does in its interrupts: so perf is
//! not charged for copying stacks, while Pilotlight is charged for its eBPF run time.

use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use pilotlight_tests::workload::program;
use pilotlight_tests::{Recorder, cmd};

use super::perf;
use crate::meter::print_rounds;

const ROUNDS: usize = 5;
/// The lower one is high enough to meet kernel frames, whose first costs a read of all their names.
const RATES: [u32; 2] = [999, 9999];
const MILLISECONDS: &str = "4000";
/// Pilotlight's start-up varies by more than the samples of a short run cost.
const LONG_MILLISECONDS: &str = "20000";
/// With `_start`, two frames of libc, `main` and `bottom`, this makes 25 frames.
const DEPTH: &str = "20";

fn workload(milliseconds: &str) -> Command {
    cmd!(program("deep.c"), DEPTH, milliseconds)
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
            .command(workload(LONG_MILLISECONDS))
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
fn perf_costs(unwinding: &str) -> Result<[f64; 2]> {
    let [low, high] = RATES.map(|rate| perf::record(&workload(MILLISECONDS), unwinding, rate));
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
        let ([ebpf, agent], [plain, lean]) =
            (pilotlight_costs(pilotlight)?, perf_costs(perf::DWARF)?);
        let [pointers, _] = perf_costs(perf::FRAME_POINTERS)?;
        let both = ebpf + agent;
        rounds.push([
            ("Pilotlight, eBPF (us)", ebpf),
            ("Pilotlight, agent (us)", agent),
            ("Pilotlight, both (us)", both),
            ("perf (us)", plain),
            ("perf, lean (us)", lean),
            ("perf -g, which stops at the first frame (us)", pointers),
            ("Pilotlight / perf", both / plain),
            ("Pilotlight / perf, lean", both / lean),
        ]);
    }
    print_rounds("One more 25-frame sample", &rounds);
    Ok(())
}

/// The eBPF time of a whole sample of 100 frames, over 100, beside the least that a frame could take.
pub fn frame(pilotlight: &Path) -> Result<()> {
    const RATE: u32 = 999;
    let bare = |rate: u32, time: &str, rounds: &str| -> Result<f64> {
        Ok(pilotlight_tests::run(cmd!(
            program("bare_reads.c"),
            rate.to_string(),
            time,
            rounds
        ))
        .trim()
        .parse()?)
    };
    let mut rounds = Vec::new();
    for _ in 0..ROUNDS {
        let run = Recorder::with(cmd!(pilotlight)).rate(RATE).command(cmd!(
            program("deep.c"),
            "95",
            "2000"
        ));
        let ours = run.stat("bpf_cpu_seconds") * 1e9 / run.stat("samples") / 100.0;
        let least = (bare(RATE, "1000", "100")? - bare(RATE, "1000", "0")?) / 100.0;
        rounds.push([
            ("Pilotlight (ns)", ours),
            ("A bare read and lookup (ns)", least),
            ("Pilotlight / bare", ours / least),
        ]);
    }
    print_rounds("A frame of a 100-frame stack", &rounds);

    // Between two samples at the agent's rate, the processor forgets the program and its data.
    let cold = (0..3).map(|_| {
        let run = Recorder::with(cmd!(pilotlight))
            .rate(19)
            .command(workload(MILLISECONDS));
        let ours = run.stat("bpf_cpu_seconds") * 1e6 / run.stat("samples");
        Ok([
            ("Pilotlight (us)", ours),
            (
                "25 bare reads and lookups (us)",
                bare(19, MILLISECONDS, "25")? / 1e3,
            ),
        ])
    });
    println!();
    print_rounds(
        "A 25-frame sample at 19 Hz",
        &cold.collect::<Result<Vec<_>>>()?,
    );
    Ok(())
}
