//! The HTTP side: query routes, and the page that is built into the binary.

mod api;
pub(crate) mod import;

use std::net::SocketAddr;

use axum::Router;
use axum::http::{HeaderValue, header};
use axum::response::Response;
use axum::routing::get;
use profiler_model::format::{VIEWER_CSS, VIEWER_JS};

use crate::query::Queries;

const SCRIPT: &str = "text/javascript; charset=utf-8";
const STYLE: &str = "text/css; charset=utf-8";
const FILES: &[(&str, &str, &str)] = &[
    (
        "/",
        "text/html; charset=utf-8",
        include_str!("../../ui/index.html"),
    ),
    ("/app.js", SCRIPT, include_str!("../../ui/app.js")),
    ("/app.css", STYLE, include_str!("../../ui/app.css")),
    (
        "/icon.svg",
        "image/svg+xml",
        include_str!("../../ui/icon.svg"),
    ),
    ("/viewer.js", SCRIPT, VIEWER_JS),
    ("/viewer.css", STYLE, VIEWER_CSS),
];

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
                      connect-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'; \
                      require-trusted-types-for 'script'";

pub(crate) fn router(queries: Queries, grpc: Option<SocketAddr>) -> Router {
    let mut router = Router::new().nest("/api/v1", api::router(queries, grpc));
    for &(path, content_type, body) in FILES {
        router = router.route(
            path,
            get(move || async move { ([(header::CONTENT_TYPE, content_type)], body) }),
        );
    }
    router.layer(axum::middleware::map_response(guard))
}

async fn guard(mut response: Response) -> Response {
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
