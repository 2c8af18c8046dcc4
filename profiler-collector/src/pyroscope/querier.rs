//! `querier.v1.QuerierService`: the methods that Grafana's Pyroscope data source calls.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use axum::Router;
use axum::extract::{Request, State};
use axum::routing::{MethodRouter, post};
use profiler_model::{Room, label};
use prost::Message;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::connect::{self, Encoding};
use super::messages::{
    AllSeries, Label, Names, NamesQuery, Point, Series, SeriesQuery, SpansQuery, StackSelector,
    StacksQuery, Types, TypesQuery, ValuesQuery,
};
use super::stacks::{spans, stacks};
use super::types::{has_id, is_bare_cpu, type_of};
use crate::api;
use crate::http::body::Upload;
use crate::query::call::selecting;
use crate::query::grpc::MAX_QUERY_BYTES;
use crate::query::{Call, Failure, Queries, metric};
use crate::store::{Grouping, MILLISECOND, Metric, Query};

/// The most that a byte of a request takes once it is parsed.
const PARSED_BYTES: usize = 32;
const MAX_MATCHERS: usize = 16;
const MAX_GROUP_LABELS: usize = 8;
const MAX_STEPS: u64 = 100_000;
const DEFAULT_STEPS: u64 = 120;
const DEFAULT_SERIES: usize = 1000;
/// Labels that stand for the profile's type: all of its id, and the first part.
const TYPE_LABEL: &str = "__profile_type__";
const NAME_LABEL: &str = "__name__";

pub(crate) fn router(queries: Queries) -> Router {
    let methods = Router::new()
        .route(
            "/ProfileTypes",
            method(|it: &TypesQuery| [it.start, it.end], types),
        )
        .route(
            "/LabelNames",
            method(|it: &NamesQuery| [it.start, it.end], label_names),
        )
        .route(
            "/LabelValues",
            method(|it: &ValuesQuery| [it.start, it.end], label_values),
        )
        .route(
            "/SelectSeries",
            method(|it: &SeriesQuery| [it.start, it.end], series),
        )
        .route(
            "/SelectMergeStacktraces",
            method(|it: &StacksQuery| [it.start, it.end], stacks),
        )
        .route(
            "/SelectMergeSpanProfile",
            method(|it: &SpansQuery| [it.start, it.end], spans),
        );
    Router::new()
        .nest("/querier.v1.QuerierService", methods)
        .with_state(queries)
}

