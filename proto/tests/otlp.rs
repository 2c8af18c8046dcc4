//! The wire format: fixed bytes, round trips, what other servers require, and what is refused.

use std::collections::HashSet;

use opentelemetry_proto::tonic::common::v1::{AnyValue, KeyValue, any_value::Value};
use opentelemetry_proto::tonic::profiles::v1development as wire;
use profiler_model::{
    Ending, Language, Line, Location, Measure, Mode, Profile, Sample, Window, label,
};
use profiler_proto::{ExportRequest, decode, encode, parse, profile_ids, split};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use prost::Message;

const START: u64 = 1_700_000_000_000_000_000;

/// A frame, a stack and a sample for each seed, which between them use every part of the model.
fn build(measure: Measure, seeds: &[[u8; 6]]) -> Profile {
    let mut profile = Profile::new(measure);
    profile.window = Window {
        start: START,
        end: START + 1000,
    };
    profile.add_note("a note");
    profile.add_lost("ring buffer full", 3);
    let mut locations = Vec::new();
    for &[a, b, c, d, e, f] in seeds {
        let tables = &mut profile.tables;
        let lines = (0..a % 3).map(|n| Line {
            function: tables.add_function(&format!("f{n};é"), "a.c", b.into()),
            line: c.into(),
        });
        let location = Location {
            lines: lines.collect(),
            module: (b % 2 == 1)
                .then(|| tables.add_module("/bin/app", ["", "abcd"][usize::from(c % 2)])),
            address: u64::from(d) << (e % 57),
            language: Language::ALL[usize::from(e) % Language::ALL.len()],
            runtime_internal: f % 2 == 1,
        };
        locations.push(tables.add_location(location));
        let endings = [
            Ending::Complete,
            Ending::Truncated,
            Ending::Incomplete(tables.add_string("no row")),
        ];
        let stack = tables.add_stack(
            locations
                .iter()
                .rev()
                .take(usize::from(c % 5))
                .copied()
                .collect(),
            endings[usize::from(d % 3)],
        );
        let pid = ["7", "007", ""][usize::from(a % 3)];
        let process = tables.add_labels([
            (label::HOST, "web1"),
            (label::PROCESS_PID, pid),
            ("k8s_pod_name", "p"),
        ]);
        let labels = tables.add_labels([
            (label::THREAD_NAME, "main".into()),
            (label::CPU, (b % 2).to_string()),
        ]);
        for n in 0..=u64::from(f % 3) {
            let (value, count) = [(1, 1), (1, 1), (500, 500), (500, 2)][usize::from(e % 4)];
            let timestamp = (d % 4 > 0).then_some(START + u64::from(a) + n);
            profile.samples.push(Sample {
                stack,
                process,
                labels,
                timestamp,
                value,
                count,
            });
        }
    }
    profile
}

fn example() -> Profile {
    build(
        Measure::cpu_clock(10_000_000),
        &[[2, 1, 1, 3, 0, 1], [0, 0, 2, 4, 2, 0], [1, 3, 3, 5, 1, 0]],
    )
}

/// Everything about each sample, free of ids and of order.
fn described(profile: &Profile) -> Vec<String> {
    let tables = &profile.tables;
    let describe = |sample: &Sample| {
        let stack = &tables[sample.stack];
        let locations = stack.locations.iter().map(|&id| {
            let location = &tables[id];
            let module = location
                .module
                .map(|id| (&tables[tables[id].path], &tables[tables[id].build_id]));
            let starts = Vec::from_iter(
                location
                    .lines
                    .iter()
                    .map(|line| tables[line.function].start_line),
            );
            (
                Vec::from_iter(tables.frames(id)),
                module,
                starts,
                location.address,
                location.runtime_internal,
            )
        });
        let labels = [sample.process, sample.labels].map(|id| Vec::from_iter(tables.labels(id)));
        let numbers = (sample.timestamp, sample.value, sample.count);
        format!(
            "{:?}",
            (
                Vec::from_iter(locations),
                tables.ending_marker(stack.ending),
                labels,
                numbers
            )
        )
    };
    let mut all: Vec<_> = profile.samples.iter().map(describe).collect();
    all.sort();
    all
}

fn first(request: &mut ExportRequest) -> &mut wire::Profile {
    &mut request.resource_profiles[0].scope_profiles[0].profiles[0]
}

fn tables(request: &mut ExportRequest) -> &mut wire::ProfilesDictionary {
    request.dictionary.as_mut().unwrap()
}

