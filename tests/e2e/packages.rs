//! What `cargo xtask dist` makes, installed on a throw-away copy of this system.

use std::fs;
use std::process::Command;

use pilotlight_tests::machine::{scratch, tool};
use pilotlight_tests::sandbox::Sandbox;
use pilotlight_tests::workload::{copy, program};
use pilotlight_tests::{Process, Stacks, cmd, needs_root, pilotlight, run, wait_until};

/// Lays an overlay over the root, in the sandbox's own mount namespace, and installs into that.
const INSTALL: &str = r#"
    mount -t tmpfs tmpfs "$0"; cd "$0"; mkdir upper work root
    mount -t overlay -o lowerdir=/,upperdir=upper,workdir=work overlay root
    for folder in proc sys dev; do mount --rbind /$folder root/$folder; done
    mount -t tmpfs tmpfs root/run
    cp "$1" root/run/pilotlight.deb; cp "$2" root/run/basic
    chroot root dpkg --path-include='/usr/share/*' --install /run/pilotlight.deb"#;

/// Does what systemd would with a unit's user, state folder, capabilities and command.
const START: &str = r#"
    setting() { sed -n "s/^$1=//p" /usr/lib/systemd/system/$0.service; }
    install -d -m 700 -o $(setting User) /var/lib/$(setting StateDirectory)
    granted=-all$(for name in $(setting AmbientCapabilities); do printf ,+${name#CAP_}; done | tr A-Z a-z)
    exec setpriv --reuid $(setting User) --regid $(setting User) --clear-groups --no-new-privs \
        --inh-caps $granted --ambient-caps $granted --bounding-set $granted $(setting ExecStart)"#;

#[test]
fn the_deb_runs_the_main_job_and_the_others_have_the_same_files() {
    needs_root!();
    let (out, mount, sandbox) = (scratch(), scratch(), Sandbox::with_network());
    let tests = std::env::current_exe().unwrap();
    let xtask = tests.parent().unwrap().with_file_name("xtask");
    let made = run(cmd!(
        xtask,
        "dist",
        "--binary",
        pilotlight(),
        "--out",
        out.path()
    ));
    let paths = Vec::from_iter(made.lines().filter(|line| line.starts_with('/')));
    let [tarball, deb, rpm] = paths.try_into().unwrap();
    copy(&program("basic.c"), &out.path().join("basic"));
    run(sandbox.command(cmd!(
        "sh",
        "-ec",
        INSTALL,
        mount.path(),
        deb,
        out.path().join("basic")
    )));
    let installed = |words: &[&str]| -> Command {
        let mut chroot = cmd!(
            tool("chroot"),
            mount.path().join("root"),
            "env",
            "-i",
            "PATH=/usr/sbin:/usr/bin:/sbin:/bin"
        );
        chroot.args(words);
        sandbox.command(chroot)
    };

    let units = ["pilotlight-collector", "pilotlight-agent"];
    let servers = units.map(|unit| Process::start(installed(&["sh", "-ec", START, unit])));
    let _workload = Process::start(installed(&["/run/basic", "600000"]));
    let stacks = wait_until(|| {
        let query = Process::start(installed(&["pilotlight", "query", "-o", "-"])).finish();
        Some(Stacks::parse(&query.stdout)).filter(|stacks| stacks.with("inner").total() > 40)
    });
    let logs = servers.each_ref().map(Process::stderr);
    stacks
        .unwrap_or_else(|| panic!("{logs:#?}"))
        .assert_path("main;outer;inner");

    for unit in units.map(|unit| format!("/usr/lib/systemd/system/{unit}.service")) {
        let verified =
            Process::start(installed(&["systemd-analyze", "verify", "--man=no", &unit])).finish();
        assert!(!verified.succeeded().stderr.contains("pilotlight"));
        // Out of 100. A unit with no hardening has 96.
        run(installed(&[
            "systemd-analyze",
            "security",
            "--offline=true",
            "--threshold=40",
            &unit,
        ]));
    }
    let page = run(installed(&[
        "zcat",
        "/usr/share/man/man1/pilotlight-agent.1.gz",
    ]));
    assert!(page.contains(r"\-\-spool\-size"), "{page}");
    let complete = r#". /usr/share/bash-completion/completions/pilotlight
        COMP_WORDS=(pilotlight agent --spo) COMP_CWORD=2; _pilotlight pilotlight --spo agent; echo $COMPREPLY"#;
    assert_eq!(run(installed(&["bash", "-c", complete])), "--spool-size\n");
    let compare = r#"cd "$0"; tar -xf "$1"; dpkg-deb -x "$2" deb; diff -r deb pilotlight-*-linux
        mkdir rpm; rpm2cpio "$3" | cpio -idD rpm; diff -r deb rpm
        test $(sha256sum --check SHA256SUMS | wc -l) = 3"#;
    run(cmd!("sh", "-ec", compare, out.path(), tarball, deb, rpm));
}

#[test]
fn every_key_in_the_commented_configs_is_an_option() {
    let folder = scratch();
    for command in ["agent", "collector"] {
        let text = fs::read_to_string(format!(
            "{}/../deploy/config/{command}.toml",
            env!("CARGO_MANIFEST_DIR")
        ));
        let text = text.unwrap();
        let lines = text.lines().filter(|line| !line.starts_with("# "));
        let config = folder.path().join(command);
        fs::write(
            &config,
            String::from_iter(lines.flat_map(|line| [line.trim_start_matches('#'), "\n"])),
        )
        .unwrap();
        // It gets as far as the first file that the config names.
        let mut start = cmd!(pilotlight(), command, "--config", config);
        start
            .env("PILOTLIGHT_TOKEN_FILE", "/absent")
            .env("PILOTLIGHT_WRITE_TOKEN_FILE", "/absent");
        Process::start(start)
            .finish()
            .assert_refused(&["cannot use /absent"]);
    }
}
