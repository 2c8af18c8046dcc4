//! The agent's side of the kernel: the eBPF programs and their maps, and the perf events.

pub(crate) mod bpf;
pub(crate) mod events;
pub(crate) mod mappings;
pub(crate) mod perf;

use crate::host::cpus::CpuChoice;

/// The test that the kernel applies to each task.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Filter {
    All,
    Processes,
    Cgroup(u64),
}

/// What the programs and events are set up with.
pub(crate) struct Settings {
    pub filter: Filter,
    /// Whether each kind of process needs the agent's verdict.
    pub has_rules: bool,
    pub has_wall: bool,
    pub request_labels: bool,
    pub event: perf::Event,
    pub frequency: u32,
    pub cpus: CpuChoice,
    /// Whether interrupts on idle CPUs are sampled.
    pub interrupts: bool,
    /// A power of two, like the next.
    pub record_buffer_bytes: u32,
    /// For each CPU.
    pub event_buffer_bytes: usize,
    pub table_blocks: u32,
    /// Has the kernel time the programs.
    pub measure_cost: bool,
}
