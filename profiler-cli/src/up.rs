//! `pilotlight up`: an agent and a collector in one process.

use std::process::ExitCode;

use profiler_user::export::{Destination, Prepared};
use tokio::sync::oneshot;

use crate::agent::AgentArgs;
use crate::shutdown::Shutdown;
use crate::{collector, parse};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    pub collector: collector::Options,
    /// The collector's --max-memory; that option is the agent's here
    #[arg(long, value_name = "SIZE", value_parser = parse::size)]
    collector_memory: Option<u64>,
    #[command(flatten)]
    agent: AgentArgs,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let shutdown = Shutdown::listen()?;
    // The agent comes first, so that a run without privileges leaves no data folder behind.
    let spool = args.agent.spool();
    let agent = args.agent.for_up().start()?;
    let collector = args.collector.bind(args.collector_memory)?;
    let exporter = Prepared::new(Destination::Local(collector.intake()), &spool)?;
    let exporter = exporter.start(Some(agent.reporter()))?;
    // The collector outlives the agent, which sends it one last profile.
    let (running, stopped) = oneshot::channel::<()>();
    let profile = async {
        let result = agent.run(exporter, shutdown).await;
        drop(running);
        result
    };
    let server = tokio::spawn(collector.serve(async { drop(stopped.await) }));
    tokio::try_join!(profile, async { anyhow::Ok(server.await??) })?;
    Ok(ExitCode::SUCCESS)
}
