//! The command that `record` and `top` run: its start, its end and its status.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::process::ExitCode;
use std::time::Duration;

use profiler_user::{Options, Profiler};
use tokio::process::{Child, Command};
use tokio::time::{sleep, timeout};

use crate::shutdown::Shutdown;
use crate::sudo::{Identity, UserArgs, exit_code};
use crate::{programs, sampling};

const POLL: Duration = Duration::from_millis(200);
/// Ctrl-C reaches the command too. This is how long it gets to end and give its status.
const COMMAND_GRACE: Duration = Duration::from_secs(1);

/// Finds who the command runs as, and gives `options` what follows from that user's variables.
pub fn prepare(
    words: &[OsString],
    user: &UserArgs,
    options: &mut Options,
) -> anyhow::Result<Identity> {
    let identity = user.identity()?;
    if let Some(program) = words.first() {
        (user.advice().iter()).for_each(|advice| eprintln!("note: {advice}"));
        (options.preload).extend(programs::behind(program, identity.variable("PATH")));
    }
    options.symbols.debuginfod_urls = sampling::debuginfod_urls(Some(&identity));
    Ok(identity)
}

/// Starts the command, if there is one. A failure is reported, and gives the status that a shell would.
pub fn spawn(
    words: &[OsString],
    identity: Identity,
    profiler: &Profiler,
    redirect: impl FnOnce(&mut Command),
) -> Result<Option<Child>, ExitCode> {
    let Some((program, arguments)) = words.split_first() else {
        return Ok(None);
    };
    let mut command = Command::new(program);
    redirect(command.args(arguments));
    profiler.include(command.as_std_mut());
    identity.apply(command.as_std_mut());
    command.spawn().map(Some).map_err(|error| {
        eprintln!("error: cannot run {program:?}: {error}; check its path and permissions");
        match error.kind() {
            ErrorKind::NotFound => 127.into(),
            _ => 126.into(),
        }
    })
}

pub async fn target_ends(child: Option<&mut Child>, profiler: &Profiler) {
    match child {
        Some(child) => drop(child.wait().await),
        None => {
            while profiler.has_targets() {
                sleep(POLL).await;
            }
        }
    }
}

/// Waits for the command, which is never signalled: after `--duration` it simply runs on.
pub async fn status_of(child: Option<Child>, shutdown: Shutdown) -> anyhow::Result<ExitCode> {
    let Some(mut child) = child else {
        return Ok(ExitCode::SUCCESS);
    };
    let status = tokio::select! {
        status = child.wait() => Ok(status),
        () = shutdown.requested() => timeout(COMMAND_GRACE, child.wait()).await,
    };
    Ok(match status {
        Ok(status) => exit_code(status?),
        Err(_) => ExitCode::SUCCESS,
    })
}
