//! `/metrics`, `/healthz` and `/readyz`, for the collector and for any other server.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use axum::Router;
use axum::http::{StatusCode, header};
use axum::routing::get;
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::metrics::info::Info;
use prometheus_client::registry::Registry;
use tokio::sync::Mutex;
use tokio::task::{JoinError, spawn_blocking};

use crate::access::{Access, Gate, Role, guard};
use crate::connections::{Connections, Protocol};
use crate::port::Port;
use crate::server::Error;

/// On a port that has nothing else.
const MAX_CONNECTIONS: usize = 32;
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// What a server says of itself. Both methods may block.
pub trait Status: Send + Sync + 'static {
    fn measure(&self, metrics: &mut Metrics);

    /// The error says why the server cannot do its job now.
    fn readiness(&self) -> Result<(), String>;
}

/// The values of one scrape. Names get the prefix `pilotlight_`, and counters the suffix `_total`.
pub struct Metrics(Registry);

impl Metrics {
    pub fn counter(&mut self, name: &str, help: &str, value: f64) {
        self.0
            .register(format!("pilotlight_{name}"), help, ConstCounter::new(value));
    }

    /// A counter for each set of labels.
    pub(crate) fn counters(
        &mut self,
        name: &str,
        help: &str,
        series: Vec<(Vec<(&'static str, &str)>, f64)>,
    ) {
        // The encoder writes a label's value as it is.
        let escaped = |it: &str| {
            it.replace('\\', r"\\")
                .replace('"', "\\\"")
                .replace('\n', r"\n")
                .replace('\0', "\u{fffd}")
        };
        let family = Family::<Vec<(&str, String)>, Counter<f64, AtomicU64>>::default();
        for (labels, value) in series {
            let labels = labels.iter().map(|&(name, value)| (name, escaped(value)));
            family.get_or_create(&labels.collect()).inc_by(value);
        }
        self.0.register(format!("pilotlight_{name}"), help, family);
    }

    pub fn gauge(&mut self, name: &str, help: &str, value: f64) {
        self.0
            .register(format!("pilotlight_{name}"), help, ConstGauge::new(value));
    }

    /// Those that every Prometheus client has, under their usual names.
    fn of_process() -> Self {
        let mut registry = Registry::default();
        let version = Info::new([("version", env!("CARGO_PKG_VERSION"))]);
        registry.register("pilotlight_build", "The running version", version);
        let cpu = rustix::time::clock_gettime(rustix::time::ClockId::ProcessCPUTime);
        let cpu = ConstCounter::new(cpu.tv_sec as f64 + cpu.tv_nsec as f64 / 1e9);
        registry.register("process_cpu_seconds", "CPU time", cpu);
        let pages = std::fs::read_to_string("/proc/self/statm").ok();
        let pages = pages.and_then(|text| text.split(' ').nth(1)?.parse::<usize>().ok());
        let resident = pages.map(|pages| pages * rustix::param::page_size());
        let descriptors = std::fs::read_dir("/proc/self/fd").ok().map(Iterator::count);
        for (name, help, value) in [
            ("process_resident_memory_bytes", "Resident memory", resident),
            ("process_open_fds", "Open descriptors", descriptors),
        ] {
            if let Some(value) = value {
                registry.register(name, help, ConstGauge::new(value as i64));
            }
        }
        Self(registry)
    }
}

/// Runs blocking work for one caller at a time, so that many callers do not take many threads.
async fn in_turn<T: Send + 'static>(
    turns: Arc<Mutex<()>>,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, JoinError> {
    let turn = turns.lock_owned().await;
    spawn_blocking(move || (work(), turn).0).await
}

/// Probes carry no token and learn nothing, so only the metrics are behind the gate.
pub(crate) fn router(status: Arc<dyn Status>, gate: &Arc<Gate>) -> Router {
    let measured = status.clone();
    let (scrapes, probes) = (Arc::default(), Arc::default());
    let scrape = move || {
        let (mut metrics, mut text) = (Metrics::of_process(), String::new());
        measured.measure(&mut metrics);
        prometheus_client::encoding::text::encode(&mut text, &metrics.0).map(|()| text)
    };
    let metrics = async move || match in_turn(scrapes, scrape).await {
        Ok(Ok(text)) => Ok(([(header::CONTENT_TYPE, OPEN_METRICS)], text)),
        _ => Err(StatusCode::INTERNAL_SERVER_ERROR),
    };
    let ready = async move || {
        let readiness = in_turn(probes, move || status.readiness()).await;
        let readiness = readiness.unwrap_or_else(|error| Err(error.to_string()));
        readiness
            .map(|()| "ready\n")
            .map_err(|why| (StatusCode::SERVICE_UNAVAILABLE, why + "\n"))
    };
    guard(
        Router::new().route("/metrics", get(metrics)),
        gate,
        Role::Read,
    )
    .route("/healthz", get("ok\n"))
    .route("/readyz", get(ready))
}

/// A port with only those three routes. They hold no profile, so it needs no authentication.
pub struct StatusServer(Port);

impl StatusServer {
    pub fn bind(address: &str) -> Result<Self, Error> {
        let access = Access {
            insecure: true,
            ..Access::default()
        };
        Port::bind(address, &access, Role::Read).map(Self)
    }

    pub fn url(&self) -> String {
        self.0.url()
    }

    /// Serves until it is dropped.
    pub async fn serve(self, status: Arc<dyn Status>) -> std::io::Result<()> {
        let router = router(status, &self.0.gate);
        let connections = Connections::new(MAX_CONNECTIONS);
        self.0
            .serve(Protocol::Http, router, &connections, std::future::pending())
            .await
    }
}
