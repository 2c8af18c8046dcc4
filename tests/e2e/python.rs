//! Python's frames, in every supported version, against what `traceback` says.

use std::path::PathBuf;
use std::process::Command;

use pilotlight_tests::machine::{IS_ARM64, MUSL_PYTHON, built, cache, conda, full_matrix, tool};
use pilotlight_tests::workload::{Build, source};
use pilotlight_tests::{Process, Stack, Stacks, cmd, needs_root, recorder, run};

/// How to start one build of CPython.
#[derive(Clone, Copy)]
pub enum Python {
    /// Stripped, static and not position-independent.
    Debian,
    /// Debian's stripped library, in a program of our own.
    DebianLibrary,
    /// The static program of a version from conda-forge.
    Program(&'static str),
    /// That version's library, in a program of our own.
    Library(&'static str),
    /// Stripped, from Debian's source of 3.13.
    Musl,
}

impl Python {
    pub fn interpreter(self) -> Command {
        let program = |version| conda(&format!("python-{version}"), "python3");
        let embedder = || Build::of("python/embedder.c").named("embedder").finish();
        let mut command = match self {
            Self::Debian => cmd!("/usr/bin/python3"),
            Self::DebianLibrary => cmd!(embedder(), "libpython3.11.so.1.0", "/usr/bin/python3"),
            Self::Musl => cmd!(built(MUSL_PYTHON).join("bin/python3")),
            Self::Program(version) => cmd!(program(version)),
            Self::Library(version) => {
                let library = format!("../lib/libpython{version}.so.1.0");
                cmd!(
                    embedder(),
                    program(version).with_file_name(library),
                    program(version)
                )
            }
        };
        command.arg("-B");
        command
    }

    fn command(self, script: &str) -> Command {
        let mut command = self.interpreter();
        command.arg(source("python").join(script)).arg(extension());
        command
    }

    /// The minor version.
    fn minor(self) -> u32 {
        match self {
            Self::Debian | Self::DebianLibrary => 11,
            Self::Musl => 13,
            Self::Program(version) | Self::Library(version) => {
                version[2..].trim_end_matches('t').parse().unwrap()
            }
        }
    }
}

/// The folder of the installed packages. Every version can use those that are pure Python.
pub fn packages() -> String {
    let venv = cache().unwrap().join("venv/bin/python3");
    let script = "import site; print(site.getsitepackages()[0])";
    run(cmd!(venv, "-c", script)).trim().into()
}

fn extension() -> PathBuf {
    Build::of("python/extension.c")
        .named("extension.so")
        .finish()
}

/// Records a running script with lines, and returns what it printed too.
pub fn follow(command: Command, rate: u32) -> (Stacks, String) {
    let mut script = Process::gated(command);
    let live = (recorder().rate(rate).options(&["--lines"])).attach(&["--pid", &script.pid()]);
    script.release();
    let printed = script.finish().succeeded().stdout;
    (live.finish().stacks, printed)
}

/// A Python frame's function, file and line.
type Frame<'a> = (&'a str, &'a str, u32);

fn parse(frame: &str) -> Option<Frame<'_>> {
    let (function, place) = frame.strip_suffix(')')?.split_once(" (")?;
    let (file, line) = place.rsplit_once(':')?;
    (file.ends_with(".py") || file.starts_with('<')).then_some((function, file, line.parse().ok()?))
}

pub fn python_frames(stack: &Stack) -> Vec<Frame<'_>> {
    stack.user.iter().filter_map(|frame| parse(frame)).collect()
}

fn name(frame: &str) -> &str {
    frame.split(" (").next().unwrap()
}

pub fn passes(stack: &Stack, function: &str) -> bool {
    stack.user.iter().any(|frame| name(frame) == function)
}

/// The stack's functions, as far as they are among `wanted`.
pub fn order<'a>(stack: &'a Stack, wanted: &[&str]) -> Vec<&'a str> {
    let names = stack.user.iter().map(|frame| name(frame));
    names.filter(|name| wanted.contains(name)).collect()
}

/// The stacks that `support.expect` printed, by label.
fn tracebacks(printed: &str) -> Vec<(&str, Vec<Frame<'_>>)> {
    let lines = printed
        .lines()
        .filter_map(|line| line.strip_prefix("expect ")?.split_once(' '));
    lines
        .map(|(label, frames)| {
            (
                label,
                frames
                    .split(';')
                    .map(|frame| parse(frame).unwrap())
                    .collect(),
            )
        })
        .collect()
}

