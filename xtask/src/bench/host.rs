//! The agent at its defaults, on a whole host: busy with services, idle, building, or crowded.
//!
//! The host is a PID namespace of its own. The collector is outside it, and is not counted.

use std::path::Path;
use std::process::Command;
use std::time::Duration;
use std::{fs, thread};

use anyhow::Result;
use pilotlight_tests::machine::{scratch, tool};
use pilotlight_tests::relay::Relay;
use pilotlight_tests::sandbox::{self, Sandbox};
use pilotlight_tests::servers::{ANY_PORT, Collector, curl};
use pilotlight_tests::workload::{program, source};
use pilotlight_tests::{Process, Stacks, cmd, real};
use tempfile::TempDir;

use crate::meter::{Cost, print_rounds, spread};

/// The agent's interval, so that each window has one profile to send.
pub const WINDOW: Duration = Duration::from_secs(10);
pub const WINDOWS: usize = 5;
/// Ends halfway between two profiles.
const WARM_UP: Duration = Duration::from_secs(25);

struct Host {
    agent: Process,
    pid: u32,
    workloads: Vec<Process>,
    sandbox: Sandbox,
    relay: Relay,
    collector: Collector,
    folder: TempDir,
}

impl Host {
    fn start(pilotlight: &Path, workloads: Vec<Command>) -> Result<Self> {
        Self::in_mode(pilotlight, "cpu", workloads)
    }

    fn in_mode(pilotlight: &Path, mode: &str, workloads: Vec<Command>) -> Result<Self> {
        let (folder, sandbox) = (scratch(), Sandbox::create());
        let collector = Collector::with(cmd!(pilotlight, "collector"), &folder.path().join("data"));
        let relay = Relay::start(std::net::TcpListener::bind(ANY_PORT)?, &collector.grpc);
        let workloads = workloads
            .into_iter()
            .map(|it| Process::start(sandbox.command(it)))
            .collect();
        let agent = cmd!(
            pilotlight,
            "agent",
            "--collector",
            relay.url,
            "--mode",
            mode,
            "--state-dir",
            folder.path().join("state")
        );
        let mut agent = Process::start(sandbox.command(agent));
        agent.wait_for_line("sampling ");
        Ok(Self {
            pid: sandbox::inner_pid(&agent),
            agent,
            workloads,
            sandbox,
            relay,
            collector,
            folder,
        })
    }

    /// All that was sampled, once the agent has ended.
    fn stacks(self) -> Stacks {
        drop(self.workloads);
        sandbox::end(self.agent, rustix::process::Signal::TERM).succeeded();
        Stacks::parse(
            &curl(
                &format!("{}/api/v1/profile?format=folded", self.collector.ui),
                &[],
            )
            .1,
        )
    }
}

fn print_costs(heading: &str, windows: &[Cost], cpus: f64, whole: &str) {
    let titles = ["CPU in all", "CPU in eBPF"].map(|it| format!("{it} (% of {whole})"));
    let rounds = Vec::from_iter(windows.iter().map(|cost| {
        [
            (&*titles[0], 100.0 * cost.all_cpu() / cpus),
            (&titles[1], 100.0 * cost.ebpf / cpus),
            ("Memory in all (MB)", cost.all_megabytes()),
            ("Memory in maps (MB)", cost.map_megabytes),
            ("Memory in heaps (MB)", cost.heap_megabytes),
            ("Sum of resident sizes (MB)", cost.summed_megabytes),
        ]
    }));
    print_rounds(heading, &rounds);
}

pub fn cpus() -> Result<f64> {
    Ok(thread::available_parallelism()?.get() as f64)
}

fn print_completeness(stacks: &Stacks) {
    let (samples, share) = (
        stacks.with_user_stack().total(),
        100.0 * stacks.complete_share(),
    );
    println!(
        "\n{share:.2}% of {samples} user stacks are complete. The rest: {:?}",
        stacks.stops()
    );
}

pub const SERVICES: &str = "nginx, PHP, Python and Node";

pub fn mix_of_services(site: &Path) -> Vec<Command> {
    let php = source("storefront.php");
    vec![
        real::NGINX.command(site, 3600),
        cmd!(tool("php8.2"), "-n", php, "1", "3600000"),
        cmd!("/usr/bin/python3", source("service.py")),
        cmd!(tool("node"), source("service.js"), "3600000"),
    ]
}

