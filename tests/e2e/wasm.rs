//! WebAssembly under Wasmtime, with no flags unless a test says so.

use std::path::{Path, PathBuf};
use std::process::Command;

use pilotlight_tests::machine::{cache, scratch};
use pilotlight_tests::workload::{Build, source};
use pilotlight_tests::{Process, Stack, Stacks, cmd, needs_root, record, recorder};

use crate::jit::doctor;
use crate::jit_writers::{Leftovers, assert_calls};

const LONG_NAME: &str = "demo::a_name_so_long_that_it_does_not_fit_in_the_ninety_six_bytes_that_a_symbol_of_wasmtime_can_hold";

pub fn rust_guest(mangling: &str) -> PathBuf {
    let mangling = format!("-Csymbol-mangling-version={mangling}");
    let build = Build::of("jit/guest.rs").named("guest.wasm");
    build.flags(&["-Zunstable-options", &mangling]).finish()
}

fn host(mode: &str, guest: &Path) -> Command {
    let python = cache().unwrap().join("venv/bin/python");
    cmd!(python, source("jit/host.py"), mode, guest)
}

fn is_generated(stack: &Stack) -> bool {
    let mut frames = stack.user.iter();
    frames.any(|frame| frame.starts_with("[anonymous]") || frame.contains("array_to_wasm"))
}

/// Asserts that 99% of the samples in a guest reach the root, and have names throughout the guest.
#[track_caller]
fn assert_guest_is_whole(stacks: &Stacks) {
    let guest = stacks.assert_often("a guest", is_generated);
    guest.assert_complete(0.99);
    let unnamed = guest.filter(|stack| {
        stack
            .user
            .iter()
            .any(|name| name.starts_with("[anonymous]"))
    });
    assert!(unnamed.total() * 100 <= guest.total(), "{unnamed}");
}

#[track_caller]
fn assert_rust_guest(stacks: &Stacks) {
    assert_guest_is_whole(stacks);
    assert_calls(stacks, "demo::outer", "demo::inner");
    stacks.assert_path("demo::outer;demo::inner");
    stacks.assert_path(&format!("demo::outer;{LONG_NAME}"));
}

#[test]
fn a_rust_guest_that_is_already_loaded() {
    needs_root!();
    let workload = Process::gated(host("plain", &rust_guest("legacy")));
    assert!(doctor(&workload).contains("names: from Wasmtime's modules in memory"));
    assert_rust_guest(&recorder().follow(workload).stacks);
}

#[test]
fn a_rust_guest_from_the_start_of_its_host() {
    needs_root!();
    let stacks = record(host("plain", &rust_guest("v0"))).stacks;
    // Until Wasmtime's library has been read, stacks lack the host's Python frames and say so.
    let guest = stacks.assert_often("a guest", is_generated);
    let whole = guest
        .filter(|stack| stack.has("__libc_start_main") && !stack.leaf().starts_with("[anonymous]"));
    assert!(whole.total() * 100 >= guest.total() * 99, "{guest}");
    whole.assert_often("the guest's functions", |stack| {
        stack.has("demo::outer") && stack.leaf() == "demo::inner"
    });
}

#[test]
fn a_precompiled_guest() {
    needs_root!();
    let folder = scratch();
    let mut command = host("precompiled", &rust_guest("v0"));
    command.current_dir(folder.path());
    assert_rust_guest(&recorder().follow(Process::gated(command)).stacks);
}

#[test]
fn a_guest_with_cpp_names_that_calls_its_host() {
    needs_root!();
    let workload = Process::gated(host("plain", &source("jit/shop.wat")));
    let stacks = recorder().follow(workload).stacks;
    assert_guest_is_whole(&stacks);
    stacks.assert_path("shop::checkout;shop::Cart::total");
    let pay = "shop::pay(unsigned long, char const*)";
    stacks.assert_path(&format!("shop::checkout;{pay}"));
    stacks.assert_often("the host above the guest", |stack| {
        stack.stop.is_none() && stack.has(pay) && stack.leaf().contains("crc32")
    });
}

#[test]
fn modules_that_are_loaded_late_and_dropped_keep_their_own_names() {
    needs_root!();
    let workload = Process::gated(host("swap", Path::new("")));
    let stacks = recorder().follow(workload).stacks;
    // `one` is a leaf, and `two` calls itself once.
    for (name, depth) in [("one", 1), ("two", 2)] {
        let named = stacks.assert_often(name, |stack| stack.depth_of(name) == depth);
        let rest = stacks.with(name).total() - named.total();
        assert!(rest * 200 <= named.total(), "{}", stacks.with(name));
    }
    stacks.assert_never("the other module's name", |stack| stack.depth_of("one") > 1);
}

#[test]
fn wasmtime_with_its_own_perf_map_and_jitdump() {
    needs_root!();
    for (mode, source) in [("perfmap", "its perf map ("), ("jitdump", "its jitdump (")] {
        let folder = scratch();
        let mut command = host(mode, &rust_guest("legacy"));
        command.current_dir(folder.path());
        let workload = Process::gated(command);
        let _leftovers = Leftovers(workload.pid());
        let report = doctor(&workload);
        assert!(
            report.contains(source) && !report.contains("(0 entries)"),
            "{report}"
        );
        assert_rust_guest(&recorder().follow(workload).stacks);
    }
}
