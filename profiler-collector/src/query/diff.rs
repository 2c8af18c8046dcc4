//! What changed between two profiles: the causes, and each function's share.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use indexmap::IndexSet;
use profiler_model::analysis::{
    self, Criteria, Extent, Functions, Identity, Ownership, Per, Row, align, level,
};
use profiler_model::{Kind, Profile};

use super::functions::DEFAULT_ROWS;
use super::sides::{self, Side, WINDOWS};
use super::{Call, Failure, metric};
use crate::store::MILLISECOND;
use crate::{api, text};

/// The new side's row.
impl<'a> From<&'a api::DiffRow> for Row<'a> {
    fn from(row: &'a api::DiffRow) -> Self {
        Self {
            function: Identity {
                name: row.name.as_str().into(),
                frame_type: &row.kind,
                origin: &row.origin,
                start_line: row.start_line,
            },
            file: &row.file,
            line: row.line,
            is_mine: false,
            own: row.self_,
            total: row.total,
        }
    }
}

pub(crate) fn diff(call: &Call) -> Result<api::DiffAnswer, Failure> {
    let call = &call.resolved()?;
    let base = sides::read(call, &call.base()?, WINDOWS)?;
    let new = sides::read(call, &call.query, WINDOWS)?;
    call.query.check(0)?;
    let mut answer = answer([base, new], &call.params, false);
    answer.rows.truncate(call.limit(DEFAULT_ROWS));
    Ok(answer)
}

/// The answer of `/diff` for two profiles, with all of its rows.
pub fn diff_of(base: Profile, new: Profile, params: &api::Query) -> api::DiffAnswer {
    let sides = [base, new].map(|profile| Side {
        duration: profile.window.duration(),
        profile,
    });
    // A recording of a server under a load test holds some idle time before and after.
    answer(sides, params, params.per.is_empty())
}

fn answer(mut sides: [Side; 2], params: &api::Query, may_be_runs: bool) -> api::DiffAnswer {
    let criteria = params.criteria(Criteria {
        may_be_runs,
        ..Criteria::new(basis(&sides))
    });
    let comparison = Some(comparison(&mut sides, params, criteria));
    let [base, new] = sides.each_ref().map(|side| &side.profile);
    let mut answer = shares(base, new, &params.ownership(), params.lines);
    if params.sort == "total" {
        (answer.rows).sort_by(|a, b| b.total_change.abs().total_cmp(&a.total_change.abs()));
    }
    api::DiffAnswer {
        comparison,
        ..answer
    }
}

fn is_alike([base, new]: &[Side; 2]) -> bool {
    base.profile.measure.amount_unit() == new.profile.measure.amount_unit()
}

/// What the sides most likely have in common.
fn basis(sides: &[Side; 2]) -> Per {
    let all = |test: fn(&Side) -> bool| sides.iter().all(test);
    if all(|it| it.profile.is_whole_run() || it.duration == 0 || it.profile.kind() != Kind::Sum) {
        Per::Run
    } else if all(|it| it.duration > 0) {
        Per::Second
    } else {
        Per::Share
    }
}

