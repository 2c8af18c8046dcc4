//! `pilotlight agent`: profiles without end, and sends the profiles to a collector.

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use profiler_collector::status::StatusServer;
use profiler_model::Profile;
use profiler_user::export::{
    Destination, Endpoint, Exporter, Prepared, Protocol, Reporter, SpoolOptions,
};
use profiler_user::{Profiler, Target};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, MissedTickBehavior, interval_at};

use crate::agent_status::{self, AgentStatus};
use crate::continuous::ContinuousArgs;
use crate::logging::{LogArgs, announce};
use crate::modes::{self, Measured};
use crate::parse;
use crate::sampling::{self, SamplingArgs, TargetArgs};
use crate::security::ClientArgs;
use crate::shutdown::Shutdown;

/// How long the last profiles may take to reach the collector.
const FLUSH: Duration = Duration::from_secs(10);

#[derive(clap::Args, Debug)]
pub struct Args {
    /// The collector's gRPC address, such as http://127.0.0.1:4317, or that of any receiver of OTLP
    #[arg(long, value_name = "URL")]
    collector: String,
    /// How to send: grpc, or http/protobuf to the collector's HTTP address
    #[arg(long, default_value = "grpc")]
    protocol: Protocol,
    /// Add a header to every request. May be repeated
    // Not parsed by clap, whose errors would quote a secret.
    #[arg(long, value_name = "K=V")]
    header: Vec<String>,
    /// Serve /metrics, /healthz and /readyz on this address; port 0 picks a free one
    #[arg(long, value_name = "ADDR")]
    http: Option<String>,
    #[command(flatten)]
    pub log: LogArgs,
    #[command(flatten)]
    agent: AgentArgs,
    #[command(flatten)]
    security: ClientArgs,
}

/// The options that `up` has too.
#[derive(clap::Args, Debug)]
pub struct AgentArgs {
    #[command(flatten)]
    target: TargetArgs,
    /// Samples a second, for each busy CPU
    #[arg(short = 'F', long, value_name = "HZ", default_value_t = 19, value_parser = sampling::frequency())]
    frequency: u32,
    /// What to measure: one or several, as in cpu,wall [default: cpu; for up, cpu,wall,memory]
    #[arg(long, value_delimiter = ',')]
    mode: Vec<Measured>,
    /// How often to send a profile
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = parse::duration)]
    interval: Duration,
    /// Add a label to every sample, or replace one such as `host`. May be repeated
    #[arg(long, value_name = "K=V", value_parser = parse::label)]
    label: Vec<(String, String)>,
    /// Where the agent keeps its spool and its downloads. Without it, unsent profiles end with the process
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// The most that unsent profiles may take. Past it the oldest go
    #[arg(long, value_name = "SIZE", default_value = "256MiB", value_parser = parse::size)]
    spool_size: u64,
    #[command(flatten)]
    sampling: SamplingArgs,
    #[command(flatten)]
    continuous: ContinuousArgs,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut endpoint = Endpoint::new(args.collector);
    endpoint.protocol = args.protocol;
    endpoint.credentials = args.security.credentials();
    for header in &args.header {
        let pair = header.split_once(['=', ':']);
        let (name, value) =
            pair.context("--header takes a name and a value, such as X-Scope-OrgID=shop")?;
        endpoint.headers.push((name.into(), value.into()));
    }
    let exporter = Prepared::new(Destination::Remote(endpoint), &args.agent.spool())?;
    let server = args.http.as_deref().map(StatusServer::bind).transpose()?;
    let shutdown = Shutdown::listen()?;
    let agent = args.agent.start()?;
    let exporter = exporter.start(Some(agent.reporter()))?;
    if let Some(server) = server {
        announce(&format!("http: {}", server.url()));
        let status = AgentStatus {
            profiler: agent.profiler.monitor(),
            exporter: exporter.watch(),
        };
        tokio::spawn(server.serve(Arc::new(status)));
    }
    agent.run(exporter, shutdown).await?;
    Ok(ExitCode::SUCCESS)
}

/// By now a host's binaries have been read.
const SETTLED: Duration = Duration::from_secs(25);
const BETWEEN_RELEASES: Duration = Duration::from_secs(600);

/// An agent that is sampling.
pub struct Agent {
    profiler: Profiler,
    interval: Duration,
    host: String,
}

impl AgentArgs {
    pub fn spool(&self) -> SpoolOptions {
        SpoolOptions {
            state_dir: self.state_dir.clone(),
            max_bytes: self.spool_size,
        }
    }

    /// With the defaults of `up`.
    pub fn for_up(mut self) -> Self {
        self.continuous.service_from_env.get_or_insert(true);
        if self.mode.is_empty() && self.sampling.event.is_none() {
            self.mode = vec![Measured::Cpu, Measured::Wall, Measured::Memory];
        }
        self
    }

    pub fn start(self) -> anyhow::Result<Agent> {
        let target = self.target.target().unwrap_or(Target::All);
        let mut options = self.sampling.options(target, self.frequency);
        if !self.mode.is_empty() {
            modes::apply(&self.mode, &mut options);
        }
        options.labels = self.label;
        self.continuous.apply(&mut options)?;
        options.symbols.cache_dir = self.state_dir;
        Ok(Agent {
            host: options.host(),
            profiler: sampling::start(options)?,
            interval: self.interval,
        })
    }
}

impl Agent {
    pub fn reporter(&self) -> Reporter {
        let (monitor, host) = (self.profiler.monitor(), self.host.clone());
        Arc::new(move || agent_status::report(&host, monitor.status()))
    }

    /// Sends a profile in each interval, and the last one when asked to stop.
    pub async fn run(self, exporter: Exporter, shutdown: Shutdown) -> anyhow::Result<()> {
        let send = |profiles: Vec<Profile>| {
            profiles
                .into_iter()
                .for_each(|profile| exporter.send(profile))
        };
        let mut ticks = interval_at(Instant::now() + self.interval, self.interval);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut releases = interval_at(Instant::now() + SETTLED, BETWEEN_RELEASES);
        releases.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                () = shutdown.clone().requested() => break,
                _ = releases.tick() => crate::own_code::release(),
                _ = ticks.tick() => match self.profiler.take().await {
                    Ok(profiles) => send(profiles),
                    Err(_) => break,
                },
            }
        }
        let last = spawn_blocking(|| self.profiler.stop()).await?;
        let last = last.map(|(profiles, _)| send(profiles));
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
        if sent.spooled > 0 {
            tracing::warn!(
                "{} samples wait in the spool for the next start",
                sent.spooled
            );
        }
        Ok(())
    }
}
