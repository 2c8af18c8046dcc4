//! What only arm64 has. The other tests that run there are listed in `xtask/src/vm/tests.rs`.

use std::fs;

use pilotlight_tests::machine::tool;
use pilotlight_tests::workload::{program, source};
use pilotlight_tests::{cmd, needs_root, record};

use crate::runtimes::assert_follows;
use crate::unread::assert_unread;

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

#[test]
fn runtimes_that_have_not_been_ported_say_so() {
    needs_root!();
    let lua = "while os.clock() < 2 do end";
    let erlang = "lists:foreach(fun(_) -> lists:seq(1, 100000) end, lists:seq(1, 300)), halt().";
    for (runtime, command) in [
        ("LuaJIT", cmd!(tool("luajit"), "-e", lua)),
        ("BEAM", cmd!(tool("erl"), "-noshell", "-eval", erlang)),
    ] {
        let recording = record(command);
        assert_unread(&recording, runtime);
        let said = recording.output.stderr;
        assert!(
            said.contains(&format!("no reader for {runtime} on this architecture")),
            "{said}"
        );
    }
}
