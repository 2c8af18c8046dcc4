//! `record` under the real sudo: root profiles, and the command and the files stay the caller's.
//!
//! The users and the rules exist only in a mount namespace, over `/etc`.

use std::fs;
use std::os::unix::fs::{MetadataExt, chown};
use std::path::PathBuf;
use std::process::Command;

use pilotlight_tests::machine::{scratch, tool};
use pilotlight_tests::workload::{copy, install, program};
use pilotlight_tests::{Finished, Process, Stacks, cmd, needs_root, pilotlight, run, wait_until};
use tempfile::TempDir;

const ADA: u32 = 61001;

const SET_UP: &str = r#"
mount -t tmpfs none layer; mkdir layer/upper layer/work
mount -t overlay none -o lowerdir=/etc,upperdir=layer/upper,workdir=layer/work /etc
mount -t tmpfs none /run
for user in ada:61001 bob:61002; do
    echo "${user%:*}:x:${user#*:}:${user#*:}::/home/${user%:*}:/bin/sh" >> /etc/passwd
    echo "${user%:*}:$(openssl passwd -6 secret):19000::::::" >> /etc/shadow
    echo "${user%:*}:x:${user#*:}:" >> /etc/group
done
echo "crew:x:61003:ada" >> /etc/group
printf '%s\n' 'Defaults env_reset, use_pty, !fqdn, !syslog, !lecture, rlimit_nofile="999,4096", secure_path=/usr/bin:/bin' "$RULE" > /etc/sudoers
cd work
exec setpriv --reuid ada --regid ada --init-groups env -i PATH="$PWD/../bin:/usr/bin:/bin" HOME=/elsewhere COLOUR='dark blue' "$@"
"#;

/// Says who it is and what it has inherited, and then burns CPU time.
const REPORT: &str = r#"#!/bin/sh
echo "$(id -u):$(id -g):$(id -G) $HOME $COLOUR ${SUDO_UID:-none} $(grep CapEff /proc/self/status | tr -d '\t0')" > made
basic 200
"#;
const AS_ADA: &str = "61001:61001:61001 61003 /elsewhere dark blue none CapEff:\n";

struct Host(TempDir);

impl Host {
    fn new() -> Self {
        let folder = scratch();
        let path = |name| folder.path().join(name);
        copy(&pilotlight(), &path("bin/pilotlight"));
        copy(&program("basic.c"), &path("bin/basic"));
        install(&path("bin/report"), REPORT.as_bytes());
        ["layer", "work"]
            .iter()
            .for_each(|name| fs::create_dir(path(name)).unwrap());
        chown(path("work"), Some(ADA), Some(ADA)).unwrap();
        tool("sudo");
        Self(folder)
    }

    fn as_ada(&self, rule: &str, words: &[&str]) -> Command {
        let mut command = cmd!("unshare", "--mount", "sh", "-ec", SET_UP, "sh");
        command
            .args(words)
            .env("RULE", rule)
            .current_dir(self.0.path());
        command
    }

    fn on_terminal(&self, rule: &str, line: &str) -> Process {
        Process::start(self.as_ada(rule, &["script", "-qec", line, "/dev/null"]))
    }

    fn run(&self, line: &str) -> Finished {
        self.on_terminal("ada ALL=(ALL) NOPASSWD: ALL", line)
            .finish()
    }

    fn path(&self, file: &str) -> PathBuf {
        self.0.path().join("work").join(file)
    }

    fn read(&self, file: &str) -> String {
        fs::read_to_string(self.path(file)).unwrap()
    }

    #[track_caller]
    fn assert_profile_is_adas(&self) {
        Stacks::parse(&self.read("out.folded")).assert_path("main;outer;inner");
        for file in ["out.folded", "stats.json"] {
            let stat = fs::metadata(self.path(file)).unwrap();
            assert_eq!((stat.uid(), stat.gid()), (ADA, ADA), "{file}");
        }
    }
}

const RECORD: &str = "record -F 999 -o out.folded --stats stats.json";

#[test]
fn a_terminal_is_asked_for_the_password_and_the_command_stays_the_callers() {
    needs_root!();
    let host = Host::new();
    let mut session = host.on_terminal(
        "ada ALL=(ALL) ALL",
        &format!("pilotlight {RECORD} -- report"),
    );
    wait_until(|| session.stdout().contains("password for ada").then_some(())).unwrap();
    session.send("secret\n");
    let said = session.finish().succeeded().stdout;
    assert!(!said.contains("runs as root"), "{said}");
    assert_eq!(host.read("made"), AS_ADA);
    host.assert_profile_is_adas();
}

