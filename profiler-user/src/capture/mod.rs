//! One sample, saved with all that its walk and its naming have read.
//!
//! A capture replays with no privileges and without its runtime, so a test can cover every version
//! in a moment, and a wrong stack can travel as a file. `cargo xtask capture` makes them.

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod arch;
mod live;
mod spans;
mod walk;

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow, ensure};
use profiler_unwind::stop::Stop;
use profiler_unwind::walk::Code;
use serde::{Deserialize, Serialize};

use self::spans::Spans;
use self::walk::{Evidence, Start};
pub use self::walk::{Function, Stack};
use crate::runtimes::{self, SavedFacts};

const FORMAT: u32 = 1;

#[derive(Clone, Serialize, Deserialize)]
pub struct Capture {
    format: u32,
    architecture: String,
    /// The runtime's name and version.
    pub description: String,
    /// What the runtime itself said of the stack: `function (file:line)`, from the root.
    pub backtrace: Vec<String>,
    runtime: SavedFacts,
    start: Start,
    /// By address: the frame's word and its packed rule, if it has one.
    code: BTreeMap<u64, (u64, Option<u64>)>,
    memory: Spans,
}

impl Capture {
    /// Stops one thread of a child process, by its id, and leaves it stopped.
    pub fn take(pid: u32, backtrace: Vec<String>) -> Result<Self> {
        live::take(pid, backtrace)
    }

    pub fn parse(text: &str) -> Result<Self> {
        let capture: Self = serde_json::from_str(text).context("this is no capture")?;
        let (format, architecture) = (capture.format, &capture.architecture);
        ensure!(
            format == FORMAT && architecture == std::env::consts::ARCH,
            "this is a capture of format {format} for {architecture}, which this build cannot replay"
        );
        Ok(capture)
    }

    /// Runs the kernel's steps and the agent's naming over what was saved.
    pub fn replay(&self) -> Result<Stack> {
        let runtime = runtimes::restore(&self.runtime).map_err(|why| anyhow!(why))?;
        walk::run(self, &runtime, &self.start, 0)
    }

    /// The saved bytes, for tests that search or damage them.
    pub fn memory(&mut self) -> impl Iterator<Item = &mut [u8]> {
        self.memory.contents()
    }
}

impl Evidence for Capture {
    fn read(&self, address: u64, out: &mut [u8]) -> bool {
        self.memory.read(address, out).is_some()
    }

    fn code_at(&self, address: u64) -> Result<Code, Stop> {
        let &(word, rule) = self.code.get(&address).ok_or(Stop::NotCode)?;
        Ok(Code {
            word: bytemuck::cast(word),
            rule: rule.map(bytemuck::cast),
        })
    }
}
