//! The agent beside other eBPF profilers, each given only the PID of one busy native process.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread;

use anyhow::Result;
use pilotlight_tests::machine::scratch;
use pilotlight_tests::servers::Collector;
use pilotlight_tests::workload::program;
use pilotlight_tests::{Process, cmd};

use super::host::WINDOW;
use crate::meter::{Cost, spread};
use crate::needs;
use crate::shell::{self, Run};

const WINDOWS: usize = 3;

/// A crate, its version and its program.
const RIVALS: [(&str, &str, &str); 2] = [
    ("lightswitch", "0.7.0", "lightswitch"),
    ("profile-bee", "0.3", "probee"),
];

fn path(name: &str, program: &str) -> Result<PathBuf> {
    Ok(shell::cache()?.join(name).join("bin").join(program))
}

/// One that does not build is left out, and the table says so.
pub fn install() -> Result<()> {
    needs::apt(needs::RIVALS)?;
    for (name, version, program) in RIVALS {
        if !path(name, program)?.is_file() {
            let mut cargo = shell::cargo();
            cargo
                .args([
                    "install",
                    name,
                    "--locked",
                    "--no-default-features",
                    "--version",
                    &format!("~{version}"),
                    "--root",
                ])
                .arg(shell::cache()?.join(name));
            if let Err(error) = cargo
                .env("LIBBPF_SYS_LIBRARY_PATH", "/usr/lib/x86_64-linux-gnu")
                .run()
            {
                eprintln!("{name} is left out: {error:#}");
            }
        }
    }
    Ok(())
}

/// They look for tracepoints in debugfs, which they get in a mount namespace of their own.
fn with_debugfs(program: &Path, words: &[&str], folder: &Path) -> Command {
    let script = r#"mount -t debugfs none /sys/kernel/debug; mount -t tracefs none /sys/kernel/tracing; exec "$@""#;
    let mut command = cmd!("unshare", "--mount", "sh", "-c", script, "sh", program);
    command
        .args(words)
        .current_dir(folder)
        .env("HOME", folder)
        .env("TMPDIR", folder);
    command
}

pub fn run(pilotlight: &Path) -> Result<()> {
    let folder = scratch();
    let collector = Collector::with(cmd!(pilotlight, "collector"), &folder.path().join("data"));
    let workload = Process::start(cmd!(program("deep.c"), "20", "3600000"));
    let pid = workload.pid();
    let mut profilers = vec![(
        "Pilotlight",
        cmd!(
            pilotlight,
            "agent",
            "--collector",
            collector.grpc,
            "--pid",
            pid
        ),
    )];
    let words: [&[&str]; 2] = [
        &["--pids", &pid, "--sample-freq", "19"],
        &[
            "--pid",
            &pid,
            "--frequency",
            "19",
            "--dwarf",
            "--time",
            "3600000",
            "-o",
            "out.folded",
        ],
    ];
    for ((name, _, program), words) in RIVALS.into_iter().zip(words) {
        profilers.push((
            name,
            with_debugfs(&path(name, program)?, words, folder.path()),
        ));
    }

    println!(
        "| One busy process, 19 Hz | CPU (% of one core) | Range | Memory (MB) | Ours / its CPU | Ours / its memory |"
    );
    println!("|---|---|---|---|---|---|");
    let mut ours = None;
    for (name, command) in profilers {
        let profiler = Process::start(command);
        thread::sleep(WINDOW + WINDOW / 2);
        let windows = Cost::watch(profiler.pid().parse()?, WINDOW, WINDOWS).ok();
        let Some(windows) = windows.filter(|it| it.iter().all(|cost| cost.ebpf > 0.0)) else {
            let reason = profiler
                .stderr()
                .lines()
                .last()
                .unwrap_or_default()
                .replace('|', " ");
            println!("| {name} | Does not run: {reason} | | | | |");
            continue;
        };
        let [least, cpu, most] = spread(windows.iter().map(|it| 100.0 * it.all_cpu()));
        let memory = windows[WINDOWS - 1].all_megabytes();
        let (our_cpu, our_memory) = *ours.get_or_insert((cpu, memory));
        let ratios = format!("{:.2} | {:.2}", our_cpu / cpu, our_memory / memory);
        println!("| {name} | {cpu:.3} | {least:.3} to {most:.3} | {memory:.1} | {ratios} |");
    }
    Ok(())
}
