//! `--mode tasks` on real servers, in each command, and what it says of tasks that it cannot see.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::thread::sleep;
use std::time::Duration;

use pilotlight_tests::machine::{conda, free_port, scratch, tool};
use pilotlight_tests::servers::{ANY_PORT, Collector, agent};
use pilotlight_tests::workload::{Build, source};
use pilotlight_tests::{
    Finished, Process, Recording, Stacks, cmd, needs_root, pilotlight, recorder, run,
};
use tempfile::TempDir;

use crate::frameworks::listening;

/// A recording of tasks, with lines. Its values are microseconds.
pub struct Tasks {
    pub all: Recording,
    file: PathBuf,
    _folder: TempDir,
}

impl Tasks {
    pub fn of(process: &Process, options: &[&str]) -> Self {
        let folder = scratch();
        let file = folder.path().join("tasks.pb.gz");
        let recorder = recorder().rate(199).output(&file).options(options);
        let recorder = recorder.options(&["--mode", "tasks", "--lines", "-d", "1500ms"]);
        Self {
            all: recorder.attach(&["--pid", &process.pid()]).finish(),
            file,
            _folder: folder,
        }
    }

    pub fn select(&self, selector: &str) -> Stacks {
        let mut query = cmd!(pilotlight(), "query", self.file, selector);
        query.args(["--lines", "-o", "-"]);
        Stacks::parse(&run(query))
    }

    /// Asserts that the stacks, root first, have times in the proportion of their occurrences in
    /// `expected`. Returns the time of one task.
    #[track_caller]
    pub fn assert_each(&self, expected: &[&str], skipped_roots: usize) -> f64 {
        let mut counts = BTreeMap::<_, f64>::new();
        (expected.iter()).for_each(|&stack| *counts.entry(stack).or_default() += 1.0);
        let stacks = &self.all.stacks;
        let time = |path: &str| {
            let complete = stacks.iter().filter(|it| it.stop.is_none());
            let same = complete.filter(|it| it.user[skipped_roots..].join(";") == path);
            same.map(|it| it.count as f64).sum::<f64>()
        };
        let each = counts.keys().map(|path| time(path)).sum::<f64>() / expected.len() as f64;
        for (path, count) in counts {
            let found = time(path) / each;
            assert!(
                (found / count - 1.0).abs() < 0.3,
                "{found:.2} tasks, and not {count}, at {path}, among:\n{stacks}"
            );
        }
        each
    }
}

/// The time of the stacks that have this function.
pub fn time_in(stacks: &Stacks, function: &str) -> f64 {
    let has = |frame: &String| frame.split(" (").next() == Some(function);
    stacks.filter(|it| it.user.iter().any(has)).total() as f64
}

#[track_caller]
pub fn assert_near(found: f64, expected: f64, tolerance: f64) {
    let error = (found / expected - 1.0).abs();
    assert!(error <= tolerance, "{found}, and not {expected}");
}

/// The lines of a workload's output that have this prefix, without it.
pub fn said<'a>(output: &'a str, prefix: &str) -> Vec<&'a str> {
    (output.lines().filter_map(|line| line.strip_prefix(prefix))).collect()
}

fn pilotlight_on(process: &Process, words: &[&str]) -> Finished {
    let mut command = cmd!(pilotlight());
    command.args(words).args(["--pid", &process.pid()]);
    Process::start(command).finish().succeeded()
}

/// Keeps 32 requests open.
fn load(port: u16, server: &Process) -> Process {
    let url = listening(port, server) + "/";
    Process::start(cmd!(tool("wrk"), "-t1", "-c32", "-d120s", url))
}

#[track_caller]
fn assert_heads(output: &str, file: &str, function: &str) {
    let text = fs::read_to_string(source("tasks").join(file)).unwrap();
    let line = 1 + text
        .lines()
        .position(|it| it.contains(" the queue"))
        .unwrap();
    let mut rows = output.lines().skip_while(|row| !row.contains("BUSY%"));
    let row = rows.nth(1).unwrap_or_default();
    assert!(
        row.contains(&format!(" {function} (")) && row.contains(&format!("{file}:{line})")),
        "{output}"
    );
    let share: f64 = row.split('%').next().unwrap().trim().parse().unwrap();
    assert!(share > 60.0, "{output}");
}

