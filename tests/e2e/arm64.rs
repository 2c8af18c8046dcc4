//! What only arm64 has. The other tests that run there are listed in `xtask/src/vm/tests.rs`.

use std::fs;
use std::process::Command;

use pilotlight_tests::machine::{high_rate, tool};
use pilotlight_tests::php::opcache;
use pilotlight_tests::workload::{program, source};
use pilotlight_tests::{Process, cmd, dotnet, needs_root, record, recorder};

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

/// See `xtask/src/vm/dotnet.rs`.
fn dotnet_shop(arguments: &[&str], is_tiered: bool) -> Command {
    let mut command = dotnet::quiet(tool("shop"));
    command.args(arguments);
    // Otherwise a new method's record may be unreadable while it calls the JIT, which emulation makes long.
    command.env("DOTNET_EnableWriteXorExecute", "0");
    command.env("DOTNET_TieredCompilation", u8::from(is_tiered).to_string());
    command
}

#[test]
fn dotnet_has_every_kind_of_frame_in_every_tier() {
    needs_root!();
    for (title, is_tiered) in [(".NET", true), (".NET, optimised at once", false)] {
        crate::dotnet_truth::shapes(title, dotnet_shop(&[], is_tiered));
    }
}

#[test]
fn dotnet_skips_no_caller() {
    needs_root!();
    let workload = Process::gated(dotnet_shop(&["calls", "6000"], false));
    let stacks = recorder().rate(high_rate()).follow(workload).stacks;
    println!(
        "{:.2}% of {} are complete",
        100.0 * stacks.complete_share(),
        stacks.total()
    );
    crate::dotnet::assert_calls(stacks.assert_complete(0.995));
    stacks.assert_often("a stub", |stack| stack.leaf() == "[virtual dispatch]");
}

#[test]
fn dotnet_has_no_false_root_in_collections_and_exceptions() {
    needs_root!();
    crate::dotnet::assert_true_roots(dotnet_shop(&["disturbed", "4000"], true), 99);
}
