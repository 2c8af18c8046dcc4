//! speedscope's file format: one sampled profile, each call path once with its weight.

use std::io::{self, Write};

use serde_json::json;

use super::Options;
use super::paths::Paths;
use crate::{Measure, Profile};

pub(super) fn write(profile: &Profile, options: Options, out: &mut dyn Write) -> io::Result<()> {
    let measure = &profile.measure;
    let paths = Paths::new(profile, options);
    let frames = paths.steps.iter().map(|step| match &step.source {
        Some((file, line)) => json!({ "name": step.marked_label(), "file": file, "line": line }),
        None => json!({ "name": step.marked_label() }),
    });
    // Without a period, samples are all that there is to count.
    let weighted = measure.weight(1) > 0;
    let weight = |value| {
        if weighted {
            measure.weight(value)
        } else {
            value
        }
    };
    let unit = match measure.amount_unit() {
        unit @ (Measure::NANOSECONDS | Measure::BYTES) => unit,
        _ => "none",
    };
    let file = json!({
        "$schema": "https://www.speedscope.app/file-format-schema.json",
        "exporter": "pilotlight",
        "shared": { "frames": Vec::from_iter(frames) },
        "profiles": [{
            "type": "sampled",
            "name": measure.event,
            "unit": unit,
            "startValue": 0,
            "endValue": weight(profile.total()),
            "samples": Vec::from_iter(paths.values.keys()),
            "weights": Vec::from_iter(paths.values.values().map(|&value| weight(value))),
        }],
    });
    serde_json::to_writer(&mut *out, &file)?;
    writeln!(out)
}
