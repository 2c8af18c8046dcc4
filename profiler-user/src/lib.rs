//! The agent, as a library: a [`Profiler`] samples processes and gives named profiles, and
//! [`export`] sends them to a collector.
//!
//! Each folder is a layer, and imports only from those below it: `pipeline`, `runtimes`, `process`,
//! `kernel`, `binary`, `host`.

mod binary;
#[doc(hidden)]
pub mod capture;
pub mod doctor;
pub mod export;
mod host;
mod kernel;
mod pipeline;
mod process;
mod profiler;
mod runtimes;

#[doc(hidden)]
pub use binary::dotnet::fuzz as fuzz_assembly;
#[doc(hidden)]
pub use binary::golang;
pub use binary::{symbols, tables};
pub use host::cpus::CpuChoice;
pub use host::privileges::has_privileges;
pub use kernel::perf::Event;
pub use pipeline::monitor::{Monitor, Status};
pub use pipeline::options::Options;
#[doc(hidden)]
pub use pipeline::registered;
#[doc(hidden)]
pub use pipeline::requests::fuzz as fuzz_request;
#[doc(hidden)]
pub use process::environment::fuzz as fuzz_environment;
pub use process::rules::Rule;
pub use process::target::Target;
pub use process::workloads::Kubernetes;
#[doc(hidden)]
pub use process::workloads::fuzz_pod;
pub use profiler::{Profiler, Progress, Summary};
#[doc(hidden)]
pub use runtimes::fuzz_hotspot;
#[doc(hidden)]
pub use runtimes::fuzz_tasks;
#[doc(hidden)]
pub use runtimes::fuzz_v8;
#[doc(hidden)]
pub use runtimes::source_maps::fuzz as fuzz_source_map;
#[doc(hidden)]
pub use runtimes::{fuzz_beam, fuzz_jsc, fuzz_lua, fuzz_luajit, fuzz_perl, fuzz_ruby};

#[doc(hidden)]
pub mod jit {
    pub use crate::runtimes::fuzz_generated as fuzz;
}

/// The settings of property tests: the same cases on every run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}
