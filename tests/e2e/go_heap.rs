//! Go's heap profile, read from outside, equals the one that the program writes itself.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use pilotlight_tests::cgroup::Cgroup;
use pilotlight_tests::machine::{free_port, is_guest, scratch, tool};
use pilotlight_tests::servers::{Collector, agent, curl};
use pilotlight_tests::workload::{Build, program};
use pilotlight_tests::{Process, Stacks, cmd, needs_root, pilotlight, run};
use profiler_model::format;
use rustix::process::Signal;
use tempfile::TempDir;

const EVENTS: [&str; 4] = [
    "inuse_space",
    "inuse_objects",
    "alloc_space",
    "alloc_objects",
];
const LEAK: f64 = (128 << 20) as f64;
/// Go keeps 128 frames, some of them the allocator's, and completes the last one if it is inlined.
const COMPARED_DEPTH: usize = 100;

/// The amount of each stack of functions and lines in one process of a pprof file.
fn amounts(file: &Path, event: &str) -> BTreeMap<Vec<String>, u64> {
    let profiles = format::read(&fs::read(file).unwrap(), "heap.pb.gz").unwrap();
    let mut profiles = profiles.into_iter();
    let profile = profiles.find(|it| it.measure.event == event).unwrap();
    let (tables, mut sums) = (&profile.tables, BTreeMap::new());
    for sample in profile.samples.iter().filter(|sample| sample.value > 0) {
        let locations = tables[sample.stack].locations.iter();
        let lines = locations.flat_map(|&id| &tables[id].lines).map(|line| {
            let function = &tables[line.function];
            let (name, file) = (&tables[function.name], &tables[function.file]);
            // Go writes one file for each function, though the code that sets a package's
            // variables comes from all of its files. The same holds under `//line`.
            let is_one_file = name.starts_with("main.") || name.starts_with("runtime.");
            let file = if is_one_file && !name.ends_with(".init") {
                file
            } else {
                ""
            };
            // Go's profile has the shapes of a generic function's arguments.
            format!("{} {file}:{}", name.split('[').next().unwrap(), line.line)
        });
        let stack = Vec::from_iter(lines.take(COMPARED_DEPTH));
        *sums.entry(stack).or_default() += profile.measure.amount(sample.value);
    }
    assert!(!sums.is_empty(), "{sums:#?}");
    sums
}

struct Recording {
    stacks: Stacks,
    messages: String,
    folder: TempDir,
}

impl Recording {
    /// Records a running process until `meanwhile` returns.
    fn of(workload: &mut Process, options: &[&str], meanwhile: fn(&mut Process)) -> Self {
        let mut command = cmd!(pilotlight(), "record", "--mode", "memory", "-o", "-");
        let folder = scratch();
        command.arg("-o").arg(folder.path().join("out.pb.gz"));
        command.args(options).args(["--pid", &workload.pid()]);
        let mut recorder = Process::start(command);
        recorder.wait_for_line("sampling ");
        meanwhile(workload);
        recorder.signal(Signal::INT);
        let output = recorder.finish().succeeded();
        Self {
            stacks: Stacks::parse(&output.stdout),
            messages: output.stderr,
            folder,
        }
    }

    #[track_caller]
    fn assert_equals(&self, own: &Path, event: &str) {
        let ours = self.folder.path().join("out.pb.gz");
        assert_eq!(amounts(&ours, event), amounts(own, event), "{event}");
    }
}

/// A shell that runs the program as its child, so that the program is born under the profiler.
fn held_back(program: &Path, own: &Path) -> Process {
    let script = r#"echo gate 1; read -r line; "$@"; true"#;
    Process::gated(cmd!("sh", "-c", script, "sh", program, "compare", own))
}

fn pass_gate(workload: &mut Process) {
    workload.release();
    workload.wait_for_line("gate 2");
}

fn pass_both_gates(shell: &mut Process) {
    shell.release();
    pass_gate(shell);
}

fn compare_recording(program: &Path, event: &str) {
    let folder = scratch();
    let own = folder.path().join("own.pb.gz");
    let mut workload = held_back(program, &own);
    let recording = Recording::of(&mut workload, &["--heap", event], pass_both_gates);
    recording.assert_equals(&own, event);
    recording.stacks.assert_never("a wrong ending", |stack| {
        stack.has("main.descend") != (stack.stop.as_deref() == Some("[truncated]"))
    });
}

#[test]
fn a_stripped_position_independent_program() {
    needs_root!();
    let flags = ["-buildmode=pie", "-ldflags=-s -w"];
    let program = Build::of("heap.go").flags(&flags).finish();
    compare_recording(&program, "inuse_space");
    compare_recording(&program, "alloc_objects");
}

#[test]
fn the_newest_release() {
    needs_root!();
    let folder = scratch();
    let program = crate::go::newest(folder.path(), "heap.go", &["-ldflags=-s -w"]);
    compare_recording(&program, "inuse_objects");
    compare_recording(&program, "alloc_space");
}

#[test]
fn an_agents_differences_add_up_to_gos_totals() {
    needs_root!();
    let folder = scratch();
    let [own, ours] = ["own.pb.gz", "ours.pb.gz"].map(|name| folder.path().join(name));
    let collector = Collector::start(&folder.path().join("data"));
    let mut workload = held_back(&program("heap.go"), &own);
    let pid = workload.pid();
    let options = ["--pid", &pid, "--mode", "memory", "--interval", "1s"];
    let agent = agent(&collector.grpc, &options);
    pass_both_gates(&mut workload);
    let settled = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() + 1;
    agent.stop();
    for event in EVENTS {
        let mut query = cmd!(pilotlight(), "query", "--url", collector.ui, "-o", ours);
        query.args(["--event", event]);
        if event.starts_with("inuse") {
            query.arg(format!("--from={settled}"));
        }
        run(query);
        assert_eq!(amounts(&ours, event), amounts(&own, event), "{event}");
    }
}

