//! Serves the UI and the queries for profiles in memory: no folder, and no port for ingest.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use profiler_model::Profile;

use crate::http;
use crate::query::Queries;
use crate::server::{Error, Port};
use crate::store::MemoryStore;

const QUERY_TIMEOUT: Duration = Duration::from_secs(60);

/// A server of fixed profiles that holds its port. Connections wait until [`Self::serve`].
pub struct Viewer {
    port: Port,
    queries: Queries,
}

impl Viewer {
    /// `address` is `HOST:PORT`. No two `profiles` may have the same mode and event.
    pub fn bind(address: &str, profiles: Vec<Profile>) -> Result<Self, Error> {
        Ok(Self {
            port: Port::bind(address, "--http")?,
            queries: Queries::new(Arc::new(MemoryStore(profiles)), QUERY_TIMEOUT, usize::MAX),
        })
    }

    /// The address of the UI.
    pub fn http_addr(&self) -> SocketAddr {
        self.port.address
    }

    /// Serves until `shutdown` resolves.
    pub async fn serve(self, shutdown: impl Future<Output = ()>) -> Result<(), Error> {
        let router = http::router(self.queries, None);
        tokio::select! {
            result = async { axum::serve(self.port.into_tokio()?, router).await } => {
                result.map_err(|error| Error(format!("the viewer stopped: {error}")))
            }
            () = shutdown => Ok(()),
        }
    }
}
