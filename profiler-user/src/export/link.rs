//! One attempt to deliver one request: over gRPC, over HTTP, or inside this process.

use std::io::Write;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use flate2::Compression;
use flate2::write::GzEncoder;
use profiler_proto::{
    AgentReport, ExportRequest, ExportResponse, GRPC_METHOD, HTTP_PATH, PROTOBUF, ProfilesService,
    RpcStatus, Unparsed, retry_delay,
};
use prost::Message;
use prost::bytes::Bytes;
use tonic::client::Grpc;
use tonic::codec::CompressionEncoding;
use tonic::metadata::MetadataMap;
use tonic::transport::Channel;
use tonic::{Code, Request, Status};
use ureq::http::uri::PathAndQuery;
use ureq::http::{HeaderMap, HeaderName, HeaderValue, Uri, header};

use super::{Credentials, Destination, tls_advice};
use profiler_proto::http::{Pems, is_https, is_loopback};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const REPLY_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_REPLY_BYTES: u64 = 64 << 10;
const EXAMPLE: &str = "give its gRPC address, such as http://127.0.0.1:4317";

/// How OTLP travels.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Protocol {
    #[default]
    Grpc,
    Http,
}

impl FromStr for Protocol {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text {
            "grpc" => Ok(Self::Grpc),
            "http/protobuf" | "http" => Ok(Self::Http),
            _ => Err("the protocol is grpc or http/protobuf".into()),
        }
    }
}

/// Any receiver of OTLP Profiles.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Endpoint {
    pub url: String,
    pub protocol: Protocol,
    /// Sent with every request.
    pub headers: Vec<(String, String)>,
    pub credentials: Credentials,
}

impl Endpoint {
    pub fn new(url: impl Into<String>) -> Self {
        Self {
            url: url.into(),
            ..Self::default()
        }
    }
}

/// Why a request was not taken.
pub(super) enum Failure {
    /// It is kept, and sent again after at least this long.
    Later(String, Duration),
    /// No try will succeed.
    Never(String),
}

impl Failure {
    fn later(cause: impl ToString) -> Self {
        let cause = cause.to_string();
        let text = match tls_advice(&cause) {
            Some(advice) => format!("{advice} ({cause})"),
            None => cause,
        };
        Self::Later(text, Duration::ZERO)
    }
}

/// A wrong token or address is the operator's to mend, so the data waits for that.
impl From<Status> for Failure {
    fn from(status: Status) -> Self {
        let causes = std::iter::successors(std::error::Error::source(&status), |it| it.source());
        let text = match causes.last() {
            Some(cause) => format!("{}: {cause}", status.message()),
            None => format!("{} ({:?})", status.message(), status.code()),
        };
        match (status.code(), retry_delay(&status)) {
            (_, Some(delay)) if !delay.is_zero() => Self::Later(text, delay),
            (_, Some(_)) => Self::later(text),
            (Code::Unauthenticated | Code::PermissionDenied, _) => {
                Self::later(format!("access is refused: {text}"))
            }
            (Code::Unimplemented | Code::NotFound, _) => {
                Self::later(format!("it takes no OTLP Profiles at this address: {text}"))
            }
            _ => Self::Never(text),
        }
    }
}

pub(super) enum Link {
    Remote(Box<Remote>),
    Local(Arc<dyn ProfilesService>),
}

impl Link {
    pub fn new(destination: Destination) -> Result<Self> {
        Ok(match destination {
            Destination::Remote(endpoint) => Self::Remote(Box::new(Remote::new(endpoint)?)),
            Destination::Local(service) => Self::Local(service),
        })
    }

    /// For messages.
    pub fn name(&self) -> String {
        match self {
            Self::Remote(remote) => format!("the collector at {}", remote.url),
            Self::Local(_) => "the collector".into(),
        }
    }

