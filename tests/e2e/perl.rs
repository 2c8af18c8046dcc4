//! Perl's frames, in each version that has a build, against what `caller` says.

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;
use std::process::Command;

use pilotlight_tests::machine::{IS_ARM64, conda, full_matrix};
use pilotlight_tests::workload::{Build, source};
use pilotlight_tests::{Process, Stack, Stacks, cmd, needs_root, recorder, run};

use crate::node::parts;
use crate::python::{order, passes};

pub const DEBIAN: &str = "/usr/bin/perl";
const PROBE: &str = "Probe::probe";

/// The oldest, Debian's stripped program, and the newest.
fn interpreters() -> Vec<PathBuf> {
    let more = full_matrix().then_some(["perl-5.30", "perl-5.32"]);
    let others = (["perl-5.26", "perl-5.44"].into_iter()).chain(more.into_iter().flatten());
    let others = others.filter(|_| !IS_ARM64).map(|name| conda(name, "perl"));
    others.chain([DEBIAN.into()]).collect()
}

pub fn script(name: &str) -> PathBuf {
    source("perl").join(name)
}

/// A stack's Perl frames. Native ones have files too where debug information is installed.
fn perl_frames(stack: &Stack) -> Vec<(&str, &str, u32)> {
    let all = stack.user.iter().filter_map(|frame| parts(frame));
    let is_native = |file: &str| {
        [".c", ".h", ".S", ".y", ".xs"]
            .iter()
            .any(|end| file.ends_with(end))
    };
    all.filter(|frame| !is_native(frame.1)).collect()
}

/// The callers of `probe` as `caller` has them: it takes a block for a part of the sub around it.
fn callers(stack: &Stack) -> String {
    let mut frames: Vec<(&str, &str, u32)> = Vec::new();
    for (name, file, line) in perl_frames(stack) {
        match frames.last_mut() {
            _ if name == PROBE => break,
            Some(last) if name.ends_with(" block)") => *last = (last.0, file, line),
            _ => frames.push((name, file, line)),
        }
    }
    let frames = frames
        .iter()
        .map(|(name, file, line)| format!("{name} ({file}:{line})"));
    Vec::from_iter(frames).join(";")
}

/// The name that the sample's thread had.
fn label(stack: &Stack) -> &str {
    let thread = stack
        .user
        .first()
        .and_then(|it| it.strip_prefix("[thread "));
    thread.and_then(|it| it.split(' ').next()).unwrap_or("")
}

/// Asserts that each sample in `probe` has the callers that it printed. Returns all samples, and
/// the labels.
#[track_caller]
fn compare(workload: Command) -> (Stacks, Vec<String>) {
    let title = format!("{workload:?}");
    let mut workload = Process::gated(workload);
    let live = recorder().options(&["--lines", "--by", "thread"]);
    let live = live.attach(&["--pid", &workload.pid()]);
    workload.release();
    // Some lines are read from the process's code.
    workload.wait_for_line("gate 2");
    let stacks = live.interrupt().stacks;
    workload.release();
    let printed = workload.finish().succeeded().stdout;
    let points = printed
        .lines()
        .filter_map(|line| line.strip_prefix("point "));
    let points = HashMap::<_, _>::from_iter(points.filter_map(|line| line.split_once(' ')));

    let probed = stacks.filter(|stack| points.contains_key(label(stack)));
    let whole = probed.filter(|stack| stack.stop.is_none());
    let pairs = whole.iter().map(|it| (callers(it), points[label(it)]));
    let wrong = BTreeSet::from_iter(pairs.filter(|(ours, theirs)| ours != theirs));
    assert!(wrong.is_empty(), "{title}: ours and caller's: {wrong:#?}");
    println!("{title}: {} of {} agree", whole.total(), probed.total());
    probed.assert_complete(0.999);
    (stacks, points.into_keys().map(String::from).collect())
}

#[test]
fn stacks_are_those_of_caller() {
    needs_root!();
    for perl in interpreters() {
        let (stacks, labels) = compare(cmd!(perl, script("shapes.pl")));
        assert_eq!(labels.len(), 22, "{labels:?}");
        let at =
            |name: &str| stacks.assert_often(name, |it| label(it) == name && it.stop.is_none());
        labels.iter().for_each(|name| drop(at(name)));
        for (name, path) in [
            ("sort-block", &["main::sorts", "(sort block)", PROBE][..]),
            (
                "regex",
                &[
                    "main::in_regex",
                    "Perl_regexec_flags",
                    "(regex block)",
                    PROBE,
                ],
            ),
            ("tie", &["(main)", "Perl_mg_get", "Cart::FETCH", PROBE]),
            (
                "sort-last",
                &[
                    "(sort block)",
                    "main::compare",
                    "Perl_mg_get",
                    "Guard::Tied::FETCH",
                ],
            ),
        ] {
            at(name).assert_never("frames out of order", |stack| order(stack, path) != path);
        }
        at("caught").assert_never("XS out of place", |stack| {
            let is_xs =
                |it: &&String| it.starts_with("Util.so+") || it.starts_with("XS_List__Util");
            let after = stack
                .user
                .iter()
                .skip_while(|it| !it.starts_with("main::through_xs "));
            let between = Vec::from_iter(after.take_while(|it| !it.starts_with("main::__ANON__ ")));
            between.len() != 2 || !is_xs(&between[1])
        });
        at("eval-text").assert_never("a dispatch frame", |stack| {
            let mut callers = stack.user.iter().take_while(|it| !it.starts_with(PROBE));
            callers.any(|frame| frame.starts_with("Perl_"))
        });
    }
}

