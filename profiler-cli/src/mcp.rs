//! `pilotlight mcp`: tools for a coding assistant, on standard input and output.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::ensure;
use profiler_collector::mcp::{Routes, serve_stdio};
use profiler_collector::{Local, api};
use profiler_model::Mode;
use serde_json::Value;

use crate::client::Client;
use crate::input;
use crate::remote::Remote;
use crate::source::PlaceArgs;

/// The label that tells the files apart.
const FILE: &str = "file";

#[derive(clap::Args)]
pub struct Args {
    /// Saved profiles to ask in place of a collector. The label `file` has each one's path as it is given here
    #[arg(value_name = "FILE", conflicts_with = "url")]
    files: Vec<PathBuf>,

    #[command(flatten)]
    remote: Remote,

    #[command(flatten)]
    places: PlaceArgs,
}

impl Routes for Client {
    fn ask(&self, route: &str, query: &api::Query) -> Result<Value, String> {
        self.json(route, query)
            .map_err(|error| format!("{error:#}"))
    }
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    if args.files.is_empty() {
        ensure!(
            !args.places.are_given(),
            "a collector reads source from its own places: give the --source-* options to it"
        );
        serve_stdio(Client::from(args.remote)).await?;
        return Ok(ExitCode::SUCCESS);
    }
    let mut all = Vec::new();
    for path in &args.files {
        ensure!(
            path != Path::new("-"),
            "standard input carries the protocol, so it cannot hold a profile"
        );
        let mut profiles = input::read(path, Mode::Cpu)?;
        if input::span(&profiles).start == 0 {
            input::place(&mut profiles, None);
        }
        let labels = [(FILE.into(), path.to_string_lossy().into())];
        for mut profile in profiles {
            input::add_labels(&mut profile, path, &labels);
            all.push(profile);
        }
    }
    // An assistant may start us anywhere, in `/` too, so the current folder is no place for source.
    let sources = args.places.sources()?;
    serve_stdio(Local::new(all).with_sources(sources)).await?;
    Ok(ExitCode::SUCCESS)
}
