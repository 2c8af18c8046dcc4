//! Any bytes as an OTLP request, over HTTP or gRPC, and then every query about it.

#![no_main]

mod budget;

use profiler_proto::{GRPC_METHOD, HTTP_PATH, PROTOBUF};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((choices, body)) = budget::expand(input) else {
        return;
    };
    let is_empty = profiler_proto::parse(&body).is_ok_and(|it| it.resource_profiles.is_empty());
    budget::stored(choices & 8 != 0, |subject| {
        let post = |encoding| {
            let headers = [("content-type", PROTOBUF), ("content-encoding", encoding)];
            subject
                .call("POST", HTTP_PATH, &headers, body.clone())
                .status
                == 200
        };
        let call = |frame| {
            subject
                .call("POST", GRPC_METHOD, &[budget::GRPC], frame)
                .status
                == 0
        };
        let is_taken = match choices & 7 {
            0 => call(budget::framed(false, &body)),
            1 => call(budget::framed(true, &body)),
            2 => call(body.clone()),
            3 => post("gzip"),
            4 => post("zstd"),
            _ => post("identity"),
        };
        is_taken && !is_empty
    });
});
