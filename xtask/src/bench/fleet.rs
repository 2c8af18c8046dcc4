//! The embedded store under a simulated fleet: ingest, size on disk and query time, at two sizes.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use pilotlight_tests::cmd;
use pilotlight_tests::machine::{scratch, tool};
use pilotlight_tests::servers::Collector;
use serde_json::Value;

use super::simulated::{EVERYTHING, FLEET_HZ, Fleet, HALF, best, cpu_once_idle, get};
use crate::shell;

const LOG_HEADER_BYTES: u64 = 16;

pub fn run(fleet: &Fleet<'_>, samples: u64) -> Result<()> {
    let (small, large) = (measure(fleet, samples / 10)?, measure(fleet, samples)?);
    println!("| Fleet | A tenth | All | Ratio |\n|---|---|---|---|");
    for ((name, small), (_, large)) in small.into_iter().zip(large) {
        println!(
            "| {name} | {small:.2} | {large:.2} | {:.2} |",
            large / small
        );
    }
    let [month, hour] = last_hour(fleet, samples)?;
    println!(
        "One service's last hour takes {month:.1} ms in a store of 30 days, and {hour:.1} ms alone."
    );
    Ok(())
}

fn measure(fleet: &Fleet<'_>, samples: u64) -> Result<Vec<(&'static str, f64)>> {
    let data = scratch();
    let data = data.path();
    let collector = fleet.collector(data, &[]);
    let sent = fleet.send(&collector, samples, &[])?;
    let (mut cpu, ingest_memory) = (
        cpu_once_idle(&collector.process.pid())?,
        peak_mib(&collector)?,
    );
    collector.process.stop();
    // DuckDB sees only segments.
    cpu += flush(fleet, data)?;

    let collector = fleet.collector(data, &[]);
    let (cold, graph) = get(&collector, EVERYTHING)?;
    let (warm, half) = (
        best(&collector, EVERYTHING)?,
        best(&collector, &format!("{EVERYTHING}{HALF}"))?,
    );
    let script = shell::root().join("tests/peers/duckdb_totals.py");
    let duckdb: Value = serde_json::from_str(&pilotlight_tests::run(cmd!(
        tool("python3"),
        script,
        "time",
        data
    )))?;
    ensure!(
        graph["total"] == sent && duckdb["total"] == sent,
        "sent {sent}, found {} and {duckdb}",
        graph["total"]
    );
    Ok(vec![
        ("Samples, in millions", sent as f64 / 1e6),
        (
            "Nodes in the flame graph, in thousands",
            graph["nodes"].as_array().map_or(0, Vec::len) as f64 / 1e3,
        ),
        ("CPU seconds of ingest, flush and compaction", cpu),
        (
            "Thousands of busy cores that one core keeps up with",
            sent as f64 / cpu / FLEET_HZ / 1e3,
        ),
        ("Peak MiB in ingest", ingest_memory),
        (
            "Bytes a sample on disk",
            bytes_in(data)? as f64 / sent as f64,
        ),
        ("Merged profile, just after a start, in ms", cold * 1e3),
        ("Merged profile, in ms", warm),
        ("Merged profile of half the hosts, in ms", half),
        (
            "DuckDB's sum by stack, in ms",
            duckdb["seconds"].as_f64().context("no time")? * 1e3,
        ),
        ("Peak MiB in queries", peak_mib(&collector)?),
    ])
}

/// The milliseconds of one service's last hour, in a store of 30 days and in one of only that hour.
fn last_hour(fleet: &Fleet<'_>, samples: u64) -> Result<[f64; 2]> {
    const HOURS: u64 = 30 * 24;
    /// What the simulator sends for one profile of each host.
    const ROUND_SAMPLES: u64 = 157 * 64 * 190;
    const LAST_HOUR: &str = "/api/v1/profile?from=2026-01-30T23:00:00Z&to=2026-01-31T00:00:00Z\
        &selector=service_name%3D%22nginx%22";
    // With fewer, an hour might have no profile of the service.
    let samples = samples.max(20_000_000);
    let every = (HOURS * 3600 * ROUND_SAMPLES / samples).to_string();
    let time = |hours: u64| {
        let (data, first) = (scratch(), (HOURS - hours).to_string());
        let collector = fleet.collector(data.path(), &[]);
        fleet.send(
            &collector,
            samples * hours / HOURS,
            &["--every", &every, "--hour", &first],
        )?;
        cpu_once_idle(&collector.process.pid())?;
        collector.process.stop();
        flush(fleet, data.path())?;
        let collector = fleet.collector(data.path(), &[]);
        ensure!(
            get(&collector, LAST_HOUR)?.1["total"] != 0,
            "the hour is empty"
        );
        best(&collector, LAST_HOUR)
    };
    Ok([time(HOURS)?, time(1)?])
}

/// Puts the last of the log into a segment too, and returns the CPU seconds of that.
fn flush(fleet: &Fleet<'_>, data: &Path) -> Result<f64> {
    let collector = fleet.collector(data, &["--flush-interval", "1ms"]);
    while !bytes_in(&data.join("log")).is_ok_and(|bytes| bytes == LOG_HEADER_BYTES) {
        cpu_once_idle(&collector.process.pid())?;
    }
    let cpu = cpu_once_idle(&collector.process.pid());
    collector.process.stop();
    cpu
}

fn peak_mib(collector: &Collector) -> Result<f64> {
    let status = fs::read_to_string(format!("/proc/{}/status", collector.process.pid()))?;
    let kib = status
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
    Ok(kib.context("no VmHWM")?.trim().parse::<f64>()? / 1024.0)
}

fn bytes_in(path: &Path) -> Result<u64> {
    if path.is_dir() {
        fs::read_dir(path)?
            .map(|entry| bytes_in(&entry?.path()))
            .sum()
    } else {
        Ok(path.metadata()?.len())
    }
}
