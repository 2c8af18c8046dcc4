//! The long-running commands: `collector`, `agent` and `up`.

use std::io::{self, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::Command;

use crate::machine::{rate, tool};
use crate::{Process, Stacks, cmd, pilotlight, run, wait_until};

/// Lets the system choose a port.
pub const ANY_PORT: &str = "127.0.0.1:0";

/// A running `collector` or `up`.
pub struct Collector {
    pub process: Process,
    pub grpc: String,
    pub ui: String,
}

impl Collector {
    #[track_caller]
    pub fn start(data: &Path) -> Self {
        Self::with(cmd!(pilotlight(), "collector"), data)
    }

    /// Starts a command that takes the collector's options.
    #[track_caller]
    pub fn with(mut command: Command, data: &Path) -> Self {
        command.args(["--grpc", ANY_PORT, "--http", ANY_PORT]);
        command.arg("--data-dir").arg(data);
        let mut process = Process::start(command);
        let [grpc, ui] = ["grpc: ", "ui: "].map(|prefix| process.wait_for_line(prefix));
        Self { process, grpc, ui }
    }

    /// What `pilotlight query` finds.
    #[track_caller]
    pub fn query(&self, selector: &str) -> Stacks {
        Stacks::parse(&run(cmd!(
            pilotlight(),
            "query",
            "--url",
            self.ui,
            selector,
            "-o",
            "-"
        )))
    }

    /// Asks until this many samples with the frame have arrived.
    #[track_caller]
    pub fn wait_for(&self, frame: &str, samples: u64) -> Stacks {
        let arrived = |stacks: &Stacks| stacks.with(frame).total() >= samples;
        wait_until(|| Some(self.query("{}")).filter(arrived))
            .unwrap_or_else(|| panic!("{frame} never arrived:\n{}", self.process.stderr()))
    }
}

/// Starts an agent, and waits until it is sampling.
#[track_caller]
pub fn agent(collector: &str, options: &[&str]) -> Process {
    let mut command = cmd!(
        pilotlight(),
        "agent",
        "--collector",
        collector,
        "-F",
        rate().to_string()
    );
    command.args(options);
    let mut process = Process::start(command);
    process.wait_for_line("sampling ");
    process
}

/// Asks with curl, and returns the status and the body. The status is 0 where there is no answer.
pub fn curl(url: &str, options: &[&str]) -> (u16, String) {
    let mut curl = cmd!(
        tool("curl"),
        "--disable",
        "--silent",
        "--show-error",
        "--noproxy",
        "*"
    );
    curl.args(["--write-out", "\n%{http_code}"])
        .args(options)
        .arg(url);
    let output = Process::start(curl).finish();
    let (body, status) = output.stdout.rsplit_once('\n').unwrap();
    (status.parse().unwrap(), body.to_owned() + &output.stderr)
}

/// One value from the `/metrics` of a server.
#[track_caller]
pub fn metric(server: &str, name: &str) -> f64 {
    // A guest has no curl.
    let mut stream = TcpStream::connect(server.trim_start_matches("http://")).unwrap();
    stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
    let text = io::read_to_string(stream).unwrap();
    let value = text
        .lines()
        .find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok());
    value.unwrap_or_else(|| panic!("no {name} in:\n{text}"))
}

/// Waits until a metric is at least `least`, and returns it.
#[track_caller]
pub fn metric_reaches(server: &str, name: &str, least: f64) -> f64 {
    let reached = wait_until(|| Some(metric(server, name)).filter(|&value| value >= least));
    reached.unwrap_or_else(|| panic!("{name} stays below {least}"))
}
