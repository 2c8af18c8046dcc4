//! Kinds, links and classes of labels, at each step of a sample's life.

use profiler_model::Kind;

use super::*;
use crate::store::tests as common;

fn rolling_up() -> Settings {
    Settings {
        roll_up_after: Duration::ZERO,
        ..eager()
    }
}

fn segment_versions(store: &EmbeddedStore) -> Vec<u32> {
    let state = lock(&store.shared.state);
    Vec::from_iter(state.segments.iter().map(|it| it.manifest.version))
}

fn sample(name: &str) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    let data = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data");
    restore(&data.join(name), folder.path());
    folder
}

#[test]
fn in_the_log() {
    let folder = tempfile::tempdir().unwrap();
    common::fill(&open(folder.path()), || {});
    let store = open(folder.path());
    common::check_kinds(&store);
    common::check_links(&store);
}

#[test]
fn in_segments_and_after_roll_up() {
    let folder = tempfile::tempdir().unwrap();
    let store = open_with(folder.path(), eager()).unwrap();
    common::fill(&store, || flush(&store));
    for _ in 0..2 {
        common::check_kinds(&store);
        common::check_links(&store);
        tidy(&store);
    }
    drop(store);
    let store = open_with(folder.path(), rolling_up()).unwrap();
    tidy(&store);
    common::check_kinds(&store);
    let names = store.label_names(&query(0, 1 << 40)).unwrap();
    assert_eq!(Vec::from_iter(names), ["host"]);
}

/// A request from each of 20 processes, with 3 threads that each serve a request of their own.
fn crowd(kind: Kind) -> impl Iterator<Item = Batch> {
    (1..=20_u64).map(move |pid| {
        let mut profile = batch(1).profiles.remove(0);
        let first = profile.samples.remove(0);
        profile.set_kind(kind);
        let process = profile
            .tables
            .add_labels([(label::PROCESS_PID, pid.to_string())]);
        for thread in 3 * pid..3 * pid + 3 {
            let labels = profile.tables.add_labels([
                (label::THREAD_ID, thread.to_string()),
                (label::TRACE_ID, format!("{thread:032x}")),
                (label::ENDPOINT, "/cart".into()),
            ]);
            profile.add_sample(first.stack, process, labels, None, 1);
        }
        Batch::new(profiler_proto::encode(&profile, u128::from(pid) << 64)).unwrap()
    })
}

#[test]
fn past_the_series_limit_endpoints_links_and_levels_are_whole() {
    for (kind, max_series) in [(Kind::Sum, 2), (Kind::Level, 30)] {
        let folder = tempfile::tempdir().unwrap();
        let settings = Settings {
            max_series,
            ..Settings::default()
        };
        let store = open_with(folder.path(), settings).unwrap();
        crowd(kind).for_each(|batch| store.append(batch).unwrap());
        let total = |selector: &str| {
            let mut query = query(0, 1000);
            (query.selector, query.metric.kind) = (selector.parse().unwrap(), kind);
            let totals = store.totals(&query, Grouping::default()).unwrap();
            totals.groups.get("").map_or(0, |steps| steps[&0])
        };
        assert_eq!(total("thread_id='62'"), 0);
        assert_eq!(total("endpoint='/cart'"), 60_000);
        assert_eq!(total(&format!("trace_id='{:032x}'", 62)), 1000);
    }
}

#[test]
fn version_1_is_converted_as_it_is_read_and_a_crash_in_its_rewriting_loses_nothing() {
    let folder = sample("v1-measures");
    let check = |store: &EmbeddedStore| {
        common::check_sample_of_measures(store);
        // What roll-up has added up stays apart from the level.
        assert_eq!(common::rolled_up_heap(store), ["", "hold 200"]);
    };
    let store = open_with(folder.path(), rolling_up()).unwrap();
    check(&store);
    assert_eq!(segment_versions(&store), [1, 1]);
    flush(&store);
    tidy(&store);
    check(&store);
    assert_eq!(segment_versions(&store), [1, 2, 2]);
    drop(store);

    // As if it had been killed before it removed what it rewrote, and again in the middle of a draft.
    let old = sample("v1-measures");
    restore(old.path(), folder.path());
    let draft = "drafts/0000000002-0000000002-rolled";
    let rewritten = folder.path().join(draft.replace("drafts", "segments"));
    restore(&rewritten, &old.path().join(draft));
    fs::remove_file(old.path().join(draft).join("manifest.jsonl")).unwrap();
    check(&open(folder.path()));
    check(&open(old.path()));
}

#[test]
fn a_version_2_folder_is_still_read() {
    let folder = sample("v2");
    let store = open(folder.path());
    common::check_sample_of_measures(&store);
    common::check_sample_of_version_2(&store);
    assert_eq!(common::rolled_up_heap(&store), ["hold 100", ""]);
}
