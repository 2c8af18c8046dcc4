//! What every store has to make of units, kinds and links. Each store's own tests run these on it.

use std::time::{Duration, Instant};

use profiler_model::format::{Format, Options};
use profiler_model::{Ending, Kind, Location, Measure, Mode, Window, label};

use super::*;

const SECOND: u64 = 1000 * MILLISECOND;
const TRACE: &str = "abababababababababababababababab";
const SPAN: &str = "cdcdcdcdcdcdcdcd";

fn metric(event: &str, kind: Kind) -> Metric {
    Metric {
        kind,
        ..Metric::usual(Mode::Cpu, event)
    }
}

/// The range is in seconds.
fn query(metric: &Metric, selector: &str, [start, end]: [u64; 2]) -> Query {
    let range = Window {
        start: start * SECOND,
        end: end * SECOND,
    };
    Query {
        selector: selector.parse().unwrap(),
        metric: metric.clone(),
        max_bytes: 64 << 20,
        ..Query::new(range, Instant::now() + Duration::from_secs(120))
    }
}

/// Each function and its amount, once the totals have been found to agree.
#[track_caller]
fn amounts(store: &dyn Store, query: &Query) -> String {
    let mut profile = store.profile(query, false).unwrap();
    let totals = store.totals(query, Grouping::default()).unwrap();
    let total = totals.groups.get("").map_or(0, |steps| steps[&0]);
    assert_eq!(profile.measure.amount(profile.total()), total);
    assert_eq!(Metric::of(&profile), query.metric);
    for sample in &mut profile.samples {
        sample.value = profile.measure.amount(sample.value);
    }
    profile.measure = Measure::counter("", 1);
    let mut text = Vec::new();
    let written = Format::Folded.write(&profile, Options::default(), &mut text);
    written.unwrap();
    Vec::from_iter(str::from_utf8(&text).unwrap().lines()).join(", ")
}

/// Each sample is a function, which is also its label `name`, and a value. Without any, the host
/// holds nothing.
fn snapshot(metric: &Metric, host: &str, second: u64, samples: &[(&str, u64)]) -> Profile {
    let mut profile = metric.empty_profile();
    (profile.window.start, profile.window.end) = (second * SECOND, second * SECOND);
    let nothing = samples.is_empty().then_some(&("", 0));
    for &(name, value) in samples.iter().chain(nothing) {
        let tables = &mut profile.tables;
        let location = Location::named(tables.add_function(name, "", 0), 0, Default::default());
        let location = tables.add_typed_location(location, "zig");
        let stack = tables.add_stack(vec![location], Ending::Complete);
        let process = tables.add_labels([(label::HOST, host)]);
        let labels = tables.add_labels([("name", name)]);
        profile.add_sample(stack, process, labels, None, value);
    }
    profile
}

pub(super) fn profiles() -> Vec<Profile> {
    let mut all = Vec::new();
    for metric in [
        metric("inuse_space", Kind::Level),
        metric("alloc_space", Kind::Cumulative),
    ] {
        all.extend([
            snapshot(&metric, "web1", 60, &[("f", 60)]),
            snapshot(&metric, "web1", 70, &[("f", 80), ("g", 10)]),
            snapshot(&metric, "web1", 250, &[("f", 100), ("g", 20)]),
            snapshot(&metric, "web2", 65, &[("f", 30)]),
        ]);
    }
    all.push(snapshot(
        &metric("alloc_space", Kind::Sum),
        "web1",
        60,
        &[("f", 7)],
    ));
    let level = metric("inuse_space", Kind::Level);
    all.push(snapshot(&level, "web3", 1000, &[("f", 1)]));
    // Each of twelve goroutines is in one snapshot of four.
    let (goroutines, names) = (metric("goroutine", Kind::Level), "abcdefghijkl");
    let each = Vec::from_iter((0..12).map(|at| (&names[at..=at], 1)));
    all.push(snapshot(&goroutines, "web1", 60, &each));
    all.extend((61..64).map(|second| snapshot(&goroutines, "web1", second, &[])));

    let mut traced = snapshot(
        &Metric::cpu_time(),
        "web1",
        60,
        &[("f", 5), ("g", 3), ("h", 1)],
    );
    let links = [[TRACE, SPAN], ["", "0000000000000001"], ["not an id", ""]];
    for (sample, [trace, span]) in traced.samples.iter_mut().zip(links) {
        let labels = [(label::TRACE_ID, trace), (label::SPAN_ID, span)];
        sample.labels = traced.tables.add_labels(labels);
    }
    all.push(traced);
    all
}

/// Sends each of [`profiles`] twice.
pub(super) fn fill(store: &dyn Store, after_each: impl Fn()) {
    for (id, profile) in (1_u128..).zip(profiles()) {
        for _ in 0..2 {
            let request = profiler_proto::encode(&profile, id << 64);
            store.append(Batch::new(request).unwrap()).unwrap();
        }
        after_each();
    }
}

