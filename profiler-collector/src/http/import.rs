//! `POST /api/v1/import`: one OTLP request, taken just as the gRPC port takes it.

use axum::Router;
use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::routing::post;
use profiler_proto::MAX_RECEIVE_BYTES;
use tonic::Code;

use crate::ingest::Ingest;

pub(crate) fn router(ingest: Ingest) -> Router {
    let route = post(import).layer(DefaultBodyLimit::max(MAX_RECEIVE_BYTES));
    let router = Router::new().route("/api/v1/import", route);
    router
        .layer(axum::middleware::map_response(super::guard))
        .with_state(ingest)
}

async fn import(
    State(ingest): State<Ingest>,
    headers: HeaderMap,
    body: Bytes,
) -> Result<StatusCode, (StatusCode, String)> {
    // A page of another site cannot send this type without asking first, and is never allowed.
    if headers
        .get(header::CONTENT_TYPE)
        .is_none_or(|it| it != "application/x-protobuf")
    {
        let advice = "send an OTLP request as application/x-protobuf, or use `pilotlight import`";
        return Err((StatusCode::UNSUPPORTED_MEDIA_TYPE, advice.into()));
    }
    ingest.export(body).await.map_err(|status| {
        let code = match status.code() {
            Code::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            Code::Internal => StatusCode::INTERNAL_SERVER_ERROR,
            _ => StatusCode::BAD_REQUEST,
        };
        (code, status.message().to_owned())
    })?;
    Ok(StatusCode::NO_CONTENT)
}
