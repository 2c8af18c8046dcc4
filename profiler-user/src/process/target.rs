//! Which processes to profile, and how the kernel is told.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use profiler_unwind::kernel::selected;

use crate::kernel::Filter;
use crate::kernel::bpf::Selection;
use crate::process::procfs;

/// Processes outside the agent's PID namespace are never profiled.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Target {
    All,
    /// These processes and their descendants, present and future.
    Pids(Vec<u32>),
    /// This process, and only those descendants that start from now on.
    Process(u32),
    /// The tasks in this cgroup v2 folder and below it.
    Cgroup(PathBuf),
    /// Whatever [`Profiler::include`](crate::Profiler::include) is given, and its descendants.
    Commands,
}

impl Target {
    /// Fails if the target does not exist.
    pub(crate) fn filter(&self) -> Result<Filter> {
        Ok(match self {
            Self::All => Filter::All,
            Self::Commands => Filter::Processes,
            Self::Pids(pids) => {
                pids.iter().try_for_each(|&pid| check_pid(pid))?;
                Filter::Processes
            }
            Self::Process(pid) => check_pid(*pid).map(|()| Filter::Processes)?,
            Self::Cgroup(path) => Filter::Cgroup(cgroup_id(path)?),
        })
    }

    /// Selects the processes that already run, and returns them.
    pub(crate) fn select_existing(&self, selection: Option<&Selection>) -> Vec<u32> {
        match (self, selection) {
            (Self::All, _) => procfs::pids().collect(),
            (Self::Cgroup(path), _) => cgroup_members(path),
            (Self::Pids(roots), Some(selection)) => select_trees(roots, selection),
            (Self::Process(pid), Some(selection)) => {
                selection.set(*pid, selected::YES);
                vec![*pid]
            }
            _ => Vec::new(),
        }
    }
}

pub(crate) fn check_pid(pid: u32) -> Result<()> {
    match procfs::status(pid) {
        None => bail!("no process has PID {pid}: look it up with `ps`, in this PID namespace"),
        Some(status) if status.pid != pid => {
            bail!(
                "{pid} is a thread of process {0}: pass --pid {0}",
                status.pid
            )
        }
        Some(status) if !status.running => bail!("process {pid} has exited"),
        Some(_) => Ok(()),
    }
}

/// A process that is selected passes that on when it forks, so only older children need a search.
fn select_trees(roots: &[u32], selection: &Selection) -> Vec<u32> {
    roots
        .iter()
        .for_each(|&pid| selection.set(pid, selected::YES));
    let mut parents = rustc_hash::FxHashMap::default();
    loop {
        let mut grew = false;
        for pid in procfs::pids().filter(|&pid| !selection.contains(pid)) {
            let parent = *parents
                .entry(pid)
                .or_insert_with(|| procfs::status(pid).map(|s| s.parent));
            if parent.is_some_and(|parent| selection.contains(parent)) {
                selection.set(pid, selected::YES);
                grew = true;
            }
        }
        if !grew {
            return procfs::pids()
                .filter(|&pid| selection.contains(pid))
                .collect();
        }
    }
}

/// A cgroup's id is the inode number of its folder.
fn cgroup_id(path: &Path) -> Result<u64> {
    let shown = path.display();
    let folder = fs::metadata(path)
        .with_context(|| format!("no cgroup at {shown}: give a folder under /sys/fs/cgroup"))?;
    ensure!(
        folder.is_dir() && rustix::fs::statfs(path)?.f_type == libc::CGROUP2_SUPER_MAGIC,
        "{shown} is not a cgroup v2 folder: give one under /sys/fs/cgroup, or under \
         /sys/fs/cgroup/unified on hosts that also have cgroup v1"
    );
    Ok(folder.ino())
}

fn cgroup_members(path: &Path) -> Vec<u32> {
    let own = fs::read_to_string(path.join("cgroup.procs")).unwrap_or_default();
    let mut pids: Vec<u32> = own.lines().filter_map(|line| line.parse().ok()).collect();
    for entry in fs::read_dir(path).into_iter().flatten().flatten() {
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            pids.extend(cgroup_members(&entry.path()));
        }
    }
    pids
}
