//! `pilotlight top`: the table that `record` prints, for the last few seconds, again and again.

mod held;
mod screen;
mod table;
mod terminal;

use std::ffi::OsString;
use std::io::ErrorKind;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use profiler_collector::api;
use profiler_model::Profile;
use profiler_user::{Profiler, Target};
use tokio::process::Child;
use tokio::time::{Instant, MissedTickBehavior, interval_at, sleep};

use self::held::Held;
use self::screen::Screen;
use self::table::Table;
use self::terminal::{Input, Terminal};
use crate::lens::Lens;
use crate::modes::{self, Measured};
use crate::sampling::{self, SamplingArgs, TargetArgs};
use crate::shutdown::Shutdown;
use crate::sudo::{self, UserArgs};
use crate::{launch, output, parse};

/// Each table merges the profiles of this many intervals at most.
const MAX_INTERVALS: u32 = 3600;

#[derive(clap::Args, Debug)]
#[command(
    after_help = "Keys: t sorts by total, l shows lines, n and k hide native and kernel \
                        frames, m shows only your code, q quits."
)]
pub struct Args {
    /// Run this command, watch it and its descendants, and exit with its status. With no command
    /// and no other target, all processes are watched
    #[arg(last = true, value_name = "COMMAND", conflicts_with = "target")]
    command: Vec<OsString>,
    #[command(flatten)]
    target: TargetArgs,
    #[command(flatten)]
    user: UserArgs,
    /// Samples a second, for each busy CPU
    #[arg(short = 'F', long, value_name = "HZ", default_value_t = 99, value_parser = sampling::frequency())]
    frequency: u32,
    /// What to measure
    #[arg(long, default_value = "cpu")]
    mode: Measured,
    /// How often to show a new table
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = parse::duration)]
    interval: Duration,
    /// How far back each table goes
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = parse::duration)]
    window: Duration,
    /// Stop after this long, instead of at q, at Ctrl-C or when the target ends
    #[arg(short, long, value_name = "TIME", value_parser = parse::duration)]
    duration: Option<Duration>,
    /// Show lines instead of functions
    #[arg(long)]
    lines: bool,
    /// The most rows [default: as many as fit, or 25 with no terminal]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    limit: Option<u32>,
    #[command(flatten)]
    lens: Lens,
    #[command(flatten)]
    sampling: SamplingArgs,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let intervals = args.window.div_duration_f64(args.interval).round().max(1.0);
    ensure!(
        intervals <= f64::from(MAX_INTERVALS),
        "--window may be at most {MAX_INTERVALS} times --interval"
    );
    if let Some(status) = sudo::run_again(Some((&args.user, &args.command))).await? {
        return Ok(status);
    }
    let target = args.target.target().unwrap_or(match args.command[..] {
        [] => Target::All,
        _ => Target::Commands,
    });
    let mut options = args.sampling.options(target, args.frequency);
    modes::apply(&[args.mode], &mut options);
    options.wall_budget = args
        .sampling
        .wall_budget
        .unwrap_or(sampling::WATCHED_WALL_BUDGET);
    let identity = launch::prepare(&args.command, &args.user, &mut options)?;
    let params = args.lens.on(api::Query {
        lines: args.lines,
        limit: args.limit.unwrap_or_default(),
        ..Default::default()
    });
    let mut table = Table::new(sampling::subject(&options), intervals as usize, params);
    let shutdown = Shutdown::listen()?;
    let profiler = sampling::start(options)?;

    let mut held = Screen::is_available().then(Held::new).transpose()?;
    let redirection = held.as_ref().map(Held::redirection).transpose()?;
    let spawned = launch::spawn(&args.command, identity, &profiler, |command| {
        redirection.into_iter().for_each(|change| change(command));
    });
    let mut child = match spawned {
        Ok(child) => child,
        Err(status) => return Ok(status),
    };
    held.as_mut().map(Held::take_errors).transpose()?;
    let terminal = held.as_ref().map(|_| Terminal::open()).transpose();
    let terminal = terminal.context("cannot set up the terminal")?;
    let ends = ends(&args, child.as_mut(), &profiler, shutdown.clone());
    let mut last = watch(&profiler, args.interval, &mut table, terminal, ends).await?;
    held.iter_mut().for_each(Held::release);

    last.extend(profiler.stop()?.0);
    table.extend_last(last)?;
    print(&table)?;
    if let Some(child) = &mut child
        && child.try_wait()?.is_none()
    {
        eprintln!("waiting for the command to end");
    }
    launch::status_of(child, shutdown).await
}

async fn ends(args: &Args, child: Option<&mut Child>, profiler: &Profiler, shutdown: Shutdown) {
    tokio::select! {
        () = launch::target_ends(child, profiler) => {}
        () = shutdown.requested() => {}
        () = sleep(args.duration.unwrap_or(Duration::MAX)) => {}
    }
}

type Taking<'a> = std::pin::Pin<Box<dyn Future<Output = Result<Vec<Profile>>> + 'a>>;

/// Keys are answered while frames are being named. Returns the profile that was still on its way.
async fn watch<'a>(
    profiler: &'a Profiler,
    interval: Duration,
    table: &mut Table,
    mut terminal: Option<Terminal>,
    ends: impl Future<Output = ()>,
) -> Result<Vec<Profile>> {
    let mut ticks = interval_at(Instant::now() + interval, interval);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let (mut ends, mut taking) = (std::pin::pin!(ends), None::<Taking<'a>>);
    loop {
        if let Some(terminal) = &terminal {
            terminal.draw(|rows| table.fitted(rows), &table.keys())?;
        }
        tokio::select! {
            () = &mut ends => break,
            _ = ticks.tick(), if taking.is_none() => {
                taking = Some(Box::pin(profiler.take()));
            }
            Some(profiles) = async { Some(taking.as_mut()?.await) } => {
                taking = None;
                table.push(profiles?)?;
                if terminal.is_none() && !print(table)? {
                    break;
                }
            }
            Some(input) = async { Some(terminal.as_mut()?.next().await) } => match input? {
                Input::Quit | Input::Key(b'q') => break,
                Input::Key(key) => table.press(key)?,
                Input::Redraw => {}
            },
        }
    }
    drop(terminal);
    match taking {
        Some(taking) => taking.await,
        None => Ok(Vec::new()),
    }
}

/// False if the reader, such as `head`, has gone.
fn print(table: &Table) -> Result<bool> {
    match screen::write(&(table.text(output::ROWS) + "\n")) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        result => result
            .map(|()| true)
            .context("cannot write to standard output"),
    }
}
