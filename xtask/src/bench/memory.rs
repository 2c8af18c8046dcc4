//! What memory mode takes from programs that fault a lot.

use std::path::Path;
use std::thread;
use std::time::Duration;

use anyhow::Result;
use pilotlight_tests::machine::scratch;
use pilotlight_tests::servers::Collector;
use pilotlight_tests::workload::{program, source};
use pilotlight_tests::{Process, cmd};

use super::intrusion::{agent, throughput};
use crate::meter::spread;

const PAIRS: usize = 9;
/// With the pause before a measurement, a process that keeps faulting has been thinned by then.
const THINNING: Duration = Duration::from_secs(3);

pub fn throughput_lost(pilotlight: &Path) -> Result<()> {
    let data = scratch();
    let collector = Collector::with(cmd!(pilotlight, "collector"), data.path());
    println!(
        "| Workload | Faults a second | Lost, median of {PAIRS} pairs | Range | Time a fault (ns) |\n|---|---|---|---|---|"
    );
    let workloads = [
        (
            "Python, parsing JSON",
            cmd!("/usr/bin/python3", source("leaks/parse.py")),
        ),
        (
            "C, nothing but faults",
            cmd!(program("pages.c"), "faults", "4096"),
        ),
    ];
    for (title, command) in workloads {
        let workload = Process::start(command);
        let pairs = Vec::from_iter((0..PAIRS).map(|_| {
            let alone = throughput(&workload, "faults");
            let agent = agent(pilotlight, &collector, &workload, &["--mode", "memory"]);
            thread::sleep(THINNING);
            let profiled = throughput(&workload, "faults");
            agent.stop();
            (alone, profiled)
        }));
        let rate = spread(pairs.iter().map(|pair| pair.0))[1];
        let lost = pairs
            .iter()
            .map(|(alone, profiled)| 100.0 * (1.0 - profiled / alone));
        let [least, median, most] = spread(lost);
        let nanos = spread(
            pairs
                .iter()
                .map(|(alone, profiled)| 1e9 / profiled - 1e9 / alone),
        )[1];
        println!("| {title} | {rate:.0} | {median:.2}% | {least:.2}% to {most:.2}% | {nanos:.0} |");
    }
    Ok(())
}
