//! The merged profile of a selection, in each form that Pyroscope has for it.

use std::collections::BTreeSet;

use profiler_model::{Ending, Language, Location, Price, Profile, Sample, label};
use rustc_hash::FxHashMap;

use super::messages::{
    DiffQuery, Frame, GoPgo, ProfileQuery, SpansQuery, Stacks, StacksQuery, Wrapped, choices,
};
use super::pprof::{self, Pprof};
use super::select::{during, positive, select_type};
use super::types::type_of;
use super::{dot, exemplars, flame};
use crate::query::{Call, Failure};
use crate::store::Metric;

const DEFAULT_NODES: usize = 16_384;
const DEFAULT_DOT_NODES: usize = 100;

/// The ids as their label spells them.
fn ids(name: &str, digits: usize, asked: &[String]) -> Result<BTreeSet<String>, Failure> {
    let spelled = asked.iter().map(|id| {
        let is_id = id.len() == digits && id.bytes().all(|byte| byte.is_ascii_hexdigit());
        let bad = || Failure::Invalid(format!("a {name} is {digits} hexadecimal digits"));
        is_id.then(|| id.to_ascii_lowercase()).ok_or_else(bad)
    });
    spelled.collect()
}

fn merged(call: &Call, request: &StacksQuery) -> Result<Profile, Failure> {
    if (request.later.as_ref()).is_some_and(|it| it.kind != 0 || !it.request_id.is_empty()) {
        return Err(Failure::invalid(
            "a query is answered at once, and cannot be polled",
        ));
    }
    let mut query = select_type(call, &request.kind, &request.label_selector)?;
    for (name, digits, asked) in [
        (label::TRACE_ID, 32, &request.trace_id_selector),
        (label::SPAN_ID, 16, &request.span_selector),
    ] {
        let ids = ids(name, digits, asked)?;
        if let Some(query) = query.as_mut().filter(|_| !ids.is_empty()) {
            query.selector = std::mem::take(&mut query.selector).and_one_of(name, ids);
        }
    }
    let Some(query) = query else {
        return Ok(Metric::cpu_time().empty_profile());
    };
    let mut profile = query.metric.empty_profile();
    if request.profile_id_selector.is_empty() {
        profile = call.overview(&query, Price::TREE)?;
    }
    for part in exemplars::select(call, &query, &request.profile_id_selector)? {
        (profile.merge(&call.overview(&part, Price::TREE)?)).map_err(Failure::unavailable)?;
    }
    let selector = request.stack_trace_selector.clone().unwrap_or_default();
    if let Some(GoPgo {
        keep_locations,
        aggregate_callees,
    }) = selector.go_pgo
    {
        keep_leaves(
            &mut profile,
            positive(keep_locations.into(), usize::MAX),
            aggregate_callees,
        );
    } else if !selector.call_site.is_empty() {
        let mut samples = std::mem::take(&mut profile.samples);
        samples.retain(|sample| starts_with(&profile, sample, &selector.call_site));
        profile.samples = samples;
    }
    Ok(profile)
}

/// A flame graph starts with a process's name and pprof does not, so `path` may do either.
fn starts_with(profile: &Profile, sample: &Sample, path: &[Frame]) -> bool {
    let (tables, stack) = (&profile.tables, &profile.tables[sample.stack]);
    let starts = |path: &[Frame]| {
        let frames = stack
            .locations
            .iter()
            .rev()
            .flat_map(|&id| tables.frames(id).rev());
        let marker = tables.ending_marker(stack.ending).map(Into::into);
        let mut names = marker.into_iter().chain(frames.map(|it| it.name));
        path.iter()
            .all(|step| names.next().is_some_and(|name| name == step.name))
    };
    let names = [label::PROCESS_NAME, label::PROCESS_EXECUTABLE_NAME];
    let process = names
        .iter()
        .find_map(|name| tables.label(sample.process, name));
    starts(path)
        || path
            .split_first()
            .is_some_and(|(first, rest)| process == Some(&first.name) && starts(rest))
}

/// All that Go's compiler needs: the innermost frames, and maybe not even the leaf's line.
fn keep_leaves(profile: &mut Profile, count: usize, drops_line: bool) {
    let tables = &mut profile.tables;
    for sample in &mut profile.samples {
        let mut locations = tables[sample.stack].locations.clone();
        locations.truncate(count);
        if let Some(leaf) = locations.first_mut().filter(|_| drops_line) {
            let mut location = tables[*leaf].clone();
            location.address = 0;
            location.lines.iter_mut().take(1).for_each(|it| it.line = 0);
            *leaf = tables.add_location(location);
        }
        sample.stack = tables.add_stack(locations, Ending::Complete);
    }
}

