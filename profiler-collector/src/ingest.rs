//! Takes profiles, on any protocol. A request is acknowledged only once the store has it on disk.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use axum::Router;
use axum::extract::{ConnectInfo, State};
use axum::http::HeaderMap;
use axum::routing::post;
use profiler_model::Room;
use profiler_proto::{
    AgentReport, ExportRequest, ExportResponse, GRPC_METHOD, MAX_RECEIVE_BYTES, ProfilesService,
};
use prost::Message;
use tonic::{Code, Request, Response, Status};

use crate::agents::Agents;
use crate::budget::{Shares, Size, Transit, Workers};
use crate::counters::Counters;
use crate::grpc;
use crate::port::Peer;
use crate::store::{Batch, Receipt, Store, StoreError, WRITE_TIMEOUT};

/// Requests that are checked and written at one time. Others wait.
const WORKERS: u32 = 4;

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
    workers: Workers,
    pub uploads: Transit,
    pub agents: Arc<Agents>,
    pub counts: Arc<Counts>,
    pub counters: Arc<Counters>,
}

impl Ingest {
    pub fn new(
        store: Arc<dyn Store>,
        shares: &Shares,
        max_waiting: usize,
        counters: Counters,
    ) -> Self {
        Self {
            store,
            workers: Workers::new(WORKERS, shares.ingest, max_waiting),
            uploads: Transit::new(shares.uploads),
            agents: Agents::new(shares.agents).into(),
            counts: Arc::default(),
            counters: counters.into(),
        }
    }

    /// Stores what `parse` makes of a request that was `received`, on a worker.
    pub async fn take<R: Send + Sync + 'static>(
        &self,
        received: Result<R, Status>,
        parse: fn(&R, &Room) -> Result<Batch, StoreError>,
    ) -> Result<(), Status> {
        let outcome = async { self.work(Arc::new(received?), parse).await }.await;
        let count = match outcome.as_ref().map_err(Status::code) {
            Ok(()) => &self.counts.stored,
            Err(Code::Unavailable) => &self.counts.failed,
            Err(_) => &self.counts.refused,
        };
        count.fetch_add(1, Relaxed);
        outcome
    }

    async fn work<R: Send + Sync + 'static>(
        &self,
        request: Arc<R>,
        parse: fn(&R, &Room) -> Result<Batch, StoreError>,
    ) -> Result<(), Status> {
        let deadline = Instant::now() + WRITE_TIMEOUT;
        for size in [Size::Part, Size::Whole] {
            let turn = self.workers.turn(size, deadline).await;
            let turn =
                turn.ok_or_else(|| Status::unavailable("the store is behind with other requests"))?;
            let (ingest, request) = (self.clone(), request.clone());
            let work = turn.run(move |bytes| {
                let room = Room::new(bytes);
                match parse(&request, &room) {
                    Err(_) if room.was_exceeded() => Err(StoreError::NoRoom),
                    batch => ingest.store(Batch {
                        deadline,
                        room: room.left(),
                        ..batch?
                    }),
                }
            });
            let (submitted, turn) = work
                .await
                .map_err(|error| Status::internal(error.to_string()))?;
            drop(turn);
            let stored = async {
                let (samples, receipt) = submitted?;
                if let Some(receipt) = receipt {
                    receipt.await.map_err(std::io::Error::other)??;
                }
                self.counts.samples.fetch_add(samples, Relaxed);
                Ok(())
            };
            return match stored.await {
                Ok(()) => Ok(()),
                Err(StoreError::NoRoom) => continue,
                Err(StoreError::Refused(cause)) => Err(Status::invalid_argument(cause)),
                Err(StoreError::TooLarge(cause)) => Err(Status::resource_exhausted(cause)),
                // A full or failing disk may recover, so the client should keep the data and retry.
                Err(error) => Err(Status::unavailable(error.to_string())),
            };
        }
        Err(Status::resource_exhausted(
            "the request is over the size limit that follows from the collector's --max-memory; send smaller requests, or raise that",
        ))
    }

    /// Returns the number of its samples too.
    fn store(&self, mut batch: Batch) -> Result<(u64, Option<Receipt>), StoreError> {
        let samples = batch.profiles.iter().flat_map(|profile| &profile.samples);
        let samples = samples.fold(0u64, |sum, sample| sum.saturating_add(sample.count));
        if batch.profiles.is_empty() {
            return Ok((0, None));
        }
        let counters = self.counters.clone();
        batch.on_stored = Box::new(move |profiles, origins| counters.add(profiles, origins));
        Ok((samples, self.store.submit(batch)?))
    }

    pub fn note_agent(&self, headers: &HeaderMap) {
        if let Some(report) = headers.get(AgentReport::HEADER)
            && let Some(agent) = self.agents.note(report.as_bytes())
        {
            self.store.share_agent(&agent.key(), &|| agent.shared());
        }
    }

    /// The OTLP Profiles service.
    pub fn grpc_router(self) -> Router {
        Router::new()
            .route(GRPC_METHOD, post(export))
            .with_state(self)
    }
}

async fn export(
    State(ingest): State<Ingest>,
    ConnectInfo(peer): ConnectInfo<Peer>,
    request: axum::extract::Request,
) -> axum::response::Response {
    ingest.note_agent(request.headers());
    let upload = grpc::receive(request, &ingest.uploads, MAX_RECEIVE_BYTES).await;
    let taken = ingest.take(upload, |upload, room| {
        Batch::parse(grpc::message(upload, MAX_RECEIVE_BYTES, room)?, room)
    });
    let taken = taken.await.inspect_err(|status| {
        tracing::warn!(
            "refused a request from {}: {}",
            peer.address,
            status.message()
        );
    });
    // A whole success is an empty message.
    grpc::reply(taken.map(|()| grpc::EMPTY.into()))
}

/// For an agent in the same process.
#[tonic::async_trait]
impl ProfilesService for Ingest {
    async fn export(
        &self,
        request: Request<ExportRequest>,
    ) -> Result<Response<ExportResponse>, Status> {
        self.note_agent(request.metadata().as_ref());
        let bytes = request.into_inner().encode_to_vec();
        self.take(Ok(bytes), |bytes, room| Batch::parse(bytes.into(), room))
            .await?;
        Ok(Response::new(ExportResponse::default()))
    }
}
