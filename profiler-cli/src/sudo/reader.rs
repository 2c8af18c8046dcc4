//! Reads files with no more rights than whoever asked for the recording.

use std::ffi::CString;

use anyhow::Context;
use nix::unistd::{self, User};
use rustix::thread::{self, CapabilitySet, CapabilitySets, Gid, Uid};

/// Changes this thread alone, for good.
fn give_up_privileges() -> anyhow::Result<()> {
    if let Some((user, group)) = super::caller() {
        let groups = match User::from_uid(user)? {
            Some(account) => unistd::getgrouplist(&CString::new(account.name)?, group)?,
            None => vec![group],
        };
        let raw = |group: unistd::Gid| Gid::from_raw(group.as_raw());
        let (user, group) = (Uid::from_raw(user.as_raw()), raw(group));
        thread::set_thread_groups(&Vec::from_iter(groups.into_iter().map(raw)))?;
        thread::set_thread_res_gid(group, group, group)?;
        thread::set_thread_res_uid(user, user, user)?;
    }
    // They may also have come from the executable's file.
    if !unistd::Uid::effective().is_root() {
        let none = CapabilitySet::empty();
        let sets = CapabilitySets {
            effective: none,
            permitted: none,
            inheritable: none,
        };
        thread::set_capabilities(None, sets)?;
    }
    Ok(())
}

/// Runs `work` on a thread that is the caller of sudo, if there is one. So are the threads that it starts.
pub fn as_caller<T: Send>(work: impl FnOnce() -> T + Send) -> anyhow::Result<T> {
    let unprivileged = || give_up_privileges().map(|()| work());
    let ended = std::thread::scope(|scope| scope.spawn(unprivileged).join());
    let result = ended.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
    result.context("cannot give up privileges to read source files")
}
