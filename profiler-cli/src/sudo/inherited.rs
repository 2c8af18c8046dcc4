//! What a command would have inherited from the process that called sudo, and sudo takes away.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::{fs, io};

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::unistd::{Gid, Uid};
use rustix::fs::Mode;
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

use super::identity::Ids;

pub(super) type Environment = BTreeMap<OsString, OsString>;

pub(super) fn environment(pid: u32) -> io::Result<Environment> {
    let bytes = fs::read(format!("/proc/{pid}/environ"))?;
    let pair = |entry: &[u8]| {
        let (name, value) = entry.split_at(entry.iter().position(|&byte| byte == b'=')?);
        Some((
            OsStr::from_bytes(name).into(),
            OsStr::from_bytes(&value[1..]).into(),
        ))
    };
    Ok(bytes.split(|&byte| byte == 0).filter_map(pair).collect())
}

pub(super) struct Inherited {
    umask: Mode,
    limits: Vec<(u32, libc::rlimit)>,
    /// Open files past the standard three, as of `<(...)` or make's job server, and their numbers.
    files: Vec<(OwnedFd, RawFd)>,
}

/// The numbers in one line of a file such as `/proc/PID/status`.
fn numbers(text: &str, key: &str, radix: u32) -> Option<Vec<u32>> {
    let line = text.lines().find_map(|line| line.strip_prefix(key))?;
    line.split_whitespace()
        .map(|word| u32::from_str_radix(word, radix).ok())
        .collect()
}

/// The rows of `/proc/PID/limits`, which are in the order of the resources' numbers. `prlimit`
/// would need CAP_SYS_RESOURCE for another user's process, and root in a container lacks that.
fn limits(table: &str) -> Vec<(u32, libc::rlimit)> {
    let limit = |(resource, row): (u32, &str)| {
        let mut values = row.split_whitespace().filter_map(|word| match word {
            "unlimited" => Some(libc::RLIM_INFINITY),
            word => word.parse().ok(),
        });
        let (rlim_cur, rlim_max) = (values.next()?, values.next()?);
        Some((resource, libc::rlimit { rlim_cur, rlim_max }))
    };
    (0..).zip(table.lines().skip(1)).filter_map(limit).collect()
}

impl Inherited {
    pub fn read(pid: u32) -> Result<(Ids, Self)> {
        let status = fs::read(format!("/proc/{pid}/status"))?;
        let status = String::from_utf8_lossy(&status);
        let all = |key, radix| numbers(&status, key, radix).context(key);
        let first = |key, radix| all(key, radix)?.first().copied().context(key);
        let ids = Ids {
            user: Uid::from_raw(first("Uid:", 10)?),
            group: Gid::from_raw(first("Gid:", 10)?),
            groups: all("Groups:", 10)?.into_iter().map(Gid::from_raw).collect(),
        };
        let inherited = Self {
            umask: Mode::from_raw_mode(first("Umask:", 8)?),
            limits: limits(&fs::read_to_string(format!("/proc/{pid}/limits"))?),
            files: files(pid)?,
        };
        Ok((ids, inherited))
    }

    /// For the child, before `exec`.
    pub fn restore(&self) -> io::Result<()> {
        rustix::process::umask(self.umask);
        for (copy, number) in &self.files {
            // SAFETY: whatever has this number now would be closed by `exec`, and is not used before.
            unsafe {
                Errno::result(libc::dup2(copy.as_raw_fd(), *number))?;
                Errno::result(libc::fcntl(*number, libc::F_SETFD, 0))?;
            }
        }
        for (resource, limit) in &self.limits {
            let (resource, mut allowed) = (*resource as _, *limit);
            // SAFETY: the calls only read `limit`, and read or write `allowed`.
            unsafe {
                // Without CAP_SYS_RESOURCE, a hard limit that sudo has lowered stays as it is.
                if libc::setrlimit(resource, limit) != 0 {
                    libc::getrlimit(resource, &mut allowed);
                    allowed.rlim_cur = limit.rlim_cur.min(allowed.rlim_max);
                    libc::setrlimit(resource, &allowed);
                }
            }
        }
        Ok(())
    }
}

/// Each copy gets its own number here if that is free, and otherwise a higher one. So no file that
/// is opened later has such a number, and moving them in rising order overwrites none too soon.
fn files(pid: u32) -> Result<Vec<(OwnedFd, RawFd)>> {
    let is_inherited = |number: &RawFd| {
        let info = fs::read_to_string(format!("/proc/{pid}/fdinfo/{number}")).unwrap_or_default();
        let flags = numbers(&info, "flags:", 8).and_then(|mut flags| flags.pop());
        *number > 2 && flags.is_some_and(|flags| flags & libc::O_CLOEXEC as u32 == 0)
    };
    let entries = fs::read_dir(format!("/proc/{pid}/fd"))?.flatten();
    let open = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let mut wanted = Vec::from_iter(open.filter(is_inherited));
    wanted.sort_unstable();
    let pid = Pid::from_raw(pid as i32).context("it is no process")?;
    let copy = |number| {
        let process = pidfd_open(pid, PidfdFlags::empty())?;
        let copy = pidfd_getfd(&process, number, PidfdGetfdFlags::empty())?;
        drop(process);
        match copy.as_raw_fd() == number {
            true => Ok((copy, number)),
            false => Ok((rustix::io::fcntl_dupfd_cloexec(copy, number)?, number)),
        }
    };
    wanted.into_iter().map(copy).collect()
}
