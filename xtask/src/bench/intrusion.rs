//! What the agent takes from programs that feel every interruption, and what wall mode costs.

use std::path::Path;
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result};
use pilotlight_tests::machine::scratch;
use pilotlight_tests::servers::Collector;
use pilotlight_tests::workload::program;
use pilotlight_tests::{Process, cmd, real};

use crate::meter::{Cost, spread};

const PAIRS: usize = 9;
/// The default, and one at which the loss stands out from a machine's noise.
const RATES: [&str; 2] = ["19", "9999"];
const SETTLE: Duration = Duration::from_millis(1500);
const MEASURE: Duration = Duration::from_secs(3);
/// Two of the agent's intervals.
const IDLE_MEASURE: Duration = Duration::from_secs(20);

/// An agent on one process.
pub fn agent(
    pilotlight: &Path,
    collector: &Collector,
    target: &Process,
    options: &[&str],
) -> Process {
    let mut command = cmd!(pilotlight, "agent", "--collector", collector.grpc);
    command.args(["--pid", &target.pid()]).args(options);
    let mut agent = Process::start(command);
    agent.wait_for_line("sampling ");
    agent
}

/// The mean of the rates that a workload prints, after `prefix`, in the next few seconds.
pub fn throughput(workload: &Process, prefix: &str) -> f64 {
    thread::sleep(SETTLE);
    let before = workload.stdout().len();
    thread::sleep(MEASURE);
    let output = workload.stdout();
    let rate = |line: &str| {
        line.trim()
            .strip_prefix(prefix)?
            .split_whitespace()
            .next()?
            .parse()
            .ok()
    };
    let rates: Vec<f64> = output[before..].lines().filter_map(rate).collect();
    rates.iter().sum::<f64>() / rates.len() as f64
}

pub fn throughput_lost(pilotlight: &Path) -> Result<()> {
    let data = scratch();
    let collector = Collector::with(cmd!(pilotlight, "collector"), data.path());
    let ping_pong = || Process::start(cmd!(program("waits.c"), "ping-pong"));
    let workloads: [(_, fn() -> Process, _, _); 2] = [
        ("testpmd, packets", real::testpmd, "Rx-pps:", "cpu"),
        (
            "Pipe ping-pong, round trips",
            ping_pong,
            "trips",
            "cpu,wall",
        ),
    ];
    println!(
        "| Workload | --mode | Hz | A second, alone | With the agent | Lost, median of {PAIRS} pairs | Range |\n|---|---|---|---|---|---|---|"
    );
    let runs = RATES.map(|rate| workloads.map(|workload| (rate, workload)));
    for &(rate, (title, start, prefix, mode)) in runs.as_flattened() {
        let workload = start();
        let pairs: Vec<_> = (0..PAIRS)
            .map(|_| {
                let alone = throughput(&workload, prefix);
                let agent = agent(
                    pilotlight,
                    &collector,
                    &workload,
                    &["--mode", mode, "-F", rate],
                );
                let profiled = throughput(&workload, prefix);
                agent.stop();
                (alone, profiled)
            })
            .collect();
        let of = |value: fn(&(f64, f64)) -> f64| spread(pairs.iter().map(value));
        let (alone, profiled) = (of(|pair| pair.0)[1], of(|pair| pair.1)[1]);
        let [least, median, most] = of(|(alone, profiled)| 100.0 * (1.0 - profiled / alone));
        println!(
            "| {title} | {mode} | {rate} | {alone:.0} | {profiled:.0} | {median:.2}% | {least:.2}% to {most:.2}% |"
        );
    }
    Ok(())
}

/// How often the thread that scans has slept, which it does once between two scans.
fn scans(agent: &Process) -> Result<f64> {
    let threads = fs::read_dir(format!("/proc/{}/task", agent.pid()))?.flatten();
    let mut states =
        threads.filter_map(|thread| fs::read_to_string(thread.path().join("status")).ok());
    let scanner = states
        .find(|status| status.starts_with("Name:\twall"))
        .context("no thread scans")?;
    let sleeps = scanner
        .lines()
        .find_map(|line| line.strip_prefix("voluntary_ctxt_switches:"));
    Ok(sleeps.context("no count of switches")?.trim().parse()?)
}

pub fn idle_threads(pilotlight: &Path) -> Result<()> {
    let data = scratch();
    let collector = Collector::with(cmd!(pilotlight, "collector"), data.path());
    println!("| Idle threads | Share of one core | Scans a second |\n|---|---|---|");
    for threads in ["100", "1000", "10000"] {
        let mut workload = Process::start(cmd!(program("waits.c"), "idle", threads));
        workload.wait_for_line("idle");
        let agent = agent(pilotlight, &collector, &workload, &["--mode", "cpu,wall"]);
        thread::sleep(MEASURE);
        let scanned = scans(&agent)?;
        // The scans run in one of the agent's threads, so its CPU time holds their eBPF time.
        let share = 100.0 * Cost::watch(agent.pid().parse()?, IDLE_MEASURE, 1)?[0].cpu;
        let rate = (scans(&agent)? - scanned) / IDLE_MEASURE.as_secs_f64();
        println!("| {threads} | {share:.2}% | {rate:.1} |");
        agent.stop();
    }
    Ok(())
}
