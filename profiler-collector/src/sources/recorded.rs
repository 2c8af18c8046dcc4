//! The files of a recording that has just ended, each as the process that ran it sees it.

use std::collections::BTreeMap;
use std::fs;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::time::SystemTime;

use profiler_model::{LabelsId, Profile, label};
use rustc_hash::{FxHashMap, FxHashSet};
use rustix::fs::ResolveFlags;
use rustix::time::{ClockId, clock_gettime};

use super::folder::{self, Opened, open_root};
use super::miss::{Lookup, Miss};
use super::name::Name;

const SECOND: u64 = 1_000_000_000;
const SOURCE_EXTENSIONS: &str = "asm c cc cjs cpp cs cts cu cxx d f f90 go h hh hpp hxx inc inl java js jsx kt \
    lua m mjs module mts nim php phtml pl pm pxd py pyx rb rs s svelte swift tcc ts tsx vue zig";

#[derive(Clone, Debug)]
struct Process {
    pid: u32,
    container: String,
    /// The host's file of the same name is not its file.
    is_apart: bool,
    /// In Unix nanoseconds, if it still runs.
    started: Option<u64>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Recorded {
    processes: Vec<Process>,
    /// For each source file and module: the processes that ran it, the busiest first.
    users: FxHashMap<String, Vec<usize>>,
}

/// A file, and what is known of the processes that ran it.
pub(super) struct Seen {
    pub opened: Opened,
    /// Where the process has a root of its own.
    pub inside: Option<u32>,
    pub started: Option<u64>,
    pub in_several_containers: bool,
}

/// A program chooses its files' names, and must not get the profiler to copy a key or a password file.
pub(super) fn check_is_source(path: &str, text: &str) -> Result<(), Miss> {
    let extension = path.rsplit_once('.').map_or("", |it| it.1);
    let is_named = (SOURCE_EXTENSIONS.split(' ')).any(|it| it.eq_ignore_ascii_case(extension));
    match is_named || text.starts_with("#!") || path.contains("/include/c++/") {
        true => Ok(()),
        false => Err(Miss::because(
            "a file of this kind is read only under --source-dir or the current folder",
        )),
    }
}

/// When a process started, in Unix nanoseconds, rounded up to a clock tick.
fn start_time(pid: u32) -> Option<u64> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    let stat = String::from_utf8_lossy(&stat);
    let ticks: u64 = stat.rsplit_once(") ")?.1.split(' ').nth(19)?.parse().ok()?;
    let uptime = clock_gettime(ClockId::Boottime);
    let uptime = uptime.tv_sec as u64 * SECOND + uptime.tv_nsec as u64;
    let boot = crate::unix_nanos(SystemTime::now()).checked_sub(uptime)?;
    Some(boot + (ticks + 1) * (SECOND / rustix::param::clock_ticks_per_second()))
}

impl Process {
    fn new(profile: &Profile, labels: LabelsId) -> Self {
        let label = |name| profile.tables.label(labels, name).unwrap_or_default();
        let pid = label(label::PROCESS_PID).parse().unwrap_or(0);
        let inode = |path: &str| fs::metadata(path).map(|it| (it.dev(), it.ino())).ok();
        let root = inode(&format!("/proc/{pid}/root"));
        let is_apart = match root {
            Some(_) => root != inode("/"),
            None => !is_own_container(label(label::CONTAINER_ID)),
        };
        Self {
            pid,
            container: label(label::CONTAINER_ID).into(),
            is_apart,
            started: start_time(pid),
        }
    }

    fn root(&self) -> Option<OwnedFd> {
        open_root(format!("/proc/{}/root", self.pid).as_ref()).ok()
    }
}

/// The empty id is the host's.
fn is_own_container(id: &str) -> bool {
    id.is_empty() || fs::read_to_string("/proc/self/cgroup").is_ok_and(|own| own.contains(id))
}

impl Recorded {
    pub fn new(profile: &Profile) -> Self {
        let mut by_process = BTreeMap::<LabelsId, (u64, FxHashSet<_>)>::new();
        for sample in &profile.samples {
            let (total, stacks) = by_process.entry(sample.process).or_default();
            *total = total.saturating_add(sample.value);
            stacks.insert(sample.stack);
        }
        let mut by_process = Vec::from_iter(by_process);
        by_process.sort_by_key(|(_, (total, _))| std::cmp::Reverse(*total));
        let (tables, mut recorded) = (&profile.tables, Self::default());
        for (labels, (_, stacks)) in by_process {
            let locations = stacks.iter().flat_map(|&stack| &tables[stack].locations);
            let mut names = FxHashSet::default();
            for &id in FxHashSet::from_iter(locations) {
                names.extend(tables[id].module.map(|module| tables[module].path));
                names.extend(tables[id].lines.iter().map(|it| tables[it.function].file));
            }
            for name in names {
                let users = recorded.users.entry(tables[name].into()).or_default();
                users.push(recorded.processes.len());
            }
            recorded.processes.push(Process::new(profile, labels));
        }
        recorded
    }

    /// `path` is `name` as the profile spells it.
    pub fn open(&self, path: &str, name: &Name) -> Lookup<Seen> {
        let users = self.users.get(path).into_iter().flatten();
        let users = Vec::from_iter(users.map(|&index| &self.processes[index]));
        let Some(busiest) = users.first().filter(|_| name.is_absolute) else {
            return Ok(None);
        };
        // A worker that has ended is often outlived by another of its container.
        let is_beside =
            |it: &&Process| !it.container.is_empty() && it.container == busiest.container;
        let mut candidates = [*busiest]
            .into_iter()
            .chain(self.processes.iter().filter(is_beside));
        let root = match candidates.find_map(Process::root) {
            Some(root) => root,
            None if busiest.is_apart => {
                return Err(Miss::because(
                    "its process has a root of its own, and has ended or is another user's",
                ));
            }
            None => open_root("/".as_ref())?,
        };
        let opened = folder::open(&root, &name.relative(), ResolveFlags::IN_ROOT)?;
        Ok(opened.map(|opened| Seen {
            opened,
            inside: busiest.is_apart.then_some(busiest.pid),
            started: busiest.started,
            in_several_containers: users.iter().any(|it| it.container != busiest.container),
        }))
    }
}
