//! A tree of cgroups that a test makes for its own processes.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::Process;

/// Removed, with all below it, when dropped.
pub struct Cgroup(pub PathBuf);

impl Cgroup {
    /// In the cgroup v2 hierarchy.
    pub fn create() -> Self {
        let mounts = fs::read_to_string("/proc/self/mounts").unwrap();
        let mount = mounts.lines().map(|line| Vec::from_iter(line.split(' ')));
        let mount = mount.into_iter().find(|fields| fields[2] == "cgroup2");
        Self::under(Path::new(mount.expect("no cgroup v2 is mounted")[1]))
    }

    pub fn under(parent: &Path) -> Self {
        Self(
            tempfile::Builder::new()
                .prefix("pilotlight-")
                .tempdir_in(parent)
                .unwrap()
                .keep(),
        )
    }

    pub fn path(&self) -> &str {
        self.0.to_str().unwrap()
    }

    /// Starts a gated workload, and moves it to a path below this one.
    #[track_caller]
    pub fn admit(&self, workload: Command, below: &str) -> Process {
        let folder = self.0.join(below);
        fs::create_dir_all(&folder).unwrap();
        let process = Process::gated(workload);
        fs::write(folder.join("cgroup.procs"), process.pid()).unwrap();
        process
    }
}

fn remove(folder: &Path) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            remove(&entry.path());
        }
    }
    let _ = fs::remove_dir(folder);
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        remove(&self.0);
    }
}