pub fn services(pilotlight: &Path, mode: &str) -> Result<()> {
    let site = scratch();
    let host = Host::in_mode(pilotlight, mode, mix_of_services(site.path()))?;
    thread::sleep(WARM_UP);
    let (mut windows, mut bytes) = (Vec::new(), Vec::new());
    for _ in 0..WINDOWS {
        let before = host.relay.bytes_sent();
        windows.extend(Cost::watch(host.pid, WINDOW, 1)?);
        let sent = (host.relay.bytes_sent() - before) as f64;
        // The profile that has just been sent covers the ten seconds before the last five.
        let (file, route) = (
            host.folder.path().join("pprof"),
            "api/v1/profile?from=now-15s&all_labels=true",
        );
        let url = format!("{}/{route}&runtime_frames=true&format=", host.collector.ui);
        curl(
            &format!("{url}pprof"),
            &["--output", &file.to_string_lossy()],
        );
        let samples = Stacks::parse(&curl(&format!("{url}folded"), &[]).1).total() as f64;
        let pprof = fs::metadata(file)?.len() as f64;
        bytes.push([
            ("On the wire", sent / samples),
            ("As gzipped pprof", pprof / samples),
            ("Wire / pprof", sent / pprof),
        ]);
    }
    print_costs(SERVICES, &windows, cpus()?, "the host");
    println!();
    print_rounds("Bytes for a sample", &bytes);
    print_completeness(&host.stacks());
    Ok(())
}

pub fn idle(pilotlight: &Path) -> Result<()> {
    let host = Host::start(pilotlight, Vec::new())?;
    thread::sleep(WARM_UP);
    // A whole minute holds one heartbeat.
    let windows = Cost::watch(host.pid, 2 * WINDOW, 3)?;
    print_costs("An idle host", &windows, 1.0, "one core");
    Ok(())
}

pub fn build(pilotlight: &Path) -> Result<()> {
    let script = r#"seq 1000000 | xargs -P "$(nproc)" -I N gcc -O2 -c "$0" -o /dev/null"#;
    let host = Host::start(
        pilotlight,
        vec![cmd!("sh", "-c", script, source("basic.c"))],
    )?;
    let windows = Cost::watch(host.pid, WINDOW, WINDOWS)?;
    print_costs("A parallel C build", &windows, cpus()?, "the host");
    let last = pilotlight_tests::run(host.sandbox.command(cmd!("sh", "-c", "echo $$")));
    println!("\n{} processes ran.", last.trim());
    print_completeness(&host.stacks());
    Ok(())
}

pub fn scale(pilotlight: &Path) -> Result<()> {
    /// Each copy gets a build id of its own.
    const COPY: &str = r#"cd "$0"; for n in $(seq $2); do
        printf '\4\0\0\0\24\0\0\0\3\0\0\0GNU\0%020d' $n > note
        objcopy --update-section .note.gnu.build-id=note "$1" crowd$n; done"#;
    const START: &str = r#"for program in "$0"/crowd*; do "$program" "$@" & done; wait"#;
    println!(
        "| Processes | Binaries | Stacks | CPU (% of the host) | Range | Against the first | Memory (MB) | Complete (%) |"
    );
    println!("|---|---|---|---|---|---|---|---|");
    let (cpus, mut first) = (cpus()?, None);
    for (processes, binaries, stacks) in [
        (100, 1, 100),
        (100, 1, 1000),
        (1000, 200, 100),
        (10_000, 2000, 100),
    ] {
        let (folder, crowd) = (scratch(), program("crowd.c"));
        let copies = binaries.to_string();
        pilotlight_tests::run(cmd!("sh", "-ec", COPY, folder.path(), crowd, copies));
        let mut start = cmd!("sh", "-c", START, folder.path());
        let turns = processes / cpus as u32;
        start.args([processes / binaries, stacks, turns].map(|it| it.to_string()));
        let host = Host::start(pilotlight, vec![start])?;
        thread::sleep(WINDOW + WINDOW / 2);
        let windows = Cost::watch(host.pid, WINDOW, 3)?;
        let [least, median, most] = spread(windows.iter().map(|it| 100.0 * it.all_cpu() / cpus));
        let (ratio, memory, complete) = (
            median / *first.get_or_insert(median),
            windows[2].all_megabytes(),
            100.0 * host.stacks().complete_share(),
        );
        println!(
            "| {processes} | {binaries} | {stacks} | {median:.3} | {least:.3} to {most:.3} | {ratio:.2} | {memory:.1} | {complete:.1} |"
        );
    }
    Ok(())
}
