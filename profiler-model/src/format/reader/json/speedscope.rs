//! speedscope's format: profiles of weighted stacks, or of frames that open and close.

use indexmap::IndexMap;
use serde::Deserialize;

use super::Stacks;
use crate::format::reader::{MAX_MEASURES, check_depth, checked_name};
use crate::{LabelsId, Language, LocationId, Measure, Mode, Profile, Room, Sample, Signal, label};

#[derive(Deserialize)]
pub(super) struct File {
    shared: Shared,
    profiles: Vec<Part>,
    #[serde(default)]
    exporter: String,
}

#[derive(Deserialize)]
struct Shared {
    frames: Vec<Frame>,
}

#[derive(Deserialize)]
struct Frame {
    name: String,
    file: Option<String>,
    line: Option<i64>,
}

/// Mostly one thread's.
#[derive(Deserialize)]
struct Part {
    #[serde(default)]
    name: String,
    unit: String,
    /// Each is root first.
    #[serde(default)]
    samples: Vec<Vec<u32>>,
    #[serde(default)]
    weights: Vec<f64>,
    #[serde(default)]
    events: Vec<Event>,
}

#[derive(Deserialize)]
struct Event {
    #[serde(rename = "type")]
    action: Action,
    at: f64,
    frame: u32,
}

#[derive(Deserialize)]
enum Action {
    #[serde(rename = "O")]
    Open,
    #[serde(rename = "C")]
    Close,
}

/// What a part measures, and what turns its weights into values. Our own files name the event.
fn measure(part: &Part, is_ours: bool, signal: Signal) -> Result<(Measure, f64), String> {
    let (unit, scale) = Measure::base_unit(&part.unit);
    let signal = match (unit, signal) {
        (Measure::BYTES, _) => Signal::Memory,
        ("none", _) | (Measure::NANOSECONDS, Signal::Memory) => Signal::Cpu,
        (Measure::NANOSECONDS, _) => signal,
        _ => return Err(format!("the unit {unit:.60} is not one of speedscope's")),
    };
    let mut measure = match &*part.name {
        Measure::WALL_CLOCK if is_ours => Measure::wall_clock(0),
        Measure::TASKS if is_ours => Measure::tasks(0),
        Measure::CPU_CLOCK if is_ours => Measure::cpu_clock(0),
        event if is_ours => Measure::counter(checked_name(event)?, 1),
        _ if signal == Signal::Memory => Measure::counter("space", 1),
        _ => signal.measure(),
    };
    if unit != "none" {
        (measure.unit, measure.period) = (unit.into(), u64::from(measure.mode == Mode::Cpu));
    }
    Ok((measure, scale as f64))
}

impl Part {
    /// Calls `add` with each stack, root first, and its weight.
    fn visit(&self, mut add: impl FnMut(&[u32], f64) -> Result<(), String>) -> Result<(), String> {
        if self.samples.len() != self.weights.len() {
            return Err("its samples and weights differ in number".into());
        }
        (self.samples.iter().zip(&self.weights)).try_for_each(|it| add(it.0, *it.1))?;
        let (mut path, mut last) = (Vec::new(), 0.0);
        for event in &self.events {
            if !path.is_empty() {
                add(&path, event.at - last)?;
            }
            last = event.at;
            match event.action {
                Action::Open => path.push(event.frame),
                Action::Close if path.pop() == Some(event.frame) => {}
                Action::Close => return Err("a frame is closed that is not the innermost".into()),
            }
            check_depth(path.len())?;
        }
        Ok(())
    }
}

pub(super) fn read(file: File, signal: Signal, room: &Room) -> Result<Vec<Profile>, String> {
    let (mut stacks, is_ours) = (Stacks::new(room), file.exporter == "pilotlight");
    let locations = file.shared.frames.iter().map(|frame| {
        let (file, line) = (frame.file.as_deref().unwrap_or_default(), frame.line);
        let line = line.and_then(|it| u32::try_from(it).ok()).unwrap_or(0);
        let (name, language) = match frame.name.strip_suffix("_[k]") {
            Some(name) if !name.is_empty() => (name, Language::Kernel),
            _ => (&*frame.name, Language::of_file(file)),
        };
        let place = format!(" ({file}:{line})");
        let name = name.strip_suffix(&place).unwrap_or(name);
        stacks.location((name, file), [0, line], language)
    });
    let locations = locations.collect::<Result<Vec<LocationId>, _>>()?;
    let mut lists = IndexMap::<Measure, Vec<Sample>>::new();
    for (number, part) in (1..).zip(&file.profiles) {
        let (measure, scale) = measure(part, is_ours, signal)?;
        let thread = Some(checked_name(&part.name)?).filter(|_| file.profiles.len() > 1);
        let labels = (stacks.tables).add_labels(thread.map(|name| (label::THREAD_NAME, name)));
        let is_counted = measure.mode == Mode::Cpu && measure.period == 0;
        let (samples, mut carry) = (lists.entry(measure).or_default(), 0.0);
        let added = part.visit(|path, weight| {
            if weight < 0.0 {
                return Err("a weight is negative, or the events are out of order".into());
            }
            // The fraction goes to the next, so that the total stays.
            let exact = weight * scale + carry;
            let value = exact.round() as u64;
            carry = exact - exact.round();
            let path = path.iter().rev().map(|&index| {
                let found = locations.get(index as usize).copied();
                found.ok_or_else(|| format!("frame {index} is not in the file"))
            });
            let stack = stacks.stack(path.collect::<Result<_, _>>()?)?;
            samples.extend((value > 0).then_some(Sample {
                stack,
                process: LabelsId::EMPTY,
                labels,
                timestamp: None,
                value,
                count: if is_counted { value } else { 1 },
            }));
            Ok(())
        });
        added.map_err(|cause| format!("profile {number}: {cause}"))?;
        if lists.len() > MAX_MEASURES {
            return Err(format!("the file has over {MAX_MEASURES} events"));
        }
    }
    super::check_bytes(stacks.tables.heap_bytes() * lists.len())?;
    room.take(stacks.tables.footprint() * (1 + lists.len()))?;
    let profiles = lists.into_iter().map(|(measure, samples)| {
        let mut profile = Profile {
            tables: stacks.tables.clone(),
            samples,
            ..Profile::new(measure)
        };
        profile.aggregate();
        profile
    });
    Ok(profiles.collect())
}
