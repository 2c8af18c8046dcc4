//! `cargo xtask up`: build as the user, run as root.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;

use anyhow::{Context, Result};

use crate::shell;

#[derive(clap::Args)]
pub struct Options {
    /// Passed on to `pilotlight up`
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<OsString>,
}

pub fn run(options: Options) -> Result<()> {
    let pilotlight = shell::build_release()?;
    let error = shell::as_root(&pilotlight, &[])?
        .arg("up")
        .args(options.arguments)
        .exec();
    Err(error).with_context(|| format!("cannot start {}", pilotlight.display()))
}
