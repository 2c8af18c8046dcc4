use std::time::Duration;

use profiler_model::format::{Format, Options};
use profiler_model::{Ending, LabelsId, Language, Location, Measure};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use prost::Message;

use super::*;

/// Batch `n` has `n` samples of the function `fN` at time `100 n`, in each of `services`.
fn batch_of(n: u64, services: &[&str]) -> Batch {
    let mut profile = Profile::new(Measure::cpu_clock(1000));
    let function = profile.tables.add_function(&format!("f{n}"), "", 0);
    let location = profile
        .tables
        .add_location(Location::named(function, 0, Language::Native));
    let stack = profile.tables.add_stack(vec![location], Ending::Complete);
    for service in services {
        let process = profile.tables.add_labels([(label::SERVICE_NAME, service)]);
        profile.add_sample(stack, process, LabelsId::EMPTY, Some(100 * n), n);
    }
    Batch::parse(&profiler_proto::encode(&profile, u128::from(n) << 64).encode_to_vec()).unwrap()
}

fn batch(n: u64) -> Batch {
    batch_of(n, &["api"])
}

fn query(start: u64, end: u64) -> Query {
    Query {
        selector: Default::default(),
        range: Window { start, end },
        measure: Measure::cpu_clock(0),
        deadline: Instant::now() + Duration::from_secs(600),
        max_bytes: usize::MAX,
    }
}

fn folded(profile: &Profile) -> String {
    let mut text = Vec::new();
    Format::Folded
        .write(profile, Options::default(), &mut text)
        .unwrap();
    String::from_utf8(text).unwrap()
}

fn everything(store: &LogStore) -> Profile {
    store.profile(&query(0, u64::MAX), false).unwrap()
}

fn expected(batches: impl IntoIterator<Item = u64>) -> String {
    batches.into_iter().map(|n| format!("f{n} {n}\n")).collect()
}

/// A closed log of batches 1 to 3: its folder, its file, and where the file's header and each record end.
fn three_records() -> (tempfile::TempDir, PathBuf, Vec<usize>) {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("log/0000000001.log");
    let store = LogStore::open(folder.path()).unwrap();
    let mut ends = vec![fs::read(&file).unwrap().len()];
    for n in 1..=3 {
        store.append(batch(n)).unwrap();
        ends.push(fs::read(&file).unwrap().len());
    }
    (folder, file, ends)
}

fn edit(file: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(file).unwrap();
    change(&mut bytes);
    fs::write(file, bytes).unwrap();
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_torn_tail_is_cut_off_and_retries_fill_it_in(at: prop::sample::Index) {
        let (folder, file, ends) = three_records();
        let cut = at.index(ends[3]);
        edit(&file, |bytes| bytes.truncate(cut));
        let store = LogStore::open(folder.path()).unwrap();
        prop_assert_eq!(folded(&everything(&store)), expected((1..=3).filter(|&n| ends[n as usize] <= cut)));
        (1..=3).for_each(|n| store.append(batch(n)).unwrap());
        drop(store);
        let profile = everything(&LogStore::open(folder.path()).unwrap());
        prop_assert_eq!(folded(&profile), expected(1..=3));
        prop_assert!(profile.notes.is_empty());
    }

    #[test]
    fn a_flipped_byte_costs_one_record_at_most_and_is_reported(at: prop::sample::Index, mask in 1..=255u8) {
        let (folder, file, ends) = three_records();
        let at = at.index(ends[3]);
        edit(&file, |bytes| bytes[at] ^= mask);
        let store = LogStore::open(folder.path()).unwrap();
        store.append(batch(4)).unwrap();
        let hit = ends.iter().position(|&end| at < end).unwrap() as u64;
        let profile = everything(&store);
        prop_assert_eq!(folded(&profile), expected((1..=4).filter(|&n| n != hit)));
        prop_assert!(profile.notes[0].contains("0000000001.log is damaged"));
    }

    /// Batch 0 stands for a restart.
    #[test]
    fn ranges_agree_with_a_naive_model(steps in prop::collection::vec(0..10u64, 0..20), start in 0..500u64, length in 0..600u64) {
        let folder = tempfile::tempdir().unwrap();
        let open = || LogStore::with_segment_bytes(folder.path(), 400).unwrap();
        let mut store = open();
        for &n in &steps {
            if n == 0 {
                drop(store);
                store = open();
            } else {
                store.append(batch(n)).unwrap();
            }
        }
        let kept = (1..10).filter(|n| steps.contains(n) && (start..start + length).contains(&(100 * n)));
        prop_assert_eq!(folded(&store.profile(&query(start, start + length), true).unwrap()), expected(kept));
    }
}

#[test]
fn a_tail_of_zeros_is_cut_off() {
    let (folder, file, ends) = three_records();
    edit(&file, |bytes| bytes.extend([0; 4096]));
    assert_eq!(
        folded(&everything(&LogStore::open(folder.path()).unwrap())),
        expected(1..=3)
    );
    assert_eq!(fs::read(file).unwrap().len(), ends[3]);
}

#[test]
fn of_a_partly_known_request_only_the_new_profiles_are_stored() {
    let folder = tempfile::tempdir().unwrap();
    let store = LogStore::open(folder.path()).unwrap();
    store.append(batch_of(1, &["api"])).unwrap();
    store.append(batch_of(1, &["api", "db"])).unwrap();
    assert_eq!(everything(&store).total(), 2);
}

#[test]
fn a_failed_write_is_not_taken_for_stored() {
    let (folder, file, _) = three_records();
    let store = LogStore::open(folder.path()).unwrap();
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
        LogStore::open(folder.path())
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
    let error = LogStore::open(folder.path())
        .unwrap()
        .profile(&late, false)
        .unwrap_err();
    assert!(matches!(error, StoreError::Limit(_)));
}
