//! What a thread waits for, against the workloads' source and `/proc/PID/task/TID/syscall`.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;

use pilotlight_tests::clickhouse::Engine;
use pilotlight_tests::machine::{free_port, is_guest, scratch, tool};
use pilotlight_tests::servers::{Collector, agent};
use pilotlight_tests::workload::{program, source};
use pilotlight_tests::{
    Process, Recorder, Recording, cmd, needs_root, pilotlight, recorder, run, wait_until,
};
use profiler_model::{Profile, format, label};
use serde_json::Value;

use crate::python::Python;

/// Records wall time, and reads it back from a file. Values are nanoseconds.
pub fn wall(options: &[&str], record: impl FnOnce(Recorder) -> Recording) -> (Profile, Recording) {
    let folder = scratch();
    let file = folder.path().join("wall.pb.gz");
    let recorder = recorder().rate(199).options(&["--mode", "wall"]);
    let recording = record(recorder.options(options).output(&file));
    let mut profiles = format::read(&fs::read(file).unwrap(), "wall.pb.gz").unwrap();
    let profile = profiles
        .extract_if(.., |it| it.measure.unit == "nanoseconds")
        .next();
    (profile.unwrap(), recording)
}

/// The time asleep of the stacks with this function, or of all, by the value of a label.
pub fn asleep<'a>(profile: &'a Profile, function: &str, name: &str) -> BTreeMap<&'a str, u64> {
    let (tables, mut sums) = (&profile.tables, BTreeMap::new());
    for sample in &profile.samples {
        let locations = tables[sample.stack].locations.iter();
        let mut frames = locations.flat_map(|&id| tables.frames(id));
        let is_asleep = matches!(profile.label(sample, label::STATE), Some("sleeping" | "io"));
        if is_asleep && (function.is_empty() || frames.any(|it| it.name == function)) {
            let value = profile.label(sample, name).unwrap_or_default();
            *sums.entry(value).or_default() += sample.value;
        }
    }
    sums
}

/// The share of the values that have this text.
pub fn share(sums: &BTreeMap<&str, u64>, part: &str) -> f64 {
    let with = sums.iter().filter(|it| it.0.contains(part));
    with.map(|it| it.1).sum::<u64>() as f64 / sums.values().sum::<u64>() as f64
}

/// Each thread's name, and the number of the call that it sleeps in, once all do.
fn calls(process: &Process) -> BTreeMap<String, i64> {
    let tasks = || fs::read_dir(format!("/proc/{}/task", process.pid())).unwrap();
    let call = |task: fs::DirEntry| {
        let read = |name| fs::read_to_string(task.path().join(name)).unwrap();
        let number = read("syscall").split(' ').next()?.parse().ok()?;
        Some((read("comm").trim().to_owned(), number)).filter(|_| read("stat").contains(") S "))
    };
    wait_until(|| tasks().flatten().map(call).collect()).unwrap()
}

/// Starts `awaits.c`, and returns its port too.
fn awaits(folder: &Path) -> (Process, String) {
    let mut process = Process::start(cmd!(program("awaits.c"), folder));
    let port = process.wait_for_line("port ");
    calls(&process);
    (process, port)
}

