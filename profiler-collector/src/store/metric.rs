//! What may be added to what.

use profiler_model::{Kind, Measure, Mode, Profile};

/// Amounts that may be combined: they differ at most in their sampling period.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Metric {
    pub mode: Mode,
    pub event: String,
    /// A [`Measure::amount_unit`].
    pub unit: String,
    pub kind: Kind,
}

impl Metric {
    pub fn new(measure: &Measure, kind: Kind) -> Self {
        Self {
            mode: measure.mode,
            event: measure.event.clone(),
            unit: measure.amount_unit().into(),
            kind,
        }
    }

    pub fn of(profile: &Profile) -> Self {
        Self::new(&profile.measure, profile.kind())
    }

    /// With the unit and kind that go with the event's name.
    pub fn usual(mode: Mode, event: &str) -> Self {
        let mut measure = Measure {
            mode,
            ..Measure::counter(event, 1)
        };
        measure.unit = measure.usual_unit().into();
        Self::new(&measure, measure.usual_kind())
    }

    pub fn cpu_time() -> Self {
        Self::usual(Mode::Cpu, Measure::CPU_CLOCK)
    }

    pub fn includes(&self, measure: &Measure, kind: Kind) -> bool {
        (self.mode, self.kind, &self.event) == (measure.mode, kind, &measure.event)
            && self.unit == measure.amount_unit()
    }

    /// Whether its event is that of `asked`, or that in some family: `block:delay` for `delay`.
    pub fn answers_to(&self, asked: &Self) -> bool {
        let family = self.event.strip_suffix(&asked.event);
        self.mode == asked.mode && family.is_some_and(|it| it.is_empty() || it.ends_with(':'))
    }

    /// The measure whose values are its amounts.
    pub fn measure(&self) -> Measure {
        let mut measure = Measure {
            mode: self.mode,
            event: self.event.clone(),
            unit: self.unit.clone(),
            period: u64::from(self.mode == Mode::Cpu),
        };
        if self.unit == Measure::SAMPLES {
            (measure.unit, measure.period) = (measure.usual_unit().into(), 0);
        }
        measure
    }

    pub fn empty_profile(&self) -> Profile {
        let mut profile = Profile::new(self.measure());
        profile.set_kind(self.kind);
        profile
    }

    /// The memory that it takes in a list or two.
    pub fn bytes(&self) -> usize {
        3 * (96 + self.event.len() + self.unit.len())
    }
}

/// How to read a measure that version 1 of a store holds: in its sender's unit, and without a kind.
pub(crate) struct Upgrade {
    pub measure: Measure,
    pub kind: Kind,
    /// What to multiply its values by.
    pub scale: u64,
}

impl Upgrade {
    /// Snapshots that roll-up has added up cannot be parted again, so they stay a sum.
    pub fn of(stored: &Measure, is_rolled_up: bool) -> Self {
        let kind = match is_rolled_up {
            true => Kind::Sum,
            false => stored.usual_kind(),
        };
        let (measure, scale) = stored.canonical(kind);
        Self {
            measure,
            kind,
            scale,
        }
    }
}
