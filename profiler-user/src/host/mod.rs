//! What this host offers: its kernel, our privileges on it, its CPUs and its clocks.

pub(crate) mod cpus;
pub(crate) mod descriptors;
pub(crate) mod kernel;
pub(crate) mod privileges;
pub(crate) mod time;

use anyhow::{Result, ensure};

pub(crate) fn name() -> String {
    rustix::system::uname()
        .nodename()
        .to_string_lossy()
        .into_owned()
}

/// The kernel gives PIDs as our namespace numbers them, so `/proc` has to do the same.
pub(crate) fn check_proc() -> Result<()> {
    let own = std::fs::read_link("/proc/self").ok();
    ensure!(
        own.is_some_and(|own| own.as_os_str() == std::process::id().to_string().as_str()),
        "/proc is missing or belongs to another PID namespace: mount this namespace's own \
         (`mount -t proc proc /proc`, or `unshare --mount-proc`)"
    );
    Ok(())
}
