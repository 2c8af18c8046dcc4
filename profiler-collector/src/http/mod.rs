//! The HTTP side: routes for queries, for assistants and for OTLP, and the page that is built into the binary.

mod api;
mod assets;
pub(crate) mod body;
mod openapi;
mod otlp;

use std::net::SocketAddr;
use std::sync::Arc;

use axum::Router;
use axum::http::{HeaderValue, header};
use axum::response::Response;

pub(crate) use self::otlp::router as writing;
use crate::agents::Agents;
use crate::mcp;
use crate::query::Queries;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
                      connect-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'; \
                      require-trusted-types-for 'script'";

pub(crate) fn reading(queries: Queries, grpc: Option<SocketAddr>, agents: Arc<Agents>) -> Router {
    let tools = mcp::router(queries.clone());
    let api = api::router(queries, grpc, agents).route("/openapi.json", openapi::route());
    assets::router().nest("/api/v1", api).merge(tools)
}

/// Tells browsers to take every answer for no more than it says it is.
pub(crate) fn harden(router: Router) -> Router {
    router.layer(axum::middleware::map_response(add_headers))
}

async fn add_headers(mut response: Response) -> Response {
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::CACHE_CONTROL, "no-cache"),
    ] {
        response
            .headers_mut()
            .insert(name, HeaderValue::from_static(value));
    }
    response
}
