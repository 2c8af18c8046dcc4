//! Accepts connections up to a limit. At the limit, the one that is of least use makes way, so idle
//! and stalled clients can neither shut others out nor take the store's descriptors.

mod activity;
mod paced;
mod serve;

use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use axum::Router;
use axum::serve::Listener;
use tokio::net::TcpListener;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio::task::JoinSet;

pub(crate) use self::activity::{Activity, Pace, lock};
pub(crate) use self::serve::Protocol;
use self::serve::Site;
use crate::access::Certificates;
use crate::budget::process;

/// A connection's buffers, with those of TLS.
const CONNECTION_BYTES: usize = 96 << 10;
/// For the store, and for an agent in the same process. At most half of all are held back.
const RESERVED_DESCRIPTORS: usize = 4096;
/// How long to wait for a place before looking for another connection to close.
const RETRY: Duration = Duration::from_millis(50);

/// The connections of one or more ports.
#[derive(Clone)]
pub(crate) struct Connections {
    pub limit: usize,
    places: Arc<Semaphore>,
    open: Arc<Mutex<Vec<Weak<Activity>>>>,
}

impl Connections {
    /// As many as fit in `bytes` of memory, and in the limit on open files.
    pub fn within(bytes: usize) -> Self {
        let descriptors = process::descriptors();
        let spare = descriptors - RESERVED_DESCRIPTORS.min(descriptors / 2);
        Self::new(spare.min(bytes / CONNECTION_BYTES))
    }

    pub fn new(limit: usize) -> Self {
        Self {
            limit,
            places: Semaphore::new(limit).into(),
            open: Arc::default(),
        }
    }

    pub fn count(&self) -> usize {
        self.limit - self.places.available_permits()
    }

    async fn place(&self) -> (OwnedSemaphorePermit, Arc<Activity>) {
        let place = loop {
            if let Ok(place) = self.places.clone().try_acquire_owned() {
                break place;
            }
            self.evict_one();
            let place = self.places.clone().acquire_owned();
            if let Ok(Ok(place)) = tokio::time::timeout(RETRY, place).await {
                break place;
            }
        };
        let (activity, mut open) = (Activity::new(), lock(&self.open));
        if open.len() > 2 * self.count() {
            open.retain(|activity| activity.strong_count() > 0);
        }
        open.push(Arc::downgrade(&activity));
        (place, activity)
    }

    fn evict_one(&self) {
        let open = lock(&self.open);
        let open = open.iter().filter_map(Weak::upgrade);
        let ranked = open.filter_map(|activity| Some((activity.standing()?, activity)));
        if let Some((_, activity)) = ranked.min_by_key(|entry| entry.0) {
            activity.evict();
        }
    }

    /// Serves until `stopped` resolves and the requests under way have ended.
    pub async fn serve(
        &self,
        mut listener: TcpListener,
        certificates: Option<Certificates>,
        protocol: Protocol,
        router: Router,
        stopped: impl Future<Output = ()>,
    ) {
        let (stop, stopping) = watch::channel(false);
        let site = Site {
            protocol,
            router: router.with_state(()),
            stopping,
        };
        let mut tasks = JoinSet::new();
        let accept = async {
            loop {
                let (stream, address) = Listener::accept(&mut listener).await;
                let (place, activity) = self.place().await;
                let tls = certificates.as_ref().map(Certificates::acceptor);
                let served = site.clone().open(stream, address, tls, activity.clone());
                while tasks.try_join_next().is_some() {}
                tasks.spawn(async move {
                    tokio::select! {
                        () = served => {}
                        () = activity.evicted.notified() => {}
                    }
                    drop(place);
                });
            }
        };
        tokio::select! {
            () = accept => {}
            () = stopped => {}
        }
        drop(listener);
        stop.send_replace(true);
        while tasks.join_next().await.is_some() {}
    }
}
