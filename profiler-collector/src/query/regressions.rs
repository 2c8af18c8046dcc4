//! What got slower in each service: between its last two versions or, with one, since a change point.

use std::cmp::Reverse;
use std::time::Instant;

use profiler_model::analysis::{Criteria, Per, Verdict, change_point};
use profiler_model::{Kind, Profile, Window, label};

use super::params::condition;
use super::sides::{self, Side, WINDOWS};
use super::totals::sum;
use super::{Call, Failure, diff};
use crate::api;
use crate::store::{Grouping, MILLISECOND, Query};

const MINUTE: u64 = 60_000 * MILLISECOND;
const DEFAULT_RANGE: u64 = 24 * 60 * MINUTE;
const DEFAULT_SERVICES: usize = 50;
/// The most stages of one service, and the most containers in each.
const MAX_PARTS: usize = 8;
/// The windows among which a change point is looked for.
const CHANGE_WINDOWS: u64 = 16;
/// A tenth of a version's time, and at most this, is left out: it holds imports and compiling.
const WARM_UP: u64 = 2 * MINUTE;

/// Some samples, and the selector that says which.
#[derive(Clone)]
struct Selection {
    query: Query,
    conditions: Vec<String>,
}

impl Selection {
    fn with(&self, name: &str, value: &str) -> Self {
        let mut narrower = self.clone();
        narrower.query.selector = narrower.query.selector.and(name, value);
        narrower.conditions.push(condition(name, value));
        narrower
    }

    fn selector(&self) -> String {
        format!("{{{}}}", self.conditions.join(","))
    }

    /// Those of a service that are compared by themselves, each with its stage and its container.
    fn parts(&self, call: &Call) -> Result<Vec<(Self, String, String)>, Failure> {
        let mut parts = Vec::new();
        for stage in self.values(call, label::STAGE)?.into_iter().take(MAX_PARTS) {
            let staged = self.with(label::STAGE, &stage);
            let mut containers = staged.values(call, label::K8S_CONTAINER)?;
            containers.retain(|name| !name.is_empty());
            // A sidecar's image tag is no version of the program beside it.
            if containers.len() < 2 {
                parts.push((staged, stage, String::new()));
                continue;
            }
            for name in containers.into_iter().take(MAX_PARTS) {
                parts.push((
                    staged.with(label::K8S_CONTAINER, &name),
                    stage.clone(),
                    name,
                ));
            }
        }
        Ok(parts)
    }

    /// The values of a label, largest first.
    fn values(&self, call: &Call, name: &str) -> Result<Vec<String>, Failure> {
        let grouping = Grouping {
            label: Some(name),
            ..Grouping::default()
        };
        let mut groups = Vec::from_iter(call.totals(&self.query, grouping)?.groups);
        groups.sort_by_cached_key(|group| Reverse(sum(group.1.values().copied())));
        Ok(groups.into_iter().map(|group| group.0).collect())
    }
}

pub(crate) fn regressions(call: &Call) -> Result<api::RegressionsAnswer, Failure> {
    let call = &call.over(DEFAULT_RANGE).resolved()?;
    if call.query.metric.kind != Kind::Sum {
        call.query.note(
            "Regressions are looked for in sums, such as CPU time. Compare two levels with diff.",
        );
        return Ok(api::RegressionsAnswer {
            services: Vec::new(),
            notes: call.notes(),
            measure: call.measure(),
        });
    }
    let own = call.params.selector.trim();
    let own = own
        .strip_prefix('{')
        .and_then(|it| it.strip_suffix('}'))
        .unwrap_or(own);
    let own = Some(own.trim().trim_end_matches(',')).filter(|it| !it.is_empty());
    let all = Selection {
        query: call.query.clone(),
        conditions: Vec::from_iter(own.map(String::from)),
    };
    let names = all.values(call, label::SERVICE_NAME)?;
    // What has been found by then is worth more than a refusal.
    let stop = call.query.deadline - call.query.deadline.duration_since(Instant::now()) / 3;
    let (mut services, mut seen) = (Vec::new(), 0);
    for name in names.iter().take(call.limit(DEFAULT_SERVICES)) {
        if Instant::now() > stop {
            break;
        }
        let service = all.with(label::SERVICE_NAME, name);
        for (selection, stage, container) in service.parts(call)? {
            match call.query.scoped(|| examine(call, &selection)) {
                Ok(found) => services.push(api::Regression {
                    service: name.clone(),
                    stage,
                    container,
                    ..found
                }),
                Err(Failure::Limit(reason)) => {
                    call.query.relay(&format!("{name} is left out: {reason}."))
                }
                Err(other) => return Err(other),
            }
        }
        seen += 1;
    }
    if seen < names.len() {
        call.query.note(&format!(
            "Only the {seen} largest of {} services were looked at. Select others, or raise the limit.",
            names.len()
        ));
    }
    let real = Verdict::Real.to_string();
    let is_real = |it: &api::Regression| it.comparison.iter().any(|it| it.verdict == real);
    services.sort_by(|a, b| {
        is_real(b)
            .cmp(&is_real(a))
            .then(b.excess_rate.total_cmp(&a.excess_rate))
    });
    Ok(api::RegressionsAnswer {
        services,
        notes: call.notes(),
        measure: call.measure(),
    })
}

