//! Data that earlier releases wrote.

use super::*;

/// A request that fills every column of every table. It has `n` samples at `100 n` milliseconds.
fn rich(n: u64) -> Batch {
    let mut profile = Profile::new(Measure::cpu_clock(1000));
    let tables = &mut profile.tables;
    let lines = [("inlined", 12), ("main", 7)].map(|(name, line)| profiler_model::Line {
        function: tables.add_function(name, "a.c", 1),
        line,
    });
    let module = Some(tables.add_module("/bin/app", "abcd"));
    let locations = [
        Location {
            address: 0xffff_ffff_8100_0000,
            language: Language::Kernel,
            ..Location::default()
        },
        Location {
            module,
            address: 0x10,
            runtime_internal: true,
            ..Location::default()
        },
        Location {
            module,
            address: 0x20,
            lines: lines.into(),
            ..Location::default()
        },
    ];
    let locations = locations.map(|location| tables.add_location(location));
    let ending = Ending::Incomplete(tables.add_string("no rule"));
    let stack = tables.add_stack(locations.into(), ending);
    let process = tables.add_labels([(label::PROCESS_NAME, "app"), (label::HOST, "web1")]);
    for cpu in 0..n {
        let labels = profile.tables.add_labels([
            (label::CPU, cpu.to_string()),
            (label::THREAD_NAME, "worker".into()),
        ]);
        profile.add_sample(stack, process, labels, Some(100 * n * MILLISECOND), 1);
    }
    profile.add_lost("ring full", n);
    profile.add_note("a note");
    Batch::new(profiler_proto::encode(&profile, n.into())).unwrap()
}

/// The sample has `rich(4)` in a segment and `rich(5)` in the log.
#[test]
fn a_version_1_folder_is_still_read() {
    let sample = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/v1");
    let folder = tempfile::tempdir().unwrap();
    restore(&sample, folder.path());
    let store = open(folder.path());
    for _ in 0..2 {
        let mut profile = everything(&store);
        let mut text = Vec::new();
        Format::Folded
            .write(&profile, Options { lines: true }, &mut text)
            .unwrap();
        assert_eq!(
            String::from_utf8(text).unwrap(),
            "app;[incomplete: no rule];main (a.c:7);inlined (a.c:12);app+0x10;[unknown]+0xffffffff81000000_[k] 9\n"
        );
        assert_eq!(
            (profile.lost["ring full"], &*profile.notes),
            (9, &["a note".to_owned()][..])
        );
        profile.hide_runtime_frames();
        assert!(!folded(&profile).contains("app+0x10"));

        let selector = r#"{thread_name="worker",cpu_logical_number="3"}"#.parse().unwrap();
        let grouping = Grouping {
            step: Some(MILLISECOND),
            ..Grouping::default()
        };
        let totals = store.totals(
            &Query {
                selector,
                ..query(0, 1000)
            },
            grouping,
        );
        assert_eq!(
            totals.unwrap().groups[""],
            [(400, 1000), (500, 1000)].into()
        );
        // Their ids are known, so these add nothing.
        (4..=5).for_each(|n| store.append(rich(n)).unwrap());
    }
}
