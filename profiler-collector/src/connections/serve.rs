//! One connection, from its handshake until it is closed, idle or stalled.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::ConnectInfo;
use hyper::Request;
use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tonic::codegen::Service;

use super::activity::{Activity, Verdict};
use super::paced::Paced;
use crate::port::Peer;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// Over HTTP/1, for the next request to come with all of its head.
const HEAD_TIMEOUT: Duration = Duration::from_secs(30);
/// Holds the longest address that the HTTP stack takes, and some headers.
const MAX_HEAD_BYTES: usize = 72 << 10;
const MAX_GRPC_HEADER_BYTES: u32 = 16 << 10;
const STREAMS_PER_CONNECTION: u32 = 8;
const WINDOW_BYTES: u32 = 512 << 10;
/// Connections of hosts that have vanished are found by pinging this often.
const KEEPALIVE: Duration = Duration::from_secs(60);
/// How often a connection's activity is judged.
const TICK: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Protocol {
    Http,
    Grpc,
}

/// What all connections of a port have in common.
#[derive(Clone)]
pub(super) struct Site {
    pub protocol: Protocol,
    pub router: Router,
    pub stopping: watch::Receiver<bool>,
}

impl Site {
    pub async fn open(
        self,
        stream: TcpStream,
        address: SocketAddr,
        tls: Option<TlsAcceptor>,
        activity: Arc<Activity>,
    ) {
        let peer = |has_certificate| Peer {
            address,
            has_certificate,
        };
        // It fails only if the connection has, which the first read finds out.
        let _ = stream.set_nodelay(true);
        let Some(tls) = tls else {
            return self.serve(stream, peer(false), activity).await;
        };
        let handshake = async {
            let (error, mut stream) = match tls.accept(stream).into_fallible().await {
                Ok(stream) => return Some(stream),
                Err(failure) => failure,
            };
            tracing::debug!("the TLS handshake with {address} failed: {error}");
            // Closing with unread data would reset the connection, and take the alert that says why with it.
            let _ = stream.shutdown().await;
            let _ = tokio::io::copy(&mut stream, &mut tokio::io::sink()).await;
            None
        };
        if let Ok(Some(stream)) = timeout(HANDSHAKE_TIMEOUT, Box::pin(handshake)).await {
            let has_certificate = stream.get_ref().1.peer_certificates().is_some();
            Box::pin(self.serve(stream, peer(has_certificate), activity)).await;
        }
    }

    async fn serve(
        self,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        peer: Peer,
        activity: Arc<Activity>,
    ) {
        let (router, watched) = (self.router, activity.clone());
        let service = service_fn(move |mut request: Request<Incoming>| {
            let (counted, activity) = (activity.request(), activity.clone());
            request.extensions_mut().insert(ConnectInfo(peer));
            request.extensions_mut().insert(activity.clone());
            let response = router.clone().call(request);
            async move {
                let Ok(response) = response.await;
                activity.answered();
                drop(counted);
                Ok::<_, Infallible>(response.map(|body| Paced::new(body, activity)))
            }
        });
        let stream = TokioIo::new(stream);
        match self.protocol {
            Protocol::Http => {
                let connection = http1::Builder::new()
                    .timer(TokioTimer::new())
                    .header_read_timeout(HEAD_TIMEOUT)
                    .max_buf_size(MAX_HEAD_BYTES)
                    // Otherwise a piece would be copied, and count as written before it is.
                    .writev(true)
                    .serve_connection(stream, service);
                supervise(
                    connection,
                    |it| it.graceful_shutdown(),
                    &watched,
                    self.stopping,
                )
                .await;
            }
            Protocol::Grpc => {
                let connection = http2::Builder::new(TokioExecutor::new())
                    .timer(TokioTimer::new())
                    .keep_alive_interval(KEEPALIVE)
                    .max_concurrent_streams(STREAMS_PER_CONNECTION)
                    .max_header_list_size(MAX_GRPC_HEADER_BYTES)
                    .initial_connection_window_size(WINDOW_BYTES)
                    .initial_stream_window_size(WINDOW_BYTES)
                    .serve_connection(stream, service);
                supervise(
                    connection,
                    |it| it.graceful_shutdown(),
                    &watched,
                    self.stopping,
                )
                .await;
            }
        }
    }
}

/// Drives `connection`. When it is idle or the server stops, `close` tells its client to go.
async fn supervise<C: Future>(
    connection: C,
    close: impl Fn(Pin<&mut C>),
    activity: &Activity,
    mut stopping: watch::Receiver<bool>,
) {
    let (mut connection, mut is_closing) = (pin!(connection), false);
    loop {
        tokio::select! {
            _ = connection.as_mut() => return,
            _ = stopping.wait_for(|&stop| stop), if !is_closing => {}
            () = sleep(TICK) => match activity.verdict() {
                Verdict::Keep => continue,
                Verdict::Idle if !is_closing => {}
                Verdict::Idle | Verdict::Stalled => return,
            },
        }
        close(connection.as_mut());
        is_closing = true;
    }
}