#[test]
fn exiftool_has_the_stacks_of_caller() {
    needs_root!();
    let points = if full_matrix() { "1500" } else { "700" };
    for perl in interpreters() {
        let (stacks, _) = compare(cmd!(perl, script("exiftool.pl"), points));
        let own = stacks.filter(|stack| !passes(stack, PROBE));
        println!(
            "{:.4} of {} are complete",
            own.complete_share(),
            own.total()
        );
        stacks
            .assert_complete(0.995)
            .assert_often("the writer", |stack| {
                passes(stack, "Image::ExifTool::WriteInfo")
            });
    }
}

#[test]
fn a_call_that_starts_or_ends_has_its_own_file_and_caller() {
    needs_root!();
    let may_call = |caller: &str| match caller {
        "(main)" => "work",
        "work" => "plain jumps leaf catches sorts FETCH REPORT",
        "catches" => "passes (eval)",
        "passes" => "throws",
        "sorts" => "order __ANON__",
        "leaf" | "throws" | "jumps" => "",
        _ => "leaf",
    };
    for perl in interpreters() {
        let workload = Process::gated(cmd!(perl, script("calls.pl"), "1"));
        let recording = recorder().rate(3999).options(&["--lines"]).follow(workload);
        let work = (recording.stacks.assert_complete(0.995))
            .assert_often("the work", |stack| passes(stack, "main::work"));
        let wrong = work.filter(|stack| {
            let frames = perl_frames(stack);
            let names = Vec::from_iter(frames.iter().map(|it| it.0.trim_start_matches("main::")));
            let files = names
                .iter()
                .map(|&name| if name == "__ANON__" { "sorts" } else { name });
            let is_called = |pair: &[&str]| may_call(pair[0]).split(' ').any(|it| it == pair[1]);
            let is_right =
                files.eq(frames.iter().map(|it| it.1)) && names.windows(2).all(is_called);
            stack.stop.is_none() && !is_right
        });
        assert!(
            wrong.total() == 0,
            "{perl:?}, of {}:\n{wrong}",
            work.total()
        );
    }
}

/// Here `caller` gives each outer file the name of the innermost one, and the line 0.
#[test]
fn a_file_that_is_being_compiled_is_at_its_use() {
    needs_root!();
    let file = script("compiles.pl");
    let expected = [
        ("main::BEGIN", file.to_str().unwrap(), 6),
        ("Outer.pm", "Outer.pm", 2),
        ("main::BEGIN", "Outer.pm", 2),
        ("Inner.pm", "Inner.pm", 3),
    ];
    for perl in interpreters() {
        let recording = recorder().options(&["--lines"]).command(cmd!(perl, file));
        let is_busy = |stack: &Stack| perl_frames(stack).last() == expected.last();
        (recording.stacks.assert_often("the inner module", is_busy))
            .assert_never("another way there", |stack| perl_frames(stack) != expected);
    }
}

#[test]
fn c_and_perl_take_turns_in_a_program_that_embeds_the_library() {
    needs_root!();
    let headers = run(cmd!(
        DEBIAN,
        "-MConfig",
        "-eprint qq(-I$Config{archlibexp}/CORE)"
    ));
    let embedder = Build::of("perl/embedder.c").named("embedder");
    let flags = [&headers, "-Wl,--no-as-needed", "-l:libperl.so.5.36"];
    let code = "sub inner { call_back(sub {}) } sub outer { eval { inner() } } sub handler { call_back(\\&outer) }";
    let workload = Process::gated(cmd!(embedder.flags(&flags).finish(), "-e", code));
    let stacks = recorder().follow(workload).stacks;
    let path =
        "main;handle_request;main::handler;call_back;main::outer;main::inner;*;call_back;spin";
    (stacks.assert_complete(0.99).with("main::inner")).assert_path(path);
    stacks.assert_never("a main program", |stack| stack.has("(main)"));
}
