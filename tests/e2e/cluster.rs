//! Collectors that share a real ClickHouse cluster.

use std::fs;

use pilotlight_tests::clickhouse::{Cluster, PASSWORD};
use pilotlight_tests::machine::scratch;
use pilotlight_tests::servers::{ANY_PORT, Collector};
use pilotlight_tests::{Process, cmd, pilotlight, run};

#[test]
fn collectors_share_a_cluster_and_never_answer_from_a_part_of_it() {
    let (mut cluster, folder) = (Cluster::start(), scratch());
    let (url, data, file) = (
        cluster.url("shared"),
        folder.path().join("data"),
        folder.path().join("a"),
    );
    let start = || Collector::with(cmd!(pilotlight(), "collector", "--store", url), &data);
    let (first, second) = (start(), start());
    fs::write(&file, "app;main 5\n").unwrap();
    for collector in [&first, &second, &first, &second] {
        run(cmd!(pilotlight(), "import", "--url", collector.ui, file));
    }
    assert_eq!(
        [first.query("{}").total(), second.query("{}").total()],
        [20, 20]
    );

    cluster.kill_server(1);
    for _ in 0..2 {
        let query = Process::start(cmd!(pilotlight(), "query", "--url", first.ui)).finish();
        query.assert_refused(&["503", "ClickHouse"]);
    }
    let third = cmd!(
        pilotlight(),
        "collector",
        "--store",
        url,
        "--grpc",
        ANY_PORT,
        "--http",
        ANY_PORT
    );
    let third = Process::start(third).finish();
    third.assert_refused(&["ClickHouse", &cluster.server(1)]);
    assert!(!third.stderr.contains(PASSWORD), "{third:?}");

    cluster.start_server(1);
    drop((first, second));
    assert_eq!(start().query("{}").total(), 20);
    assert!(!data.exists());
}
