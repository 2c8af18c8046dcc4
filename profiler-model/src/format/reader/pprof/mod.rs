//! Reads pprof. Each sample type becomes a profile, but `samples` goes with the one that it counts.

mod file;
mod stacks;

use self::file::{File, decode};
use self::stacks::Stacks;
use super::{FORMATS, check_bytes, divide_into_periods};
use crate::format::pprof::message::{self, ValueType};
use crate::{Measure, Mode, Profile, Room, Sample, Window};

/// A sample type that becomes a profile.
struct Column {
    index: usize,
    measure: Measure,
    /// Turns a value into the measure's unit.
    scale: u64,
}

pub(super) fn read(bytes: &[u8], room: &Room) -> Result<Vec<Profile>, String> {
    let file = File::parse(bytes, room)
        .map_err(|cause| format!("the file is binary, but not whole pprof ({cause}): {FORMATS}"))?;
    let (columns, counts) = columns(&file)?;
    // Holds what the profiles share.
    let mut shared = Profile::new(Measure::cpu_clock(0));
    let stacks = Stacks::new(&file, &mut shared, room)?;
    let mut samples = vec![Vec::new(); columns.len()];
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
    let mut lost = 0;
    for &comment in &file.comments {
        let comment = file.string(comment)?;
        match lost_of_summary(comment) {
            Some(count) => lost = count,
            None => shared.add_note(comment),
        }
    }
    shared.add_lost("before_import", lost);

    let held: usize = samples.iter().map(|it| size_of_val(it.as_slice())).sum();
    let notes: usize = shared.notes.iter().map(String::len).sum();
    room.take(held + (shared.tables.footprint() + notes) * (columns.len() + 1))?;
    let mut profiles = Vec::new();
    for (column, samples) in columns
        .into_iter()
        .zip(samples)
        .filter(|it| !it.1.is_empty())
    {
        let mut profile = Profile {
            measure: column.measure,
            samples,
            ..shared.clone()
        };
        let (mode, period) = (profile.measure.mode, profile.measure.period);
        if mode == Mode::Cpu && file.sample_types.len() > counts.iter().len() {
            divide_into_periods(&mut profile, period);
        }
        for sample in profile
            .samples
            .iter_mut()
            .filter(|sample| sample.count == 0)
        {
            sample.count = if mode == Mode::Cpu { sample.value } else { 1 };
        }
        profiles.push(profile);
    }
    Ok(profiles)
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
        measure.period = match &periodic {
            Some(periodic) if periodic.same_kind(&measure) => periodic.period,
            _ => u64::from(measure.event != Measure::CPU_CLOCK && measure.mode == Mode::Cpu),
        };
        let main = file.default_sample_type != 0 && kind.name == file.default_sample_type;
        columns.insert(
            if main { 0 } else { columns.len() },
            Column {
                index,
                measure,
                scale,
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
    let nanoseconds = match unit {
        "nanoseconds" | "ns" => Some(1),
        "microseconds" | "us" => Some(1_000),
        "milliseconds" | "ms" => Some(1_000_000),
        "seconds" | "s" => Some(1_000_000_000),
        _ => None,
    };
    let measure = match (name, nanoseconds) {
        ("cpu" | "cpu-time" | "cpu-clock", Some(_)) => Measure::cpu_clock(0),
        ("wall" | "wall-time" | "wall-clock" | "wallclock", Some(_)) => Measure::wall_clock(0),
        _ => Measure {
            unit: nanoseconds.map_or(unit, |_| Measure::NANOSECONDS).into(),
            ..Measure::counter(name, 0)
        },
    };
    Ok((measure, nanoseconds.unwrap_or(1)))
}

/// Our own files end their comments with the line that [`crate::Quality`] displays.
fn lost_of_summary(comment: &str) -> Option<u64> {
    let (_, lost) = comment
        .strip_suffix(" lost")?
        .rsplit_once("% of frames named, ")?;
    lost.parse().ok()
}
