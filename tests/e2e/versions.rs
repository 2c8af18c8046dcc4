//! A service's name, version and stage, from its environment and from Go's build information.
//!
//! The agent runs in wall mode, which sees a process that only waits.

use std::fs;
use std::os::unix::fs::chown;
use std::path::Path;
use std::process::Command;

use pilotlight_tests::machine::{scratch, tool};
use pilotlight_tests::sandbox::children;
use pilotlight_tests::servers::{Collector, agent};
use pilotlight_tests::workload::{Build, basic, program};
use pilotlight_tests::{Process, Stacks, cmd, needs_root, pilotlight, run, wait_until};
use rustix::process::Signal;

const OPTIONS: [&str; 6] = [
    "--mode",
    "wall",
    "--interval",
    "200ms",
    "--wall-budget",
    "10",
];
const SECRET: &str = "hunter2";
const ATTRIBUTES: &str = "OTEL_RESOURCE_ATTRIBUTES";

fn time_of(collector: &Collector, labels: &str) -> u64 {
    let mut query = cmd!(
        pilotlight(),
        "query",
        "--url",
        collector.ui,
        "--mode",
        "wall"
    );
    query.args([&format!("{{{labels}}}"), "-o", "-"]);
    Stacks::parse(&run(query)).total()
}

/// Waits for samples that `which` selects, and asserts that all of them have these labels.
#[track_caller]
fn assert_labels(collector: &Collector, which: &str, labels: &[(&str, &str)]) {
    wait_until(|| (time_of(collector, which) > 0).then_some(())).expect(which);
    for (name, value) in labels {
        let others = format!("{which},{name}!={value:?}");
        assert_eq!(time_of(collector, &others), 0, "{others}");
    }
}

fn pid(pid: impl std::fmt::Display) -> String {
    format!("process_pid=\"{pid}\"")
}

fn follow(collector: &Collector, processes: &[&Process], more: &[&str]) -> Process {
    let pids = Vec::from_iter(processes.iter().map(|it| it.pid())).join(",");
    agent(
        &collector.grpc,
        &[&OPTIONS[..], &["--pid", &pids], more].concat(),
    )
}

fn release<'a>(name: &'a str, version: &'a str, stage: &'a str) -> [(&'a str, &'a str); 3] {
    [
        ("service_name", name),
        ("service_version", version),
        ("deployment_environment_name", stage),
    ]
}

fn waiting(variables: &[(&str, &str)]) -> Process {
    let mut command = cmd!(program("basic.c"), "1");
    command.env_clear().env("PASSWORD", SECRET);
    command.envs(variables.iter().copied());
    Process::gated(command)
}

#[test]
fn variables_give_the_version_and_the_stage_and_name_the_service_only_on_request() {
    needs_root!();
    let attributes = format!("token={SECRET},service.version=2%2B1,deployment.environment=test");
    let otel = waiting(&[(ATTRIBUTES, &attributes), ("OTEL_SERVICE_NAME", "cart")]);
    // Kubernetes gives a pod several variables for each service in its namespace.
    let crowd = Vec::from_iter((0..5000).map(|n| format!("A{n}_SERVICE_HOST")));
    let mut variables = Vec::from_iter(crowd.iter().map(|name| (&**name, "192.0.2.1")));
    variables.extend([
        ("DD_SERVICE", "pay"),
        ("DD_VERSION", "7"),
        ("DD_ENV", "prod"),
    ]);
    let (datadog, silent) = (waiting(&variables), waiting(&[("DD_VERSION", "a\nb")]));
    let all = [&otel, &datadog, &silent];
    let check = |collector: &Collector, names: [&str; 2]| {
        assert_labels(
            collector,
            &pid(otel.pid()),
            &release(names[0], "2+1", "test"),
        );
        assert_labels(
            collector,
            &pid(datadog.pid()),
            &release(names[1], "7", "prod"),
        );
        assert_labels(collector, &pid(silent.pid()), &release("basic", "", ""));
    };

    let data = scratch();
    let collector = Collector::start(&data.path().join("plain"));
    let plain = follow(&collector, &all, &[]);
    check(&collector, ["basic", "basic"]);
    plain.stop();
    let file = data.path().join("all.pb.gz");
    run(cmd!(
        pilotlight(),
        "query",
        "--url",
        collector.ui,
        "--mode",
        "wall",
        "-o",
        file
    ));
    let strings = run(cmd!("zcat", file));
    assert!(strings.contains("2+1") && !strings.contains(SECRET) && !strings.contains("cart"));

    let mut up = cmd!(pilotlight(), "up", "--pid", all.map(Process::pid).join(","));
    up.args(OPTIONS);
    check(
        &Collector::with(up, &data.path().join("up")),
        ["cart", "pay"],
    );
}

