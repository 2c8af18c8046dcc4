//! Flushes, compaction, roll-up and retention, and what a crash or damage leaves of them.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tempfile::{TempDir, tempdir};

use super::*;

/// A closed store in which batches 1 to `last` are a segment each.
fn segments(last: u64) -> TempDir {
    let folder = tempdir().unwrap();
    let store = open_with(folder.path(), eager()).unwrap();
    for n in 1..=last {
        store.append(batch(n)).unwrap();
        flush(&store);
    }
    folder
}

fn listing(folder: &TempDir, name: &str) -> Vec<String> {
    names(&folder.path().join(name)).unwrap()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn retries_count_once_whatever_happens_between_them(steps in prop::collection::vec(0..13u64, 0..24), start in 0..500u64, length in 0..600u64) {
        let folder = tempdir().unwrap();
        let mut store = open_with(folder.path(), eager()).unwrap();
        for &step in &steps {
            match step {
                0 | 10 => {
                    drop(store);
                    store = open_with(folder.path(), eager()).unwrap();
                }
                11 | 12 => tidy(&store),
                n => {
                    flush(&store);
                    store.append(batch(n)).unwrap();
                }
            }
        }
        let kept = (1..10).filter(|n| steps.contains(n) && (start..start + length).contains(&(100 * n)));
        prop_assert_eq!(folded(&store.profile(&query(start, start + length), true).unwrap()), expected(kept));
    }

    #[test]
    fn a_flipped_byte_never_changes_an_answer_in_silence(file: prop::sample::Index, at: prop::sample::Index, mask in 1..=255u8) {
        let folder = segments(3);
        let segment = "segments/0000000002-0000000002";
        let files = listing(&folder, segment);
        edit(&folder.path().join(segment).join(file.get(&files)), |bytes| *at.get_mut(bytes) ^= mask);
        let store = open(folder.path());
        let profile = everything(&store);
        if profile.notes.is_empty() {
            prop_assert_eq!(folded(&profile), expected(1..=3));
        } else {
            prop_assert_eq!(folded(&profile), expected([1, 3]));
            prop_assert!(profile.notes[0].contains("0000000002-0000000002 is damaged"));
            prop_assert_eq!(listing(&folder, "damaged").len(), 1);
        }
    }
}

#[test]
fn damage_that_compaction_meets_is_set_aside_and_noted_only_for_its_range() {
    let folder = segments(6);
    fs::remove_file(
        folder
            .path()
            .join("segments/0000000002-0000000002/stacks.parquet"),
    )
    .unwrap();
    tidy(&open(folder.path()));
    assert_eq!(
        listing(&folder, "segments"),
        ["0000000001-0000000001", "0000000003-0000000006"]
    );
    let store = open(folder.path());
    assert_eq!(folded(&everything(&store)), expected([1, 3, 4, 5, 6]));
    let notes = |start| {
        let query = query(start, 1000);
        store.totals(&query, Grouping::default()).unwrap();
        query.meter.notes().len()
    };
    assert_eq!([notes(200), notes(201)], [1, 0]);
}

#[test]
fn sources_that_outlive_a_flush_or_a_compaction_are_not_counted() {
    let (folder, before) = (segments(3), tempdir().unwrap());
    let store = open_with(folder.path(), eager()).unwrap();
    store.append(batch(4)).unwrap();
    restore(folder.path(), before.path());
    flush(&store);
    tidy(&store);
    drop(store);
    restore(before.path(), folder.path());
    assert_eq!(listing(&folder, "segments").len(), 4);
    assert_eq!(folded(&everything(&open(folder.path()))), expected(1..=4));
    assert_eq!(listing(&folder, "segments"), ["0000000001-0000000004"]);
    assert_eq!(listing(&folder, "log"), ["0000000005.log"]);
}

#[test]
fn a_query_under_way_keeps_the_segments_that_compaction_replaces() {
    let folder = segments(4);
    let store = open(folder.path());
    let profile = store.read(&query(0, 1000), |parts, query| {
        tidy(&store);
        read::profile(parts, query, false)
    });
    assert_eq!(folded(&profile.unwrap()), expected(1..=4));
    assert_eq!(listing(&folder, "segments"), ["0000000001-0000000004"]);
    assert!(listing(&folder, "damaged").is_empty());
}

#[test]
fn many_blocks_keep_each_time_until_roll_up_sums_them() {
    let mut profile = batch(1).profiles.remove(0);
    let first = profile.samples.remove(0);
    for second in 60..1260 {
        let labels = profile.tables.add_labels(
            [label::THREAD_ID, label::CPU].map(|name| (name, (second % 7).to_string())),
        );
        profile.add_sample(
            first.stack,
            first.process,
            labels,
            Some(second * 1000 * MILLISECOND),
            1,
        );
    }
    let folder = tempdir().unwrap();
    let settings = Settings {
        roll_up_after: Duration::ZERO,
        ..eager()
    };
    let store = open_with(folder.path(), settings).unwrap();
    store
        .append(Batch::new(profiler_proto::encode(&profile, 1)).unwrap())
        .unwrap();
    let steps = |seconds: u64| {
        let grouping = Grouping {
            step: Some(seconds * 1000 * MILLISECOND),
            ..Grouping::default()
        };
        Vec::from_iter(
            store.totals(&query(0, 1 << 30), grouping).unwrap().groups[""]
                .values()
                .copied(),
        )
    };
    let rows = || lock(&store.shared.state).segments[0].manifest.rows;
    flush(&store);
    assert_eq!(
        (steps(1), steps(60), rows()),
        (vec![1000; 1200], vec![60_000; 20], 1200)
    );
    assert_eq!(
        store
            .profile(&query(150_000, 777_000), false)
            .unwrap()
            .total(),
        627
    );
    tidy(&store);
    assert_eq!(
        (steps(1), steps(60), rows()),
        (vec![60_000; 20], vec![60_000; 20], 20)
    );
}

#[test]
fn retention_deletes_the_oldest_by_size_and_by_age() {
    let folder = segments(3);
    let bytes = lock(&open(folder.path()).shared.state).segments[2]
        .manifest
        .bytes();
    let left = |settings| {
        tidy(&open_with(folder.path(), settings).unwrap());
        folded(&everything(&open(folder.path())))
    };
    assert_eq!(
        left(Settings {
            retention_size: bytes * 5 / 2,
            ..eager()
        }),
        expected(2..=3)
    );
    assert_eq!(
        left(Settings {
            retention: Duration::ZERO,
            ..eager()
        }),
        ""
    );
    assert!(listing(&folder, "segments").is_empty());
}

#[test]
fn a_segment_of_a_later_format_is_refused_and_left_alone() {
    let folder = segments(1);
    let line = r#"{"version":3}"#;
    let manifest = format!(
        "{line}\n{{\"bytes\":{},\"crc32\":{}}}\n",
        line.len(),
        crc32fast::hash(line.as_bytes())
    );
    fs::write(
        folder
            .path()
            .join("segments/0000000001-0000000001/manifest.jsonl"),
        manifest,
    )
    .unwrap();
    let error = open_with(folder.path(), eager()).err().unwrap();
    assert!(error.to_string().contains("segment format 3"), "{error}");
    assert_eq!(listing(&folder, "segments").len(), 1);
}
