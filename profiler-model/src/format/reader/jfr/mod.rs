//! Reads Java's flight recordings, as the JDK and async-profiler write them. The measures have the
//! names that Pyroscope gives them.

mod chunk;
mod stacks;

use indexmap::IndexMap;

use self::chunk::{Chunk, MAGIC, Value};
use self::stacks::Stacks;
use super::{MAX_LABELS, MAX_MEASURES, check_bytes, checked_name};
use crate::{Copier, Kind, LabelsId, Measure, Mode, Profile, Room, Sample, Tables, Window, label};

/// What async-profiler samples at where its setting is 0.
const DEFAULT_CPU_PERIOD: u64 = 10_000_000;
const DEFAULT_WALL_PERIOD: u64 = 50_000_000;
const NO_PERIOD: &str = "The JDK samples only some of the threads that run Java code, so its samples are counted, and are no CPU time.";

/// An event's class, the measure that counts it, and the measure of one of its fields.
#[rustfmt::skip]
const WEIGHED: &[(&str, &str, &str, &str)] = &[
    ("jdk.ObjectAllocationInNewTLAB", "alloc_in_new_tlab_objects", "alloc_in_new_tlab_bytes", "tlabSize"),
    ("jdk.ObjectAllocationOutsideTLAB", "alloc_outside_tlab_objects", "alloc_outside_tlab_bytes", "allocationSize"),
    ("jdk.ObjectAllocationSample", "alloc_sample_objects", "alloc_sample_bytes", "weight"),
    ("profiler.Malloc", "memory:malloc_objects", "memory:malloc_bytes", "size"),
    ("profiler.LiveObject", "memory:live", "", ""),
    ("jdk.JavaMonitorEnter", "mutex:contentions", "mutex:delay", "duration"),
    ("jdk.ThreadPark", "block:contentions", "block:delay", "duration"),
];

/// The labels that a sender keeps beside a recording, whose events refer to them by number.
pub trait Contexts {
    fn labels(&self, context: u64) -> Vec<(&str, &str)>;
    /// Empty if there is none.
    fn string(&self, id: u64) -> &str;
}

impl Contexts for () {
    fn labels(&self, _: u64) -> Vec<(&str, &str)> {
        Vec::new()
    }

    fn string(&self, _: u64) -> &str {
        ""
    }
}

fn check_labels(labels: &[(&str, &str)]) -> Result<(), String> {
    if labels.len() > MAX_LABELS {
        return Err(format!("an event has over {MAX_LABELS} labels"));
    }
    (labels.iter()).try_for_each(|it| checked_name(it.0).and(checked_name(it.1)).map(drop))
}

pub(super) fn recognizes(bytes: &[u8]) -> bool {
    bytes.starts_with(MAGIC)
}

/// What a chunk says of its sampling. All of these are async-profiler's.
#[derive(Default)]
struct Settings {
    event: String,
    interval: Option<u64>,
    wall: Option<u64>,
}

impl Settings {
    fn of(chunk: &Chunk<'_>) -> Result<Self, String> {
        let mut settings = Self::default();
        chunk.events(|class, event| {
            if class == "jdk.ActiveSetting" {
                let value = || chunk.text(event, &["value"]);
                match &*chunk.text(event, &["name"])? {
                    "event" => settings.event = value()?,
                    "interval" => settings.interval = value()?.parse().ok(),
                    "wall" => settings.wall = value()?.parse().ok(),
                    _ => {}
                }
            }
            Ok(())
        })?;
        Ok(settings)
    }

    /// The measures of its samples of running threads, and of all threads.
    fn measures(&self, sent_period: u64) -> [Measure; 2] {
        let or = |stated: Option<u64>, default| match (stated, sent_period) {
            (Some(period @ 1..), _) | (_, period @ 1..) => period,
            (Some(0), _) => default,
            (None, _) => 0,
        };
        let wall = self.wall.filter(|&it| it > 0 || self.event != "wall");
        let wall = or(wall.or(self.interval), DEFAULT_WALL_PERIOD);
        let running = match &*self.event {
            "wall" => Measure::cpu_clock(wall),
            "" | "cpu" | "cpu-clock" | "itimer" | "ctimer" => {
                Measure::cpu_clock(or(self.interval, DEFAULT_CPU_PERIOD))
            }
            event => Measure::counter(event, self.interval.unwrap_or(0)),
        };
        [running, Measure::wall_clock(wall)]
    }
}

/// Each of its amounts: a measure, a value and a count.
type Amounts = Vec<(Measure, u64, u64)>;

