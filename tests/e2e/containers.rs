//! Files and PIDs are resolved as the target sees them.

use std::fs;
use std::path::Path;
use std::process::Command;

use pilotlight_tests::machine::{scratch, tool};
use pilotlight_tests::workload::{Build, basic, copy};
use pilotlight_tests::{Process, Recorder, cmd, needs_root, pilotlight, record, recorder, run};

use crate::assert_each_keeps_its_names;

/// Puts a static `second` inside `root` at `path`, where the host gets `first`.
fn two_files_at_one_path(root: &Path, path: &Path) {
    copy(&basic("first").finish(), path);
    let inside = root.join(path.strip_prefix("/").unwrap());
    copy(&basic("second").flags(&["-static"]).finish(), &inside);
}

/// Records a command twice: from its start, and from when it is already waiting at its gate.
#[track_caller]
fn assert_second_is_seen(command: impl Fn() -> Command) {
    for recording in [
        record(command()),
        recorder().follow(Process::gated(command())),
    ] {
        (recording.stacks.of("app"))
            .assert_path("main;outer;second_inner")
            .assert_never("the host's names", |stack| stack.has("first_inner"));
    }
}

#[test]
fn a_file_in_a_chroot_is_not_the_hosts() {
    needs_root!();
    let (host, root) = (scratch(), scratch());
    let app = host.path().join("app");
    two_files_at_one_path(root.path(), &app);
    assert_second_is_seen(|| cmd!(tool("chroot"), root.path(), app, "300"));
}

#[test]
fn a_file_on_an_overlay_is_not_the_hosts() {
    needs_root!();
    let folder = scratch();
    copy(&basic("first").finish(), &folder.path().join("merged/app"));
    copy(&basic("second").finish(), &folder.path().join("image/app"));
    let script = r#"cd "$0"; mkdir -p layer; mount -t tmpfs layer layer; mkdir layer/upper layer/work
        mount -t overlay -o lowerdir=image,upperdir=layer/upper,workdir=layer/work overlay merged
        exec "$0/merged/app" 200"#;
    assert_second_is_seen(|| cmd!("unshare", "--mount", "sh", "-ec", script, folder.path()));
}

#[test]
#[ignore = "needs a guest: crun refuses hosts that mix cgroup v1 and v2"]
fn a_file_in_a_crun_container_is_not_the_hosts() {
    let (host, bundle) = (scratch(), scratch());
    let app = host.path().join("app");
    two_files_at_one_path(&bundle.path().join("rootfs"), &app);
    let namespaces =
        ["pid", "mount", "ipc", "uts", "network"].map(|kind| serde_json::json!({"type": kind}));
    let config = serde_json::json!({
        "ociVersion": "1.0.2",
        "root": {"path": "rootfs"},
        "process": {"args": [app, "600"], "cwd": "/", "user": {"uid": 1000, "gid": 1000}},
        "mounts": [
            {"destination": "/proc", "type": "proc", "source": "proc"},
            {"destination": "/dev", "type": "tmpfs", "source": "tmpfs"},
        ],
        "linux": {"namespaces": namespaces},
    });
    fs::write(bundle.path().join("config.json"), config.to_string()).unwrap();
    let mut crun = cmd!(tool("crun"), "--root", bundle.path().join("state"), "run");
    // The guest's root is an initramfs, which cannot be pivoted.
    crun.args(["--no-pivot", "--bundle"])
        .arg(bundle.path())
        .arg("test");
    (record(crun).stacks.of("app"))
        .assert_path("main;outer;second_inner")
        .assert_never("the host's names", |stack| stack.has("first_inner"));
}

#[test]
fn a_debuglink_is_followed_inside_the_container() {
    needs_root!();
    let root = scratch();
    let full = Build::of("inlined.c").flags(&["-static"]).finish();
    let debug = root.path().join("usr/lib/debug/opt/app.debug");
    copy(&full, &debug);
    copy(&full, &root.path().join("opt/app"));
    run(cmd!("objcopy", "--only-keep-debug", debug));
    let link = format!("--add-gnu-debuglink={}", debug.display());
    run(cmd!(
        "objcopy",
        "--strip-all",
        link,
        root.path().join("opt/app")
    ));
    let script = r#"mount --bind "$0" "$0"; cd "$0"; mkdir old; "$1" . old; exec /opt/app"#;
    let mut container = cmd!("unshare", "--mount", "--pid", "--fork", "sh", "-ec", script);
    container.arg(root.path()).arg(tool("pivot_root"));
    record(container)
        .stacks
        .of("app")
        .assert_path("main;caller;folded_in");
}

#[test]
fn an_agent_in_a_pid_namespace_sees_beside_and_below_but_not_outside() {
    needs_root!();
    let [beside, below, outside] = ["first", "second", "third"].map(|name| basic(name).finish());
    let _outside = Process::start(cmd!(outside, "200000"));
    // The namespace's first process starts the agent, and the workloads when it is told to.
    let script = r#"beside=$1 below=$2; shift 2
        "$@" & read go
        "$beside" 200; unshare --pid --fork --mount-proc "$below" 200
        kill -TERM $!; wait $!"#;
    let mut namespace = cmd!(
        "unshare",
        "--pid",
        "--fork",
        "--mount-proc",
        "sh",
        "-ec",
        script,
        "sh"
    );
    namespace.args([beside, below, pilotlight()]);
    let mut live = Recorder::with(namespace).attach(&["--all"]);
    live.process.release();
    let stacks = live.finish().stacks;
    assert_each_keeps_its_names(&stacks);
    stacks.assert_never("a process outside", |stack| {
        ["third", "e2e"].contains(&&*stack.process)
    });
}
