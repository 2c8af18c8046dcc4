//! .NET, with no flags. `dotnet_truth` compares its stacks with the runtime's own.

use std::fs;
use std::process::Command;

use pilotlight_tests::dotnet::{self, NEWEST, assembly, dotnet};
use pilotlight_tests::machine::scratch;
use pilotlight_tests::servers::{Collector, agent};
use pilotlight_tests::{Process, Stack, Stacks, cmd, needs_root, record, recorder, run};

use crate::jit::doctor;
use crate::jit_writers::Leftovers;

/// Each method of `Calls`, and the one that calls it.
const CALLERS: &[(&str, &str)] = &[
    ("Leaf", "One.Take"),
    ("One.Take", "Dispatches"),
    ("Two.Take", "Dispatches"),
    ("Three.Take", "Dispatches"),
    ("Mix", "Saves"),
    ("Dispatches", "Round"),
    ("Saves", "Round"),
    ("Grows", "Round"),
    ("Parses", "Round"),
    ("Round", "Run"),
];

/// Whether a frame is managed code that has no name.
pub fn is_unnamed(frame: &str) -> bool {
    let modules = ["[dotnet]+", "[anonymous]+"];
    modules.iter().any(|it| frame.starts_with(it)) || frame.contains(".dll+0x")
}

fn shop(version: &str, arguments: &[&str]) -> Command {
    let mut command = dotnet(version, &assembly("shop"));
    command.args(arguments);
    command
}

/// Asserts that no complete stack in `Calls` skips a caller, or has one too many.
#[track_caller]
pub fn assert_calls(stacks: &Stacks) {
    let is_wrong = |stack: &Stack| {
        stack.user.windows(2).any(|pair| {
            let [caller, callee] = [0, 1].map(|n| pair[n].strip_prefix("Shop.Calls."));
            let known = CALLERS.iter().find(|(name, _)| Some(*name) == callee);
            let is_wrong_root = callee == Some("Run") && pair[0] != "Shop.Program.Main";
            // What a method of the libraries is called from shows that it was unwound right.
            let parses = pair[1].starts_with("System.Number.") && !stack.has("Shop.Calls.Parses");
            let is_stray = parses && stack.has("Shop.Calls.Run");
            is_wrong_root || is_stray || known.is_some_and(|(_, known)| caller != Some(*known))
        })
    };
    stacks.assert_never("a wrong caller", |stack| {
        stack.stop.is_none() && is_wrong(stack)
    });
    stacks.assert_often("a call", |stack| {
        stack.has("Shop.Calls.Round") && stack.stop.is_none()
    });
}

#[test]
fn no_caller_is_skipped_in_a_prologue_an_epilogue_or_a_stub() {
    needs_root!();
    for version in dotnet::versions() {
        let mut command = shop(version, &["calls", "900"]);
        // Or its guesses would take the place of the stubs.
        command.env("DOTNET_TieredPGO", "0");
        let stacks = recorder().rate(4999).follow(Process::gated(command)).stacks;
        assert_calls(stacks.assert_complete(0.995));
        let stubs = stacks.assert_often("a stub", |stack| stack.leaf() == "[virtual dispatch]");
        stubs.assert_never("a stub's wrong caller", |stack| {
            let caller = stack.user.iter().rev().nth(1);
            let is_another =
                |it: &String| it.starts_with("Shop.Calls.") && !it.ends_with("Dispatches");
            caller.is_some_and(is_another)
        });
    }
}

#[test]
fn a_program_that_starts_and_ends_inside_the_recording() {
    needs_root!();
    let stacks = record(shop(NEWEST, &["brief", "500"])).stacks;
    assert_calls(stacks.assert_complete(0.98));
    let unnamed = stacks.filter(|stack| stack.user.iter().any(|frame| is_unnamed(frame)));
    assert!(unnamed.total() * 50 <= stacks.total(), "{unnamed}");
}

#[test]
fn freed_code_never_gets_the_name_of_what_takes_its_place() {
    needs_root!();
    for version in dotnet::versions() {
        let stacks = recorder()
            .follow(Process::gated(shop(version, &["churn", "40"])))
            .stacks;
        stacks.assert_complete(0.98);
        for (kind, other) in [("Even", "Odd"), ("Odd", "Even")] {
            let own = stacks.with(&format!("Shop.Churn.For{kind}"));
            own.assert_often("a dynamic method", |it| it.has(&format!("Dynamic{kind}")));
            own.assert_often("a plug-in", |it| it.has(&format!("{kind}.Run")));
            own.assert_never("a stale name", |stack| {
                stack.has(&format!("Dynamic{other}")) || stack.has(&format!("{other}.Run"))
            });
        }
    }
}

