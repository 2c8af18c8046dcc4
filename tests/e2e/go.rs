//! Go stacks stay true where the runtime changes stacks.

use pilotlight_tests::workload::Build;
use pilotlight_tests::{Process, Stacks, cmd, needs_root, recorder};

/// Attaches first: a sample taken before the table is loaded holds a copy of only one stack.
fn switches(place: &str) -> Stacks {
    let program = Build::of("switches.go").flags(&["-ldflags=-s -w"]).finish();
    let stacks = recorder()
        .follow(Process::gated(cmd!(program, place)))
        .stacks;
    stacks.assert_complete(0.99);
    stacks
}

/// Asserts that `frame` is often seen under `caller`, in a stack that goes back to the goroutine's
/// start, and is never a root itself.
#[track_caller]
fn assert_crosses(stacks: &Stacks, caller: &str, frame: &str) {
    stacks.assert_path(&format!("runtime.goexit;runtime.main;main.main;{caller}"));
    stacks.with(caller).assert_often(frame, |s| s.has(frame));
    stacks.assert_never("a false root", |stack| {
        stack.stop.is_none() && stack.user.first().is_some_and(|root| root == frame)
    });
}

#[test]
fn prologues_and_functions_without_a_frame() {
    needs_root!();
    switches("calls").assert_path("runtime.main;main.main;main.calls;main.thin;main.leaf");
}

#[test]
fn the_vdso_leads_back_to_the_goroutine() {
    needs_root!();
    let stacks = switches("clock");
    assert_crosses(&stacks, "main.clock", "time.now");
    (stacks.with("time.now")).assert_often("the vDSO", |stack| stack.leaf() != "time.now");
}

#[test]
fn the_system_stack_leads_back_to_the_goroutine() {
    needs_root!();
    let stacks = switches("statistics");
    assert_crosses(&stacks, "main.statistics", "runtime.systemstack");
}

#[test]
fn a_signal_handler_leads_back_to_the_goroutine() {
    needs_root!();
    assert_crosses(&switches("signals"), "main.signals", "runtime.sigtramp");
}

#[test]
fn a_callback_leads_back_through_c() {
    needs_root!();
    let stacks = switches("callback");
    assert_crosses(&stacks, "main.callback", "main.calledBack");
    (stacks.with("main.calledBack")).assert_never("a missing caller", |stack| {
        stack.stop.is_none() && !(stack.has("crosscall2") && stack.has("main.callback"))
    });
}

#[test]
fn the_scheduler_starts_at_mcall() {
    needs_root!();
    (switches("yield").with("runtime.gosched_m"))
        .assert_path("runtime.mcall;runtime.gosched_m")
        .assert_never("a frame below mcall", |stack| {
            stack.stop.is_none() && stack.user[0] != "runtime.mcall"
        });
}