/// Whether a stack is a traceback's. `burn` goes on to other lines after it has printed that.
fn agrees(stack: &Stack, traceback: &[Frame]) -> bool {
    let frames = python_frames(stack);
    let callers = traceback.len() - usize::from(traceback.last().unwrap().0 == "burn");
    frames.len() >= traceback.len()
        && frames[..callers] == traceback[..callers]
        && frames[traceback.len() - 1].0 == traceback[traceback.len() - 1].0
}

fn stacks_are_those_of_traceback(python: Python) {
    // At a higher rate, walks of 900 calls would take more than their share of the CPU.
    let mut shapes = python.command("shapes.py");
    shapes.env("SLOWDOWN", "4");
    let (stacks, printed) = follow(shapes, 249);
    let mut expected = tracebacks(&printed);
    assert_eq!(expected.len(), 14, "{printed}");
    let mut work = stacks.filter(|stack| passes(stack, "burn") || passes(stack, "spin"));
    if python.minor() < 10 {
        // The interpreter itself loses the callers of a coroutine that is being cancelled.
        let (_, cancelled) = expected
            .extract_if(.., |known| known.0 == "cancelled")
            .next()
            .unwrap();
        let is_cancelled =
            |stack: &Stack| python_frames(stack).contains(&cancelled[cancelled.len() - 2]);
        let seen = work.assert_often("a cancelled coroutine", is_cancelled);
        seen.assert_never("a root that is not the root", |stack| stack.stop.is_none());
        work = work.filter(|stack| !is_cancelled(stack));
    }
    work.assert_complete(0.99);
    let work = work.filter(|stack| stack.stop.is_none());
    for (label, traceback) in &expected {
        work.assert_often(label, |stack| agrees(stack, traceback));
    }
    work.assert_never("a stack that no traceback has", |stack| {
        !expected
            .iter()
            .any(|(_, traceback)| agrees(stack, traceback))
    });
    // Nearly all of the time goes to `burn` and `spin`, so stacks that lost them would show here.
    let unnamed = stacks.with_user_stack().filter(|stack| {
        python_frames(stack).is_empty() && passes(stack, "_PyEval_EvalFrameDefault")
    });
    assert!(unnamed.total() * 100 <= work.total(), "{unnamed}");

    let depth = |stack: &Stack| order(stack, &["recurse"]).len();
    work.assert_often("recursion 900 deep", |stack| depth(stack) == 900);
    let by_turns = [
        ["alternate", "call_object"].repeat(100),
        vec!["alternate", "burn"],
    ]
    .concat();
    // On arm64, `ffi_call` ends in a jump.
    let mut through_ffi = vec!["without_gil", "ffi_call", "spin"];
    through_ffi.retain(|name| !IS_ARM64 || *name != "ffi_call");
    for (function, path) in [
        ("alternate", &by_turns[..]),
        ("spin", &through_ffi),
        (
            "foreign_thread",
            &["foreign_thread", "call_back", "in_foreign_thread", "burn"],
        ),
    ] {
        work.assert_never("C frames out of order", |stack| {
            passes(stack, function) && order(stack, path) != path
        });
    }
    work.assert_never("a dispatch frame", |stack| {
        let callers = stack.user.iter().take_while(|frame| name(frame) != "burn");
        callers
            .map(|frame| name(frame))
            .any(|name| name.starts_with("_PyEval_EvalFrame"))
    });
}

fn lines_share_time_as_they_should(python: Python) {
    let (stacks, _) = follow(python.command("split.py"), 1999);
    let [three, one] = [9, 10].map(|line| {
        let is_there = |stack: &Stack| {
            python_frames(stack)
                .last()
                .is_some_and(|leaf| (leaf.0, leaf.2) == ("split", line))
        };
        stacks.assert_often("a hot line", is_there).total() as f64
    });
    assert!(
        (three / (three + one) - 0.75).abs() < 0.08,
        "{three} to {one}"
    );
}

