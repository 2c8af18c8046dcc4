//! Two collectors on two shards of two replicas, while one after another is killed.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Mutex, RwLock};
use std::thread;

use pilotlight_tests::clickhouse::Cluster;
use pilotlight_tests::machine::{full_matrix, scratch};
use pilotlight_tests::servers::{Collector, curl};
use pilotlight_tests::wait_until;
use profiler_proto::AgentReport;

use crate::store_client::{json, numbered, start, stored, try_send};

/// Ends the senders, also when an assertion fails.
struct Stop<'a>(&'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

fn report(collector: &Collector, host: &str, samples: u64) {
    let report = AgentReport {
        host: host.into(),
        samples,
        ..AgentReport::default()
    };
    let header = format!("{}: {}", AgentReport::HEADER, report.to_header());
    let options = [
        "-H",
        &header,
        "-H",
        "content-type: application/x-protobuf",
        "-d",
        "",
    ];
    assert_eq!(
        curl(&format!("{}/api/v1/import", collector.ui), &options).0,
        204
    );
}

#[test]
fn nothing_acknowledged_is_lost_or_doubled() {
    let (mut cluster, data) = (Cluster::replicated(), scratch());
    let url = cluster.url("fleet");
    let open = || start(data.path(), &["--store", &url]);
    let mut collectors = [open(), open()];
    let addresses = RwLock::new(collectors.each_ref().map(|it| it.grpc.clone()));
    let (next, acknowledged, is_over) = (
        AtomicU64::new(1),
        Mutex::new(Vec::new()),
        AtomicBool::new(false),
    );
    // As an agent does, it tries until a request is taken, here at each collector in turn.
    let send = || {
        while !is_over.load(SeqCst) {
            let (number, mut turn) = (next.fetch_add(1, SeqCst), 0);
            let taken = wait_until(|| {
                turn += 1;
                let address = addresses.read().unwrap()[(number as usize + turn) % 2].clone();
                try_send(&address, &numbered(number)).ok()
            });
            assert!(taken.is_some(), "request {number} was never taken");
            acknowledged.lock().unwrap().push(number);
        }
    };
    // `stored` fails if any request counts twice, or a query has no answer.
    let goes_on = |collector: &Collector| {
        let wanted = acknowledged.lock().unwrap().len() + 6;
        let grown = wait_until(|| {
            Some(acknowledged.lock().unwrap().clone()).filter(|it| it.len() >= wanted)
        });
        let (before, found) = (grown.expect("ingest has stopped"), stored(collector));
        let lost = Vec::from_iter(before.iter().filter(|it| found.binary_search(it).is_err()));
        assert!(
            lost.is_empty(),
            "{lost:?} are missing: {}",
            collector.process.stderr()
        );
    };
    let is_caught_up = |cluster: &Cluster| {
        let sql = "SELECT count() FROM system.replicas WHERE is_readonly OR absolute_delay > 0 OR active_replicas < 2";
        (0..4).all(|it| curl(&format!("http://{}/", cluster.server(it)), &["-d", sql]).1 == "0\n")
    };
    thread::scope(|scope| {
        let _stop = Stop(&is_over);
        (0..2).for_each(|_| drop(scope.spawn(send)));
        goes_on(&collectors[0]);
        // The second has to answer alone for what it got while the first was down.
        for server in [0, 2, 1, 3]
            .into_iter()
            .take(if full_matrix() { 4 } else { 2 })
        {
            cluster.kill_server(server);
            goes_on(&collectors[0]);
            collectors[1].process.signal(rustix::process::Signal::KILL);
            goes_on(&collectors[0]);
            collectors[1] = open();
            addresses.write().unwrap()[1] = collectors[1].grpc.clone();
            goes_on(&collectors[1]);
            cluster.start_server(server);
            wait_until(|| is_caught_up(&cluster).then_some(())).expect("a replica never caught up");
            goes_on(&collectors[1]);
        }
    });
    let all = Vec::from_iter(1..next.load(SeqCst));
    collectors.iter().for_each(|it| assert_eq!(stored(it), all));

    report(&collectors[0], "moved", 1);
    report(&collectors[0], "stayed", 2);
    report(&collectors[1], "moved", 3);
    for collector in &collectors {
        let samples = || {
            let listing = json(collector, "agents", &[]);
            Vec::from_iter(
                listing["agents"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .map(|it| it["samples"].clone()),
            )
        };
        assert!(
            wait_until(|| (samples() == [3, 2]).then_some(())).is_some(),
            "{:?}",
            samples()
        );
    }
}
