//! Agents through partitions, kills and bad disks.

use std::fs;
use std::path::Path;
use std::time::SystemTime;

use pilotlight_tests::machine::{free_port, scratch};
use pilotlight_tests::relay::{Line, Relay};
use pilotlight_tests::sandbox::{self, Sandbox};
use pilotlight_tests::servers::{ANY_PORT, Collector, agent, metric, metric_reaches};
use pilotlight_tests::workload::program;
use pilotlight_tests::{Process, cmd, needs_root, pilotlight, run, wait_until};
use rustix::process::Signal;
use tempfile::TempDir;

use crate::store_client::json;

const SENT: &str = "pilotlight_agent_samples_sent_total";
const RETRIES: &str = "pilotlight_agent_retries_total";
const SPOOLED: &str = "pilotlight_agent_spool_samples";

/// A machine with one busy program, which reaches the collector only through its relay.
struct Host {
    _workload: Process,
    sandbox: Sandbox,
    relay: Relay,
    state: TempDir,
}

/// An agent, and the address of its metrics.
struct Agent<'a>(&'a Host, Process, String);

impl Host {
    fn new(collector: &Collector) -> Self {
        let sandbox = Sandbox::with_network();
        Self {
            _workload: Process::start(sandbox.command(cmd!(program("basic.c"), "600000"))),
            relay: Relay::start(sandbox.listen(), &collector.grpc),
            sandbox,
            state: scratch(),
        }
    }

    fn agent(&self, run: &str) -> Agent<'_> {
        let mut agent = cmd!(
            pilotlight(),
            "agent",
            "--collector",
            self.relay.url,
            "--http",
            ANY_PORT
        );
        agent.args([
            "-F",
            "199",
            "--interval",
            "200ms",
            "--label",
            &format!("run={run}"),
        ]);
        agent.arg("--state-dir").arg(self.state.path());
        let mut process = Process::start(self.sandbox.command(agent));
        let address = process.wait_for_line("http: ");
        Agent(self, process, address)
    }
}

impl Agent<'_> {
    fn metric(&self, name: &str) -> f64 {
        self.0.sandbox.in_network(|| metric(&self.2, name))
    }

    fn wait_for_more(&self, name: &str, more: f64) {
        let least = self.metric(name) + more;
        self.0
            .sandbox
            .in_network(|| metric_reaches(&self.2, name, least));
    }

    /// The samples that it has sent.
    fn stop(self) -> u64 {
        let log = sandbox::end(self.1, Signal::TERM).succeeded().stderr;
        assert!(!log.contains("for the next start"), "{log}");
        let (before, _) = log.split_once(" samples were sent").unwrap();
        before.rsplit(' ').next().unwrap().parse().unwrap()
    }
}

/// Read from the files' headers, as docs/sending.md describes them.
fn samples_in_spool(state: &Path) -> u64 {
    let files = fs::read_dir(state.join("spool"))
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let batches = files.filter(|path| path.extension().is_some_and(|it| it == "batch"));
    batches
        .map(|path| u64::from_le_bytes(fs::read(path).unwrap()[12..20].try_into().unwrap()))
        .sum()
}

fn now() -> String {
    SystemTime::UNIX_EPOCH
        .elapsed()
        .unwrap()
        .as_millis()
        .to_string()
}

