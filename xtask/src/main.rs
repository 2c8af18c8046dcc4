//! Developer commands: `cargo xtask --help`.

mod apt;
mod arch;
mod bench;
mod builds;
mod capture;
mod conda;
mod dist;
mod ebpf;
mod failures;
mod meter;
mod needs;
mod otel;
mod progress;
mod release;
mod shell;
mod soak;
mod test;
mod unpacked;
mod up;
mod vm;

use clap::Parser;

/// Builds, runs, tests and measures Pilotlight.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Build Pilotlight, then profile this host and serve the UI
    Up(up::Options),
    /// Install what the tests need, then run every check
    Test(test::Options),
    /// Run the kernel tests on Debian's 6.1 and 6.12 kernels for x86-64 or arm64, in QEMU
    Vm(vm::Options),
    /// Save a sample of each runtime, or of a command, to replay without privileges
    Capture(capture::Options),
    /// Measure Pilotlight beside other profilers
    Bench(bench::Options),
    /// Run an agent and a collector under process churn, and check that neither grows
    Soak(soak::Options),
    /// Make a tarball, a .deb and an .rpm for each architecture
    Dist(dist::Options),
    /// Check the crates, their dependencies, the .deb in a clean system, and the image in a pod
    CheckRelease(release::Options),
    /// Rebuild the committed eBPF objects from their sources
    BuildEbpf,
}

fn main() -> anyhow::Result<()> {
    match Task::parse() {
        Task::Up(options) => up::run(options),
        Task::Test(options) => test::run(options),
        Task::Vm(options) => vm::run(options),
        Task::Capture(options) => capture::run(options),
        Task::Bench(options) => bench::run(options),
        Task::Soak(options) => soak::run(options),
        Task::Dist(options) => dist::run(options),
        Task::CheckRelease(options) => release::run(options),
        Task::BuildEbpf => ebpf::run(),
    }
}
