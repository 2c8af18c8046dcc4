//! `cargo xtask bench`: Pilotlight beside perf, in one run. Each benchmark is a module.

mod completeness;
mod cost;
mod fleet;
mod intrusion;
mod perf;
mod python;
mod viewer;

use std::env;
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::ValueEnum;
use pilotlight_tests::machine::search_path;

use crate::needs;
use crate::shell::{self, Run};

#[derive(clap::Args)]
pub struct Options {
    /// Run only these benchmarks
    names: Vec<Benchmark>,
    /// Measure this binary, in place of a release build of the checkout
    #[arg(long, value_name = "PATH")]
    binary: Option<PathBuf>,
    /// The samples that `fleet` stores
    #[arg(long, value_name = "N", default_value_t = 10_000_000)]
    fleet_samples: u64,
    /// Let this program play the fleet, in place of a release build of the example `fleet`
    #[arg(long, value_name = "PATH")]
    fleet_simulator: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Benchmark {
    /// The CPU time of one more 25-frame sample
    Cost,
    /// The share of stacks that reach their root, in well-known programs
    Completeness,
    /// The throughput that testpmd and a pipe ping-pong lose to the agent
    Throughput,
    /// The cost of wall mode with many idle threads
    Idle,
    /// The time to draw and to zoom a profile of 100,000 nodes
    Viewer,
    /// The embedded store's ingest, size and query time, beside DuckDB
    Fleet,
    /// The CPU time of one more Python sample, beside py-spy
    Python,
}

pub fn run(options: Options) -> Result<()> {
    needs::apt(&[needs::BENCHMARKS, needs::REAL_PROGRAMS].concat())?;
    let binary = match &options.binary {
        Some(binary) => std::path::absolute(binary)?,
        None => shell::build_release()?,
    };
    let chosen = match options.names.as_slice() {
        [] => Benchmark::value_variants(),
        names => names,
    };
    if chosen.contains(&Benchmark::Viewer) {
        viewer::install()?;
    }
    let simulator = match &options.fleet_simulator {
        Some(simulator) => std::path::absolute(simulator)?,
        None if chosen.contains(&Benchmark::Fleet) => fleet::build_simulator()?,
        None => binary.clone(),
    };
    if chosen.contains(&Benchmark::Python) {
        needs::python()?;
    }
    if !rustix::process::geteuid().is_root() {
        return again_as_root(chosen, &binary, &simulator, options.fleet_samples);
    }

    let kernel = rustix::system::uname();
    let cpus = std::thread::available_parallelism()?;
    println!("Linux {}, {cpus} CPUs", kernel.release().to_string_lossy());
    for benchmark in chosen {
        println!();
        match benchmark {
            Benchmark::Fleet => fleet::run(&binary, &simulator, options.fleet_samples)?,
            Benchmark::Cost => cost::run(&binary)?,
            Benchmark::Completeness => completeness::run(&binary)?,
            Benchmark::Throughput => intrusion::throughput_lost(&binary)?,
            Benchmark::Idle => intrusion::idle_threads(&binary)?,
            Benchmark::Viewer => viewer::run(&binary)?,
            Benchmark::Python => python::run(&binary)?,
        }
    }
    Ok(())
}

/// The build was the user's; only the measuring is root's.
fn again_as_root(
    chosen: &[Benchmark],
    binary: &Path,
    simulator: &Path,
    fleet_samples: u64,
) -> Result<()> {
    let mut variables = shell::toolchain_variables();
    variables.push(("PATH", env::join_paths(search_path())?));
    let names = chosen.iter().filter_map(ValueEnum::to_possible_value);
    shell::as_root(env::current_exe()?, &variables)?
        .args(["bench", "--binary"])
        .arg(binary)
        .arg("--fleet-simulator")
        .arg(simulator)
        .arg(format!("--fleet-samples={fleet_samples}"))
        .args(names.map(|name| name.get_name().to_owned()))
        .run()
}