/// Leaves the sides as they were compared: aligned, and as the view shows them.
pub(super) fn comparison(
    sides: &mut [Side; 2],
    params: &api::Query,
    mut criteria: Criteria,
) -> api::Comparison {
    let is_timed = sides.iter().all(|it| it.duration > 0);
    if !is_alike(sides) || criteria.per == Per::Second && !is_timed {
        criteria.per = Per::Share;
    }
    let [base, new] = sides;
    base.profile.show(&params.view());
    new.profile.show(&params.view());
    level([&mut base.profile, &mut new.profile]);
    align(&mut base.profile, &new.profile);
    let [base, new] = [base, new].map(|side| analysis::Side {
        profile: &side.profile,
        duration: side.duration,
    });
    let found = analysis::compare(base, new, &criteria);

    let durations = [base.duration, new.duration];
    let is_time = new.profile.measure.amount_unit() == profiler_model::Measure::NANOSECONDS;
    let rate = |side: usize, amount: u64| match durations[side] {
        0 => 0.0,
        nanos => amount as f64 / nanos as f64 * if is_time { 1.0 } else { 1e9 },
    };
    let share = |side: usize, amount: f64| amount / found.sides[side].total.max(1) as f64;
    let side = |side: usize| {
        let Extent {
            total,
            samples,
            instances,
        } = found.sides[side];
        Some(api::Side {
            total,
            samples,
            duration_ms: durations[side] / MILLISECOND,
            rate: rate(side, total),
            instances: instances as u32,
        })
    };
    let causes = found.causes.iter().map(|cause| api::Cause {
        function: Some(cause.function.clone().into()),
        base_total: cause.base_total,
        base_share: share(0, cause.base_total as f64),
        share: share(1, cause.function.total as f64),
        base_rate: rate(0, cause.base_total),
        rate: rate(1, cause.function.total),
        excess: share(usize::from(cause.excess > 0.0), cause.excess),
        verdict: cause.verdict.to_string(),
        caller: cause.caller.clone().map(Into::into),
        callee: cause.callee.clone().map(Into::into),
        service: cause.service.into(),
    });
    let mut answer = api::Comparison {
        verdict: found.verdict.to_string(),
        summary: String::new(),
        base: side(0),
        new: side(1),
        causes: causes.collect(),
        per: criteria.per.name().into(),
    };
    let measure = metric::of_profile(new.profile).unwrap_or_default();
    let is_even = found.causes.first().is_some_and(|it| it.is_even);
    answer.summary = text::summary(&answer, &measure, is_even);
    answer
}

/// How the share of each function, or each line, differs from its share of `base`. The largest
/// change comes first.
pub fn difference(base: &Profile, new: &Profile, lines: bool) -> api::DiffAnswer {
    let [mut base, mut new] = [base.clone(), new.clone()];
    level([&mut base, &mut new]);
    shares(&base, &new, &Ownership::default(), lines)
}

fn shares(base: &Profile, new: &Profile, ownership: &Ownership, lines: bool) -> api::DiffAnswer {
    let sides = [base, new].map(|profile| Functions::new(profile, ownership, lines));
    let [base_total, total] = sides.each_ref().map(Functions::total);
    let mut pairs = BTreeMap::<_, [(u64, u64); 2]>::new();
    for (side, functions) in sides.iter().enumerate() {
        for Row {
            function,
            file,
            line,
            own,
            total,
            ..
        } in functions.rows()
        {
            pairs.entry((function, file, line)).or_default()[side] = (own, total);
        }
    }
    let change = |before: u64, after: u64| {
        after as f64 / total.max(1) as f64 - before as f64 / base_total.max(1) as f64
    };
    let rows = pairs.into_iter();
    let mut rows =
        Vec::from_iter(
            rows.map(|((function, file, line), [before, after])| api::DiffRow {
                name: function.name.into(),
                kind: function.frame_type.into(),
                origin: function.origin.into(),
                start_line: function.start_line,
                file: file.into(),
                line,
                base_self: before.0,
                base_total: before.1,
                self_: after.0,
                total: after.1,
                self_change: change(before.0, after.0),
                total_change: change(before.1, after.1),
            }),
        );
    rows.sort_by(|a, b| {
        let own = b.self_change.abs().total_cmp(&a.self_change.abs());
        own.then(b.total_change.abs().total_cmp(&a.total_change.abs()))
    });
    // A heap in which everything has doubled has the same shares as before.
    if [base, new].iter().all(|it| it.kind() == Kind::Level) {
        rows.sort_by_key(|it| Reverse(it.self_.abs_diff(it.base_self)));
    }
    let notes = IndexSet::<_>::from_iter(base.notes.iter().chain(&new.notes).cloned());
    let shown = if total > 0 { new } else { base };
    api::DiffAnswer {
        unit: shown.measure.amount_unit().into(),
        measure: metric::of_profile(shown),
        base_measure: metric::of_profile(if base_total > 0 { base } else { shown }),
        base_total,
        total,
        rows,
        notes: Vec::from_iter(notes),
        comparison: None,
    }
}
