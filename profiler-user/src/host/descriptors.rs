//! The limit on open files.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Enough for the events of the largest hosts and for every binary that is held.
const WANTED: u64 = 1 << 16;

/// Raises the soft limit as far as is useful, and returns the old limits.
pub(crate) fn raise_limit() -> Rlimit {
    let old = getrlimit(Resource::Nofile);
    let current = old
        .current
        .map(|current| current.max(old.maximum.unwrap_or(WANTED).min(WANTED)));
    // With the old limit, fewer binaries are held at a time.
    let _ = setrlimit(Resource::Nofile, Rlimit { current, ..old });
    old
}

/// How many more can be opened.
pub(crate) fn available() -> usize {
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(WANTED) as usize;
    limit.saturating_sub(std::fs::read_dir("/proc/self/fd").map_or(0, Iterator::count))
}
