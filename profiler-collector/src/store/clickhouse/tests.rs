//! The store on real servers: a cluster of two old ones, and the current engine.

use std::time::Instant;

use pilotlight_tests::clickhouse::{Cluster, Engine, PASSWORD};
use profiler_model::format::{Format, Options};
use profiler_model::{Ending, Language, Location, Measure, Window};

use super::*;

mod faults;
mod roll_up;
mod versions;

const DAY: u64 = 24 * HOUR;
/// Noon on 1 January 2026.
const NOON: u64 = 20_454 * DAY + 12 * HOUR;
const FOREVER: Retention = Retention {
    age: Duration::MAX,
    bytes: u64::MAX,
};
const AWKWARD: &str = "x') OR 1 -- \\ \"`%_{a:b}\0\n é\\";

fn settings() -> Settings {
    Settings {
        retention: FOREVER.age,
        retention_size: FOREVER.bytes,
        ..Settings::default()
    }
}

fn try_open(address: Address) -> io::Result<ClickHouseStore> {
    ClickHouseStore::open(address, &settings(), &Shares::of(1 << 30))
}

fn open(url: &str) -> ClickHouseStore {
    try_open(url.parse().unwrap()).unwrap()
}

fn refusal(url: &str) -> String {
    try_open(url.parse().unwrap()).err().unwrap().to_string()
}

/// For each of two processes, three samples in `name` at one instant; and a loss.
fn batch(id: u128, time: u64, name: &str) -> Batch {
    let mut profile = Profile::new(Measure::cpu_clock(10));
    let function = profile.tables.add_function(name, name, 1);
    let location = profile
        .tables
        .add_location(Location::named(function, 2, Language::Php));
    let stack = profile.tables.add_stack(vec![location], Ending::Complete);
    let own = profile.tables.add_labels([("thread_name", name)]);
    for pid in ["1", "2"].repeat(3) {
        let process = profile.tables.add_labels([
            ("process_pid", pid),
            ("service_name", name),
            ("host", name),
        ]);
        profile.add_sample(stack, process, own, Some(time), 1);
    }
    profile.add_lost(name, 1);
    Batch::new(profiler_proto::encode(&profile, id << 64)).unwrap()
}

fn query(selector: &str) -> Query {
    let range = Window {
        start: 0,
        end: 100_000 * DAY,
    };
    Query {
        selector: selector.parse().unwrap(),
        max_bytes: 64 << 20,
        ..Query::new(range, Instant::now() + Duration::from_secs(120))
    }
}

/// Samples and losses.
fn counts(store: &ClickHouseStore, selector: &str) -> (u64, u64) {
    let quality = store.profile(&query(selector), false).unwrap().quality();
    (quality.samples, quality.lost)
}

fn on_each_server(store: &ClickHouseStore, sql: &str) {
    for server in &store.client.address.servers {
        store.client.execute(server, sql).unwrap();
    }
}

#[test]
fn a_cluster_of_two_shards() {
    let mut cluster = Cluster::start();
    behaves(&|database| cluster.url(database));
    keeps_names_as_text(&open(&format!("http://{}/alone", cluster.server(0))));
    faults::kills_a_query_whose_client_has_left(
        &open(&format!("http://{}/alone", cluster.server(0))).client,
    );
    refuses_a_wrong_address(&cluster);
    never_answers_from_one_shard(&mut cluster);
}

#[test]
fn replicas_migrate_and_roll_up() {
    let cluster = Cluster::replicated();
    versions::reads_version_2(&cluster.url("second"));
    roll_up::counts_a_retry_once(&cluster.url("rolling"));
}

#[test]
fn the_current_engine() {
    let engine = Engine::start();
    behaves(&|database| engine.url(database) + "?cluster=fleet");
    keeps_names_as_text(&open(&engine.url("alone")));
    faults::trusts_a_private_authority(&engine.url("encrypted"));
}