fn calls_in_progress_keep_their_order(python: Python) {
    let (stacks, _) = follow(python.command("calls.py"), 3999);
    stacks.assert_complete(0.99);
    let whole = stacks.filter(|stack| stack.stop.is_none());
    for function in ["f_pc", "f_pg", "f_pp"] {
        whole.assert_often(function, |stack| passes(stack, function));
    }
    whole.assert_never("a frame under the wrong caller", |stack| {
        let names: Vec<_> = python_frames(stack).iter().map(|frame| frame.0).collect();
        let is_right = matches!(
            names[..],
            ["<module>", "f_"]
                | ["<module>", "f_", "f_p"]
                | ["<module>", "f_", "f_p", "f_pc" | "f_pg" | "f_pp"]
        );
        names.iter().any(|name| name.starts_with("f_")) && !is_right
    });
    // A call that took its caller's frame would put that frame after the C function between them.
    whole.assert_never("a caller under its callee", |stack| {
        let found = order(stack, &["f_", "f_p", "map_next", "builtin_sum"]);
        found.iter().any(|name| !name.starts_with("f_")) && !found.starts_with(&["f_", "f_p"])
    });
}

fn freed_code_lends_no_name(python: Python) {
    let (stacks, _) = follow(python.command("reuse.py"), 1999);
    let job = |stack: &Stack| {
        let frames = python_frames(stack);
        let (function, file, line) = frames
            .into_iter()
            .find(|frame| frame.0.starts_with("job_"))?;
        Some((function.to_owned(), file.to_owned(), line))
    };
    let jobs = stacks
        .assert_complete(0.99)
        .assert_often("a job", |stack| job(stack).is_some());
    let seen: std::collections::BTreeSet<_> = jobs.iter().filter_map(job).collect();
    assert!(seen.len() >= 50, "{seen:?}");
    for (function, file, line) in seen {
        assert_eq!(
            (function, file),
            (format!("job_{line}"), format!("{line}.py"))
        );
    }
}

fn corrupt_memory_gives_no_wrong_name(python: Python) {
    let (stacks, printed) = follow(python.command("corrupt.py"), 999);
    let damaged = stacks.filter(|stack| passes(stack, "spin_with"));
    damaged.assert_often("a frame without a name", |stack| {
        stack
            .user
            .iter()
            .any(|frame| frame.starts_with("[cpython]"))
    });
    damaged.assert_often("a function without a file", |stack| stack.has("victim"));
    damaged.assert_often("a stack that says that it is incomplete", |stack| {
        stack.stop.as_deref() == Some("[incomplete: interpreter frames not readable]")
    });
    damaged.assert_never("another function's name", |stack| {
        let known = ["<module>", "damage", "victim"];
        python_frames(stack)
            .iter()
            .any(|frame| !known.contains(&frame.0))
    });
    let (_, afterwards) = &tracebacks(&printed)[0];
    stacks.assert_often("a stack after the repair", |stack| {
        agrees(stack, afterwards)
    });
}

fn short_scripts_get_frames(python: Python) {
    let (stacks, _) = follow(python.command("brief.py"), 999);
    let work = stacks.assert_often("work", |stack| passes(stack, "work"));
    work.assert_complete(0.99)
        .assert_never("another caller", |stack| {
            stack.stop.is_none() && order(stack, &["<module>", "work"]) != ["<module>", "work"]
        });
    assert!(work.total() * 3 > stacks.total(), "{stacks}");
}

