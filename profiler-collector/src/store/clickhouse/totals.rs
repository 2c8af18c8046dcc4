//! Totals by label and step, and the count of snapshots that levels are divided by.

use profiler_model::Kind;

use super::client::Client;
use super::filter::{self, Matching};
use super::forms::{self, Form};
use super::remarks;
use super::selection::{Selection, TIME};
use crate::store::search::Search;
use crate::store::snapshots::{Snapshots, Tally};
use crate::store::{Grouping, MILLISECOND, Query, StoreError, Totals};

/// A series' process.
const SOURCE: &str = "cityHash64(process_names, process_values)";

/// The number of a sample's step. Old servers cannot group by a constant across shards, so one step
/// for the whole range only looks variable.
fn step_number(query: &Query, step: Option<u64>) -> String {
    let step = step.map_or(i64::MAX as u64, |step| (step / MILLISECOND).max(1));
    let start = query.range.start / MILLISECOND;
    format!("toUInt64(intDiv({TIME} - {start}, {step}))")
}

/// A source and a time to select, and what to add to `GROUP BY` for them.
pub(super) fn moments(
    query: &Query,
    snapshots: &Snapshots,
    samples: &mut Selection,
) -> (String, String) {
    let step = step_number(query, snapshots.grain());
    match query.metric.kind {
        // Any number will do for the source.
        Kind::Sum => (format!("min({TIME}), max({TIME})"), step),
        _ => {
            let source = samples.join(SOURCE);
            (
                format!("{source}, max({TIME})"),
                format!("{source}, {step}"),
            )
        }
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
    let mut all = matching.metric.clone();
    let (moment, keys) = moments(query, &snapshots, &mut all);
    let found = matching.samples.found_series();
    all.and_series(&format!("{SOURCE} GLOBAL IN (SELECT {SOURCE} {found})"));
    let sql = format!(
        "SELECT {moment}, uniqExact(profile) {} GROUP BY {keys}",
        all.copies()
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
    let source = matching.samples.join(SOURCE);
    (matching.samples).and(&format!(
        "{TIME} <= transform({source}, [{sources}], [{times}], toUInt64(0))"
    ));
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
        matching.samples.and(&holding);
    }
    let mut samples = matching.samples.clone();
    let group = grouping
        .label
        .map_or("substring(mode, 100)".into(), |names| {
            let values = Vec::from_iter(names.split(',').map(|name| samples.label(name)));
            match &values[..] {
                [one] => one.clone(),
                several => format!("concat({})", several.join(", '\\0', ")),
            }
        });
    let (form, (moment, keys)) = (forms::OF_SAMPLES, moments(query, &snapshots, &mut samples));
    let sql = format!(
        "SELECT {group} AS found, {form}, period, {moment}, {} {} GROUP BY found, {form}, period, {keys}",
        filter::sum("value"),
        samples.samples(),
    );
    let rows = client.select::<(String, (Form, u64), u64, u64, u64)>(query, &sql)?;
    let (mut tally, held) = (Tally::new(&snapshots), 2 * size_of_val(rows.as_slice()));
    for (group, (form, period), source, time, value) in rows {
        let (time, upgrade) = (time * MILLISECOND, forms::upgrade(&form, period)?);
        if snapshots.divisor(source, time).is_some() {
            let amount = upgrade.measure.amount(value.saturating_mul(upgrade.scale));
            tally.add(&group, source, snapshots.step_of(time), amount);
        }
        query.check(held + tally.bytes)?;
    }
    remarks::notes(client, query, &matching, grouping.label)?;
    tally.finish(query, grouping)
}
