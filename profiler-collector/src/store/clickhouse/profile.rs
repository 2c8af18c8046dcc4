//! Builds a merged profile: the shards sum by stack, and only then are the stacks' names fetched.

use std::collections::BTreeSet;

use profiler_model::{
    Ending, LabelsId, Line, Location, LocationId, Profile, Sample, StackId, Tables,
};
use rustc_hash::FxHashMap;

use super::client::Client;
use super::forms::{self, Form};
use super::selection::{self, OF_SAMPLE, Selection, label_in};
use super::tables::{LOCATIONS, STACKS};
use super::wire::{Get, is_in};
use super::{filter, remarks, totals};
use crate::store::snapshots::Snapshots;
use crate::store::sum::Sum;
use crate::store::{MILLISECOND, Query, StoreError};

const IDS_PER_QUERY: usize = 20_000;
/// The memory that is set aside for one sum, and for one stack with its names. The rows of
/// stacks that take more are fetched in smaller batches.
const SUM_BYTES: usize = 1 << 10;
const STACK_BYTES: usize = 4 << 10;
/// Each slice takes a pass over the samples.
const MAX_SLICES: u64 = 1024;
const MISSING: &str =
    "Some stacks are missing from ClickHouse; their samples are counted without frames.";

/// Names and values.
type Labels = (Vec<String>, Vec<String>);
/// Form, period, source and time; the process's labels; the sample's own; stack, value and count.
type SumRow = ((Form, u64, u64, u64), Labels, Labels, (u64, u64, u64));
type StackRow = (u8, String, Vec<u64>);
/// Names, files, first lines and lines.
type Lines = (Vec<String>, Vec<String>, Vec<u32>, Vec<u32>);
type LocationRow = ((u8, String, String), u64, String, u8, Lines);

/// Stacks are ids that are hashes, so their remainders split a query into even slices. One whose
/// sums are too many for its memory is read a slice at a time.
pub(super) fn read(
    client: &Client,
    query: &Query,
    all_labels: bool,
) -> Result<Profile, StoreError> {
    let mut matching = filter::samples(client, query)?;
    let snapshots = totals::snapshots(client, query, &mut matching, None)?;
    let (mut sum, most) = (Sum::default(), (query.left() / 4 / SUM_BYTES).max(1));
    // Each is a divisor and a remainder.
    let mut slices = vec![(1_u64, 0)];
    while let Some((divisor, remainder)) = slices.pop() {
        let mut slice = matching.samples.clone();
        if divisor > 1 {
            slice.and(&format!("stack % {divisor} = {remainder}"));
        }
        let rows = sums(
            client,
            &query.less(sum.bytes())?,
            (slice, &snapshots),
            all_labels,
            most + 1,
        )?;
        if rows.len() <= most {
            add(client, query, rows, &snapshots, &mut sum)?;
        } else if divisor < MAX_SLICES {
            slices.extend((0..4).map(|part| (4 * divisor, remainder + part * divisor)));
        } else {
            query.check(usize::MAX)?;
        }
    }
    let mut profile = sum.finish(query);
    if !profile.samples.is_empty() {
        remarks::losses(client, query, &matching, &mut profile)?;
    }
    remarks::notes(client, query, &matching, None)?;
    profile.notes = query.meter.notes();
    Ok(profile)
}

/// Fetches the names of the sums' stacks, a batch at a time.
fn add(
    client: &Client,
    query: &Query,
    mut rows: Vec<SumRow>,
    snapshots: &Snapshots,
    sum: &mut Sum,
) -> Result<(), StoreError> {
    let divisor = |source, time| snapshots.divisor(source, time * MILLISECOND);
    rows.retain(|&((_, _, source, time), ..)| divisor(source, time).is_some());
    rows.sort_unstable_by_key(|row| row.3.0);
    let (mut rest, mut size) = (rows.as_slice(), (query.left() / 4 / STACK_BYTES).max(1));
    while !rest.is_empty() {
        let (batch, later) = rest.split_at(size.min(rest.len()));
        let (ids, mut tables) = (batch.iter().map(|row| row.3.0).collect(), Tables::default());
        let within = query.less(sum.bytes() + rows.len() * SUM_BYTES)?;
        let stacks = match stacks(client, &within, ids, &mut tables) {
            Err(StoreError::Limit(_) | StoreError::NoRoom)
                if size > 1 && query.check(0).is_ok() =>
            {
                size = size.div_ceil(4);
                continue;
            }
            stacks => stacks?,
        };
        let reason = tables.add_string("missing_from_store");
        let missing = tables.add_stack(Vec::new(), Ending::Incomplete(reason));
        let mut samples = Vec::new();
        for ((form, period, source, time), process, own, (stack, value, count)) in batch {
            let upgrade = forms::upgrade(form, *period)?;
            let divisor = divisor(*source, *time).unwrap_or(1);
            let stack = stacks.get(stack).copied().unwrap_or_else(|| {
                query.note(MISSING);
                missing
            });
            let (process, labels) = (labels(&mut tables, process), labels(&mut tables, own));
            let sample = Sample {
                stack,
                process,
                labels,
                timestamp: None,
                value: value.saturating_mul(upgrade.scale),
                count: *count,
            };
            samples.push((sum.measure(&upgrade.measure, divisor, query)?, sample));
        }
        sum.add(&tables, samples.into_iter(), query, |copier, sample| {
            copier.sample(&sample)
        })?;
        rest = later;
    }
    Ok(())
}

