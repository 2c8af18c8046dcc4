//! Binds the ports, opens the store, and serves until told to stop.

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;

use crate::http;
use crate::ingest::Ingest;
use crate::query::{Queries, QueryService};
use crate::store::{ClickHouseAddress, ClickHouseStore, EmbeddedStore, Retention, Settings, Store};

/// How long requests under way get to finish at shutdown.
const GRACE: Duration = Duration::from_secs(5);
const STREAMS_PER_CONNECTION: u32 = 8;
/// Connections of hosts that have vanished are found by pinging this often.
const KEEPALIVE: Duration = Duration::from_secs(60);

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
    /// The bytes that one query's answer may take in memory.
    pub query_memory: u64,
    pub storage: Settings,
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
            storage: Settings::default(),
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
}

impl Collector {
    /// Does everything that can fail at start-up.
    pub fn bind(config: &Config) -> Result<Self, Error> {
        let grpc = Port::bind(&config.grpc, "--grpc")?;
        let http = Port::bind(&config.http, "--http")?;
        let store = open_store(config)?;
        let memory = usize::try_from(config.query_memory).unwrap_or(usize::MAX);
        Ok(Self {
            grpc,
            http,
            queries: Queries::new(store.clone(), config.query_timeout, memory),
            store,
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

    /// Serves until `shutdown` resolves, then gives requests under way a few seconds to finish.
    pub async fn serve(self, shutdown: impl Future<Output = ()>) -> Result<(), Error> {
        let (stop, stopping) = watch::channel(());
        let stopped = |mut stopping: watch::Receiver<()>| async move {
            let _ = stopping.changed().await;
        };
        let ingest = Ingest::new(self.store);
        let router = http::router(self.queries.clone(), Some(self.grpc.address))
            .merge(http::import::router(ingest.clone()))
            .merge(crate::peers::writing(ingest.clone()))
            .merge(crate::peers::reading(self.queries.clone()));
        let grpc = async {
            let incoming = TcpIncoming::from(self.grpc.into_tokio()?).with_nodelay(Some(true));
            Server::builder()
                .max_concurrent_streams(STREAMS_PER_CONNECTION)
                .http2_keepalive_interval(Some(KEEPALIVE))
                .serve_with_incoming_shutdown(
                    QueryService {
                        queries: self.queries,
                        rest: ingest,
                    },
                    incoming,
                    stopped(stopping.clone()),
                )
                .await
                .map_err(io::Error::other)
        };
        let http = async {
            axum::serve(self.http.into_tokio()?, router)
                .with_graceful_shutdown(stopped(stopping.clone()))
                .await
        };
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

fn open_store(config: &Config) -> Result<Arc<dyn Store>, Error> {
    if let Some(address) = &config.clickhouse {
        let retention = Retention {
            age: config.storage.retention,
            bytes: config.storage.retention_size,
        };
        let store = ClickHouseStore::open(address.clone(), retention)
            .map_err(|error| Error(format!("cannot use the store {address}: {error}")))?;
        return Ok(Arc::new(store));
    }
    let store = EmbeddedStore::open(&config.data_dir, config.storage.clone()).map_err(|error| {
        let folder = config.data_dir.display();
        Error(format!(
            "cannot use the data folder {folder}: {error}; choose another with --data-dir"
        ))
    })?;
    Ok(Arc::new(store))
}

pub(crate) struct Port {
    listener: TcpListener,
    pub address: SocketAddr,
}

impl Port {
    pub fn bind(address: &str, flag: &str) -> Result<Self, Error> {
        let bound = TcpListener::bind(address).and_then(|listener| {
            Ok(Self {
                address: listener.local_addr()?,
                listener,
            })
        });
        let port = bound.map_err(|error| {
            let advice = match error.kind() {
                ErrorKind::AddrInUse => "stop the program that uses that port, or choose another",
                ErrorKind::PermissionDenied => "choose a port above 1023",
                _ => "give an address of this host as HOST:PORT",
            };
            Error(format!(
                "cannot listen on {address}: {error}; {advice} with {flag}"
            ))
        })?;
        if !port.address.ip().is_loopback() {
            tracing::warn!(
                "{} has no authentication: anyone who can reach it can use it",
                port.address
            );
        }
        Ok(port)
    }

    pub fn into_tokio(self) -> io::Result<tokio::net::TcpListener> {
        self.listener.set_nonblocking(true)?;
        tokio::net::TcpListener::from_std(self.listener)
    }
}
