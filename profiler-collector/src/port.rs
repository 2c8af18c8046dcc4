//! A listening port, with or without TLS, as both the HTTP and the gRPC server take it.

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpListener, ToSocketAddrs};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use axum::Router;
use axum::serve::{IncomingStream, Listener};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::net::TcpStream;
use tokio::sync::{Semaphore, mpsc};
use tokio_rustls::TlsAcceptor;
use tonic::codegen::tokio_stream::Stream;

use crate::Error;
use crate::access::{Access, Certificates, Gate, Role};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// Handshakes under way. Further connections wait.
const MAX_HANDSHAKES: usize = 1024;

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

    /// Accepts connections for as long as the result lives.
    pub fn listen(self) -> io::Result<Incoming> {
        self.listener.set_nonblocking(true)?;
        let mut listener = tokio::net::TcpListener::from_std(self.listener)?;
        let (ready, connections) = mpsc::channel(1);
        let handshakes = Arc::new(Semaphore::new(MAX_HANDSHAKES));
        tokio::spawn(async move {
            while let Ok(permit) = handshakes.clone().acquire_owned().await {
                let (stream, address) = tokio::select! {
                    accepted = Listener::accept(&mut listener) => accepted,
                    () = ready.closed() => return,
                };
                let acceptor = self.certificates.as_ref().map(Certificates::acceptor);
                let ready = ready.clone();
                tokio::spawn(async move {
                    let opened = Connection::open(stream, address, acceptor);
                    if let Ok(Some(connection)) =
                        tokio::time::timeout(HANDSHAKE_TIMEOUT, opened).await
                    {
                        let _ = ready.send(connection).await;
                    }
                    drop(permit);
                });
            }
        });
        Ok(Incoming {
            connections,
            address: self.address,
        })
    }

    /// Serves HTTP until `stopped` resolves and the requests under way have ended.
    pub async fn serve(
        self,
        router: Router,
        stopped: impl Future<Output = ()> + Send + 'static,
    ) -> io::Result<()> {
        let service = router.into_make_service_with_connect_info::<Peer>();
        let server = axum::serve(self.listen()?, service);
        server.with_graceful_shutdown(stopped).await
    }
}

pub(crate) struct Incoming {
    connections: mpsc::Receiver<Connection>,
    address: SocketAddr,
}

impl Listener for Incoming {
    type Io = Connection;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Connection, SocketAddr) {
        let Some(connection) = self.connections.recv().await else {
            return std::future::pending().await;
        };
        let address = connection.peer.address;
        (connection, address)
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        Ok(self.address)
    }
}

impl Stream for Incoming {
    type Item = io::Result<Connection>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.connections.poll_recv(context).map(|it| it.map(Ok))
    }
}

trait Duplex: AsyncRead + AsyncWrite + Send {}
impl<T: AsyncRead + AsyncWrite + Send> Duplex for T {}

pub(crate) struct Connection {
    stream: Pin<Box<dyn Duplex>>,
    peer: Peer,
}

impl Connection {
    async fn open(
        stream: TcpStream,
        address: SocketAddr,
        tls: Option<TlsAcceptor>,
    ) -> Option<Self> {
        stream.set_nodelay(true).ok()?;
        let (stream, has_certificate): (Pin<Box<dyn Duplex>>, _) = match tls {
            None => (Box::pin(stream), false),
            Some(tls) => match tls.accept(stream).into_fallible().await {
                Ok(stream) => {
                    let has_certificate = stream.get_ref().1.peer_certificates().is_some();
                    (Box::pin(stream), has_certificate)
                }
                Err((error, stream)) => {
                    tracing::debug!("the TLS handshake with {address} failed: {error}");
                    linger(stream).await;
                    return None;
                }
            },
        };
        let peer = Peer {
            address,
            has_certificate,
        };
        Some(Self { stream, peer })
    }
}

/// Closing with unread data would reset the connection, and take the alert that says why with it.
async fn linger(mut stream: TcpStream) {
    let _ = stream.shutdown().await;
    let _ = tokio::io::copy(&mut stream, &mut tokio::io::sink()).await;
}

impl AsyncRead for Connection {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.stream.as_mut().poll_read(context, out)
    }
}

impl AsyncWrite for Connection {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.stream.as_mut().poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.stream.as_mut().poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.stream.as_mut().poll_shutdown(context)
    }
}

impl tonic::transport::server::Connected for Connection {
    type ConnectInfo = Peer;

    fn connect_info(&self) -> Peer {
        self.peer
    }
}

impl axum::extract::connect_info::Connected<IncomingStream<'_, Incoming>> for Peer {
    fn connect_info(stream: IncomingStream<'_, Incoming>) -> Self {
        stream.io().peer
    }
}
