//! Requests as other senders write them: in JSON, and without ids or services.

use profiler_model::{Quantity, label};
use profiler_proto::{complete, decode, from_json, parse, profile_ids};
use proptest::prelude::*;

/// The shape of the OpenTelemetry eBPF profiler's off-CPU time, with both spellings of keys and numbers.
const OFF_CPU: &str = r#"{
  "resourceProfiles": [{
    "resource": { "attributes": [
      { "key": "process.executable.name", "value": { "stringValue": "shop" } },
      { "key": "process.pid", "value": { "intValue": "7" } } ] },
    "scope_profiles": [{ "profiles": [{
      "sampleType": { "typeStrindex": 1, "unitStrindex": "2" }, "periodType": null, "later": [{}],
      "timeUnixNano": "1700000000000000000", "durationNano": 5e9,
      "samples": [{ "stackIndex": 1, "linkIndex": 1, "values": ["300", 200],
                    "timestampsUnixNano": ["1700000001000000000", 1700000002000000000] }] }] }] }],
  "dictionary": {
    "stringTable": ["", "off_cpu", "nanoseconds", "shop", "profile.frame.type"],
    "attributeTable": [{}, { "keyStrindex": 4, "value": { "stringValue": "native" } }],
    "mappingTable": [{}, { "memoryStart": "4198400", "fileOffset": "4096", "filenameStrindex": 3 }],
    "locationTable": [{}, { "mappingIndex": 1, "address": "4198416", "attributeIndices": [1] }],
    "stackTable": [{}, { "locationIndices": [1] }],
    "linkTable": [{}, { "traceId": "4bf92f3577b34da6a3ce929d0e0e4736", "spanId": "APBnqgupArc=" }] }
}"#;

#[test]
fn off_cpu_time_gets_a_service_and_keeps_its_link() {
    let mut request = parse(&from_json(OFF_CPU.as_bytes()).unwrap()).unwrap();
    complete(&mut request, || 10);
    let once = request.clone();
    complete(&mut request, || 20);
    assert_eq!(
        (&request, Vec::from_iter(profile_ids(&request))),
        (&once, vec![6])
    );

    let profile = &decode(&request).unwrap()[0];
    assert_eq!(profile.measure.quantity(), Quantity::Waiting);
    assert_eq!(profile.measure.amount(profile.total()), 500);
    let sample = &profile.samples[1];
    assert_eq!(sample.timestamp, Some(1_700_000_002_000_000_000));
    let names = [
        label::SERVICE_NAME,
        label::PROCESS_PID,
        label::TRACE_ID,
        label::SPAN_ID,
    ];
    let expected = [
        "shop",
        "7",
        "4bf92f3577b34da6a3ce929d0e0e4736",
        "00f067aa0ba902b7",
    ];
    assert_eq!(
        names.map(|name| profile.label(sample, name)),
        expected.map(Some)
    );
    let leaf = profile.tables[sample.stack].locations[0];
    assert_eq!(
        profile.tables.frames(leaf).next().unwrap().name,
        "shop+0x1010"
    );
}

#[test]
fn an_abort_marker_makes_its_stack_incomplete() {
    let marker = r#"{ "keyStrindex": 4, "value": { "stringValue": "abort-marker" } }"#;
    let json = (OFF_CPU.replace(r#""native" } }"#, &format!(r#""native" }} }}, {marker}"#)))
        .replace(
            r#"Indices": [1] }],
    "stackT"#,
            r#"Indices": [1] }, { "address": 4001, "attributeIndices": [2] }], "stackT"#,
        )
        .replace(r#""locationIndices": [1]"#, r#""locationIndices": [1, 2]"#);
    let request = parse(&from_json(json.as_bytes()).unwrap()).unwrap();
    let profile = &decode(&request).unwrap()[0];
    let stack = &profile.tables[profile.samples[0].stack];
    let marker = profile.tables.ending_marker(stack.ending).unwrap();
    assert_eq!(
        (stack.locations.len(), &*marker),
        (1, "[incomplete: aborted_by_sender]")
    );
}

#[test]
fn a_wrong_value_is_named() {
    for (old, new, cause) in [
        (
            r#""stackIndex": 1"#,
            r#""stackIndex": 4294967297"#,
            "stackIndex",
        ),
        (r#""stackIndex": 1"#, r#""stackIndex": 1.5"#, "stackIndex"),
        (
            r#""stackTable": [{}"#,
            r#""stackTable": [null"#,
            "stackTable",
        ),
        ("4bf9", "4bfx", "traceId"),
    ] {
        let error = from_json(OFF_CPU.replace(old, new).as_bytes()).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn what_is_taken_as_json_is_protobuf(at in 0..OFF_CPU.len(), new in r#"[0-9a-z"\[\]{},:-]{0,3}"#) {
        let json = [&OFF_CPU[..at], &new, &OFF_CPU[at + 1..]].concat();
        if let Ok(bytes) = from_json(json.as_bytes()) {
            prop_assert!(bytes.len() < json.len() && parse(&bytes).is_ok());
        }
    }
}
