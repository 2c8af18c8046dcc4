//! Well-known programs reach their root nearly every time.

use pilotlight_tests::machine::scratch;
use pilotlight_tests::real::{self, Scenario};
use pilotlight_tests::{Stacks, needs_root, record};

#[track_caller]
fn meets_its_goal(scenario: Scenario) -> Stacks {
    let folder = scratch();
    let recording = record(scenario.command(folder.path(), 3));
    assert!(
        recording.stat("lost") * 100.0 <= recording.stat("taken"),
        "{:#}",
        recording.stats
    );
    let stacks = scenario.select(&recording.stacks);
    stacks.assert_complete(scenario.goal);
    stacks
}

#[test]
fn two_hundred_runs_of_gcc() {
    needs_root!();
    meets_its_goal(real::GCC).of("cc1").assert_path("main");
}

#[test]
fn five_hundred_short_runs() {
    needs_root!();
    let stacks = meets_its_goal(real::SHORT);
    let named = stacks.assert_path("main;outer;inner").with("inner").total();
    assert!(named * 10 > stacks.total() * 9, "{stacks}");
}

#[test]
fn nginx() {
    needs_root!();
    meets_its_goal(real::NGINX).assert_often("nginx's loop", |stack| {
        stack.has("ngx_process_events_and_timers")
    });
}

#[test]
fn postgres() {
    needs_root!();
    meets_its_goal(real::POSTGRES).assert_often("a backend", |stack| stack.has("PostgresMain"));
}

#[test]
fn openssl() {
    needs_root!();
    meets_its_goal(real::OPENSSL).assert_often("hashing", |stack| stack.has("EVP_Digest"));
}

#[test]
fn rustc() {
    needs_root!();
    meets_its_goal(real::RUSTC).assert_often("LLVM", |stack| stack.leaf().starts_with("llvm::"));
}

#[test]
fn a_go_server() {
    needs_root!();
    meets_its_goal(real::GO).assert_often("the handler", |stack| stack.has("main.squares"));
}
