//! What the system allows this process, and making its allocator give memory back.

use std::fs;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use rustix::process::{Resource, getrlimit, setrlimit};

/// The default where nothing limits the process.
const MAX_UNCONFINED_BYTES: u64 = 4 << 30;
/// Work that was charged less leaves too little behind to be worth a trim.
const WORTH_A_TRIM: usize = 2 << 20;
/// What may lie free besides, so that the next request finds its pages resident.
static SPARE_BYTES: AtomicUsize = AtomicUsize::new(0);

/// Four fifths of the cgroup's limit, which leaves room for sockets and the page cache. Without
/// one, half of the machine's memory, up to 4 GiB.
pub(crate) fn default_memory() -> u64 {
    let system = rustix::system::sysinfo();
    let machine = (system.totalram as u64).saturating_mul(system.mem_unit.into());
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let cgroup = cgroup_limit(&groups, Path::new("/sys/fs/cgroup"));
    let share = match cgroup.filter(|&limit| limit < machine) {
        Some(limit) => limit / 5 * 4,
        None => MAX_UNCONFINED_BYTES.min(machine / 2),
    };
    // This limit also counts memory that was reserved and never touched.
    let data = getrlimit(Resource::Data).current;
    let share = data.map_or(share, |limit| share.min(limit / 2));
    share.max(super::MIN_BYTES)
}

/// The lowest limit of the process's cgroup and of those above it, in either version.
fn cgroup_limit(groups: &str, mount: &Path) -> Option<u64> {
    let limits = groups.lines().filter_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        let (root, file) = match controllers {
            "" => (mount.to_owned(), "memory.max"),
            "memory" => (mount.join("memory"), "memory.limit_in_bytes"),
            _ => return None,
        };
        let folders = Path::new(path.trim_start_matches('/')).ancestors();
        let texts = folders.flat_map(|folder| fs::read_to_string(root.join(folder).join(file)));
        texts.flat_map(|text| text.trim().parse::<u64>()).min()
    });
    limits.min()
}

/// Raises the limit on open files as far as it goes, and returns it.
pub(crate) fn descriptors() -> usize {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    // If this is refused, the old limit is the one to keep to.
    let _ = setrlimit(Resource::Nofile, limit);
    let current = getrlimit(Resource::Nofile).current;
    current.map_or(usize::MAX, |count| count as usize)
}

/// Gives large blocks mappings of their own, so that they grow without a copy and go when freed.
pub(crate) fn tune_allocator(spare_bytes: usize) {
    SPARE_BYTES.store(spare_bytes, Relaxed);
    #[cfg(target_env = "gnu")]
    // SAFETY: these only set thresholds, which otherwise grow with the largest block ever freed.
    unsafe {
        libc::mallopt(
            libc::M_MMAP_THRESHOLD,
            (spare_bytes / 16).max(1 << 20) as i32,
        );
        libc::mallopt(
            libc::M_TRIM_THRESHOLD,
            (spare_bytes / 2).max(1 << 20) as i32,
        );
    }
}

fn resident() -> Option<usize> {
    let pages = fs::read_to_string("/proc/self/statm").ok()?;
    Some(pages.split(' ').nth(1)?.parse::<usize>().ok()? * rustix::param::page_size())
}

/// Runs `work`, and returns to the system what it leaves free. glibc would keep that for the same
/// thread, and so in time hold every thread's peak at once.
pub(crate) fn releasing<T>(work: impl FnOnce() -> T) -> T {
    /// The least that has been resident since the last trim.
    static FLOOR: AtomicUsize = AtomicUsize::new(0);
    let outcome = work();
    let now = resident().unwrap_or(usize::MAX);
    if now.saturating_sub(FLOOR.fetch_min(now, Relaxed)) > WORTH_A_TRIM + SPARE_BYTES.load(Relaxed)
    {
        #[cfg(target_env = "gnu")]
        // SAFETY: it has no preconditions.
        unsafe {
            libc::malloc_trim(0);
        }
        FLOOR.store(resident().unwrap_or(0), Relaxed);
    }
    outcome
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_limit_above_the_process_counts() {
        let mount = tempfile::tempdir().unwrap();
        for (file, text) in [
            ("pod/memory.max", "1000\n"),
            ("pod/app/memory.max", "max\n"),
            ("memory/memory.limit_in_bytes", "700\n"),
        ] {
            let path = mount.path().join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        let limit = |groups| cgroup_limit(groups, mount.path());
        assert_eq!(limit("0::/pod/app\n"), Some(1000));
        // A container sees its own group at the root, under the host's name for it.
        assert_eq!(limit("4:memory:/docker/1f\n3:cpu:/pod\n0::/\n"), Some(700));
        assert_eq!(limit("0::/free\n"), None);
    }
}