#[test]
fn each_way_to_wait_has_its_kind_its_target_and_its_holder() {
    use libc::*;
    // It has none of the older calls.
    #[cfg(target_arch = "aarch64")]
    use libc::{SYS_epoll_pwait as SYS_epoll_wait, SYS_ppoll as SYS_pause, SYS_ppoll as SYS_poll};
    needs_root!();
    // The way from a file to the root crosses a mount.
    let folder = tempfile::tempdir_in(if is_guest() { "/tmp" } else { "/dev/shm" }).unwrap();
    let (process, port) = awaits(folder.path());
    let (peer, path) = (&*format!("127.0.0.1:{port}"), folder.path().display());
    #[rustfmt::skip]
    let ways = [
        ("nap", SYS_clock_nanosleep, "timer", "", ""),
        ("empty_select", SYS_pselect6, "timer", "", ""),
        ("timer_file", SYS_read, "timer", "", ""),
        ("plain_pipe", SYS_read, "pipe", "", ""),
        ("named_pipe", SYS_read, "pipe", &*format!("{path}/fifo"), ""),
        ("tcp_client", SYS_recvfrom, "socket", peer, ""),
        ("tcp_server", SYS_read, "socket", "127.0.0.1", ""),
        ("tcp_accept", SYS_accept, "socket", &*format!("{peer} (listening)"), ""),
        ("unix_client", SYS_read, "socket", &*format!("{path}/socket"), ""),
        ("unix_abstract", SYS_read, "socket", &*format!("@{path}"), ""),
        ("unix_pair", SYS_read, "socket", "", ""),
        ("poll_peer", SYS_poll, "socket", peer, ""),
        ("poll_mixed", SYS_poll, "poll", "", ""),
        ("select_peer", SYS_pselect6, "socket", peer, ""),
        ("events", SYS_epoll_wait, "poll", "", ""),
        ("file_lock", SYS_flock, "lock", &*format!("{path}/locked"), ""),
        ("parent", SYS_wait4, "child", "", ""),
        ("keep_two", SYS_pause, "signal", "", ""),
        ("joiner", SYS_futex, "thread", "", ""),
        ("barrier", SYS_futex, "condition", "", ""),
        ("condition", SYS_futex, "condition", "", ""),
        ("mutex", SYS_futex, "lock", "", "keep_two"),
        ("timed_mutex", SYS_futex, "lock", "", "keep_two"),
        ("robust_mutex", SYS_futex, "lock", "", "keep_special"),
        ("pi_mutex", SYS_futex, "lock", "", "keep_special"),
        ("reader", SYS_futex, "lock", "", "keep_two"),
        ("writer", SYS_futex, "lock", "", "keep_two"),
        ("lookalike", SYS_futex, "futex", "", ""),
    ];
    let target = ["--pid", &process.pid(), "-d", "2s"];
    let (profile, _) = wall(&["--wait-targets"], |it| it.attach(&target).finish());
    let calls = calls(&process);
    for (way, call, kind, target, holder) in ways {
        let of = |name| asleep(&profile, way, name);
        let found =
            [label::WAIT_KIND, label::WAIT_TARGET].map(|it| Vec::from_iter(of(it).into_keys()));
        assert_eq!(
            (calls[way], found),
            (call, [vec![kind], vec![target]]),
            "{way}"
        );
        let mut holders = of(label::WAIT_HOLDER);
        holders.remove("");
        let is_right =
            |it: &&str| it.starts_with(&format!("{holder} (awaits.c:")) && it.ends_with("pause");
        assert_eq!(holders.len(), usize::from(!holder.is_empty()), "{way}");
        assert!(holders.keys().all(is_right), "{way}: {holders:?}");
    }
}

#[test]
fn without_the_option_no_path_or_address_leaves() {
    needs_root!();
    let folder = scratch();
    let (process, _) = awaits(folder.path());
    let target = ["--pid", &process.pid(), "-d", "300ms"];
    let (profile, recording) = wall(&[], |it| it.attach(&target).finish());
    assert_eq!(
        share(&asleep(&profile, "poll_peer", label::WAIT_KIND), "socket"),
        1.0
    );
    let dump = run(cmd!(pilotlight(), "dump", "--pid", process.pid(), "--json"));
    let labels = (profile.samples.iter()).flat_map(|it| profile.tables.labels(it.labels));
    let labels = String::from_iter(labels.map(|it| it.1));
    for text in [labels, dump, recording.output.stderr] {
        let has = |part| text.contains(part);
        assert!(has("timer") || has("socket"), "{text}");
        assert!(
            !has("127.0.0.1") && !has(folder.path().to_str().unwrap()),
            "{text}"
        );
    }
}

#[test]
fn a_dump_names_each_threads_wait_and_the_thread_that_holds_its_lock() {
    needs_root!();
    let folder = scratch();
    let (process, port) = awaits(folder.path());
    let dump = |option| run(cmd!(pilotlight(), "dump", "--pid", process.pid(), option));
    let threads = serde_json::from_str::<Value>(&dump("--json")).unwrap()["threads"].take();
    let named = |name| {
        threads
            .as_array()
            .unwrap()
            .iter()
            .find(|it| it["name"] == name)
            .unwrap()
    };
    assert_eq!(named("mutex")["wait"]["holder"], named("keep_two")["id"]);
    let text = dump("--wait-targets");
    assert!(
        text.lines()
            .nth(1)
            .unwrap()
            .contains("% waiting for a lock, "),
        "{text}"
    );
    for part in [
        format!("\"tcp_client\": sleeping\n  waiting on 127.0.0.1:{port}\n"),
        format!(
            "lock, held by thread {} \"keep_two\" at keep_two (awaits.c:",
            named("keep_two")["id"]
        ),
    ] {
        assert!(text.contains(&part), "{part} in {text}");
    }
}

#[test]
fn a_disk_wait_names_its_file() {
    needs_root!();
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let file = folder.path().canonicalize().unwrap().join("file");
    let workload = cmd!(program("waits.c"), "disk", file);
    let (profile, _) = wall(&["--wait-targets"], |it| it.command(workload));
    for (name, value) in [
        (label::WAIT_KIND, "disk"),
        (label::WAIT_TARGET, file.to_str().unwrap()),
    ] {
        let values = asleep(&profile, "fsync", name);
        assert!(share(&values, value) > 0.95, "{values:?}");
    }
}

