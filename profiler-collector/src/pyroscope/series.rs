//! Amounts over time: as lines, and as a heatmap of single profiles or spans.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use profiler_model::{Kind, Window};

use super::exemplars;
use super::messages::{
    AllSeries, Exemplar, Heatmap, HeatmapQuery, Heatmaps, Label, Point, Series, SeriesQuery, Slot,
    choices,
};
use super::select::{By, positive, present, select_type};
use crate::query::{Call, Failure};
use crate::store::MILLISECOND;

const MAX_STEPS: u64 = 100_000;
const DEFAULT_STEPS: u64 = 120;
const DEFAULT_SERIES: usize = 1000;
const BUCKETS: usize = 20;
const SLOT_BYTES: usize = 1024;

#[derive(Clone, Copy)]
pub(super) struct Steps {
    range: Window,
    pub length: u64,
}

impl Steps {
    pub fn new(range: Window, seconds: f64) -> Result<Self, Failure> {
        let all = range.duration() / MILLISECOND;
        let length = match (seconds * 1e3).round() as u64 {
            0 => all.div_ceil(DEFAULT_STEPS),
            step => step.min(all),
        };
        if all.div_ceil(length) > MAX_STEPS {
            return Err(Failure::Limit(format!(
                "the query has over {MAX_STEPS} steps"
            )));
        }
        let length = length * MILLISECOND;
        Ok(Self { range, length })
    }

    pub fn window(self, step: u64) -> Window {
        let start = self.range.start + step * self.length;
        let end = start.saturating_add(self.length).min(self.range.end);
        Window { start, end }
    }

    /// Where a step's point stands, in Unix milliseconds.
    pub fn end(self, step: u64) -> i64 {
        (self.window(step).end / MILLISECOND) as i64
    }
}

fn key(labels: &[Label]) -> Vec<(String, String)> {
    labels
        .iter()
        .map(|it| (it.name.clone(), it.value.clone()))
        .collect()
}

/// `Some(true)` for those of spans.
fn exemplar_kind(choice: i32) -> Result<Option<bool>, Failure> {
    match choice {
        0 | 1 => Ok(None),
        choices::PROFILE_EXEMPLARS => Ok(Some(false)),
        choices::SPAN_EXEMPLARS => Ok(Some(true)),
        _ => Err(Failure::invalid("that exemplar type is not known")),
    }
}

fn keep_larger(best: &mut Exemplar, other: Exemplar) {
    if other.value > best.value {
        *best = other;
    }
}

pub(super) fn series(call: &Call, request: SeriesQuery) -> Result<AllSeries, Failure> {
    let steps = Steps::new(call.query.range, request.step)?;
    let by = By::new(request.group_by.iter().map(String::as_str))?;
    let exemplars = exemplar_kind(request.exemplar_type)?;
    let stacks = request.stack_trace_selector.unwrap_or_default();
    if !stacks.call_site.is_empty() || stacks.go_pgo.is_some() {
        return Err(Failure::invalid("a series takes no stack trace selector"));
    }
    let Some(query) = select_type(call, &request.kind, &request.label_selector)? else {
        return Ok(AllSeries::default());
    };
    match (request.aggregation, query.metric.kind) {
        (0, _) | (choices::AVERAGE, Kind::Level) => {}
        _ => {
            return Err(Failure::invalid(
                "only a level, such as the heap in use, has an average",
            ));
        }
    }
    let mut groups = Vec::from_iter(call.totals(&query, by.grouping(Some(steps.length)))?.groups);
    groups.sort_by_cached_key(|it| Reverse(it.1.values().map(|&it| u128::from(it)).sum::<u128>()));
    groups.truncate(positive(request.limit, DEFAULT_SERIES));
    let mut largest = HashMap::<_, Exemplar>::new();
    if let Some(of_spans) = exemplars {
        exemplars::each(
            call,
            &query,
            (&request.group_by, steps),
            of_spans,
            |series, step, it| {
                keep_larger(largest.entry((key(series), step)).or_default(), it);
            },
        )?;
    }
    let mut series = Vec::new();
    for (group, amounts) in groups {
        query.hold(by.bytes(&group) + amounts.len() * size_of::<Point>())?;
        let labels = present(&by.labels(&group, &query.metric));
        let points = amounts.into_iter().map(|(step, amount)| Point {
            value: amount as f64,
            timestamp: steps.end(step),
            exemplars: Vec::from_iter(
                exemplars.and_then(|_| largest.remove(&(key(&labels), step))),
            ),
        });
        let points = points.collect();
        series.push(Series { labels, points });
    }
    Ok(AllSeries { series })
}

/// The buckets are even, from the least value to the largest.
pub(super) fn heatmap(call: &Call, request: HeatmapQuery) -> Result<Heatmaps, Failure> {
    let steps = Steps::new(call.query.range, request.step)?;
    let of_spans = request.query_type == choices::SPAN_HEATMAP;
    let exemplars = exemplar_kind(request.exemplar_type)?;
    if !(0..=choices::SPAN_HEATMAP).contains(&request.query_type) || exemplars == Some(!of_spans) {
        return Err(Failure::invalid(
            "a heatmap and its exemplars are both of profiles, or both of spans",
        ));
    }
    let Some(query) = select_type(call, &request.kind, &request.label_selector)? else {
        return Ok(Heatmaps::default());
    };
    let (mut all, mut least, mut most) = (BTreeMap::new(), i64::MAX, 0);
    exemplars::each(
        call,
        &query,
        (&request.group_by, steps),
        of_spans,
        |series, step, it| {
            (least, most) = (it.value.min(least), it.value.max(most));
            let entry = all.entry(key(series));
            let (total, _, slots) =
                entry.or_insert_with(|| (0_i64, series.to_vec(), BTreeMap::<_, Vec<_>>::new()));
            *total = total.saturating_add(it.value);
            slots.entry(step).or_default().push(it);
        },
    )?;
    let mut all = Vec::from_iter(all.into_values());
    all.sort_by_key(|it| Reverse(it.0));
    all.truncate(positive(request.limit, DEFAULT_SERIES));
    query.hold(all.iter().map(|it| it.2.len() * SLOT_BYTES).sum())?;
    let height = (most - least).max(1) as f64 / BUCKETS as f64;
    let slot = |(step, members): (u64, Vec<Exemplar>)| {
        let (mut counts, mut largest) = (vec![0; BUCKETS], BTreeMap::new());
        for member in members {
            let bucket = (((member.value - least) as f64 / height) as usize).min(BUCKETS - 1);
            counts[bucket] += 1;
            keep_larger(largest.entry(bucket).or_default(), member);
        }
        Slot {
            timestamp: steps.end(step),
            y_min: (0..BUCKETS)
                .map(|it| least as f64 + it as f64 * height)
                .collect(),
            counts,
            exemplars: largest
                .into_values()
                .filter(|_| exemplars.is_some())
                .collect(),
        }
    };
    let series = all.into_iter().map(|(_, labels, slots)| Heatmap {
        labels,
        slots: slots.into_iter().map(slot).collect(),
    });
    Ok(Heatmaps {
        series: series.collect(),
    })
}
