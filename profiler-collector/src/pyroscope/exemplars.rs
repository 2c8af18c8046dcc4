//! The single profiles and spans behind a series.
//!
//! A store keeps samples, and not the files that they came in. So a profile is what one process did
//! in one step, and its id says which: the step's start and length, and a hash of the process.

use std::collections::BTreeSet;

use hex::FromHex;
use profiler_model::{Window, label};
use xxhash_rust::xxh3::xxh3_64;

use super::messages::{Exemplar, Label};
use super::select::{By, present};
use super::series::Steps;
use crate::query::{Call, Failure};
use crate::store::{MILLISECOND, Query};

const PROCESS: &[&str] = &[
    label::SERVICE_NAME,
    label::HOST,
    label::K8S_POD,
    label::PROCESS_PID,
    label::SESSION_ID,
];
const SPAN: &[&str] = &[label::SPAN_ID, label::TRACE_ID];
const MAX_PROFILE_IDS: usize = 16;
/// Of an id: the start in milliseconds, the length in milliseconds, and the hash.
const BITS: [u32; 3] = [46, 36, 46];
const EXEMPLAR_BYTES: usize = 256;

fn hash(process: &[Label]) -> u64 {
    let values = Vec::from_iter(process.iter().map(|it| &*it.value));
    xxh3_64(values.join("\0").as_bytes()) >> (64 - BITS[2])
}

/// It has the form of a UUID.
fn profile_id(window: Window, process: &[Label]) -> String {
    let parts = [
        window.start / MILLISECOND,
        window.duration() / MILLISECOND,
        hash(process),
    ];
    let fields = parts.into_iter().zip(BITS);
    let id = fields.fold(0, |id, (part, bits)| {
        id << bits | u128::from(part).min((1 << bits) - 1)
    });
    let mut text = format!("{id:032x}");
    for at in [20, 16, 12, 8] {
        text.insert(at, '-');
    }
    text
}

/// Calls `visit` with the labels of each one's series, its step and itself.
pub(super) fn each(
    call: &Call,
    query: &Query,
    (group_by, steps): (&[String], Steps),
    of_spans: bool,
    mut visit: impl FnMut(&[Label], u64, Exemplar),
) -> Result<(), Failure> {
    let own = if of_spans { SPAN } else { PROCESS };
    let by = By::new(
        group_by
            .iter()
            .map(String::as_str)
            .chain(own.iter().copied()),
    )?;
    for (group, amounts) in call.totals(query, by.grouping(Some(steps.length)))?.groups {
        query.hold(amounts.len() * (EXEMPLAR_BYTES + by.bytes(&group)))?;
        let labels = by.labels(&group, &query.metric);
        let (series, own) = labels.split_at(group_by.len());
        let (series, mut exemplar) = (present(series), Exemplar::default());
        match own {
            [span, _] if span.value.is_empty() => continue,
            [span, trace] => {
                (exemplar.span_id, exemplar.trace_id) = (span.value.clone(), trace.value.clone())
            }
            _ => exemplar.labels = present(own),
        }
        (exemplar.labels).retain(|label| series.iter().all(|it| it.name != label.name));
        for (step, amount) in amounts {
            exemplar.timestamp = steps.end(step);
            exemplar.value = i64::try_from(amount).unwrap_or(i64::MAX);
            if !of_spans {
                exemplar.profile_id = profile_id(steps.window(step), own);
            }
            visit(&series, step, exemplar.clone());
        }
    }
    Ok(())
}

/// The part of `query` that each of `ids` stands for, if it has any.
pub(super) fn select(call: &Call, query: &Query, ids: &[String]) -> Result<Vec<Query>, Failure> {
    if ids.len() > MAX_PROFILE_IDS {
        return Err(Failure::Limit(format!(
            "the query has over {MAX_PROFILE_IDS} profile ids"
        )));
    }
    let ids = ids
        .iter()
        .map(|id| <[u8; 16]>::from_hex(id.replace('-', "")).map(u128::from_be_bytes));
    let ids = ids.collect::<Result<BTreeSet<_>, _>>();
    let (by, mut found) = (By::new(PROCESS.iter().copied())?, Vec::new());
    for id in ids.map_err(|_| Failure::invalid("a profile id is a UUID from an exemplar"))? {
        let field = |shift: u32, bits: u32| (id >> shift) as u64 & ((1 << bits) - 1);
        let start = field(BITS[1] + BITS[2], BITS[0]).saturating_mul(MILLISECOND);
        let end = start.saturating_add(field(BITS[2], BITS[1]) * MILLISECOND);
        let mut part = query.clone();
        part.range = Window {
            start: start.max(query.range.start),
            end: end.min(query.range.end),
        };
        if part.range.duration() == 0 {
            continue;
        }
        let groups = call.totals(&part, by.grouping(None))?.groups.into_keys();
        let mut processes = groups.map(|group| by.labels(&group, &query.metric));
        if let Some(process) = processes.find(|it| hash(it) == field(0, BITS[2])) {
            let labels = process.iter();
            part.selector = labels.fold(part.selector, |all, it| all.and(&it.name, &it.value));
            found.push(part);
        }
    }
    Ok(found)
}
