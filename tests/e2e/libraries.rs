//! Code that comes and goes while a process runs.

use std::fs;
use std::path::{Path, PathBuf};

use pilotlight_tests::machine::scratch;
use pilotlight_tests::workload::{Build, program};
use pilotlight_tests::{Process, Stack, Stacks, cmd, needs_root, record, recorder};
use rustix::process::Signal;

/// Writes a copy of a build of `plugin.c` whose function is `plugin_NUMBER`.
fn plugin(template: &Path, folder: &Path, number: usize) -> PathBuf {
    let mut content = fs::read(template).unwrap();
    let name = format!("plugin_{number:04}");
    let at = content
        .windows(name.len())
        .position(|text| text == b"plugin_0000")
        .unwrap();
    content[at..][..name.len()].copy_from_slice(name.as_bytes());
    let path = folder.join(name).with_extension("so");
    fs::write(&path, content).unwrap();
    path
}

/// Two libraries of one size, whose frames differ: the rules of one would derail the other.
fn rival_plugins(folder: &Path) -> [PathBuf; 2] {
    let padded = Build::of("plugin.c").flags(&["-DPADDING=64"]).finish();
    [
        plugin(&program("plugin.c"), folder, 0),
        plugin(&padded, folder, 1),
    ]
}

fn plugin_number(stack: &Stack) -> Option<usize> {
    stack
        .user
        .iter()
        .find_map(|name| name.strip_prefix("plugin_")?.parse().ok())
}

/// Asserts that each library is seen only at the depth at which `loader.c` calls it.
#[track_caller]
fn assert_each_at_its_depth(stacks: &Stacks) {
    stacks.assert_never("another library's name", |stack| {
        stack.stop.is_none()
            && plugin_number(stack).is_some_and(|n| stack.depth_of("step") != n % 16 + 1)
    });
}

#[test]
fn a_thousand_libraries_keep_their_names() {
    needs_root!();
    let (folder, template) = (scratch(), program("plugin.c"));
    let mut loader = cmd!(program("loader.c"), "many");
    loader.args((0..1000).map(|number| plugin(&template, folder.path(), number)));
    let stacks = record(loader).stacks;
    assert_each_at_its_depth(stacks.assert_complete(0.99));
    let named = stacks.filter(|stack| plugin_number(stack).is_some());
    assert!(
        named.total() * 100 >= stacks.with("step").total() * 99,
        "{stacks}"
    );
    // With three samples to expect, a library is missed by chance one time in twenty at most.
    let seen: std::collections::BTreeSet<_> = named.iter().map(plugin_number).collect();
    assert!(seen.len() > 880, "only {} libraries", seen.len());
}

#[test]
fn a_library_loaded_over_a_closed_one_has_its_own_names() {
    needs_root!();
    let folder = scratch();
    let [first, second] = rival_plugins(folder.path());
    let stacks = record(cmd!(program("loader.c"), "swap", first, second)).stacks;
    stacks
        .assert_complete(0.99)
        .assert_path("main;swap;step;run;plugin_0000")
        .assert_path("main;swap;step;step;run;plugin_0001");
}

#[test]
fn mappings_are_recovered_after_their_events_are_lost() {
    needs_root!();
    let folder = scratch();
    let [first, second] = rival_plugins(folder.path());
    let mut loader = Process::gated(cmd!(program("loader.c"), "flood", first, second));
    let live = recorder()
        .options(&["--buffer-size", "64KiB"])
        .attach(&["--pid", &loader.pid()]);
    loader.release();
    loader.wait_for_line("gate 2");
    live.process.signal(Signal::STOP);
    loader.release();
    loader.wait_for_line("gate 3");
    live.process.signal(Signal::CONT);
    loader.release();
    loader.finish().succeeded();
    let stacks = live.finish().stacks;
    assert_each_at_its_depth(stacks.assert_path("main;flood;step;step;run;plugin_0001"));
}
