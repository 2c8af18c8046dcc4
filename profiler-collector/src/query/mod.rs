//! The queries, as both HTTP and gRPC serve them: each is a function from a [`Call`] to an answer.

pub(crate) mod call;
pub(crate) mod diff;
pub(crate) mod endpoints;
pub(crate) mod functions;
pub(crate) mod grpc;
pub(crate) mod local;
pub(crate) mod memory;
pub(crate) mod metric;
mod output;
pub(crate) mod params;
pub(crate) mod profile;
pub(crate) mod regressions;
mod sides;
pub(crate) mod source;
pub(crate) mod threads;
pub(crate) mod totals;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use axum::body::Bytes;

pub(crate) use self::call::Call;
pub(crate) use self::call::Grant;
pub(crate) use self::output::Answer;
use crate::budget::{Lease, Shares, Size, Transit, Turn, Workers};
use crate::sources::Sources;
use crate::store::{Meter, Query, Store, StoreError};

/// Queries that run at one time. Others wait, against their own time limit.
const WORKERS: u32 = 2;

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
    /// It may fit if it runs alone.
    #[error(
        "the query needs more memory than the collector's --max-memory leaves for it; narrow its selector or its range, or raise that"
    )]
    NoRoom,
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
            StoreError::NoRoom => Self::NoRoom,
            StoreError::Refused(cause) | StoreError::TooLarge(cause) => Self::Invalid(cause),
            StoreError::Io(_) => Self::unavailable(error),
        }
    }
}

#[derive(Default)]
pub(crate) struct Counts {
    pub answered: AtomicU64,
    pub failed: AtomicU64,
    pub nanos: AtomicU64,
}

/// What one query may take, and how many may wait.
#[derive(Clone, Copy)]
pub(crate) struct Limits {
    pub time: Duration,
    pub bytes: usize,
    pub waiting: usize,
}

/// Runs queries on a store, within their limits.
#[derive(Clone)]
pub(crate) struct Queries {
    store: Arc<dyn Store>,
    pub sources: Arc<Sources>,
    workers: Workers,
    limits: Limits,
    pub transit: Transit,
    pub counts: Arc<Counts>,
}

/// Stops a query when whoever waits for it is dropped.
struct Waiter(Arc<Meter>);

impl Drop for Waiter {
    fn drop(&mut self) {
        self.0.abandon();
    }
}

/// An answer's bytes, with what pays for them until they have been sent.
struct Paid {
    data: Vec<u8>,
    _account: Result<Lease, Turn>,
}

impl AsRef<[u8]> for Paid {
    fn as_ref(&self) -> &[u8] {
        &self.data
    }
}

impl Queries {
    pub fn new(store: Arc<dyn Store>, shares: &Shares, limits: Limits) -> Self {
        Self {
            store,
            sources: Arc::default(),
            workers: Workers::new(WORKERS, shares.queries, limits.waiting),
            limits: Limits {
                // The sum of an `Instant` and this must not overflow.
                time: limits.time.min(Duration::from_secs(u32::MAX.into())),
                ..limits
            },
            transit: Transit::new(shares.answers),
            counts: Arc::default(),
        }
    }

    /// Runs `work` once a worker is free. All that is costly belongs in it, from parsing the
    /// request to encoding the answer.
    pub async fn run(
        &self,
        work: impl Fn(Grant) -> Result<Answer, Failure> + Send + Sync + 'static,
    ) -> Result<Answer<Bytes>, Failure> {
        let (deadline, work) = (Instant::now() + self.limits.time, Arc::new(work));
        let mut answer = self.attempt(Size::Part, deadline, work.clone()).await;
        if matches!(answer, Err(Failure::NoRoom)) {
            answer = self.attempt(Size::Whole, deadline, work).await;
        }
        let count = match answer {
            Ok(_) => &self.counts.answered,
            Err(_) => &self.counts.failed,
        };
        count.fetch_add(1, Relaxed);
        answer
    }

    async fn attempt(
        &self,
        size: Size,
        deadline: Instant,
        work: Arc<impl Fn(Grant) -> Result<Answer, Failure> + Send + Sync + 'static>,
    ) -> Result<Answer<Bytes>, Failure> {
        let turn = self.workers.turn(size, deadline).await;
        let turn = turn.ok_or_else(|| {
            Failure::Unavailable("the collector is busy with other queries".into())
        })?;
        let waiter = Waiter(Arc::default());
        let grant = Grant {
            store: self.store.clone(),
            sources: self.sources.clone(),
            query: Query {
                max_bytes: self.limits.bytes,
                room: turn.bytes,
                meter: waiter.0.clone(),
                ..Query::new(Default::default(), deadline)
            },
        };
        let counts = self.counts.clone();
        let task = turn.run(move |_| {
            let start = Instant::now();
            let answer = work(grant);
            counts
                .nanos
                .fetch_add(start.elapsed().as_nanos() as u64, Relaxed);
            answer
        });
        let ended = tokio::time::timeout_at(deadline.into(), task).await;
        let ended = ended.map_err(|_| Query::out_of_time())?;
        let (answer, turn) = ended.map_err(Failure::unavailable)?;
        Ok(answer?.map(|data| {
            // An answer that the share for answers cannot hold keeps its worker until it is sent.
            let account = self.transit.lease(data.len()).ok_or(turn);
            Bytes::from_owner(Paid {
                data,
                _account: account,
            })
        }))
    }
}