/// Asserts that the tasks which queue in `function` have an endpoint, and that idle ones have none.
#[track_caller]
fn assert_endpoint(server: &Process, function: &str, endpoint: &str) {
    let options = [
        "--mode",
        "tasks",
        "--request-labels",
        "--by",
        "endpoint",
        "-d",
        "600ms",
    ];
    let live = recorder()
        .rate(99)
        .options(&options)
        .attach(&["--pid", &server.pid()]);
    let stacks = live.finish().stacks;
    let label = format!("[endpoint {endpoint}]");
    let (queued, labelled) = (stacks.with(function), stacks.with(&label));
    assert!(
        labelled.with(function).total() * 10 > queued.total() * 9,
        "{stacks}"
    );
    labelled.assert_never("a worker", |it| {
        it.user.iter().any(|it| it.ends_with("mailer"))
    });
}

#[test]
fn a_mutex_heads_the_output_of_each_command() {
    needs_root!();
    let program = Build::of("tasks/ledger.go").named("ledger");
    let (program, port) = (program.flags(&["-ldflags=-s -w"]).finish(), free_port());
    let server = Process::start(cmd!(program, port.to_string()));
    let _load = load(port, &server);
    for command in ["record", "top"] {
        let output = pilotlight_on(&server, &[command, "--mode=tasks", "-d", "900ms"]);
        assert_heads(&output.stdout, "ledger.go", "main.post");
    }
    assert_endpoint(&server, "main.post", "/entries");
    let wall = pilotlight_on(&server, &["record", "--mode=wall", "-d", "300ms"]);
    assert!(wall.stderr.contains("--mode tasks shows them"), "{wall:#?}");

    let folder = scratch();
    let collector = Collector::start(&folder.path().join("data"));
    let pid = server.pid();
    let options = ["--mode=cpu,wall,tasks", "--wall-budget=5", "--pid", &pid];
    let agent = agent(&collector.grpc, &options);
    sleep(Duration::from_secs(2));
    agent.stop();
    let ask = |mode| run(cmd!(pilotlight(), "query", "--url", collector.ui, mode));
    assert_heads(&ask("--mode=tasks"), "ledger.go", "main.post");
    assert!(!ask("--mode=wall").contains("main.mailer"));
}

#[test]
fn a_starved_pool_heads_the_output() {
    needs_root!();
    let folder = scratch();
    let script = r#"
        PATH=$(ls -d /usr/lib/postgresql/*/bin | tail -n 1):$PATH
        nobody="setpriv --reuid=65534 --regid=65534 --clear-groups"
        install -d -o 65534 data
        $nobody initdb --no-sync --no-locale -A trust -U postgres data
        exec $nobody postgres -D data -k "$PWD/data" -c listen_addresses= -c fsync=off"#;
    let database = Process::start(cmd!("env", "-C", folder.path(), "sh", "-ec", script));
    database.wait_for_message("ready to accept connections");
    let port = free_port();
    let mut server = cmd!(tool("python3"), source("tasks/pool.py"), port.to_string());
    server.env("PGHOST", folder.path().join("data"));
    server.envs([("PGUSER", "postgres"), ("PGPORT", "5432")]);
    let server = Process::start(server);
    let load = load(port, &server);
    let output = pilotlight_on(&server, &["record", "--mode=tasks", "-d", "1500ms"]);
    assert_heads(&output.stdout, "pool.py", "load_order");
    assert_endpoint(&server, "load_order", "/");
    let wall = pilotlight_on(&server, &["record", "--mode=wall", "-d", "300ms"]);
    assert!(wall.stderr.contains("asyncio tasks have no"), "{wall:#?}");
    drop((load, server));
    database.stop();
}

#[test]
fn tasks_that_cannot_be_read_are_named() {
    needs_root!();
    let start = |command| {
        let mut process = Process::start(command);
        process.wait_for_line("ready");
        process
    };
    let script = "console.log('ready'); setTimeout(() => {}, 1e6)";
    let node = start(cmd!(conda("node-22", "node"), "-e", script));
    let script = "import asyncio; print('ready', flush=True); asyncio.run(asyncio.sleep(1e3))";
    let old = start(cmd!(conda("python-3.10", "python3"), "-c", script));
    let folder = scratch();
    let mut collector = cmd!(pilotlight(), "collector", "--data-dir", folder.path());
    collector.args(["--grpc", ANY_PORT, "--http", ANY_PORT]);
    let mut tokio = Process::start(collector);
    tokio.wait_for_line("ui: ");
    for (process, note) in [
        (node, "JavaScript's promises are not read"),
        (old, "asyncio tasks are not read: it is CPython 3.10"),
        (tokio, "tokio's tasks are not read"),
    ] {
        let output = pilotlight_on(&process, &["record", "--mode=tasks", "-d", "500ms"]);
        assert!(output.stderr.contains(note), "{output:#?}");
        assert!(output.stderr.contains("no tasks were found"), "{output:#?}");
    }
}
