//! OTLP over HTTP, and `POST /api/v1/import`, which takes the same request and answers in plain text.

use axum::Router;
use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::post;
use profiler_proto::{HTTP_PATH, JSON_GROWTH, MAX_RECEIVE_BYTES, PROTOBUF, RpcStatus};
use prost::Message;
use serde_json::json;

use super::body::{Upload, http_status, media_type};
use crate::ingest::Ingest;
use crate::store::Batch;

const JSON: &str = "application/json";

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
    let is_known = [PROTOBUF, JSON].contains(&media_type(request.headers()));
    ingest.note_agent(request.headers());
    let upload = Upload::receive(request, &ingest.uploads, MAX_RECEIVE_BYTES).await;
    // A page of another site cannot send these types without asking first, and is never allowed.
    if !is_known {
        let advice = "send an OTLP request as application/x-protobuf or application/json, or use `pilotlight import`";
        return Err((StatusCode::UNSUPPORTED_MEDIA_TYPE, advice.into()));
    }
    let taken = ingest.take(upload, |upload, room| {
        let body = upload.content(MAX_RECEIVE_BYTES, room)?;
        if media_type(&upload.headers) == PROTOBUF {
            return Batch::parse(body, room);
        }
        room.take(JSON_GROWTH * body.len())?;
        let protobuf = profiler_proto::from_json(&body)?;
        room.give_back(JSON_GROWTH * body.len());
        room.take(protobuf.len())?;
        Batch::parse(protobuf.into(), room)
    });
    taken
        .await
        .map_err(|status| (http_status(status.code()), status.message().to_owned()))?;
    Ok(StatusCode::NO_CONTENT)
}

/// The answer is in the encoding of the request.
async fn export(ingest: State<Ingest>, request: Request) -> impl IntoResponse {
    let is_json = media_type(request.headers()) == JSON;
    let (status, answer) = match import(ingest, request).await {
        // A whole success is an empty message.
        Ok(_) if is_json => (StatusCode::OK, "{}".into()),
        Ok(_) => (StatusCode::OK, Vec::new()),
        Err((status, message)) if is_json => {
            (status, json!({ "message": message }).to_string().into())
        }
        Err((status, message)) => {
            let refusal = RpcStatus {
                message,
                ..RpcStatus::default()
            };
            (status, refusal.encode_to_vec())
        }
    };
    let content_type = if is_json { JSON } else { PROTOBUF };
    (status, [(header::CONTENT_TYPE, content_type)], answer)
}
