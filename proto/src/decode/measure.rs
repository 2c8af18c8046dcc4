//! What a wire profile measures, and how its values become the model's.

use profiler_model::{Kind, Measure, Mode};

use super::dictionary::Dictionary;
use super::{Result, invalid};
use crate::{keys, wire};

/// How the values of a wire profile become the model's.
#[derive(Clone, Copy)]
pub(super) struct Values {
    /// What one sample adds to a value. With `None`, a value is one observation.
    per_sample: Option<u64>,
    /// What one sample, or else one unit, is worth in the model.
    scale: u64,
}

impl Values {
    pub fn value_and_count(self, amount: u64) -> (u64, u64) {
        let units = amount / self.per_sample.unwrap_or(1);
        let count = self.per_sample.map_or(1, |_| units);
        (units.saturating_mul(self.scale), count)
    }
}

pub(super) fn read(
    dictionary: &Dictionary<'_>,
    profile: &wire::Profile,
) -> Result<(Measure, Kind, Values)> {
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
        // A sample is neither a byte nor a nanosecond.
        let is_period = match Measure::base_unit(sample_type.1) {
            (Measure::BYTES, _) => false,
            (Measure::NANOSECONDS, 1) => period > 1,
            _ => period > 0,
        };
        is_period && sample_type == period_type && profile.samples.iter().all(whole)
    };
    let (stated, per_sample) = match (sample_type, period_type) {
        (("", _), _) => return invalid("a profile has no sample type"),
        (("samples", _), ("", _)) => (Measure::cpu_clock(0), Some(1)),
        (("samples", _), _) => (event(period_type, period), Some(1)),
        _ if event(sample_type, 1).canonical(Kind::Sum).0.mode == Mode::Wall => {
            (event(sample_type, 1), None)
        }
        _ if in_whole_periods() => (event(sample_type, period), Some(period)),
        _ => (event(sample_type, 1), None),
    };
    let (mut name, mut kind) = (None, None);
    for (key, value) in dictionary.attributes(&profile.attribute_indices)? {
        match key {
            keys::EVENT => name = Some(dictionary.text(value)?.into_owned()),
            keys::KIND => kind = Some(dictionary.text(value)?.parse().or_else(invalid)?),
            _ => {}
        }
    }
    let named = |measure: Measure| Measure {
        event: name.clone().unwrap_or(measure.event),
        ..measure
    };
    let kind = kind.unwrap_or_else(|| named(stated.clone()).usual_kind());
    let (mut measure, scale) = stated.canonical(kind);
    if measure.mode == Mode::Wall {
        measure.period = period.saturating_mul(Measure::base_unit(period_type.1).1);
    }
    Ok((named(measure), kind, Values { per_sample, scale }))
}
