//! SIGINT and SIGTERM: the first asks for a flush, and the second ends the process.

use anyhow::Context;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

/// Tells whether the process has been asked to stop. Clones share the answer.
#[derive(Clone)]
pub struct Shutdown(watch::Receiver<bool>);

impl Shutdown {
    /// Takes over both signals. Call it once, before saying that a server is up.
    pub fn listen() -> anyhow::Result<Self> {
        let mut interrupt = signal(SignalKind::interrupt()).context("cannot handle SIGINT")?;
        let mut terminate = signal(SignalKind::terminate()).context("cannot handle SIGTERM")?;
        let (sender, receiver) = watch::channel(false);
        tokio::spawn(async move {
            let mut next = async || {
                tokio::select! {
                    _ = interrupt.recv() => libc::SIGINT,
                    _ = terminate.recv() => libc::SIGTERM,
                }
            };
            next().await;
            sender.send_replace(true);
            // sudo and `timeout` pass on a signal that the whole group got too: that is one request.
            let echoes = async {
                loop {
                    next().await;
                }
            };
            let _ = tokio::time::timeout(std::time::Duration::from_secs(1), echoes).await;
            let number = next().await;
            tracing::warn!("stopping at once, without flushing");
            std::process::exit(128 + number);
        });
        Ok(Self(receiver))
    }

    /// Resolves once a signal has come, even if it came before the call.
    pub async fn requested(mut self) {
        let _ = self.0.wait_for(|&requested| requested).await;
    }
}
