//! Reads pprof. Each sample type becomes a profile, but `samples` goes with the one that it counts.

mod file;
mod stacks;

use indexmap::IndexSet;

use self::file::{File, decode};
use self::stacks::Stacks;
use super::{FORMATS, check_bytes, divide_into_periods};
use crate::format::pprof::message::{self, ValueType};
use crate::format::pprof::{KIND_COMMENT, implied_kind};
use crate::{Ending, Kind, LabelsId, Measure, Mode, Profile, Room, Sample, Window};

/// CPU times that are all multiples of this many nanoseconds, or more, were sampled at that period.
const LEAST_PERIOD: u64 = 100_000;

/// A sample type that becomes a profile.
struct Column {
    index: usize,
    measure: Measure,
    /// Turns a value into the measure's unit.
    scale: u64,
    /// Whether the file's period is in this type.
    is_periodic: bool,
}

pub(super) fn read(bytes: &[u8], room: &Room) -> Result<Vec<Profile>, String> {
    let file = File::parse(bytes, room)
        .map_err(|cause| format!("the file is binary, but not whole pprof ({cause}): {FORMATS}"))?;
    let (columns, counts) = columns(&file)?;
    // Holds what the profiles share.
    let mut shared = Profile::new(Measure::cpu_clock(0));
    let stacks = Stacks::new(&file, &mut shared, room)?;
    let mut samples = vec![Vec::new(); columns.len()];
    let mut processes = IndexSet::new();
    let mut add = |entry| {
        let sample: message::Sample = decode(entry)?;
        let (found, expected) = (sample.values.len(), file.sample_types.len());
        if found != expected {
            return Err(format!(
                "it has {found} values, but the file has {expected} sample types"
            ));
        }
        let stack = stacks.stack(&mut shared.tables, &sample.location_ids)?;
        let (process, labels) = stacks::labels(&file, &mut shared.tables, &sample.labels)?;
        processes.insert(process);
        let value_at = |index: usize| {
            u64::try_from(sample.values[index])
                .map_err(|_| "a value is negative, as in the difference of two profiles")
        };
        let count = counts.map(value_at).transpose()?;
        for (column, samples) in columns.iter().zip(&mut samples) {
            let value = value_at(column.index)?.checked_mul(column.scale);
            let value = value.ok_or("a value is too large")?;
            if value > 0 {
                let count = count.unwrap_or(0);
                samples.push(Sample {
                    stack,
                    process,
                    labels,
                    timestamp: None,
                    value,
                    count,
                });
            }
        }
        let held: usize = samples.iter().map(|it| size_of_val(it.as_slice())).sum();
        room.fits(held + shared.tables.footprint())?;
        check_bytes(held + shared.tables.heap_bytes() * columns.len())
    };
    for (number, entry) in (1..).zip(&file.samples) {
        add(entry).map_err(|cause| format!("sample {number}: {cause}"))?;
    }
    shared.window = Window {
        start: file.time,
        end: file.time + file.duration,
    };
    let (mut lost, mut stated_kind) = (0, None);
    for &comment in &file.comments {
        let comment = file.string(comment)?;
        let kind = comment.strip_prefix(KIND_COMMENT);
        match (
            lost_of_summary(comment),
            kind.and_then(|it| it.parse().ok()),
        ) {
            (Some(count), _) => lost = count,
            (_, Some(kind)) => stated_kind = Some(kind),
            _ => shared.add_note(comment),
        }
    }
    shared.add_lost("before_import", lost);

    let held: usize = samples.iter().map(|it| size_of_val(it.as_slice())).sum();
    let notes: usize = shared.notes.iter().map(String::len).sum();
    room.take(held + (shared.tables.footprint() + notes) * (columns.len() + 1))?;
    if processes.is_empty() {
        processes.insert(LabelsId::EMPTY);
    }
    let mut profiles = Vec::new();
    for (column, samples) in columns.into_iter().zip(samples) {
        let kind = stated_kind.unwrap_or(implied_kind(&column.measure, file.duration));
        if samples.is_empty() && kind != Kind::Level {
            continue;
        }
        let mut profile = Profile {
            measure: column.measure,
            samples,
            ..shared.clone()
        };
        profile.set_kind(kind);
        profile.set_whole_run(file.is_whole_run);
        let has_amounts = file.sample_types.len() > counts.iter().len();
        settle_values(&mut profile, has_amounts, column.is_periodic);
        if kind == Kind::Level {
            room.take(processes.len() * size_of::<Sample>())?;
            add_empty_snapshots(&mut profile, processes.clone());
        }
        profiles.push(profile);
    }
    profiles.sort_by_key(|profile| profile.total() == 0);
    Ok(profiles)
}

