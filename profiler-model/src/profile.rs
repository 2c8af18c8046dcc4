//! A profile: what was measured, when, and the samples.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use crate::{LabelsId, StackId, Tables};

/// Which of a thread's time is sampled.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Mode {
    /// Only while it runs. A sample's value counts periods.
    #[default]
    Cpu,
    /// All of it. A sample's value is in nanoseconds.
    Wall,
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Cpu => "cpu",
            Self::Wall => "wall",
        })
    }
}

impl FromStr for Mode {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text {
            "cpu" => Ok(Self::Cpu),
            "wall" => Ok(Self::Wall),
            _ => Err(format!("the mode is `cpu` or `wall`, not {text:?}")),
        }
    }
}

/// What a profile measures.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Measure {
    pub mode: Mode,
    /// What triggers a sample, such as `cpu-clock`, `cycles` or `page-faults`.
    pub event: String,
    /// The unit of `period`: `nanoseconds` for clocks, `count` for other events.
    pub unit: String,
    /// The mean distance between two samples; 0 if unknown.
    pub period: u64,
}

impl Measure {
    /// The event of CPU-time profiles.
    pub const CPU_CLOCK: &str = "cpu-clock";
    /// The event of wall-clock profiles.
    pub const WALL_CLOCK: &str = "wall-clock";
    /// The unit of both clocks.
    pub const NANOSECONDS: &str = "nanoseconds";

    /// CPU time, sampled every `period` nanoseconds on average.
    pub fn cpu_clock(period: u64) -> Self {
        Self {
            mode: Mode::Cpu,
            event: Self::CPU_CLOCK.into(),
            unit: Self::NANOSECONDS.into(),
            period,
        }
    }

    /// Elapsed time, sampled every `period` nanoseconds on average.
    pub fn wall_clock(period: u64) -> Self {
        Self {
            mode: Mode::Wall,
            event: Self::WALL_CLOCK.into(),
            unit: Self::NANOSECONDS.into(),
            period,
        }
    }

    /// A counted event such as `page-faults`, sampled once in `period` on average.
    pub fn counter(event: &str, period: u64) -> Self {
        Self {
            mode: Mode::Cpu,
            event: event.into(),
            unit: "count".into(),
            period,
        }
    }

    /// What a sample's `value` amounts to, in `unit`.
    pub fn weight(&self, value: u64) -> u64 {
        match self.mode {
            Mode::Cpu => value.saturating_mul(self.period),
            Mode::Wall => value,
        }
    }

    /// Whether both measure the same thing, at whatever rate.
    pub fn same_kind(&self, other: &Self) -> bool {
        self.mode == other.mode && self.event == other.event && self.unit == other.unit
    }
}

/// A span of Unix time in nanoseconds, from `start` up to but not including `end`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Window {
    pub start: u64,
    pub end: u64,
}

impl Window {
    pub fn duration(self) -> u64 {
        self.end.saturating_sub(self.start)
    }

    pub fn contains(self, time: u64) -> bool {
        (self.start..self.end).contains(&time)
    }

    /// The least window that covers both. The default window covers nothing.
    pub fn union(self, other: Self) -> Self {
        if self == Self::default() {
            other
        } else if other == Self::default() {
            self
        } else {
            Self {
                start: self.start.min(other.start),
                end: self.end.max(other.end),
            }
        }
    }
}

/// One observation of a thread, or the sum of several.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sample {
    pub stack: StackId,
    /// The labels of the process: service, host and so on.
    pub process: LabelsId,
    /// The labels of this sample: thread, CPU, state.
    pub labels: LabelsId,
    /// Unix time in nanoseconds. Sums have none.
    pub timestamp: Option<u64>,
    /// Periods for [`Mode::Cpu`], nanoseconds for [`Mode::Wall`].
    pub value: u64,
    /// How many observations are behind `value`.
    pub count: u64,
}

/// Samples of one [`Measure`], from any number of processes.
#[derive(Clone, Debug)]
pub struct Profile {
    pub measure: Measure,
    pub window: Window,
    /// What a reader should know, such as that an event fell back to the clock.
    pub notes: Vec<String>,
    pub tables: Tables,
    pub samples: Vec<Sample>,
    /// Samples that were taken but not delivered, by reason.
    pub lost: BTreeMap<String, u64>,
}

impl Profile {
    pub fn new(measure: Measure) -> Self {
        Self {
            measure,
            window: Window::default(),
            notes: Vec::new(),
            tables: Tables::default(),
            samples: Vec::new(),
            lost: BTreeMap::new(),
        }
    }

    /// Adds a sample. `value` is 1 for one CPU sample, and nanoseconds for a wall-clock sample.
    pub fn add_sample(
        &mut self,
        stack: StackId,
        process: LabelsId,
        labels: LabelsId,
        timestamp: Option<u64>,
        value: u64,
    ) {
        let count = match self.measure.mode {
            Mode::Cpu => value,
            Mode::Wall => 1,
        };
        self.samples.push(Sample {
            stack,
            process,
            labels,
            timestamp,
            value,
            count,
        });
    }

    /// Counts `count` more samples as lost for `reason`.
    pub fn add_lost(&mut self, reason: &str, count: u64) {
        if count > 0 {
            let total = self.lost.entry(reason.to_owned()).or_default();
            *total = total.saturating_add(count);
        }
    }

    /// Adds a note, unless it is there already.
    pub fn add_note(&mut self, note: &str) {
        if !self.notes.iter().any(|known| known == note) {
            self.notes.push(note.to_owned());
        }
    }

    /// Whether it covers a command from its start to its end, so that its total is that job's cost.
    pub fn is_whole_run(&self) -> bool {
        self.tables.is_whole_run
    }

    /// This is kept with the tables, so set it after replacing them.
    pub fn set_whole_run(&mut self, is_whole: bool) {
        self.tables.is_whole_run = is_whole;
    }

    /// The sum of the samples' values.
    pub fn total(&self) -> u64 {
        self.samples
            .iter()
            .fold(0, |sum, sample| sum.saturating_add(sample.value))
    }

    /// A label of the sample itself or, failing that, of its process.
    pub fn label(&self, sample: &Sample, name: &str) -> Option<&str> {
        let own = self.tables.label(sample.labels, name);
        own.or_else(|| self.tables.label(sample.process, name))
    }
}
