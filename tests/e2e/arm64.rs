//! What only arm64 has. The other tests that run there are listed in `xtask/src/vm/tests.rs`.

use std::fs;

use pilotlight_tests::machine::{high_rate, tool};
use pilotlight_tests::php::opcache;
use pilotlight_tests::workload::{program, source};
use pilotlight_tests::{cmd, needs_root, record};

use crate::php::{assert_matches_backtraces, shop};
use crate::runtimes::assert_follows;

#[test]
fn signed_return_addresses_are_followed() {
    /// `paciasp`
    const SIGNS: [u8; 4] = 0xd503_233f_u32.to_le_bytes();
    needs_root!();
    let (features, deep) = (
        fs::read_to_string("/proc/cpuinfo").unwrap(),
        program("deep.c"),
    );
    assert!(features.contains(" paca "), "{features}");
    assert!(fs::read(&deep).unwrap().as_chunks().0.contains(&SIGNS));
    let stacks = record(cmd!(deep, "50", "400")).stacks;
    let path = format!("main;{}bottom", "descend;".repeat(50));
    stacks.assert_complete(0.99).assert_path(&path);
}

#[test]
fn step_of_ruby() {
    needs_root!();
    assert_follows(cmd!(
        tool("ruby"),
        "--disable-gems",
        source("stacks/stack.rb")
    ));
}

/// This mode compiles all before the recording, which emulation would otherwise fill with that.
#[test]
fn php_code_that_is_compiled_has_its_callers() {
    needs_root!();
    let command = shop(&tool("php"), &opcache("8.2", "function"));
    let (stacks, output) = assert_matches_backtraces(command, high_rate(), &[]);
    assert!(output.contains("jit 1\n"), "{output}");
    let share = 100.0 * stacks.complete_share();
    println!("{share:.2}% of {} are complete", stacks.total());
}
