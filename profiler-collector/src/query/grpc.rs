//! The queries as methods of the gRPC port.

use axum::Router;
use axum::extract::{Request, State};
use axum::routing::{MethodRouter, post};
use profiler_model::Room;
use prost::Message;
use tonic::Status;

use super::{Answer, Call, Failure, Queries, diff, functions, profile, regressions, totals};
use crate::{api, grpc};

/// On every protocol.
pub(crate) const MAX_QUERY_BYTES: usize = 256 << 10;

pub(crate) fn router(queries: Queries) -> Router {
    let methods = Router::new()
        .route("/Measures", method(totals::measures))
        .route("/LabelNames", method(totals::label_names))
        .route("/LabelValues", method(totals::label_values))
        .route("/Series", method(totals::series))
        .route("/Threads", method(super::threads::threads))
        .route("/Endpoints", method(super::endpoints::endpoints))
        .route("/Growth", method(super::memory::growth))
        .route("/OomKills", method(super::memory::oom_kills))
        .route("/Search", method(totals::search))
        .route("/Profile", method(profile::profile))
        .route("/Top", method(functions::top))
        .route("/Source", method(super::source::source))
        .route("/Calls", method(functions::calls))
        .route("/Diff", method(diff::diff))
        .route("/Regressions", method(regressions::regressions));
    Router::new()
        .nest("/pilotlight.query.v1.QueryService", methods)
        .with_state(queries)
}

fn method<T: Message + 'static>(work: fn(&Call) -> Result<T, Failure>) -> MethodRouter<Queries> {
    let answer = async move |queries: Queries, request: Request| {
        let upload = grpc::receive(request, &queries.transit, MAX_QUERY_BYTES).await?;
        let answer = queries.run(move |grant| {
            let message = grpc::message(&upload, MAX_QUERY_BYTES, &Room::unlimited())?;
            let call = grant.call(api::Query::decode(&*message).map_err(Failure::invalid)?)?;
            Answer::grpc(&call.query, &work(&call)?)
        });
        Ok(answer.await?.data)
    };
    post(async move |State(queries), request| grpc::reply(answer(queries, request).await))
}

impl From<Failure> for Status {
    fn from(failure: Failure) -> Self {
        let reason = failure.to_string();
        match failure {
            Failure::Invalid(_) => Self::invalid_argument(reason),
            Failure::Limit(_) | Failure::NoRoom => Self::resource_exhausted(reason),
            Failure::Unavailable(_) => Self::unavailable(reason),
        }
    }
}
