//! The collector's own metrics, and its readiness.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use profiler_model::{Measure, Window};

use crate::access::Gate;
use crate::ingest::Ingest;
use crate::query::Queries;
use crate::status::{Metrics, Status};
use crate::store::{MILLISECOND, Query, Store};
use crate::time::unix_nanos;

/// Anyone may probe, so an answer of the store is kept this long.
const PROBE_PERIOD: Duration = Duration::from_secs(1);
const PROBE_TIMEOUT: Duration = Duration::from_secs(3);

pub(crate) struct Health {
    pub store: Arc<dyn Store>,
    pub ingest: Ingest,
    pub queries: Queries,
    pub gates: [Arc<Gate>; 2],
    /// When the store was last asked, and whether it answered.
    pub probed: Mutex<Option<(Instant, bool)>>,
}

impl Health {
    fn store_answers(&self) -> bool {
        let start = unix_nanos(SystemTime::now()) / MILLISECOND * MILLISECOND;
        let query = Query {
            selector: Default::default(),
            range: Window {
                start,
                end: start + MILLISECOND,
            },
            measure: Measure::cpu_clock(0),
            deadline: Instant::now() + PROBE_TIMEOUT,
            max_bytes: 16 << 20,
        };
        let answer = self.store.measures(&query);
        answer
            .inspect_err(|error| tracing::warn!("not ready: {error}"))
            .is_ok()
    }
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
        let (live, silent) = self.ingest.agents.count();
        metrics.gauge("collector_agents", "Agents that are reporting", live as f64);
        metrics.gauge(
            "collector_silent_agents",
            "Agents that have stopped reporting",
            silent as f64,
        );
    }

    fn readiness(&self) -> Result<(), String> {
        let mut probed = self.probed.lock().unwrap_or_else(PoisonError::into_inner);
        let recent = probed.filter(|(at, _)| at.elapsed() < PROBE_PERIOD);
        let answer = recent.unwrap_or_else(|| {
            let answers = self.store_answers();
            (Instant::now(), answers)
        });
        *probed = Some(answer);
        answer
            .1
            .then_some(())
            .ok_or_else(|| "the store does not answer".into())
    }
}
