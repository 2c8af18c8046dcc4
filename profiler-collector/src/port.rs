//! A listening port, with or without TLS, as both the HTTP and the gRPC server take it.

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpListener, ToSocketAddrs};
use std::sync::Arc;

use axum::Router;

use crate::Error;
use crate::access::{Access, Certificates, Gate, Role};
use crate::connections::{Connections, Protocol};

/// The other end of a connection.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Peer {
    pub address: SocketAddr,
    /// It has shown a certificate, and that is trusted.
    pub has_certificate: bool,
}

pub(crate) struct Port {
    listener: TcpListener,
    certificates: Option<Certificates>,
    pub address: SocketAddr,
    pub gate: Arc<Gate>,
}

impl Port {
    /// The gRPC port's `purpose` is writing, and any other's is reading.
    pub fn bind(address: &str, access: &Access, purpose: Role) -> Result<Self, Error> {
        let (flag, protocol) = match purpose {
            Role::Write => ("--grpc", "h2"),
            Role::Read => ("--http", "http/1.1"),
        };
        let failed = |error: io::Error| {
            let advice = match error.kind() {
                ErrorKind::AddrInUse => "stop the program that uses that port, or choose another",
                ErrorKind::PermissionDenied => "choose a port above 1023",
                _ => "give an address of this host as HOST:PORT",
            };
            Error(format!(
                "cannot listen on {address}: {error}; {advice} with {flag}"
            ))
        };
        // The rules for the most exposed of a name's addresses are checked before any is taken.
        let candidates = Vec::from_iter(address.to_socket_addrs().map_err(failed)?);
        let exposed = candidates.iter().min_by_key(|it| it.ip().is_loopback());
        let exposed = exposed.ok_or_else(|| failed(ErrorKind::AddrNotAvailable.into()))?;
        let gate = Gate::new(access, *exposed, purpose)?.into();
        let certificates = access
            .tls
            .clone()
            .map(|tls| Certificates::new(tls, protocol));
        let certificates = certificates
            .transpose()
            .map_err(|error| Error(error.to_string()))?;
        let listener = crate::bind::listen(&candidates).map_err(failed)?;
        Ok(Self {
            address: listener.local_addr().map_err(failed)?,
            listener,
            certificates,
            gate,
        })
    }

    pub fn url(&self) -> String {
        let scheme = self.certificates.as_ref().map_or("http", |_| "https");
        format!("{scheme}://{}", self.address)
    }

    /// Serves until `stopped` resolves and the requests under way have ended.
    pub async fn serve(
        self,
        protocol: Protocol,
        router: Router,
        connections: &Connections,
        stopped: impl Future<Output = ()>,
    ) -> io::Result<()> {
        self.listener.set_nonblocking(true)?;
        let listener = tokio::net::TcpListener::from_std(self.listener)?;
        connections
            .serve(listener, self.certificates, protocol, router, stopped)
            .await;
        Ok(())
    }
}
