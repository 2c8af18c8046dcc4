//! Running `pilotlight record` and reading what it wrote.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use serde_json::Value;
use tempfile::TempDir;

use crate::machine::{rate, scratch};
use crate::{Finished, Process, Stacks};

/// The binary under test: `E2E_PILOTLIGHT`, or else the one that was built beside the tests.
pub fn pilotlight() -> PathBuf {
    let path = env::var_os("E2E_PILOTLIGHT").map_or_else(
        || {
            env::current_exe()
                .unwrap()
                .parent()
                .unwrap()
                .with_file_name("pilotlight")
        },
        PathBuf::from,
    );
    assert!(path.is_file(), "no {}: run `cargo build`", path.display());
    path
}

/// Records a command from start to end.
#[track_caller]
pub fn record(workload: Command) -> Recording {
    recorder().command(workload)
}

/// A recording that is yet to be set up.
pub fn recorder() -> Recorder {
    Recorder::with(Command::new(pilotlight()))
}

/// A `pilotlight record` command line.
pub struct Recorder {
    command: Command,
    rate: u32,
    folder: TempDir,
}

/// A recording in progress.
pub struct Live {
    pub process: Process,
    folder: TempDir,
    /// False where the folded values are microseconds or events.
    counts_samples: bool,
}

/// A finished recording.
pub struct Recording {
    pub stacks: Stacks,
    pub stats: Value,
    pub output: Finished,
}

impl Recorder {
    /// Records with this command, which ends in the path of a `pilotlight` binary.
    pub fn with(mut command: Command) -> Self {
        let folder = scratch();
        command.arg("record").env_remove("DEBUGINFOD_URLS");
        command.arg("-o").arg(folder.path().join("out.folded"));
        command.arg("--stats").arg(folder.path().join("stats.json"));
        Self {
            command,
            rate: rate(),
            folder,
        }
    }

    pub fn rate(self, rate: u32) -> Self {
        Self { rate, ..self }
    }

    pub fn options(mut self, options: &[&str]) -> Self {
        self.command.args(options);
        self
    }

    /// Writes this file too.
    pub fn output(mut self, path: &Path) -> Self {
        self.command.arg("-o").arg(path);
        self
    }

    /// Records a command from start to end.
    #[track_caller]
    pub fn command(self, workload: Command) -> Recording {
        self.launch(workload).finish()
    }

    /// Starts to record a command.
    #[track_caller]
    pub fn launch(mut self, workload: Command) -> Live {
        self.command.args(["-F", &self.rate.to_string(), "--"]);
        self.command
            .arg(workload.get_program())
            .args(workload.get_args());
        let variables = workload
            .get_envs()
            .filter_map(|(name, value)| Some((name, value?)));
        self.command.envs(variables);
        self.spawn()
    }

    /// Starts to record a target such as `["--pid", "1"]`, and waits until sampling is live.
    #[track_caller]
    pub fn attach(mut self, target: &[&str]) -> Live {
        self.command
            .args(["-F", &self.rate.to_string()])
            .args(target);
        self.spawn()
    }

    /// Attaches to a gated workload, lets it go, and records it to its end.
    #[track_caller]
    pub fn follow(self, mut workload: Process) -> Recording {
        let live = self.attach(&["--pid", &workload.pid()]);
        workload.release();
        workload.finish().succeeded();
        live.finish()
    }

    #[track_caller]
    fn spawn(self) -> Live {
        let counts_samples = !self
            .command
            .get_args()
            .any(|word| word == "wall" || word == "tasks" || word == "--event");
        let mut process = Process::start(self.command);
        process.wait_for_line("sampling ");
        Live {
            process,
            folder: self.folder,
            counts_samples,
        }
    }
}

impl Live {
    /// Waits for the recording to end by itself.
    #[track_caller]
    pub fn finish(self) -> Recording {
        let output = self.process.finish().succeeded();
        let read = |name| fs::read_to_string(self.folder.path().join(name)).unwrap();
        let recording = Recording {
            stacks: Stacks::parse(&read("out.folded")),
            stats: serde_json::from_str(&read("stats.json")).unwrap(),
            output,
        };
        // Every recording accounts for every sample.
        let [samples, lost, taken] = ["samples", "lost", "taken"].map(|key| recording.stat(key));
        assert_eq!(samples + lost, taken, "{:#}", recording.stats);
        if self.counts_samples {
            assert_eq!(
                recording.stacks.total() as f64,
                samples,
                "{:#}",
                recording.stats
            );
        }
        recording
    }

    /// Ends the recording with SIGINT.
    #[track_caller]
    pub fn interrupt(self) -> Recording {
        self.process.signal(rustix::process::Signal::INT);
        self.finish()
    }
}

impl Recording {
    /// A number from `--stats`.
    #[track_caller]
    pub fn stat(&self, key: &str) -> f64 {
        let value = self.stats[key].as_f64();
        value.unwrap_or_else(|| panic!("no number {key} in {:#}", self.stats))
    }
}
