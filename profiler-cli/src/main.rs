//! The `pilotlight` command: arguments in, libraries called.

mod agent;
mod answers;
mod breakdown;
mod client;
mod collector;
mod config;
mod continuous;
mod diff;
mod doctor;
mod import;
mod input;
mod limits;
mod logging;
mod output;
mod parse;
mod query;
mod record;
mod sampling;
mod shutdown;
mod up;
mod view;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

/// A continuous profiler for Linux.
#[derive(Parser)]
#[command(name = "pilotlight", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Profile this host and serve the UI, in one process
    Up(up::Args),
    /// Profile a command or running processes, and write files
    Record(record::Args),
    /// Profile this host without end, and send to a collector
    Agent(agent::Args),
    /// Store the profiles that agents send, and serve the UI
    Collector(collector::Args),
    /// Ask a collector for a merged profile, labels, totals over time and more
    Query(query::Args),
    /// Send pprof, folded text or `perf script` output to a collector
    Import(import::Args),
    /// Show a file in the UI, with nothing to set up
    View(view::Args),
    /// Compare two profiles, from files or from a collector
    Diff(diff::Args),
    /// Say what this host supports, and what to change
    Doctor(doctor::Args),
}

/// The commands whose options also come from `PILOTLIGHT_*` variables and a `--config` file.
const SERVERS: &[&str] = &["agent", "collector", "up"];

fn main() -> ExitCode {
    profiler_user::symbols::run_helper_if_asked();
    run().unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}

fn run() -> anyhow::Result<ExitCode> {
    logging::init()?;

    let definition = config::extend(Cli::command(), SERVERS);
    let arguments = config::complete(&definition, std::env::args_os().collect(), |name| {
        std::env::var_os(name)
    })?;
    let cli = Cli::from_arg_matches(&definition.get_matches_from(arguments))?;
    let runtime = tokio::runtime::Runtime::new()?;
    let result = runtime.block_on(dispatch(cli.command));
    // Each command has flushed what matters. Abandoned work must not hold up the exit.
    runtime.shutdown_background();
    result
}

async fn dispatch(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Up(args) => up::run(args).await,
        Command::Record(args) => record::run(args).await,
        Command::Agent(args) => agent::run(args).await,
        Command::Collector(args) => collector::run(args).await,
        Command::Query(args) => query::run(args),
        Command::Import(args) => import::run(&args),
        Command::View(args) => view::run(args).await,
        Command::Diff(args) => diff::run(args),
        Command::Doctor(args) => doctor::run(&args),
    }
}
