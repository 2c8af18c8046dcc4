//! Java: a sample's cost beside OpenTelemetry's profiler, the agent's memory, and the hottest
//! methods beside async-profiler.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, thread};

use anyhow::{Result, ensure};
use pilotlight_tests::java::{NEWEST, java};
use pilotlight_tests::machine::scratch;
use pilotlight_tests::sandbox::{self, Sandbox};
use pilotlight_tests::servers::{Collector, curl};
use pilotlight_tests::workload::program;
use pilotlight_tests::{Process, Recorder, Stacks, cmd};

use super::cost::marginal;
use super::host::WINDOW;
use crate::meter::{Cost, print_rounds};
use crate::shell::{self, Run, command};
use crate::{conda, needs};

const ROUNDS: usize = 3;
const RATES: [u32; 2] = [99, 999];
const ASYNC_PROFILER: &str = "tools.profiler:async-profiler:4.6";

fn async_profiler() -> Result<PathBuf> {
    Ok(shell::cache()?.join("async-profiler/linux-x64/libasyncProfiler.so"))
}

pub fn install() -> Result<()> {
    ["openjdk-8", "openjdk-25"]
        .into_iter()
        .try_for_each(conda::install)?;
    crate::otel::install()?;
    if !async_profiler()?.is_file() {
        needs::apt(&[("mvn", "maven")])?;
        let mut maven = command("mvn");
        maven.args([
            "-q",
            "dependency:unpack",
            &format!("-Dartifact={ASYNC_PROFILER}"),
        ]);
        let folder = shell::cache()?.join("async-profiler");
        fs::create_dir_all(&folder)?;
        maven
            .current_dir(&folder)
            .arg("-DoutputDirectory=.")
            .run()?;
    }
    Ok(())
}

/// An agent's cost on one workload in a PID namespace, after a warm-up, and all that it has sent.
fn watch(
    pilotlight: &Path,
    workload: Command,
    agent: impl Fn(&Sandbox, &str) -> Result<Command>,
) -> Result<(Cost, Stacks)> {
    let (folder, sandbox) = (scratch(), Sandbox::create());
    let collector = Collector::with(cmd!(pilotlight, "collector"), &folder.path().join("data"));
    let _workload = Process::start(sandbox.command(workload));
    let agent = Process::start(agent(&sandbox, &collector.grpc)?);
    thread::sleep(WINDOW + WINDOW / 4);
    let cost = Cost::watch(sandbox::inner_pid(&agent), WINDOW, 1)?[0];
    let url = format!("{}/api/v1/profile?format=folded", collector.ui);
    Ok((cost, Stacks::parse(&curl(&url, &[]).1)))
}

fn ours(pilotlight: &Path, rate: u32) -> impl Fn(&Sandbox, &str) -> Result<Command> {
    move |sandbox, collector| {
        let agent = cmd!(
            pilotlight,
            "agent",
            "--collector",
            collector,
            "-F",
            rate.to_string()
        );
        Ok(sandbox.command(agent))
    }
}

fn workload(class: &str) -> Command {
    let mut command = java(
        NEWEST,
        &[
            "-XX:MaxRecursiveInlineLevel=0",
            "-XX:C1MaxRecursiveInlineLevel=0",
        ],
    );
    command.arg(class);
    command
}

/// Microseconds for one more sample: in eBPF, and in all.
fn sample_costs(measure: impl Fn(u32) -> Result<(Cost, Stacks)>) -> Result<[f64; 2]> {
    let [low, high] = RATES.map(|rate| -> Result<_> {
        let (cost, stacks) = measure(rate)?;
        let deep =
            stacks.filter(|it| it.user.iter().filter(|it| it.contains("descend")).count() == 58);
        ensure!(
            deep.total() * 2 > stacks.total(),
            "the stacks are not the workload's:\n{stacks}"
        );
        Ok((f64::from(rate), cost))
    });
    let runs = [low?, high?];
    Ok([|it: &Cost| it.ebpf, Cost::all_cpu]
        .map(|part| marginal(runs.map(|(rate, cost)| (rate, part(&cost))))))
}

