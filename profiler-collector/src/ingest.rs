//! The OTLP Profiles service. A request is acknowledged only once the store has it on disk.
//!
//! The generated server would parse each request as it arrives, with no limit on what it expands
//! to. This one takes the bytes, and parses them on a few workers.

use std::convert::Infallible;
use std::sync::Arc;
use std::task::{Context, Poll};

use profiler_proto::{ExportResponse, MAX_RECEIVE_BYTES};
use prost::Message;
use prost::bytes::{Buf, Bytes};
use tokio::sync::Semaphore;
use tonic::body::Body;
use tonic::codec::{Codec, CompressionEncoding, DecodeBuf, Decoder, EncodeBuf, Encoder};
use tonic::codegen::{BoxFuture, Service, http};
use tonic::server::{Grpc, UnaryService};
use tonic::{Request, Response, Status};

use crate::store::{Batch, Store, StoreError};

const METHOD: &str = "/opentelemetry.proto.collector.profiles.v1development.ProfilesService/Export";
/// Requests that are checked and written at one time. Others wait.
const WORKERS: usize = 4;

#[derive(Clone)]
pub(crate) struct Ingest {
    store: Arc<dyn Store>,
    workers: Arc<Semaphore>,
}

impl Ingest {
    pub fn new(store: Arc<dyn Store>) -> Self {
        Self {
            store,
            workers: Arc::new(Semaphore::new(WORKERS)),
        }
    }

    /// Checks and stores one encoded request.
    pub async fn export(self, bytes: Bytes) -> Result<(), Status> {
        let permit = self.workers.acquire_owned().await;
        let work = tokio::task::spawn_blocking(move || {
            let _permit = permit;
            let batch = Batch::parse(&bytes).map_err(Status::invalid_argument)?;
            // A full or failing disk may recover, so the client should keep the data and retry.
            self.store.append(batch).map_err(|error| match error {
                StoreError::Refused(cause) => Status::invalid_argument(cause),
                error => Status::unavailable(error.to_string()),
            })
        });
        work.await
            .unwrap_or_else(|error| Err(Status::internal(error.to_string())))
    }
}

impl UnaryService<Bytes> for Ingest {
    type Response = ExportResponse;
    type Future = BoxFuture<Response<ExportResponse>, Status>;

    fn call(&mut self, request: Request<Bytes>) -> Self::Future {
        let peer = request
            .remote_addr()
            .map_or("a client".into(), |address| address.to_string());
        let export = self.clone().export(request.into_inner());
        Box::pin(async move {
            export.await.inspect_err(|status| {
                tracing::warn!("refused a request from {peer}: {}", status.message())
            })?;
            Ok(Response::new(ExportResponse::default()))
        })
    }
}

impl Service<http::Request<Body>> for Ingest {
    type Response = http::Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<Self::Response, Infallible>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        let ingest = self.clone();
        Box::pin(async move {
            if request.uri().path() != METHOD {
                return Ok(Status::unimplemented(format!(
                    "this port serves only {METHOD}, and the services that its reflection lists"
                ))
                .into_http());
            }
            let mut grpc = Grpc::new(Unparsed)
                .accept_compressed(CompressionEncoding::Gzip)
                .max_decoding_message_size(MAX_RECEIVE_BYTES);
            Ok(grpc.unary(ingest, request).await)
        })
    }
}

/// A codec that leaves requests as bytes.
struct Unparsed;

impl Codec for Unparsed {
    type Encode = ExportResponse;
    type Decode = Bytes;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for Unparsed {
    type Item = ExportResponse;
    type Error = Status;

    fn encode(&mut self, item: ExportResponse, out: &mut EncodeBuf<'_>) -> Result<(), Status> {
        item.encode(out)
            .map_err(|error| Status::internal(error.to_string()))
    }
}

impl Decoder for Unparsed {
    type Item = Bytes;
    type Error = Status;

    fn decode(&mut self, bytes: &mut DecodeBuf<'_>) -> Result<Option<Bytes>, Status> {
        Ok(Some(bytes.copy_to_bytes(bytes.remaining())))
    }
}