fn behaves(url: &dyn Fn(&str) -> String) {
    counts_a_retry_once(&url("retries"));
    keeps_names_as_text(&open(&url("names")));
    holds_to_the_limits(&open(&url("limits")));
    keeps_notes_with_their_samples(&open(&url("notes")));
    merges_what_is_too_large(&open(&url("merging")));
    removes_old_days(&open(&url("retention")));
    reads_version_1_and_refuses_a_later_one(&url("sample"));
    versions::survives_a_migration_that_is_cut_short(&url("upgrade"));
    versions::reads_version_2(&url("second"));
    versions::reads_version_3(&url("third"));
    roll_up::counts_a_retry_once(&url("rolling"));
    caps_the_series_of_a_service(&url("capped"));
    let store = open(&url("measures"));
    crate::store::tests::fill(&store, || {});
    crate::store::tests::check_kinds(&store);
    crate::store::tests::check_links(&store);
}

/// One sample for each of `paths`, which are leaf first.
fn of_service(service: &str, paths: impl Iterator<Item = [String; 2]>) -> Profile {
    let mut profile = Profile::new(Measure::cpu_clock(10));
    for path in paths {
        let tables = &mut profile.tables;
        let locations = path.map(|name| {
            let function = tables.add_function(&name, "", 0);
            tables.add_location(Location::named(function, 0, Language::Php))
        });
        let stack = tables.add_stack(locations.into(), Ending::Complete);
        let process = tables.add_labels([("service_name", service)]);
        profile.add_sample(stack, process, process, Some(NOON), 1);
    }
    profile
}

fn keeps_notes_with_their_samples(store: &ClickHouseStore) {
    for (id, service) in [(1, "a"), (2, "b")] {
        let mut profile = of_service(service, [["f", "main"].map(String::from)].into_iter());
        profile.add_note(service);
        profile.add_lost("before_import", id);
        let request = profiler_proto::encode(&profile, u128::from(id) << 64);
        store.append(Batch::new(request).unwrap()).unwrap();
    }
    let [stacks, names, totals] = [(); 3].map(|()| query("service_name='b'"));
    assert_eq!(store.profile(&stacks, false).unwrap().quality().lost, 2);
    store.label_names(&names).unwrap();
    store.totals(&totals, Grouping::default()).unwrap();
    for query in [stacks, names, totals] {
        assert_eq!(query.meter.notes(), ["b"]);
    }
}

fn merges_what_is_too_large(store: &ClickHouseStore) {
    let leaf = |n| {
        if n % 2 == 0 {
            "hot".into()
        } else {
            format!("f{n}")
        }
    };
    let profile = of_service("a", (0..8000).map(|n| [leaf(n), "main".into()]));
    let request = profiler_proto::encode(&profile, 1);
    store.append(Batch::new(request).unwrap()).unwrap();
    let small = Query {
        max_bytes: 2 << 20,
        may_merge: true,
        ..query("")
    };
    let merged = store.profile(&small, false).unwrap();
    assert_eq!(
        (merged.total(), &merged.notes[..]),
        (8000, &[Profile::MERGED_NOTE.to_owned()][..])
    );
    assert!(merged.samples.iter().any(|sample| sample.value == 4000));
}

fn caps_the_series_of_a_service(url: &str) {
    let settings = Settings {
        max_series: 3,
        ..settings()
    };
    let store =
        ClickHouseStore::open(url.parse().unwrap(), &settings, &Shares::of(1 << 30)).unwrap();
    let mut profile = of_service("a", (0..10).map(|_| ["f", "main"].map(String::from)));
    for (number, sample) in profile.samples.iter_mut().enumerate() {
        sample.labels = profile
            .tables
            .add_labels([("thread_name", number.to_string())]);
    }
    store
        .append(Batch::new(profiler_proto::encode(&profile, 1)).unwrap())
        .unwrap();
    let (query, label) = (query("{}"), Some("thread_name"));
    let groups = store
        .totals(
            &query,
            Grouping {
                label,
                ..Grouping::default()
            },
        )
        .unwrap()
        .groups;
    assert_eq!((groups.len(), groups["[other]"][&0]), (4, 70));
    assert_eq!(query.meter.notes(), [crate::store::detail::FOLDED]);
}