fn examine(call: &Call, selection: &Selection) -> Result<api::Regression, Failure> {
    let query = sides::narrowed(call, &selection.query)?;
    let mut versions = sides::spans(call, &query, Some(label::SERVICE_VERSION))?;
    // A process that ended before it was read has no version.
    if versions.iter().filter(|it| !it.0.is_empty()).count() > 1 {
        versions.retain(|it| !it.0.is_empty());
    }
    // The newest is the one that still runs, also after a rollback.
    let last = versions.iter().map(|it| it.1.end).max().unwrap_or(0);
    let slack = query.range.duration() / 50;
    versions.sort_by_key(|it| (it.1.end.saturating_add(slack).min(last), it.1.start));
    let mut criteria = Criteria {
        min_change: 0.0005,
        false_alarms: 0.02,
        sustained: true,
        ..Criteria::new(Per::Second)
    };
    let mut answer = api::Regression::default();
    let (mut sides, ranges) = if let [.., base, new] = &versions[..] {
        let mut read = |(version, span): &(String, Window)| {
            let mut side = selection.with(label::SERVICE_VERSION, version);
            let warm_up = (span.duration() / 10).min(WARM_UP) / MILLISECOND * MILLISECOND;
            side.query.range = Window {
                start: span.start + warm_up,
                end: span.end,
            };
            answer.base_selector = std::mem::replace(&mut answer.selector, side.selector());
            let mut found = sides::read(call, &side.query, WINDOWS)?;
            // A span is made of whole steps, so all of a short version may lie in its first tenth.
            if found.profile.total() == 0 {
                side.query.range = *span;
                found = sides::read(call, &side.query, WINDOWS)?;
            }
            Ok::<_, Failure>((found, side.query.range))
        };
        let (before, after) = (read(base)?, read(new)?);
        (answer.base_version, answer.version) = (base.0.clone(), new.0.clone());
        ([before.0, after.0], [before.1, after.1])
    } else {
        // The best of many cuts was chosen. And with no deploy, what grows alike is the load.
        criteria.false_alarms /= CHANGE_WINDOWS as f64;
        criteria.even_growth = false;
        (answer.base_selector, answer.selector) = (selection.selector(), selection.selector());
        cut(sides::read(call, &query, CHANGE_WINDOWS)?.profile, &query)?
    };
    call.query.check(0)?;
    let comparison = diff::comparison(&mut sides, &call.params, call.params.criteria(criteria));
    let real = Verdict::Real.to_string();
    let grown = comparison
        .causes
        .iter()
        .filter(|it| it.verdict == real && it.excess > 0.0);
    let rates = [&comparison.base, &comparison.new].map(|it| it.as_ref().map_or(0.0, |it| it.rate));
    answer.excess_rate = match grown.map(|it| it.excess * rates[1]).reduce(|a, b| a + b) {
        None if comparison.verdict == real => (rates[1] - rates[0]).max(0.0),
        sum => sum.unwrap_or(0.0),
    };
    [
        answer.base_from_ms,
        answer.base_to_ms,
        answer.from_ms,
        answer.to_ms,
    ] = [
        ranges[0].start,
        ranges[0].end,
        ranges[1].start,
        ranges[1].end,
    ]
    .map(|it| it / MILLISECOND);
    answer.comparison = Some(comparison);
    Ok(answer)
}

/// The samples before and after the window of the likeliest change, or else the two halves.
fn cut(profile: Profile, query: &Query) -> Result<([Side; 2], [Window; 2]), Failure> {
    let Window { start, end } = query.range;
    let times = profile.samples.iter().filter_map(|it| it.timestamp);
    let middle = start + (end - start) / 2 / MILLISECOND * MILLISECOND;
    let (from, to) = match change_point(&profile) {
        Some(gap) => (gap, times.filter(|&it| it > gap).min().unwrap_or(end)),
        None => (middle, middle),
    };
    query.hold(profiler_model::Price::STORED.of(&profile))?;
    let ranges = [Window { start, end: from }, Window { start: to, end }];
    let sides = [(profile.clone(), ranges[0]), (profile, ranges[1])].map(|(mut profile, range)| {
        profile.filter_time(range);
        Side {
            profile,
            duration: range.duration(),
        }
    });
    Ok((sides, ranges))
}
