//! Tables that earlier releases wrote, and a migration that is cut short.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicIsize, Ordering::Relaxed};

use super::*;
use crate::store::tests as common;

fn load(client: &Client, sample: &str) {
    for statement in sample.split_terminator(";\n") {
        client
            .execute(&client.address.servers[0], statement)
            .unwrap();
    }
}

/// Makes the tables of version 1, with `sample` in them.
pub(super) fn version_1_with(url: &str, sample: &str) {
    let client = Client::new(url.parse().unwrap()).unwrap();
    schema::migrate_to(&client, 1).unwrap();
    load(&client, sample);
}

/// Passes statements on to `server` while `left` lasts. The last one is run, but never answered.
fn failing_proxy(server: &str, left: Arc<AtomicIsize>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (url, server) = (
        format!("http://{}", listener.local_addr().unwrap()),
        server.trim_start_matches("http://").to_owned(),
    );
    let relay = |mut from: TcpStream, mut to: TcpStream, passes: &dyn Fn(&[u8]) -> bool| {
        let mut bytes = [0; 1 << 16];
        while let Ok(length @ 1..) = from.read(&mut bytes)
            && passes(&bytes[..length])
            && to.write_all(&bytes[..length]).is_ok()
        {}
        let _ = to.shutdown(Shutdown::Both);
    };
    std::thread::spawn(move || {
        for near in listener.incoming().flatten() {
            let far = TcpStream::connect(&server).unwrap();
            let [near_too, far_too] = [&near, &far].map(|it| it.try_clone().unwrap());
            let (asked, answered) = (left.clone(), left.clone());
            std::thread::spawn(move || {
                relay(near, far, &|it| {
                    !it.starts_with(b"POST ") || asked.fetch_sub(1, Relaxed) > 0
                })
            });
            std::thread::spawn(move || relay(far_too, near_too, &|_| answered.load(Relaxed) > 0));
        }
    });
    url
}

pub(super) fn survives_a_migration_that_is_cut_short(url: &str) {
    version_1_with(
        url,
        include_str!("../../../../tests/data/clickhouse-v1-measures.sql"),
    );
    let (mut address, left): (Address, _) = (url.parse().unwrap(), Arc::<AtomicIsize>::default());
    for server in &mut address.servers {
        *server = failing_proxy(server, left.clone());
    }
    // Each start is allowed more statements than the last.
    let stride = if pilotlight_tests::machine::full_matrix() {
        1
    } else {
        3
    };
    let needed = (1..300).step_by(stride).find(|&statements| {
        left.store(statements, Relaxed);
        let client = Client::new(address.clone());
        client.and_then(|client| schema::migrate(&client)).is_ok()
    });
    assert!(needed > Some(8), "{needed:?}");
    let store = open(url);
    common::check_sample_of_measures(&store);
    let heap = Query {
        metric: Metric::usual(profiler_model::Mode::Cpu, "inuse_space"),
        ..query("")
    };
    assert_eq!(store.profile(&heap, false).unwrap().quality().samples, 4);
    // New rows lie beside the old.
    store.append(batch(1, NOON, "new")).unwrap();
    let totals = store.totals(&query(""), Grouping::default()).unwrap();
    assert_eq!(totals.groups[""][&0], 10_000_060);
}

pub(super) fn reads_version_2(url: &str) {
    let client = Client::new(url.parse().unwrap()).unwrap();
    schema::migrate_to(&client, 2).unwrap();
    load(
        &client,
        include_str!("../../../../tests/data/clickhouse-v2.sql"),
    );
    common::check_sample_of_version_2(&open(url));
}

/// It holds what the sample of version 2 does.
pub(super) fn reads_version_3(url: &str) {
    let store = open(url);
    load(
        &store.client,
        include_str!("../../../../tests/data/clickhouse-v3.sql"),
    );
    common::check_sample_of_version_2(&store);
}
