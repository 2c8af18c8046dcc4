//! The endpoints of requests, ranked by their CPU time and by their waiting.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use profiler_model::{Signal, label};

use super::totals::{fields, sum};
use super::{Call, Failure};
use crate::api;
use crate::store::Grouping;

const DEFAULT_ROWS: usize = 20;
/// A sample's endpoint is the first of these that it has. The later ones are other senders'.
const ENDPOINT_LABELS: [&str; 3] = [label::ENDPOINT, "http_route", "span_name"];
const CAUSE_LABELS: [&str; 4] = [
    label::STATE,
    label::WAIT_KIND,
    label::WAIT_TARGET,
    label::WAIT_REASON,
];

pub(crate) fn endpoints(call: &Call) -> Result<api::EndpointsAnswer, Failure> {
    let mut rankings = Vec::new();
    for signal in [Signal::Cpu, Signal::Wall, Signal::Tasks] {
        rankings.push(ranking(&call.of(signal)?)?);
    }
    rankings.retain(|it| !it.endpoints.is_empty());
    Ok(api::EndpointsAnswer {
        rankings,
        notes: call.notes(),
    })
}

fn ranking(call: &Call) -> Result<api::Ranking, Failure> {
    let labels = [&[label::SERVICE_NAME], &ENDPOINT_LABELS[..], &CAUSE_LABELS].concat();
    let labels = labels.join(",");
    let grouping = Grouping {
        label: Some(&labels),
        ..Grouping::default()
    };
    let totals = call.totals(&call.query, grouping)?;
    let mut found = BTreeMap::<_, api::Endpoint>::new();
    for (group, steps) in &totals.groups {
        let [service, names @ .., state, kind, target, reason] = fields::<8>(group);
        let mut names = ENDPOINT_LABELS.into_iter().zip(names);
        let Some((label, name)) = names.find(|it| !it.1.is_empty()) else {
            continue;
        };
        // The time of those that ran is in the ranking by CPU time.
        if state == "running" && call.query.metric.mode == profiler_model::Mode::Wall {
            continue;
        }
        let total = sum(steps.values().copied());
        let endpoint = found.entry((service, label, name));
        let endpoint = endpoint.or_insert_with(|| api::Endpoint {
            service: service.into(),
            label: label.into(),
            name: name.into(),
            ..Default::default()
        });
        endpoint.total = endpoint.total.saturating_add(total);
        if !state.is_empty() && endpoint.cause.as_ref().is_none_or(|it| it.total < total) {
            endpoint.cause = Some(api::WaitCause {
                state: state.into(),
                kind: kind.into(),
                target: target.into(),
                reason: reason.into(),
                total,
            });
        }
    }
    let mut endpoints = Vec::from_iter(found.into_values());
    endpoints.sort_by_key(|it| Reverse(it.total));
    let total = sum(endpoints.iter().map(|it| it.total));
    let limit = call.limit(DEFAULT_ROWS).min(endpoints.len());
    Ok(api::Ranking {
        measure: call.measure(),
        total,
        more: endpoints.drain(limit..).count() as u32,
        endpoints,
    })
}
