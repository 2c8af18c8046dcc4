//! What `record` writes and says, and how it ends.

use std::fs;

use pilotlight_tests::machine::{find, rate, scratch, tool};
use pilotlight_tests::workload::program;
use pilotlight_tests::{
    Process, Stacks, browser, cmd, needs_root, pilotlight, record, recorder, run,
};
use rustix::process::Signal;
use serde_json::Value;

/// Records `basic.c` to a file of this name, and to folded text to compare it with.
fn record_to(name: &str) -> (tempfile::TempDir, std::path::PathBuf, Stacks) {
    let folder = scratch();
    let file = folder.path().join(name);
    let stacks = recorder()
        .output(&file)
        .command(cmd!(program("basic.c"), "300"))
        .stacks;
    stacks.assert_path("main;outer;inner");
    (folder, file, stacks)
}

#[test]
fn go_tool_pprof_reads_the_pprof_file() {
    needs_root!();
    let (_folder, file, stacks) = record_to("out.pb.gz");
    let mut pprof =
        find("pprof").map_or_else(|| cmd!(tool("go"), "tool", "pprof"), |pprof| cmd!(pprof));
    pprof
        .args(["-top", "-symbolize=none", "-sample_index=samples"])
        .arg(file);
    let top = run(pprof);
    for function in ["main", "outer", "inner"] {
        // flat, flat%, sum%, cum, cum%, name
        let mut rows = top
            .lines()
            .map(|line| line.split_whitespace().collect::<Vec<_>>());
        let cumulative = rows
            .find(|row| row.get(5) == Some(&function))
            .map(|row| row[3].to_owned());
        assert_eq!(
            cumulative,
            Some(stacks.with(function).total().to_string()),
            "{top}"
        );
    }
}

#[test]
fn the_speedscope_file_has_the_same_shares() {
    needs_root!();
    let (_folder, file, stacks) = record_to("out.speedscope.json");
    let file: Value = serde_json::from_slice(&fs::read(file).unwrap()).unwrap();
    let name = |index: &Value| {
        file["shared"]["frames"][index.as_u64().unwrap() as usize]["name"]
            .as_str()
            .unwrap()
    };
    let (mut total, mut inner) = (0.0, 0.0);
    for profile in file["profiles"].as_array().unwrap() {
        for (index, sample) in profile["samples"].as_array().unwrap().iter().enumerate() {
            let frames: Vec<_> = sample.as_array().unwrap().iter().map(name).collect();
            let weight = profile["weights"][index].as_f64().unwrap();
            total += weight;
            inner += if frames.join(";").contains("main;outer;inner") {
                weight
            } else {
                0.0
            };
        }
    }
    let expected = stacks.with("inner").total() as f64 / stacks.total() as f64;
    assert!(
        (inner / total - expected).abs() < 1e-6,
        "{inner} of {total}, not {expected}"
    );
}

#[test]
fn a_browser_draws_the_svg_and_the_html() {
    needs_root!();
    for name in ["out.svg", "out.html"] {
        let (_folder, file, _) = record_to(name);
        let page = browser::render(&format!("file://{}", file.display()));
        assert!(
            browser::shows(&page, "inner") && browser::shows(&page, "outer"),
            "{name}: {page}"
        );
    }
}

#[test]
fn a_dash_is_folded_text_on_standard_output() {
    needs_root!();
    let rate = rate().to_string();
    let folded = run(cmd!(
        pilotlight(),
        "record",
        "-F",
        rate,
        "-o",
        "-",
        "--",
        program("basic.c"),
        "300"
    ));
    Stacks::parse(&folded)
        .of("basic")
        .assert_path("main;outer;inner");
}

#[test]
fn with_no_output_a_table_shows_the_hottest_function_first() {
    needs_root!();
    let table = run(cmd!(
        pilotlight(),
        "record",
        "--",
        program("basic.c"),
        "500"
    ));
    let first_row = table.lines().find(|line| {
        line.trim_start().starts_with(|c: char| c.is_ascii_digit()) && line.contains('%')
    });
    assert!(
        first_row.is_some_and(|row| row.contains("inner")),
        "{table}"
    );
}

#[test]
fn the_statistics_and_the_last_line_agree_with_the_profile() {
    needs_root!();
    let recording = record(cmd!(program("basic.c"), "500"));
    let (stacks, stats) = (&recording.stacks, &recording.stats);
    assert_eq!(
        recording.stat("with_user_stack"),
        stacks.with_user_stack().total() as f64,
        "{stats:#}"
    );
    let complete = stacks.filter(|stack| stack.stop.is_none()).total();
    assert_eq!(recording.stat("complete"), complete as f64, "{stats:#}");
    assert!(
        recording.stat("named_frames") <= recording.stat("frames"),
        "{stats:#}"
    );
    for key in [
        "named_frames",
        "bpf_cpu_seconds",
        "agent_cpu_seconds",
        "peak_memory_bytes",
    ] {
        assert!(recording.stat(key) > 0.0, "{key} in {stats:#}");
    }

    let messages = &recording.output.stderr;
    let last = messages.lines().last().unwrap();
    let samples = format!("{} samples", recording.stat("samples"));
    for part in [&samples, "% complete", "named", "0 lost"] {
        assert!(last.contains(part), "no {part:?} in {last:?}");
    }
    assert!(
        !messages.contains(['\r', '\x1b']),
        "terminal codes in a file: {messages:?}"
    );
}

#[test]
fn a_terminal_shows_progress() {
    needs_root!();
    let line =
        r#"stty cols 120 rows 40; "$PILOT" record -F 999 -o - --pid "$TARGET" -d 2s > /dev/null"#;
    let target = Process::start(cmd!(program("basic.c"), "200000"));
    let mut terminal = cmd!(
        tool("script"),
        "--quiet",
        "--return",
        "--command",
        line,
        "/dev/null"
    );
    terminal
        .env("PILOT", pilotlight())
        .env("TARGET", target.pid());
    terminal.env("TERM", "xterm").env("SHELL", "/bin/sh");
    let screen = run(terminal);
    let counts = screen.match_indices(" samples").filter_map(|(at, _)| {
        screen[..at]
            .rsplit(|c: char| !c.is_ascii_digit() && c != ',')
            .next()
    });
    let counts: std::collections::BTreeSet<_> = counts.collect();
    assert!(counts.len() >= 3, "the count did not move: {screen:?}");
}

#[test]
fn record_exits_as_the_command_did() {
    needs_root!();
    for (script, status) in [("exit 0", 0), ("exit 42", 42), ("kill -KILL $$", 128 + 9)] {
        let finished =
            Process::start(cmd!(pilotlight(), "record", "--", "sh", "-c", script)).finish();
        assert_eq!(finished.status.code(), Some(status), "{finished:#?}");
    }
}

#[test]
fn a_signal_flushes_what_was_collected() {
    needs_root!();
    for signal in [Signal::INT, Signal::TERM] {
        let script = r#""$0" 300; echo burnt; read never"#;
        let mut target = Process::gated(cmd!("sh", "-c", script, program("basic.c")));
        let live = recorder().attach(&["--pid", &target.pid()]);
        target.release();
        target.wait_for_line("burnt");
        live.process.signal(signal);
        let stacks = live.finish().stacks;
        assert!(
            stacks.assert_path("main;outer;inner").with("inner").total() > 220,
            "{stacks}"
        );
    }
}
