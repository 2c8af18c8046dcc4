//! Runs this same command line again through sudo.

use std::ffi::OsString;
use std::io::{IsTerminal, stderr, stdin};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{ExitCode, ExitStatus};

use anyhow::Context;
use nix::unistd::Uid;
use rustix::process::{Pid, Signal, kill_process};
use tokio::process::Command;
use tokio::signal::unix::{SignalKind, signal};

use super::UserArgs;
use crate::programs;

/// Whether privileges are missing, sudo could give them, and someone is there to answer it.
fn should_ask() -> bool {
    (stdin().is_terminal() || stderr().is_terminal())
        && !Uid::effective().is_root()
        && !profiler_user::has_privileges()
}

/// Gives the status of that run, or `None` if this process is to go on. `launch` is for
/// subcommands that can run a command: who is to run it, and its words.
pub async fn run_again(
    launch: Option<(&UserArgs, &[OsString])>,
) -> anyhow::Result<Option<ExitCode>> {
    let sudo = programs::find("sudo".as_ref(), std::env::var_os("PATH").as_ref());
    let Some(sudo) = sudo.filter(|_| should_ask()) else {
        return Ok(None);
    };
    let mut message = String::from("asking sudo for the privileges to profile");
    if let Some((user, [_, ..])) = launch {
        // A mistake is better found before the password is typed.
        let name = user.account()?.map_or("you".into(), |account| account.name);
        message += &format!("; the command runs as {name}");
    }
    eprintln!("{message}");
    Ok(Some(exit_code(ask(&sudo, launch.is_some()).await?)))
}

/// As shells give it.
pub fn exit_code(status: ExitStatus) -> ExitCode {
    (status.code().unwrap_or(128 + status.signal().unwrap_or(0)) as u8).into()
}

/// This process stays, since the other one copies the command's environment from it.
async fn ask(sudo: &Path, names_caller: bool) -> anyhow::Result<ExitStatus> {
    let (mut interrupt, mut terminate) = (
        signal(SignalKind::interrupt())?,
        signal(SignalKind::terminate())?,
    );
    let mut command = Command::new(sudo);
    command.arg("--").arg(std::env::current_exe()?);
    command.args(std::env::args_os().nth(1));
    command.args(names_caller.then(|| format!("--caller={}", std::process::id())));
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