    /// `request` is an encoded [`ExportRequest`].
    pub async fn send(
        &mut self,
        request: Bytes,
        report: Option<AgentReport>,
    ) -> Result<ExportResponse, Failure> {
        let mut headers = HeaderMap::new();
        if let Some(report) = report.and_then(|report| report.to_header().try_into().ok()) {
            headers.insert(AgentReport::HEADER, report);
        }
        match self {
            Self::Remote(remote) => {
                let reply = tokio::time::timeout(REPLY_TIMEOUT, remote.send(request, headers));
                let late = |_| Err(Failure::later(format!("no reply in {REPLY_TIMEOUT:?}")));
                let reply = reply.await.unwrap_or_else(late);
                if reply.is_err() {
                    // The connection may be the fault: a stalled one never fails by itself.
                    remote.client = None;
                }
                reply
            }
            Self::Local(service) => {
                let request = ExportRequest::decode(request).map_err(unreadable)?;
                let reply = service.export(with_headers(request, headers)).await?;
                Ok(reply.into_inner())
            }
        }
    }
}

fn unreadable(error: prost::DecodeError) -> Failure {
    Failure::later(format!("it does not answer in OTLP: {error}"))
}

fn with_headers<T>(message: T, headers: HeaderMap) -> Request<T> {
    Request::from_parts(
        MetadataMap::from_headers(headers),
        Default::default(),
        message,
    )
}

#[derive(Clone)]
enum Client {
    Grpc(Channel),
    Http(ureq::Agent),
}

pub(super) struct Remote {
    url: Uri,
    protocol: Protocol,
    headers: HeaderMap,
    credentials: Credentials,
    /// What `client` was made with.
    pems: Pems,
    client: Option<Client>,
}

fn parse_url(text: &str, protocol: Protocol) -> Result<Uri> {
    let mut full = match text.split_once("://") {
        None => format!("http://{text}"),
        Some(("http" | "https", _)) => text.to_owned(),
        Some((scheme, _)) => bail!("cannot reach a collector over {scheme}: {EXAMPLE}"),
    };
    if protocol == Protocol::Http && !full.ends_with(HTTP_PATH) {
        full = full.trim_end_matches('/').to_owned() + HTTP_PATH;
    }
    let url = full.parse::<Uri>().ok();
    let url = url.filter(|url| url.host().is_some_and(|host| !host.is_empty()));
    let url = url.with_context(|| format!("{text:?} is not a collector's URL: {EXAMPLE}"))?;
    if url.authority().is_some_and(|it| it.as_str().contains('@')) {
        bail!("a password in the collector's URL would be logged: use --token-file or --header");
    }
    Ok(url)
}

fn secret(value: &str) -> Option<HeaderValue> {
    let mut value = HeaderValue::try_from(value.trim()).ok()?;
    value.set_sensitive(true);
    Some(value)
}

impl Remote {
    fn new(endpoint: Endpoint) -> Result<Self> {
        let url = parse_url(&endpoint.url, endpoint.protocol)?;
        let mut headers = HeaderMap::new();
        for (name, value) in &endpoint.headers {
            let pair = HeaderName::try_from(name.trim()).ok().zip(secret(value));
            let (name, value) = pair.with_context(|| {
                format!("the header {name:?} has a character that HTTP does not allow")
            })?;
            headers.append(name, value);
        }
        let has_token = endpoint.credentials.authorization()?.is_some();
        if has_token && !is_https(&url) && !is_loopback(&url) {
            tracing::warn!("the token goes to {url} unencrypted: use https://");
        }
        let mut remote = Self {
            pems: endpoint.credentials.pems(&url)?,
            url,
            protocol: endpoint.protocol,
            headers,
            credentials: endpoint.credentials,
            client: None,
        };
        remote.client()?;
        Ok(remote)
    }

    /// A client with the certificates that are in the files now, or the last ones that were whole.
    fn client(&mut self) -> Result<Client> {
        match self.credentials.pems(&self.url) {
            Ok(pems) if pems != self.pems => (self.pems, self.client) = (pems, None),
            Ok(_) => {}
            Err(error) => tracing::warn!("keeping the earlier certificates: {error:#}"),
        }
        let client = match (self.client.take(), self.protocol) {
            (Some(client), _) => client,
            (None, Protocol::Http) => {
                let config = self.pems.http_client(&self.url)?;
                Client::Http(config.timeout_global(Some(REPLY_TIMEOUT)).build().into())
            }
            (None, Protocol::Grpc) => {
                let mut endpoint = Channel::builder(self.url.clone());
                if is_https(&self.url) {
                    endpoint = endpoint
                        .tls_config(self.pems.grpc())
                        .context("cannot set up TLS")?;
                }
                Client::Grpc(endpoint.connect_timeout(CONNECT_TIMEOUT).connect_lazy())
            }
        };
        Ok(self.client.insert(client).clone())
    }

