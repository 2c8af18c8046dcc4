//! `pilotlight top`, on a terminal and without one.

use std::fs;

use pilotlight_tests::machine::scratch;
use pilotlight_tests::sandbox::{self, Sandbox};
use pilotlight_tests::workload::{basic, program, source};
use pilotlight_tests::{Process, cmd, needs_root, pilotlight, run, wait_until};
use rustix::process::Signal;

const FAST: [&str; 4] = ["-F", "499", "--interval", "200ms"];
const ENTER: &str = "\x1b[?1049h";
const LEAVE: &str = "\x1b[?25h\x1b[?1049l";

/// The rows of a table: the share of self, the share of total, and the rest of the line.
fn rows(table: &str) -> Vec<(f64, f64, &str)> {
    let rows = table
        .lines()
        .filter(|it| it.starts_with(' '))
        .filter_map(|line| {
            let mut shares = line
                .split_whitespace()
                .filter_map(|it| it.strip_suffix('%')?.parse().ok());
            Some((shares.next()?, shares.next()?, line.rsplit("  ").next()?))
        });
    rows.collect()
}

fn leader(table: &str) -> &str {
    rows(table).first().map_or("", |row| row.2)
}

fn tables(output: &str) -> Vec<&str> {
    output.split("The last ").skip(1).collect()
}

#[test]
fn without_a_terminal_tables_follow_the_recent_past() {
    needs_root!();
    let [first, second] = ["first", "second"].map(|name| basic(name).finish());
    let mut workload = Process::gated(cmd!(first, "300", second, "600000"));
    let mut top = cmd!(
        pilotlight(),
        "top",
        "--pid",
        workload.pid(),
        "--window",
        "1s"
    );
    top.args(FAST);
    let top = Process::start(top);
    let wait_for = |what: &str, is_it: &dyn Fn(&str) -> bool| {
        let found = wait_until(|| tables(&top.stdout()).into_iter().any(is_it).then_some(()));
        found.unwrap_or_else(|| panic!("{what}:\n{}{}", top.stdout(), top.stderr()));
    };
    wait_for("idle", &|table| table.contains("Nothing ran"));
    workload.release();
    wait_for("first", &|table| leader(table).starts_with("first_inner"));
    workload.release();
    wait_for("second alone", &|table| {
        let is_caller = |&(own, total, name): &(f64, f64, &str)| {
            name.starts_with("outer") && own < 5.0 && total > 90.0
        };
        leader(table).starts_with("second_inner")
            && !table.contains("first")
            && rows(table).iter().any(is_caller)
    });
    drop(workload);
    assert!(!top.finish().succeeded().stdout.contains('\x1b'));
}

#[test]
fn with_no_target_it_watches_every_process() {
    needs_root!();
    let sandbox = Sandbox::create();
    let _workloads = ["first", "second"]
        .map(|name| Process::start(sandbox.command(cmd!(basic(name).finish(), "600000"))));
    let mut top = cmd!(pilotlight(), "top");
    top.args(FAST);
    let top = Process::start(sandbox.command(top));
    let has_both = |table: &str| {
        let processes = table.lines().find(|line| line.starts_with("Processes: "));
        let has = |name: &str| {
            processes.is_some_and(|it| it.contains(name))
                && table.contains(&format!("{name}_inner"))
        };
        has("first") && has("second")
    };
    wait_until(|| {
        tables(&top.stdout())
            .into_iter()
            .any(has_both)
            .then_some(())
    })
    .unwrap();
    sandbox::end(top, Signal::INT).succeeded();
}

/// A shell script on a terminal of its own. `$top` is the command, and `stty -g` runs around it all.
struct Session(Process);

impl Session {
    fn start(script: &str) -> Self {
        let script = format!(
            "trap : INT QUIT; stty rows 24 cols 200; echo modes $(stty -g); {script}; echo status $?; echo modes $(stty -g)"
        );
        let mut command = cmd!("script", "-qec", script, "/dev/null");
        command.env(
            "top",
            format!("{} top {}", pilotlight().display(), FAST.join(" ")),
        );
        command.envs([("SHELL", "/bin/bash"), ("TERM", "xterm")]);
        Self(Process::start(command))
    }