/// Cuts the stacks down to the `max_nodes` largest nodes of their tree. The rest is `other`.
fn prune(profile: &mut Profile, max_nodes: usize) {
    let (tables, mut nodes, mut totals) = (&mut profile.tables, FxHashMap::default(), vec![0_u64]);
    for sample in &profile.samples {
        let mut node = 0;
        for &location in tables[sample.stack].locations.iter().rev() {
            node = *nodes.entry((node, location)).or_insert(totals.len());
            totals.resize(totals.len().max(node + 1), 0);
            totals[node] = totals[node].saturating_add(sample.value);
        }
    }
    let too_small = flame::too_small(totals.clone(), max_nodes);
    let other = tables.add_function(flame::OTHER, "", 0);
    let other = tables.add_location(Location::named(other, 0, Language::Native));
    for sample in &mut profile.samples {
        let (mut stack, mut node) = (tables[sample.stack].clone(), 0);
        let first_small = stack.locations.iter().rposition(|&location| {
            node = nodes[&(node, location)];
            totals[node] <= too_small
        });
        if let Some(position) = first_small {
            stack.locations.splice(..=position, [other]);
            sample.stack = tables.add_stack(stack.locations, stack.ending);
        }
    }
}

fn as_pprof(call: &Call, request: &StacksQuery) -> Result<Pprof, Failure> {
    let mut profile = merged(call, request)?;
    if request.max_nodes > 0 {
        prune(&mut profile, request.max_nodes as usize);
    }
    profile.keep_labels(&[]);
    pprof::convert(&profile, &type_of(&Metric::of(&profile)))
}

pub(super) fn stacks(call: &Call, request: StacksQuery) -> Result<Stacks, Failure> {
    let (mut answer, nodes) = (Stacks::default(), |or| positive(request.max_nodes, or));
    match request.format {
        0 | choices::FLAMEGRAPH => {
            let profile = merged(call, &request)?;
            answer.flamegraph = Some(flame::convert([&profile], nodes(DEFAULT_NODES)));
        }
        choices::DOT => {
            answer.dot = dot::convert(&merged(call, &request)?, nodes(DEFAULT_DOT_NODES))
        }
        choices::PPROF => {
            let profile = Some(as_pprof(call, &request)?);
            answer.pprof = Some(Wrapped { profile });
        }
        _ => {
            return Err(Failure::invalid(
                "the format is a flame graph, DOT or pprof",
            ));
        }
    }
    Ok(answer)
}

pub(super) fn spans(call: &Call, request: SpansQuery) -> Result<Stacks, Failure> {
    if request.span_selector.is_empty() {
        return Err(Failure::invalid("the span selector names no span"));
    } else if request.format > choices::FLAMEGRAPH {
        return Err(Failure::invalid(
            "the format of a span's profile is a flame graph",
        ));
    }
    let request = StacksQuery {
        kind: request.kind,
        label_selector: request.label_selector,
        span_selector: request.span_selector,
        max_nodes: request.max_nodes,
        format: request.format,
        ..StacksQuery::default()
    };
    stacks(call, request)
}

pub(super) fn profile(call: &Call, request: ProfileQuery) -> Result<Pprof, Failure> {
    let request = StacksQuery {
        kind: request.kind,
        label_selector: request.label_selector,
        max_nodes: request.max_nodes,
        stack_trace_selector: request.stack_trace_selector,
        profile_id_selector: request.profile_id_selector,
        trace_id_selector: request.trace_id_selector,
        ..StacksQuery::default()
    };
    as_pprof(call, &request)
}

pub(super) fn diff(call: &Call, request: DiffQuery) -> Result<Stacks, Failure> {
    let (Some(left), Some(right)) = (request.left, request.right) else {
        return Err(Failure::invalid("a difference has a left and a right side"));
    };
    let side = |it: &StacksQuery| merged(&during(call, [it.start, it.end])?, it);
    let sides = [side(&left)?, side(&right)?];
    let have_samples = sides.iter().all(|it| !it.samples.is_empty());
    if have_samples && sides[0].measure.amount_unit() != sides[1].measure.amount_unit() {
        return Err(Failure::invalid("the two sides are in different units"));
    }
    let nodes = positive(left.max_nodes.max(right.max_nodes), DEFAULT_NODES);
    Ok(Stacks {
        flamegraph: Some(flame::convert(sides.each_ref(), nodes)),
        ..Stacks::default()
    })
}
