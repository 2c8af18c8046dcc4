//! Sends the spool's requests in order, and retries with backoff and jitter.

use std::sync::Arc;
use std::time::Duration;

use profiler_proto::AgentReport;
use prost::bytes::Bytes;
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::Reporter;
use super::link::{Failure, Link};
use super::outbox::Outbox;

const FIRST_BACKOFF: Duration = Duration::from_millis(200);
const MAX_BACKOFF: Duration = Duration::from_secs(30);
/// The longest wait that a server may ask for.
const MAX_ASKED_DELAY: Duration = Duration::from_secs(300);
/// An agent with nothing to send still reports this often.
const HEARTBEAT: Duration = Duration::from_secs(60);
const LAST_REPORT: Duration = Duration::from_secs(1);
/// How often a lasting failure is logged, unless its cause changes.
const REMINDER: Duration = Duration::from_secs(600);

pub(super) struct Sender {
    link: Link,
    outbox: Arc<Outbox>,
    reporter: Option<Reporter>,
    closing: watch::Receiver<bool>,
    backoff: Duration,
    /// The last failure that was logged, while failures last.
    complaint: Option<(String, Instant)>,
}

impl Sender {
    pub fn new(
        link: Link,
        outbox: Arc<Outbox>,
        reporter: Option<Reporter>,
        closing: watch::Receiver<bool>,
    ) -> Self {
        Self {
            link,
            outbox,
            reporter,
            closing,
            backoff: FIRST_BACKOFF,
            complaint: None,
        }
    }

    /// Ends once the outbox is closed and empty.
    pub async fn run(mut self) {
        // The first report goes at once, so that a wrong token shows at start-up.
        let mut report_due = Instant::now();
        loop {
            let next = match self.reporter {
                Some(_) => timeout_at(report_due, self.outbox.wait()).await,
                None => Ok(self.outbox.wait().await),
            };
            let answered = match next {
                Ok(false) => return self.report_end().await,
                Ok(true) => self.send_oldest().await,
                Err(_) => self.attempt(Bytes::new()).await.is_some(),
            };
            if answered {
                report_due = Instant::now() + HEARTBEAT;
            }
        }
    }

    /// One try at telling the collector that the agent has stopped.
    async fn report_end(&mut self) {
        if let Some(report) = self.report().filter(|_| self.complaint.is_none()) {
            let _ = timeout(LAST_REPORT, self.link.send(Bytes::new(), Some(report))).await;
        }
    }

    async fn send_oldest(&mut self) -> bool {
        let outbox = self.outbox.clone();
        let Ok(Some(request)) = spawn_blocking(move || outbox.lend()).await else {
            return false;
        };
        let outcome = self.attempt(request).await;
        let (outbox, answered) = (self.outbox.clone(), outcome.is_some());
        if let Some(taken) = outcome {
            let _ = spawn_blocking(move || outbox.settle(taken)).await;
        }
        answered
    }

    /// Whether the request was taken or refused for good. After any other failure, it pauses and
    /// gives `None`.
    async fn attempt(&mut self, request: Bytes) -> Option<bool> {
        let (name, is_empty) = (self.link.name(), request.is_empty());
        let refusal = match self.link.send(request, self.report()).await {
            Err(Failure::Later(cause, asked)) => {
                self.complain(&name, cause);
                self.outbox.set_connected(false);
                self.pause(asked).await;
                return None;
            }
            Err(Failure::Never(cause)) => Some(cause),
            // A partial success must not be sent again, and does not say which profiles were kept.
            Ok(reply) => (reply.partial_success)
                .filter(|partial| partial.rejected_profiles > 0)
                .map(|it| format!("{} profiles: {}", it.rejected_profiles, it.error_message)),
        };
        self.backoff = FIRST_BACKOFF;
        self.outbox.set_connected(true);
        if self.complaint.take().is_some() {
            tracing::info!("{name} is taking profiles again");
        }
        if let Some(cause) = refusal.as_ref().filter(|_| !is_empty) {
            tracing::error!("{name} refused a request: {}", one_line(cause));
        }
        Some(refusal.is_none())
    }

    fn report(&self) -> Option<AgentReport> {
        self.reporter.as_ref().map(|reporter| AgentReport {
            id: self.outbox.agent_id().into(),
            dropped: self.outbox.stats().dropped,
            spool_bytes: self.outbox.backlog_bytes(),
            ..reporter()
        })
    }

    fn complain(&mut self, name: &str, cause: String) {
        let is_known = |(last, at): &(String, Instant)| *last == cause && at.elapsed() < REMINDER;
        if !self.complaint.as_ref().is_some_and(is_known) {
            tracing::warn!(
                "cannot send to {name}, and will keep trying: {}",
                one_line(&cause)
            );
            self.complaint = Some((cause, Instant::now()));
        }
    }

    /// Shutdown has a deadline, so it cuts long pauses short.
    async fn pause(&mut self, asked: Duration) {
        let time = asked.min(MAX_ASKED_DELAY) + self.backoff.mul_f64(0.5 + fastrand::f64());
        self.backoff = MAX_BACKOFF.min(self.backoff * 2);
        let closing = async {
            let _ = self.closing.wait_for(|&closing| closing).await;
            sleep(FIRST_BACKOFF.max(asked)).await;
        };
        let _ = timeout(time, closing).await;
    }
}

fn one_line(text: &str) -> String {
    text.replace(char::is_control, " ")
}
