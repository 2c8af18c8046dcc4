//! The server at `/mcp`. It keeps no sessions, so any collector behind an address can take any request.

use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::Request;
use axum::response::IntoResponse;
use axum::routing::post;
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};

use super::Server;
use crate::http::body::{Upload, http_status};
use crate::query::Queries;

/// rmcp parses a request on an async thread.
const MAX_REQUEST_BYTES: usize = 32 << 10;

pub(crate) fn router(queries: Queries) -> Router {
    let transit = queries.transit.clone();
    let config = StreamableHttpServerConfig::default()
        .with_legacy_session_mode(false)
        .with_json_response(true)
        // The gate has checked Host and Origin, and knows of --allow-host.
        .disable_allowed_hosts();
    let service = StreamableHttpService::new(
        move || Ok(Server::Collector(queries.clone())),
        Arc::new(NeverSessionManager::default()),
        config,
    );
    let answer = async move |request: Request| {
        let uri = request.uri().clone();
        let mut upload = match Upload::receive(request, &transit, MAX_REQUEST_BYTES).await {
            Ok(upload) => upload,
            Err(status) => {
                return (http_status(status.code()), status.message().to_owned()).into_response();
            }
        };
        let mut request = Request::new(Body::from(std::mem::take(&mut upload.body)));
        *request.method_mut() = axum::http::Method::POST;
        *request.uri_mut() = uri;
        *request.headers_mut() = std::mem::take(&mut upload.headers);
        service.handle(request).await.into_response()
    };
    Router::new().route("/mcp", post(answer))
}