fn a_forking_web_server_is_named(python: Python) {
    let mut gunicorn = python.interpreter();
    gunicorn
        .env("PYTHONPATH", packages())
        .current_dir(source("python"));
    gunicorn.args([
        "-m",
        "gunicorn",
        "--config",
        "gunicorn_settings.py",
        "shop:app",
    ]);
    let mut server = Process::start(gunicorn);
    let url = server.wait_for_line("listening at ") + "/items/50";
    let live = recorder()
        .options(&["--lines"])
        .attach(&["--pid", &server.pid()]);
    let mut requests = 0;
    for _ in 0..60 {
        let report = run(cmd!(tool("wrk"), "-t1", "-c4", "-d1", "--timeout=60", url));
        assert!(!report.contains("Non-2xx"), "{report}{}", server.stderr());
        let (before, _) = report.split_once(" requests in").unwrap();
        requests += before
            .split_whitespace()
            .last()
            .unwrap()
            .parse::<u32>()
            .unwrap();
        if requests >= 400 {
            break;
        }
    }
    let stacks = live.interrupt().stacks.with_user_stack();
    server.stop();

    let has_gaps = |stack: &Stack| {
        stack
            .user
            .iter()
            .any(|frame| frame.starts_with("[cpython]"))
    };
    let named = stacks.filter(|stack| {
        let frames = python_frames(stack);
        stack.stop.is_none()
            && !has_gaps(stack)
            && frames
                .first()
                .is_some_and(|root| root.0 == "_run_module_as_main")
    });
    assert!(
        named.total() * 100 >= stacks.total() * 99,
        "{:?}\n{stacks}",
        stacks.stops()
    );
    named.assert_often("the template", |stack| passes(stack, "root"));
    let in_view = named.assert_often("the query", |stack| {
        python_frames(stack)
            .iter()
            .any(|frame| frame.0 == "load" && frame.1.ends_with("shop.py"))
    });
    in_view.assert_never("another way to the view", |stack| {
        let path = [
            "spawn_worker",
            "handle_request",
            "wsgi_app",
            "dispatch_request",
            "items",
        ];
        let methods = python_frames(stack)
            .into_iter()
            .filter_map(|frame| frame.0.rsplit('.').next());
        !methods.filter(|name| path.contains(name)).eq(path)
    });
}

#[test]
fn a_build_for_musl_in_the_full_matrix() {
    needs_root!();
    if full_matrix() {
        stacks_are_those_of_traceback(Python::Musl);
        lines_share_time_as_they_should(Python::Musl);
        calls_in_progress_keep_their_order(Python::Musl);
        freed_code_lends_no_name(Python::Musl);
    }
}

/// Its code has no unwind information and no frame pointer, so the native callers are missing.
#[test]
fn the_jit_keeps_every_python_frame_and_says_what_it_hides() {
    needs_root!();
    for version in ["3.13", "3.14"] {
        let mut shapes = Python::Program(version).command("shapes.py");
        shapes.env("PYTHON_JIT", "1").env("SLOWDOWN", "4");
        let (stacks, printed) = follow(shapes, 249);
        let expected = tracebacks(&printed);
        let is_compiled = |it: &Stack| it.user.iter().any(|it| it.starts_with("[anonymous]"));
        let compiled =
            stacks.assert_often("compiled code", |it| passes(it, "burn") && is_compiled(it));
        println!(
            "{version}: {} compiled of {}, {:?}",
            compiled.total(),
            stacks.total(),
            compiled.stops()
        );
        compiled.assert_never("a claim to be complete", |stack| stack.stop.is_none());
        compiled.assert_never("a stack that no traceback has", |stack| {
            !expected
                .iter()
                .any(|(_, traceback)| agrees(stack, traceback))
        });
    }
}

macro_rules! tests {
    ($build:ident, $python:expr) => {
        tests!(
            $build,
            $python,
            stacks_are_those_of_traceback,
            lines_share_time_as_they_should,
            calls_in_progress_keep_their_order,
            freed_code_lends_no_name,
            corrupt_memory_gives_no_wrong_name,
            short_scripts_get_frames,
            a_forking_web_server_is_named
        );
    };
    ($build:ident, $python:expr, $($test:ident),*) => {
        mod $build {
            use super::*;
            $(#[test]
            fn $test() {
                needs_root!();
                super::$test($python);
            })*
        }
    };
}

tests!(v3_9, Python::Program("3.9"));
tests!(v3_10, Python::Program("3.10"));
tests!(v3_11_debian, Python::Debian);
tests!(v3_12, Python::Program("3.12"));
tests!(v3_13, Python::Program("3.13"));
tests!(v3_14, Python::Program("3.14"));
tests!(v3_14_free_threaded, Python::Program("3.14t"));
tests!(
    v3_11,
    Python::Program("3.11"),
    stacks_are_those_of_traceback
);
tests!(
    v3_13_free_threaded,
    Python::Program("3.13t"),
    stacks_are_those_of_traceback
);
tests!(
    v3_9_library,
    Python::Library("3.9"),
    stacks_are_those_of_traceback
);
tests!(
    v3_11_debian_library,
    Python::DebianLibrary,
    stacks_are_those_of_traceback
);
tests!(
    v3_14_library,
    Python::Library("3.14"),
    stacks_are_those_of_traceback
);
