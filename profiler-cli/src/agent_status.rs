//! What the agent says of itself: to Prometheus, and to its collector.

use profiler_collector::status::{Metrics, Status};
use profiler_proto::AgentReport;
use profiler_user::Monitor;
use profiler_user::export::ExportStats;

pub struct AgentStatus<F> {
    pub profiler: Monitor,
    pub exporter: F,
}

impl<F: Fn() -> ExportStats + Send + Sync + 'static> Status for AgentStatus<F> {
    fn measure(&self, metrics: &mut Metrics) {
        let (own, export) = (self.profiler.status(), (self.exporter)());
        for (name, help, count) in [
            (
                "samples",
                "Samples that were put into profiles",
                own.samples,
            ),
            (
                "samples_lost",
                "Samples that were taken, and are in no profile",
                own.lost,
            ),
            (
                "rule_questions",
                "Samples by which the kernel asked about an excluded process",
                own.excluded,
            ),
            (
                "samples_sent",
                "Samples that the collector has acknowledged",
                export.sent,
            ),
            (
                "samples_dropped",
                "Samples that left the spool unsent",
                export.dropped,
            ),
            (
                "retries",
                "Requests that failed and are tried again",
                export.retries,
            ),
            (
                "sheddings",
                "Times that --max-memory has emptied the caches",
                own.sheddings,
            ),
        ] {
            metrics.counter(&format!("agent_{name}"), help, count as f64);
        }
        let help = "CPU time of the agent, its helper and its eBPF programs";
        metrics.counter("agent_cpu_seconds", help, own.cpu_time.as_secs_f64());
        for (name, help, value) in [
            (
                "memory_bytes",
                "Memory of the agent, its helper and its eBPF maps",
                own.memory_bytes,
            ),
            (
                "frequency_hertz",
                "The present rate, which --max-cpu may lower",
                own.frequency.into(),
            ),
            ("spool_bytes", "The size of the spool", export.spool_bytes),
            (
                "spool_samples",
                "Samples that wait in the spool",
                export.spooled,
            ),
            (
                "connected",
                "Whether the collector answered the last request",
                export.is_connected.into(),
            ),
        ] {
            metrics.gauge(&format!("agent_{name}"), help, value as f64);
        }
    }

    /// An agent whose collector is down still does its job, so a rollout must not stop for that.
    fn readiness(&self) -> Result<(), String> {
        let is_sampling = self.profiler.status().is_sampling;
        is_sampling
            .then_some(())
            .ok_or_else(|| "the agent is not sampling".into())
    }
}

pub fn report(host: &str, status: profiler_user::Status) -> AgentReport {
    AgentReport {
        host: host.into(),
        version: env!("CARGO_PKG_VERSION").into(),
        frequency: if status.is_sampling {
            status.frequency
        } else {
            0
        },
        asked_frequency: status.asked_frequency,
        samples: status.samples,
        lost: status.lost,
        uptime_ms: status.uptime.as_millis() as u64,
        cpu_ms: status.cpu_time.as_millis() as u64,
        memory_bytes: status.memory_bytes,
        ..AgentReport::default()
    }
}
