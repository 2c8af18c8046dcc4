//! What `--request-labels` adds to the cost of a sample, and what it takes from the target.

use std::path::Path;
use std::time::Instant;

use anyhow::{Result, ensure};
use pilotlight_tests::machine::{scratch, tool};
use pilotlight_tests::servers::Collector;
use pilotlight_tests::sites::{Site, WIKI_URLS};
use pilotlight_tests::workload::{program, source};
use pilotlight_tests::{Process, Recorder, Recording, cmd};

use super::cost::marginal;
use crate::meter::print_rounds;

const ROUNDS: usize = 5;
const PAIRS: usize = 9;
const RATES: [u32; 2] = [999, 4999];

/// A title, a label that many of its samples get, and how to record some seconds of it.
type Workload<'a> = (&'a str, &'a str, &'a dyn Fn(Recorder) -> Recording);

fn serve(site: &Site, urls: &[&str], rounds: usize, recorder: Recorder) -> Recording {
    let live = recorder.attach(&["--pid", &site.server.pid()]);
    site.request(urls, rounds, &[]);
    live.interrupt()
}

/// Microseconds for one more sample: in eBPF, and in the agent.
fn costs(pilotlight: &Path, options: &[&str], record: &dyn Fn(Recorder) -> Recording) -> [f64; 2] {
    let recorder = |rate| Recorder::with(cmd!(pilotlight)).rate(rate).options(options);
    let runs = RATES.map(|rate| record(recorder(rate)));
    let pair = |key| runs.each_ref().map(|it| (it.stat("samples"), it.stat(key)));
    ["bpf_cpu_seconds", "agent_cpu_seconds"].map(|key| marginal(pair(key)))
}

fn sample_cost(pilotlight: &Path, (title, label, record): Workload) -> Result<()> {
    let options = ["--request-labels", "--by", label];
    let stacks = record(Recorder::with(cmd!(pilotlight)).options(&options)).stacks;
    let without = stacks.with(&format!("[no {label}]")).total();
    ensure!(
        4 * without < 3 * stacks.total(),
        "{title}: {without} samples have no {label}"
    );
    let rounds = (0..ROUNDS).map(|_| {
        let [ebpf, agent] = costs(pilotlight, &[], record);
        let [our_ebpf, our_agent] = costs(pilotlight, &options[..1], record);
        let added = (our_ebpf + our_agent) / (ebpf + agent) - 1.0;
        [
            ("eBPF, without labels (us)", ebpf),
            ("eBPF, with them (us)", our_ebpf),
            ("Agent, without (us)", agent),
            ("Agent, with (us)", our_agent),
            ("Added in eBPF (%)", 100.0 * (our_ebpf / ebpf - 1.0)),
            ("Added in all (%); the goal is at most 20", 100.0 * added),
        ]
    });
    print_rounds(
        &format!("One more sample of {title}"),
        &Vec::from_iter(rounds),
    );
    println!();
    Ok(())
}

/// A machine's noise is larger than the loss, so the time that samples take from the target is
/// given too.
fn throughput(pilotlight: &Path, wiki: &Site) {
    const REQUESTS: usize = 20;
    let data = scratch();
    let collector = Collector::with(cmd!(pilotlight, "collector"), data.path());
    let rate = || {
        let start = Instant::now();
        wiki.request(&WIKI_URLS, REQUESTS, &[]);
        (REQUESTS * WIKI_URLS.len()) as f64 / start.elapsed().as_secs_f64()
    };
    let rounds = (0..PAIRS).map(|_| {
        let alone = rate();
        let mut agent = cmd!(pilotlight, "agent", "--collector", collector.grpc);
        agent.args(["--request-labels", "--pid", &wiki.server.pid()]);
        let mut agent = Process::start(agent);
        agent.wait_for_line("sampling ");
        wiki.request(&WIKI_URLS, 2, &[]);
        let profiled = rate();
        agent.stop();
        let recorder = Recorder::with(cmd!(pilotlight)).rate(19);
        let run = serve(
            wiki,
            &WIKI_URLS,
            REQUESTS,
            recorder.options(&["--request-labels"]),
        );
        let in_ebpf = run.stat("bpf_cpu_seconds") / (run.stat("samples") / 19.0);
        [
            ("Requests a second, alone", alone),
            ("With the agent", profiled),
            (
                "Lost (%); the goal is under 1",
                100.0 * (1.0 - profiled / alone),
            ),
            ("Its CPU time that is in eBPF (%)", 100.0 * in_ebpf),
        ]
    });
    print_rounds("MediaWiki at 19 Hz, with labels", &Vec::from_iter(rounds));
}

pub fn run(pilotlight: &Path) -> Result<()> {
    let wiki = Site::mediawiki();
    let flask = Site::direct(|_, port| {
        let mut server = cmd!(tool("gunicorn"), "--chdir", source("requests"));
        server.args([&format!("--bind=127.0.0.1:{port}"), "shop:with_flask()"]);
        server.env("PYTHONDONTWRITEBYTECODE", "1");
        server
    });
    let go = Site::direct(|_, port| cmd!(program("labelled_server.go"), port.to_string()));
    let pages = ["/orders/1234/items", "/search?q=1"];
    let workloads: [Workload; 4] = [
        ("MediaWiki", "endpoint", &|it| {
            serve(&wiki, &WIKI_URLS, 20, it)
        }),
        ("Flask", "endpoint", &|it| serve(&flask, &pages, 400, it)),
        ("a Go server, with two labels", "tenant", &|it| {
            let live = it.attach(&["--pid", &go.server.pid()]);
            pilotlight_tests::run(cmd!(tool("wrk"), "-t1", "-c4", "-d4", go.url));
            live.interrupt()
        }),
        (
            "C, with five frames and four or five labels",
            "tenant",
            &|it| it.follow(Process::gated(cmd!(program("labelled.c"), "400"))),
        ),
    ];
    for workload in workloads {
        sample_cost(pilotlight, workload)?;
    }
    throughput(pilotlight, &wiki);
    Ok(())
}
