//! The kernel stamps samples and events with the monotonic clock; profiles use Unix time.

use std::fs;
use std::sync::LazyLock;

use rustix::time::{ClockId, clock_gettime};

/// In nanoseconds, like all times here.
pub(crate) const MILLISECOND: u64 = 1_000_000;
pub(crate) const SECOND: u64 = 1000 * MILLISECOND;

fn read(clock: ClockId) -> u64 {
    let time = clock_gettime(clock);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// The host's monotonic time, whatever time namespace this process is in.
pub(crate) fn monotonic() -> u64 {
    static OFFSET: LazyLock<u64> = LazyLock::new(|| namespace_offset("self"));
    read(ClockId::Monotonic).wrapping_sub(*OFFSET)
}

/// What a process's time namespace adds, wrapping, to the host's monotonic time.
pub(crate) fn namespace_offset(process: impl std::fmt::Display) -> u64 {
    let read = || {
        let link = |name| fs::read_link(format!("/proc/{process}/ns/{name}")).ok();
        // The file speaks of the namespace that its children get.
        (link("time")? == link("time_for_children")?).then_some(())?;
        let text = fs::read_to_string(format!("/proc/{process}/timens_offsets")).ok()?;
        let line = text
            .lines()
            .find_map(|line| line.strip_prefix("monotonic"))?;
        let mut numbers = line
            .split_whitespace()
            .map(|number| number.parse::<i64>().ok());
        Some(
            numbers
                .next()??
                .wrapping_mul(1_000_000_000)
                .wrapping_add(numbers.next()??) as u64,
        )
    };
    read().unwrap_or(0)
}

pub(crate) fn unix() -> u64 {
    read(ClockId::Realtime)
}

/// What to add, wrapping, to a recent monotonic time to get Unix time.
pub(crate) fn unix_offset() -> u64 {
    unix().wrapping_sub(monotonic())
}

pub(crate) fn thread_cpu() -> u64 {
    read(ClockId::ThreadCPUTime)
}

/// The CPU time of this process, in nanoseconds.
pub(crate) fn own_cpu() -> u64 {
    read(ClockId::ProcessCPUTime)
}
