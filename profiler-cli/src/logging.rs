//! Messages, on standard error.

use std::io::IsTerminal;
use std::sync::OnceLock;

use anyhow::Context;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

const VARIABLE: &str = "PILOTLIGHT_LOG";
/// What scripts wait for, and the last error, are shown whatever the filter.
const ALWAYS: &str = "announcement";

static FORMAT: OnceLock<Format> = OnceLock::new();

#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Text,
    /// One object a line
    Json,
}

#[derive(clap::Args, Debug)]
pub struct LogArgs {
    /// How to write messages
    #[arg(
        long,
        value_name = "FORMAT",
        default_value = "text",
        help_heading = "Options"
    )]
    pub log_format: Format,
}

/// Shows `info` and above, unless `PILOTLIGHT_LOG` holds a filter such as `warn,profiler_user=debug`.
pub fn init(format: Format) -> anyhow::Result<()> {
    let filter = match std::env::var(VARIABLE) {
        Ok(text) if !text.is_empty() => text.parse::<Targets>().with_context(|| {
            format!("{VARIABLE} is not a level such as `debug`, or a list of TARGET=LEVEL")
        })?,
        // rmcp logs each request, in its client's words.
        _ => Targets::new()
            .with_default(LevelFilter::INFO)
            .with_target("rmcp", LevelFilter::ERROR),
    };
    let layer = tracing_subscriber::fmt::layer().with_writer(std::io::stderr);
    let layer = match format {
        Format::Json => layer.json().flatten_event(true).boxed(),
        // Someone who is watching knows what time it is.
        _ if std::io::stderr().is_terminal() => layer.with_target(false).without_time().boxed(),
        _ => layer.with_target(false).boxed(),
    };
    let filter = filter.with_target(ALWAYS, LevelFilter::INFO);
    tracing_subscriber::registry()
        .with(layer)
        .with(filter)
        .try_init()?;
    FORMAT.get_or_init(|| format);
    Ok(())
}

/// A line that scripts wait for. As text, it has no time or level.
pub fn announce(line: &str) {
    match FORMAT.get() {
        Some(Format::Json) => tracing::info!(target: ALWAYS, "{line}"),
        _ => eprintln!("{line}"),
    }
}

/// The error that ends the program.
pub fn fail(error: &anyhow::Error) {
    match FORMAT.get() {
        Some(Format::Json) => tracing::error!(target: ALWAYS, "{error:#}"),
        _ => eprintln!("error: {error:#}"),
    }
}
