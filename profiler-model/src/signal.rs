//! What a reader's `--mode` names: a [`Mode`]'s clock, tasks or memory.

use std::fmt;
use std::str::FromStr;

use crate::{Measure, Mode};

/// One of the things that the agent measures.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Signal {
    #[default]
    Cpu,
    /// The wall time of threads.
    Wall,
    /// The wall time of goroutines and async tasks.
    Tasks,
    /// The bytes that are still held.
    Memory,
}

impl Signal {
    const ALL: [Self; 4] = [Self::Cpu, Self::Wall, Self::Tasks, Self::Memory];

    pub fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Wall => "wall",
            Self::Tasks => "tasks",
            Self::Memory => "memory",
        }
    }

    /// Its usual measure. A clock's period is unknown.
    pub fn measure(self) -> Measure {
        match self {
            Self::Cpu => Measure::cpu_clock(0),
            Self::Wall => Measure::wall_clock(0),
            Self::Tasks => Measure::tasks(0),
            Self::Memory => Measure::resident(),
        }
    }

    /// Whether someone who names it, and no event, may mean `measure`.
    pub fn includes(self, measure: &Measure) -> bool {
        match self {
            Self::Cpu => measure.mode == Mode::Cpu && measure.event != Measure::RESIDENT,
            Self::Wall => measure.mode == Mode::Wall && !measure.is_of_tasks(),
            Self::Tasks => measure.is_of_tasks(),
            Self::Memory => measure.sample_type() == Measure::IN_USE,
        }
    }
}

impl From<Mode> for Signal {
    fn from(mode: Mode) -> Self {
        match mode {
            Mode::Cpu => Self::Cpu,
            Mode::Wall => Self::Wall,
        }
    }
}

impl fmt::Display for Signal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for Signal {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let found = Self::ALL.into_iter().find(|it| it.name() == text);
        found.ok_or_else(|| format!("the mode is `cpu`, `wall`, `tasks` or `memory`, not {text:?}"))
    }
}

impl Measure {
    /// The event of the wall time of goroutines and async tasks.
    pub const TASKS: &str = "tasks";
    /// The sample type of the bytes in use, whoever counted them.
    pub const IN_USE: &str = "inuse_space";
    /// The event of resident bytes, by the stack that first touched them.
    pub const RESIDENT: &str = "resident:inuse_space";
    /// The event of the bytes that were first touched in a window, and still held at its end.
    pub const RESIDENT_GROWTH: &str = "resident:alloc_space";
    /// What a reader of either should know.
    pub const FIRST_TOUCH: &str = "by who first touched each page, not who holds it now";

    /// The elapsed time of tasks, sampled every `period` nanoseconds on average.
    pub fn tasks(period: u64) -> Self {
        Self {
            event: Self::TASKS.into(),
            ..Self::wall_clock(period)
        }
    }

    /// Resident memory. A value is in bytes.
    pub fn resident() -> Self {
        Self {
            unit: Self::BYTES.into(),
            ..Self::counter(Self::RESIDENT, 1)
        }
    }

    pub fn is_of_tasks(&self) -> bool {
        self.mode == Mode::Wall && self.event == Self::TASKS
    }
}
