//! `pilotlight collector`: stores what agents send, and serves queries and the UI.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use profiler_collector::{Collector, Config};

use crate::limits::Limits;
use crate::logging::{LogArgs, announce};
use crate::parse;
use crate::security::ServerArgs;
use crate::shutdown::Shutdown;
use crate::source::PlaceArgs;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    pub options: Options,

    /// The most memory that the collector takes [default: 80% of its cgroup's limit; without one, half of the machine's, up to 4GiB]
    #[arg(long, value_name = "SIZE", value_parser = parse::size)]
    max_memory: Option<u64>,
}

/// The options that `up` has too.
#[derive(clap::Args)]
#[group(id = "collector-options")]
pub struct Options {
    /// The folder that profiles are stored in
    #[arg(long, value_name = "DIR", default_value = "pilotlight-data")]
    data_dir: PathBuf,

    /// Store in ClickHouse instead: http://HOST:8123, or http://HOST1:8123,HOST2:8123/DATABASE?cluster=NAME
    // Not parsed by clap, whose errors would quote the password.
    #[arg(long, value_name = "URL")]
    store: Option<String>,

    /// The authorities to trust for an https:// store, as PEM [default: the system's]
    #[arg(long, value_name = "FILE")]
    store_ca: Option<PathBuf>,

    /// The address that takes OTLP profiles; port 0 picks a free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:4317")]
    grpc: String,

    /// The address of the UI and of queries; port 0 picks a free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:4040")]
    http: String,

    #[command(flatten)]
    limits: Limits,

    #[command(flatten)]
    pub log: LogArgs,

    #[command(flatten)]
    places: PlaceArgs,

    #[command(flatten)]
    security: ServerArgs,

    /// The tokens that may send profiles, one a line
    #[arg(long, value_name = "FILE", help_heading = "Security")]
    write_token_file: Option<PathBuf>,
}

impl Options {
    /// Takes the ports and the folder, and prints the real addresses.
    pub fn bind(&self, max_memory: Option<u64>) -> anyhow::Result<Collector> {
        let mut config = Config::new(&self.data_dir, &self.grpc, &self.http);
        let store = self.store.as_deref().map(str::parse).transpose();
        config.clickhouse = store.map_err(|error| anyhow::anyhow!("bad --store: {error}"))?;
        if let Some(ca) = self.store_ca.clone() {
            let store = config.clickhouse.context("--store-ca needs a --store")?;
            let store = store.trusting(ca).map_err(anyhow::Error::msg);
            config.clickhouse = Some(store.context("bad --store-ca")?);
        }
        config.max_memory = max_memory;
        self.limits.apply(&mut config);
        config.sources = self.places.sources()?;
        config.access = self.security.access();
        config.access.write_token_file = self.write_token_file.clone();
        let collector = Collector::bind(&config)?;
        let [grpc, ui] = collector.urls();
        announce(&format!("grpc: {grpc}"));
        announce(&format!("ui: {ui}"));
        Ok(collector)
    }
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let shutdown = Shutdown::listen()?;
    args.options
        .bind(args.max_memory)?
        .serve(shutdown.requested())
        .await?;
    Ok(ExitCode::SUCCESS)
}
