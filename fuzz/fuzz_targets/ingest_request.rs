//! Any bytes as a request to `/ingest` in each format, or as OTLP's JSON, and then every query about it.

#![no_main]

mod budget;

const FORM: &str = "multipart/form-data; boundary=x";
const REQUESTS: [(&str, &str); 7] = [
    ("/ingest?name=a", FORM),
    ("/ingest?name=a&format=jfr&sampleRate=100", FORM),
    ("/ingest?name=a&format=jfr", "text/plain"),
    ("/ingest?name=a.wall", "text/plain"),
    ("/ingest?name=a.inuse_space&format=lines", "text/plain"),
    ("/ingest?name=a&format=speedscope", "application/json"),
    ("/v1development/profiles", "application/json"),
];

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((choices, body)) = budget::expand(input) else {
        return;
    };
    let (uri, kind) = REQUESTS[usize::from(choices) % REQUESTS.len()];
    budget::stored(false, |subject| {
        subject
            .call("POST", uri, &[("content-type", kind)], body)
            .status
            == 200
    });
});
