//! The flame graph of a selection, or of some of its traces or spans.

use std::collections::BTreeSet;

use profiler_model::{Price, label};

use super::flame;
use super::messages::{SpansQuery, Stacks, StacksQuery};
use super::querier::{positive, select_type};
use crate::query::{Call, Failure};
use crate::store::Metric;

const DEFAULT_NODES: usize = 16_384;

/// The ids as their label spells them.
fn ids(name: &str, digits: usize, asked: &[String]) -> Result<BTreeSet<String>, Failure> {
    let spelled = asked.iter().map(|id| {
        let is_id = id.len() == digits && id.bytes().all(|byte| byte.is_ascii_hexdigit());
        let bad = || Failure::Invalid(format!("a {name} is {digits} hexadecimal digits"));
        is_id.then(|| id.to_ascii_lowercase()).ok_or_else(bad)
    });
    spelled.collect()
}

pub(super) fn stacks(call: &Call, request: StacksQuery) -> Result<Stacks, Failure> {
    if !request.profile_id_selector.is_empty() {
        return Err(Failure::invalid("profile id selectors are not supported"));
    }
    let mut query = select_type(
        call,
        &request.kind,
        &request.label_selector,
        request.stack_trace_selector,
    )?;
    for (name, digits, asked) in [
        (label::TRACE_ID, 32, &request.trace_id_selector),
        (label::SPAN_ID, 16, &request.span_selector),
    ] {
        let ids = ids(name, digits, asked)?;
        if let Some(query) = query.as_mut().filter(|_| !ids.is_empty()) {
            query.selector = std::mem::take(&mut query.selector).and_one_of(name, ids);
        }
    }
    let profile = match query {
        Some(query) => call.overview(&query, Price::TREE)?,
        None => Metric::cpu_time().empty_profile(),
    };
    let flamegraph = flame::convert(&profile, positive(request.max_nodes, DEFAULT_NODES));
    Ok(Stacks {
        flamegraph: Some(flamegraph),
    })
}

pub(super) fn spans(call: &Call, request: SpansQuery) -> Result<Stacks, Failure> {
    if request.span_selector.is_empty() {
        return Err(Failure::invalid("the span selector names no span"));
    }
    let request = StacksQuery {
        kind: request.kind,
        label_selector: request.label_selector,
        span_selector: request.span_selector,
        max_nodes: request.max_nodes,
        ..StacksQuery::default()
    };
    stacks(call, request)
}
