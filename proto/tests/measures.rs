//! Other senders' units, and kinds, links and frame types on the wire.

use opentelemetry_proto::tonic::profiles::v1development as wire;
use profiler_model::{Ending, Kind, Language, Link, Location, Measure, Profile, Window};
use profiler_proto::{ExportRequest, decode, encode, split};

/// `samples` of each of `processes`, each with a function of its own.
fn profile(measure: Measure, processes: u32, samples: u32) -> Profile {
    let mut profile = Profile::new(measure);
    profile.window = Window { start: 5, end: 9 };
    for number in 0..processes * samples {
        let tables = &mut profile.tables;
        let function = tables.add_function(&format!("f{number}"), "", 0);
        let location = Location::named(function, 0, Language::Other);
        let frame_type = ["zig", "perl", "beam", "<b>", "process"][number as usize % 5];
        let location = tables.add_typed_location(location, frame_type);
        let stack = tables.add_stack(vec![location], Ending::Complete);
        let process = tables.add_labels([("process_pid", (number / samples).to_string())]);
        let labels = tables.add_labels([("thread_name", "main")]);
        profile.add_sample(stack, process, labels, None, 1);
    }
    profile
}

fn first(request: &mut ExportRequest) -> &mut wire::Profile {
    &mut request.resource_profiles[0].scope_profiles[0].profiles[0]
}

/// Event, amount, unit and count of one sample of the value 20. Types are `NAME/UNIT`.
fn read(sample_type: &str, period_type: &str, period: i64) -> String {
    let mut request = encode(&profile(Measure::cpu_clock(1), 1, 1), 1);
    let strings = &mut request.dictionary.as_mut().unwrap().string_table;
    let [sample_type, period_type] = [sample_type, period_type].map(|text| {
        strings.extend(text.split('/').map(String::from));
        Some(wire::ValueType {
            type_strindex: strings.len() as i32 - 2,
            unit_strindex: strings.len() as i32 - 1,
        })
    });
    let sent = first(&mut request);
    (sent.sample_type, sent.period_type, sent.period) = (sample_type, period_type, period);
    sent.samples[0].values = vec![20];
    let profile = decode(&request).unwrap().remove(0);
    let (measure, count) = (&profile.measure, profile.samples[0].count);
    let (amount, unit) = (measure.amount(profile.total()), measure.amount_unit());
    format!(
        "{} {amount} {unit} {} {count}",
        measure.event,
        profile.kind()
    )
}

#[test]
fn units_are_converted() {
    #[rustfmt::skip]
    let cases = [
        ("cpu/microseconds", "/", 0, "cpu-clock 20000 nanoseconds sum 1"),
        ("cpu/ms", "cpu/ms", 10, "cpu-clock 20000000 nanoseconds sum 2"),
        ("cpu/nanoseconds", "cpu/nanoseconds", 1, "cpu-clock 20 nanoseconds sum 1"),
        ("itimer/ns", "/", 0, "cpu-clock 20 nanoseconds sum 1"),
        ("samples/count", "ctimer/us", 3, "cpu-clock 60000 nanoseconds sum 20"),
        ("wall/ns", "wall/ns", 10, "wall-clock 20 nanoseconds sum 1"),
        ("wall/ms", "/", 0, "wall-clock 20000000 nanoseconds sum 1"),
        ("samples/count", "wall/us", 3, "wall-clock 60000 nanoseconds sum 20"),
        ("samples/count", "/", 0, "cpu-clock 20 samples sum 20"),
        ("inuse_space/kB", "inuse_space/kB", 4, "inuse_space 20480 bytes level 1"),
        ("cpu/jiffies", "/", 0, "cpu-clock 20 jiffies sum 1"),
    ];
    for (sample_type, period_type, period, expected) in cases {
        assert_eq!(read(sample_type, period_type, period), expected);
    }
}

#[test]
fn links_and_frame_types_are_kept_and_sent_on() {
    let mut sent = profile(Measure::cpu_clock(1), 1, 5);
    let link = Link {
        trace_id: [1; 16],
        span_id: [2; 8],
    };
    sent.samples[0].labels = sent.tables.add_link(sent.samples[0].labels, link);
    let mut request = encode(&decode(&encode(&sent, 1)).unwrap()[0], 1);
    let linked = first(&mut request).samples[0].clone();
    assert_eq!((linked.link_index, linked.attribute_indices.len()), (1, 1));
    assert_eq!(
        request.dictionary.as_ref().unwrap().link_table[1].span_id,
        [2; 8]
    );

    let Profile {
        samples, tables, ..
    } = decode(&request).unwrap().remove(0);
    assert_eq!(tables.link(samples[0].labels), link);
    let types = samples
        .iter()
        .map(|it| tables.frame_type(tables[it.stack].locations[0]));
    assert_eq!(
        Vec::from_iter(types),
        ["zig", "perl", "beam", "other", "other"]
    );
}

#[test]
fn a_snapshot_keeps_its_kind_and_is_neither_split_nor_joined() {
    let mut sent = profile(Measure::counter("open_files", 1), 3, 100);
    sent.set_kind(Kind::Level);
    let parts = split(&sent, 1, 1000);
    assert_eq!(
        Vec::from_iter(parts.iter().map(|part| part.samples)),
        [100; 3]
    );

    let mut request = parts[0].request.clone();
    request.resource_profiles.extend_from_within(..);
    first(&mut request).samples.clear();
    let found = decode(&request).unwrap();
    let found = Vec::from_iter(found.iter().map(|it| (it.kind(), it.total())));
    assert_eq!(found, [(Kind::Level, 0), (Kind::Level, 100)]);
}