/// Gives the samples values in the measure's periods, and a count where the file has none: one for
/// each row, unless the values are periods.
fn settle_values(profile: &mut Profile, has_amounts: bool, is_periodic: bool) {
    let (mode, stated) = (profile.measure.mode, profile.measure.period);
    if mode == Mode::Cpu && has_amounts {
        divide_into_periods(profile, stated);
    }
    let Measure { period, unit, .. } = &profile.measure;
    let are_periods = match stated {
        _ if mode == Mode::Wall || unit == Measure::BYTES => false,
        0 => !has_amounts || *period >= LEAST_PERIOD,
        _ => is_periodic && *period == stated && (stated > 1 || unit == Measure::COUNT),
    };
    let (measure, scale) = profile.measure.canonical(profile.kind());
    profile.measure = measure;
    for sample in &mut profile.samples {
        if sample.count == 0 {
            sample.count = if are_periods { sample.value } else { 1 };
        }
        sample.value = sample.value.saturating_mul(scale);
    }
}

/// That a process held nothing lowers its average, so it has to be said.
fn add_empty_snapshots(profile: &mut Profile, mut processes: IndexSet<LabelsId>) {
    for sample in &profile.samples {
        processes.swap_remove(&sample.process);
    }
    for process in processes {
        profile.samples.push(Sample {
            stack: profile.tables.add_stack(Vec::new(), Ending::Complete),
            process,
            labels: LabelsId::EMPTY,
            timestamp: None,
            value: 0,
            count: 0,
        });
    }
}

/// The sample types that become profiles, the main one first, and the one that counts samples.
fn columns(file: &File<'_>) -> Result<(Vec<Column>, Option<usize>), String> {
    let (mut columns, mut counts) = (Vec::new(), None);
    let periodic = file
        .period_type
        .map(|kind| measure(file, kind))
        .transpose()?;
    let periodic = periodic.map(|(measure, scale)| Measure {
        period: file.period.saturating_mul(scale),
        ..measure
    });
    for (index, &kind) in file.sample_types.iter().enumerate().rev() {
        let (mut measure, scale) = measure(file, kind)?;
        if is_count(&measure) && counts.is_none() {
            counts = Some(index);
            continue;
        }
        if columns
            .iter()
            .any(|it: &Column| it.measure.event == measure.event)
        {
            return Err(format!("two sample types are both {:?}", measure.event));
        }
        let own = periodic.as_ref().filter(|it| it.same_kind(&measure));
        measure.period = match own {
            Some(periodic) => periodic.period,
            _ => u64::from(measure.event != Measure::CPU_CLOCK && measure.mode == Mode::Cpu),
        };
        let main = file.default_sample_type != 0 && kind.name == file.default_sample_type;
        columns.insert(
            if main { 0 } else { columns.len() },
            Column {
                index,
                measure,
                scale,
                is_periodic: own.is_some(),
            },
        );
    }
    if let (Some(index), []) = (counts, &columns[..]) {
        let periodic = periodic.filter(|it| !is_count(it) && !it.event.is_empty());
        let measure = periodic.filter(|it| it.mode == Mode::Cpu || it.period > 0);
        let measure = measure.unwrap_or(Measure::cpu_clock(0));
        let scale = if measure.mode == Mode::Wall {
            measure.period
        } else {
            1
        };
        columns.push(Column {
            index,
            measure,
            scale,
            is_periodic: true,
        });
    }
    Ok((columns, counts))
}

fn is_count(measure: &Measure) -> bool {
    matches!(&*measure.event, "samples" | "sample") && matches!(&*measure.unit, "count" | "")
}

/// What a type measures, and what turns its values into that measure's unit.
fn measure(file: &File<'_>, kind: ValueType) -> Result<(Measure, u64), String> {
    let (name, unit) = (file.string(kind.name)?, file.string(kind.unit)?);
    let stated = Measure {
        unit: unit.into(),
        ..Measure::counter(name, 1)
    };
    let measure = Measure {
        period: 0,
        ..stated.canonical(Kind::Sum).0
    };
    Ok((measure, Measure::base_unit(unit).1))
}

/// Our own files end their comments with the line that [`crate::Quality`] displays.
fn lost_of_summary(comment: &str) -> Option<u64> {
    let (_, lost) = comment
        .strip_suffix(" lost")?
        .rsplit_once("% of frames named, ")?;
    lost.parse().ok()
}
