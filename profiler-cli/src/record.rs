//! `pilotlight record`: profiles a command or running processes, and writes files.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use profiler_collector::text;
use profiler_model::{Quality, label};
use profiler_user::{Profiler, Summary, Target};
use tokio::time::sleep;

use crate::breakdown::{self, By};
use crate::heap::{self, Heap};
use crate::modes::{self, Measured};
use crate::output::{self, OutputArgs};
use crate::sampling::{self, SamplingArgs, TargetArgs};
use crate::shutdown::Shutdown;
use crate::sudo::{self, UserArgs};
use crate::{launch, parse};

/// How many lines that wait are shown beside a file.
const WAITS: usize = 5;
const REFRESH: Duration = Duration::from_millis(200);

#[derive(clap::Args, Debug)]
pub struct Args {
    /// Run this command, profile it and its descendants, and exit with its status
    #[arg(last = true, value_name = "COMMAND", conflicts_with = "target")]
    command: Vec<OsString>,
    #[command(flatten)]
    target: TargetArgs,
    #[command(flatten)]
    user: UserArgs,
    /// Samples a second, for each busy CPU
    #[arg(short = 'F', long, value_name = "HZ", default_value_t = 99, value_parser = sampling::frequency())]
    frequency: u32,
    /// Stop after this long, instead of at Ctrl-C or when the target ends
    #[arg(short, long, value_name = "TIME", value_parser = parse::duration)]
    duration: Option<Duration>,
    /// What to measure
    #[arg(long, default_value = "cpu")]
    mode: Measured,
    /// In wall mode, keep only time in these states
    #[arg(long, value_delimiter = ',', value_parser = ["running", "runnable", "sleeping", "io"])]
    state: Vec<String>,
    /// In memory mode, show each process at its peak, in place of its last state
    #[arg(long)]
    peak: bool,
    /// In memory mode, what to show of a Go program's own heap profile [default: its live objects]
    #[arg(long, value_name = "WHAT", conflicts_with = "peak")]
    heap: Option<Heap>,
    #[command(flatten)]
    output: OutputArgs,
    /// Write counts and the profiler's own cost to FILE, as JSON
    #[arg(long, value_name = "FILE")]
    stats: Option<PathBuf>,
    #[command(flatten)]
    source: crate::source::RecordArgs,
    #[command(flatten)]
    sampling: SamplingArgs,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let target = match args.target.target() {
        Some(target) => target,
        None if !args.command.is_empty() => Target::Commands,
        None => bail!("say what to profile: -- COMMAND, --pid N, --cgroup PATH or --all"),
    };
    ensure!(
        args.state.is_empty() || args.mode == Measured::Wall,
        "--state needs --mode wall"
    );
    ensure!(
        !args.peak || args.mode == Measured::Memory,
        "--peak needs --mode memory"
    );
    ensure!(
        args.heap.is_none() || args.mode == Measured::Memory,
        "--heap needs --mode memory"
    );
    let mut outputs = args.output.open()?;
    // Its arguments may be secrets, and a page gets passed around.
    let words = args.command.iter().take(1).map(|it| it.to_string_lossy());
    outputs.page.title = words.collect();
    args.stats
        .as_deref()
        .map(output::check_writable)
        .transpose()?;
    if let Some(status) = sudo::run_again(Some((&args.user, &args.command))).await? {
        return Ok(status);
    }
    let mut options = args.sampling.options(target, args.frequency);
    modes::apply(&[args.mode], &mut options);
    options.wall_budget = args
        .sampling
        .wall_budget
        .unwrap_or(sampling::WATCHED_WALL_BUDGET);
    options.memory_peak = args.peak;
    options.measure_cost = args.stats.is_some();
    let identity = launch::prepare(&args.command, &args.user, &mut options)?;
    let sources = args.source.open(&options)?;
    let shutdown = Shutdown::listen()?;
    let profiler = sampling::start(options)?;

    let spawned = launch::spawn(&args.command, identity, &profiler, |command| {
        if outputs.pipes() {
            // The reader of our output expects folded text and nothing else.
            command.stdout(std::io::stderr());
        }
    });
    let mut child = match spawned {
        Ok(child) => child,
        Err(status) => return Ok(status),
    };
    let progress = ProgressBar::new_spinner();
    progress.set_style(ProgressStyle::with_template("{spinner} {elapsed} {msg}")?);
    let has_ended = tokio::select! {
        () = launch::target_ends(child.as_mut(), &profiler) => true,
        () = shutdown.clone().requested() => false,
        () = sleep(args.duration.unwrap_or(Duration::MAX)) => false,
        () = show(&progress, &profiler), if !progress.is_hidden() => false,
    };
    progress.set_message("naming frames");
    let warned = profiler.warning();
    let stopped = profiler.stop();
    progress.finish_and_clear();

    let (mut profiles, summary) = stopped?;
    let mut profile = profiles.pop().context("the profiler gave no profile")?;
    if args.mode == Measured::Memory && !args.peak {
        profile = heap::choose(args.heap, profile, profiles)?;
    }
    profile.set_whole_run(has_ended && child.is_some());
    let (quality, shown) = (profile.quality(), outputs.quality(&profile));
    if !args.state.is_empty() {
        profile.filter(&format!("{{{}=~\"{}\"}}", label::STATE, args.state.join("|")).parse()?);
    }
    let explanation = (args.mode == Measured::Wall && profile.total() > 0).then(|| {
        let states = breakdown::table(&profile, &[By::State]);
        let waits =
            (!outputs.is_table()).then(|| text::waits(&outputs.top(profile.clone()), WAITS));
        format!(
            "Time by state, summed over threads:\n{states}{}",
            waits.unwrap_or_default()
        )
    });
    let mut notes = profile.notes.clone();
    notes.retain(|note| Some(note.as_str()) != warned);
    let written = args.source.write(sources, outputs, profile);
    if let Some(path) = &args.stats {
        sudo::write_output(path, stats(&quality, summary)?.as_bytes())?;
    }
    notes.iter().for_each(|note| eprintln!("note: {note}"));
    eprintln!("{}{shown}", explanation.unwrap_or_default());
    written?;
    launch::status_of(child, shutdown).await
}

async fn show(bar: &ProgressBar, profiler: &Profiler) {
    loop {
        let progress = profiler.progress();
        bar.set_message(format!(
            "{} samples, {} lost; Ctrl-C stops",
            progress.samples, progress.lost
        ));
        bar.tick();
        sleep(REFRESH).await;
    }
}

fn stats(quality: &Quality, summary: Summary) -> anyhow::Result<String> {
    #[derive(serde::Serialize)]
    struct Stats<'a> {
        #[serde(flatten)]
        quality: &'a Quality,
        taken: u64,
        with_user_stack: u64,
        finished_in_agent: u64,
        bpf_cpu_seconds: f64,
        agent_cpu_seconds: f64,
        peak_memory_bytes: u64,
    }
    let stats = Stats {
        quality,
        taken: summary.taken,
        with_user_stack: summary.with_user_stack,
        finished_in_agent: summary.finished_in_agent,
        bpf_cpu_seconds: summary.bpf_time.as_secs_f64(),
        agent_cpu_seconds: summary.agent_time.as_secs_f64(),
        peak_memory_bytes: summary.peak_memory_bytes,
    };
    Ok(serde_json::to_string_pretty(&stats)? + "\n")
}
