//! Runs this same command line again through sudo.

use std::io::{IsTerminal, stderr, stdin};
use std::path::Path;
use std::process::ExitStatus;

use anyhow::Context;
use nix::unistd::Uid;
use rustix::process::{Pid, Signal, kill_process};
use tokio::process::Command;
use tokio::signal::unix::{SignalKind, signal};

/// Whether privileges are missing, sudo could give them, and someone is there to answer it.
pub fn should_ask() -> bool {
    (stdin().is_terminal() || stderr().is_terminal())
        && !Uid::effective().is_root()
        && !profiler_user::has_privileges()
}

/// This process stays, since the other one copies the command's environment from it.
pub async fn ask(sudo: &Path) -> anyhow::Result<ExitStatus> {
    let (mut interrupt, mut terminate) = (
        signal(SignalKind::interrupt())?,
        signal(SignalKind::terminate())?,
    );
    let mut command = Command::new(sudo);
    command.arg("--").arg(std::env::current_exe()?);
    command.args(["record", &format!("--caller={}", std::process::id())]);
    command.args(std::env::args_os().skip(2));
    let mut child = command.spawn().context("cannot run sudo")?;
    loop {
        let signal = tokio::select! {
            status = child.wait() => return Ok(status?),
            _ = interrupt.recv() => Signal::INT,
            _ = terminate.recv() => Signal::TERM,
        };
        if let Some(pid) = child.id().and_then(|pid| Pid::from_raw(pid as i32)) {
            // It fails only if sudo has just ended.
            let _ = kill_process(pid, signal);
        }
    }
}
