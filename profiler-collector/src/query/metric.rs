//! Which stored metric a query is about. An event can come in several units, kinds or families,
//! which are never added: one is chosen, and a note names the others.

use std::sync::Arc;

use profiler_model::{Kind, Profile};

use super::Failure;
use crate::api;
use crate::store::{Grouping, Metric, Query, Store};

/// How many of the others a note names.
const NAMED: usize = 4;
const ADDED_UP: &str = "These snapshots were added up when they were stored, so the amounts are sums over time, not levels.";

pub(crate) fn describe(metric: &Metric) -> api::MeasureKind {
    api::MeasureKind {
        mode: metric.mode.to_string(),
        event: metric.event.clone(),
        unit: metric.unit.clone(),
        kind: metric.kind.name().into(),
        quantity: metric.measure().quantity().name().into(),
    }
}

pub(super) fn of_profile(profile: &Profile) -> Option<api::MeasureKind> {
    Some(describe(&Metric::of(profile)))
}

/// `query` for the first of `candidates` that has matching samples. First come those most like the
/// query's own metric, which stays if there are none.
pub(crate) fn choose(
    store: &dyn Store,
    query: &Query,
    mut candidates: Vec<Metric>,
) -> Result<Query, Failure> {
    let usual = &query.metric;
    candidates.sort_by_cached_key(|it| {
        let unlike = [
            it.event != usual.event,
            it.unit != usual.unit,
            it.kind != usual.kind,
        ];
        (unlike, it.event.clone(), it.unit.clone(), it.kind)
    });
    let Some((first, others)) = candidates.split_first() else {
        return Ok(query.clone());
    };
    let has_samples = |metric: &Metric| {
        // The notes of samples that are left out do not belong in the answer.
        let trial = Query {
            metric: metric.clone(),
            meter: Arc::default(),
            in_use: query.max_bytes.min(query.room) - query.left(),
            ..query.clone()
        };
        query.check(0)?;
        let totals = store.totals(&trial, Grouping::default());
        totals.map(|it| !it.groups.is_empty())
    };
    let mut found = Vec::new();
    for metric in others {
        if found.len() <= NAMED && has_samples(metric)? {
            found.push(metric);
        }
    }
    // The first is mostly the large one, so it is read only if it has a rival.
    if found.is_empty() || has_samples(first)? {
        found.insert(0, first);
    }
    if let [chosen, left_out @ ..] = &found[..]
        && !left_out.is_empty()
    {
        let name = |it: &&Metric| format!("{} (unit {}, kind {})", it.event, it.unit, it.kind);
        let left_out = Vec::from_iter(left_out.iter().take(NAMED).map(name)).join(", ");
        query.relay(&format!(
            "This is {}. Left out, since it cannot be added: {left_out}. Choose by event, unit or kind.",
            name(chosen)
        ));
    }
    let metric = found[0].clone();
    if metric.kind == Kind::Sum && metric.measure().usual_kind() == Kind::Level {
        query.note(ADDED_UP);
    }
    Ok(Query {
        metric,
        ..query.clone()
    })
}
