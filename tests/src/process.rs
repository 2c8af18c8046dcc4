//! A child process that a test can watch, signal and wait for, and that never outlives it.

use std::fs;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use tempfile::TempDir;

use crate::machine::scratch;

/// Turns a hang into a failure. No test should come near it.
const PATIENCE: Duration = Duration::from_secs(180);

/// Polls until `probe` has an answer, or gives up with `None`.
pub fn wait_until<T>(mut probe: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    while start.elapsed() < PATIENCE {
        if let Some(answer) = probe() {
            return Some(answer);
        }
        std::thread::sleep(Duration::from_millis(5) + start.elapsed() / 50);
    }
    None
}

/// Runs a command that must succeed, and returns its standard output.
#[track_caller]
pub fn run(command: Command) -> String {
    Process::start(command).finish().succeeded().stdout
}

/// A running program. Dropping it kills its process group.
pub struct Process {
    child: Child,
    line: String,
    output: TempDir,
}

/// What a program left behind.
#[derive(Debug)]
pub struct Finished {
    pub line: String,
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Process {
    #[track_caller]
    pub fn start(mut command: Command) -> Self {
        let line = format!("{command:?}");
        let output = scratch();
        let file = |name| fs::File::create(output.path().join(name)).unwrap();
        command.stdin(Stdio::piped()).process_group(0);
        let child = command.stdout(file("out")).stderr(file("err")).spawn();
        let child = child.unwrap_or_else(|error| panic!("cannot start {line}: {error}"));
        Self {
            child,
            line,
            output,
        }
    }

    /// Starts a workload, and holds it at its first `GATE()` until [`Self::release`].
    #[track_caller]
    pub fn gated(mut command: Command) -> Self {
        command.env("GATED", "1");
        let mut process = Self::start(command);
        process.wait_for_line("gate 1");
        process
    }

    /// Lets a workload pass its next `GATE()`.
    pub fn release(&mut self) {
        self.send("\n");
    }

    /// Writes to its standard input.
    pub fn send(&mut self, text: &str) {
        self.child
            .stdin
            .as_ref()
            .unwrap()
            .write_all(text.as_bytes())
            .unwrap();
    }

    pub fn pid(&self) -> String {
        self.child.id().to_string()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn stdout(&self) -> String {
        self.read("out")
    }

    pub fn stderr(&self) -> String {
        self.read("err")
    }

    fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.output.path().join(name)).unwrap()).into_owned()
    }

    /// Waits for a whole line with this prefix on either output, and returns the rest of it.
    #[track_caller]
    pub fn wait_for_line(&mut self, prefix: &str) -> String {
        let found = wait_until(|| {
            let ended = self.child.try_wait().unwrap().is_some();
            let outputs = [self.stdout(), self.stderr()];
            let rest = (outputs.iter())
                .flat_map(|text| text.split_inclusive('\n'))
                .find_map(|line| line.strip_prefix(prefix)?.strip_suffix('\n'));
            (rest.is_some() || ended).then(|| rest.map(str::to_owned))
        });
        match found.flatten() {
            Some(rest) => rest,
            None => panic!("{} never said {prefix:?}:\n{}", self.line, self.stderr()),
        }
    }

    /// Waits until standard error holds this text.
    #[track_caller]
    pub fn wait_for_message(&self, text: &str) {
        let said = wait_until(|| self.stderr().contains(text).then_some(()));
        said.unwrap_or_else(|| panic!("{} never said {text:?}:\n{}", self.line, self.stderr()));
    }

    /// Waits for the program to end by itself.
    #[track_caller]
    pub fn finish(mut self) -> Finished {
        let Some(status) = wait_until(|| self.child.try_wait().unwrap()) else {
            panic!("{} did not end:\n{}", self.line, self.stderr());
        };
        let (line, stdout, stderr) = (self.line.clone(), self.stdout(), self.stderr());
        Finished {
            line,
            status,
            stdout,
            stderr,
        }
    }

    /// Ends the program with SIGTERM, which it must take well.
    #[track_caller]
    pub fn stop(self) -> Finished {
        self.signal(Signal::TERM);
        self.finish().succeeded()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Once the child has been reaped, its ID may be someone else's.
        if let Ok(None) = self.child.try_wait() {
            let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
            let _ = self.child.wait();
        }
    }
}

impl Finished {
    #[track_caller]
    pub fn succeeded(self) -> Self {
        let Self {
            line,
            status,
            stdout,
            stderr,
        } = &self;
        assert!(status.success(), "{line}: {status}\n{stdout}\n{stderr}");
        self
    }

    /// Asserts an orderly failure whose message has all of these words, in any case.
    #[track_caller]
    pub fn assert_refused(&self, words: &[&str]) {
        let message = self.stderr.to_lowercase();
        assert!(matches!(self.status.code(), Some(1..)), "{self:#?}");
        assert!(!message.contains("panicked"), "{self:#?}");
        assert!(
            !message.lines().any(|line| line.starts_with("sampling ")),
            "{self:#?}"
        );
        for word in words {
            assert!(
                message.contains(&word.to_lowercase()),
                "no {word:?} in {self:#?}"
            );
        }
    }
}