fn measures() -> impl Strategy<Value = Measure> {
    let odd_wall = Measure {
        mode: Mode::Wall,
        ..Measure::cpu_clock(5)
    };
    prop::sample::select(vec![
        Measure::cpu_clock(52_631_578),
        Measure::wall_clock(7),
        Measure::counter("page-faults", 100),
        odd_wall,
    ])
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 128, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn everything_survives_splitting_and_the_wire(measure in measures(), seeds in prop::collection::vec(any::<[u8; 6]>(), 1..20), max_bytes in 1000..4000usize) {
        let sent = build(measure.clone(), &seeds);
        let mut received = Profile::new(measure);
        let mut ids = HashSet::new();
        for part in split(&sent, 1, max_bytes) {
            let bytes = part.request.encode_to_vec();
            prop_assert!(bytes.len() <= max_bytes);
            prop_assert!(profile_ids(&part.request).all(|id| ids.insert(id)));
            let [profile] = &decode(&parse(&bytes).unwrap()).unwrap()[..] else { panic!("not one profile") };
            prop_assert_eq!((&profile.measure, profile.quality().samples), (&sent.measure, part.samples));
            received.merge(profile).unwrap();
        }
        prop_assert_eq!(described(&received), described(&sent));
        prop_assert_eq!((received.window, received.lost, received.notes), (sent.window, sent.lost, sent.notes));
    }

    #[test]
    fn requests_keep_the_rules_of_pyroscope_and_parca(measure in measures(), seeds in prop::collection::vec(any::<[u8; 6]>(), 1..20)) {
        let mut profile = build(measure, &seeds);
        profile.window = Window { start: START + 100, end: START + 101 };
        let mut request = encode(&profile, 1);
        prop_assert_eq!(&tables(&mut request).link_table, &[wire::Link::default()]);
        for resource in &request.resource_profiles {
            let profile = &resource.scope_profiles[0].profiles[0];
            let window = profile.time_unix_nano..profile.time_unix_nano + profile.duration_nano;
            prop_assert!(!profile.samples.is_empty());
            for sample in &profile.samples {
                let times = &sample.timestamps_unix_nano;
                prop_assert!(sample.values.is_empty() || (sample.values.len() == 1 && times.len() <= 1));
                prop_assert!(times.iter().all(|time| window.contains(time)));
            }
        }
    }

    #[test]
    fn a_damaged_request_is_refused_or_usable(edits in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..3)) {
        let mut bytes = encode(&example(), 1).encode_to_vec();
        for (at, byte) in edits {
            *at.get_mut(&mut bytes) = byte;
        }
        let profiles = parse(&bytes).ok().and_then(|request| decode(&request).ok());
        for profile in profiles.unwrap_or_default() {
            prop_assert!(!described(&profile).is_empty());
        }
    }
}

/// The layout changed once under the same package name, with no error on either side.
#[test]
fn the_bytes_on_the_wire_are_fixed() {
    let golden = include_bytes!("data/request.pb");
    assert_eq!(encode(&example(), 1).encode_to_vec(), golden);
    assert_eq!(
        described(&decode(&parse(golden).unwrap()).unwrap()[0]),
        described(&example())
    );
}

#[test]
fn nonsense_is_refused_with_its_cause() {
    type Edit = fn(&mut ExportRequest);
    let cases: &[(&str, Edit)] = &[
        ("no dictionary", |r| r.dictionary = None),
        ("entry 0 of the string", |r| {
            tables(r).string_table[0] = "x".into()
        }),
        ("entry 0 of the stack", |r| {
            tables(r).stack_table[0].location_indices.push(1)
        }),
        ("stack index 99", |r| first(r).samples[0].stack_index = 99),
        ("link index 5", |r| first(r).samples[0].link_index = 5),
        ("attribute index 500", |r| {
            first(r).samples[0].attribute_indices.push(500)
        }),
        ("location index -1", |r| {
            tables(r).stack_table[1].location_indices.push(-1)
        }),
        ("mapping index 9", |r| {
            tables(r).location_table[1].mapping_index = 9
        }),
        ("function index 9", |r| {
            tables(r).location_table[1].lines[0].function_index = 9
        }),
        ("string index 999", |r| {
            tables(r).function_table[1].name_strindex = 999
        }),
        ("older than 1.10", |r| {
            first(r).samples[0].timestamps_unix_nano.clear()
        }),
        ("3 values but 2 timestamps", |r| {
            first(r).samples[0].values = vec![1, 1, 1]
        }),
        ("negative value", |r| {
            first(r).samples[0].values = vec![1, -1]
        }),
        ("negative period", |r| first(r).period = -1),
        ("has no time", |r| {
            first(r).samples[0].timestamps_unix_nano[0] = 0
        }),
        ("overflows", |r| first(r).duration_nano = u64::MAX),
        ("no sample type", |r| first(r).sample_type = None),
        ("has 3 bytes", |r| first(r).profile_id.truncate(3)),
        ("16384 frames", |r| {
            tables(r).stack_table[1].location_indices = vec![1; 8193]
        }),
        ("limit of 128", |r| {
            first(r).samples[0].attribute_indices = vec![1; 129]
        }),
        ("limit of 65536", |r| {
            tables(r).string_table[1] = "x".repeat(65_537)
        }),
        ("too large once", |r| {
            let name = tables(r).string_table.len() as i32;
            tables(r).string_table.push("x".repeat(65_536));
            let attribute = tables(r).attribute_table.len() as i32;
            tables(r).attribute_table.push(wire::KeyValueAndUnit {
                key_strindex: name,
                ..Default::default()
            });
            first(r).attribute_indices = vec![attribute; 128];
            r.resource_profiles = vec![r.resource_profiles[0].clone(); 64];
        }),
        ("too large once", |r| {
            // Each location stands for its module's path.
            let tables = tables(r);
            let in_module = wire::Location {
                mapping_index: tables.mapping_table.len() as i32,
                ..Default::default()
            };
            tables.mapping_table.push(wire::Mapping {
                filename_strindex: tables.string_table.len() as i32,
                ..Default::default()
            });
            tables.string_table.push("x".repeat(65_536));
            let start = tables.location_table.len() as i32;
            tables.location_table.extend(vec![in_module; 8192]);
            tables.stack_table[1].location_indices = (start..start + 8192).collect();
        }),
    ];
    for (cause, edit) in cases {
        let mut request = encode(&example(), 1);
        edit(&mut request);
        let error = decode(&request).map(drop).expect_err(cause).to_string();
        assert!(error.contains(cause), "{cause}: {error}");
    }
}

