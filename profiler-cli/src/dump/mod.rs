//! `pilotlight dump`: prints the stack that each thread of a process has now.
//!
//! It records wall time for a moment, and keeps each thread's last sample. The task iterator sees
//! the threads that are off the CPU, and the clocks see those that run, so none has to be stopped.

mod text;
mod threads;

use std::io::Write;
use std::process::ExitCode;
use std::time::Duration;

use profiler_model::Mode;
use profiler_user::{Options, Profiler, Target};

use self::threads::{Dump, Shown};
use crate::sudo;

const FREQUENCY: u32 = 499;
/// The first scan sees nearly all. Later ones must not take the CPU from the naming of its frames.
const WALL_BUDGET: f64 = 0.05;
/// Sampling goes on in steps until each thread has a complete stack, or they are used up.
const STEP: Duration = Duration::from_millis(50);
const MAX_STEPS: usize = 20;

#[derive(clap::Args, Debug)]
pub struct Args {
    /// The process
    #[arg(short, long, value_name = "N")]
    pid: u32,
    /// Also show native frames. A thread with no script frames always has them
    #[arg(short, long)]
    native: bool,
    /// Also show kernel frames. A thread with no script frames always has them
    #[arg(short, long)]
    kernel: bool,
    /// Name the file or the peer's address that each thread waits on
    #[arg(long)]
    wait_targets: bool,
    /// Print one JSON object, with an entry for each thread
    #[arg(long)]
    json: bool,
    /// Run on a kernel whose version is known to deadlock under profilers
    #[arg(long)]
    allow_unsafe_kernel: bool,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    if let Some(status) = sudo::run_again(None).await? {
        return Ok(status);
    }
    let mut options = Options::new(Target::Process(args.pid), FREQUENCY);
    options.modes = vec![Mode::Wall];
    options.wait_targets = args.wait_targets;
    options.wall_budget = WALL_BUDGET;
    options.allow_unsafe_kernel = args.allow_unsafe_kernel;
    options.symbols.debuginfod_urls = crate::sampling::debuginfod_urls(None);
    let profiler = Profiler::start(options)?;

    let shown = Shown {
        native: args.native,
        kernel: args.kernel,
    };
    let mut dump = Dump::start(args.pid)?;
    for _ in 0..MAX_STEPS {
        tokio::time::sleep(STEP).await;
        for profile in profiler.take().await? {
            dump.add(profile, shown);
        }
        if dump.is_settled() {
            break;
        }
    }
    dump.finish();
    let output = match args.json {
        true => serde_json::to_string_pretty(&dump)? + "\n",
        false => text::render(&dump),
    };
    // A reader such as `head` may have gone.
    let _ = std::io::stdout().write_all(output.as_bytes());
    Ok(ExitCode::SUCCESS)
}
