//! The agent beside OpenTelemetry's eBPF profiler, at the same time and in the same PID namespace.

use std::path::Path;
use std::process::Command;
use std::thread;
use std::time::Duration;

use anyhow::Result;
use pilotlight_tests::machine::{scratch, tool};
use pilotlight_tests::sandbox::{self, Sandbox};
use pilotlight_tests::servers::{Collector, curl};
use pilotlight_tests::workload::source;
use pilotlight_tests::{Process, Stacks, cmd, dotnet, java, otel, ruby};

use super::host::{SERVICES, WINDOW, WINDOWS, cpus, mix_of_services};
use crate::meter::{Cost, spread};
use crate::{conda, needs, shell};

const RATE: u32 = 19;
/// For the workloads, before the profilers start.
const HEAD_START: Duration = Duration::from_secs(5);
const START: Duration = Duration::from_secs(30);

pub fn install() -> Result<()> {
    needs::apt(&[("perl", "perl")])?;
    let environments = "openjdk-8 openjdk-25 dotnet-8 dotnet-10 powershell-7 ruby-4.0";
    environments.split(' ').try_for_each(conda::install)?;
    crate::otel::install()
}

fn managed_mix() -> Vec<Command> {
    let mut javac = java::java(java::NEWEST, &[]);
    javac.args(["Compile", "3600000"]);
    let mut shop = dotnet::dotnet(dotnet::NEWEST, &dotnet::assembly("shop"));
    shop.args(["brief", "3600000"]);
    let mut churn = ruby::ruby(ruby::NEWEST);
    churn.arg(source("ruby/churn.rb")).arg("3600");
    let calls = cmd!(tool("perl"), source("perl/calls.pl"), "3600");
    vec![javac, shop, churn, calls]
}

/// The rows of one profiler's column.
fn measure(agent: &Process, collector: &Collector) -> Result<[(&'static str, f64); 7]> {
    let (pid, cpus) = (sandbox::inner_pid(agent), cpus()?);
    thread::sleep(START);
    let start = Cost::of(pid)?;
    // Each window then has the same profiles to send, wherever a timer fires.
    thread::sleep(WINDOW / 4);
    let windows = Cost::watch(pid, WINDOW, WINDOWS)?;
    let median = |part: fn(&Cost) -> f64| spread(windows.iter().map(part))[1];

    let route = "api/v1/profile?format=folded&runtime_frames=true";
    let stacks = Stacks::parse(&curl(&format!("{}/{route}", collector.ui), &[]).1);
    let frames = |is_counted: fn(&str) -> bool| -> f64 {
        let counts = stacks.iter().map(|stack| {
            stack.count as usize * stack.user.iter().filter(|it| is_counted(it)).count()
        });
        counts.sum::<usize>() as f64
    };
    let named = frames(|name| !name.contains("+0x")) / frames(|_| true);
    Ok([
        ("CPU (% of the host)", 100.0 * median(Cost::all_cpu) / cpus),
        ("Of that, eBPF", 100.0 * median(|it| it.ebpf) / cpus),
        ("Memory, with maps (MB)", median(Cost::all_megabytes)),
        ("CPU seconds in the first 30 s", start.all_cpu()),
        ("User stacks", stacks.with_user_stack().total() as f64),
        ("Of those, complete (%)", 100.0 * stacks.complete_share()),
        ("User frames with a name (%)", 100.0 * named),
    ])
}

fn compare(pilotlight: &Path, title: &str, workloads: Vec<Command>) -> Result<()> {
    let (folder, sandbox) = (scratch(), Sandbox::create());
    let collectors = ["ours", "theirs"]
        .map(|name| Collector::with(cmd!(pilotlight, "collector"), &folder.path().join(name)));
    let _workloads = Vec::from_iter(
        (workloads.into_iter()).map(|workload| Process::start(sandbox.command(workload))),
    );
    thread::sleep(HEAD_START);
    let mut ours = cmd!(pilotlight, "agent", "--collector", collectors[0].grpc);
    ours.args(["-F", &RATE.to_string(), "--state-dir"]);
    ours.arg(folder.path().join("state"));
    let theirs = otel::agent(&sandbox, &collectors[1].grpc, RATE);
    let agents = [sandbox.command(ours), theirs].map(Process::start);
    let [ours, theirs] = thread::scope(|scope| {
        let (agents, collectors) = (&agents, &collectors);
        [0, 1]
            .map(|side| scope.spawn(move || measure(&agents[side], &collectors[side])))
            .map(shell::join)
    });

    println!("| {title} | Pilotlight | OpenTelemetry | Ratio |\n|---|---|---|---|");
    for ((row, ours), (_, theirs)) in ours?.into_iter().zip(theirs?) {
        println!("| {row} | {ours:.3} | {theirs:.3} | {:.2} |", ours / theirs);
    }
    println!();
    Ok(())
}

pub fn run(pilotlight: &Path) -> Result<()> {
    let site = scratch();
    compare(pilotlight, SERVICES, mix_of_services(site.path()))?;
    compare(pilotlight, "Java, .NET, Ruby and Perl", managed_mix())
}