#[test]
fn exec_brings_a_new_environment() {
    needs_root!();
    let (data, [first, second]) = (scratch(), ["first", "second"].map(|it| basic(it).finish()));
    let mut command = cmd!(
        first,
        "1",
        "/usr/bin/env",
        "-u",
        "DD_ENV",
        "DD_VERSION=2",
        second,
        "1"
    );
    command.envs([("DD_VERSION", "1"), ("DD_ENV", "prod")]);
    let (collector, mut process) = (Collector::start(data.path()), Process::gated(command));
    let _agent = follow(&collector, &[&process], &[]);
    let at_gate = |name| format!("process_executable_name=\"{name}\",state=\"sleeping\"");
    assert_labels(
        &collector,
        &at_gate("first"),
        &release("first", "1", "prod"),
    );
    process.release();
    assert_labels(&collector, &at_gate("second"), &release("second", "2", ""));
}

#[test]
fn forks_that_end_before_they_are_read_have_their_parents_version() {
    needs_root!();
    let (data, mut command) = (
        scratch(),
        cmd!(Build::of("live/forks.c").named("forks").finish()),
    );
    command.env("DD_VERSION", "3");
    let (collector, mut parent) = (Collector::start(data.path()), Process::gated(command));
    let agent = agent(&collector.grpc, &["--pid", &parent.pid()]);
    parent.release();
    parent.wait_for_line("gate 2");
    agent.stop();
    let labelled = collector.query(r#"{service_version="3"}"#);
    labelled.assert_path("main;serve");
    assert_eq!(labelled.with("serve"), collector.query("{}").with("serve"));
}

/// Starts a server, and waits until it has written over its variables and has this many workers.
fn retitled(mut command: Command, name: &str, count: usize) -> (Process, Vec<u32>) {
    command.env_clear().env("OTEL_SERVICE_NAME", name);
    command.envs([("DD_VERSION", "1.5"), ("DD_ENV", "prod")]);
    let server = Process::start(command);
    let is_retitled = |pid: &u32| {
        let variables = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
        !String::from_utf8_lossy(&variables).contains("DD_ENV=prod")
    };
    let workers = || Some(children(server.pid().parse().unwrap()));
    let workers =
        wait_until(|| workers().filter(|it| it.len() >= count && it.iter().all(is_retitled)));
    let workers = workers.unwrap_or_else(|| panic!("{name}: {}", server.stderr()));
    (server, workers)
}

#[test]
fn servers_that_set_a_title_keep_their_version_in_every_worker() {
    needs_root!();
    let folder = scratch();
    let (path, root) = (|name| folder.path().join(name), folder.path().display());
    let pool =
        |name| format!("[{name}]\nlisten = {root}/{name}\npm = static\npm.max_children = 1\n");
    let pools = pool("front") + &pool("admin") + "env[DD_VERSION] = 2.0\n";
    fs::write(path("fpm.conf"), format!("error_log = {root}/log\n{pools}")).unwrap();
    let fpm = cmd!(tool("php-fpm8.2"), "-n", "-F", "-R", "-y", path("fpm.conf"));
    let (fpm, pools) = retitled(fpm, "shop", 2);

    fs::write(path("nginx.conf"), "daemon off; pid nginx.pid; events {}").unwrap();
    let nginx = cmd!(
        tool("nginx"),
        "-p",
        folder.path(),
        "-c",
        "nginx.conf",
        "-e",
        "stderr"
    );
    let (nginx, workers) = retitled(nginx, "edge", 1);

    let versions = fs::read_dir("/usr/lib/postgresql").unwrap();
    let programs = versions.flatten().last().unwrap().path().join("bin");
    let as_nobody = |name| {
        let mut command = cmd!(
            "/usr/bin/setpriv",
            "--reuid=65534",
            "--regid=65534",
            "--clear-groups"
        );
        command.arg(programs.join(name)).arg("-D").arg(path("db"));
        command.current_dir(folder.path());
        command
    };
    fs::create_dir(path("db")).unwrap();
    chown(path("db"), Some(65534), None).unwrap();
    let (mut initdb, mut postgres) = (as_nobody("initdb"), as_nobody("postgres"));
    initdb.args(["--no-sync", "--no-locale", "-A", "reject", "-U", "test"]);
    run(initdb);
    postgres
        .args(["-c", "listen_addresses=", "-k"])
        .arg(path("db"));
    let (postgres, _) = retitled(postgres, "orders", 0);
    postgres.wait_for_message("ready to accept connections");

    let collector = Collector::start(&path("data"));
    let agent = follow(
        &collector,
        &[&fpm, &nginx, &postgres],
        &["--service-from-env"],
    );
    assert_labels(&collector, &pid(fpm.pid()), &release("shop", "1.5", "prod"));
    for worker in pools {
        let title = fs::read_to_string(format!("/proc/{worker}/cmdline")).unwrap();
        let version = if title.contains("admin") {
            "2.0"
        } else {
            "1.5"
        };
        assert_labels(&collector, &pid(worker), &release("shop", version, "prod"));
    }
    for process in [nginx.pid(), workers[0].to_string()] {
        assert_labels(&collector, &pid(process), &release("edge", "1.5", "prod"));
    }
    let helper = children(postgres.pid().parse().unwrap())[0];
    for process in [postgres.pid(), helper.to_string()] {
        assert_labels(&collector, &pid(process), &release("orders", "1.5", "prod"));
    }
    agent.stop();
    // Its children have left its process group.
    postgres.signal(Signal::QUIT);
    postgres.finish();
}

const GO_PROGRAM: &str = r#"package main

import "os"

func main() {
	os.Stdout.WriteString("gate 1\n")
	os.Stdin.Read(make([]byte, 1))
}
"#;

#[test]
fn a_go_program_has_its_modules_version_and_its_revision() {
    needs_root!();
    let (module, data) = (scratch(), scratch());
    let inside = |program: &str, arguments: &[&str]| {
        let mut command = cmd!(tool(program));
        command.args(arguments).current_dir(module.path());
        command.envs([("GIT_CONFIG_GLOBAL", "/dev/null"), ("GOFLAGS", "")]);
        run(command).trim().to_owned()
    };
    fs::write(
        module.path().join("go.mod"),
        "module example.com/shop\ngo 1.24\n",
    )
    .unwrap();
    fs::write(module.path().join("main.go"), GO_PROGRAM).unwrap();
    inside("git", &["init"]);
    inside("git", &["add", "."]);
    inside(
        "git",
        &[
            "-c",
            "user.name=a",
            "-c",
            "user.email=a@example.com",
            "commit",
            "-m",
            "a",
        ],
    );
    inside("git", &["tag", "v1.4.2"]);
    let revision = inside("git", &["rev-parse", "HEAD"]);
    let build = |name: &str, flag: &str| {
        let program = data.path().join(name);
        inside(
            "go",
            &[
                "build",
                "-buildvcs=true",
                flag,
                "-o",
                program.to_str().unwrap(),
            ],
        );
        program
    };
    let (shop, bare) = (
        build("shop", "-ldflags=-s -w"),
        build("bare", "-buildvcs=false"),
    );
    let start = |program: &Path, version: &str| {
        let mut command = cmd!(program);
        command.env_clear().env("DD_VERSION", version);
        Process::gated(command)
    };
    let all = [start(&shop, ""), start(&shop, "canary"), start(&bare, "")];
    let collector = Collector::start(&data.path().join("data"));
    let _agent = follow(&collector, &all.each_ref(), &[]);
    let expected = [("v1.4.2", &*revision), ("canary", &*revision), ("", "")];
    for (process, (version, revision)) in all.iter().zip(expected) {
        let labels = [("service_version", version), ("service_git_ref", revision)];
        assert_labels(&collector, &pid(process.pid()), &labels);
    }
}
