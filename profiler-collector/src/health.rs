//! The collector's own metrics, and its readiness.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use crate::access::Gate;
use crate::connections::Connections;
use crate::ingest::Ingest;
use crate::query::Queries;
use crate::status::{Metrics, Status};
use crate::store::Store;

/// Anyone may probe, so an answer of the store is kept this long.
const PROBE_PERIOD: Duration = Duration::from_secs(1);

pub(crate) struct Health {
    pub store: Arc<dyn Store>,
    pub ingest: Ingest,
    pub queries: Queries,
    pub gates: [Arc<Gate>; 2],
    pub connections: Connections,
    pub max_memory: u64,
    /// When the store was last asked, and whether it was ready.
    pub probed: Mutex<Option<(Instant, bool)>>,
}

impl Status for Health {
    fn measure(&self, metrics: &mut Metrics) {
        let (ingest, queries) = (&self.ingest.counts, &self.queries.counts);
        for (name, help, count) in [
            (
                "requests_stored",
                "Requests that were acknowledged",
                &ingest.stored,
            ),
            (
                "requests_refused",
                "Requests that were invalid or past a limit",
                &ingest.refused,
            ),
            (
                "requests_failed",
                "Requests that the store could not take for now",
                &ingest.failed,
            ),
            (
                "samples",
                "Samples in acknowledged requests, retries included",
                &ingest.samples,
            ),
            ("queries", "Queries that were answered", &queries.answered),
            ("queries_failed", "Queries that were not", &queries.failed),
        ] {
            metrics.counter(
                &format!("collector_{name}"),
                help,
                count.load(Relaxed) as f64,
            );
        }
        let seconds = queries.nanos.load(Relaxed) as f64 / 1e9;
        metrics.counter("collector_query_seconds", "Time spent on queries", seconds);
        let denied = self.gates.iter().map(|gate| gate.denied()).sum::<u64>();
        let help = "Requests that lacked a token or certificate, or came from a foreign site";
        metrics.counter("collector_requests_denied", help, denied as f64);
        for (name, help, value) in [
            (
                "connections",
                "Open connections",
                self.connections.count() as f64,
            ),
            (
                "max_connections",
                "The most that may be open",
                self.connections.limit as f64,
            ),
            (
                "max_memory_bytes",
                "The value of --max-memory",
                self.max_memory as f64,
            ),
        ] {
            metrics.gauge(&format!("collector_{name}"), help, value);
        }
        let (live, silent) = self.ingest.agents.count();
        metrics.gauge("collector_agents", "Agents that are reporting", live as f64);
        metrics.gauge(
            "collector_silent_agents",
            "Agents that have stopped reporting",
            silent as f64,
        );
        self.ingest.counters.measure(metrics);
    }

    fn readiness(&self) -> Result<(), String> {
        let mut probed = self.probed.lock().unwrap_or_else(PoisonError::into_inner);
        let recent = probed.filter(|(at, _)| at.elapsed() < PROBE_PERIOD);
        let answer = recent.unwrap_or_else(|| {
            let probe = self.store.probe();
            let probe = probe.inspect_err(|error| tracing::warn!("not ready: {error}"));
            (Instant::now(), probe.is_ok())
        });
        *probed = Some(answer);
        answer.1.then_some(()).ok_or_else(|| {
            "the store cannot take writes or answer queries; the log says why".into()
        })
    }
}
