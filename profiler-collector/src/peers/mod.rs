//! The HTTP routes of other tools' protocols.

use axum::Router;

use crate::ingest::Ingest;
use crate::query::Queries;

/// The routes that take profiles.
pub(crate) fn writing(_ingest: Ingest) -> Router {
    Router::new()
}

/// The routes that give out profiles.
pub(crate) fn reading(_queries: Queries) -> Router {
    Router::new()
}
