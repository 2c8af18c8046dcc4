//! `pilotlight view`: shows a file in the UI, with nothing stored.

use std::path::PathBuf;
use std::process::ExitCode;

use profiler_collector::Viewer;
use profiler_model::Mode;

use crate::security::ServerArgs;
use crate::shutdown::Shutdown;
use crate::{answers, input, link};

#[derive(clap::Args)]
pub struct Args {
    /// pprof, folded text or `perf script` output; `-` is standard input
    file: PathBuf,

    /// The address of the UI; port 0 picks a free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:0")]
    http: String,

    /// What folded text holds: samples (cpu) or microseconds (wall)
    #[arg(long, value_name = "cpu|wall", default_value_t)]
    mode: Mode,

    #[command(flatten)]
    security: ServerArgs,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut profiles = input::read(&args.file, args.mode)?;
    // The UI and `query` look at the last hour, unless they are told otherwise.
    input::place(&mut profiles, None);
    for profile in &mut profiles {
        input::add_labels(profile, &args.file, &[]);
    }
    let page = link::to_range("", &profiles);

    for caption in profiles.iter().filter_map(|profile| profile.caption()) {
        eprintln!("{}", answers::plain(&caption));
    }

    let shutdown = Shutdown::listen()?;
    let viewer = Viewer::bind(&args.http, &args.security.access(), profiles)?;
    eprintln!("ui: {}", viewer.url());
    eprintln!("open: {}{page}", viewer.url());
    viewer.serve(shutdown.requested()).await?;
    Ok(ExitCode::SUCCESS)
}
