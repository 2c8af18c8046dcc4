//! `pilotlight agent`: profiles without end, and sends the profiles to a collector.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::bail;
use profiler_model::{Mode, Profile};
use profiler_user::export::Exporter;
use profiler_user::{Profiler, Target};
use tokio::task::block_in_place;
use tokio::time::{Instant, MissedTickBehavior, interval_at};

use crate::continuous::ContinuousArgs;
use crate::parse;
use crate::sampling::{self, SamplingArgs, TargetArgs};
use crate::shutdown::Shutdown;

/// How long the last profiles may take to reach the collector.
const FLUSH: Duration = Duration::from_secs(10);

#[derive(clap::Args, Debug)]
pub struct Args {
    /// The collector's gRPC address, such as http://127.0.0.1:4317
    #[arg(long, value_name = "URL")]
    collector: String,
    #[command(flatten)]
    agent: AgentArgs,
}

/// The options that `up` has too.
#[derive(clap::Args, Debug)]
pub struct AgentArgs {
    #[command(flatten)]
    target: TargetArgs,
    /// Samples a second, for each busy CPU
    #[arg(short = 'F', long, value_name = "HZ", default_value_t = 19, value_parser = sampling::frequency())]
    frequency: u32,
    /// What to measure: cpu, wall, or both as cpu,wall
    #[arg(long, default_value = "cpu", value_delimiter = ',')]
    mode: Vec<Mode>,
    /// How often to send a profile
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = parse::duration)]
    interval: Duration,
    /// Add a label to every sample, or replace one such as `host`. May be repeated
    #[arg(long, value_name = "K=V", value_parser = parse::label)]
    label: Vec<(String, String)>,
    /// Where the agent keeps its files [default: pilotlight in the user's cache folder]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    #[command(flatten)]
    sampling: SamplingArgs,
    #[command(flatten)]
    continuous: ContinuousArgs,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let exporter = Exporter::start(&args.collector)?;
    let shutdown = Shutdown::listen()?;
    args.agent.start()?.run(exporter, shutdown).await?;
    Ok(ExitCode::SUCCESS)
}

/// An agent that is sampling.
pub struct Agent {
    profiler: Profiler,
    interval: Duration,
}

impl AgentArgs {
    pub fn start(self) -> anyhow::Result<Agent> {
        let target = self.target.target().unwrap_or(Target::All);
        let mut options = self.sampling.options(target, self.frequency);
        options.modes = [Mode::Cpu, Mode::Wall]
            .into_iter()
            .filter(|mode| self.mode.contains(mode))
            .collect();
        options.labels = self.label;
        self.continuous.apply(&mut options)?;
        options.symbols.cache_dir = self.state_dir;
        Ok(Agent {
            profiler: sampling::start(options)?,
            interval: self.interval,
        })
    }
}

impl Agent {
    /// Sends a profile in each interval, and the last one when asked to stop.
    pub async fn run(self, exporter: Exporter, shutdown: Shutdown) -> anyhow::Result<()> {
        let send = |profiles: Vec<Profile>| {
            profiles
                .into_iter()
                .for_each(|profile| exporter.send(profile))
        };
        let mut ticks = interval_at(Instant::now() + self.interval, self.interval);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                () = shutdown.clone().requested() => break,
                _ = ticks.tick() => match block_in_place(|| self.profiler.take()) {
                    Ok(profiles) => send(profiles),
                    Err(_) => break,
                },
            }
        }
        let last = block_in_place(|| self.profiler.stop()).map(|(profiles, _)| send(profiles));
        let sent = exporter.shutdown(FLUSH).await;
        last?;
        if sent.dropped > 0 {
            bail!(
                "{} samples were sent, but {} never reached the collector",
                sent.sent,
                sent.dropped
            );
        }
        tracing::info!("{} samples were sent", sent.sent);
        Ok(())
    }
}
