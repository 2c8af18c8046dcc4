//! Binds the ports, opens the store, and serves until told to stop.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use profiler_proto::ProfilesService;
use tokio::sync::watch;

use crate::access::{Access, Role, guard, guard_grpc};
use crate::budget::{MIN_BYTES, Shares, process};
use crate::connections::{Connections, Protocol};
use crate::counters::{CounterSettings, Counters};
use crate::health::Health;
use crate::ingest::Ingest;
use crate::port::Port;
use crate::query::{self, Limits, Queries};
use crate::sources::Sources;
use crate::store::{ClickHouseAddress, ClickHouseStore, EmbeddedStore, Settings, Store};
use crate::{grpc, http, pyroscope, status};

/// How long requests under way get to finish at shutdown.
const GRACE: Duration = Duration::from_secs(5);

/// Where a collector stores and listens.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    pub data_dir: PathBuf,
    /// Takes the place of the embedded store and its folder.
    pub clickhouse: Option<ClickHouseAddress>,
    /// `HOST:PORT` for ingest. Port 0 picks a free one.
    pub grpc: String,
    /// `HOST:PORT` for queries and the UI. Port 0 picks a free one.
    pub http: String,
    /// How long a query may take.
    pub query_timeout: Duration,
    /// The bytes that one query may take for its sums and its answer.
    pub query_memory: u64,
    /// The bytes that the whole collector may take. `None` is a share of its cgroup's limit.
    pub max_memory: Option<u64>,
    pub counters: CounterSettings,
    pub storage: Settings,
    pub access: Access,
    /// Where the source and the binaries of profiled programs are.
    pub sources: Sources,
}

impl Config {
    pub fn new(
        data_dir: impl Into<PathBuf>,
        grpc: impl Into<String>,
        http: impl Into<String>,
    ) -> Self {
        Self {
            data_dir: data_dir.into(),
            clickhouse: None,
            grpc: grpc.into(),
            http: http.into(),
            query_timeout: Duration::from_secs(60),
            query_memory: 256 << 20,
            max_memory: None,
            counters: CounterSettings::default(),
            storage: Settings::default(),
            access: Access::default(),
            sources: Sources::default(),
        }
    }
}

/// Why a collector could not start, or had to stop. It displays as a message for the operator.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub(crate) String);

/// A collector that holds its ports and its folder. Connections wait until [`Self::serve`].
pub struct Collector {
    grpc: Port,
    http: Port,
    store: Arc<dyn Store>,
    queries: Queries,
    ingest: Ingest,
    connections: Connections,
    max_memory: u64,
}

impl Collector {
    /// Does everything that can fail at start-up.
    pub fn bind(config: &Config) -> Result<Self, Error> {
        let max_memory = config.max_memory.unwrap_or_else(process::default_memory);
        if max_memory < MIN_BYTES {
            let least = MIN_BYTES >> 20;
            return Err(Error(format!(
                "a collector needs a --max-memory of {least}MiB or more"
            )));
        }
        let shares = Shares::of(max_memory);
        let counters = Counters::new(&config.counters)?;
        process::tune_allocator(shares.spare);
        let grpc = Port::bind(&config.grpc, &config.access, Role::Write)?;
        let http = Port::bind(&config.http, &config.access, Role::Read)?;
        let store = open_store(config, &shares)?;
        // Requests that wait cannot be pushed out, so together they leave a quarter for the probes.
        let connections = Connections::within(shares.connections);
        let limits = Limits {
            time: config.query_timeout,
            bytes: usize::try_from(config.query_memory).unwrap_or(usize::MAX),
            waiting: connections.limit / 4,
        };
        let mut queries = Queries::new(store.clone(), &shares, limits);
        queries.sources = Arc::new(config.sources.clone());
        let ingest = Ingest::new(store.clone(), &shares, connections.limit / 2, counters);
        let needs_token = config.access.write_token_file.is_some();
        ingest.agents.set_needs_token(needs_token);
        Ok(Self {
            grpc,
            http,
            queries,
            ingest,
            store,
            connections,
            max_memory,
        })
    }

    /// The address that takes profiles.
    pub fn grpc_addr(&self) -> SocketAddr {
        self.grpc.address
    }

    /// The address of queries and the UI.
    pub fn http_addr(&self) -> SocketAddr {
        self.http.address
    }

    /// Where agents send, and where the UI is, with `http://` or `https://`.
    pub fn urls(&self) -> [String; 2] {
        [self.grpc.url(), self.http.url()]
    }

    /// Takes profiles from this process, which needs no token.
    pub fn intake(&self) -> Arc<dyn ProfilesService> {
        Arc::new(self.ingest.clone())
    }

    pub(crate) fn grpc_routes(&self) -> axum::Router {
        let methods = query::grpc::router(self.queries.clone());
        let methods = methods.merge(self.ingest.clone().grpc_router());
        guard_grpc(grpc::router(methods), &self.grpc.gate)
    }

    pub(crate) fn http_routes(&self) -> axum::Router {
        let (ingest, queries, gate) = (&self.ingest, &self.queries, &self.http.gate);
        let reading = http::reading(
            queries.clone(),
            Some(self.grpc.address),
            ingest.agents.clone(),
        )
        .merge(pyroscope::reading(queries.clone()));
        let writing = http::writing(ingest.clone()).merge(pyroscope::writing(ingest.clone()));
        let health = Health {
            store: self.store.clone(),
            ingest: ingest.clone(),
            queries: queries.clone(),
            gates: [self.grpc.gate.clone(), gate.clone()],
            connections: self.connections.clone(),
            max_memory: self.max_memory,
            probed: Default::default(),
        };
        let routes = guard(reading, gate, Role::Read).merge(guard(writing, gate, Role::Write));
        http::harden(routes.merge(status::router(Arc::new(health), gate)))
    }

    /// Serves until `shutdown` resolves, then gives requests under way a few seconds to finish.
    pub async fn serve(self, shutdown: impl Future<Output = ()>) -> Result<(), Error> {
        let (stop, stopping) = watch::channel(());
        let stopped = |mut stopping: watch::Receiver<()>| async move {
            let _ = stopping.changed().await;
        };
        let (methods, routes, connections) =
            (self.grpc_routes(), self.http_routes(), &self.connections);
        let grpc = self.grpc.serve(
            Protocol::Grpc,
            methods,
            connections,
            stopped(stopping.clone()),
        );
        let http = self.http.serve(
            Protocol::Http,
            routes,
            connections,
            stopped(stopping.clone()),
        );
        let deadline = async {
            shutdown.await;
            stop.send_replace(());
            tokio::time::sleep(GRACE).await;
        };
        tokio::select! {
            result = async { tokio::try_join!(grpc, http) } => {
                result.map(drop).map_err(|error| Error(format!("the collector stopped: {error}")))
            }
            () = deadline => Ok(()),
        }
    }
}

fn open_store(config: &Config, shares: &Shares) -> Result<Arc<dyn Store>, Error> {
    if let Some(address) = &config.clickhouse {
        let store = ClickHouseStore::open(address.clone(), &config.storage, shares)
            .map_err(|error| Error(format!("cannot use the store {address}: {error}")))?;
        return Ok(Arc::new(store));
    }
    let store = EmbeddedStore::open(&config.data_dir, config.storage.clone(), *shares).map_err(
        |error| {
            let folder = config.data_dir.display();
            Error(format!(
                "cannot use the data folder {folder}: {error}; choose another with --data-dir"
            ))
        },
    )?;
    Ok(Arc::new(store))
}
