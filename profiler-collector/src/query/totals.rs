//! The queries that need no stacks in their answer: labels, totals over time, and the search.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use profiler_model::{Kind, label};

use super::{Call, Failure, metric};
use crate::api;
use crate::store::{Grouping, MILLISECOND, Totals};

const DEFAULT_STEPS: u64 = 120;
const MAX_STEPS: u64 = 100_000;
const DEFAULT_SERIES: usize = 20;
const DEFAULT_VALUES: usize = 1000;

pub(crate) fn measures(call: &Call) -> Result<api::MeasuresAnswer, Failure> {
    let mut metrics = call.store.metrics(&call.query)?;
    metrics.sort_by_key(|it| {
        (
            it.mode.to_string(),
            it.event.clone(),
            it.unit.clone(),
            it.kind,
        )
    });
    let measures = metrics.iter().map(metric::describe);
    Ok(api::MeasuresAnswer {
        measures: measures.collect(),
        notes: call.notes(),
    })
}

pub(crate) fn label_names(call: &Call) -> Result<api::LabelNamesAnswer, Failure> {
    let call = &call.resolved()?;
    let names = Vec::from_iter(call.store.label_names(&call.query)?);
    Ok(api::LabelNamesAnswer {
        names,
        notes: call.notes(),
    })
}

pub(crate) fn label_values(call: &Call) -> Result<api::LabelValuesAnswer, Failure> {
    let call = &call.resolved()?;
    let by = call
        .by()
        .ok_or_else(|| Failure::invalid("`by` must name a label"))?;
    let grouping = Grouping {
        label: Some(&by),
        ..Grouping::default()
    };
    let totals = call.totals(&call.query, grouping)?;
    let ranked = ranked(&totals);
    let named = ranked.iter().filter(|group| !group.value.is_empty());
    let values = named
        .take(call.limit(DEFAULT_VALUES))
        .map(|group| api::LabelValue {
            value: group.value.into(),
            total: group.total,
        });
    Ok(api::LabelValuesAnswer {
        values: values.collect(),
        total: sum(ranked.iter().map(|group| group.total)),
        measure: call.measure(),
        notes: call.notes(),
    })
}

pub(crate) fn series(call: &Call) -> Result<api::SeriesAnswer, Failure> {
    let call = &call.resolved()?;
    let range = call.query.range;
    let (step_ms, steps) = steps(call)?;
    let by = call.by();
    let grouping = Grouping {
        label: by.as_deref(),
        step: Some(step_ms * MILLISECOND),
        function: call.function().ok(),
        is_regex: call.params.regex,
        growth: false,
    };
    let totals = call.totals(&call.query, grouping)?;
    let mut ranked = ranked(&totals);
    // The steps of a level do not add up to anything.
    if call.query.metric.kind != Kind::Sum {
        let whole = Grouping {
            step: None,
            ..grouping
        };
        let whole = call.totals(&call.query, whole)?.groups;
        for group in &mut ranked {
            group.total = whole
                .get(group.value)
                .map_or(0, |it| sum(it.values().copied()));
        }
        ranked.sort_by_key(|group| Reverse(group.total));
    }
    let (shown, rest) = ranked.split_at(call.limit(DEFAULT_SERIES).min(ranked.len()));
    // A number, and mostly a zero in the output.
    call.query
        .hold((shown.len() + 1) * steps * (size_of::<u64>() + 2))?;
    let dense = |groups: &[Group<'_>]| {
        let mut values = vec![0; if groups.is_empty() { 0 } else { steps }];
        for (&step, &amount) in groups.iter().flat_map(|group| group.steps) {
            values[step as usize] = amount.saturating_add(values[step as usize]);
        }
        values
    };
    let series = shown.iter().map(|group| api::TimeSeries {
        value: group.value.into(),
        total: group.total,
        values: dense(std::slice::from_ref(group)),
    });
    Ok(api::SeriesAnswer {
        from_ms: range.start / MILLISECOND,
        to_ms: range.end / MILLISECOND,
        step_ms,
        series: series.collect(),
        other: dense(rest),
        total: sum(ranked.iter().map(|group| group.total)),
        measure: call.measure(),
        notes: call.notes(),
    })
}

pub(crate) fn search(call: &Call) -> Result<api::SearchAnswer, Failure> {
    let call = &call.resolved()?;
    let by = call.by().unwrap_or(label::SERVICE_NAME.into());
    let all = Grouping {
        label: Some(&by),
        ..Grouping::default()
    };
    let holding = Grouping {
        function: Some(call.function()?),
        is_regex: call.params.regex,
        ..all
    };
    let found = call.totals(&call.query, holding)?;
    let all = call.totals(&call.query, all)?;
    let ranked = ranked(&found);
    let matches = ranked.iter().take(call.limit(DEFAULT_VALUES)).map(|group| {
        let steps = all.groups.get(group.value).into_iter().flatten();
        api::Match {
            value: group.value.into(),
            total: group.total,
            // Retention may have run between the two reads.
            of: sum(steps.map(|(_, &amount)| amount)).max(group.total),
        }
    });
    Ok(api::SearchAnswer {
        matches: matches.collect(),
        total: sum(ranked.iter().map(|group| group.total)),
        measure: call.measure(),
        notes: call.notes(),
    })
}

/// The length of the call's steps in milliseconds, and how many its range has.
pub(super) fn steps(call: &Call) -> Result<(u64, usize), Failure> {
    let length_ms = call.query.range.duration() / MILLISECOND;
    let step_ms = step_ms(&call.params.step, length_ms)?;
    let steps = length_ms.div_ceil(step_ms);
    if steps > MAX_STEPS {
        return Err(Failure::Limit(format!(
            "the query has {steps} steps, and the limit is {MAX_STEPS}; lengthen its step"
        )));
    }
    Ok((step_ms, steps as usize))
}

fn step_ms(text: &str, length_ms: u64) -> Result<u64, Failure> {
    if text.is_empty() {
        return Ok(length_ms.div_ceil(DEFAULT_STEPS));
    }
    let nanos = humantime::parse_duration(text).map_or(0, |step| step.as_nanos());
    if nanos == 0 || !nanos.is_multiple_of(MILLISECOND.into()) {
        return Err(Failure::Invalid(format!(
            "{text:?} is not a step: use whole milliseconds with a unit, such as 20ms or 10s"
        )));
    }
    Ok(u64::try_from(nanos).unwrap_or(u64::MAX) / MILLISECOND)
}

struct Group<'a> {
    value: &'a str,
    total: u64,
    steps: &'a BTreeMap<u64, u64>,
}

/// Largest first.
fn ranked(totals: &Totals) -> Vec<Group<'_>> {
    let mut groups = Vec::from_iter(totals.groups.iter().map(|(value, steps)| Group {
        value,
        total: sum(steps.values().copied()),
        steps,
    }));
    groups.sort_by_key(|group| Reverse(group.total));
    groups
}

/// The values of a group of several labels.
pub(super) fn fields<const N: usize>(group: &str) -> [&str; N] {
    let mut values = group.splitn(N, Grouping::SEPARATOR);
    [(); N].map(|()| values.next().unwrap_or_default())
}

pub(super) fn sum(amounts: impl Iterator<Item = u64>) -> u64 {
    amounts.fold(0, u64::saturating_add)
}
