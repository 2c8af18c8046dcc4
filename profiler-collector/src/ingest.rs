//! The OTLP Profiles service. A request is acknowledged only once the store has it on disk.

use std::sync::Arc;

use profiler_proto::{
    ExportRequest, ExportResponse, MAX_RECEIVE_BYTES, ProfilesService, ProfilesServiceServer,
};
use tokio::sync::Semaphore;
use tonic::codec::CompressionEncoding;
use tonic::{Request, Response, Status};

use crate::store::{Batch, Store};

/// Requests that are checked and written at one time. Others wait.
const WORKERS: usize = 4;

pub(crate) struct Ingest {
    store: Arc<dyn Store>,
    workers: Arc<Semaphore>,
}

pub(crate) fn service(store: Arc<dyn Store>) -> ProfilesServiceServer<Ingest> {
    ProfilesServiceServer::new(Ingest {
        store,
        workers: Arc::new(Semaphore::new(WORKERS)),
    })
    .accept_compressed(CompressionEncoding::Gzip)
    .max_decoding_message_size(MAX_RECEIVE_BYTES)
}

#[tonic::async_trait]
impl ProfilesService for Ingest {
    async fn export(
        &self,
        request: Request<ExportRequest>,
    ) -> Result<Response<ExportResponse>, Status> {
        let peer = request
            .remote_addr()
            .map_or("a client".into(), |address| address.to_string());
        let store = self.store.clone();
        let permit = self.workers.clone().acquire_owned().await;
        let work = tokio::task::spawn_blocking(move || {
            let _permit = permit;
            let batch = Batch::new(request.into_inner()).map_err(Status::invalid_argument)?;
            // A full or failing disk may recover, so the client should keep the data and retry.
            store
                .append(batch)
                .map_err(|error| Status::unavailable(error.to_string()))
        });
        let result = work
            .await
            .unwrap_or_else(|error| Err(Status::internal(error.to_string())));
        result
            .map(|()| Response::new(ExportResponse::default()))
            .inspect_err(|status| {
                tracing::warn!("refused a request from {peer}: {}", status.message())
            })
    }
}
