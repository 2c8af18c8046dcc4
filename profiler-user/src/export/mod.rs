//! Sends profiles over OTLP, without ever making the sampler wait.
//!
//! One thread encodes profiles into a spool, and a task sends from it in order. Samples that have
//! to be dropped are reported as lost in the next profile of their kind, also after a restart.

mod folder;
mod format;
mod ledger;
mod link;
mod outbox;
mod sender;
mod spool;
#[cfg(test)]
mod tests;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{SyncSender, TrySendError, sync_channel};
use std::time::Duration;

use profiler_model::Profile;
use profiler_proto::{AgentReport, ProfilesService};
use tokio::sync::{oneshot, watch};
use tokio::task::JoinSet;

use self::link::Link;
pub use self::link::{Endpoint, Protocol};
use self::outbox::Outbox;
use self::sender::Sender;
use self::spool::Spool;
pub use profiler_proto::http::{Credentials, tls_advice};

/// Profiles that may wait to be encoded.
const WAITING_PROFILES: usize = 64;

/// Where profiles go.
pub enum Destination {
    Remote(Endpoint),
    /// A collector in this process.
    Local(Arc<dyn ProfilesService>),
}

/// Gives the profiler's half of a report. The exporter adds its own.
pub type Reporter = Arc<dyn Fn() -> AgentReport + Send + Sync>;

/// Where requests wait until they are acknowledged.
#[derive(Clone, Debug)]
pub struct SpoolOptions {
    /// Without a folder they wait in memory, and end with the process.
    pub state_dir: Option<PathBuf>,
    /// The most that they may take. Past it the oldest go.
    pub max_bytes: u64,
}

/// What became of the samples that were handed over, or found in the spool.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ExportStats {
    /// Acknowledged by the collector.
    pub sent: u64,
    /// Refused, pushed out of a full spool, or only in memory at shutdown.
    pub dropped: u64,
    /// Waiting in the spool.
    pub spooled: u64,
    pub spool_bytes: u64,
    /// Requests that failed and were tried again.
    pub retries: u64,
    /// Whether the last request was answered with anything but "later".
    pub is_connected: bool,
}

/// A spool and a destination that have been checked. Nothing is sent before [`Self::start`].
pub struct Prepared {
    outbox: Arc<Outbox>,
    link: Link,
}

impl Prepared {
    /// Takes the spool's folder. The collector need not be up.
    pub fn new(destination: Destination, spool: &SpoolOptions) -> anyhow::Result<Self> {
        Ok(Self {
            link: Link::new(destination)?,
            outbox: Arc::new(Outbox::new(Spool::open(spool)?)),
        })
    }

    /// Starts on the current tokio runtime. With a `reporter`, every request carries a report, and
    /// an empty one is sent whenever there has been none for a while.
    pub fn start(self, reporter: Option<Reporter>) -> std::io::Result<Exporter> {
        let Self { outbox, link } = self;
        let (profiles, waiting) = sync_channel(WAITING_PROFILES);
        let (running, encoded) = oneshot::channel::<()>();
        let encoder = outbox.clone();
        std::thread::Builder::new()
            .name("spool".into())
            .spawn(move || {
                waiting.into_iter().for_each(|profile| encoder.add(profile));
                encoder.close();
                drop((encoder, running));
            })?;
        let (closing, is_closing) = watch::channel(false);
        let mut sender = JoinSet::new();
        sender.spawn(Sender::new(link, outbox.clone(), reporter, is_closing).run());
        Ok(Exporter {
            profiles,
            outbox,
            closing,
            encoded,
            sender,
        })
    }
}

/// For the fuzz target: sends all that is in the spool of `state_dir` nowhere, and then one more
/// profile. Returns the counts, and the losses that this profile reports.
#[doc(hidden)]
pub fn drain_spool(state_dir: PathBuf, last: Profile) -> anyhow::Result<(ExportStats, Profile)> {
    let outbox = Outbox::new(Spool::open(&SpoolOptions {
        state_dir: Some(state_dir),
        max_bytes: u64::MAX,
    })?);
    while outbox.stats().spool_bytes > 0 {
        outbox.lend().inspect(|_| outbox.settle(true));
    }
    let stats = outbox.stats();
    outbox.expect(&last);
    outbox.add(last);
    let sent = outbox.lend().and_then(|request| format::profile(&request));
    Ok((
        stats,
        anyhow::Context::context(sent, "the last profile is gone")?,
    ))
}

/// A connection to one collector. Dropping it abandons what is in memory; [`Self::shutdown`] does not.
pub struct Exporter {
    profiles: SyncSender<Profile>,
    outbox: Arc<Outbox>,
    closing: watch::Sender<bool>,
    /// Resolves when the last profile is in the spool.
    encoded: oneshot::Receiver<()>,
    sender: JoinSet<()>,
}

impl Exporter {
    /// Queues `profile` and returns at once. Any thread may call it.
    pub fn send(&self, profile: Profile) {
        if profile.samples.is_empty() && profile.lost.is_empty() {
            return;
        }
        self.outbox.expect(&profile);
        if let Err(TrySendError::Full(profile) | TrySendError::Disconnected(profile)) =
            self.profiles.try_send(profile)
        {
            self.outbox.refuse(profile);
        }
    }

    /// A function that gives the present counts, on any thread.
    pub fn watch(&self) -> impl Fn() -> ExportStats + Send + Sync + use<> {
        let outbox = self.outbox.clone();
        move || outbox.stats()
    }

    /// Sends what waits. After `deadline`, the rest stays on disk or is dropped.
    pub async fn shutdown(mut self, deadline: Duration) -> ExportStats {
        /// How much longer a slow disk gets.
        const LAST_WRITES: Duration = Duration::from_secs(10);
        drop(self.profiles);
        self.closing.send_replace(true);
        let _ = tokio::time::timeout(deadline, self.sender.join_next()).await;
        self.sender.shutdown().await;
        let outbox = self.outbox.clone();
        let last_writes = async {
            let _ = self.encoded.await;
            tokio::task::spawn_blocking(move || outbox.record_losses()).await
        };
        let _ = tokio::time::timeout(LAST_WRITES, last_writes).await;
        self.outbox.abandon()
    }
}
