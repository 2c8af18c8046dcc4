//! The options that `record`, `top`, `agent` and `up` share: what to sample, and within which limits.

use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use profiler_user::{CpuChoice, Event, Options, Profiler, Target};

use crate::sudo::Identity;
use crate::{logging, parse};

/// Someone who is watching wants detail more than thrift.
pub const WATCHED_WALL_BUDGET: f64 = 0.25;

#[derive(clap::Args, Debug)]
#[group(id = "target", multiple = false)]
pub struct TargetArgs {
    /// Profile this process, its threads and its descendants. May be repeated
    #[arg(short, long, value_name = "N", value_delimiter = ',')]
    pid: Vec<u32>,
    /// Profile the tasks in this cgroup v2 folder and below it
    #[arg(long, value_name = "PATH")]
    cgroup: Option<PathBuf>,
    /// Profile every process in this PID namespace
    #[arg(short, long)]
    all: bool,
}

impl TargetArgs {
    pub fn target(&self) -> Option<Target> {
        match &self.cgroup {
            Some(path) => Some(Target::Cgroup(path.clone())),
            None if self.pid.is_empty() => self.all.then_some(Target::All),
            None => Some(Target::Pids(self.pid.clone())),
        }
    }
}

#[derive(clap::Args, Debug)]
#[command(next_help_heading = "Sampling")]
pub struct SamplingArgs {
    /// What triggers a sample
    #[arg(short, long, value_name = "NAME", default_value = "cpu-clock", value_parser = event())]
    event: Event,
    /// Sample only these CPUs (0,2-3), or spare these (^2-3) and keep the profiler off them
    #[arg(long, value_name = "LIST")]
    cpus: Option<CpuChoice>,
    /// With --all, also sample the interrupts that idle CPUs handle, such as a network's
    #[arg(long)]
    interrupts: bool,
    /// The share of one CPU, in percent, that wall and tasks mode may spend on threads and tasks
    /// [default: 25 for record and top, 0.3 for the agent]
    #[arg(long, value_name = "PERCENT", value_parser = parse::percent)]
    pub wall_budget: Option<f64>,
    /// In wall mode, label each wait with its file or its peer's address
    #[arg(long)]
    wait_targets: bool,
    /// Label samples with their request: its endpoint, its trace, and the program's own labels
    #[arg(long)]
    request_labels: bool,
    /// The size of the kernel's sample buffer [default: 2MiB, more with many CPUs]
    #[arg(long, value_name = "SIZE", value_parser = parse::size)]
    buffer_size: Option<u64>,
    /// The most memory for unwind tables [default: 64MiB]
    #[arg(long, value_name = "SIZE", value_parser = parse::size)]
    table_memory: Option<u64>,
    /// The most memory for reading symbols [default: 256MiB]
    #[arg(long, value_name = "SIZE", value_parser = parse::size)]
    symbol_memory: Option<u64>,
    /// The authorities to trust for $DEBUGINFOD_URLS, as PEM [default: the system's]
    #[arg(long, value_name = "FILE")]
    debuginfod_ca: Option<std::path::PathBuf>,
    /// Run on a kernel whose version is known to deadlock under profilers
    #[arg(long)]
    allow_unsafe_kernel: bool,
}

impl SamplingArgs {
    pub fn options(&self, target: Target, frequency: u32) -> Options {
        let mut options = Options::new(target, frequency);
        options.event = self.event;
        options.cpus = self.cpus.clone().unwrap_or_default();
        options.debuginfod_ca = self.debuginfod_ca.clone();
        options.interrupts = self.interrupts;
        options.wall_budget = self.wall_budget.unwrap_or(options.wall_budget);
        options.wait_targets = self.wait_targets;
        options.request_labels = self.request_labels;
        options.buffer_bytes = self.buffer_size;
        options.table_bytes = self.table_memory.unwrap_or(options.table_bytes);
        options.allow_unsafe_kernel = self.allow_unsafe_kernel;
        let symbols = &mut options.symbols;
        symbols.memory_limit = self.symbol_memory.unwrap_or(symbols.memory_limit);
        symbols.debuginfod_urls = debuginfod_urls(None);
        options
    }
}

/// The servers in the variables of `identity`, or else in this process's own.
pub fn debuginfod_urls(identity: Option<&Identity>) -> Vec<String> {
    const NAME: &str = "DEBUGINFOD_URLS";
    let given = identity.and_then(|identity| identity.variable(NAME).cloned());
    let servers = given.or_else(|| std::env::var_os(NAME)).unwrap_or_default();
    Vec::from_iter(
        servers
            .to_string_lossy()
            .split_whitespace()
            .map(String::from),
    )
}

fn event() -> impl TypedValueParser<Value = Event> {
    PossibleValuesParser::new(Event::ALL.iter().map(|event| event.name()))
        .try_map(|name| name.parse::<Event>())
}

pub fn frequency() -> impl TypedValueParser<Value = u32> {
    clap::value_parser!(u32).range(1..=i64::from(Options::MAX_FREQUENCY))
}

/// What is sampled, in words.
pub fn subject(options: &Options) -> String {
    match &options.target {
        Target::Pids(pids) => {
            let pids: Vec<_> = pids.iter().map(u32::to_string).collect();
            format!("process {}", pids.join(", "))
        }
        Target::Cgroup(path) => format!("cgroup {}", path.display()),
        Target::Commands => "the command".into(),
        _ => "all processes".into(),
    }
}

pub fn start(options: Options) -> anyhow::Result<Profiler> {
    // Scripts wait for this line.
    let announcement = format!("sampling {} at {} Hz", subject(&options), options.frequency);
    let profiler = Profiler::start(options)?;
    if let Some(warning) = profiler.warning() {
        tracing::warn!("{warning}");
    }
    logging::announce(&announcement);
    Ok(profiler)
}
