//! The share of samples with a user stack that reach the root, in well-known programs.

use std::path::Path;

use anyhow::Result;
use pilotlight_tests::machine::scratch;
use pilotlight_tests::real::{self, Scenario};
use pilotlight_tests::{Recorder, cmd};

use super::perf;

const RATE: u32 = 499;
const SECONDS: u32 = 8;

pub fn run(pilotlight: &Path) -> Result<()> {
    println!("| Program | Samples | Lost | Reach the root | With perf | The rest |");
    println!("|---|---|---|---|---|---|");
    for scenario in real::ALL {
        let folder = scratch();
        let recorder = Recorder::with(cmd!(pilotlight)).rate(RATE);
        let recording = recorder.command(scenario.command(folder.path(), SECONDS));
        let stacks = scenario.select(&recording.stacks);
        let stops = stacks.stops().into_iter().map(|(reason, count)| {
            format!(
                "{count} {}",
                reason
                    .trim_start_matches("[incomplete: ")
                    .trim_matches(['[', ']'])
            )
        });
        println!(
            "| {} | {} | {} | {:.2}% | {:.2}% | {} |",
            scenario.title,
            stacks.total(),
            recording.stat("lost"),
            stacks.complete_share() * 100.0,
            share_with_perf(scenario)? * 100.0,
            stops.collect::<Vec<_>>().join(", "),
        );
    }
    Ok(())
}

fn share_with_perf(scenario: &Scenario) -> Result<f64> {
    let folder = scratch();
    let mut samples =
        perf::record(&scenario.command(folder.path(), SECONDS), perf::DWARF, RATE)?.samples()?;
    samples.retain(|sample| sample.has_user_stack && scenario.counts(&sample.process));
    let complete = samples.iter().filter(|sample| sample.reached_root).count();
    Ok(complete as f64 / samples.len() as f64)
}
