//! Builds a merged profile: the shards sum by stack, and only then are the stacks' names fetched.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;

use profiler_model::{
    Ending, LabelsId, Language, Line, Location, LocationId, Measure, Profile, Sample, StackId,
    Tables, Window, label,
};
use rustc_hash::FxHashMap;

use super::client::Client;
use super::wire::{Get, is_in, literal};
use super::{day, filter};
use crate::store::{Query, StoreError};

const IDS_PER_QUERY: usize = 20_000;
const MAX_NOTES: usize = 100;
const MISSING: &str =
    "Some stacks are missing from ClickHouse; their samples are counted without frames.";

/// Names and values.
type Labels = (Vec<String>, Vec<String>);
/// Unit and period; the process's labels; the sample's own; stack, value and count.
type SumRow = ((String, u64), Labels, Labels, (u64, u64, u64));
type StackRow = (u8, String, Vec<u64>);
/// Names, files, first lines and lines.
type Lines = (Vec<String>, Vec<String>, Vec<u32>, Vec<u32>);
type LocationRow = ((u8, String, String), u64, String, u8, Lines);
/// Reasons, counts and notes; how many profiles have just these, and their span.
type LossRow = (Vec<String>, Vec<u64>, Vec<String>, (u64, u64, u64));

pub(super) fn read(
    client: &Client,
    query: &Query,
    all_labels: bool,
) -> Result<Profile, StoreError> {
    let matching = filter::samples(client, query)?;
    let sums = sums(client, query, &matching, all_labels)?;
    let mut profile = Profile::new(query.measure.clone());
    if sums.is_empty() {
        return Ok(profile);
    }
    let mut tables = Tables::default();
    let stacks = stacks(
        client,
        query,
        sums.iter().map(|row| row.3.0).collect(),
        &mut tables,
    )?;
    // By period, shortest first, so that a value is scaled once.
    let mut groups = BTreeMap::<_, Vec<Sample>>::new();
    for (index, ((unit, period), process, own, (stack, value, count))) in
        sums.into_iter().enumerate()
    {
        let stack = stacks.get(&stack).copied().unwrap_or_else(|| {
            profile.add_note(MISSING);
            let reason = tables.add_string("missing_from_store");
            tables.add_stack(Vec::new(), Ending::Incomplete(reason))
        });
        let (process, labels) = (labels(&mut tables, process), labels(&mut tables, own));
        let group = groups.entry((unit != query.measure.unit, unit, period));
        group.or_default().push(Sample {
            stack,
            process,
            labels,
            timestamp: None,
            value,
            count,
        });
        query.check(tables.heap_bytes() + index * size_of::<Sample>())?;
    }
    for ((_, unit, period), samples) in groups {
        let measure = Measure {
            unit,
            period,
            ..query.measure.clone()
        };
        if profile.samples.is_empty() {
            profile.measure = measure.clone();
        }
        let part = Profile {
            tables: take(&mut tables),
            samples,
            ..Profile::new(measure)
        };
        if let Err(error) = profile.merge(&part) {
            profile.add_note(&format!("Some samples are left out: {error}."));
        }
        tables = part.tables;
    }
    profile.aggregate();
    add_losses(client, query, &matching, &mut profile)?;
    Ok(profile)
}

fn sums(
    client: &Client,
    query: &Query,
    matching: &str,
    all_labels: bool,
) -> Result<Vec<SumRow>, StoreError> {
    const KEPT: [&str; 2] = [label::PROCESS_NAME, label::PROCESS_EXECUTABLE_NAME];
    let sql = |labels: &str| {
        format!(
            "SELECT unit, period, {labels}, stack, {}, {} FROM {} FINAL WHERE {matching} \
             GROUP BY unit, period, {labels}, stack",
            filter::sum("value"),
            filter::sum("observations"),
            client.table("samples"),
        )
    };
    if all_labels {
        return client.select(
            query,
            &sql("process_names, process_values, own_names, own_values"),
        );
    }
    let kept = ["process", "own"].map(|set| KEPT.map(|name| filter::label_in(set, name)));
    let rows = client.select(query, &sql(&kept.as_flattened().join(", ")))?;
    let named =
        |values: (String, String)| (KEPT.map(String::from).into(), vec![values.0, values.1]);
    let rows = rows.into_iter();
    Ok(rows
        .map(|(kind, process, own, sums)| (kind, named(process), named(own), sums))
        .collect())
}

fn labels(tables: &mut Tables, (names, values): Labels) -> LabelsId {
    tables.add_labels(names.iter().zip(&values))
}

/// Calls `visit` with the row of each id that has one.
fn fetch<T: Get>(
    client: &Client,
    query: &Query,
    (table, columns): (&str, &str),
    ids: BTreeSet<u64>,
    mut visit: impl FnMut(u64, T) -> Result<(), StoreError>,
) -> Result<(), StoreError> {
    let (table, days) = (client.table(table), filter::days(query));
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
        ("stacks", "ending, reason, frames"),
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
    fetch(client, query, ("locations", columns), ids, |id, row| {
        locations.insert(id, location(tables, row));
        query.check(bytes + tables.heap_bytes())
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
        language: Language::from_frame_type(&language),
        runtime_internal: internal != 0,
    };
    tables.add_location(location)
}

/// Adds the losses, notes and window of the profiles that the matching samples' hosts sent.
fn add_losses(
    client: &Client,
    query: &Query,
    matching: &str,
    profile: &mut Profile,
) -> Result<(), StoreError> {
    let hosts = filter::distinct(client, query, &filter::label_value(label::HOST), matching)?;
    let Window { start, end } = query.range;
    let sql = format!(
        "SELECT lost_reasons, lost_counts, notes, count(), min(start_ns), max(end_ns) FROM {} FINAL \
         WHERE day >= {} AND start_ns < {end} AND (end_ns > {start} OR start_ns >= {start}) AND {} AND {} \
         GROUP BY lost_reasons, lost_counts, notes",
        client.table("profiles"),
        day(start),
        filter::measure(query),
        is_in("host", hosts.iter().map(|host| literal(host))),
    );
    let mut rows = client.select::<LossRow>(query, &sql)?;
    rows.sort_unstable_by_key(|row| row.3.1);
    for (reasons, counts, notes, (times, first, last)) in rows {
        for (reason, count) in reasons.iter().zip(counts) {
            profile.add_lost(reason, count.saturating_mul(times));
        }
        notes.iter().for_each(|note| profile.add_note(note));
        profile.notes.truncate(MAX_NOTES);
        profile.window = profile.window.union(Window {
            start: first.max(start),
            end: last.min(end),
        });
    }
    Ok(())
}
