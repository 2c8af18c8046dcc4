//! Opens the files that a process writes about its code: in its root, under its own PID, and only
//! if they are plain files of its own user.

use std::fs::{self, File};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags, ResolveFlags};
use rustix::time::{ClockId, clock_gettime};

use crate::host;
use crate::host::time::SECOND;
use crate::process::{MappedFile, procfs};

const PATH_ONLY: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);
const CONFINED: ResolveFlags = ResolveFlags::IN_ROOT.union(ResolveFlags::NO_MAGICLINKS);

/// A file, none at all, or the reason why the one that is there is ignored.
pub(in crate::runtimes) type Found = Result<Option<File>, &'static str>;

pub(in crate::runtimes) struct Target {
    pid: u32,
    /// In its own PID namespace.
    own_pid: u32,
    /// Real, effective, saved and for files.
    users: Vec<u32>,
    /// In clock ticks since boot.
    started: u64,
    /// Held, since a map may be written as the process exits.
    tmp: Option<OwnedFd>,
}

fn start_time(pid: u32) -> Option<u64> {
    procfs::stat_field(pid, 22)
}

fn root_link(pid: u32) -> String {
    format!("/proc/{}/root", procfs::living_thread(pid))
}

fn root(pid: u32) -> Option<OwnedFd> {
    rustix::fs::open(root_link(pid), PATH_ONLY, Mode::empty()).ok()
}

impl Target {
    /// `None` unless the process that had this PID at the monotonic time `seen` still has it.
    pub fn open(pid: u32, seen: u64) -> Option<Self> {
        let started = start_time(pid)?;
        let status = fs::read(format!("/proc/{pid}/status")).ok()?;
        let status = String::from_utf8_lossy(&status);
        let numbers = |name| -> Option<Vec<u32>> {
            let line = status.lines().find_map(|line| line.strip_prefix(name))?;
            line.split_whitespace().map(|n| n.parse().ok()).collect()
        };
        let tmp = |root| rustix::fs::openat2(root, "/tmp", PATH_ONLY, Mode::empty(), CONFINED).ok();
        let target = Self {
            pid,
            own_pid: numbers("NStgid:").map_or(Some(pid), |pids| pids.last().copied())?,
            users: numbers("Uid:")?,
            started,
            tmp: root(pid).and_then(tmp),
        };
        let since_seen = host::time::monotonic().saturating_sub(seen);
        (target.age() >= since_seen && target.is_alive()).then_some(target)
    }

    /// In nanoseconds, rounded up.
    fn age(&self) -> u64 {
        let now = clock_gettime(ClockId::Boottime);
        let tick = SECOND / rustix::param::clock_ticks_per_second();
        (now.tv_sec as u64 * SECOND + now.tv_nsec as u64).saturating_sub(self.started * tick)
    }

    pub fn is_alive(&self) -> bool {
        start_time(self.pid) == Some(self.started)
    }

    pub fn own_pid(&self) -> u32 {
        self.own_pid
    }

    pub fn perf_map(&self) -> Found {
        let name = format!("perf-{}.map", self.own_pid);
        let flags = PATH_ONLY | OFlags::NOFOLLOW;
        let open = |tmp| rustix::fs::openat(tmp, name, flags, Mode::empty()).ok();
        let Some(file) = self.check(self.tmp.as_ref().and_then(open))? else {
            return Ok(None);
        };
        // Nobody removes these files, and PIDs come round again. The slack is for coarse file times.
        let started = host::time::unix().saturating_sub(self.age() + SECOND / 50);
        let is_fresh = |stat: fs::Metadata| {
            i128::from(stat.mtime()) * i128::from(SECOND) + i128::from(stat.mtime_nsec())
                >= started.into()
        };
        match file.metadata().is_ok_and(is_fresh) {
            true => Ok(Some(file)),
            false => Err("it is older than the process"),
        }
    }

    /// `mapped` is as `/proc` shows it, and `direct` is its entry in `map_files`, which takes more
    /// privileges than its path but outlasts it.
    pub fn jitdump(&self, mapped: &MappedFile, direct: &Path) -> Found {
        let by_path = || {
            let seen_at = fs::read_link(root_link(self.pid)).ok()?;
            let path = mapped.path.strip_prefix(seen_at).unwrap_or(&mapped.path);
            let (path, flags) = (PathBuf::from("/").join(path), PATH_ONLY | OFlags::NOFOLLOW);
            let handle = rustix::fs::openat2(root(self.pid)?, path, flags, Mode::empty(), CONFINED);
            let is_mapped = |stat: rustix::fs::Stat| stat.st_ino == mapped.inode.number;
            (handle.ok()).filter(|handle| rustix::fs::fstat(handle).is_ok_and(is_mapped))
        };
        let direct = rustix::fs::open(direct, PATH_ONLY, Mode::empty());
        self.check(direct.ok().or_else(by_path))
    }

    /// Opening anything but a regular file for reading could block, or have effects.
    fn check(&self, handle: Option<OwnedFd>) -> Found {
        let Some(handle) = handle.map(File::from) else {
            return Ok(None);
        };
        let stat = handle.metadata().map_err(|_| "it cannot be examined")?;
        if stat.is_symlink() || (stat.is_file() && stat.nlink() > 1) {
            Err("it is a link")
        } else if !stat.is_file() {
            Err("it is not a regular file")
        } else if !self.users.contains(&stat.uid()) {
            Err("it belongs to another user")
        } else {
            let file = File::open(format!("/proc/self/fd/{}", handle.as_raw_fd()));
            file.map(Some).map_err(|_| "it cannot be opened")
        }
    }
}