    async fn send(
        &mut self,
        body: Bytes,
        mut headers: HeaderMap,
    ) -> Result<ExportResponse, Failure> {
        let unready = |error: anyhow::Error| Failure::later(format!("{error:#}"));
        headers.extend(self.headers.clone());
        if let Some(token) = self.credentials.authorization().map_err(unready)? {
            headers.extend(secret(&token).map(|token| (header::AUTHORIZATION, token)));
        }
        let reply = match self.client().map_err(unready)? {
            Client::Grpc(channel) => {
                let reply = call(channel, body, headers).await;
                reply.map_err(|status| self.explain(status))?
            }
            Client::Http(agent) => {
                let url = self.url.clone();
                let reply = tokio::task::spawn_blocking(move || post(&agent, &url, &body, headers));
                reply.await.map_err(Failure::later)??
            }
        };
        ExportResponse::decode(reply).map_err(unreadable)
    }

    /// Under TLS 1.3 a server's objections come after the handshake, and HTTP/2 may hide them.
    fn explain(&self, status: Status) -> Failure {
        let broke_off = std::error::Error::source(&status).is_some();
        match status.into() {
            Failure::Later(cause, delay)
                if broke_off
                    && !cause.contains("connect error")
                    && tls_advice(&cause).is_none() =>
            {
                let suspect = match (is_https(&self.url), &self.credentials.identity) {
                    (true, Some(_)) => "not trust the client certificate of --tls-cert",
                    (true, None) => "be restarting",
                    (false, _) => "need https://, or not be a gRPC port",
                };
                Failure::Later(format!("{cause} (the server may {suspect})"), delay)
            }
            failure => failure,
        }
    }
}

async fn call(channel: Channel, body: Bytes, headers: HeaderMap) -> Result<Bytes, Status> {
    // A server in Go answers in the encoding that it was asked in.
    let mut grpc = Grpc::new(channel)
        .send_compressed(CompressionEncoding::Gzip)
        .accept_compressed(CompressionEncoding::Gzip);
    let ready = grpc.ready().await;
    ready.map_err(|error| Status::unavailable(error.to_string()))?;
    let method = PathAndQuery::from_static(GRPC_METHOD);
    let reply = grpc.unary(with_headers(body, headers), method, Unparsed);
    Ok(reply.await?.into_inner())
}

fn post(agent: &ureq::Agent, url: &Uri, body: &[u8], headers: HeaderMap) -> Result<Bytes, Failure> {
    let mut gzip = GzEncoder::new(Vec::new(), Compression::default());
    let packed = gzip.write_all(body).and_then(|()| gzip.finish());
    let mut request = agent.post(url).content_type(PROTOBUF);
    for (name, value) in &headers {
        request = request.header(name, value);
    }
    let request = request.header(header::CONTENT_ENCODING, "gzip");
    let sent = request.send(&packed.map_err(Failure::later)?[..]);
    let (head, mut reply) = sent.map_err(Failure::later)?.into_parts();
    let is_protobuf = reply.mime_type() == Some(PROTOBUF);
    let reply = reply.with_config().limit(MAX_REPLY_BYTES).read_to_vec();
    let reply = Bytes::from(reply.map_err(Failure::later)?);
    if head.status.is_success() {
        return Ok(reply);
    }
    let reason = match RpcStatus::decode(reply.clone()) {
        Ok(refusal) if is_protobuf => refusal.message,
        _ => String::from_utf8_lossy(&reply).chars().take(300).collect(),
    };
    let text = format!("{} ({})", reason.trim(), head.status);
    let seconds = head.headers.get(header::RETRY_AFTER);
    let seconds = seconds.and_then(|value| value.to_str().ok()?.parse().ok());
    Err(match head.status.as_u16() {
        401 | 403 => Failure::later(format!("access is refused: {text}")),
        300..=399 | 404 | 405 => {
            Failure::later(format!("it takes no OTLP Profiles at this address: {text}"))
        }
        408 | 429 | 502..=504 => Failure::Later(text, Duration::from_secs(seconds.unwrap_or(0))),
        _ => Failure::Never(text),
    })
}
