//! The line of a PHP frame that is running JIT code.

use pilotlight_tests::machine::full_matrix;
use pilotlight_tests::{Process, Stack, Stacks, cmd, needs_root, recorder};

use crate::php::{assert_three_to_one, interpreter, line_marked, opcache, script};

/// The innermost PHP frame is at this index.
fn innermost(stack: &Stack) -> Option<usize> {
    stack.user.iter().rposition(|frame| frame.contains(".php"))
}

fn line(stack: &Stack) -> Option<usize> {
    let frame = &stack.user[innermost(stack)?];
    let (_, number) = frame.strip_suffix(')')?.rsplit_once(':')?;
    number.parse().ok().filter(|&number| number != 0)
}

/// One recording for each version and each mode of its JIT, and whether most samples can have a line.
fn recordings(
    file: &'static str,
    milliseconds: &'static str,
) -> impl Iterator<Item = (Stacks, bool)> {
    let all = ["8.0", "8.5", "8.1", "8.2", "8.3", "8.4", "8.4-zts"];
    let versions = all.into_iter().take(if full_matrix() { 7 } else { 2 });
    let builds = versions.flat_map(|version| [(version, "tracing"), (version, "function")]);
    builds.map(move |(version, jit)| {
        println!("PHP {version}, {jit}");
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
        (stacks, jit == "tracing" || version < "8.4")
    })
}

#[test]
fn hot_lines_get_their_shares_and_calls_their_own_lines() {
    needs_root!();
    for (stacks, _) in recordings("lines.php", "700").filter(|(_, has_lines)| *has_lines) {
        assert_three_to_one(&stacks, "lines.php");
        let known = stacks.filter(|stack| line(stack).is_some());
        println!("{} of {} have a line", known.total(), stacks.total());
        assert!(known.total() * 10 > stacks.total() * 7, "{stacks}");
        for callee in ["pow", "zendi_smart_str"] {
            let own = Some(line_marked("lines.php", callee));
            let calls = known.assert_often(callee, |stack| {
                let below = &stack.user[innermost(stack).unwrap() + 1..];
                below.iter().any(|frame| frame.contains(callee))
            });
            calls.assert_never("another line", |stack| line(stack) != own);
        }
    }
}

#[test]
fn a_loop_is_not_taken_for_another() {
    needs_root!();
    for (stacks, has_lines) in recordings("branches.php", "100") {
        let in_work = stacks
            .filter(|stack| innermost(stack).is_some_and(|at| stack.user[at].starts_with("work ")));
        let known = in_work.filter(|stack| line(stack).is_some());
        let wrong = known.filter(|stack| {
            let caller = &stack.user[innermost(stack).unwrap() - 1];
            let name = caller.split_once(' ').unwrap().0;
            line(stack) != Some(line_marked("branches.php", name))
        });
        let [total, known, wrongs] = [&in_work, &known, &wrong].map(Stacks::total);
        println!("{known} of {total} have a line, and {wrongs} another than the loop's");
        // A few samples are on the way to the loop, or from it.
        assert!(wrongs * 100 <= known, "{wrong}");
        assert!(
            (known * 10 > total * 6 || !has_lines) && total > 300,
            "{in_work}"
        );
    }
}
