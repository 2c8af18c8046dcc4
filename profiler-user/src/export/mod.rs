//! Sends profiles to a collector over OTLP, without ever making the sampler wait.
//!
//! Two tasks share an outbox: one encodes profiles into it, and the other sends from it in order.
//! Samples that have to be dropped are reported as lost in the next profile of their kind.

mod client;
mod outbox;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use profiler_model::Profile;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;

use self::client::Client;
use self::outbox::Outbox;

/// Profiles that may wait to be encoded.
const WAITING_PROFILES: usize = 64;
/// Encoded requests that may wait for the collector, in bytes.
const QUEUE_BYTES: usize = 32 << 20;

/// What became of the samples that were handed over.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ExportStats {
    /// Acknowledged by the collector.
    pub sent: u64,
    /// Refused, pushed out of a full queue, or still unsent at shutdown.
    pub dropped: u64,
    /// Requests that failed and were tried again.
    pub retries: u64,
}

/// A connection to one collector. Dropping it abandons what is queued; [`Self::shutdown`] does not.
pub struct Exporter {
    profiles: mpsc::Sender<Profile>,
    outbox: Arc<Outbox>,
    closing: watch::Sender<bool>,
    tasks: JoinSet<()>,
}

impl Exporter {
    /// Checks `url` and starts the tasks, on the current tokio runtime. The collector need not be up.
    pub fn start(url: &str) -> anyhow::Result<Self> {
        let (closing, is_closing) = watch::channel(false);
        let client = Client::new(url, is_closing)?;
        let outbox = Arc::new(Outbox::new(QUEUE_BYTES));
        let (profiles, waiting) = mpsc::channel(WAITING_PROFILES);
        let mut tasks = JoinSet::new();
        tasks.spawn(encode_all(waiting, outbox.clone()));
        tasks.spawn(client.send_all(outbox.clone()));
        Ok(Self {
            profiles,
            outbox,
            closing,
            tasks,
        })
    }

    /// Queues `profile` and returns at once. Any thread may call it.
    pub fn send(&self, profile: Profile) {
        self.outbox.expect(&profile);
        if let Err(refused) = self.profiles.try_send(profile) {
            self.outbox.refuse(refused.into_inner());
        }
    }

    pub fn stats(&self) -> ExportStats {
        self.outbox.stats()
    }

    /// Sends what is queued, and gives up on the rest after `deadline`.
    pub async fn shutdown(mut self, deadline: Duration) -> ExportStats {
        drop(self.profiles);
        self.closing.send_replace(true);
        let finished = async { while self.tasks.join_next().await.is_some() {} };
        if tokio::time::timeout(deadline, finished).await.is_err() {
            self.tasks.shutdown().await;
        }
        self.outbox.abandon()
    }
}

async fn encode_all(mut waiting: mpsc::Receiver<Profile>, outbox: Arc<Outbox>) {
    while let Some(profile) = waiting.recv().await {
        let outbox = outbox.clone();
        if let Err(error) = tokio::task::spawn_blocking(move || outbox.add(profile)).await {
            tracing::error!("could not encode a profile: {error}");
        }
    }
    outbox.close();
}
