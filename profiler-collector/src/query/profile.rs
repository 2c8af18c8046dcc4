//! The merged profile, as a file in one of the formats.

use std::time::SystemTime;

use profiler_model::format::{FlameGraph, Format, Options};
use prost::Message;

use super::call::or;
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
    let profile = match encoding {
        // OTLP marks the runtime's frames, and leaves the choice to its reader.
        Encoding::Otlp => call.store.profile(&call.query, call.params.all_labels)?,
        _ => call.profile(&call.query)?,
    };
    let options = Options {
        lines: call.params.lines,
    };
    let mut data = Vec::new();
    match encoding {
        Encoding::FlameGraph => {
            serde_json::to_writer(&mut data, &FlameGraph::new(&profile, options))
                .map_err(Failure::unavailable)?
        }
        Encoding::Otlp => {
            let first_id = u128::from(unix_nanos(SystemTime::now())) << 64;
            data = profiler_proto::encode(&profile, first_id).encode_to_vec();
        }
        Encoding::File(format) => format
            .write(&profile, options, &mut data)
            .map_err(Failure::unavailable)?,
    }
    Ok(api::ProfileAnswer {
        data,
        content_type: content_type.into(),
        file_name: file_name.into(),
        notes: profile.notes,
    })
}
