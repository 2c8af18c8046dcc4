//! The agent, as a library: a [`Profiler`] samples processes and gives named profiles, and
//! [`export`] sends them to a collector.

mod binaries;
mod bpf;
pub mod doctor;
mod doorbell;
pub mod export;
#[doc(hidden)]
pub mod golang;
mod governor;
mod host;
#[doc(hidden)]
pub mod jit;
mod monitor;
mod naming;
mod options;
mod perf;
mod places;
mod processes;
mod profiler;
mod rules;
mod runtimes;
mod sampler;
pub mod symbols;
pub mod tables;
mod target;
mod wall;

pub use host::cpus::CpuChoice;
pub use host::privileges::has_privileges;
pub use monitor::{Monitor, Status};
pub use options::Options;
pub use perf::Event;
pub use places::Kubernetes;
pub use profiler::{Profiler, Progress, Summary};
pub use rules::Rule;
#[doc(hidden)]
pub use runtimes::source_maps::fuzz as fuzz_source_map;
pub use target::Target;

/// The settings of property tests: the same cases on every run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}