fn counts_a_retry_once(url: &str) {
    // Collectors start together, and are sent the same requests at the same time.
    std::thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| {
                let store = open(url);
                (1..=4).for_each(|id| store.append(batch(id, NOON, "f")).unwrap());
            });
        }
    });
    let store = open(url);
    assert_eq!(counts(&store, "{}"), (24, 4));

    // As if a collector had died before the last step of each request.
    on_each_server(&store, "SYSTEM STOP MERGES");
    on_each_server(
        &store,
        &format!("TRUNCATE TABLE {}", store.client.local(PROFILES)),
    );
    (1..=4).for_each(|id| store.append(batch(id, NOON, "f")).unwrap());
    assert_eq!(counts(&store, "{}"), (24, 4));
    assert_eq!(
        store
            .totals(&query("{}"), Grouping::default())
            .unwrap()
            .groups[""][&0],
        240
    );
    on_each_server(&store, "SYSTEM START MERGES");
}

fn keeps_names_as_text(store: &ClickHouseStore) {
    store.append(batch(1, NOON, AWKWARD)).unwrap();
    store.append(batch(2, NOON, "plain")).unwrap();
    let quoted = AWKWARD.replace('\\', "\\\\").replace('"', "\\\"");
    for label in ["service_name", "host", "thread_name"] {
        for selector in [format!("{label}=\"{quoted}\""), format!("{label}=~'x.*'")] {
            assert_eq!(counts(store, &selector), (6, 1), "{selector}");
        }
    }
    assert_eq!(counts(store, "host=\"' OR ''='\""), (0, 0));
    let grouping = Grouping {
        label: Some("thread_name"),
        step: None,
        function: Some(AWKWARD),
        is_regex: false,
        growth: false,
    };
    let totals = store.totals(&query("{}"), grouping).unwrap();
    assert_eq!(Vec::from_iter(totals.groups.keys()), [AWKWARD]);
    let profile = store.profile(&query("host!='plain'"), true).unwrap();
    let leaf = profile.tables[profile.samples[0].stack].locations[0];
    assert_eq!(profile.tables.frames(leaf).next().unwrap().name, AWKWARD);
    let mut of_event = query("{}");
    of_event.metric.event = AWKWARD.into();
    assert!(store.label_names(&of_event).unwrap().is_empty());
}

fn holds_to_the_limits(store: &ClickHouseStore) {
    store.append(batch(1, NOON, &"f".repeat(5000))).unwrap();
    let small = Query {
        max_bytes: 4096,
        ..query("{}")
    };
    let late = Query {
        deadline: Instant::now(),
        ..query("{}")
    };
    for (query, cause) in [(small, "needs over 4 KiB"), (late, "ran out of time")] {
        let error = store.profile(&query, false).unwrap_err();
        assert!(
            matches!(&error, StoreError::Limit(found) if found == cause),
            "{error}"
        );
    }
    let mut wide = batch(2, NOON, "f").profiles.remove(0);
    let sample = wide.samples[0];
    let dated = |day| profiler_model::Sample {
        timestamp: Some(NOON + day * DAY),
        ..sample
    };
    wide.samples.extend((0..101).map(dated));
    let error = store.append(Batch::new(profiler_proto::encode(&wide, 9)).unwrap());
    assert!(matches!(error, Err(StoreError::Refused(_))), "{error:?}");
    assert_eq!(counts(store, "{}"), (6, 1));
}

