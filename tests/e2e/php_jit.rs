//! The line of a PHP frame that is running JIT code.

use pilotlight_tests::machine::full_matrix;
use pilotlight_tests::{Process, Stack, Stacks, cmd, needs_root, recorder};

use crate::node::{has, name, parts};
use crate::php::{interpreter, line_marked, opcache, script};

/// The line of a function's frame, if it has one.
fn line(stack: &Stack, function: &str) -> Option<usize> {
    let frame = stack.user.iter().find(|frame| name(frame) == function)?;
    parts(frame).map(|(.., line)| line as usize)
}

/// Each version and each mode of its JIT, and whether most samples can have a line.
fn builds() -> impl Iterator<Item = (&'static str, &'static str, bool)> {
    let all = ["8.0", "8.5", "8.1", "8.2", "8.3", "8.4", "8.4-zts"];
    let versions = all.into_iter().take(if full_matrix() { 7 } else { 2 });
    versions.flat_map(|it| [(it, "tracing", true), (it, "function", it < "8.4")])
}

fn record(version: &str, jit: &str, file: &str, milliseconds: &str) -> Stacks {
    let mut command = cmd!(interpreter(version), "-n");
    command.args(opcache(version, jit));
    command.arg(script(file)).arg(milliseconds);
    let mut workload = Process::gated(command);
    let recorder = recorder().rate(999).options(&["--lines"]);
    let live = recorder.attach(&["--pid", &workload.pid()]);
    workload.release();
    // Lines are read from the process's code.
    assert_eq!(workload.wait_for_line("jit "), "1");
    let stacks = live.interrupt().stacks;
    stacks.assert_complete(0.97);
    stacks
}

#[test]
fn hot_lines_get_no_more_than_their_shares_and_calls_their_own_lines() {
    needs_root!();
    for (version, jit, _) in builds().filter(|build| build.2) {
        let stacks = record(version, jit, "lines.php", "700");
        let split = stacks.filter(|stack| has(stack, "split"));
        let [three, one] = ["three", "one"].map(|comment| {
            let own = Some(line_marked("lines.php", comment));
            split.filter(|it| line(it, "split") == own).total() as f64 / split.total() as f64
        });
        println!("PHP {version}, {jit}: {three:.2} and {one:.2}");
        assert!((0.4..0.85).contains(&three) && (0.05..0.35).contains(&one));
        for (callee, caller) in [("pow", "Tax::on"), ("zendi_smart_str", "mixed")] {
            let own = line_marked("lines.php", callee);
            let is_in = |stack: &Stack| stack.user.iter().any(|it| it.starts_with(callee));
            (stacks.assert_often(callee, is_in)).assert_never("another line", |it| {
                line(it, caller).is_some_and(|it| it != own)
            });
        }
    }
}

#[test]
fn a_loop_is_not_taken_for_another() {
    needs_root!();
    for (version, jit, has_lines) in builds() {
        let stacks = record(version, jit, "branches.php", "100");
        let in_work = stacks.filter(|stack| has(stack, "work"));
        let known = in_work.filter(|stack| line(stack, "work").is_some());
        let wrong = known.filter(|stack| {
            let at = stack.user.iter().position(|it| name(it) == "work").unwrap();
            let caller = stack.user[at - 1].split(' ').next().unwrap();
            line(stack, "work") != Some(line_marked("branches.php", caller))
        });
        let [total, known, wrongs] = [&in_work, &known, &wrong].map(Stacks::total);
        println!(
            "PHP {version}, {jit}: {known} of {total} have a line, and {wrongs} another than the loop's"
        );
        // A few samples are on the way to the loop, or from it.
        assert!(wrongs * 50 <= total, "{wrong}");
        assert!(
            (known * 3 > total || !has_lines) && total > 300,
            "{in_work}"
        );
    }
}