    /// Types keys, and waits for a whole screen after them that passes the test.
    #[track_caller]
    fn press(&mut self, keys: &str, is_it: impl Fn(&str) -> bool) -> String {
        let before = self.0.stdout().len();
        self.0.send(keys);
        let found = wait_until(|| {
            let output = self.0.stdout();
            let output =
                String::from_utf8_lossy(output.as_bytes().get(before..)?).replace("\x1b[2K", "");
            let screens = output.split("\x1b[H").skip(1);
            screens
                .filter(|it| it.contains("q quit"))
                .find(|it| is_it(it))
                .map(String::from)
        });
        found.unwrap_or_else(|| panic!("after {keys:?}:\n{}", self.0.stdout()))
    }

    /// Asserts that the terminal is as it was. Returns what came after the last screen.
    #[track_caller]
    fn finish(self) -> String {
        let output = self.0.finish().stdout;
        let modes = Vec::from_iter(
            output
                .split("modes ")
                .skip(1)
                .map(|it| it.split_whitespace().next()),
        );
        assert!(
            modes.len() > 1 && modes.iter().all(|it| *it == modes[0]),
            "{output}"
        );
        assert_eq!(output.matches(ENTER).count(), output.matches(LEAVE).count());
        output.rsplit_once(LEAVE).unwrap().1.into()
    }
}

#[test]
fn keys_change_the_table_and_a_commands_output_and_status_come_after_it() {
    needs_root!();
    let folder = scratch();
    let (script, stop) = (source("live/report.py"), folder.path().join("stop"));
    let line = fs::read_to_string(&script).unwrap();
    let line = 1 + line.lines().position(|it| it == "    add_up()").unwrap();
    let (script, stop_at) = (script.display(), stop.display());
    let mut session = Session::start(&format!(
        "$top --window 1s -- /usr/bin/python3 -B {script} {stop_at}"
    ));
    let screen = session.press("", |it| {
        leader(it).starts_with("Fraction.") && it.contains("NATIVE")
    });
    assert!(
        screen.lines().count() <= 24 && !screen.contains("started"),
        "{screen}"
    );
    session.press("nk", |it| {
        it.contains("[ ] k kernel") && leader(it).starts_with("Fraction.") && !it.contains("NATIVE")
    });
    session.press("t", |it| {
        let totals = Vec::from_iter(rows(it).iter().map(|row| -row.1));
        it.contains("[x] t by total") && totals.len() > 5 && totals.is_sorted()
    });
    session.press("tm", |it| {
        leader(it).starts_with("add_up") && !it.contains("Fraction.")
    });
    session.press("l", |it| {
        it.contains(&format!("  report ({script}:{line})"))
    });
    fs::write(stop, "").unwrap();
    let after = session.finish();
    assert!(
        after.starts_with("started") && after.contains("add_up") && after.contains("status 7"),
        "{after}"
    );
}

#[test]
fn the_terminal_is_restored_at_every_exit_and_while_suspended() {
    needs_root!();
    let (folder, workload) = (scratch(), Process::gated(cmd!(program("basic.c"), "1")));
    let file = folder.path().join("pid");
    let top = format!(
        "sh -c 'echo $$ > {}; exec $top --pid {}'",
        file.display(),
        workload.pid()
    );
    let is_up = |screen: &str| screen.contains("Nothing ran");
    for way in ["q", "\x03", "\x1c", "TERM", "HUP"] {
        let mut session = Session::start(&match way {
            "q" => format!("set -m; {top}; echo modes $(stty -g); fg"),
            _ => top.clone(),
        });
        session.press("", is_up);
        if way == "q" {
            session.0.send("\x1a");
            wait_until(|| (session.0.stdout().matches(ENTER).count() == 2).then_some(())).unwrap();
        }
        match way.len() {
            1 => session.0.send(way),
            _ => drop(run(cmd!("sh", "-c", "kill -s $0 $(cat $1)", way, file))),
        }
        let after = session.finish();
        assert!(after.contains("status 0"), "{way:?}: {after}");
    }
}
