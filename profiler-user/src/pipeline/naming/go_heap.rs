//! Builds the profiles of Go's heap, under the names that Go gives them.

use std::sync::Arc;

use profiler_model::{
    Ending, Language, Line, Location, LocationId, Measure, ModuleId, Profile, Sample, StackId,
    Tables, Window,
};
use rustc_hash::FxHashMap;

use super::labels::Labels;
use crate::host;
use crate::pipeline::go_heap::{Amount, Frame, Reading, Row, Snapshot};

/// In a recording only: in use, with the objects that Go does not count yet.
const ESTIMATED: &str = "estimated:inuse_space";
const NO_ROOM: &str = "[too many stacks to keep]";
const AT_KILL: &str = "At an OOM kill, Go's heap is as it was last read, and includes garbage that \
    had not been collected.";

type Amounts = fn(&Reading, &Row) -> Amount;

/// There are none without snapshots. `window` is the time since the last ones.
pub(super) fn profiles(
    snapshots: &[Snapshot],
    window: Window,
    is_continuous: bool,
    labels: &mut Labels,
) -> Vec<Profile> {
    let mut all = Vec::new();
    let mut add = |event, window, chosen: &[&Snapshot], amounts: Amounts| {
        if !chosen.is_empty() {
            all.push(profile(event, window, chosen, amounts, labels));
        }
    };
    let moment = |time| Window {
        start: time,
        end: time,
    };
    let every = Vec::from_iter(snapshots);
    add("alloc_objects", window, &every, Reading::allocated);
    add("alloc_space", window, &every, Reading::allocated);
    let held = snapshots.iter().filter(|it| it.is_held);
    // A level is of the moment at which its window starts.
    let (killed, held): (Vec<_>, Vec<_>) = held.partition(|it| is_continuous && it.kill.is_some());
    for event in ["inuse_objects", "inuse_space"] {
        for (snapshot, kill) in killed.iter().filter_map(|it| Some((*it, it.kill?))) {
            let time = kill.time.wrapping_add(host::time::unix_offset());
            add(event, moment(time), &[snapshot], Reading::in_use);
        }
        let window = if is_continuous {
            moment(window.end)
        } else {
            window
        };
        add(event, window, &held, Reading::in_use);
    }
    if !is_continuous {
        add(ESTIMATED, window, &held, Reading::likely_live);
    }
    all
}

fn profile(
    event: &str,
    window: Window,
    snapshots: &[&Snapshot],
    amounts: Amounts,
    labels: &mut Labels,
) -> Profile {
    let mut measure = Measure::counter(event, 1);
    measure.unit = measure.usual_unit().into();
    let in_bytes = measure.unit == Measure::BYTES;
    let mut profile = Profile {
        window,
        ..Profile::new(measure)
    };
    let is_level = profile.kind() == profiler_model::Kind::Level;
    labels.clear();
    let mut locations = FxHashMap::<*const Frame, LocationId>::default();
    for snapshot in snapshots {
        let kill = snapshot.kill.filter(|_| is_level);
        if kill.is_some() {
            profile.add_note(AT_KILL);
        }
        // The last moments are what matters there, and Go has not published them.
        let amounts = kill.map_or(amounts, |_| Reading::not_freed);
        let (reading, tables) = (&*snapshot.reading, &mut profile.tables);
        let module = tables.add_module(&reading.program.path, &reading.program.build_id);
        // Go has a row for each size of object.
        let mut sums = FxHashMap::<StackId, (u64, u64)>::default();
        for row in &reading.rows {
            let amount = amounts(reading, row);
            let value = if in_bytes {
                amount.bytes
            } else {
                amount.objects
            };
            if value > 0 {
                let stack = stack_of(row, module, &mut locations, tables);
                let sum = sums.entry(stack).or_default();
                *sum = (sum.0 + value, sum.1 + amount.samples);
            }
        }
        if sums.is_empty() && is_level {
            sums.insert(tables.add_stack(Vec::new(), Ending::Complete), (0, 0));
        }
        let process = labels.of_process(&snapshot.process, tables);
        let limit = kill.map(|it| it.limit).filter(|&limit| limit > 0);
        let marks = tables.add_labels([
            ("oom_kill", kill.map_or("", |_| "true").to_string()),
            (
                "memory_limit",
                limit.map_or(String::new(), |it| it.to_string()),
            ),
        ]);
        let samples = sums.into_iter().map(|(stack, (value, count))| Sample {
            stack,
            process,
            labels: marks,
            timestamp: None,
            value,
            count,
        });
        profile.samples.extend(samples);
    }
    profile
}

fn stack_of(
    row: &Row,
    module: ModuleId,
    known: &mut FxHashMap<*const Frame, LocationId>,
    tables: &mut Tables,
) -> StackId {
    let Some(frames) = &row.stack else {
        let function = tables.add_function(NO_ROOM, "", 0);
        let location = tables.add_location(Location::named(function, 0, Language::Other));
        return tables.add_stack(vec![location], Ending::Truncated);
    };
    let locations = Vec::from_iter(frames.iter().map(|frame| {
        let entry = known.entry(Arc::as_ptr(frame));
        *entry.or_insert_with(|| location_of(frame, module, tables))
    }));
    let ending = match row.is_truncated {
        true => Ending::Truncated,
        false => Ending::Complete,
    };
    tables.add_stack(locations, ending)
}

fn location_of(frame: &Frame, module: ModuleId, tables: &mut Tables) -> LocationId {
    let mut location = Location {
        module: Some(module),
        address: frame.offset,
        language: Language::Go,
        ..Location::default()
    };
    if let Some(symbol) = &frame.symbol {
        let file = symbol.file.as_deref().unwrap_or_default();
        location.lines.push(Line {
            function: tables.add_function(&symbol.name, file, symbol.start_line.unwrap_or(0)),
            line: symbol.line.unwrap_or(0),
        });
    }
    tables.add_location(location)
}
