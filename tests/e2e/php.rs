//! PHP frames, compared with `debug_backtrace()`, on every version that can be installed.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;

use pilotlight_tests::machine::full_matrix;
use pilotlight_tests::php::{THREAD_SAFE, UNPACKED};
pub use pilotlight_tests::php::{interpreter, opcache};
use pilotlight_tests::workload::source;
use pilotlight_tests::{Process, Stack, Stacks, cmd, needs_root, recorder};

/// The workloads' frames that have no file.
const INTERNAL: &[&str] = &[
    "array_map",
    "implode",
    "iterator_to_array",
    "Fiber::start",
    "Fiber::resume",
];

pub fn script(name: &str) -> PathBuf {
    source("php").join(name)
}

/// The PHP frames of a stack with lines.
fn php_frames(stack: &Stack) -> Vec<&str> {
    let frames = stack.user.iter().map(String::as_str);
    frames
        .filter(|frame| frame.contains(".php") || INTERNAL.contains(frame) || is_burn(frame))
        .collect()
}

fn is_burn(frame: &str) -> bool {
    name(frame) == "burn"
}

fn name(frame: &str) -> &str {
    frame.rsplit_once(" (").map_or(frame, |(name, _)| name)
}

/// Records a gated workload with lines, and checks each of its samples in `burn` against the
/// stacks that it printed. Returns the samples and the workload's output.
#[track_caller]
pub fn assert_matches_backtraces(
    workload: Command,
    rate: u32,
    options: &[&str],
) -> (Stacks, String) {
    let mut workload = Process::gated(workload);
    let recorder = recorder().rate(rate).options(&["--lines"]).options(options);
    let live = recorder.attach(&["--pid", &workload.pid()]);
    workload.release();
    let output = workload.finish().succeeded().stdout;
    let stacks = live.finish().stacks;
    assert_agrees(&stacks, &output, "__libc_start");
    (stacks, output)
}

/// `root` starts the name of a native frame that every stack has.
#[track_caller]
pub fn assert_agrees(stacks: &Stacks, output: &str, root: &str) {
    stacks.assert_complete(0.99);
    let printed = output
        .lines()
        .filter_map(|line| line.strip_prefix("stack "));
    let expected: BTreeSet<_> = printed
        .map(|stack| stack.rsplit_once(';').unwrap().0)
        .collect();
    let callers = |stack: &Stack| {
        let frames = php_frames(stack);
        let burn = frames.iter().position(|frame| is_burn(frame))?;
        stack.stop.is_none().then(|| frames[..burn].join(";"))
    };
    stacks.assert_never("a stack that PHP did not report", |stack| {
        callers(stack).is_some_and(|callers| !expected.contains(callers.as_str()))
    });
    assert!(!expected.is_empty(), "{output}");
    for path in expected {
        stacks.assert_often(path, |stack| {
            callers(stack).is_some_and(|callers| callers == path)
                && stack.user.iter().any(|frame| frame.starts_with(root))
        });
    }
}

/// The number of the line that ends with this comment.
pub fn line_marked(file: &str, comment: &str) -> usize {
    let (text, end) = (
        std::fs::read_to_string(script(file)),
        format!("// {comment}"),
    );
    1 + text
        .unwrap()
        .lines()
        .position(|line| line.ends_with(&end))
        .unwrap()
}

/// Of the two loops in the file's `split`.
#[track_caller]
fn assert_three_to_one(stacks: &Stacks, file: &str) {
    let [three, one] = ["three", "one"].map(|comment| {
        let frame = format!(
            "split ({}:{})",
            script(file).display(),
            line_marked(file, comment)
        );
        stacks
            .assert_often(&frame, |stack| stack.has(&frame))
            .total() as f64
    });
    assert!(
        (0.65..0.85).contains(&(three / (three + one))),
        "{three} to {one}"
    );
}

pub fn shop(program: &Path, options: &[String]) -> Command {
    let mut command = cmd!(program, "-n");
    command.args(options).arg(script("shop.php")).arg("70");
    command
}

