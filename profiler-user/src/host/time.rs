//! The kernel stamps samples and events with the monotonic clock; profiles use Unix time.

use rustix::time::{ClockId, clock_gettime};

fn read(clock: ClockId) -> u64 {
    let time = clock_gettime(clock);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

pub(crate) fn monotonic() -> u64 {
    read(ClockId::Monotonic)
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
