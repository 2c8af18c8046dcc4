//! The long-running commands: `collector`, `agent` and `up`.

use std::path::Path;
use std::process::Command;

use crate::machine::rate;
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
