//! Reads one side of a comparison, with the instances or the windows between which noise is measured.

use std::collections::BTreeSet;

use profiler_model::analysis::INSTANCE_LABELS;
use profiler_model::{Kind, Price, Profile, Window, label};

use super::{Call, Failure};
use crate::store::{Grouping, MILLISECOND, Query};

const KEPT: &[&str] = &[label::SERVICE_NAME, INSTANCE_LABELS[0], INSTANCE_LABELS[1]];
/// The start and the end of the samples are found to within this part of the range.
const STEPS: u64 = 600;
pub(super) const WINDOWS: u64 = 6;
/// Samples that span less than this may have been given one time, and have no rate.
const MIN_DURATION: u64 = 500 * MILLISECOND;

pub(super) struct Side {
    pub profile: Profile,
    /// In nanoseconds; 0 if unknown.
    pub duration: u64,
}

/// For each value of `label`, the part of the range that has its samples.
pub(super) fn spans(
    call: &Call,
    query: &Query,
    label: Option<&str>,
) -> Result<Vec<(String, Window)>, Failure> {
    let range = query.range;
    let step = (range.duration() / MILLISECOND).div_ceil(STEPS).max(1) * MILLISECOND;
    let grouping = Grouping {
        label,
        step: Some(step),
        ..Grouping::default()
    };
    let groups = query.scoped(|| call.totals(query, grouping))?.groups;
    let spans = groups.into_iter().filter_map(|(value, steps)| {
        let (first, last) = (steps.first_key_value()?.0, steps.last_key_value()?.0);
        let start = range.start + first * step;
        let end = (range.start + last * step)
            .saturating_add(step)
            .min(range.end);
        Some((value, Window { start, end }))
    });
    Ok(spans.collect())
}

/// `query`, narrowed to the part of its range that has samples.
pub(super) fn narrowed(call: &Call, query: &Query) -> Result<Query, Failure> {
    let mut query = query.clone();
    // A second look is as fine for a minute's samples as the first would be in a range of a minute.
    for _ in 0..2 {
        let length = query.range.duration();
        let span = spans(call, &query, None)?.pop();
        query.range = span.map_or(query.range, |it| it.1);
        if query.range.duration() > length / 4 {
            break;
        }
    }
    Ok(query)
}

/// The merged profile. Each sample has the time of the one of `windows` that it is from.
pub(super) fn read(call: &Call, query: &Query, windows: u64) -> Result<Side, Failure> {
    let mut query = Query {
        kept: KEPT,
        ..query.clone()
    };
    // A level has no parts in time.
    if query.metric.kind != Kind::Sum {
        let profile = call.profile(&query, Price::TABLE)?;
        return Ok(Side {
            profile,
            duration: 0,
        });
    }
    query = narrowed(call, &query)?;
    let range = query.range;
    Ok(Side {
        profile: in_windows(call, query, &bounds(range, windows))?,
        duration: Some(range.duration())
            .filter(|&it| it >= MIN_DURATION)
            .unwrap_or(0),
    })
}

/// The ends of so many equal parts of `range`, or of fewer if it has too few milliseconds.
pub(super) fn bounds(range: Window, windows: u64) -> Vec<u64> {
    let millis = range.duration() / MILLISECOND;
    let starts = (0..windows).map(|at| range.start + millis * at / windows * MILLISECOND);
    Vec::from_iter(BTreeSet::from_iter(starts.chain([range.end])))
}

/// The profiles between each two `bounds`, as one. Each sample has the time of its first bound.
pub(super) fn in_windows(
    call: &Call,
    mut query: Query,
    bounds: &[u64],
) -> Result<Profile, Failure> {
    let mut whole: Option<Profile> = None;
    for bounds in bounds.windows(2) {
        query.range = Window {
            start: bounds[0],
            end: bounds[1],
        };
        let mut part = query.scoped(|| call.profile(&query, Price::TABLE))?;
        (part.samples.iter_mut()).for_each(|it| it.timestamp = Some(bounds[0]));
        match &mut whole {
            Some(whole) if !whole.samples.is_empty() => {
                whole.merge(&part).map_err(Failure::unavailable)?;
            }
            _ => whole = Some(part),
        }
        query.in_use = 0;
        query = query.less(whole.as_ref().map_or(0, |it| Price::STORED.of(it)))?;
    }
    let mut profile = whole.unwrap_or_else(|| query.metric.empty_profile());
    query.in_use = 0;
    query.hold(Price::TABLE.of(&profile))?;
    profile.notes = call.notes();
    Ok(profile)
}
