//! A simulated fleet whose stacks are those of real programs, and the collector that it sends to.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use pilotlight_tests::machine::scratch;
use pilotlight_tests::servers::Collector;
use pilotlight_tests::{Recorder, cmd, real};
use serde_json::Value;
use tempfile::TempDir;

const RATE: u32 = 1999;
const SECONDS: u32 = 2;
const PROGRAMS: [real::Scenario; 5] = [
    real::NGINX,
    real::POSTGRES,
    real::OPENSSL,
    real::RUSTC,
    real::GO,
];
pub const FLEET_HZ: f64 = 19.0;
pub const EVERYTHING: &str = "/api/v1/profile?from=0&to=2100-01-01T00:00:00Z";
/// `{host=~".*[0-4]"}`: half of each service's hosts, which no stored sum can answer.
pub const HALF: &str = "&selector=host%3D~%22.*%5B0-4%5D%22";

pub struct Fleet<'a> {
    pilotlight: &'a Path,
    simulator: &'a Path,
    recordings: Vec<PathBuf>,
    _folder: TempDir,
}

impl<'a> Fleet<'a> {
    pub fn record(pilotlight: &'a Path, simulator: &'a Path) -> Self {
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
        Self {
            pilotlight,
            simulator,
            recordings: recordings.into(),
            _folder: folder,
        }
    }

    pub fn collector(&self, data: &Path, options: &[&str]) -> Collector {
        let mut command = cmd!(self.pilotlight, "collector");
        command.args(options);
        Collector::with(command, data)
    }

    /// Returns how many samples it has sent.
    pub fn send(&self, collector: &Collector, samples: u64, options: &[&str]) -> Result<u64> {
        let mut simulator = cmd!(self.simulator, collector.grpc, samples.to_string());
        let output = simulator.args(options).args(&self.recordings).output()?;
        ensure!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&output.stderr)
        );
        Ok(String::from_utf8(output.stdout)?.trim().parse()?)
    }
}

/// The least of a few times, in milliseconds.
pub fn best(collector: &Collector, path: &str) -> Result<f64> {
    (0..3).try_fold(f64::MAX, |best, _| {
        Ok(best.min(1e3 * get(collector, path)?.0))
    })
}

/// The seconds until the whole answer has arrived, and the answer.
pub fn get(collector: &Collector, path: &str) -> Result<(f64, Value)> {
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

/// Waits until a server's background work is done, and returns its CPU seconds.
pub fn cpu_once_idle(pid: &str) -> Result<f64> {
    let ticks = || {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat"))?;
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
        // ClickHouse is never quite still.
        if ticks()? <= before + 2 {
            return Ok(before as f64 / rustix::param::clock_ticks_per_second() as f64);
        }
    }
}
