//! OTLP over HTTP, and `POST /api/v1/import`, which takes the same request and answers in plain text.

use axum::Router;
use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::post;
use profiler_proto::{AgentReport, HTTP_PATH, MAX_RECEIVE_BYTES, PROTOBUF, Refusal};
use prost::Message;

use super::body::{http_status, media_type, unpack};
use crate::ingest::Ingest;
use crate::store::Batch;

pub(crate) fn router(ingest: Ingest) -> Router {
    Router::new()
        .route(HTTP_PATH, post(export))
        .route("/api/v1/import", post(import))
        .layer(DefaultBodyLimit::max(MAX_RECEIVE_BYTES))
        .with_state(ingest)
}

async fn import(
    State(ingest): State<Ingest>,
    headers: HeaderMap,
    body: Bytes,
) -> Result<StatusCode, (StatusCode, String)> {
    // A page of another site cannot send this type without asking first, and is never allowed.
    if media_type(&headers) != PROTOBUF {
        let advice = "send an OTLP request as application/x-protobuf, or use `pilotlight import`";
        return Err((StatusCode::UNSUPPORTED_MEDIA_TYPE, advice.into()));
    }
    if let Some(report) = headers.get(AgentReport::HEADER) {
        ingest.agents.note(report.as_bytes());
    }
    let taken = ingest.take(move || Batch::parse(&unpack(&headers, body, MAX_RECEIVE_BYTES)?));
    taken
        .await
        .map_err(|status| (http_status(status.code()), status.message().to_owned()))?;
    Ok(StatusCode::NO_CONTENT)
}

async fn export(ingest: State<Ingest>, headers: HeaderMap, body: Bytes) -> impl IntoResponse {
    let (status, answer) = match import(ingest, headers, body).await {
        // A whole success is an empty message.
        Ok(_) => (StatusCode::OK, Vec::new()),
        Err((status, message)) => (status, Refusal { code: 0, message }.encode_to_vec()),
    };
    (status, [(header::CONTENT_TYPE, PROTOBUF)], answer)
}