#[test]
fn a_leak_ranks_first_beside_ten_times_as_much_garbage() {
    needs_root!();
    let mut workload = Process::gated(cmd!(program("heap.go"), "leak"));
    let Recording {
        stacks, messages, ..
    } = Recording::of(&mut workload, &[], pass_gate);
    let leak = stacks.with("main.leak").total() as f64;
    assert!((0.85..1.15).contains(&(leak / LEAK)), "{stacks}");
    assert!(leak > stacks.total() as f64 / 2.0, "{stacks}");
    (stacks.with("main.leak")).assert_path("runtime.main;main.main;main.leak;main.filled");
    let note = "note: This is Go's own heap profile";
    assert!(messages.contains(note), "{messages}");
}

#[test]
fn a_command_that_has_ended_is_shown_as_it_last_was() {
    needs_root!();
    let mut record = cmd!(pilotlight(), "record", "--mode", "memory", "-o", "-");
    record.args(["--heap", "alloc_space", "--"]);
    record.arg(program("heap.go")).arg("leak");
    let stacks = Stacks::parse(&run(record));
    let [leak, scratch] = ["main.leak", "main.scratch"].map(|name| stacks.with(name).total());
    assert!(leak > 0 && scratch > 5 * leak, "{stacks}");
}

#[test]
fn what_was_allocated_before_the_recording_is_left_out() {
    needs_root!();
    let mut workload = Process::gated(cmd!(program("heap.go"), "leak"));
    pass_gate(&mut workload);
    let [allocated, in_use] = ["alloc_space", "inuse_space"].map(|event| {
        let recording = Recording::of(&mut workload, &["--heap", event], |_| ());
        recording.stacks.with("main.leak").total() as f64
    });
    assert_eq!(allocated, 0.0);
    assert!(in_use > LEAK / 2.0, "{in_use}");
}

#[test]
fn faults_stand_in_where_the_linker_has_switched_it_off() {
    needs_root!();
    let program = Build::of("heap_off.go").flags(&["-ldflags=-s -w"]).finish();
    let mut workload = Process::gated(cmd!(program));
    let Recording {
        stacks, messages, ..
    } = Recording::of(&mut workload, &[], pass_gate);
    let note = r#"Go's heap profile of "heap_off" is missing: it is switched off"#;
    assert!(messages.contains(note), "{messages}");
    let held = stacks.with("main.hold").total() as f64;
    assert!((0.85..1.15).contains(&(held / LEAK)), "{stacks}");

    let mut record = cmd!(pilotlight(), "record", "--mode", "memory", "-d", "100ms");
    record.args(["--heap", "inuse_space", "--pid", &workload.pid()]);
    let output = Process::start(record).finish();
    assert!(
        !output.status.success() && output.stderr.contains(note),
        "{output:#?}"
    );
}

/// Debian 12 builds it with Go 1.19, and strips it.
#[test]
fn prometheus_reports_the_same_of_itself() {
    needs_root!();
    let folder = scratch();
    let [own, settings] = ["own.pb.gz", "empty.yml"].map(|it| folder.path().join(it));
    fs::write(&settings, "").unwrap();
    let address = format!("127.0.0.1:{}", free_port());
    let mut server = cmd!(tool("prometheus"), "--config.file", settings);
    server.args(["--web.listen-address", &address]);
    server
        .arg("--storage.tsdb.path")
        .arg(folder.path().join("data"));
    // The one collection is the one that is asked for.
    server.env("GOGC", "off");
    let mut server = Process::start(server);
    server.wait_for_message("Server is ready");
    let url = format!("http://{address}/debug/pprof/heap?gc=1");
    curl(&url, &["--output", own.to_str().unwrap()]);
    let recording = Recording::of(&mut server, &["--heap", "inuse_space"], |_| ());
    recording.assert_equals(&own, "inuse_space");
}

#[test]
#[ignore = "needs a guest"]
fn the_last_heap_before_an_oom_kill_is_marked() {
    assert!(is_guest());
    const LIMIT: u64 = 96 << 20;
    fs::write("/sys/fs/cgroup/cgroup.subtree_control", "+memory").unwrap();
    let (data, cgroup) = (scratch(), Cgroup::create());
    fs::write(cgroup.0.join("memory.max"), LIMIT.to_string()).unwrap();
    let mut workload = cgroup.admit(cmd!(program("heap.go"), "endless"), "inner");
    let collector = Collector::start(data.path());
    // No profile is due while the process lives.
    let pid = workload.pid();
    let options = ["--pid", &pid, "--mode", "memory", "--interval", "1h"];
    let agent = agent(&collector.grpc, &options);
    workload.release();
    assert!(!workload.finish().status.success());
    agent.stop();

    let marked = format!(r#"{{oom_kill="true",memory_limit="{LIMIT}",service_name="heap"}}"#);
    let mut query = cmd!(pilotlight(), "query", "--url", collector.ui, marked);
    query.args(["--event", "inuse_space", "-o", "-"]);
    let last = Stacks::parse(&run(query));
    // What Go itself would have reported is half of the limit at most.
    let leak = last.with("main.leak").total();
    assert!((LIMIT * 6 / 10..LIMIT * 12 / 10).contains(&leak), "{last}");
}