fn removes_old_days(store: &ClickHouseStore) {
    for (id, name) in [(1_u64, "first"), (2, "second"), (3, "third")] {
        store
            .append(batch(u128::from(id), NOON + id * DAY, name))
            .unwrap();
    }
    let left = |retention: Retention, now| {
        retention.apply(&store.client, now).unwrap();
        let by_host = Grouping {
            label: Some("host"),
            ..Grouping::default()
        };
        Vec::from_iter(
            store
                .totals(&query("{}"), by_host)
                .unwrap()
                .groups
                .into_keys(),
        )
    };
    let week = Retention {
        age: Duration::from_nanos(7 * DAY),
        ..FOREVER
    };
    assert_eq!(left(week, now()), ["first", "second", "third"]);
    assert_eq!(
        left(
            Retention {
                bytes: 1,
                ..FOREVER
            },
            NOON + 3 * DAY
        ),
        ["third"]
    );
    assert_eq!(counts(store, "{}"), (6, 1));
    assert!(left(week, now() + 8 * DAY).is_empty());
    for table in tables::names() {
        let sql = format!("SELECT day FROM {}", store.client.table(table));
        assert_eq!(
            store
                .client
                .ask::<u32>(&store.client.address.servers[0], &sql)
                .unwrap(),
            [0; 0]
        );
    }
}

fn reads_version_1_and_refuses_a_later_one(url: &str) {
    versions::version_1_with(url, include_str!("../../../tests/data/clickhouse-v1.sql"));
    let store = open(url);
    let server = &store.client.address.servers[0];
    let (profile, mut text) = (
        open(url).profile(&query("host='web1'"), false).unwrap(),
        Vec::new(),
    );
    Format::Folded
        .write(&profile, Options { lines: true }, &mut text)
        .unwrap();
    assert_eq!(
        str::from_utf8(&text).unwrap(),
        "api;[truncated];main (m.c:4);inlined (m.c:9);libc.so+0x10 3\n"
    );
    assert_eq!(profile.quality().lost, 2);

    // Without its stack a sample still counts, and says so.
    on_each_server(&store, "TRUNCATE TABLE sample.locations_3_local");
    let profile = store.profile(&query("{}"), false).unwrap();
    assert_eq!(
        profile.quality().incomplete_reasons["missing_from_store"],
        3
    );

    store
        .client
        .execute(server, "INSERT INTO sample.versions_local VALUES (99, '')")
        .unwrap();
    assert!(refusal(url).contains("version 99"));
}

fn refuses_a_wrong_address(cluster: &Cluster) {
    let (url, shard) = (cluster.url("names"), cluster.server(0));
    for (url, cause) in [
        (url.replace(PASSWORD, "wrong"), "Wrong password"),
        (url.replace("=fleet", "=other"), "no cluster other"),
        (
            format!("http://{shard}/names?cluster=fleet"),
            "has 2 servers, but the URL lists 1",
        ),
        (
            format!("http://{shard}/names"),
            "shared by the cluster fleet",
        ),
    ] {
        assert!(refusal(&url).contains(cause), "{}", refusal(&url));
    }
}

fn never_answers_from_one_shard(cluster: &mut Cluster) {
    let store = open(&cluster.url("outage"));
    (1..=8).for_each(|id| store.append(batch(id, NOON, &format!("f{id}"))).unwrap());
    for server in &store.client.address.servers {
        let rows = store.client.ask::<u64>(
            server,
            "SELECT toUInt64(sum(length(gaps))) FROM outage.samples_3_local",
        );
        assert!((1..48).contains(&rows.unwrap()[0]), "each shard has a part");
    }
    cluster.kill_server(1);
    // Twice, so that the server that is up is asked too.
    let query = query("{}");
    let calls: [&dyn Fn() -> Option<StoreError>; 5] = [
        &|| store.profile(&query, true).err(),
        &|| store.totals(&query, Grouping::default()).err(),
        &|| store.label_names(&query).err(),
        &|| store.metrics(&query).err(),
        &|| store.append(batch(9, NOON, "late")).err(),
    ];
    for error in calls.iter().flat_map(|call| [call(), call()]) {
        assert!(matches!(error, Some(StoreError::Io(_))), "{error:?}");
    }
    cluster.start_server(1);
    store.append(batch(9, NOON, "late")).unwrap();
    assert_eq!(counts(&store, "{}"), (54, 9));
}
