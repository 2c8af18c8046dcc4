//! What a merged profile says about functions: the top ones, and who calls whom.

use std::cmp::Reverse;

use profiler_model::analysis::{Functions, Identity, Row, Wait, Waits};
use profiler_model::{Mode, Price, Profile};

use super::totals::sum;
use super::{Call, Failure, metric};
use crate::api;
use crate::store::Query;

pub(super) const DEFAULT_ROWS: usize = 100;

impl From<Row<'_>> for api::Row {
    fn from(row: Row<'_>) -> Self {
        Self {
            name: row.function.name.into(),
            kind: row.function.frame_type.into(),
            origin: row.function.origin.into(),
            start_line: row.function.start_line,
            file: row.file.into(),
            line: row.line,
            mine: row.is_mine,
            self_: row.own,
            total: row.total,
        }
    }
}

impl<'a> From<&'a api::Row> for Row<'a> {
    fn from(row: &'a api::Row) -> Self {
        Self {
            function: Identity {
                name: row.name.as_str().into(),
                frame_type: &row.kind,
                origin: &row.origin,
                start_line: row.start_line,
            },
            file: &row.file,
            line: row.line,
            is_mine: row.mine,
            own: row.self_,
            total: row.total,
        }
    }
}

pub(crate) fn rows(rows: Vec<Row<'_>>, limit: usize) -> Vec<api::Row> {
    rows.into_iter().take(limit).map(Into::into).collect()
}

pub(crate) fn top(call: &Call) -> Result<api::TopAnswer, Failure> {
    let call = &call.resolved()?;
    let query = Query {
        kept: match call.query.metric.mode {
            Mode::Cpu => &[],
            Mode::Wall => Waits::LABELS,
        },
        ..call.query.clone()
    };
    let profile = call.overview(&query, Price::TABLE)?;
    Ok(api::TopAnswer {
        measure: call.measure(),
        ..top_of(profile, &call.params)
    })
}

/// The answer of `/top` for one profile, whose runtime frames are as they are to be shown.
pub fn top_of(mut profile: Profile, params: &api::Query) -> api::TopAnswer {
    let limit = match params.limit {
        0 => DEFAULT_ROWS,
        limit => limit as usize,
    };
    let (view, quality) = (params.view(), profile.quality());
    let ranked = |profile: &Profile| {
        let mut all = Functions::new(profile, &view.ownership, params.lines).rows();
        if params.sort == "total" {
            all.sort_by_key(|row| Reverse(row.total));
        }
        rows(all, limit)
    };
    let mut answer = api::TopAnswer {
        unit: profile.measure.amount_unit().into(),
        measure: metric::of_profile(&profile),
        // Shares stay those of the whole profile, whatever is in focus.
        total: sum((profile.samples.iter()).map(|it| profile.measure.amount(it.value))),
        quality: Some(api::Quality {
            samples: quality.samples,
            complete: quality.complete,
            frames: quality.frames,
            named_frames: quality.named_frames,
            lost: quality.lost,
            lost_reasons: quality.lost_reasons,
            incomplete_reasons: quality.incomplete_reasons,
        }),
        notes: profile.notes.clone(),
        ..Default::default()
    };
    if let Some(name) = &view.focus {
        let functions = Functions::new(&profile, &view.ownership, false);
        let like = functions.like(name);
        if !like.iter().any(|row| row.function.name == *name) {
            answer
                .notes
                .push(crate::text::not_found(name, &rows(like, limit)));
        }
    } else if profile.measure.mode == Mode::Wall {
        // It takes the frames that a view hides to tell what a thread waits for.
        let waits = Waits::new(&profile, &view.ownership);
        answer.idle_total = sum(waits.idle.iter().map(|it| it.place.total));
        [answer.waits, answer.idle] =
            [waits.busy, waits.idle].map(|it| it.into_iter().take(limit).map(wait).collect());
    }
    profile.show(&view);
    answer.rows = ranked(&profile);
    if profile.has_scripts() {
        profile.show_scripts(params.lines);
        answer.script_rows = ranked(&profile);
    }
    answer
}

fn wait(wait: Wait<'_>) -> api::Wait {
    api::Wait {
        place: Some(wait.place.into()),
        state: wait.state.into(),
        call: wait.call,
        kind: wait.kind.into(),
        target: wait.target.into(),
        reason: wait.reason.into(),
        cause_total: wait.cause_total,
        holders: Vec::from_iter(wait.holders.into_iter().map(|(stack, total)| api::Holder {
            stack: stack.into(),
            total,
        })),
    }
}

pub(crate) fn calls(call: &Call) -> Result<api::CallsAnswer, Failure> {
    let call = &call.resolved()?;
    let name = call.function()?;
    // A merged frame could hide the very function, so this answer is whole or refused, as is a difference.
    let mut profile = call.profile(&call.query, Price::TABLE)?;
    profile.show(&call.params.view());
    let functions = Functions::new(&profile, &call.params.ownership(), true);
    call.query.check(0)?;
    let (calls, limit) = (
        functions.calls(call.params.wanted()),
        call.limit(DEFAULT_ROWS),
    );
    Ok(api::CallsAnswer {
        unit: profile.measure.amount_unit().into(),
        measure: call.measure(),
        self_: calls.own,
        total: calls.total,
        samples: calls.samples,
        suggestions: match calls.functions.is_empty() {
            true => rows(functions.like(name), limit),
            false => Vec::new(),
        },
        functions: rows(calls.functions, limit),
        callers: rows(calls.callers, limit),
        callees: rows(calls.callees, limit),
        lines: rows(calls.lines, limit),
        notes: profile.notes.clone(),
    })
}
