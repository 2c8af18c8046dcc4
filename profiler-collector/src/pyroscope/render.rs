//! `GET /pyroscope/render` and `render-diff`: the same flame graphs, asked for in a URL.

use axum::Router;
use axum::body::Bytes;
use axum::extract::{Query, State};
use axum::routing::get;
use serde::Deserialize;
use serde_json::{Value, json};

use super::messages::{DiffQuery, Flame, Series, SeriesQuery, StacksQuery, choices};
use super::select::during;
use super::{ingest, series, stacks};
use crate::api;
use crate::query::{Answer, Call, Failure, Queries};
use crate::store::MILLISECOND;

/// A timeline has at most about this many steps, each a multiple of the least, in seconds.
const TIMELINE_STEPS: i64 = 500;
const LEAST_STEP: i64 = 10;

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Single {
    query: String,
    from: String,
    until: String,
    format: String,
    #[serde(alias = "max-nodes")]
    max_nodes: i64,
    group_by: Option<String>,
    aggregation: String,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Double {
    left_query: String,
    left_from: String,
    left_until: String,
    right_query: String,
    right_from: String,
    right_until: String,
    format: String,
    #[serde(alias = "max-nodes")]
    max_nodes: i64,
}

pub(super) fn router() -> Router<Queries> {
    Router::new()
        .route(
            "/pyroscope/render",
            get(|State(queries), Query(params)| run(queries, params, single)),
        )
        .route(
            "/pyroscope/render-diff",
            get(|State(queries), Query(params)| run(queries, params, double)),
        )
}

async fn run<P: Send + Sync + 'static>(
    queries: Queries,
    params: P,
    work: fn(&Call, &P) -> Result<Answer, Failure>,
) -> Result<Answer<Bytes>, Failure> {
    queries
        .run(move |grant| work(&grant.call(api::Query::default())?, &params))
        .await
}

/// `query` is `TYPE{SELECTOR}`.
fn request([query, from, until]: [&String; 3], max_nodes: i64) -> Result<StacksQuery, Failure> {
    let (kind, selector) = query.split_at(query.find('{').unwrap_or(query.len()));
    let time = |text| {
        ingest::time(text)
            .map(|it| (it / MILLISECOND) as i64)
            .map_err(Failure::Invalid)
    };
    Ok(StacksQuery {
        kind: kind.trim().into(),
        label_selector: selector.into(),
        start: time(from)?,
        end: time(until)?,
        max_nodes,
        ..StacksQuery::default()
    })
}

fn flamebearer(flame: Flame, kind: &str, format: &str) -> Value {
    let part = |index| kind.split(':').nth(index).unwrap_or_default();
    let (units, rate) = match part(1) {
        "cpu" => ("samples", 1_000_000_000),
        "inuse_objects" | "alloc_objects" | "goroutine" | "samples" => ("objects", 100),
        _ => (part(2), 100),
    };
    json!({
        "version": 1,
        "flamebearer": {
            "names": flame.names,
            "levels": Vec::from_iter(flame.levels.into_iter().map(|it| it.values)),
            "numTicks": flame.total,
            "maxSelf": flame.max_self,
        },
        "metadata": { "format": format, "units": units, "sampleRate": rate, "name": part(1), "spyName": "" },
        "leftTicks": flame.left_ticks,
        "rightTicks": flame.right_ticks,
    })
}

/// A tree of JSON takes far more than its text.
fn charge(call: &Call, flame: &Flame) -> Result<(), Failure> {
    let numbers: usize = flame.levels.iter().map(|it| it.values.len()).sum();
    let names: usize = flame
        .names
        .iter()
        .map(|it| size_of::<Value>() + it.len())
        .sum();
    Ok(call.query.hold(numbers * size_of::<Value>() + names)?)
}

fn single(call: &Call, params: &Single) -> Result<Answer, Failure> {
    let mut request = request(
        [&params.query, &params.from, &params.until],
        params.max_nodes,
    )?;
    let call = &during(call, [request.start, request.end])?;
    request.format = match &*params.format {
        "" | "json" => choices::FLAMEGRAPH,
        "dot" => choices::DOT,
        _ => return Err(Failure::invalid("the format is json or dot")),
    };
    let found = stacks::stacks(call, request.clone())?;
    let Some(flame) = found.flamegraph else {
        return Answer::text(&call.query, found.dot);
    };
    charge(call, &flame)?;
    let mut answer = flamebearer(flame, &request.kind, "single");
    let range = call.query.range;
    let [start, end] = [range.start, range.end].map(|it| (it / MILLISECOND) as i64);
    let step = ((end - start) / 1000 / TIMELINE_STEPS / LEAST_STEP + 1) * LEAST_STEP;
    let timeline = |series: Option<&Series>| {
        let index = |time: i64| ((time - start - 1) / 1000 / step) as usize;
        let mut samples = vec![0; index(end) + 1];
        call.query.hold(samples.len() * size_of::<Value>())?;
        for point in series.iter().flat_map(|it| &it.points) {
            samples[index(point.timestamp)] = point.value as u64;
        }
        Ok::<_, Failure>(
            json!({ "startTime": start / 1000, "samples": samples, "durationDelta": step }),
        )
    };
    let mut lines = SeriesQuery {
        kind: request.kind,
        label_selector: request.label_selector,
        step: step as f64,
        aggregation: match &*params.aggregation {
            "" | "sum" => 0,
            "avg" => choices::AVERAGE,
            _ => return Err(Failure::invalid("the aggregation is sum or avg")),
        },
        ..SeriesQuery::default()
    };
    answer["timeline"] = timeline(series::series(call, lines.clone())?.series.first())?;
    if let Some(name) = &params.group_by {
        lines.group_by.push(name.clone());
        for series in series::series(call, lines)?.series {
            let value = series.labels.first().map_or("*", |it| &it.value);
            answer["groups"][value] = timeline(Some(&series))?;
        }
    }
    Answer::json(&call.query, &answer)
}

fn double(call: &Call, params: &Double) -> Result<Answer, Failure> {
    let left = request(
        [&params.left_query, &params.left_from, &params.left_until],
        params.max_nodes,
    )?;
    let right = request(
        [&params.right_query, &params.right_from, &params.right_until],
        params.max_nodes,
    )?;
    if !["", "json"].contains(&&*params.format) || left.kind != right.kind {
        return Err(Failure::invalid(
            "a difference is JSON, and its sides have one profile type",
        ));
    }
    let (kind, left, right) = (left.kind.clone(), Some(left), Some(right));
    let flame = stacks::diff(call, DiffQuery { left, right })?
        .flamegraph
        .unwrap_or_default();
    charge(call, &flame)?;
    Answer::json(&call.query, &flamebearer(flame, &kind, "double"))
}
