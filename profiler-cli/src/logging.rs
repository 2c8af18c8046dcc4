//! Messages, on standard error.

use std::io::IsTerminal;

use anyhow::Context;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

const VARIABLE: &str = "PILOTLIGHT_LOG";

/// Shows `info` and above, unless `PILOTLIGHT_LOG` holds a filter such as `warn,profiler_user=debug`.
pub fn init() -> anyhow::Result<()> {
    let filter = match std::env::var(VARIABLE) {
        Ok(text) if !text.is_empty() => text.parse::<Targets>().with_context(|| {
            format!("{VARIABLE} is not a level such as `debug`, or a list of TARGET=LEVEL")
        })?,
        _ => Targets::new().with_default(LevelFilter::INFO),
    };
    let layer = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_target(false);
    // Someone who is watching knows what time it is.
    let layer = if std::io::stderr().is_terminal() {
        layer.without_time().boxed()
    } else {
        layer.boxed()
    };
    Ok(tracing_subscriber::registry()
        .with(layer)
        .with(filter)
        .try_init()?)
}