#[test]
fn every_spooled_sample_is_stored_exactly_once() {
    needs_root!();
    let data = scratch();
    let collector = Collector::start(data.path());
    let hosts = [(); 3].map(|()| Host::new(&collector));
    let [cut, deaf, killed] =
        [(0, "cut"), (1, "deaf"), (2, "killed")].map(|(n, run)| hosts[n].agent(run));
    [&cut, &deaf, &killed]
        .iter()
        .for_each(|agent| agent.wait_for_more(SENT, 20.0));

    // The collector stores what two of them send, and they never hear of it.
    [Line::Cut, Line::Deaf, Line::Deaf]
        .into_iter()
        .zip(&hosts)
        .for_each(|(line, host)| host.relay.set(line));
    [&cut, &deaf, &killed]
        .iter()
        .for_each(|agent| agent.wait_for_more(RETRIES, 2.0));
    let partition_began = now();
    cut.wait_for_more(SPOOLED, 100.0);
    let partition_ended = now();
    let acknowledged = killed.metric(SENT) as u64;
    sandbox::end(killed.1, Signal::KILL);
    let left = samples_in_spool(hosts[2].state.path());
    assert!(collector.query(r#"{run="killed"}"#).total() > acknowledged);

    collector.process.signal(Signal::KILL);
    collector.process.finish();
    let collector = Collector::start(data.path());
    let revived = hosts[2].agent("revived");
    for host in &hosts {
        host.relay.point_at(&collector.grpc);
        host.relay.set(Line::Whole);
    }
    revived.wait_for_more(SENT, left as f64 + 20.0);

    let stored = |run: &str| collector.query(&format!(r#"{{run="{run}"}}"#));
    for (agent, run, inherited) in [
        (cut, "cut", 0),
        (deaf, "deaf", 0),
        (revived, "revived", left),
    ] {
        let sent = agent.stop();
        assert_eq!(stored(run).total(), sent - inherited, "{run}");
    }
    assert_eq!(stored("killed").total(), acknowledged + left);
    stored("cut").of("basic").assert_path("main;outer;inner");
    let during = [
        ("selector", r#"{run="cut"}"#),
        ("from", &partition_began),
        ("to", &partition_ended),
    ];
    let quality = &json(&collector, "top", &during)["quality"];
    assert!(quality["samples"].as_u64().unwrap() >= 20, "{quality}");
}

/// An agent on a busy program, and the address of its metrics.
fn busy_agent(collector: &str, state: &Path, options: &[&str]) -> (Process, Process, String) {
    let workload = Process::start(cmd!(program("basic.c"), "600000"));
    let (pid, state) = (workload.pid(), state.to_str().unwrap());
    let own = [
        "--pid",
        &pid,
        "--state-dir",
        state,
        "--interval",
        "100ms",
        "--http",
        ANY_PORT,
    ];
    let mut agent = agent(collector, &[&own, options].concat());
    let address = agent.wait_for_line("http: ");
    (workload, agent, address)
}

#[test]
fn a_full_spool_drops_the_oldest_and_says_how_many() {
    needs_root!();
    let (data, state) = (scratch(), scratch());
    let collector = Collector::start(data.path());
    let relay = Relay::start(
        std::net::TcpListener::bind(ANY_PORT).unwrap(),
        &collector.grpc,
    );
    relay.set(Line::Cut);
    let (_workload, agent, address) =
        busy_agent(&relay.url, state.path(), &["--spool-size", "16KiB"]);
    let dropped = "pilotlight_agent_samples_dropped_total";
    metric_reaches(&address, dropped, 100.0);
    assert!(metric(&address, "pilotlight_agent_spool_bytes") <= 16384.0);
    agent.wait_for_message("the spool is full");

    relay.set(Line::Whole);
    let lost = || json(&collector, "top", &[])["quality"]["lost"].as_f64();
    let reported = wait_until(|| lost().filter(|&lost| lost == metric(&address, dropped)));
    assert!(reported.is_some(), "{:?} are reported lost", lost());
}

#[test]
fn sampling_goes_on_while_the_disk_and_the_collector_hang() {
    needs_root!();
    let state = scratch();
    let silent = std::net::TcpListener::bind(ANY_PORT).unwrap();
    let (_workload, _agent, address) =
        busy_agent(&silent.local_addr().unwrap().to_string(), state.path(), &[]);
    // Opening a pipe that nobody reads never returns.
    let pipe = state.path().join("pipe");
    run(cmd!("mkfifo", pipe));
    wait_until(|| fs::hard_link(&pipe, state.path().join("spool/draft")).ok()).unwrap();
    let samples = "pilotlight_agent_samples_total";
    metric_reaches(&address, samples, metric(&address, samples) + 500.0);
    let spooled = metric(&address, SPOOLED);
    metric_reaches(&address, samples, metric(&address, samples) + 500.0);
    assert_eq!(metric(&address, SPOOLED), spooled);
    assert_eq!(metric(&address, "pilotlight_agent_samples_lost_total"), 0.0);
}

/// Whether the kernel still has an object. `command` is `BPF_PROG_GET_NEXT_ID` or its like.
fn is_loaded(command: u32, id: u32) -> bool {
    let mut attributes = [id - 1, 0, 0];
    // SAFETY: the command takes no pointers, and writes only to its attributes.
    let status = unsafe { libc::syscall(libc::SYS_bpf, command, &raw mut attributes, 12) };
    status == 0 && attributes[1] == id
}

#[test]
fn a_killed_agent_leaves_nothing_in_the_kernel() {
    needs_root!();
    let nobody = format!("127.0.0.1:{}", free_port());
    let state = scratch();
    let (_workload, agent, address) = busy_agent(&nobody, state.path(), &["--mode", "cpu,wall"]);
    metric_reaches(&address, SPOOLED, 1.0);
    let files = fs::read_dir(format!("/proc/{}/fdinfo", agent.pid())).unwrap();
    let text =
        String::from_iter(files.filter_map(|file| fs::read_to_string(file.ok()?.path()).ok()));
    let mut objects = Vec::<(u32, u32)>::new();
    for (field, command) in [("prog_id:", 11), ("map_id:", 12), ("link_id:", 31)] {
        let ids = text
            .lines()
            .filter_map(|line| line.strip_prefix(field)?.trim().parse().ok());
        let before = objects.len();
        objects.extend(ids.map(|id: u32| (command, id)));
        assert!(objects.len() > before, "no {field} in {text}");
    }
    assert!(objects.iter().all(|&(command, id)| is_loaded(command, id)));
    let helpers = sandbox::children(agent.pid().parse().unwrap());

    agent.signal(Signal::KILL);
    agent.finish();
    let runs = |pid: &u32| fs::read_link(format!("/proc/{pid}/exe")).is_ok();
    let remains =
        || objects.iter().any(|&(command, id)| is_loaded(command, id)) || helpers.iter().any(runs);
    assert!(wait_until(|| (!remains()).then_some(())).is_some());
}
