//! Recovery of the log.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

/// A closed log of batches 1 to 3: its folder, its file, and where the file's header and each record end.
fn three_records() -> (tempfile::TempDir, PathBuf, Vec<usize>) {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("log/0000000001.log");
    let store = open(folder.path());
    let mut ends = vec![fs::read(&file).unwrap().len()];
    for n in 1..=3 {
        store.append(batch(n)).unwrap();
        ends.push(fs::read(&file).unwrap().len());
    }
    (folder, file, ends)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_torn_tail_is_cut_off_and_retries_fill_it_in(at: prop::sample::Index) {
        let (folder, file, ends) = three_records();
        let cut = at.index(ends[3]);
        // As if none of it had been acknowledged.
        fs::remove_file(folder.path().join("acknowledged")).unwrap();
        edit(&file, |bytes| bytes.truncate(cut));
        let store = open(folder.path());
        prop_assert_eq!(folded(&everything(&store)), expected((1..=3).filter(|&n| ends[n as usize] <= cut)));
        (1..=3).for_each(|n| store.append(batch(n)).unwrap());
        drop(store);
        let profile = everything(&open(folder.path()));
        prop_assert_eq!(folded(&profile), expected(1..=3));
        prop_assert!(profile.notes.is_empty());
    }

    #[test]
    fn a_flipped_byte_costs_one_record_at_most_and_is_reported(at: prop::sample::Index, mask in 1..=255u8) {
        let (folder, file, ends) = three_records();
        let at = at.index(ends[3]);
        edit(&file, |bytes| bytes[at] ^= mask);
        let store = open(folder.path());
        store.append(batch(4)).unwrap();
        let hit = ends.iter().position(|&end| at < end).unwrap() as u64;
        let profile = everything(&store);
        prop_assert_eq!(folded(&profile), expected((1..=4).filter(|&n| n != hit)));
        prop_assert!(profile.notes[0].contains("0000000001.log is damaged"));
    }
}

#[test]
fn a_log_that_lost_acknowledged_requests_says_so_for_good() {
    type Harm = fn(&Path, &[usize]);
    let harms: [(Harm, u64); 5] = [
        (|file, ends| edit(file, |it| it.truncate(ends[3] - 1)), 2),
        (|file, ends| edit(file, |it| it.truncate(ends[1])), 1),
        (|file, ends| edit(file, |it| it[ends[2]..].fill(0)), 2),
        (|file, _| edit(file, Vec::clear), 0),
        (|file, _| fs::remove_file(file).unwrap(), 0),
    ];
    for (harm, left) in harms {
        let (folder, file, ends) = three_records();
        harm(&file, &ends);
        for _ in 0..2 {
            let store = open(folder.path());
            let profile = everything(&store);
            assert_eq!(folded(&profile), expected(1..=left));
            assert!(
                matches!(&profile.notes[..], [note] if note.contains("0000000001.log is damaged"))
            );
            assert!(
                store
                    .profile(&query(400, 500), false)
                    .unwrap()
                    .notes
                    .is_empty()
            );
            flush(&store);
        }
    }
}

#[test]
fn a_log_that_is_harmed_while_it_is_open_loses_nothing() {
    let harms: [fn(&Path); 3] = [
        |file| fs::remove_file(file).unwrap(),
        |file| edit(file, |it| it.truncate(20)),
        |file| fs::remove_dir_all(file.parent().unwrap()).unwrap(),
    ];
    for harm in harms {
        let (folder, file, _) = three_records();
        let store = open(folder.path());
        harm(&file);
        store.probe().unwrap();
        store.append(batch(4)).unwrap();
        flush(&store);
        drop(store);
        let profile = everything(&open(folder.path()));
        assert_eq!((folded(&profile), profile.notes), (expected(1..=4), vec![]));
    }
}

#[test]
fn a_store_that_cannot_write_is_not_ready_until_it_can() {
    let folder = tempfile::tempdir().unwrap();
    let (store, logs) = (open(folder.path()), folder.path().join("log"));
    fs::remove_dir_all(&logs).unwrap();
    fs::write(&logs, "in the way").unwrap();
    assert!(store.probe().is_err() && store.append(batch(1)).is_err());
    fs::remove_file(&logs).unwrap();
    store.probe().unwrap();
    store.append(batch(1)).unwrap();
    assert_eq!(folded(&everything(&store)), expected([1]));
}

#[test]
fn a_log_that_has_grown_past_all_memory_is_read_as_far_as_it_was_acknowledged() {
    let (folder, file, _) = three_records();
    let file = fs::OpenOptions::new().write(true).open(file).unwrap();
    file.set_len(1 << 36).unwrap();
    let profile = everything(&open(folder.path()));
    assert_eq!(
        (folded(&profile), profile.notes.len()),
        (expected(1..=3), 1)
    );
}

#[test]
fn the_highest_number_in_a_mark_or_a_name_does_not_stop_flushes() {
    let (folder, file, _) = three_records();
    let marks = Marks::open(folder.path().join("acknowledged"));
    marks.advance(u64::MAX, 1, Window::default());
    fs::write(file.with_file_name(format!("{}.log", u64::MAX)), "").unwrap();
    let store = open_with(folder.path(), eager()).unwrap();
    store.append(batch(4)).unwrap();
    flush(&store);
    assert_eq!(folded(&everything(&store)), expected(1..=4));
}

#[test]
fn a_tail_of_zeros_is_cut_off() {
    let (folder, file, ends) = three_records();
    edit(&file, |bytes| bytes.extend([0; 4096]));
    assert_eq!(folded(&everything(&open(folder.path()))), expected(1..=3));
    assert_eq!(fs::read(file).unwrap().len(), ends[3]);
}

#[test]
fn of_a_partly_known_request_only_the_new_profiles_are_stored() {
    let folder = tempfile::tempdir().unwrap();
    let store = open(folder.path());
    store.append(batch_of(1, &["api"])).unwrap();
    store.append(batch_of(1, &["api", "db"])).unwrap();
    assert_eq!(everything(&store).total(), 2);
}

#[test]
fn a_failed_write_is_not_taken_for_stored() {
    let (folder, file, _) = three_records();
    let store = open(folder.path());
    let away = folder.path().join("away");
    fs::rename(&file, &away).unwrap();
    assert!(
        store
            .append(batch(4))
            .unwrap_err()
            .to_string()
            .contains("0000000001.log")
    );
    fs::rename(&away, &file).unwrap();
    store.append(batch(4)).unwrap();
    assert_eq!(folded(&everything(&store)), expected(1..=4));
}

#[test]
fn a_later_format_is_refused_and_left_alone() {
    let (folder, file, ends) = three_records();
    edit(&file, |bytes| {
        bytes[8] = 2;
        let checksum = crc32fast::hash(&bytes[..12]);
        bytes[12..16].copy_from_slice(&checksum.to_le_bytes());
    });
    assert!(
        open_with(folder.path(), eager())
            .err()
            .unwrap()
            .to_string()
            .contains("log format 2")
    );
    assert_eq!(fs::read(file).unwrap().len(), ends[3]);
}

#[test]
fn a_query_past_its_deadline_is_refused() {
    let (folder, ..) = three_records();
    let late = Query {
        deadline: Instant::now(),
        ..query(0, 1000)
    };
    let error = open(folder.path()).profile(&late, false).unwrap_err();
    assert!(matches!(error, StoreError::Limit(_)));
}
