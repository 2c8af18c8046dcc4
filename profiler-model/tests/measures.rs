//! What pprof's sample types come to mean, and how amounts are shown.

mod common;

use profiler_model::format::{Format, Options, read, read_signal};
use profiler_model::{Kind, Measure, Profile, Signal};

fn heap(event: &str, kind: Kind, duration: u64) -> Profile {
    let mut profile = common::profile(&[(&["main", "hold"], 65 << 20)]);
    profile.measure = Measure {
        unit: Measure::BYTES.into(),
        ..Measure::counter(event, 1)
    };
    profile.window.end = duration;
    profile.set_kind(kind);
    profile
}

#[test]
fn our_pprof_keeps_its_kind() {
    for event in ["inuse_space", "alloc_space", "resident"] {
        for kind in [Kind::Sum, Kind::Level, Kind::Cumulative] {
            for duration in [0, 1000] {
                let (ours, mut bytes) = (heap(event, kind, duration), Vec::new());
                let written = Format::Pprof.write(&ours, Options::default(), &mut bytes);
                written.unwrap();
                let back = read(&bytes, "file").unwrap().remove(0);
                assert_eq!((back.kind(), &back.measure), (kind, &ours.measure));
                assert_eq!(
                    (common::folded(&back), back.notes),
                    (common::folded(&ours), vec![])
                );
            }
        }
    }
}

#[test]
fn tasks_and_resident_memory_come_back_from_files_as_they_were() {
    for (signal, value, folded) in [
        (Signal::Tasks, 7_000_000, "main;hold 7000\n"),
        (Signal::Memory, 65 << 20, "main;hold 68157440\n"),
    ] {
        let mut ours = common::profile(&[(&["main", "hold"], value)]);
        ours.measure = signal.measure();
        assert_eq!(common::text(&ours, Format::Folded, false), folded);
        // Only folded text needs to be told what it holds.
        for (format, told) in [(Format::Pprof, Signal::Cpu), (Format::Folded, signal)] {
            let mut bytes = Vec::new();
            format.write(&ours, Options::default(), &mut bytes).unwrap();
            let back = read_signal(&bytes, "file", told).unwrap().remove(0);
            assert_eq!((&back.measure, back.total()), (&ours.measure, value));
            assert!(!Signal::Cpu.includes(&back.measure) && !Signal::Wall.includes(&back.measure));
        }
    }
}

#[test]
fn profiles_of_different_kinds_do_not_merge() {
    let mut sum = heap("alloc_space", Kind::Sum, 0);
    let mut empty = Profile::new(sum.measure.clone());
    empty
        .merge(&heap("alloc_space", Kind::Cumulative, 0))
        .unwrap();
    assert_eq!(empty.kind(), Kind::Cumulative);
    let error = sum.merge(&heap("alloc_space", Kind::Cumulative, 0));
    assert!(error.unwrap_err().to_string().contains("cumulative"));
}

#[test]
fn every_format_says_bytes() {
    let profile = heap("inuse_space", Kind::Level, 0);
    for (format, expected) in [
        (Format::Table, "65.0 MB  hold"),
        (Format::Svg, "inuse_space: 65.0 MB, averaged over snapshots"),
        (Format::Speedscope, r#""unit":"bytes""#),
    ] {
        let text = common::text(&profile, format, false);
        assert!(text.contains(expected), "{text}");
    }
}

proptest::proptest! {
    #![proptest_config(common::seeded())]

    #[test]
    fn conversion_keeps_the_amount_and_happens_once(
        event in proptest::sample::select(vec!["cpu", "wall", "itimer", "inuse_space", "x"]),
        unit in proptest::sample::select(vec!["us", "s", "nanoseconds", "kB", "count", "pages"]),
        period in 1..1000_u64,
        value in 0..1000_u64,
    ) {
        let sent = Measure { unit: unit.into(), ..Measure::counter(event, period) };
        let (stored, scale) = sent.canonical(sent.usual_kind());
        assert_eq!(stored.amount(value * scale), value * period * Measure::base_unit(unit).1);
        assert_eq!(stored.canonical(sent.usual_kind()), (stored, 1));
    }
}
