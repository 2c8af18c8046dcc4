//! The same fleet on one ClickHouse server: ingest, size on disk, query time and roll-up.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use pilotlight_tests::clickhouse::Cluster;
use pilotlight_tests::machine::scratch;
use pilotlight_tests::servers::{Collector, curl};

use super::simulated::{EVERYTHING, FLEET_HZ, Fleet, HALF, cpu_once_idle, get};

/// From the last write until all is due for roll-up, with the least `--roll-up-after`.
const UNTIL_DUE: Duration = Duration::from_secs(115);

pub fn run(fleet: &Fleet<'_>, samples: u64) -> Result<()> {
    let (cluster, data) = (Cluster::single(), scratch());
    let ask = |sql: &str| -> Result<f64> {
        Ok(
            curl(&format!("http://{}/", cluster.server(0)), &["-d", sql])
                .1
                .trim()
                .parse()?,
        )
    };
    let url = format!("http://{}/fleet", cluster.server(0));
    let start = |after| {
        fleet.collector(
            data.path(),
            &[
                "--store",
                &url,
                "--roll-up-after",
                after,
                "--query-timeout",
                "10m",
            ],
        )
    };
    let collector = start("1s");
    let sent = fleet.send(&collector, samples, &["--at-once", "64"])?;
    let (ended, server) = (Instant::now(), cpu_once_idle(&cluster.pid(0))?);
    let own = cpu_once_idle(&collector.process.pid())?;
    collector.process.stop();
    let row = |name: &str, value: f64| println!("| {name} | {value:.2} |");
    println!("| ClickHouse | |\n|---|---|");
    row("Samples, in millions", sent as f64 / 1e6);
    row("CPU seconds of the collector", own);
    row("CPU seconds of the server", server);
    row(
        "Thousands of busy cores that one core keeps up with",
        sent as f64 / (own + server) / FLEET_HZ / 1e3,
    );
    let report = |collector: &Collector, state: &str| {
        let bytes =
            ask("SELECT sum(bytes_on_disk) FROM system.parts WHERE active AND database = 'fleet'")?;
        row(
            &format!("Bytes a sample on disk{state}"),
            bytes / sent as f64,
        );
        let (all, graph) = get(collector, EVERYTHING)?;
        ensure!(
            graph["total"] == sent,
            "sent {sent}, found {}",
            graph["total"]
        );
        row(&format!("Merged profile{state}, in ms"), all * 1e3);
        let half = get(collector, &format!("{EVERYTHING}{HALF}"))?.0;
        row(
            &format!("Merged profile of half the hosts{state}, in ms"),
            half * 1e3,
        );
        Ok(())
    };
    report(&start("1d"), "")?;

    std::thread::sleep(UNTIL_DUE.saturating_sub(ended.elapsed()));
    let (before, collector) = (cpu_once_idle(&cluster.pid(0))?, start("1s"));
    while ask("SELECT count() FROM fleet.samples_3_local WHERE rolled = 0")? > 0.0 {
        ensure!(
            !collector.process.stderr().contains("cannot"),
            "{}",
            collector.process.stderr()
        );
        std::thread::sleep(Duration::from_secs(2));
    }
    row(
        "CPU seconds of roll-up",
        cpu_once_idle(&cluster.pid(0))? - before,
    );
    report(&collector, " after roll-up")
}