#[test]
fn a_sleeping_thread_in_wall_mode() {
    needs_root!();
    for version in dotnet::versions() {
        let workload = Process::gated(shop(version, &["nap", "400"]));
        let stacks = recorder()
            .rate(99)
            .options(&["--mode", "wall"])
            .follow(workload)
            .stacks;
        let naps = stacks.assert_often("the nap", |stack| stack.has("Shop.Program.Naps"));
        naps.assert_never("another stack", |stack| {
            stack.stop.is_some() || !stack.has("System.Threading.Thread.Sleep")
        });
    }
}

#[test]
fn the_service_is_named_after_the_assembly() {
    needs_root!();
    let data = scratch();
    let collector = Collector::start(data.path());
    let mut target = Process::gated(shop(NEWEST, &["calls", "400"]));
    let agent = agent(
        &collector.grpc,
        &["--pid", &target.pid(), "--interval", "1h"],
    );
    target.release();
    target.finish().succeeded();
    agent.stop();
    assert_calls(&collector.query(r#"{service_name="shop"}"#));
}

/// The runtime stops threads for the collector by signals, and by replacing a return address.
#[test]
fn collections_and_exceptions_leave_no_false_root() {
    needs_root!();
    for version in dotnet::versions() {
        assert_true_roots(shop(version, &["disturbed", "700"]), 499);
    }
}

#[track_caller]
pub fn assert_true_roots(command: Command, rate: u32) {
    let workload = Process::gated(command);
    let stacks = recorder()
        .options(&["--mode", "wall"])
        .rate(rate)
        .follow(workload)
        .stacks;
    let managed = stacks.filter(|stack| stack.user.iter().any(|it| it.starts_with("Shop.")));
    assert_calls(managed.assert_complete(0.8));
    // A null reference is thrown from the handler of a signal.
    stacks.assert_never("a walk that ends there", |stack| {
        (stack.stop.as_ref()).is_some_and(|stop| stop.contains("unsupported"))
    });
    stacks.assert_never("a false root", |stack| {
        let is_start = |it: &String| {
            it.starts_with("__libc_start") || it.starts_with("libc.so") || it.contains("clone")
        };
        stack.stop.is_none() && !stack.user.is_empty() && !stack.user.iter().take(3).any(is_start)
    });
}

#[test]
fn a_pdb_of_another_build_gives_no_lines() {
    needs_root!();
    let (folder, built) = (scratch(), assembly("shop"));
    for (from, to) in [
        ("shop.dll", "dll"),
        ("debug.pdb", "pdb"),
        ("shop.runtimeconfig.json", "runtimeconfig.json"),
    ] {
        fs::copy(
            built.with_file_name(from),
            folder.path().join("shop").with_extension(to),
        )
        .unwrap();
    }
    let mut command = dotnet(NEWEST, &folder.path().join("shop.dll"));
    command.args(["calls", "200"]);
    let workload = Process::gated(command);
    let report = doctor(&workload);
    assert!(
        report.contains(&format!("runtime: .NET {NEWEST}.")),
        "{report}"
    );
    assert!(report.contains("from ReadyToRun"), "{report}");
    assert!(report.contains("unwind and names: from .NET"), "{report}");
    let stacks = recorder().options(&["--lines"]).follow(workload).stacks;
    assert_calls(&stacks);
    stacks.assert_never("a line", |stack| {
        stack.user.iter().any(|it| it.contains(".cs"))
    });
}

#[test]
fn an_unknown_version_says_so_and_takes_a_perf_map() {
    needs_root!();
    let folder = scratch();
    let script = r#"cp -r "$0/." "$1"; cd "$1"
        LC_ALL=C sed -i 's/@(#)Version 10/@(#)Version 99/' shared/*/*/libcoreclr.so"#;
    run(cmd!(
        "sh",
        "-ec",
        script,
        dotnet::root(NEWEST),
        folder.path()
    ));
    let follow = |perf_map| {
        let mut command = dotnet::quiet(folder.path().join("dotnet"));
        command.arg(assembly("shop")).args(["calls", "300"]);
        command.env("DOTNET_PerfMapEnabled", perf_map);
        let workload = Process::gated(command);
        let _leftovers = Leftovers(workload.pid());
        recorder().follow(workload)
    };
    let bare = follow("0");
    let said = &bare.output.stderr;
    assert!(said.contains(".NET 99.0 is not one of 8, 9, 10"), "{said}");
    let marked = crate::unread::assert_unread(&bare, ".NET");
    assert!(
        marked.total() * 10 > bare.stacks.total() * 9,
        "{}",
        bare.stacks
    );

    follow("3")
        .stacks
        .assert_often("a name from the map", |stack| {
            stack.stop.is_none() && stack.user.iter().any(|it| it.contains("Shop.Calls::Round"))
        });
}
