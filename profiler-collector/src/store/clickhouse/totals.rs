//! Totals by label and step, and the count of snapshots that levels are divided by.

use profiler_model::{Kind, Measure};

use super::client::Client;
use super::filter::{self, Matching};
use super::remarks;
use crate::store::search::Search;
use crate::store::snapshots::{Snapshots, Tally};
use crate::store::{Grouping, MILLISECOND, Query, StoreError, Totals};

/// A sample's process.
const SOURCE: &str = "cityHash64(process_names, process_values)";

/// The number of a sample's step. Old servers cannot group by a constant across shards, so one step
/// for the whole range only looks variable.
fn step_number(query: &Query, step: Option<u64>) -> String {
    let step = step.map_or(i64::MAX as u64, |step| (step / MILLISECOND).max(1));
    let start = query.range.start / MILLISECOND;
    format!("toUInt64(intDiv(time - {start}, {step}))")
}

/// A source and a time to select, and what to add to `GROUP BY` for them.
pub(super) fn moments(query: &Query, snapshots: &Snapshots) -> (String, String) {
    let step = step_number(query, snapshots.grain());
    match query.metric.kind {
        // Any number will do for the source.
        Kind::Sum => ("min(time), max(time)".into(), step),
        _ => (format!("{SOURCE}, max(time)"), format!("{SOURCE}, {step}")),
    }
}

/// Counts the snapshots of the processes that have a matching sample: each is a profile of its own.
/// One that arrives later would be added but not counted, so `matching` leaves those out from now on.
pub(super) fn snapshots(
    client: &Client,
    query: &Query,
    matching: &mut Matching,
    step: Option<u64>,
) -> Result<Snapshots, StoreError> {
    let mut snapshots = Snapshots::new(query, step);
    if query.metric.kind == Kind::Sum {
        return Ok(snapshots);
    }
    let (table, (moment, keys)) = (client.table("samples"), moments(query, &snapshots));
    let sql = format!(
        "SELECT {moment}, uniqExact(profile_high, profile_low) FROM {table} WHERE {} AND {SOURCE} \
         GLOBAL IN (SELECT {SOURCE} AS id FROM {table} WHERE {} GROUP BY id) GROUP BY {keys}",
        matching.metric, matching.samples,
    );
    for (source, time, count) in client.select::<(u64, u64, u64)>(query, &sql)? {
        snapshots.add(source, time * MILLISECOND, count, query)?;
    }
    // The first pair gives both lists the type that the function wants.
    let (mut sources, mut times) = (u64::MAX.to_string(), u64::MAX.to_string());
    for (source, time) in snapshots.latest() {
        sources += &format!(",{source}");
        times += &format!(",{}", time / MILLISECOND);
    }
    // Each statement has a copy or two.
    query.hold(3 * (sources.len() + times.len()))?;
    matching.samples +=
        &format!(" AND time <= transform({SOURCE}, [{sources}], [{times}], toUInt64(0))");
    Ok(snapshots.finish(query))
}

pub(super) fn read(
    client: &Client,
    query: &Query,
    grouping: Grouping<'_>,
) -> Result<Totals, StoreError> {
    let mut matching = filter::samples(client, query)?;
    let snapshots = snapshots(client, query, &mut matching, grouping.step)?;
    if let Some(text) = grouping.function {
        let pattern = Search::new(text, grouping.is_regex, query)?.expression();
        let holding = filter::with_function(client, query, text, pattern);
        matching.samples += &format!(" AND {holding}");
    }
    let group = grouping
        .label
        .map_or("substring(mode, 100)".into(), |names| {
            let values = Vec::from_iter(names.split(',').map(filter::label_value));
            match &values[..] {
                [one] => one.clone(),
                several => format!("concat({})", several.join(", '\\0', ")),
            }
        });
    let (moment, keys) = moments(query, &snapshots);
    let sql = format!(
        "SELECT {group} AS found, unit, {moment}, {} FROM {} FINAL WHERE {} GROUP BY found, unit, {keys}",
        filter::sum("amount"),
        client.table("samples"),
        matching.samples,
    );
    let rows = client.select::<(String, String, u64, u64, u64)>(query, &sql)?;
    let (mut tally, held) = (Tally::new(&snapshots), 2 * size_of_val(rows.as_slice()));
    for (value, unit, source, time, amount) in rows {
        let time = time * MILLISECOND;
        let factor = match query.metric.unit.as_str() {
            Measure::SAMPLES => 1,
            _ => Measure::base_unit(&unit).1,
        };
        if snapshots.divisor(source, time).is_some() {
            let step = snapshots.step_of(time);
            tally.add(&value, source, step, amount.saturating_mul(factor));
        }
        query.check(held + tally.bytes)?;
    }
    remarks::notes(client, query, &matching)?;
    tally.finish(query, grouping)
}
