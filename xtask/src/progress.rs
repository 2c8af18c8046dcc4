//! Runs a long command beside others: a line now and then shows what it last said.
//!
//!     Debian packages, 22 s: Unpacking chromium (156.0-1) ...
//!     Debian packages: done in 71 s

use std::fs;
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};

/// A command that ends sooner prints nothing.
const FIRST_LINE_AFTER: Duration = Duration::from_secs(2);
const LINE_EVERY: Duration = Duration::from_secs(20);
/// How much of a failed command's output is shown.
const LAST_LINES: usize = 200;

/// Runs `command` to its end, and returns both of its outputs as one. A failure prints them.
pub fn watch(name: &str, command: &mut Command) -> Result<String> {
    let log = tempfile::NamedTempFile::new()?;
    let output = || String::from_utf8_lossy(&fs::read(&log).unwrap_or_default()).into_owned();
    let mut child = (command.stdin(Stdio::null()))
        .stdout(log.as_file().try_clone()?)
        .stderr(log.as_file().try_clone()?)
        .spawn()
        .with_context(|| format!("{name}: cannot start {}", command.get_program().display()))?;

    let start = Instant::now();
    let (sender, ended) = mpsc::channel();
    thread::spawn(move || sender.send(child.wait()));
    let mut pause = FIRST_LINE_AFTER;
    let status = loop {
        match ended.recv_timeout(pause) {
            Err(RecvTimeoutError::Timeout) => {
                let (seconds, output) = (start.elapsed().as_secs(), output());
                let latest = messages(&output).next_back().unwrap_or("started");
                println!("{name}, {seconds} s: {:.100}", latest.trim());
                pause = LINE_EVERY;
            }
            status => break status??,
        }
    };

    let output = output();
    if !status.success() {
        let lines = Vec::from_iter(messages(&output));
        let last = &lines[lines.len().saturating_sub(LAST_LINES)..];
        eprintln!("{}", last.join("\n"));
        bail!("{name}: {status}");
    }
    if pause == LINE_EVERY {
        println!("{name}: done in {} s", start.elapsed().as_secs());
    }
    Ok(output)
}

/// The lines that are meant for people, which cargo's JSON is not.
fn messages(output: &str) -> impl DoubleEndedIterator<Item = &str> {
    (output.split(['\r', '\n'])).filter(|line| !line.trim().is_empty() && !line.starts_with("{\""))
}
