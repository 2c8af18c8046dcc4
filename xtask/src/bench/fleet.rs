//! The embedded store under a simulated fleet: ingest, size on disk and query time, at two sizes.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use pilotlight_tests::machine::{scratch, tool};
use pilotlight_tests::servers::Collector;
use pilotlight_tests::{Recorder, cmd, real};
use serde_json::Value;

use crate::shell;

const RATE: u32 = 1999;
const SECONDS: u32 = 2;
const PROGRAMS: [real::Scenario; 5] = [
    real::NGINX,
    real::POSTGRES,
    real::OPENSSL,
    real::RUSTC,
    real::GO,
];
const FLEET_HZ: f64 = 19.0;
const EVERYTHING: &str = "/api/v1/profile?from=0&to=2100-01-01T00:00:00Z";
/// `{host=~".*[0-4]"}`: half of each service's hosts, which no stored sum can answer.
const HALF: &str = "&selector=host%3D~%22.*%5B0-4%5D%22";
const LOG_HEADER_BYTES: u64 = 16;

pub fn run(pilotlight: &Path, simulator: &Path, samples: u64) -> Result<()> {
    let folder = scratch();
    let recordings = PROGRAMS.map(|program| {
        let (work, file) = (
            scratch(),
            folder.path().join(format!("{}.pb.gz", program.name)),
        );
        let recorder = Recorder::with(cmd!(pilotlight)).rate(RATE).output(&file);
        recorder.command(program.command(work.path(), SECONDS));
        file
    });
    let bench = Bench {
        pilotlight,
        simulator,
        recordings: &recordings,
    };
    let (small, large) = (bench.measure(samples / 10)?, bench.measure(samples)?);
    println!("| Fleet | A tenth | All | Ratio |\n|---|---|---|---|");
    for ((name, small), (_, large)) in small.into_iter().zip(large) {
        println!(
            "| {name} | {small:.2} | {large:.2} | {:.2} |",
            large / small
        );
    }
    Ok(())
}

struct Bench<'a> {
    pilotlight: &'a Path,
    simulator: &'a Path,
    recordings: &'a [PathBuf],
}

impl Bench<'_> {
    fn start(&self, data: &Path, options: &[&str]) -> Collector {
        let mut command = cmd!(self.pilotlight, "collector");
        command.args(options);
        Collector::with(command, data)
    }

    fn measure(&self, samples: u64) -> Result<Vec<(&'static str, f64)>> {
        let data = scratch();
        let data = data.path();
        let collector = self.start(data, &[]);
        let mut simulator = cmd!(self.simulator, collector.grpc, samples.to_string());
        let output = simulator.args(self.recordings).output()?;
        ensure!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&output.stderr)
        );
        let sent: u64 = String::from_utf8(output.stdout)?.trim().parse()?;
        let (mut cpu, ingest_memory) = (cpu_once_idle(&collector)?, peak_mib(&collector)?);
        collector.process.stop();

        // The last of the log goes into a segment too, where DuckDB sees it.
        let collector = self.start(data, &["--flush-interval", "1ms"]);
        while !bytes_in(&data.join("log")).is_ok_and(|bytes| bytes == LOG_HEADER_BYTES) {
            cpu_once_idle(&collector)?;
        }
        cpu += cpu_once_idle(&collector)?;
        collector.process.stop();

        let collector = self.start(data, &[]);
        let (cold, graph) = get(&collector, EVERYTHING)?;
        let best = |path: &str| {
            (0..3).try_fold(f64::MAX, |best, _| {
                anyhow::Ok(best.min(get(&collector, path)?.0))
            })
        };
        let (warm, half) = (best(EVERYTHING)?, best(&format!("{EVERYTHING}{HALF}"))?);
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
            ("Merged profile, in ms", warm * 1e3),
            ("Merged profile of half the hosts, in ms", half * 1e3),
            (
                "DuckDB's sum by stack, in ms",
                duckdb["seconds"].as_f64().context("no time")? * 1e3,
            ),
            ("Peak MiB in queries", peak_mib(&collector)?),
        ])
    }
}

/// The seconds until the whole answer has arrived, and the answer.
fn get(collector: &Collector, path: &str) -> Result<(f64, Value)> {
    let start = Instant::now();
    let mut stream = TcpStream::connect(collector.ui.trim_start_matches("http://"))?;
    stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())?;
    let mut answer = String::new();
    stream.read_to_string(&mut answer)?;
    let seconds = start.elapsed().as_secs_f64();
    let (_, body) = answer.split_once("\r\n\r\n").unwrap_or_default();
    Ok((
        seconds,
        serde_json::from_str(body).with_context(|| answer.clone())?,
    ))
}

/// Waits until the collector's background work is done, and returns its CPU seconds.
fn cpu_once_idle(collector: &Collector) -> Result<f64> {
    let ticks = || {
        let stat = fs::read_to_string(format!("/proc/{}/stat", collector.process.pid()))?;
        let fields = stat
            .rsplit(')')
            .next()
            .unwrap_or_default()
            .split_whitespace();
        anyhow::Ok(
            fields
                .skip(11)
                .take(2)
                .map(str::parse::<u64>)
                .sum::<Result<u64, _>>()?,
        )
    };
    loop {
        let before = ticks()?;
        std::thread::sleep(Duration::from_secs(1));
        if ticks()? == before {
            return Ok(before as f64 / rustix::param::clock_ticks_per_second() as f64);
        }
    }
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
