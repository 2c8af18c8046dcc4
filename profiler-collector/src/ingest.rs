//! The OTLP Profiles service. A request is acknowledged only once the store has it on disk.
//!
//! The generated server would parse each request as it arrives, with no limit on what it expands
//! to. This one takes the bytes, and parses them on a few workers.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll};

use profiler_proto::{
    AgentReport, ExportRequest, ExportResponse, GRPC_METHOD, MAX_RECEIVE_BYTES, ProfilesService,
    Unparsed,
};
use prost::bytes::Bytes;
use tokio::sync::Semaphore;
use tonic::body::Body;
use tonic::codec::CompressionEncoding;
use tonic::codegen::{BoxFuture, Service, http};
use tonic::server::{Grpc, UnaryService};
use tonic::{Request, Response, Status};

use crate::agents::Agents;
use crate::port::Peer;
use crate::store::{Batch, Store, StoreError};

/// Requests that are checked and written at one time. Others wait.
const WORKERS: usize = 4;

#[derive(Default)]
pub(crate) struct Counts {
    pub stored: AtomicU64,
    pub refused: AtomicU64,
    pub failed: AtomicU64,
    pub samples: AtomicU64,
}

#[derive(Clone)]
pub(crate) struct Ingest {
    store: Arc<dyn Store>,
    workers: Arc<Semaphore>,
    pub agents: Arc<Agents>,
    pub counts: Arc<Counts>,
}

impl Ingest {
    pub fn new(store: Arc<dyn Store>) -> Self {
        Self {
            store,
            workers: Arc::new(Semaphore::new(WORKERS)),
            agents: Arc::default(),
            counts: Arc::default(),
        }
    }

    /// Stores what `parse` makes, on a worker. Its error is a message for the sender.
    pub async fn take(
        &self,
        parse: impl FnOnce() -> Result<Batch, String> + Send + 'static,
    ) -> Result<(), Status> {
        let (permit, ingest) = (self.workers.clone().acquire_owned().await, self.clone());
        let work = tokio::task::spawn_blocking(move || {
            let (_permit, counts) = (permit, &ingest.counts);
            let stored = parse()
                .map_err(StoreError::Refused)
                .and_then(|it| ingest.store(it));
            let (count, result) = match stored {
                Ok(()) => (&counts.stored, Ok(())),
                Err(StoreError::Refused(cause)) => {
                    (&counts.refused, Err(Status::invalid_argument(cause)))
                }
                // A full or failing disk may recover, so the client should keep the data and retry.
                Err(error) => (&counts.failed, Err(Status::unavailable(error.to_string()))),
            };
            count.fetch_add(1, Relaxed);
            result
        });
        work.await
            .unwrap_or_else(|error| Err(Status::internal(error.to_string())))
    }

    fn store(&self, batch: Batch) -> Result<(), StoreError> {
        let samples = batch.profiles.iter().flat_map(|profile| &profile.samples);
        let samples = samples.fold(0u64, |sum, sample| sum.saturating_add(sample.count));
        if !batch.profiles.is_empty() {
            self.store.append(batch)?;
        }
        self.counts.samples.fetch_add(samples, Relaxed);
        Ok(())
    }

    fn note_agent<T>(&self, request: &Request<T>) {
        if let Some(report) = request.metadata().get(AgentReport::HEADER) {
            self.agents.note(report.as_bytes());
        }
    }
}

/// For an agent in the same process.
#[tonic::async_trait]
impl ProfilesService for Ingest {
    async fn export(
        &self,
        request: Request<ExportRequest>,
    ) -> Result<Response<ExportResponse>, Status> {
        self.note_agent(&request);
        self.take(|| Batch::new(request.into_inner())).await?;
        Ok(Response::new(ExportResponse::default()))
    }
}

impl UnaryService<Bytes> for Ingest {
    type Response = Bytes;
    type Future = BoxFuture<Response<Bytes>, Status>;

    fn call(&mut self, request: Request<Bytes>) -> Self::Future {
        self.note_agent(&request);
        let peer = request.extensions().get::<Peer>();
        let peer = peer.map_or("a client".into(), |peer| peer.address.to_string());
        let ingest = self.clone();
        Box::pin(async move {
            let taken = ingest.take(move || Batch::parse(request.get_ref())).await;
            taken.inspect_err(|status| {
                tracing::warn!("refused a request from {peer}: {}", status.message())
            })?;
            // A whole success is an empty message.
            Ok(Response::new(Bytes::new()))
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
            if request.uri().path() != GRPC_METHOD {
                return Ok(Status::unimplemented(format!(
                    "this port serves only {GRPC_METHOD}, and the services that its reflection lists"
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