fn amounts(
    chunk: &Chunk<'_>,
    (class, event): (&str, Value),
    settings: &Settings,
    sent_period: u64,
) -> Result<Amounts, String> {
    if let Some(&(_, counted, weighed, field)) = WEIGHED.iter().find(|row| row.0 == class) {
        let mut measure = Measure::counter(weighed, 1);
        measure.unit = measure.usual_unit().into();
        let amount = match (field, chunk.number(event, field)?) {
            (_, negative) if negative > i64::MAX as u64 => 0,
            ("duration", ticks) => chunk.nanos(ticks),
            (_, bytes) => bytes,
        };
        return Ok(vec![
            (Measure::counter(counted, 1), 1, 1),
            (measure, amount, 1),
        ]);
    }
    let count = match class {
        "jdk.CPUTimeSample" => {
            let period = chunk.nanos(chunk.number(event, "samplingPeriod")?);
            return Ok(vec![(Measure::cpu_clock(1), period, 1)]);
        }
        "jdk.ExecutionSample" => 1,
        "profiler.WallClockSample" => chunk.number(event, "samples")?,
        _ => return Ok(Vec::new()),
    };
    let state = chunk.text(event, &["state", "name"])?;
    let is_only_wall = settings.event == "wall";
    let is_wall = class != "jdk.ExecutionSample"
        || is_only_wall
        || settings.wall.is_some() && state != "STATE_DEFAULT";
    let [running, all] = settings.measures(sent_period);
    let mut amounts = Vec::new();
    if !is_wall || is_only_wall && state != "STATE_SLEEPING" {
        amounts.push((running, count, count));
    }
    if is_wall {
        amounts.push((all.clone(), count.saturating_mul(all.period), count));
    }
    Ok(amounts)
}

/// `sent_period` is that of samples in nanoseconds, for a file that does not say; 0 if unknown.
pub(super) fn read(
    bytes: &[u8],
    sent_period: u64,
    contexts: &dyn Contexts,
    room: &Room,
) -> Result<Vec<Profile>, String> {
    let (mut rest, mut reader) = (bytes, Reader::default());
    loop {
        let start = bytes.len() - rest.len();
        // What a chunk needs is gone before the next.
        let own = Room::new(room.left().min(super::MAX_MEMORY_BYTES));
        let chunk = Chunk::take(&mut rest, &own);
        let added = chunk.and_then(|chunk| reader.add(&chunk, sent_period, contexts, &own));
        if own.was_exceeded() {
            room.fits(room.left().saturating_add(1))?;
            check_bytes(usize::MAX)?;
        }
        added.map_err(|cause| format!("the flight recording's chunk at byte {start}: {cause}"))?;
        if rest.is_empty() {
            return reader.finish(room);
        }
    }
}

#[derive(Default)]
struct Reader {
    tables: Tables,
    samples: IndexMap<Measure, Vec<Sample>>,
    count: usize,
    window: Window,
}

impl Reader {
    fn add(
        &mut self,
        chunk: &Chunk<'_>,
        sent_period: u64,
        contexts: &dyn Contexts,
        room: &Room,
    ) -> Result<(), String> {
        let (settings, mut stacks) = (Settings::of(chunk)?, Stacks::new(chunk, room));
        self.window = self.window.union(chunk.window);
        chunk.events(|class, event| {
            let amounts = amounts(chunk, (class, event), &settings, sent_period)?;
            for (measure, value, count) in amounts.into_iter().filter(|it| it.1 > 0) {
                chunk.spend(measure.event.len() / 8)?;
                let mut labels = stacks.labels(event, contexts, &mut self.tables)?;
                if measure.mode == Mode::Wall {
                    labels = self.with_state(labels, &chunk.text(event, &["state", "name"])?);
                }
                let is_timed = measure.usual_kind() == Kind::Sum && chunk.window.start > 0;
                let time = chunk.time(chunk.number(event, "startTime")?);
                self.samples.entry(measure).or_default().push(Sample {
                    stack: stacks.stack(event, &mut self.tables)?,
                    process: LabelsId::EMPTY,
                    labels,
                    timestamp: is_timed.then_some(time),
                    value,
                    count,
                });
                self.count += 1;
                room.fits(self.bytes())?;
                if self.samples.len() > MAX_MEASURES {
                    return Err(format!("it has over {MAX_MEASURES} events and periods"));
                }
            }
            Ok(())
        })
    }

    fn with_state(&mut self, labels: LabelsId, state: &str) -> LabelsId {
        let state = match state {
            "STATE_SLEEPING" => "sleeping",
            _ => "running",
        };
        let all = self.tables.labels(labels).chain([(label::STATE, state)]);
        let all = Vec::from_iter(all.map(|(name, value)| (name.to_owned(), value.to_owned())));
        self.tables.add_labels(all)
    }

    fn bytes(&self) -> usize {
        self.tables.footprint() + self.count * size_of::<Sample>()
    }

    fn finish(mut self, room: &Room) -> Result<Vec<Profile>, String> {
        let mut bytes = self.bytes();
        room.take(bytes)?;
        let is_time = |it: &Measure| it.event.ends_with("-clock");
        (self.samples).sort_by_cached_key(|it, all| (!is_time(it), usize::MAX - all.len()));
        let mut profiles = Vec::new();
        for (measure, mut samples) in self.samples {
            let mut profile = Profile::new(measure);
            let mut copier = Copier::new(&self.tables, &mut profile.tables);
            samples.iter_mut().for_each(|it| *it = copier.sample(it));
            drop(copier);
            (profile.samples, profile.window) = (samples, self.window);
            if profile.measure == Measure::cpu_clock(0) {
                profile.add_note(NO_PERIOD);
            }
            bytes += profile.tables.footprint();
            room.take(profile.tables.footprint())?;
            check_bytes(bytes)?;
            profiles.push(profile);
        }
        Ok(profiles)
    }
}
