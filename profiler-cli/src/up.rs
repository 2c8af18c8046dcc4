//! `pilotlight up`: an agent and a collector in one process.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::process::ExitCode;

use profiler_user::export::Exporter;
use tokio::sync::oneshot;

use crate::agent::AgentArgs;
use crate::collector;
use crate::shutdown::Shutdown;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    collector: collector::Args,
    #[command(flatten)]
    agent: AgentArgs,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let shutdown = Shutdown::listen()?;
    // The agent comes first, so that a run without privileges leaves no data folder behind.
    let agent = args.agent.start()?;
    let collector = args.collector.bind()?;
    let exporter = Exporter::start(&format!("http://{}", reachable(collector.grpc_addr())))?;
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

/// Where to connect to a server that listens on `address`.
fn reachable(mut address: SocketAddr) -> SocketAddr {
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() {
            Ipv4Addr::LOCALHOST.into()
        } else {
            Ipv6Addr::LOCALHOST.into()
        });
    }
    address
}
