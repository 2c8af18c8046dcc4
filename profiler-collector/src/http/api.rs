//! The query routes. An error is a status and one line of plain text.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::extract::{Path, Query, State};
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, get};
use axum::{Json, Router};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::agents::Agents;
use crate::api;
use crate::query::{self, Call, Failure, Queries, functions, totals};

const DEFAULT_AGENTS: usize = 500;
const MAX_NOTE_HEADERS: usize = 14;
const MAX_NOTE_HEADER_BYTES: usize = 200;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct AgentParams {
    #[serde(default)]
    host: String,
    limit: Option<usize>,
}

pub(super) fn router(queries: Queries, grpc: Option<SocketAddr>, agents: Arc<Agents>) -> Router {
    let status = json!({ "version": env!("CARGO_PKG_VERSION"), "grpc": grpc });
    let list = async move |Query(AgentParams { host, limit }): Query<AgentParams>| {
        Json(agents.list(&host, limit.unwrap_or(DEFAULT_AGENTS)))
    };
    Router::new()
        .route("/agents", get(list))
        .route("/status", get(|| async { Json(status) }))
        .route("/measures", json(totals::measures))
        .route("/labels", json(totals::label_names))
        .route("/labels/{name}/values", get(label_values))
        .route("/series", json(totals::series))
        .route("/search", json(totals::search))
        .route("/profile", get(profile))
        .route("/top", json(functions::top))
        .route("/calls", json(functions::calls))
        .route("/diff", json(functions::diff))
        .with_state(queries)
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let status = match self {
            Self::Invalid(_) => StatusCode::BAD_REQUEST,
            Self::Limit(_) => StatusCode::UNPROCESSABLE_ENTITY,
            Self::Unavailable(_) => StatusCode::SERVICE_UNAVAILABLE,
        };
        (status, self.to_string()).into_response()
    }
}

/// A route that answers with the JSON of what `work` finds.
fn json<T: Serialize + 'static>(work: fn(&Call) -> Result<T, Failure>) -> MethodRouter<Queries> {
    get(
        move |State(queries): State<Queries>, Query(params): Query<api::Query>| {
            queries.run(params, move |call| Ok(Json(work(call)?).into_response()))
        },
    )
}

async fn label_values(
    State(queries): State<Queries>,
    Path(by): Path<String>,
    Query(params): Query<api::Query>,
) -> Result<Json<api::LabelValuesAnswer>, Failure> {
    let params = api::Query { by, ..params };
    queries.run(params, totals::label_values).await.map(Json)
}

async fn profile(
    State(queries): State<Queries>,
    Query(mut params): Query<api::Query>,
) -> Result<Response, Failure> {
    if params.format.is_empty() {
        params.format = "flamegraph".into();
    }
    let answer = queries.run(params, query::profile::profile).await?;
    let value = |text: String| HeaderValue::try_from(text).map_err(Failure::unavailable);
    let mut headers = HeaderMap::new();
    headers.insert(header::CONTENT_TYPE, value(answer.content_type)?);
    if !answer.file_name.is_empty() {
        let disposition = format!("attachment; filename=\"{}\"", answer.file_name);
        headers.insert(header::CONTENT_DISPOSITION, value(disposition)?);
    }
    // Not every format has a place for notes, and an empty OTLP answer has none.
    for note in answer.notes.iter().take(MAX_NOTE_HEADERS) {
        let ascii = note.chars().filter(|c| matches!(c, ' '..='~'));
        headers.append(
            "pilotlight-note",
            value(ascii.take(MAX_NOTE_HEADER_BYTES).collect())?,
        );
    }
    Ok((headers, answer.data).into_response())
}
