//! OTLP over HTTP, and `POST /api/v1/import`, which takes the same request and answers in plain text.

use axum::Router;
use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::post;
use profiler_proto::{HTTP_PATH, MAX_RECEIVE_BYTES, PROTOBUF, RpcStatus};
use prost::Message;

use super::body::{Upload, http_status, media_type};
use crate::ingest::Ingest;
use crate::store::Batch;

pub(crate) fn router(ingest: Ingest) -> Router {
    Router::new()
        .route(HTTP_PATH, post(export))
        .route("/api/v1/import", post(import))
        .with_state(ingest)
}

async fn import(
    State(ingest): State<Ingest>,
    request: Request,
) -> Result<StatusCode, (StatusCode, String)> {
    let is_protobuf = media_type(request.headers()) == PROTOBUF;
    ingest.note_agent(request.headers());
    let upload = Upload::receive(request, &ingest.uploads, MAX_RECEIVE_BYTES).await;
    // A page of another site cannot send this type without asking first, and is never allowed.
    if !is_protobuf {
        let advice = "send an OTLP request as application/x-protobuf, or use `pilotlight import`";
        return Err((StatusCode::UNSUPPORTED_MEDIA_TYPE, advice.into()));
    }
    let taken = ingest.take(upload, |upload, room| {
        Batch::parse(upload.content(MAX_RECEIVE_BYTES, room)?, room)
    });
    taken
        .await
        .map_err(|status| (http_status(status.code()), status.message().to_owned()))?;
    Ok(StatusCode::NO_CONTENT)
}

async fn export(ingest: State<Ingest>, request: Request) -> impl IntoResponse {
    let (status, answer) = match import(ingest, request).await {
        // A whole success is an empty message.
        Ok(_) => (StatusCode::OK, Vec::new()),
        Err((status, message)) => {
            let refusal = RpcStatus {
                message,
                ..RpcStatus::default()
            };
            (status, refusal.encode_to_vec())
        }
    };
    (status, [(header::CONTENT_TYPE, PROTOBUF)], answer)
}