#[test]
fn other_senders_spellings_are_accepted() {
    let mut request = encode(&example(), 1);
    request.resource_profiles.truncate(1);
    let dictionary = tables(&mut request);
    dictionary.link_table[0] = wire::Link {
        trace_id: vec![0; 16],
        span_id: vec![0; 8],
    };
    dictionary.mapping_table[1].memory_start = 0x5000;
    dictionary.mapping_table[1].file_offset = 0x100;
    dictionary.location_table[1].address = 0x5042;
    let key_strindex = dictionary.string_table.len() as i32;
    dictionary
        .string_table
        .extend(["service.name".into(), "api".into()]);
    let value = Some(AnyValue {
        value: Some(Value::StringValueStrindex(key_strindex + 1)),
    });
    request.resource_profiles[0]
        .resource
        .as_mut()
        .unwrap()
        .attributes = vec![KeyValue {
        key: String::new(),
        key_strindex,
        value,
    }];
    let sent = first(&mut request);
    sent.profile_id.clear();
    sent.sample_type = sent.period_type;
    sent.samples[0].values = vec![30_000_000, 10_000_000];

    let profile = decode(&request).unwrap().remove(0);
    assert_eq!(
        (&profile.measure, profile.total()),
        (&Measure::cpu_clock(10_000_000), 4)
    );
    let sample = &profile.samples[0];
    assert_eq!(profile.label(sample, label::SERVICE_NAME), Some("api"));
    assert_eq!(
        profile.tables[profile.tables[sample.stack].locations[0]].address,
        0x142
    );
}

#[test]
fn a_version_and_a_stage_go_by_the_conventions_and_older_names_are_understood() {
    let mut profile = example();
    let labels = [(label::SERVICE_VERSION, "2"), (label::STAGE, "test")];
    profile.set_labels(&labels.map(|(name, value)| (name.into(), value.into())));
    let mut request = encode(&profile, 1);
    request.resource_profiles.truncate(1);
    let attributes = &mut request.resource_profiles[0]
        .resource
        .as_mut()
        .unwrap()
        .attributes;
    assert!(attributes.iter().any(|it| it.key == "service.version"));
    let stage = (attributes.iter_mut()).find(|it| it.key == "deployment.environment.name");
    stage.unwrap().key = "deployment.environment".into();
    let profile = decode(&request).unwrap().remove(0);
    for (name, value) in labels
        .into_iter()
        .chain([("deployment_environment", "test")])
    {
        assert_eq!(profile.label(&profile.samples[0], name), Some(value));
    }

    let mut tags = vec![
        ("env", "a"),
        ("environment", ""),
        ("version", "1"),
        ("service.version", "2"),
    ];
    profiler_proto::add_aliased(&mut tags, profiler_proto::PYROSCOPE_ALIASES);
    assert_eq!(tags[4..], [(label::STAGE, "a")]);
}

#[test]
fn what_is_past_a_limit_is_cut_by_the_sender_and_so_accepted() {
    let mut profile = example();
    let function = profile.tables.add_function(&"€".repeat(30_000), "", 0);
    let location = profile
        .tables
        .add_location(Location::named(function, 0, Language::Native));
    profile.samples.truncate(1);
    profile.samples[0].stack = profile
        .tables
        .add_stack(vec![location; 20_000], Ending::Complete);
    let Profile {
        tables, samples, ..
    } = decode(&encode(&profile, 1)).unwrap().remove(0);
    let stack = &tables[samples[0].stack];
    assert_eq!(
        (stack.locations.len(), stack.ending),
        (16_384, Ending::Truncated)
    );
    assert_eq!(
        tables.frames(stack.locations[0]).next().unwrap().name.len(),
        65_535
    );
}

#[test]
fn millions_of_empty_messages_are_refused_before_they_take_memory() {
    // Field 2, the dictionary, holding locations that are each an empty field 2.
    let locations = [0x12, 0].repeat(2_000_001);
    let mut bytes = vec![0x12];
    prost::encode_length_delimiter(locations.len(), &mut bytes).unwrap();
    bytes.extend(locations);
    assert!(
        parse(&bytes)
            .map(drop)
            .unwrap_err()
            .to_string()
            .contains("over 2000000")
    );
}
