//! The web UI's files, which are built into the binary.

use axum::Router;
use axum::http::header;
use axum::routing::get;
use profiler_model::format::VIEWER_FILES;

macro_rules! files {
    ($($name:literal,)*) => { &[$(($name, include_str!(concat!("../../ui/", $name))),)*] };
}

/// They share one folder with the viewer's files, and name each other by relative addresses.
const PAGE_FILES: &[(&str, &str)] = files![
    "agents.js",
    "api.js",
    "app.css",
    "app.js",
    "breakdown.js",
    "brush.js",
    "charts.js",
    "compare.js",
    "connection.js",
    "empty.js",
    "endpoints.js",
    "filters.js",
    "growth.js",
    "header.js",
    "heatmap.js",
    "hottest.js",
    "icon.svg",
    "index.html",
    "lanes.js",
    "links.js",
    "memory.js",
    "overview.js",
    "profile.js",
    "range.js",
    "regressions.js",
    "section.js",
    "service.js",
    "times.js",
    "unlisted.js",
    "waits.js",
];

pub(super) fn router() -> Router {
    let mut router = Router::new();
    for &(name, body) in PAGE_FILES.iter().chain(VIEWER_FILES) {
        let path = format!("/{}", name.trim_start_matches("index.html"));
        let headers = [(header::CONTENT_TYPE, content_type(name))];
        router = router.route(&path, get(move || async move { (headers, body) }));
    }
    router
}

fn content_type(name: &str) -> &'static str {
    match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    }
}
