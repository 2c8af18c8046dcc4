//! What a wire profile measures, and how its values become the model's.

use profiler_model::{Measure, Mode};

use super::dictionary::Dictionary;
use super::{Result, invalid};
use crate::{keys, wire};

/// What the values of a wire profile are.
#[derive(Clone, Copy)]
pub(super) enum Values {
    /// Counts of samples, each worth this much in the model.
    Samples(u64),
    /// Whole multiples of this period.
    Periods(u64),
    /// Amounts in the measure's unit, each from one observation.
    Amounts,
}

impl Values {
    pub fn value_and_count(self, amount: u64) -> (u64, u64) {
        match self {
            Self::Samples(each) => (amount.saturating_mul(each), amount),
            Self::Periods(period) => (amount / period, amount / period),
            Self::Amounts => (amount, 1),
        }
    }
}

pub(super) fn read(
    dictionary: &Dictionary<'_>,
    profile: &wire::Profile,
) -> Result<(Measure, Values)> {
    let names = |value_type: &Option<wire::ValueType>| match value_type {
        Some(found) => Ok((
            dictionary.string(found.type_strindex)?,
            dictionary.string(found.unit_strindex)?,
        )),
        None => Result::Ok(("", "")),
    };
    let (sample_type, period_type) = (names(&profile.sample_type)?, names(&profile.period_type)?);
    let Ok(period) = u64::try_from(profile.period) else {
        return invalid(format!(
            "a profile has the negative period {}",
            profile.period
        ));
    };
    let event = |(name, unit): (&str, &str), period| Measure {
        mode: Mode::Cpu,
        event: if name == "cpu" {
            Measure::CPU_CLOCK
        } else {
            name
        }
        .into(),
        unit: unit.into(),
        period,
    };
    let in_whole_periods = || {
        let whole = |sample: &wire::Sample| {
            !sample.values.is_empty()
                && sample
                    .values
                    .iter()
                    .all(|value| value % profile.period == 0)
        };
        period > 0 && sample_type == period_type && profile.samples.iter().all(whole)
    };
    const WALL: (&str, &str) = ("wall", Measure::NANOSECONDS);
    let (mut measure, values) = match (sample_type, period_type) {
        (("", _), _) => return invalid("a profile has no sample type"),
        (WALL, _) => (Measure::wall_clock(period), Values::Amounts),
        (("samples", _), WALL) if period > 0 => {
            (Measure::wall_clock(period), Values::Samples(period))
        }
        (("samples", _), ("", _)) => (Measure::cpu_clock(0), Values::Samples(1)),
        (("samples", _), _) => (event(period_type, period), Values::Samples(1)),
        _ if in_whole_periods() => (event(sample_type, period), Values::Periods(period)),
        _ => (event(sample_type, 1), Values::Amounts),
    };
    for (key, value) in dictionary.attributes(&profile.attribute_indices)? {
        if key == keys::EVENT {
            measure.event = dictionary.text(value)?.into_owned();
        }
    }
    Ok((measure, values))
}
