//! Instructions beside their cost, held to `objdump`, from a local binary and from debuginfod.

use std::fs;
use std::path::Path;
use std::process::Command;

use pilotlight_tests::machine::{scratch, tool};
use pilotlight_tests::sandbox::Sandbox;
use pilotlight_tests::servers::Collector;
use pilotlight_tests::{Process, cmd, needs_root, run, wait_until};
use profiler_collector::api::SourceAnswer;

use crate::source::{command, compile, finish, recording, shares};

#[track_caller]
fn answer(mut query: Command) -> SourceAnswer {
    query.arg("--json");
    serde_json::from_str(&run(query)).unwrap()
}

/// Each instruction's address, and its text with single spaces.
fn objdump(program: &Path, function: &str) -> Vec<(u64, String)> {
    let only = format!("--disassemble={function}");
    let listing = run(cmd!(tool("objdump"), "--no-show-raw-insn", only, program));
    let rows = listing.lines().filter_map(|row| row.split_once(":\t"));
    let words = |text: &str| Vec::from_iter(text.split_whitespace()).join(" ");
    Vec::from_iter(
        rows.map(|(at, text)| (u64::from_str_radix(at.trim(), 16).unwrap(), words(text))),
    )
}

#[track_caller]
fn assert_is_as_objdump_has_it(answer: &SourceAnswer, expected: &[(u64, String)], base: u64) {
    let addresses = Vec::from_iter(answer.instructions.iter().map(|it| it.offset + base));
    assert_eq!(
        addresses,
        Vec::from_iter(expected.iter().map(|it| it.0)),
        "{answer:#?}"
    );
    for (ours, (_, theirs)) in answer.instructions.iter().zip(expected) {
        let [a, b] = [&ours.text, theirs].map(|it| it.split(' ').next().unwrap());
        // Padding has many spellings, and a mnemonic may have a suffix for its size.
        let is_padding = theirs.contains("nop") || theirs == "xchg %ax,%ax";
        assert!(
            is_padding || a.starts_with(b) || b.starts_with(a),
            "{ours:?} is {theirs}"
        );
        if theirs.contains('%') && !theirs.contains(['$', '(']) && !is_padding {
            // objdump leaves out the count of a shift by one.
            assert_eq!(
                ours.text.replace("$1,", "").split(' ').next_back(),
                theirs.split(' ').next_back()
            );
        }
        if b == "call" && !theirs.contains('*') {
            assert!(
                ours.text.ends_with(theirs.rsplit(' ').next().unwrap()),
                "{ours:?} is {theirs}"
            );
        }
    }
    let total: u64 = answer.instructions.iter().map(|it| it.total).sum();
    assert_eq!(total, answer.function.as_ref().unwrap().total);
}

#[test]
fn instructions_are_those_of_objdump_and_only_of_the_same_build() {
    needs_root!();
    for (flags, base) in [(["-fpie", "-pie"], 0), (["-fno-pie", "-no-pie"], 0x40_0000)] {
        let folder = scratch();
        let (folder, app) = (folder.path(), compile(folder.path(), &flags));
        let words = [
            "--source",
            "mix",
            "--instructions",
            "-o",
            "saved.pb.gz",
            "--",
            "./app",
        ];
        let listing = finish(recording(folder, &words)).stdout;
        assert!(shares(&listing, "the hot line")[0] > 90.0, "{listing}");
        assert!(
            listing.contains("INSTRUCTION") && !listing.contains("warning"),
            "{listing}"
        );
        let query = |name| {
            answer(command(
                folder,
                &["query", "saved.pb.gz", "--instructions", "--source", name],
            ))
        };
        let [mix, main] = ["mix", "main"].map(|name| objdump(&app, name));
        assert_is_as_objdump_has_it(&query("mix"), &mix, base);
        let caller = query("main");
        assert_is_as_objdump_has_it(&caller, &main, base);
        let hottest = caller
            .instructions
            .iter()
            .max_by_key(|it| it.total)
            .unwrap();
        assert!(
            hottest.text.ends_with("<mix>") && hottest.line == 12,
            "{caller:#?}"
        );

        run(cmd!("strip", app));
        assert_is_as_objdump_has_it(&query("mix"), &mix, base);
        compile(folder, &["-O1"]);
        let other = query("mix");
        assert!(other.instructions.is_empty(), "{other:#?}");
        assert!(other.notes.concat().contains("another build"), "{other:#?}");
    }
}

#[test]
fn debuginfod_gives_a_collector_the_text_and_the_binary() {
    needs_root!();
    // It listens on every address, so it gets a network that has only loopback.
    let (sandbox, build, state) = (Sandbox::with_network(), scratch(), scratch());
    let folder = build.path().join("a c++ project");
    fs::create_dir(&folder).unwrap();
    let app = compile(&folder, &[]);
    let saved = state.path().join("saved.pb.gz");
    finish(recording(
        &folder,
        &["-o", saved.to_str().unwrap(), "--", "./app"],
    ));
    let database = state.path().join("index");
    let mut server = cmd!(
        tool("debuginfod"),
        "-F",
        "-p",
        "8002",
        "-d",
        database,
        folder
    );
    server.env("DEBUGINFOD_URLS", "");
    let _server = Process::start(sandbox.command(server));
    let inside = |words: &[&str]| sandbox.command(command(state.path(), words));
    let collector = inside(&["collector", "--source-debuginfod", "http://127.0.0.1:8002"]);
    let collector = Collector::with(collector, &state.path().join("data"));
    run(inside(&[
        "import",
        "--url",
        &collector.ui,
        saved.to_str().unwrap(),
    ]));

    let ask = || {
        answer(inside(&[
            "query",
            "--url",
            &collector.ui,
            "--source",
            "mix",
            "--instructions",
        ]))
    };
    let is_whole =
        |it: &SourceAnswer| !it.instructions.is_empty() && !it.files[0].found_in.is_empty();
    let found = wait_until(|| Some(ask()).filter(is_whole));
    let found = found.unwrap_or_else(|| panic!("{:#?}", ask()));
    assert_is_as_objdump_has_it(&found, &objdump(&app, "mix"), 0);
    let file = &found.files[0];
    assert_eq!(
        (&*file.found_in, &*file.warning),
        ("debuginfod at 127.0.0.1", "")
    );
    let hottest = file.lines.iter().max_by_key(|it| it.total).unwrap();
    assert!(hottest.text.ends_with("// the hot line"), "{file:#?}");
}
