//! What each thread did in each step of time.
//!
//! The samples are read twice: once to rank the threads, and once for the steps of those that are
//! shown. So memory follows threads plus lanes times steps, and not threads times steps.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use profiler_model::{Kind, Mode, label};

use super::call::selecting;
use super::totals::{steps, sum};
use super::{Call, Failure};
use crate::api;
use crate::store::{Grouping, MILLISECOND, Query};

const DEFAULT_LANES: usize = 20;
const MAX_LANES: usize = 500;
const RUNNING: &str = "running";
/// The order in which a lane lists them. A sender's own come after these.
const STATES: [&str; 4] = [RUNNING, "runnable", "io", "sleeping"];
/// The first three tell a thread. It may change the last two as it runs.
const LABELS: [&str; 6] = [
    label::HOST,
    label::PROCESS_PID,
    label::THREAD_ID,
    label::STATE,
    label::PROCESS_NAME,
    label::THREAD_NAME,
];

const NO_IDS: &str = "Samples without a thread id are in no lane. Roll-ups drop the ids of older samples, and some files have none.";
const GAPS: &str = "A gap is not idleness: at 19 Hz a busy thread is sampled every 53 ms on average, and short bursts are missed. Wall time shows waits.";

/// Host, process and thread.
type Thread<'a> = [&'a str; 3];

fn split(value: &str) -> (Thread<'_>, [&str; 3]) {
    let mut parts = value.split(Grouping::SEPARATOR);
    let mut three = || [(); 3].map(|()| parts.next().unwrap_or_default());
    (three(), three())
}

pub(crate) fn threads(call: &Call) -> Result<api::ThreadsAnswer, Failure> {
    let call = &call.resolved()?;
    let query = &call.query;
    if query.metric.kind != Kind::Sum {
        query.note(
            "Snapshots have no threads over time. Ask for CPU time, wall time or another sum.",
        );
        return Ok(api::ThreadsAnswer {
            notes: call.notes(),
            measure: call.measure(),
            ..Default::default()
        });
    }
    let (step_ms, steps) = steps(call)?;
    let labels = LABELS.join(",");
    let mut grouping = Grouping {
        label: Some(&labels),
        ..Grouping::default()
    };
    let whole = call.totals(query, grouping)?;

    // The time on a CPU, and all time. Idle pools must not push out the threads that work.
    let mut weights = BTreeMap::<Thread<'_>, [u64; 2]>::new();
    for (value, amounts) in &whole.groups {
        let ((thread, [state, ..]), amount) = (split(value), sum(amounts.values().copied()));
        if thread[2].is_empty() {
            query.note(NO_IDS);
            continue;
        }
        let [running, all] = weights.entry(thread).or_default();
        *all = all.saturating_add(amount);
        if matches!(state, "" | RUNNING) {
            *running = running.saturating_add(amount);
        }
    }
    let mut shown = Vec::from_iter(weights.keys().copied());
    shown.sort_by_key(|thread| Reverse(weights[thread]));
    shown.truncate(call.limit(DEFAULT_LANES).min(MAX_LANES));

    let mut lanes = BTreeMap::from_iter(shown.iter().map(|&thread| (thread, Lane::default())));
    grouping.step = Some(step_ms * MILLISECOND);
    let fine = match shown.is_empty() {
        true => Default::default(),
        false => call.totals(&narrowed(call, &shown)?, grouping)?,
    };
    for (value, amounts) in &fine.groups {
        let (thread, [state, process_name, thread_name]) = split(value);
        let Some(lane) = lanes.get_mut(&thread) else {
            continue;
        };
        let state = if state.is_empty() { RUNNING } else { state };
        if !lane.states.contains_key(state) {
            // A number, and mostly a zero in the output.
            query.hold(steps * (size_of::<u64>() + 2))?;
        }
        let values = lane.states.entry(state).or_insert_with(|| vec![0; steps]);
        for (&step, &amount) in amounts {
            values[step as usize] = amount.saturating_add(values[step as usize]);
        }
        let last = amounts.keys().next_back().copied().unwrap_or_default();
        let names = (last, sum(amounts.values().copied()));
        lane.names = lane.names.max((names, [process_name, thread_name]));
    }
    if query.metric.mode == Mode::Cpu && !shown.is_empty() {
        query.note(GAPS);
    }
    let lanes = shown.iter().filter_map(|it| Some(lanes.remove(it)?.of(it)));
    Ok(api::ThreadsAnswer {
        from_ms: query.range.start / MILLISECOND,
        to_ms: query.range.end / MILLISECOND,
        step_ms,
        lanes: lanes.collect(),
        more: (weights.len() - shown.len()) as u32,
        measure: call.measure(),
        notes: call.notes(),
    })
}

/// The call's query, for the ids of these threads alone. Another host may have the same ids.
fn narrowed(call: &Call, threads: &[Thread<'_>]) -> Result<Query, Failure> {
    let ids = Vec::from_iter(threads.iter().map(|[.., id]| *id));
    if ids.iter().any(|id| id.parse::<u32>().is_err()) {
        return Ok(call.query.clone());
    }
    let given = call.params.selector.trim();
    let conditions = given.strip_prefix('{').and_then(|it| it.strip_suffix('}'));
    let ids = ids.join("|").replace('+', "[+]");
    let conditions = conditions.unwrap_or(given);
    let text = format!("{}=~\"{ids}\",{conditions}", label::THREAD_ID);
    // The caller's selector may be at its limits already.
    selecting(&call.query, &text).or_else(|_| Ok(call.query.clone()))
}

#[derive(Default)]
struct Lane<'a> {
    /// The latest names of the process and the thread, after their last step and their amount.
    names: ((u64, u64), [&'a str; 2]),
    states: BTreeMap<&'a str, Vec<u64>>,
}

impl Lane<'_> {
    fn of(self, &[host, pid, id]: &Thread<'_>) -> api::Lane {
        let states = self.states.into_iter();
        let mut states = Vec::from_iter(states.map(|(state, values)| api::TimeSeries {
            value: state.into(),
            total: sum(values.iter().copied()),
            values,
        }));
        let rank = |state: &str| STATES.iter().take_while(|&&it| it != state).count();
        states.sort_by_key(|it| rank(&it.value));
        let [process_name, thread_name] = self.names.1.map(String::from);
        api::Lane {
            host: host.into(),
            process_name,
            process_pid: pid.into(),
            thread_name,
            thread_id: id.into(),
            states,
        }
    }
}
