//! The `pilotlight` command: arguments in, libraries called.

mod agent;
mod agent_status;
mod answers;
mod breakdown;
mod client;
mod collector;
mod config;
mod continuous;
mod diff;
mod diff_files;
mod doctor;
mod dump;
mod heap;
mod import;
mod input;
mod launch;
mod lens;
mod limits;
mod link;
mod logging;
mod manuals;
mod mcp;
mod modes;
mod output;
mod own_code;
mod parse;
mod programs;
mod query;
mod record;
mod regressions;
mod remote;
mod sampling;
mod security;
mod shutdown;
mod source;
mod sudo;
mod symbols;
mod top;
mod up;
mod view;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use tokio::runtime::Builder;

/// A continuous profiler for Linux.
#[derive(Parser)]
#[command(name = "pilotlight", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
#[allow(clippy::large_enum_variant, reason = "a process has one of these")]
enum Command {
    /// Profile this host and serve the UI, in one process
    Up(up::Args),
    /// Profile a command or running processes, and write files
    Record(record::Args),
    /// Show a live table of the functions that take the time
    Top(top::Args),
    /// Print the stack that each thread of a process has now
    Dump(dump::Args),
    /// Profile this host without end, and send to a collector
    Agent(agent::Args),
    /// Store the profiles that agents send, and serve the UI
    Collector(collector::Args),
    /// Ask a collector or a saved file for a merged profile, labels, totals over time and more
    Query(query::Args),
    /// Send pprof, folded text or `perf script` output to a collector
    Import(import::Args),
    /// Show a file in the UI, with nothing to set up
    View(view::Args),
    /// Compare two profiles, from files or from a collector, and name the cause
    Diff(diff::Args),
    /// List what got slower in each service, between its versions or since a change point
    Regressions(regressions::Args),
    /// Answer a coding assistant over the Model Context Protocol, from a collector or from files
    Mcp(mcp::Args),
    /// Say what this host supports, and what to change
    Doctor(doctor::Args),
    /// Print a shell's completions
    Completions(manuals::CompletionsArgs),
    /// Write the man pages
    Manual(manuals::ManualArgs),
}

/// The commands whose options also come from `PILOTLIGHT_*` variables and a `--config` file.
const SERVERS: &[&str] = &["agent", "collector", "up"];

fn main() -> ExitCode {
    profiler_user::symbols::run_helper_if_asked();
    run().unwrap_or_else(|error| {
        logging::fail(&error);
        ExitCode::FAILURE
    })
}

fn definition() -> clap::Command {
    config::extend(Cli::command(), SERVERS)
}

fn run() -> anyhow::Result<ExitCode> {
    let definition = definition();
    let arguments = config::complete(&definition, std::env::args_os().collect(), |name| {
        std::env::var_os(name)
    })?;
    let cli = Cli::from_arg_matches(&definition.get_matches_from(arguments))?;
    logging::init(match &cli.command {
        Command::Up(args) => args.collector.log.log_format,
        Command::Agent(args) => args.log.log_format,
        Command::Collector(args) => args.options.log.log_format,
        _ => logging::Format::Text,
    })?;
    // The agent's work is on threads of its own. Several here would only wake each other.
    let runtime = match cli.command {
        Command::Agent(_) => Builder::new_current_thread(),
        _ => Builder::new_multi_thread(),
    }
    .enable_all()
    .build()?;
    let result = runtime.block_on(dispatch(cli.command));
    // Each command has flushed what matters. Abandoned work must not hold up the exit.
    runtime.shutdown_background();
    result
}

async fn dispatch(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Up(args) => up::run(args).await,
        Command::Record(args) => record::run(args).await,
        Command::Top(args) => top::run(args).await,
        Command::Dump(args) => dump::run(args).await,
        Command::Agent(args) => agent::run(args).await,
        Command::Collector(args) => collector::run(args).await,
        Command::Query(args) => query::run(args),
        Command::Import(args) => import::run(&args),
        Command::View(args) => view::run(args).await,
        Command::Diff(args) => diff::run(args),
        Command::Regressions(args) => regressions::run(&args),
        Command::Mcp(args) => mcp::run(args).await,
        Command::Doctor(args) => doctor::run(&args),
        Command::Completions(args) => manuals::completions(&args, definition()),
        Command::Manual(args) => manuals::manual(&args, definition()),
    }
}