fn sums(
    client: &Client,
    query: &Query,
    (mut samples, snapshots): (Selection, &Snapshots),
    all_labels: bool,
    limit: usize,
) -> Result<Vec<SumRow>, StoreError> {
    let (form, (moment, keys)) = (
        forms::OF_SAMPLES,
        totals::moments(query, snapshots, &mut samples),
    );
    let sql = |samples: &Selection, shown: &str, labels: &str| {
        format!(
            "SELECT {form}, period, {moment}, {shown}, stack, {}, {} {} \
             GROUP BY {form}, period, {keys}, {labels}, stack LIMIT {limit}",
            filter::sum("value"),
            filter::sum("observations"),
            samples.samples(),
        )
    };
    if all_labels {
        let [process_names, process_values, names, values] =
            ["process_names", "process_values", "own_names", "own_values"]
                .map(|it| samples.join(it));
        let more_names = OF_SAMPLE.map(|(name, value)| format!("if(empty({value}), '', '{name}')"));
        let labels = format!(
            "{process_names}, {process_values}, arrayConcat({names}, [{}]), arrayConcat({values}, [{}])",
            more_names.join(", "),
            OF_SAMPLE.map(|it| it.1).join(", "),
        );
        return client.select(query, &sql(&samples, &labels, &labels));
    }
    let names = query.kept_labels();
    let [process, own] = ["process", "own"].map(|set| {
        Vec::from_iter(names.iter().map(|name| samples.join(&label_in(set, name)))).join(", ")
    });
    let (shown, labels) = (format!("[{process}], [{own}]"), format!("{process}, {own}"));
    let rows = client.select(query, &sql(&samples, &shown, &labels))?;
    let named = |values: Vec<String>| (names.iter().map(|&name| name.into()).collect(), values);
    let rows = rows.into_iter();
    Ok(rows
        .map(|(kind, process, own, sums)| (kind, named(process), named(own), sums))
        .collect())
}

fn labels(tables: &mut Tables, (names, values): &Labels) -> LabelsId {
    tables.add_labels(names.iter().zip(values))
}

/// Calls `visit` with the row of each id that has one.
fn fetch<T: Get>(
    client: &Client,
    query: &Query,
    (table, columns): (&str, &str),
    ids: BTreeSet<u64>,
    mut visit: impl FnMut(u64, T) -> Result<(), StoreError>,
) -> Result<(), StoreError> {
    let (table, days) = (client.table(table), selection::days(query));
    for ids in Vec::from_iter(ids).chunks(IDS_PER_QUERY) {
        let wanted = is_in("id", ids.iter().map(u64::to_string));
        let sql =
            format!("SELECT id, {columns} FROM {table} WHERE {days} AND {wanted} LIMIT 1 BY id");
        for (id, row) in client.select::<(u64, T)>(query, &sql)? {
            visit(id, row)?;
        }
    }
    Ok(())
}

/// Adds the stacks to `tables`. One that lacks a frame is left out.
fn stacks(
    client: &Client,
    query: &Query,
    ids: BTreeSet<u64>,
    tables: &mut Tables,
) -> Result<FxHashMap<u64, StackId>, StoreError> {
    let (mut rows, mut bytes) = (Vec::new(), 0);
    fetch(
        client,
        query,
        (STACKS, "ending, reason, frames"),
        ids,
        |id, row: StackRow| {
            bytes += size_of::<StackRow>() + size_of_val(row.2.as_slice());
            rows.push((id, row));
            query.check(bytes)
        },
    )?;
    let mut locations = FxHashMap::default();
    let columns = "has_module, module, build_id, address, language, runtime_internal, functions, files, start_lines, lines";
    let mut ids = BTreeSet::new();
    ids.extend(rows.iter().flat_map(|(_, row)| &row.2));
    fetch(client, query, (LOCATIONS, columns), ids, |id, row| {
        locations.insert(id, location(tables, row));
        query.check(bytes + tables.footprint())
    })?;
    let stacks = rows
        .into_iter()
        .filter_map(|(id, (ending, reason, frames))| {
            let frames = frames.iter().map(|id| locations.get(id).copied());
            let ending = match ending {
                0 => Ending::Complete,
                1 => Ending::Truncated,
                _ => Ending::Incomplete(tables.add_string(&reason)),
            };
            Some((id, tables.add_stack(frames.collect::<Option<_>>()?, ending)))
        });
    Ok(stacks.collect())
}

fn location(tables: &mut Tables, row: LocationRow) -> LocationId {
    let ((has_module, path, build_id), address, language, internal, (names, files, starts, lines)) =
        row;
    let lines = names.iter().zip(files).zip(starts).zip(lines);
    let lines = lines.map(|(((name, file), start), line)| Line {
        function: tables.add_function(name, &file, start),
        line,
    });
    let location = Location {
        lines: lines.collect(),
        module: (has_module != 0).then(|| tables.add_module(&path, &build_id)),
        address,
        runtime_internal: internal != 0,
        ..Location::default()
    };
    tables.add_typed_location(location, &language)
}
