//! What the end-to-end tests and the benchmarks share: a workload in, `main;outer;inner` out.
//!
//! Everything here panics on failure, with the output of the program that failed.

pub mod browser;
pub mod certificates;
pub mod cgroup;
pub mod clickhouse;
pub mod dotnet;
pub mod java;
pub mod kubernetes;
pub mod machine;
pub mod otel;
pub mod php;
mod process;
pub mod real;
mod record;
pub mod relay;
pub mod ruby;
pub mod sandbox;
pub mod servers;
pub mod sites;
mod stacks;
pub mod workload;

pub use process::{Finished, Process, run, wait_until};
pub use record::{Live, Recorder, Recording, pilotlight, record, recorder};
pub use stacks::{Stack, Stacks};

/// A [`Command`](std::process::Command) from words of mixed types.
#[macro_export]
macro_rules! cmd {
    ($program:expr $(, $argument:expr)* $(,)?) => {{
        #[allow(unused_mut)]
        let mut command = std::process::Command::new(&$program);
        $(command.arg(&$argument);)*
        command
    }};
}

/// Opens a test that loads eBPF programs. Without root it is skipped, except in CI.
#[macro_export]
macro_rules! needs_root {
    () => {
        if !$crate::machine::may_profile() {
            return;
        }
    };
}