#[test]
fn top_and_dump_ask_sudo_too() {
    needs_root!();
    let host = Host::new();
    let said = host.run("pilotlight top -- report").succeeded().stdout;
    assert!(said.contains("inner"), "{said}");
    assert_eq!(host.read("made"), AS_ADA);
    let waiting = Process::gated(cmd!(program("basic.c"), "1"));
    let said = host.run(&format!("pilotlight dump --pid {}", waiting.pid()));
    assert!(said.stdout.contains("    main "), "{said:#?}");
}

#[test]
fn the_command_keeps_its_files_limits_and_status() {
    needs_root!();
    let host = Host::new();
    let inner = "cat; umask; ulimit -n; echo third >&3; echo ninth >&9; exit 7";
    let line = format!(
        "umask 002; ulimit -Sn 321; echo piped | pilotlight record -o out.folded -- sh -c '{inner}' >first 3>third 9>ninth"
    );
    let finished = host.run(&line);
    assert_eq!(finished.status.code(), Some(7), "{finished:#?}");
    let files = ["first", "third", "ninth"].map(|file| host.read(file));
    assert_eq!(files, ["piped\n0002\n321\n", "third\n", "ninth\n"]);
}

#[test]
fn ctrl_c_or_a_signal_to_the_caller_writes_the_profile() {
    needs_root!();
    for is_typed in [true, false] {
        let host = Host::new();
        let line = format!(
            "echo $$ > pid; exec pilotlight {RECORD} -- sh -c 'basic 200; echo burnt; read never'"
        );
        let mut session = host.on_terminal("ada ALL=(ALL) NOPASSWD: ALL", &line);
        wait_until(|| session.stdout().contains("burnt").then_some(())).unwrap();
        match is_typed {
            true => session.send("\x03"),
            false => drop(run(cmd!("sh", "-c", "kill $0", host.read("pid").trim()))),
        }
        session.finish();
        host.assert_profile_is_adas();
    }
}

#[test]
fn user_under_sudo_restores_the_callers_environment() {
    needs_root!();
    let host = Host::new();
    host.run(&format!(
        "sudo ../bin/pilotlight {RECORD} --user ada -- report"
    ))
    .succeeded();
    assert_eq!(host.read("made"), AS_ADA);
    host.assert_profile_is_adas();
}

#[test]
fn another_user_gets_its_own_groups_and_home() {
    needs_root!();
    let host = Host::new();
    for start in ["pilotlight", "sudo ../bin/pilotlight"] {
        let line = format!(
            "{start} record -o out.folded --user 61002 -- sh -c 'echo $(id -u) $(id -G) $USER $HOME' > who"
        );
        host.run(&line).succeeded();
        assert_eq!(host.read("who"), "61002 61002 bob /home/bob\n");
    }
    let said = host.run("pilotlight record --user nemo -- true").stdout;
    assert!(
        said.contains(r#"there is no user "nemo""#) && !said.contains("sudo"),
        "{said}"
    );
}

#[test]
fn plain_sudo_runs_the_command_as_root_and_says_how_not_to() {
    needs_root!();
    let host = Host::new();
    fs::write(host.path("out.folded"), "root's, from an earlier run").unwrap();
    let line = format!("sudo ../bin/pilotlight {RECORD} -- sh -c 'id -u > made; ../bin/basic 200'");
    let said = host.run(&line).succeeded().stdout;
    assert_eq!(
        said.matches("leave out sudo or add --user ada").count(),
        1,
        "{said}"
    );
    assert_eq!(host.read("made"), "0\n");
    host.assert_profile_is_adas();
}

#[test]
fn a_link_gives_away_no_file_of_roots() {
    needs_root!();
    let host = Host::new();
    let roots = host.path("../roots");
    fs::write(&roots, "").unwrap();
    host.run("ln -s ../roots out.folded; sudo ../bin/pilotlight record -o out.folded -- true")
        .succeeded();
    assert_eq!(fs::metadata(roots).unwrap().uid(), 0);
}

#[test]
fn without_a_terminal_or_a_rule_the_command_does_not_run() {
    needs_root!();
    let host = Host::new();
    let words = ["pilotlight", "record", "--", "report"];
    let refused = Process::start(host.as_ada("ada ALL=(ALL) NOPASSWD: ALL", &words)).finish();
    refused.assert_refused(&["CAP_BPF", "sudo"]);
    let denied = host
        .on_terminal("Defaults !authenticate", &words.join(" "))
        .finish();
    assert!(
        !denied.status.success() && denied.stdout.contains("sudoers"),
        "{denied:#?}"
    );
    assert!(!host.path("made").exists());
}
