//! `cargo xtask bench`: Pilotlight beside its peers, in one run.

mod clickhouse;
mod completeness;
mod cost;
mod first_touch;
mod fleet;
mod host;
mod intrusion;
mod java;
mod memory;
mod opentelemetry;
mod perf;
mod python;
mod requests;
mod rivals;
mod simulated;
mod start;
mod viewer;

use std::env;
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::ValueEnum;
use pilotlight_tests::machine::search_path;

use crate::shell::{self, Run};
use crate::{meter, needs};

#[derive(clap::Args)]
pub struct Options {
    /// Run only these benchmarks
    names: Vec<Benchmark>,
    /// Measure this binary, in place of a release build of the checkout
    #[arg(long, value_name = "PATH")]
    binary: Option<PathBuf>,
    /// The samples that `fleet` and `clickhouse` store
    #[arg(long, value_name = "N", default_value_t = 10_000_000)]
    fleet_samples: u64,
    /// The folder of the release builds of the examples, if all has been installed and built
    #[arg(long, hide = true)]
    examples: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Benchmark {
    /// The CPU time of one more 25-frame sample
    Cost,
    /// The eBPF time for a frame, beside a bare read and lookup
    Frame,
    /// The agent on a host that is busy with services, and its bytes on the wire
    Services,
    /// The same with --mode cpu,memory
    ServicesMemory,
    /// The throughput that programs which fault a lot lose to memory mode
    Faults,
    /// The agent beside OpenTelemetry's profiler on two mixes, and beside lightswitch and profile-bee
    Rivals,
    /// The agent on an idle host
    Idle,
    /// The agent during a parallel C build
    Build,
    /// The agent with ten times the processes, and ten times the stacks
    Scale,
    /// The size of unwind tables
    Tables,
    /// A recording of `true`, beside perf
    Start,
    /// The share of stacks that reach their root, in well-known programs
    Completeness,
    /// The throughput that testpmd and a pipe ping-pong lose to the agent
    Throughput,
    /// The cost of wall mode with many idle threads
    Threads,
    /// The time to draw and to zoom a profile of 100,000 nodes
    Viewer,
    /// The embedded store's ingest, size and query time, beside DuckDB
    Fleet,
    /// The same of ClickHouse, and its roll-up
    Clickhouse,
    /// The CPU time of one more Python sample, beside py-spy
    Python,
    /// Java, beside OpenTelemetry's profiler and async-profiler
    Java,
    /// What request labels add to a sample, and take from MediaWiki
    Requests,
    /// The memory that each allocator's reuse of pages charges to the wrong function
    FirstTouch,
}

pub fn run(options: Options) -> Result<()> {
    let chosen = match options.names.as_slice() {
        [] => Benchmark::value_variants(),
        names => names,
    };
    let binary = match &options.binary {
        Some(binary) => std::path::absolute(binary)?,
        None => shell::build_release()?,
    };
    let examples = options.examples.map_or_else(|| prepare(chosen), Ok)?;
    if !rustix::process::geteuid().is_root() {
        return again_as_root(chosen, &binary, &examples, options.fleet_samples);
    }

    let kernel = rustix::system::uname();
    let cpus = std::thread::available_parallelism()?;
    println!("Linux {}, {cpus} CPUs", kernel.release().to_string_lossy());
    let simulator = examples.join("fleet");
    let fleet = || simulated::Fleet::record(&binary, &simulator);
    for benchmark in chosen {
        println!();
        // Timing slows each program a little, which is not the agent's doing.
        let _timing = (![Benchmark::Throughput, Benchmark::Faults].contains(benchmark))
            .then(meter::time_ebpf)
            .transpose()?;
        match benchmark {
            Benchmark::Cost => cost::run(&binary),
            Benchmark::Frame => cost::frame(&binary),
            Benchmark::Services => host::services(&binary, "cpu"),
            Benchmark::ServicesMemory => host::services(&binary, "cpu,memory"),
            Benchmark::Faults => memory::throughput_lost(&binary),
            Benchmark::Rivals => opentelemetry::run(&binary).and_then(|()| rivals::run(&binary)),
            Benchmark::Idle => host::idle(&binary),
            Benchmark::Build => host::build(&binary),
            Benchmark::Scale => host::scale(&binary),
            Benchmark::Tables => start::tables(&binary, &examples.join("unwind_table")),
            Benchmark::Start => start::nothing(&binary),
            Benchmark::Completeness => completeness::run(&binary),
            Benchmark::Throughput => intrusion::throughput_lost(&binary),
            Benchmark::Threads => intrusion::idle_threads(&binary),
            Benchmark::Viewer => viewer::run(&binary),
            Benchmark::Fleet => fleet::run(&fleet(), options.fleet_samples),
            Benchmark::Clickhouse => clickhouse::run(&fleet(), options.fleet_samples),
            Benchmark::Python => python::run(&binary),
            Benchmark::Java => java::run(&binary),
            Benchmark::Requests => requests::run(&binary),
            Benchmark::FirstTouch => first_touch::run(&binary),
        }?;
    }
    Ok(())
}

/// Installs and builds what the chosen benchmarks need. Returns the folder of the examples.
fn prepare(chosen: &[Benchmark]) -> Result<PathBuf> {
    needs::apt(&[needs::BENCHMARKS, needs::REAL_PROGRAMS, needs::SERVICES].concat())?;
    needs::go_compiler()?;
    for benchmark in chosen {
        let example = |name| {
            let packages = ["--package=pilotlight", "--package=profiler-user"];
            shell::cargo()
                .args(["build", "--release", "--example", name])
                .args(packages)
                .run()
        };
        match benchmark {
            Benchmark::Rivals => opentelemetry::install().and_then(|()| rivals::install()),
            Benchmark::Tables => example("unwind_table"),
            Benchmark::Viewer => viewer::install(),
            Benchmark::Fleet => needs::python().and_then(|()| example("fleet")),
            Benchmark::Clickhouse => needs::apt(needs::TESTS).and_then(|()| example("fleet")),
            Benchmark::Python => needs::python(),
            Benchmark::Java => java::install(),
            Benchmark::Requests => needs::apt(needs::TESTS).and_then(|()| needs::python()),
            Benchmark::FirstTouch => first_touch::install(),
            _ => Ok(()),
        }?;
    }
    Ok(shell::target().join("release/examples"))
}

/// The build was the user's; only the measuring is root's.
fn again_as_root(
    chosen: &[Benchmark],
    binary: &Path,
    examples: &Path,
    fleet_samples: u64,
) -> Result<()> {
    let mut variables = shell::toolchain_variables();
    variables.push(("PATH", env::join_paths(search_path())?));
    let names = chosen.iter().filter_map(ValueEnum::to_possible_value);
    shell::as_root(env::current_exe()?, &variables)?
        .args(["bench", "--binary"])
        .arg(binary)
        .arg("--examples")
        .arg(examples)
        .arg(format!("--fleet-samples={fleet_samples}"))
        .args(names.map(|name| name.get_name().to_owned()))
        .run()
}
