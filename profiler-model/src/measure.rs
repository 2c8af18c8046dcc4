//! What a value means: its unit, and how the values of different times combine.
//!
//! Senders spell one thing in many ways. [`Measure::canonical`] gives the one spelling that is
//! stored: `itimer` in `ms`, sampled every 10, becomes `cpu-clock` in `nanoseconds`, every 10,000,000.

use std::fmt;
use std::str::FromStr;

use crate::{Measure, Mode, Profile};

/// How the values of different times combine.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Kind {
    /// What happened during the profile's window, such as CPU time. Profiles add up.
    #[default]
    Sum,
    /// What there was at one moment, such as memory in use. A process's snapshots are averaged.
    Level,
    /// All that has happened since the process started. Its last snapshot holds the earlier ones.
    Cumulative,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Sum => "sum",
            Self::Level => "level",
            Self::Cumulative => "cumulative",
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for Kind {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut all = [Self::Sum, Self::Level, Self::Cumulative].into_iter();
        all.find(|kind| kind.name() == text)
            .ok_or_else(|| format!("the kind is `sum`, `level` or `cumulative`, not {text:?}"))
    }
}

/// What a measure's amounts are, for a reader.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Quantity {
    CpuTime,
    WallTime,
    /// The wall time of goroutines and async tasks.
    TaskTime,
    /// Time spent blocked.
    Waiting,
    /// Any other time.
    Time,
    Bytes,
    Count,
    /// In a unit that is not known here.
    Other,
}

impl Quantity {
    pub fn name(self) -> &'static str {
        match self {
            Self::CpuTime => "cpu",
            Self::WallTime => "wall",
            Self::TaskTime => "tasks",
            Self::Waiting => "waiting",
            Self::Time => "time",
            Self::Bytes => "bytes",
            Self::Count => "count",
            Self::Other => "other",
        }
    }
}

const CPU_TYPES: &[&str] = &["cpu", "cpu-time", "cpu-clock", "itimer", "ctimer"];
const WALL_TYPES: &[&str] = &["wall", "wall-time", "wall-clock", "wallclock"];
const WAITING_TYPES: &[&str] = &[
    "delay",
    "lock",
    "lock_time",
    "mutex_duration",
    "block_duration",
    "off_cpu",
];
/// Besides those that start with `inuse_`.
const LEVEL_TYPES: &[&str] = &[
    "goroutine",
    "goroutines",
    "goroutineleak",
    "goroutine_leak",
    "live",
];

/// Spellings, the unit that they become, and how many of that one of them is.
#[rustfmt::skip]
const UNITS: &[(&[&str], &str, u64)] = &[
    (&["nanoseconds", "nanosecond", "nanos", "ns"], Measure::NANOSECONDS, 1),
    (&["microseconds", "microsecond", "us", "µs"], Measure::NANOSECONDS, 1_000),
    (&["milliseconds", "millisecond", "ms"], Measure::NANOSECONDS, 1_000_000),
    (&["seconds", "second", "s"], Measure::NANOSECONDS, 1_000_000_000),
    (&["bytes", "byte", "By", "B"], Measure::BYTES, 1),
    // As pprof reads them.
    (&["kilobytes", "kilobyte", "kB", "KB", "kb", "KiB", "KiBy"], Measure::BYTES, 1 << 10),
    (&["megabytes", "megabyte", "MB", "mb", "MiB", "MiBy"], Measure::BYTES, 1 << 20),
    (&["gigabytes", "gigabyte", "GB", "gb", "GiB", "GiBy"], Measure::BYTES, 1 << 30),
    (&["count", "counts", "1", Measure::SAMPLES], Measure::COUNT, 1),
];

impl Measure {
    pub const BYTES: &str = "bytes";
    pub const COUNT: &str = "count";
    /// The unit of amounts whose period is unknown.
    pub const SAMPLES: &str = "samples";

    /// The unit that `unit` is converted to, and the factor. An unknown one stays as it is.
    pub fn base_unit(unit: &str) -> (&str, u64) {
        let known = UNITS.iter().find(|row| row.0.contains(&unit));
        known.map_or((unit, 1), |row| (row.1, row.2))
    }

    /// The same measure as it is stored, and what to multiply its values by.
    ///
    /// Bytes, and values of any `kind` but a sum, are whole amounts: their period is 1.
    pub fn canonical(&self, kind: Kind) -> (Self, u64) {
        let (unit, factor) = Self::base_unit(&self.unit);
        let period = self.period.saturating_mul(factor);
        let mut measure = Self {
            unit: unit.into(),
            period,
            ..self.clone()
        };
        let is_one_of = |types: &[&str]| unit == Self::NANOSECONDS && types.contains(&&*self.event);
        if self.mode == Mode::Wall {
            return (measure, factor);
        } else if (is_one_of(WALL_TYPES) || is_one_of(&[Self::TASKS])) && period > 0 {
            // A period of 1 only said that the values were amounts.
            let stated = if self.period > 1 { period } else { 0 };
            return match &*self.event {
                Self::TASKS => (Self::tasks(stated), period),
                _ => (Self::wall_clock(stated), period),
            };
        } else if is_one_of(CPU_TYPES) {
            measure.event = Self::CPU_CLOCK.into();
        }
        if period > 0 && (unit == Self::BYTES || kind != Kind::Sum) {
            measure.period = 1;
            return (measure, period);
        }
        (measure, 1)
    }

