//! `cargo xtask soak`: an agent and a collector under process churn, neither of which may grow.

use std::path::PathBuf;
use std::time::Duration;
use std::{env, thread};

use anyhow::{Result, ensure};
use pilotlight_tests::machine::{scratch, search_path};
use pilotlight_tests::sandbox::{self, Sandbox};
use pilotlight_tests::servers::Collector;
use pilotlight_tests::workload::{program, source};
use pilotlight_tests::{Process, cmd, run as run_quietly};

use crate::meter::{Cost, spread};
use crate::needs;
use crate::shell::{self, Run};

/// Caches fill in the first third. The last third may then lie this far above the second.
const GROWTH: f64 = 1.1;
const SLACK_MEGABYTES: f64 = 2.0;

#[derive(clap::Args)]
pub struct Options {
    /// How long to run
    #[arg(long, default_value_t = 30, value_parser = clap::value_parser!(u64).range(3..))]
    minutes: u64,
    /// Run this binary, in place of a release build of the checkout
    #[arg(long, value_name = "PATH")]
    binary: Option<PathBuf>,
}

pub fn run(options: Options) -> Result<()> {
    needs::apt(needs::SERVICES)?;
    let binary = match options.binary {
        Some(binary) => std::path::absolute(binary)?,
        None => shell::build_release()?,
    };
    let path = env::join_paths(search_path())?;
    if !rustix::process::geteuid().is_root() {
        let mut again = shell::as_root(env::current_exe()?, &[("PATH", path)])?;
        return again
            .args([
                "soak",
                &format!("--minutes={}", options.minutes),
                "--binary",
            ])
            .arg(binary)
            .run();
    }

    let (folder, sandbox) = (scratch(), Sandbox::create());
    // The store gets through many flushes, merges and roll-ups, and stops growing in the first third.
    let collector = cmd!(
        binary,
        "collector",
        "--flush-interval",
        "1m",
        "--roll-up-after",
        "3m",
        "--retention",
        "8m"
    );
    let collector = Collector::with(collector, &folder.path().join("data"));
    let mut agent = cmd!(
        binary,
        "agent",
        "--collector",
        collector.grpc,
        "--mode",
        "cpu,wall",
        "-F",
        "99"
    );
    agent.arg("--state-dir").arg(folder.path().join("state"));
    let mut agent = Process::start(sandbox.command(agent));
    agent.wait_for_line("sampling ");
    let mut churn = cmd!(
        "env",
        "-C",
        folder.path(),
        "sh",
        source("soak.sh"),
        program("basic.c"),
        source("")
    );
    churn.env("PATH", path);
    let churn = Process::start(sandbox.command(churn));

    let pids = [sandbox::inner_pid(&agent), collector.process.pid().parse()?];
    let mut minutes = Vec::new();
    println!(
        "| Minute | Agent, MB | Its descriptors | Collector, MB | Its descriptors |\n|---|---|---|---|---|"
    );
    for minute in 1..=options.minutes {
        thread::sleep(Duration::from_secs(60));
        ensure!(
            churn.stderr().is_empty(),
            "the churn has failed: {}",
            churn.stderr()
        );
        run_quietly(cmd!(
            binary,
            "query",
            "--url",
            collector.ui,
            "--from",
            "now-5m"
        ));
        let costs = [Cost::of(pids[0])?, Cost::of(pids[1])?];
        let figures =
            costs.map(|cost| [cost.heap_megabytes + cost.map_megabytes, cost.descriptors]);
        println!(
            "| {minute} | {} |",
            figures
                .map(|[memory, files]| format!("{memory:.1} | {files}"))
                .join(" | ")
        );
        minutes.push(figures.concat());
    }

    let (third, mut grown) = (minutes.len() / 3, Vec::new());
    let names = [
        "the agent's memory",
        "the agent's descriptors",
        "the collector's memory",
        "the collector's descriptors",
    ];
    for (column, name) in names.into_iter().enumerate() {
        let [before, after] = [&minutes[third..2 * third], &minutes[2 * third..]]
            .map(|part| spread(part.iter().map(|it| it[column]))[1]);
        println!("{name}: {before:.1} in the second third, {after:.1} in the last");
        let slack = if name.ends_with("memory") {
            SLACK_MEGABYTES
        } else {
            0.0
        };
        grown.extend((after > before * GROWTH + slack).then_some(name));
    }
    ensure!(grown.is_empty(), "{} grew", grown.join(" and "));
    Ok(())
}
