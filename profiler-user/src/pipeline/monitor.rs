//! What a running profiler has done and cost, for any thread to read.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crate::host;

/// Written by the sampling and the naming thread. Counts are since the start.
#[derive(Default)]
pub(crate) struct Tally {
    pub received: AtomicU64,
    pub lost: AtomicU64,
    pub named: AtomicU64,
    /// As profiles count them: a wait once for each scan, and a running thread in each mode.
    pub profiled: AtomicU64,
    pub excluded: AtomicU64,
    pub is_sampling: AtomicBool,
    /// The rate has been halved this many times.
    pub halvings: AtomicU32,
    pub sheddings: AtomicU64,
    pub bpf_nanos: AtomicU64,
    /// Of the maps that are not part of this process's resident memory.
    pub map_bytes: AtomicU64,
    /// Zero while no helper runs.
    pub helper_pid: AtomicU32,
    pub helper_nanos: AtomicU64,
}

impl Tally {
    pub fn cpu_nanos(&self) -> u64 {
        host::time::own_cpu() + self.helper_nanos.load(Relaxed) + self.bpf_nanos.load(Relaxed)
    }

    pub fn memory_bytes(&self) -> u64 {
        let resident = [std::process::id(), self.helper_pid.load(Relaxed)].map(resident_bytes);
        resident.into_iter().flatten().sum::<u64>() + self.map_bytes.load(Relaxed)
    }
}

fn resident_bytes(pid: u32) -> Option<u64> {
    let text = std::fs::read_to_string(format!("/proc/{pid}/statm")).ok()?;
    Some(text.split(' ').nth(1)?.parse::<u64>().ok()? * rustix::param::page_size() as u64)
}

/// The counts lag by up to a second, and the kernel's until the next profile.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Status {
    pub is_sampling: bool,
    pub uptime: Duration,
    pub samples: u64,
    pub lost: u64,
    /// Samples by which the kernel asked about a process that the rules exclude.
    pub excluded: u64,
    /// The present rate, which a limit may have lowered from `asked_frequency`.
    pub frequency: u32,
    pub asked_frequency: u32,
    /// How often the caches have been emptied for the sake of the memory limit.
    pub sheddings: u64,
    /// Of this whole process, the symbol helper and the eBPF programs.
    pub cpu_time: Duration,
    /// Resident in this process and in the helper, plus the eBPF maps.
    pub memory_bytes: u64,
}

#[derive(Clone)]
pub struct Monitor {
    pub(crate) tally: Arc<Tally>,
    started: Instant,
    frequency: u32,
}

impl Monitor {
    pub(crate) fn new(frequency: u32) -> Self {
        Self {
            tally: Arc::default(),
            started: Instant::now(),
            frequency,
        }
    }

    pub fn status(&self) -> Status {
        let tally = &self.tally;
        Status {
            is_sampling: tally.is_sampling.load(Relaxed),
            uptime: self.started.elapsed(),
            samples: tally.profiled.load(Relaxed),
            excluded: tally.excluded.load(Relaxed),
            lost: tally.lost.load(Relaxed),
            frequency: self.frequency >> tally.halvings.load(Relaxed),
            asked_frequency: self.frequency,
            sheddings: tally.sheddings.load(Relaxed),
            cpu_time: Duration::from_nanos(tally.cpu_nanos()),
            memory_bytes: tally.memory_bytes(),
        }
    }
}