/// `range` is in Unix milliseconds, where 0 asks for the default.
fn method<Q, A>(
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

/// The query for its samples of one measure, unless its selector asks for another type.
fn select(query: &Query, metric: &Metric) -> Result<Option<Query>, Failure> {
    let (mut query, kind) = (query.clone(), type_of(metric));
    query.metric = metric.clone();
    for (name, value) in [(TYPE_LABEL, &kind.id), (NAME_LABEL, &kind.name)] {
        for matcher in query
            .selector
            .matchers()
            .iter()
            .filter(|it| it.name() == name)
        {
            let holds = match matcher.exact() {
                Some((id, negated)) if name == TYPE_LABEL => has_id(metric, id) != negated,
                _ => query.accepts(matcher, value)?,
            };
            if !holds {
                return Ok(None);
            }
        }
        query.selector.settle(name, value);
    }
    Ok(Some(query))
}

/// Calls `visit` with a query for each measure and each of `matchers`, which are alternatives.
fn select_any(
    call: &Call,
    matchers: &[String],
    mut visit: impl FnMut(Query) -> Result<(), Failure>,
) -> Result<(), Failure> {
    if matchers.len() > MAX_MATCHERS {
        return Err(Failure::Limit(format!(
            "the query has over {MAX_MATCHERS} matchers"
        )));
    }
    let measures = call.store.metrics(&call.query)?;
    let everything = matchers.is_empty().then_some("");
    for selector in matchers.iter().map(String::as_str).chain(everything) {
        let query = selecting(&call.query, selector)?;
        for measure in &measures {
            select(&query, measure)?.map_or(Ok(()), &mut visit)?;
        }
    }
    Ok(())
}

/// The query for one type. `None` if nothing in the range has that type.
pub(super) fn select_type(
    call: &Call,
    id: &str,
    selector: &str,
    stacks: Option<StackSelector>,
) -> Result<Option<Query>, Failure> {
    if stacks.is_some() {
        return Err(Failure::invalid("stack trace selectors are not supported"));
    } else if id.split(':').count() != 5 {
        let example = type_of(&Metric::cpu_time()).id;
        return Err(Failure::Invalid(format!(
            "a profile type has five parts, such as {example}"
        )));
    }
    let query = selecting(&call.query, selector)?;
    let mut metrics = call.store.metrics(&call.query)?;
    metrics.retain(|metric| has_id(metric, id));
    let Some(first) = metrics.first() else {
        return Ok(None);
    };
    let Some(mut query) = select(&query, first)? else {
        return Ok(None);
    };
    query.metric = Metric::usual(first.mode, first.measure().sample_type());
    let query = metric::choose(&*call.store, &query, metrics)?;
    if is_bare_cpu(&query.metric) {
        query.note("These samples have no period, so their values are counts, not nanoseconds.");
    }
    Ok(Some(query))
}

fn types(call: &Call, _: TypesQuery) -> Result<Types, Failure> {
    let measures = call.store.metrics(&call.query)?;
    let text = measures
        .iter()
        .map(|it| 512 + 6 * (it.event.len() + it.unit.len()));
    call.query.hold(text.sum())?;
    let mut profile_types = Vec::from_iter(measures.iter().map(type_of));
    profile_types.sort_by(|a, b| a.id.cmp(&b.id));
    profile_types.dedup_by(|a, b| a.id == b.id);
    Ok(Types { profile_types })
}

fn label_names(call: &Call, request: NamesQuery) -> Result<Names, Failure> {
    let mut names = BTreeSet::new();
    select_any(call, &request.matchers, |query| {
        names.extend(call.store.label_names(&query)?);
        Ok(())
    })?;
    Ok(Names {
        names: names.into_iter().collect(),
    })
}

fn label_values(call: &Call, request: ValuesQuery) -> Result<Names, Failure> {
    let (name, mut values) = (label::normalize(&request.name), BTreeSet::new());
    select_any(call, &request.matchers, |query| {
        let grouping = Grouping {
            label: Some(&name),
            ..Grouping::default()
        };
        let found = call.totals(&query, grouping)?.groups.into_keys();
        values.extend(found.map(|value| match &*name {
            TYPE_LABEL => type_of(&query.metric).id,
            NAME_LABEL => type_of(&query.metric).name,
            _ => value,
        }));
        Ok(())
    })?;
    values.remove("");
    Ok(Names {
        names: values.into_iter().collect(),
    })
}

/// Labels, and amounts by step.
type Group = (Vec<Label>, BTreeMap<u64, u64>);

/// A store groups by one label, so each further one takes a query for each group so far.
fn groups(
    call: &Call,
    query: &Query,
    by: &[String],
    step: u64,
    limit: usize,
) -> Result<Vec<Group>, Failure> {
    let name = by.first().map(|name| label::normalize(name));
    let grouping = Grouping {
        label: name.as_deref(),
        step: Some(step),
        function: None,
        is_regex: false,
        // Grafana draws these types as rates.
        growth: true,
    };
    let found = call.totals(query, grouping)?.groups;
    let mut all = Vec::new();
    for (value, steps) in largest(found.into_iter().collect(), limit) {
        let label = name.as_deref().map(|name| Label {
            name: name.into(),
            value,
        });
        let mut parts = vec![(Vec::new(), steps)];
        if let (Some(Label { name, value }), [_, _, ..]) = (&label, by) {
            let selector = query.selector.clone().and(name, value);
            parts = groups(
                call,
                &Query {
                    selector,
                    ..query.clone()
                },
                &by[1..],
                step,
                limit,
            )?;
        }
        for (labels, _) in &mut parts {
            labels.splice(..0, label.clone().filter(|label| !label.value.is_empty()));
        }
        let labels = parts.iter().filter_map(|(labels, _)| labels.first());
        query.hold(labels.map(|it| 128 + it.name.len() + it.value.len()).sum())?;
        all.extend(parts);
    }
    Ok(largest(all, limit))
}

fn largest<K>(
    mut groups: Vec<(K, BTreeMap<u64, u64>)>,
    limit: usize,
) -> Vec<(K, BTreeMap<u64, u64>)> {
    groups.sort_by_cached_key(|(_, steps)| {
        Reverse(steps.values().map(|&it| u128::from(it)).sum::<u128>())
    });
    groups.truncate(limit);
    groups
}

pub(super) fn positive(number: i64, default: usize) -> usize {
    usize::try_from(number)
        .ok()
        .filter(|&it| it > 0)
        .unwrap_or(default)
}

fn series(call: &Call, request: SeriesQuery) -> Result<AllSeries, Failure> {
    let range = call.query.range;
    let length_ms = range.duration() / MILLISECOND;
    let step_ms = match (request.step * 1e3).round() as u64 {
        0 => length_ms.div_ceil(DEFAULT_STEPS),
        step => step.min(length_ms),
    };
    if length_ms.div_ceil(step_ms) > MAX_STEPS || request.group_by.len() > MAX_GROUP_LABELS {
        return Err(Failure::Limit(format!(
            "the query has over {MAX_STEPS} steps, or groups by over {MAX_GROUP_LABELS} labels"
        )));
    }
    let Some(query) = select_type(
        call,
        &request.kind,
        &request.label_selector,
        request.stack_trace_selector,
    )?
    else {
        return Ok(AllSeries::default());
    };
    let limit = positive(request.limit, DEFAULT_SERIES);
    let groups = groups(
        call,
        &query,
        &request.group_by,
        step_ms * MILLISECOND,
        limit,
    )?;
    // A point is at the end of its step.
    let point = |(step, amount): (u64, u64)| Point {
        value: amount as f64,
        timestamp: (range.start / MILLISECOND + length_ms.min((step + 1) * step_ms)) as i64,
    };
    let series = groups.into_iter().map(|(labels, steps)| Series {
        labels,
        points: steps.into_iter().map(point).collect(),
    });
    Ok(AllSeries {
        series: series.collect(),
    })
}