fn costs(pilotlight: &Path) -> Result<()> {
    let round = |_| {
        let [our_ebpf, our_all] =
            sample_costs(|rate| watch(pilotlight, workload("Deep"), ours(pilotlight, rate)))?;
        let [ebpf, all] = sample_costs(|rate| {
            watch(pilotlight, workload("Deep"), |sandbox, collector| {
                Ok(pilotlight_tests::otel::agent(sandbox, collector, rate))
            })
        })?;
        Ok([
            ("Pilotlight, eBPF (us)", our_ebpf),
            ("Pilotlight, in all (us)", our_all),
            ("OpenTelemetry, eBPF (us)", ebpf),
            ("OpenTelemetry, in all (us)", all),
            ("Pilotlight / OpenTelemetry", our_all / all),
        ])
    };
    let rounds = (0..ROUNDS).map(round).collect::<Result<Vec<_>>>()?;
    print_rounds("One more sample of 60 Java frames", &rounds);
    Ok(())
}

fn memory(pilotlight: &Path) -> Result<()> {
    println!(
        "\n| The agent's memory (MB) | A C program | 20,000 classes | More |\n|---|---|---|---|"
    );
    for rate in [19, 999] {
        let megabytes = |workload| {
            anyhow::Ok(
                watch(pilotlight, workload, ours(pilotlight, rate))?
                    .0
                    .all_megabytes(),
            )
        };
        let (native, java) = (
            megabytes(cmd!(program("deep.c"), "20", "60000"))?,
            megabytes(workload("Crowd"))?,
        );
        println!(
            "| {rate} Hz | {native:.1} | {java:.1} | {:.1} |",
            java - native
        );
    }
    Ok(())
}

/// The samples of each innermost method of javac's, among the stacks that have one.
fn innermost<'a>(stacks: impl Iterator<Item = (Vec<&'a str>, u64)>) -> HashMap<String, f64> {
    let mut counts = HashMap::new();
    for (frames, count) in stacks {
        let mut names = frames.iter().rev().map(|it| it.replace('/', "."));
        if let Some(name) =
            names.find(|it| it.starts_with("com.sun.tools.") && !it.contains("$$Lambda"))
        {
            *counts.entry(name).or_default() += count as f64;
        }
    }
    counts
}

fn shares(pilotlight: &Path) -> Result<()> {
    let folder = scratch();
    let theirs = folder.path().join("async.folded");
    let (library, file) = (async_profiler()?, theirs.display());
    let agent = format!(
        "-agentpath:{}=start,event=cpu,interval=2003us,collapsed,file={file}",
        library.display()
    );
    let mut javac = java(NEWEST, &[&agent]);
    javac.args(["Compile", "30000"]);
    let stacks = Recorder::with(cmd!(pilotlight))
        .rate(499)
        .command(javac)
        .stacks;
    // The time in its signal handler is no part of what it measures.
    let stacks = stacks.filter(|it| !it.has("__restore_rt"));
    let ours = innermost(
        stacks
            .iter()
            .map(|it| (it.user.iter().map(String::as_str).collect(), it.count)),
    );
    let text = fs::read_to_string(theirs)?;
    let lines = text.lines().filter_map(|line| line.rsplit_once(' '));
    let theirs = innermost(
        lines.map(|(frames, count)| (frames.split(';').collect(), count.parse().unwrap_or(0))),
    );
    let [our_total, their_total] = [&ours, &theirs].map(|it| it.values().sum::<f64>());
    let get = |counts: &HashMap<String, f64>, name| counts.get(name).copied().unwrap_or(0.0);
    let mut names = Vec::from_iter(theirs.keys());
    names.sort_by_key(|&name| -(get(&ours, name) + get(&theirs, name)) as i64);
    println!(
        "\n| Innermost method in javac | Pilotlight (% of {our_total}) | async-profiler (% of {their_total}) | Standard errors apart |\n|---|---|---|---|"
    );
    for name in names.into_iter().take(20) {
        let (one, other) = (get(&ours, name), get(&theirs, name));
        let both = (one + other) / (our_total + their_total);
        let error = (both * (1.0 - both) * (1.0 / our_total + 1.0 / their_total)).sqrt();
        let (one, other) = (one / our_total, other / their_total);
        println!(
            "| {name} | {:.2} | {:.2} | {:.1} |",
            100.0 * one,
            100.0 * other,
            (one - other) / error
        );
    }
    Ok(())
}

pub fn run(pilotlight: &Path) -> Result<()> {
    shares(pilotlight)?;
    memory(pilotlight)?;
    println!();
    costs(pilotlight)
}
