//! Serves the UI and the queries for profiles in memory: no folder, and no port for ingest.

use std::sync::Arc;
use std::time::Duration;

use profiler_model::Profile;

use crate::access::{Access, Role, guard};
use crate::agents::Agents;
use crate::budget::{Shares, process};
use crate::connections::{Connections, Protocol};
use crate::http;
use crate::port::Port;
use crate::query::{Limits, Queries};
use crate::server::Error;
use crate::store::MemoryStore;

const QUERY_TIMEOUT: Duration = Duration::from_secs(60);

/// A server of fixed profiles that holds its port. Connections wait until [`Self::serve`].
pub struct Viewer {
    port: Port,
    queries: Queries,
    connections: Connections,
}

impl Viewer {
    /// `address` is `HOST:PORT`.
    pub fn bind(address: &str, access: &Access, profiles: Vec<Profile>) -> Result<Self, Error> {
        // The file is the user's own, and is shown whole.
        let shares = Shares {
            queries: usize::MAX,
            ..Shares::of(process::default_memory())
        };
        let connections = Connections::within(shares.connections);
        let limits = Limits {
            time: QUERY_TIMEOUT,
            bytes: usize::MAX,
            waiting: connections.limit / 4,
        };
        Ok(Self {
            port: Port::bind(address, access, Role::Read)?,
            queries: Queries::new(Arc::new(MemoryStore(profiles)), &shares, limits),
            connections,
        })
    }

    /// Lets the UI read source from these places.
    pub fn with_sources(mut self, sources: crate::Sources) -> Self {
        self.queries.sources = Arc::new(sources);
        self
    }

    /// The address of the UI.
    pub fn url(&self) -> String {
        self.port.url()
    }

    /// Serves until `shutdown` resolves.
    pub async fn serve(self, shutdown: impl Future<Output = ()>) -> Result<(), Error> {
        let router = http::reading(self.queries, None, Agents::new(0).into());
        let router = http::harden(guard(router, &self.port.gate, Role::Read));
        tokio::select! {
            result = self.port.serve(Protocol::Http, router, &self.connections, std::future::pending()) => {
                result.map_err(|error| Error(format!("the viewer stopped: {error}")))
            }
            () = shutdown => Ok(()),
        }
    }
}
