//! The query routes. An error is a status and one line of plain text.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, get};
use axum::{Json, Router};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::agents::Agents;
use crate::api;
use crate::query::{self, Answer, Call, Failure, Queries, diff, functions, regressions, totals};

const DEFAULT_AGENTS: usize = 500;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct AgentParams {
    #[serde(default)]
    host: String,
    limit: Option<usize>,
}

pub(super) fn router(queries: Queries, grpc: Option<SocketAddr>, agents: Arc<Agents>) -> Router {
    let status = json!({ "version": env!("CARGO_PKG_VERSION"), "grpc": grpc });
    let list = async move |State(queries): State<Queries>, Query(params): Query<AgentParams>| {
        let limit = params.limit.unwrap_or(DEFAULT_AGENTS);
        let listing = queries.run(move |grant| {
            let shared = grant.shared_agents()?;
            Answer::json(&grant.query, &agents.list(&params.host, limit, &shared))
        });
        listing.await
    };
    Router::new()
        .route("/agents", get(list))
        .route("/status", get(|| async { Json(status) }))
        .route("/measures", json(totals::measures))
        .route("/labels", json(totals::label_names))
        .route("/labels/{name}/values", get(label_values))
        .route("/series", json(totals::series))
        .route("/threads", json(query::threads::threads))
        .route("/endpoints", json(query::endpoints::endpoints))
        .route("/growth", json(query::memory::growth))
        .route("/oom_kills", json(query::memory::oom_kills))
        .route("/search", json(totals::search))
        .route("/profile", get(profile))
        .route("/top", json(functions::top))
        .route("/calls", json(functions::calls))
        .route("/diff", json(diff::diff))
        .route("/regressions", json(regressions::regressions))
        .route("/source", json(query::source::source))
        .with_state(queries)
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let status = match self {
            Self::Invalid(_) => StatusCode::BAD_REQUEST,
            Self::Limit(_) | Self::NoRoom => StatusCode::UNPROCESSABLE_ENTITY,
            Self::Unavailable(_) => StatusCode::SERVICE_UNAVAILABLE,
        };
        (status, self.to_string()).into_response()
    }
}

type Work<T> = fn(&Call) -> Result<T, Failure>;

async fn answer<T: Serialize + 'static>(
    queries: Queries,
    params: api::Query,
    work: Work<T>,
) -> Result<Answer<Bytes>, Failure> {
    let answer = queries.run(move |grant| {
        let call = grant.call(params.clone())?;
        let answer = Answer::json(&call.query, &work(&call)?)?;
        // They are in the JSON.
        Ok(Answer {
            notes: Vec::new(),
            ..answer
        })
    });
    answer.await
}

/// A route that answers with the JSON of what `work` finds.
fn json<T: Serialize + 'static>(work: Work<T>) -> MethodRouter<Queries> {
    get(move |State(queries), Query(params)| answer(queries, params, work))
}

async fn label_values(
    State(queries): State<Queries>,
    Path(by): Path<String>,
    Query(params): Query<api::Query>,
) -> Result<Answer<Bytes>, Failure> {
    answer(queries, api::Query { by, ..params }, totals::label_values).await
}

async fn profile(
    State(queries): State<Queries>,
    Query(mut params): Query<api::Query>,
) -> Result<Answer<Bytes>, Failure> {
    if params.format.is_empty() {
        params.format = "flamegraph".into();
    }
    let answer = queries.run(move |grant| {
        let file = query::profile::profile(&grant.call(params.clone())?)?;
        Ok(Answer {
            data: file.data,
            content_type: file.content_type,
            file_name: file.file_name,
            notes: file.notes,
        })
    });
    answer.await
}
