//! Flight recordings, and the profiles that are JSON.

use profiler_model::format::{Format, Options, read, read_signal};
use profiler_model::{Profile, Signal};
use proptest::prelude::*;

/// From async-profiler, with `event=itimer,interval=10ms,lock=1ms`.
const RECORDING: &[u8] = include_bytes!("data/async-profiler.jfr");

const EVENTED: &str = r#"{
  "shared": { "frames": [{ "name": "main", "file": "a.py", "line": 3 }, { "name": "f" }] },
  "profiles": [{ "type": "evented", "name": "t", "unit": "milliseconds", "events": [
    { "type": "O", "frame": 0, "at": 1 }, { "type": "O", "frame": 1, "at": 2 },
    { "type": "C", "frame": 1, "at": 4.5 }, { "type": "C", "frame": 0, "at": 5 }] }] }"#;

const CPUPROFILE: &str = r#"{
  "nodes": [{ "id": 1, "callFrame": { "functionName": "(root)" }, "children": [2, 4] },
    { "id": 2, "callFrame": { "functionName": "main", "url": "file:///a.js", "lineNumber": 0 }, "children": [3] },
    { "id": 3, "callFrame": { "functionName": "", "lineNumber": -1 } },
    { "id": 4, "callFrame": { "functionName": "(idle)" } }],
  "startTime": 0, "endTime": 100, "samples": [2, 4, 3, 4], "timeDeltas": [10, 30, -20, 60] }"#;

fn written(profile: &Profile, format: Format) -> String {
    let mut text = Vec::new();
    (format.write(profile, Options { lines: true }, &mut text)).unwrap();
    String::from_utf8(text).unwrap()
}

fn folded(bytes: &[u8]) -> String {
    written(
        &read_signal(bytes, "", Signal::Wall).unwrap()[0],
        Format::Folded,
    )
}

#[test]
fn frames_that_open_and_close_become_stacks_however_the_file_was_saved() {
    let expected = "main (a.py:3) 1500\nmain (a.py:3);f 2500\n";
    let wide = "\u{feff}".encode_utf16().chain(EVENTED.encode_utf16());
    for bytes in [
        EVENTED.into(),
        format!("\u{feff}\r\n{}", EVENTED.replace('\n', "\r\n")).into_bytes(),
        wide.flat_map(u16::to_le_bytes).collect(),
    ] {
        assert_eq!(folded(&bytes), expected);
    }
    let ours = written(
        &read_signal(EVENTED.as_bytes(), "", Signal::Wall).unwrap()[0],
        Format::Speedscope,
    );
    assert_eq!(
        written(&read(ours.as_bytes(), "").unwrap()[0], Format::Folded),
        expected
    );
}

#[test]
fn a_sample_of_v8_lasts_until_the_next_in_time() {
    assert_eq!(
        folded(CPUPROFILE.as_bytes()),
        "main 10\nmain;(anonymous) 20\n"
    );
}

#[test]
fn async_profiler_states_its_period_and_its_native_frames() {
    let profiles = read(RECORDING, "").unwrap();
    assert_eq!(
        profiles[0].measure,
        profiler_model::Measure::cpu_clock(10_000_000)
    );
    let text = written(&profiles[0], Format::Folded);
    assert!(
        text.contains("Hot.main;Hot.burn") && text.contains("thread_native_entry"),
        "{text}"
    );
    let delay = profiles
        .iter()
        .find(|it| it.measure.event == "mutex:delay")
        .unwrap();
    assert!((90_000_000..150_000_000).contains(&delay.measure.amount(delay.total())));
}

#[test]
fn faults_are_named() {
    let cycle = CPUPROFILE.replace(
        r#""lineNumber": -1 }"#,
        r#""lineNumber": -1 }, "children": [2]"#,
    );
    for (bytes, cause) in [
        (&RECORDING[..RECORDING.len() - 1], "cut short"),
        (cycle.as_bytes(), "over 16384 frames"),
        (
            CPUPROFILE.replace("[2, 4, 3", "[9, 4, 3").as_bytes(),
            "node 9",
        ),
        (EVENTED.replace("4.5", "1").as_bytes(), "out of order"),
        (
            EVENTED.replace(r#""frame": 1"#, r#""frame": 2"#).as_bytes(),
            "frame 2",
        ),
        (br#"{"a": 1}"#, "JSON of another kind"),
    ] {
        let error = read(bytes, "").unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_damaged_file_is_refused_or_has_samples(
        file in prop::sample::select(vec![RECORDING, EVENTED.as_bytes(), CPUPROFILE.as_bytes()]),
        changes in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..4),
    ) {
        let mut bytes = file.to_vec();
        changes.iter().for_each(|(at, byte)| *at.get_mut(&mut bytes) = *byte);
        for profile in read(&bytes, "").unwrap_or_default() {
            prop_assert!(profile.total() > 0);
        }
    }
}
