//! The gRPC client: sends one request at a time, and retries with backoff and jitter.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use profiler_proto::{ExportRequest, ExportResponse, ProfilesServiceClient, retry_delay};
use prost::Message;
use tokio::sync::watch;
use tonic::Status;
use tonic::codec::CompressionEncoding;
use tonic::transport::{Channel, Endpoint};

use super::outbox::{Batch, Outbox};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const REPLY_TIMEOUT: Duration = Duration::from_secs(30);
const FIRST_BACKOFF: Duration = Duration::from_millis(200);
const MAX_BACKOFF: Duration = Duration::from_secs(30);
/// The longest wait that a server may ask for.
const MAX_ASKED_DELAY: Duration = Duration::from_secs(300);

pub(super) struct Client {
    endpoint: Endpoint,
    channel: Option<Channel>,
    closing: watch::Receiver<bool>,
}

impl Client {
    pub fn new(url: &str, closing: watch::Receiver<bool>) -> anyhow::Result<Self> {
        const EXAMPLE: &str = "give its gRPC address, such as http://127.0.0.1:4317";
        let full = match url.split_once("://") {
            None => format!("http://{url}"),
            Some(("http", _)) => url.to_owned(),
            Some((scheme, _)) => bail!("cannot reach a collector over {scheme}: {EXAMPLE}"),
        };
        let endpoint = Endpoint::from_shared(full)
            .ok()
            .filter(|endpoint| endpoint.uri().host().is_some_and(|host| !host.is_empty()))
            .with_context(|| format!("{url:?} is not a collector's URL: {EXAMPLE}"))?;
        Ok(Self {
            endpoint: endpoint.connect_timeout(CONNECT_TIMEOUT),
            channel: None,
            closing,
        })
    }

    pub async fn send_all(mut self, outbox: Arc<Outbox>) {
        while let Some(batch) = outbox.next().await {
            // A partial success must not be sent again, and does not say which profiles were kept.
            let refusal = match self.deliver(&batch, &outbox).await {
                Ok(response) => response
                    .partial_success
                    .filter(|partial| partial.rejected_profiles > 0)
                    .map(|partial| {
                        format!(
                            "{} profiles rejected: {}",
                            partial.rejected_profiles, partial.error_message
                        )
                    }),
                Err(status) => Some(describe(&status)),
            };
            match refusal {
                None => outbox.sent(batch),
                Some(why) => {
                    tracing::error!(
                        "the collector at {} refused a request: {why}",
                        self.endpoint.uri()
                    );
                    outbox.dropped(batch, "refused by the collector");
                }
            }
        }
    }

    /// Tries until the collector answers with something that is not worth a retry.
    async fn deliver(&mut self, batch: &Batch, outbox: &Outbox) -> Result<ExportResponse, Status> {
        let uri = self.endpoint.uri().clone();
        let mut backoff = FIRST_BACKOFF;
        let mut failed = false;
        loop {
            let status = match self.attempt(batch).await {
                Ok(response) => {
                    if failed {
                        tracing::info!("the collector at {uri} is taking profiles again");
                    }
                    return Ok(response);
                }
                Err(status) => status,
            };
            let Some(asked) = retry_delay(&status) else {
                return Err(status);
            };
            if !std::mem::replace(&mut failed, true) {
                tracing::warn!(
                    "cannot send to the collector at {uri}, and will keep trying: {}",
                    describe(&status)
                );
            }
            // The connection may be the fault: a stalled one never fails by itself.
            self.channel = None;
            outbox.retried();
            tokio::time::sleep(asked.min(MAX_ASKED_DELAY)).await;
            self.pause(backoff.mul_f64(0.5 + fastrand::f64())).await;
            backoff = MAX_BACKOFF.min(backoff * 2);
        }
    }

    /// Shutdown has a deadline, so it cuts long pauses short.
    async fn pause(&mut self, time: Duration) {
        let closing = async {
            let _ = self.closing.wait_for(|&closing| closing).await;
            tokio::time::sleep(FIRST_BACKOFF).await;
        };
        let _ = tokio::time::timeout(time, closing).await;
    }

    async fn attempt(&mut self, batch: &Batch) -> Result<ExportResponse, Status> {
        let request = ExportRequest::decode(batch.bytes.as_slice())
            .map_err(|error| Status::internal(error.to_string()))?;
        let channel = self
            .channel
            .get_or_insert_with(|| self.endpoint.connect_lazy());
        let mut client =
            ProfilesServiceClient::new(channel.clone()).send_compressed(CompressionEncoding::Gzip);
        match tokio::time::timeout(REPLY_TIMEOUT, client.export(request)).await {
            Ok(reply) => reply.map(tonic::Response::into_inner),
            Err(_) => Err(Status::deadline_exceeded(format!(
                "no reply in {REPLY_TIMEOUT:?}"
            ))),
        }
    }
}

/// The message with its root cause, which is what names a refused connection or an unknown host.
fn describe(status: &Status) -> String {
    let causes = std::iter::successors(std::error::Error::source(status), |error| error.source());
    match causes.last() {
        Some(cause) => format!("{}: {cause}", status.message()),
        None => format!("{} ({:?})", status.message(), status.code()),
    }
}
