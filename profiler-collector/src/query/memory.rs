//! What a level gained over a range, and the processes that ran out of memory in it.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use profiler_model::analysis::{Growth, Trend};
use profiler_model::{Kind, Signal, label};

use super::functions::rows;
use super::params::condition;
use super::totals::fields;
use super::{Call, Failure, sides};
use crate::api;
use crate::store::{Grouping, MILLISECOND};

const DEFAULT_ROWS: usize = 20;
const DEFAULT_KILLS: usize = 100;
/// The parts of the range in each of which a process's snapshots are averaged.
const WINDOWS: u64 = 12;
/// The first and the last are cut short to this, so that they hold the ends and no long average.
const EDGE: u64 = 15_000 * MILLISECOND;
/// For each sample: its amounts over time in three tables, and its share of the rows.
const SAMPLE_BYTES: usize = 512;

const NO_LEVEL: &str = "This measure is a sum over time, so it has no amount at one time. Ask for a level, such as the mode memory.";
const ONE_SNAPSHOT: &str = "The range has snapshots of one time only, so nothing can have grown.";
const TURNOVER: &str = "Some processes started or ended in the range. Each counts from its first snapshot to its last, \
    so the amounts may be more than was held at any one time.";

pub(crate) fn growth(call: &Call) -> Result<api::GrowthAnswer, Failure> {
    let mut call = match call.params.mode.is_empty() && call.params.event.is_empty() {
        true => call.of(Signal::Memory)?,
        false => call.resolved()?,
    };
    if call.query.metric.kind == Kind::Sum {
        call.query.note(NO_LEVEL);
        return Ok(api::GrowthAnswer {
            notes: call.notes(),
            measure: call.measure(),
            ..Default::default()
        });
    }
    // Any label may be what tells two processes apart.
    call.params.all_labels = true;
    let query = sides::narrowed(&call, &call.query)?;
    let range = query.range;
    let mut bounds = BTreeSet::from_iter(sides::bounds(range, WINDOWS));
    if range.duration() > WINDOWS * 2 * EDGE {
        bounds.extend([range.start + EDGE, range.end - EDGE]);
    }
    let mut profile = sides::in_windows(&call, query, &Vec::from_iter(bounds))?;
    call.query.hold(profile.samples.len() * SAMPLE_BYTES)?;
    profile.show(&call.params.view());
    let growth = Growth::new(&profile, &call.params.ownership());
    if growth.whole.len() == 1 {
        call.query.note(ONE_SNAPSHOT);
    } else if growth.has_turnover {
        call.query.note(TURNOVER);
    }
    let [lines, steady] = [growth.lines, growth.steady].map(|trends| {
        let shown = trends.into_iter().take(call.limit(DEFAULT_ROWS));
        shown.map(trend).collect()
    });
    Ok(api::GrowthAnswer {
        from_ms: range.start / MILLISECOND,
        to_ms: range.end / MILLISECOND,
        base_total: growth.whole.first().copied().unwrap_or(0),
        total: growth.whole.last().copied().unwrap_or(0),
        lines,
        steady,
        notes: call.notes(),
        measure: call.measure(),
    })
}

fn trend(trend: Trend<'_>) -> api::Trend {
    api::Trend {
        service: trend.service.into(),
        place: Some(trend.place.into()),
        callers: rows(trend.callers, usize::MAX),
        base_total: trend.values.first().copied().unwrap_or(0),
        total: trend.values.last().copied().unwrap_or(0),
        values: trend.values,
    }
}

pub(crate) fn oom_kills(call: &Call) -> Result<api::OomKillsAnswer, Failure> {
    const LABELS: [&str; 5] = [
        label::MEMORY_LIMIT,
        label::PROCESS_PID,
        label::HOST,
        label::SERVICE_NAME,
        label::PROCESS_NAME,
    ];
    let mut call = call.clone();
    call.query.selector = call.query.selector.and(label::OOM_KILL, "true");
    let (call, labels) = (call.of(Signal::Memory)?, LABELS.join(","));
    let grouping = Grouping {
        label: Some(&labels),
        step: Some(MILLISECOND),
        ..Grouping::default()
    };
    let mut kills = Vec::new();
    for (group, steps) in &call.totals(&call.query, grouping)?.groups {
        let [limit, pid, host, service, name] = fields(group);
        let conditions = [
            condition(label::SERVICE_NAME, service),
            condition(label::HOST, host),
            condition(label::PROCESS_PID, pid),
            condition(label::OOM_KILL, "true"),
        ];
        call.query.hold(steps.len() * (512 + 4 * group.len()))?;
        kills.extend(steps.iter().map(|(step, &total)| api::OomKill {
            time_ms: call.query.range.start / MILLISECOND + step,
            service: service.into(),
            host: host.into(),
            process_name: name.into(),
            process_pid: pid.into(),
            total,
            limit: limit.parse().unwrap_or(0),
            selector: format!("{{{}}}", conditions.join(",")),
        }));
    }
    kills.sort_by_key(|kill| Reverse(kill.time_ms));
    let limit = call.limit(DEFAULT_KILLS).min(kills.len());
    Ok(api::OomKillsAnswer {
        more: kills.drain(limit..).count() as u32,
        kills,
        notes: call.notes(),
        measure: call.measure(),
    })
}