pub(super) fn check_kinds(store: &dyn Store) {
    let (level, all) = (metric("inuse_space", Kind::Level), [0, 600]);
    let cumulative = metric("alloc_space", Kind::Cumulative);
    for (metric, selector, range, expected) in [
        (&level, "", all, "f 110, g 10"),
        (&level, "", [0, 120], "f 100, g 5"),
        (&level, "name='g'", all, "g 10"),
        (&level, "host='web2'", all, "f 30"),
        (&level, "", [300, 600], ""),
        (&cumulative, "", all, "f 130, g 20"),
        (&cumulative, "", [0, 120], "f 110, g 10"),
        (&metric("alloc_space", Kind::Sum), "", all, "f 7"),
    ] {
        let found = amounts(store, &query(metric, selector, range));
        assert_eq!(found, expected, "{metric:?} {selector} {range:?}");
    }

    let notes = |range| {
        store
            .profile(&query(&level, "", range), false)
            .unwrap()
            .notes
    };
    assert_eq!(notes(all), [""; 0]);
    assert!(notes([0, 1200])[0].contains("stopped reporting"));

    let steps = |metric, growth| {
        let grouping = Grouping {
            step: Some(60 * SECOND),
            growth,
            ..Grouping::default()
        };
        let totals = store.totals(&query(metric, "", all), grouping).unwrap();
        Vec::from_iter(totals.groups[""].clone())
    };
    assert_eq!(steps(&level, true), [(1, 105), (2, 75), (3, 75), (4, 120)]);
    assert_eq!(
        steps(&cumulative, false),
        [(1, 120), (2, 90), (3, 90), (4, 120)]
    );
    assert_eq!(steps(&cumulative, true), [(4, 30)]);

    let goroutines = query(&metric("goroutine", Kind::Level), "", all);
    assert_eq!(store.profile(&goroutines, true).unwrap().total(), 3);
    let by_name = Grouping {
        label: Some("name"),
        ..Grouping::default()
    };
    let groups = store.totals(&goroutines, by_name).unwrap().groups;
    assert_eq!(groups.values().map(|steps| steps[&0]).sum::<u64>(), 3);

    assert_eq!(store.metrics(&goroutines).unwrap().len(), 5);
    let candidates = store.candidates(&query(&cumulative, "", all)).unwrap();
    assert_eq!(candidates.len(), 2);
}

pub(super) fn check_links(store: &dyn Store) {
    let query = |selector| query(&Metric::cpu_time(), selector, [0, 600]);
    let of_trace = format!("trace_id='{TRACE}'");
    for (selector, expected) in [
        (&*of_trace, "f 5"),
        ("span_id=~'0+1'", "g 3"),
        ("trace_id='not an id'", "h 1"),
        ("trace_id=''", "g 3"),
    ] {
        assert_eq!(amounts(store, &query(selector)), expected, "{selector}");
    }
    let names = store.label_names(&query(&of_trace)).unwrap();
    assert_eq!(Vec::from_iter(names), ["host", "span_id", "trace_id"]);
    check_linked_sample(store, &query(&of_trace));
}

fn check_linked_sample(store: &dyn Store, query: &Query) {
    let profile = store.profile(query, true).unwrap();
    let ([sample], tables) = (<[_; 1]>::try_from(profile.samples).unwrap(), profile.tables);
    let link = tables.link(sample.labels);
    assert_eq!((link.trace_id, link.span_id), ([0xab; 16], [0xcd; 8]));
    assert_eq!(tables.frame_type(tables[sample.stack].locations[0]), "zig");
}

/// The stored samples have three snapshots of a heap, CPU time in four units and in one that is
/// unknown, and wall time in milliseconds.
pub(super) fn check_sample_of_measures(store: &dyn Store) {
    let query = |metric: Metric| query(&metric, "service_name='shop'", [900, 1200]);
    let (heap, wall) = (
        query(metric("inuse_space", Kind::Level)),
        query(Metric::usual(Mode::Wall, Measure::WALL_CLOCK)),
    );
    let ticks = query(Metric {
        unit: "ticks".into(),
        ..Metric::cpu_time()
    });
    assert_eq!(amounts(store, &heap), "hold 600, temp 100");
    assert_eq!(amounts(store, &wall), "main 5000000");
    assert_eq!(amounts(store, &ticks), "main 7");
    let cpu = query(Metric::cpu_time());
    assert_eq!(amounts(store, &cpu), "main 8000000, work 2000000");
    assert_eq!(store.candidates(&cpu).unwrap().len(), 2);
    assert!(store.profile(&wall, false).unwrap().window.start > 0);
}

/// What only the samples of version 2 have.
pub(super) fn check_sample_of_version_2(store: &dyn Store) {
    let allocated = query(&metric("alloc_space", Kind::Cumulative), "", [900, 1200]);
    assert_eq!(amounts(store, &allocated), "hold 900");
    let selector = format!("span_id='{SPAN}'");
    check_linked_sample(store, &query(&Metric::cpu_time(), &selector, [900, 1200]));
}

/// Of the two snapshots of 100 bytes that the embedded samples have in a rolled-up segment.
pub(super) fn rolled_up_heap(store: &dyn Store) -> [String; 2] {
    [Kind::Level, Kind::Sum]
        .map(|kind| amounts(store, &query(&metric("inuse_space", kind), "", [0, 900])))
}

#[test]
fn the_store_in_memory() {
    let store = MemoryStore(profiles());
    check_kinds(&store);
    check_links(&store);
}