#[test]
fn distinct_targets_are_capped() {
    needs_root!();
    let (folder, mut workload) = (scratch(), Python::Debian.interpreter());
    workload
        .arg(source("python/many_files.py"))
        .arg(folder.path());
    let mut process = Process::start(workload);
    process.wait_for_line("ready");
    calls(&process);
    let target = ["--pid", &process.pid(), "-d", "300ms"];
    let (profile, _) = wall(&["--wait-targets"], |it| it.attach(&target).finish());
    let targets = asleep(&profile, "", label::WAIT_TARGET);
    assert_eq!(targets.keys().filter(|it| it.starts_with('/')).count(), 128);
    assert!(share(&targets, "[other]") > 0.3, "{targets:?}");
}

#[test]
fn both_stores_keep_the_target_and_the_holder() {
    needs_root!();
    let (folder, clickhouse) = (scratch(), Engine::start());
    let (process, port) = awaits(folder.path());
    for store in [vec![], vec!["--store".into(), clickhouse.url("waits")]] {
        let (data, mut command) = (scratch(), cmd!(pilotlight(), "collector"));
        command.args(store);
        let collector = Collector::with(command, data.path());
        let options = ["--mode", "wall", "--wait-targets", "--interval", "300ms"];
        let _agent = agent(
            &collector.grpc,
            &[&options[..], &["--pid", &process.pid()]].concat(),
        );
        let selector = "{thread_name=~\"mutex|tcp_client\"}";
        let query = || {
            cmd!(
                pilotlight(),
                "query",
                "--url",
                collector.ui,
                "--mode",
                "wall",
                selector
            )
        };
        let parts = [
            format!("% waiting on 127.0.0.1:{port}, from `tcp_client` line "),
            "% held at keep_two (awaits.c:".into(),
        ];
        let is_whole = |text: &String| parts.iter().all(|part| text.contains(part));
        let answer = || Process::start(query()).finish().stdout;
        assert!(
            wait_until(|| Some(answer()).filter(is_whole)).is_some(),
            "{}",
            answer()
        );
    }
}

/// One of PostgreSQL's own programs, which do not run as root.
fn postgres(name: &str, folder: &Path) -> Command {
    let versions = fs::read_dir("/usr/lib/postgresql").expect("postgresql is missing");
    let programs = versions
        .flatten()
        .map(|it| it.path().join("bin").join(name));
    let mut command = cmd!(
        tool("setpriv"),
        "--reuid=65534",
        "--regid=65534",
        "--clear-groups"
    );
    command.arg(programs.max().unwrap()).current_dir(folder);
    command
}

#[test]
fn a_blocked_postgresql_client_names_its_peer() {
    needs_root!();
    let (folder, port) = (scratch(), free_port().to_string());
    std::os::unix::fs::chown(folder.path(), Some(65534), None).unwrap();
    let [mut create, mut serve, mut psql] =
        ["initdb", "postgres", "psql"].map(|it| postgres(it, folder.path()));
    create.args([
        "--no-sync",
        "--no-locale",
        "-A",
        "trust",
        "-U",
        "shop",
        "data",
    ]);
    run(create);
    serve.args(["-D", "data", "-k", "", "-h", "127.0.0.1", "-p", &port, "-F"]);
    let server = Process::start(serve);
    server.wait_for_message("ready to accept connections");

    let address = format!("postgresql://shop@127.0.0.1:{port}/postgres");
    psql.args([
        "-X",
        "-o",
        "/dev/null",
        "-c",
        "select pg_sleep(1.5)",
        &address,
    ]);
    let (mut python, script) = (Python::Debian.interpreter(), source("python/orders.py"));
    python.arg(&script).arg(&port);
    let code = fs::read_to_string(script).unwrap();
    let line = 1 + code
        .lines()
        .position(|it| it.ends_with("# the wait"))
        .unwrap();
    for (client, from) in [
        (psql, "`PQ".to_owned()),
        (python, format!("`Order.load` line {line}")),
    ] {
        let mut record = cmd!(
            pilotlight(),
            "record",
            "--mode",
            "wall",
            "--wait-targets",
            "--"
        );
        record.arg(client.get_program()).args(client.get_args());
        let output = run(record);
        let parts = output.split_once(&format!("% waiting on 127.0.0.1:{port}, "));
        let (share, rest) = parts.expect(&output);
        // Logging in is a wait for the same peer, from another line.
        let first = rest.lines().next().unwrap();
        let (part, place) = first.split_once("% of it ").unwrap_or(("100", first));
        let are_most = [share, part].map(|it| it.parse::<u32>().is_ok_and(|it| it > 50));
        assert!(
            are_most == [true; 2] && place.starts_with(&format!("from {from}")),
            "{output}"
        );
    }
    server.stop();
}
