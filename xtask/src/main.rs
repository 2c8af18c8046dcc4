//! Developer commands: `cargo xtask --help`.

mod shell;
mod up;

use clap::Parser;

/// Builds, runs, tests and measures Pilotlight.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Build Pilotlight, then profile this host and serve the UI
    Up(up::Options),
}

fn main() -> anyhow::Result<()> {
    match Task::parse() {
        Task::Up(options) => up::run(options),
    }
}
