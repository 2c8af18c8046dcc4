//! The query routes. An error is a status and one line of plain text.

use std::cmp::Reverse;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use axum::extract::{self, Path, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use profiler_model::format::{FlameGraph, Format, Options};
use profiler_model::{Measure, Mode, Profile, Window, label};
use prost::Message;
use serde::Deserialize;
use serde_json::json;
use tokio::sync::Semaphore;

use crate::store::{Grouping, Query, Store, StoreError};
use crate::time::{parse_time, unix_nanos};

/// Queries that run at one time. Others wait, against their own time limit.
const WORKERS: usize = 2;
const TIME_LIMIT: Duration = Duration::from_secs(60);
const DEFAULT_RANGE_NANOS: u64 = 3600 * 1_000_000_000;

type Failure = (StatusCode, String);

#[derive(Clone)]
struct Api {
    store: Arc<dyn Store>,
    workers: Arc<Semaphore>,
}

pub(super) fn router(store: Arc<dyn Store>, grpc: SocketAddr) -> Router {
    let status = json!({ "version": env!("CARGO_PKG_VERSION"), "grpc": grpc.to_string() });
    Router::new()
        .route("/status", get(|| async { Json(status) }))
        .route("/profile", get(profile))
        .route("/labels/{name}/values", get(label_values))
        .with_state(Api {
            store,
            workers: Arc::new(Semaphore::new(WORKERS)),
        })
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Params {
    selector: String,
    from: Option<String>,
    to: Option<String>,
    mode: Option<String>,
    event: Option<String>,
    format: Encoding,
    lines: bool,
    runtime_frames: bool,
    all_labels: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Encoding {
    #[default]
    Flamegraph,
    Folded,
    Pprof,
    Svg,
    Speedscope,
    Otlp,
}

fn bad_request(reason: impl ToString) -> Failure {
    (StatusCode::BAD_REQUEST, reason.to_string())
}

fn internal(reason: impl ToString) -> Failure {
    let reason = reason.to_string();
    tracing::error!("a query failed: {reason}");
    (StatusCode::INTERNAL_SERVER_ERROR, reason)
}

fn store_failure(error: StoreError) -> Failure {
    match error {
        StoreError::Limit(_) => (StatusCode::UNPROCESSABLE_ENTITY, error.to_string()),
        StoreError::Io(_) => internal(error),
    }
}

impl Params {
    fn query(&self) -> Result<Query, Failure> {
        let now = SystemTime::now();
        let time = |text: &str| match text.parse::<u64>() {
            Ok(nanos) => Ok(nanos),
            Err(_) => parse_time(text, now).map(unix_nanos).map_err(bad_request),
        };
        let end = time(self.to.as_deref().unwrap_or("now"))?;
        let start = self
            .from
            .as_deref()
            .map_or(Ok(end.saturating_sub(DEFAULT_RANGE_NANOS)), time)?;
        if start >= end {
            return Err(bad_request(
                "the range is empty: `from` must come before `to`",
            ));
        }
        let mut measure = match self
            .mode
            .as_deref()
            .unwrap_or("cpu")
            .parse()
            .map_err(bad_request)?
        {
            Mode::Cpu => Measure::cpu_clock(0),
            Mode::Wall => Measure::wall_clock(0),
        };
        measure.event = self.event.clone().unwrap_or(measure.event);
        Ok(Query {
            selector: self.selector.parse().map_err(bad_request)?,
            range: Window { start, end },
            measure,
            deadline: Instant::now() + TIME_LIMIT,
            max_bytes: 256 << 20,
        })
    }
}

impl Api {
    /// Runs `work` off the async threads, once a worker is free.
    async fn run(
        self,
        work: impl FnOnce(&dyn Store) -> Result<Response, Failure> + Send + 'static,
    ) -> Result<Response, Failure> {
        let permit = self.workers.acquire_owned().await;
        let task = tokio::task::spawn_blocking(move || {
            let _permit = permit;
            work(&*self.store)
        });
        task.await.map_err(internal)?
    }
}

async fn label_values(
    State(api): State<Api>,
    Path(name): Path<String>,
    extract::Query(params): extract::Query<Params>,
) -> Result<Response, Failure> {
    let query = params.query()?;
    api.run(move |store| {
        let name = label::normalize(&name);
        let grouping = Grouping {
            label: Some(&name),
            ..Grouping::default()
        };
        let groups = store
            .totals(&query, grouping)
            .map_err(store_failure)?
            .groups;
        let named = groups.into_iter().filter(|(value, _)| !value.is_empty());
        let mut totals = Vec::from_iter(named.map(|(value, steps)| (value, steps[&0])));
        totals.sort_by_key(|&(_, total)| Reverse(total));
        let values = totals
            .into_iter()
            .map(|(value, total)| json!({ "value": value, "total": total }));
        Ok(Json(json!({ "values": Vec::from_iter(values) })).into_response())
    })
    .await
}

async fn profile(
    State(api): State<Api>,
    extract::Query(params): extract::Query<Params>,
) -> Result<Response, Failure> {
    let query = params.query()?;
    api.run(move |store| {
        let mut profile = store
            .profile(&query, params.all_labels)
            .map_err(store_failure)?;
        // OTLP marks these frames, and leaves the choice to its reader.
        if !params.runtime_frames && params.format != Encoding::Otlp {
            profile.hide_runtime_frames();
        }
        let mut response = render(
            &profile,
            params.format,
            Options {
                lines: params.lines,
            },
        )?;
        // Not every format has a place for notes, and an empty OTLP answer has none.
        for note in &profile.notes {
            let ascii: String = note
                .chars()
                .filter(|c| matches!(c, ' '..='~'))
                .take(200)
                .collect();
            if response.headers().len() < 16 {
                response.headers_mut().append(
                    "pilotlight-note",
                    HeaderValue::try_from(ascii).map_err(internal)?,
                );
            }
        }
        Ok(response)
    })
    .await
}

fn render(profile: &Profile, encoding: Encoding, options: Options) -> Result<Response, Failure> {
    let (format, content_type, name) = match encoding {
        Encoding::Flamegraph => return Ok(Json(FlameGraph::new(profile, options)).into_response()),
        Encoding::Otlp => {
            let first_id = u128::from(unix_nanos(SystemTime::now())) << 64;
            let bytes = profiler_proto::encode(profile, first_id).encode_to_vec();
            return Ok(([(header::CONTENT_TYPE, "application/x-protobuf")], bytes).into_response());
        }
        Encoding::Folded => (
            Format::Folded,
            "text/plain; charset=utf-8",
            "profile.folded",
        ),
        Encoding::Pprof => (Format::Pprof, "application/octet-stream", "profile.pb.gz"),
        Encoding::Svg => (Format::Svg, "image/svg+xml", "profile.svg"),
        Encoding::Speedscope => (
            Format::Speedscope,
            "application/json",
            "profile.speedscope.json",
        ),
    };
    let mut bytes = Vec::new();
    format
        .write(profile, options, &mut bytes)
        .map_err(internal)?;
    let disposition = format!("attachment; filename=\"{name}\"");
    Ok((
        [
            (header::CONTENT_TYPE, content_type),
            (header::CONTENT_DISPOSITION, &disposition),
        ],
        bytes,
    )
        .into_response())
}