    /// The event without its family: `delay` for `block:delay`.
    pub fn sample_type(&self) -> &str {
        self.event.rsplit(':').next().unwrap_or_default()
    }

    /// The kind that goes with the event's name. A profile may [say otherwise](Profile::set_kind).
    pub fn usual_kind(&self) -> Kind {
        match self.sample_type() {
            name if name.starts_with("inuse_") || LEVEL_TYPES.contains(&name) => Kind::Level,
            _ => Kind::Sum,
        }
    }

    /// The unit that goes with the event's name.
    pub fn usual_unit(&self) -> &'static str {
        let name = self.sample_type();
        let types = [CPU_TYPES, WALL_TYPES, WAITING_TYPES];
        if self.mode == Mode::Wall
            || name.ends_with("-clock")
            || types.iter().any(|types| types.contains(&name))
        {
            Self::NANOSECONDS
        } else if ["_space", "_size", "_bytes"].map(|end| name.ends_with(end)) != [false; 3] {
            Self::BYTES
        } else {
            Self::COUNT
        }
    }

    /// What `value` amounts to, in [`Self::amount_unit`].
    pub fn amount(&self, value: u64) -> u64 {
        self.weight(value).max(value)
    }

    /// `unit` or, where the period is unknown, [`Self::SAMPLES`].
    pub fn amount_unit(&self) -> &str {
        match self.weight(1) {
            0 => Self::SAMPLES,
            _ => &self.unit,
        }
    }

    pub fn quantity(&self) -> Quantity {
        let name = self.sample_type();
        match self.amount_unit() {
            Self::BYTES => Quantity::Bytes,
            Self::COUNT | Self::SAMPLES => Quantity::Count,
            Self::NANOSECONDS if WAITING_TYPES.contains(&name) => Quantity::Waiting,
            Self::NANOSECONDS if self.is_of_tasks() => Quantity::TaskTime,
            Self::NANOSECONDS if self.mode == Mode::Wall => Quantity::WallTime,
            // perf writes modifiers after a colon, as in `cpu-clock:u`.
            Self::NANOSECONDS if CPU_TYPES.contains(&name) || self.event.contains("-clock") => {
                Quantity::CpuTime
            }
            Self::NANOSECONDS => Quantity::Time,
            _ => Quantity::Other,
        }
    }

    /// An amount in `unit`, as a table shows it. Bytes are scaled by 1,024, as pprof does.
    pub fn show(amount: u64, unit: &str) -> String {
        match (unit, amount) {
            (Self::NANOSECONDS, 1_000_000_000..) => format!("{:.2}s", amount as f64 / 1e9),
            (Self::NANOSECONDS, _) => format!("{:.1}ms", amount as f64 / 1e6),
            (Self::BYTES, ..1024) => format!("{amount} B"),
            (Self::BYTES, _) => {
                let power = (amount.ilog2() / 10).min(4);
                let name = ["kB", "MB", "GB", "TB"][power as usize - 1];
                format!(
                    "{:.1} {name}",
                    amount as f64 / (1_u64 << (10 * power)) as f64
                )
            }
            _ => amount.to_string(),
        }
    }

    /// Says what a total `amount` is, unless the event's name says it all, as that of a clock does.
    pub fn caption(&self, kind: Kind, amount: u64) -> Option<String> {
        let what = match self.quantity() {
            Quantity::Waiting => " of waiting".into(),
            Quantity::Other => format!(" {}", self.unit),
            Quantity::Bytes => String::new(),
            _ if kind == Kind::Sum => return None,
            _ => String::new(),
        };
        let how = match kind {
            Kind::Sum => "",
            Kind::Level => ", averaged over snapshots",
            Kind::Cumulative => " since the process started",
        };
        let amount = Self::show(amount, self.amount_unit());
        let by = match &*self.event {
            Self::RESIDENT | Self::RESIDENT_GROWTH => format!(", {}", Self::FIRST_TOUCH),
            _ => String::new(),
        };
        Some(format!("{}: {amount}{what}{how}{by}", self.event))
    }
}

impl Profile {
    /// Unless it is a sum, the profile is one snapshot of each of its processes, at the start of
    /// its window. A process that holds nothing has one sample whose value and count are 0.
    pub fn kind(&self) -> Kind {
        self.tables
            .kind
            .unwrap_or_else(|| self.measure.usual_kind())
    }

    /// The kind is kept with the tables, so set it after replacing them.
    pub fn set_kind(&mut self, kind: Kind) {
        self.tables.kind = Some(kind);
    }

    /// The [`Measure::caption`] of its total.
    pub fn caption(&self) -> Option<String> {
        let amount = self.measure.amount(self.total());
        self.measure.caption(self.kind(), amount)
    }
}
