//! Pyroscope's APIs: what its SDKs send, and what Grafana asks.

mod arrivals;
mod connect;
mod dot;
mod exemplars;
mod flame;
mod form;
mod ingest;
mod labels;
mod messages;
mod pprof;
mod push;
mod querier;
mod render;
mod select;
mod series;
mod stacks;
mod types;

use axum::Router;

use crate::ingest::Ingest;
use crate::query::Queries;

pub(crate) fn writing(state: Ingest) -> Router {
    push::router(state.clone()).merge(ingest::router(state))
}

pub(crate) fn reading(queries: Queries) -> Router {
    querier::router()
        .merge(render::router())
        .with_state(queries)
}
