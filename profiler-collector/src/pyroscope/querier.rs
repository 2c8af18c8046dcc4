//! The routes of `querier.v1.QuerierService`, and of the other services that Grafana calls.

use axum::Router;
use axum::extract::{Request, State};
use axum::routing::{MethodRouter, post};
use profiler_model::Room;
use prost::Message;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tonic::Status;

use super::connect::{self, Encoding};
use super::messages::{
    HeatmapQuery, NamesQuery, Nothing, ProfileQuery, SeriesQuery, SetsQuery, SpansQuery,
    StacksQuery, TypesQuery, ValuesQuery,
};
use super::{labels, series, stacks};
use crate::api;
use crate::http::body::Upload;
use crate::query::grpc::MAX_QUERY_BYTES;
use crate::query::{Call, Failure, Queries};

/// The most that a byte of a request takes once it is parsed.
const PARSED_BYTES: usize = 32;

/// Profiles Drilldown's side features, each with what it would take.
const NOT_SERVED: &[(&str, &str)] = &[
    (
        "/querier.v1.QuerierService/AnalyzeQuery",
        "estimate a query's cost",
    ),
    (
        "/settings.v1.SettingsService/{method}",
        "keep Grafana's settings",
    ),
    (
        "/settings.v1.RecordingRulesService/{method}",
        "keep recording rules; see --count-function",
    ),
    (
        "/adhocprofiles.v1.AdHocProfileService/{method}",
        "keep uploads; use `pilotlight view` or `import`",
    ),
    (
        "/vcs.v1.VCSService/{method}",
        "log in to GitHub; its own UI shows source",
    ),
];

pub(super) fn router() -> Router<Queries> {
    fn unranged<Q>(_: &Q) -> [i64; 2] {
        [0; 2]
    }
    #[rustfmt::skip]
    let methods = [
        ("ProfileTypes", method(2, |it: &TypesQuery| [it.start, it.end], labels::types)),
        ("LabelNames", method(3, |it: &NamesQuery| [it.start, it.end], labels::label_names)),
        ("LabelValues", method(4, |it: &ValuesQuery| [it.start, it.end], labels::label_values)),
        ("Series", method(4, |it: &SetsQuery| [it.start, it.end], labels::label_sets)),
        ("GetProfileStats", method(0, unranged, labels::stats)),
        ("SelectSeries", method(10, |it: &SeriesQuery| [it.start, it.end], series::series)),
        ("SelectHeatmap", method(9, |it: &HeatmapQuery| [it.start, it.end], series::heatmap)),
        ("SelectMergeStacktraces", method(11, |it: &StacksQuery| [it.start, it.end], stacks::stacks)),
        ("SelectMergeSpanProfile", method(7, |it: &SpansQuery| [it.start, it.end], stacks::spans)),
        ("SelectMergeProfile", method(8, |it: &ProfileQuery| [it.start, it.end], stacks::profile)),
        ("Diff", method(2, unranged, stacks::diff)),
    ];
    let mut router = Router::new();
    for (name, method) in methods {
        router = router.route(&format!("/querier.v1.QuerierService/{name}"), method);
    }
    // No settings and no flags are set, so Grafana uses its defaults.
    for path in [
        "/settings.v1.SettingsService/Get",
        "/capabilities.v1.FeatureFlagsService/GetFeatureFlags",
    ] {
        router = router.route(path, method(0, unranged, |_, _: Nothing| Ok(Nothing {})));
    }
    for &(path, what) in NOT_SERVED {
        let status = move || Status::unimplemented(format!("Pilotlight does not {what}"));
        router = router.route(path, post(async move || connect::refusal(&status())));
    }
    router
}

/// `fields` is the highest tag of the request. `range` is in Unix milliseconds, where 0 asks for the default.
fn method<Q, A>(
    fields: u32,
    range: fn(&Q) -> [i64; 2],
    work: fn(&Call, Q) -> Result<A, Failure>,
) -> MethodRouter<Queries>
where
    Q: Message + Default + DeserializeOwned + 'static,
    A: Message + Serialize + 'static,
{
    post(
        async move |State(queries): State<Queries>, request: Request| {
            let encoding = Encoding::of(request.headers());
            let upload = Upload::receive(request, &queries.transit, MAX_QUERY_BYTES).await;
            let (encoding, upload) = (encoding?, upload.map_err(|it| connect::refusal(&it))?);
            let answer = queries.run(move |mut grant| {
                let body = upload.content(MAX_QUERY_BYTES, &Room::unlimited())?;
                grant.query = grant.query.beside(PARSED_BYTES * body.len())?;
                let request = encoding.parse(&body)?;
                encoding.check_tags(&body, fields)?;
                let [from, to] = range(&request).map(|it| match it {
                    1.. => it.to_string(),
                    _ => String::new(),
                });
                let call = grant.call(api::Query {
                    from,
                    to,
                    ..api::Query::default()
                })?;
                encoding.answer(&call.query, &work(&call, request)?)
            });
            axum::response::Result::<_>::Ok(answer.await.map_err(connect::failure)?)
        },
    )
}