fn every_kind_of_call(version: &str) {
    let modes: &[_] = match version {
        "7.4" => &["off"],
        "8.2" => &["off", "tracing", "function"],
        _ => &["tracing", "function"],
    };
    let cached = modes
        .iter()
        .map(|&jit| (opcache(version, jit), jit != "off"));
    for (options, has_jit) in cached.chain([(Vec::new(), false)]) {
        let (stacks, output) =
            assert_matches_backtraces(shop(&interpreter(version), &options), 999, &[]);
        assert_eq!(output.contains("jit 1\n"), has_jit, "{options:?}");
        stacks.assert_never("a dispatch frame", |stack| {
            let outer = stack.user.iter().rev().skip_while(|frame| !is_burn(frame));
            outer
                .map(|frame| name(frame))
                .any(|name| ["execute_ex", "zend_call_function"].contains(&name))
        });
    }
}

fn shapes(version: &str) {
    let workload = cmd!(interpreter(version), "-n", script("shapes.php"), "350");
    let (stacks, output) = assert_matches_backtraces(workload, 499, &["--runtime-frames"]);
    let stacks = stacks.filter(|stack| stack.stop.is_none());
    assert_eq!(output.matches(";descend (").count(), 900);

    // Each callback lies under its own C frames.
    let round = ["execute_ex", "bounce", "array_map", "zend_call_function"];
    let bounces = |stack: &Stack| {
        let names: Vec<_> = (stack.user.iter().map(|frame| name(frame)))
            .filter(|name| round.contains(name) || *name == "burn")
            .collect();
        (names.contains(&"bounce") && names.contains(&"burn")).then(|| names.join(";"))
    };
    let whole = format!("{};", round.join(";")).repeat(100) + "execute_ex;bounce;burn";
    stacks.assert_never("C frames out of place", |stack| {
        bounces(stack).is_some_and(|names| names != whole)
    });

    assert_three_to_one(&stacks, "shapes.php");

    // Calls that are just starting or ending must not shift the others.
    let known = [
        "{main}",
        "churn",
        "array_map",
        "batch",
        "tiny",
        "numbers",
        "execute_ex",
    ];
    let churn = stacks.assert_often("batch", |stack| {
        stack.user.iter().any(|frame| name(frame) == "batch")
    });
    churn.assert_never("a frame under the wrong loop", |stack| {
        let names = stack.user.iter().map(|frame| name(frame));
        let names: Vec<_> = names.filter(|name| known.contains(name)).collect();
        let names = names.join(";");
        let rest = names.strip_prefix("execute_ex;{main};churn;array_map;execute_ex;batch");
        let inner = [
            "",
            ";array_map",
            ";array_map;execute_ex",
            ";array_map;execute_ex;tiny",
            ";execute_ex",
            ";execute_ex;numbers",
            ";numbers",
        ];
        !rest.is_some_and(|rest| inner.contains(&rest))
    });
}

fn is_installed(version: &str) -> bool {
    full_matrix() || !UNPACKED.contains(&version)
}

macro_rules! versions {
    ($($module:ident $version:literal)*) => {$(
        mod $module {
            use super::needs_root;

            #[test]
            fn every_kind_of_call() {
                needs_root!();
                if super::is_installed($version) {
                    super::every_kind_of_call($version);
                }
            }

            #[test]
            fn depth_callbacks_and_lines() {
                needs_root!();
                if super::is_installed($version) {
                    super::shapes($version);
                }
            }

            #[test]
            fn short_requests_in_a_server() {
                needs_root!();
                match $version {
                    version if !super::is_installed(version) => {}
                    super::THREAD_SAFE => crate::php_threads::short_requests(),
                    version => crate::php_servers::short_requests(version),
                }
            }
        }
    )*};
}

versions!(v7_4 "7.4" v8_0 "8.0" v8_1 "8.1" v8_2 "8.2" v8_5 "8.5");
versions!(v8_3 "8.3" v8_4 "8.4" v8_4_zts "8.4-zts");
