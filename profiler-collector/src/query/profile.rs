//! The merged profile, as a file in one of the formats.

use std::time::SystemTime;

use profiler_model::Price;
use profiler_model::analysis::{align, level};
use profiler_model::format::{FlameGraph, Format, Options};

use super::call::or;
use super::output::{encoded, written};
use super::{Call, Failure};
use crate::api;
use crate::time::unix_nanos;

#[derive(Clone, Copy)]
enum Encoding {
    FlameGraph,
    Otlp,
    File(Format),
}

const JSON: &str = "application/json";

/// The value of `format`, the encoding, its media type, and the name of its file if it is one to save.
#[rustfmt::skip]
const FORMATS: &[(&str, Encoding, &str, &str)] = &[
    ("flamegraph", Encoding::FlameGraph, JSON, ""),
    ("folded", Encoding::File(Format::Folded), "text/plain; charset=utf-8", "profile.folded"),
    ("pprof", Encoding::File(Format::Pprof), "application/octet-stream", "profile.pb.gz"),
    ("svg", Encoding::File(Format::Svg), "image/svg+xml", "profile.svg"),
    ("speedscope", Encoding::File(Format::Speedscope), JSON, "profile.speedscope.json"),
    ("otlp", Encoding::Otlp, "application/x-protobuf", ""),
];

pub(crate) fn profile(call: &Call) -> Result<api::ProfileAnswer, Failure> {
    let name = or(&call.params.format, "pprof");
    let Some(&(_, encoding, content_type, file_name)) = FORMATS.iter().find(|row| row.0 == name)
    else {
        let names = Vec::from_iter(FORMATS.iter().map(|row| row.0)).join(", ");
        return Err(Failure::Invalid(format!(
            "the format is one of {names}, not {name:?}"
        )));
    };
    let price = match encoding {
        Encoding::FlameGraph | Encoding::File(Format::Speedscope) => Price::TREE,
        Encoding::Otlp | Encoding::File(Format::Pprof) => Price::PROTOBUF,
        Encoding::File(_) => Price::TEXT,
    };
    let mut call = call.resolved()?;
    // OTLP marks the runtime's frames, and leaves the choice to its reader.
    call.params.runtime_frames |= matches!(encoding, Encoding::Otlp);
    let (query, lines) = (&call.query, call.params.lines);
    let (mut profile, options) = (call.overview(query, price)?, Options { lines });
    profile.show(&call.params.view());
    // One side of a comparison: its functions are found again in the other.
    if matches!(encoding, Encoding::FlameGraph) && call.params.base_selector.is_some() {
        let mut other = call.overview(&call.base()?, Price::TABLE)?;
        level([&mut profile, &mut other]);
        align(&mut profile, &other);
    }
    let data = match encoding {
        Encoding::FlameGraph => written(query, |out| {
            Ok(serde_json::to_writer(
                out,
                &FlameGraph::with_ownership(&profile, options, &call.params.ownership()),
            )?)
        }),
        Encoding::Otlp => {
            let first_id = u128::from(unix_nanos(SystemTime::now())) << 64;
            encoded(query, &profiler_proto::encode(&profile, first_id))
        }
        Encoding::File(format) => written(query, |out| format.write(&profile, options, out)),
    }?;
    Ok(api::ProfileAnswer {
        data,
        content_type: content_type.into(),
        file_name: file_name.into(),
        notes: profile.notes,
    })
}
