//! The queries, as both HTTP and gRPC serve them: each is a function from a [`Call`] to an answer.

pub(crate) mod call;
pub(crate) mod functions;
mod grpc;
pub(crate) mod profile;
pub(crate) mod totals;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use tokio::sync::Semaphore;

pub(crate) use self::call::Call;
pub(crate) use self::grpc::QueryService;
use crate::api;
use crate::store::{Store, StoreError};

/// Queries that run at one time. Others wait, against their own time limit.
const WORKERS: usize = 2;

/// Why a query has no answer. It displays as a message for whoever asked.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    Limit(String),
    /// Another try may work.
    #[error("{0}")]
    Unavailable(String),
}

impl Failure {
    pub fn invalid(reason: impl ToString) -> Self {
        Self::Invalid(reason.to_string())
    }

    pub fn unavailable(reason: impl ToString) -> Self {
        let reason = reason.to_string();
        tracing::error!("a query failed: {reason}");
        Self::Unavailable(reason)
    }
}

impl From<StoreError> for Failure {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::Limit(_) => Self::Limit(error.to_string()),
            _ => Self::unavailable(error),
        }
    }
}

/// Of the queries that have reached a worker.
#[derive(Default)]
pub(crate) struct Counts {
    pub answered: AtomicU64,
    pub failed: AtomicU64,
    pub nanos: AtomicU64,
}

/// Runs queries on a store, within their limits.
#[derive(Clone)]
pub(crate) struct Queries {
    store: Arc<dyn Store>,
    workers: Arc<Semaphore>,
    time_limit: Duration,
    max_bytes: usize,
    pub counts: Arc<Counts>,
}

impl Queries {
    pub fn new(store: Arc<dyn Store>, time_limit: Duration, max_bytes: usize) -> Self {
        Self {
            store,
            workers: Arc::new(Semaphore::new(WORKERS)),
            // The sum of an `Instant` and this must not overflow.
            time_limit: time_limit.min(Duration::from_secs(u32::MAX.into())),
            max_bytes,
            counts: Arc::default(),
        }
    }

    /// Checks `params`, and runs `work` off the async threads once a worker is free.
    pub async fn run<T: Send + 'static>(
        self,
        params: api::Query,
        work: impl FnOnce(&Call) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Failure> {
        let deadline = Instant::now() + self.time_limit;
        let call = Call::new(self.store, params, deadline, self.max_bytes)?;
        let permit = tokio::time::timeout(self.time_limit, self.workers.acquire_owned())
            .await
            .map_err(|_| Failure::unavailable("the collector is busy with other queries"))?;
        let task = tokio::task::spawn_blocking(move || {
            let (_permit, start, counts) = (permit, Instant::now(), self.counts);
            let answer = work(&call);
            counts
                .nanos
                .fetch_add(start.elapsed().as_nanos() as u64, Relaxed);
            let count = if answer.is_ok() {
                &counts.answered
            } else {
                &counts.failed
            };
            count.fetch_add(1, Relaxed);
            answer
        });
        task.await.map_err(Failure::unavailable)?
    }
}
