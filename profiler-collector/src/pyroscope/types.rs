//! Pyroscope's profile types, to and from measures.
//!
//! A type's id is `FAMILY:SAMPLE_TYPE:UNIT:PERIOD_TYPE:PERIOD_UNIT`. The family, its `__name__`,
//! matters where a file does not tell what it holds: Go's mutex and block profiles both have `delay`.
//! So an event is `FAMILY:SAMPLE_TYPE`, unless the sample type has only that family.

use profiler_model::{Measure, label};

use super::messages::Type;
use crate::store::Metric;

/// The name that Pyroscope has for the event's sample type.
fn sample_type(measure: &Measure) -> &str {
    match measure.sample_type() {
        Measure::CPU_CLOCK => "cpu",
        Measure::WALL_CLOCK => "wall",
        other => other,
    }
}

/// The family that goes without saying.
fn usual_family(sample_type: &str) -> &str {
    match sample_type {
        "cpu" => "process_cpu",
        "goroutines" => "goroutine",
        name if name.starts_with("alloc_") || name.starts_with("inuse_") => "memory",
        name => name,
    }
}

fn same_family(a: &str, b: &str) -> bool {
    usual_family(a) == usual_family(b)
}

/// The event of a measure that was pushed in `family`.
pub(super) fn event(measure: &Measure, family: &str) -> String {
    let (name, family) = (sample_type(measure), label::normalize(family));
    if family.is_empty() || same_family(&family, name) || measure.event.contains(':') {
        return measure.event.clone();
    }
    format!("{family}:{name}")
}

pub(super) fn type_of(metric: &Metric) -> Type {
    let measure = metric.measure();
    let name = sample_type(&measure);
    let family = match (metric.event.rsplit_once(':'), name) {
        (Some((family, _)), _) => family,
        // An imported file does not say, and time spent on a mutex is time blocked too.
        (None, "delay" | "contentions") => "block",
        (None, _) => usual_family(name),
    };
    let (name, unit) = match metric.unit.as_str() {
        Measure::SAMPLES => ("samples", Measure::COUNT),
        unit => (name, unit),
    };
    let (period_type, period_unit) = match family {
        "process_cpu" => ("cpu", Measure::NANOSECONDS),
        "memory" => ("space", Measure::BYTES),
        "mutex" | "block" => ("contentions", Measure::COUNT),
        _ => (name, unit),
    };
    let parts = [family, name, unit, period_type, period_unit];
    let parts = parts.map(|part| label::normalize(part).into_owned());
    let id = parts.join(":");
    let [name, sample_type, sample_unit, period_type, period_unit] = parts;
    Type {
        id,
        name,
        sample_type,
        sample_unit,
        period_type,
        period_unit,
    }
}

/// CPU samples without a period. The type of CPU time finds them where there is no other.
pub(super) fn is_bare_cpu(metric: &Metric) -> bool {
    metric.event == Measure::CPU_CLOCK && metric.unit == Measure::SAMPLES
}

/// Whether `id` is the metric's type. Its period says nothing about the amounts, and is ignored.
pub(super) fn has_id(metric: &Metric, id: &str) -> bool {
    let (own, parts) = (type_of(metric), Vec::from_iter(id.split(':').take(3)));
    let [family, name, unit] = parts[..] else {
        return false;
    };
    if is_bare_cpu(metric) && has_id(&Metric::cpu_time(), id) {
        return true;
    }
    // Saved dashboards may have the event for both of the first parts.
    let event = label::normalize(&metric.event);
    let is_named = same_family(family, &own.name) && name == own.sample_type;
    unit == own.sample_unit && (is_named || (family == event && name == event))
}
