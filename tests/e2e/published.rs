//! An interpreter that publishes its frames shows them like any other.

use std::fs;
use std::path::PathBuf;

use pilotlight_tests::machine::{scratch, tool};
use pilotlight_tests::workload::{Build, source};
use pilotlight_tests::{Process, Stacks, cmd, needs_root, pilotlight, recorder, run};

const TINY: &str = "../../examples/interpreter/tiny.c";

fn demo() -> PathBuf {
    source("../../examples/interpreter/demo.tiny")
        .canonicalize()
        .unwrap()
}

pub fn tiny(flags: &[&str]) -> PathBuf {
    Build::of(TINY).named("tiny").flags(flags).finish()
}

fn record_script(text: &str, options: &[&str]) -> Stacks {
    let folder = scratch();
    let script = folder.path().join("script.tiny");
    fs::write(&script, text).unwrap();
    recorder()
        .options(options)
        .command(cmd!(tiny(&[]), script))
        .stacks
}

#[test]
fn frames_and_lines_lie_in_order_with_the_c_frames() {
    needs_root!();
    let stacks = recorder()
        .options(&["--lines"])
        .command(cmd!(tiny(&[]), demo()))
        .stacks;
    let at = |name: &str, line: u32| format!("{name} ({}:{line})", demo().display());
    let spinning = stacks
        .assert_complete(0.99)
        .with("spin")
        .filter(|stack| stack.stop.is_none());
    spinning.assert_never("another order", |stack| {
        let place = |name: &str| stack.user.iter().position(|frame| frame.starts_with(name));
        let order = [
            at("main", 2),
            at("checkout", 6),
            "qsort".into(),
            "compare".into(),
            "price (".into(),
            "spin".into(),
        ];
        let places = order.map(|name| place(&name));
        places.contains(&None) || !places.is_sorted() || stack.has("run")
    });
    let [first, second] = [10, 11].map(|line| spinning.with(&at("price", line)).total() as f64);
    assert!((2.5..3.6).contains(&(first / second)), "{stacks}");
}

#[test]
fn an_option_shows_the_interpreters_own_frames() {
    needs_root!();
    record_script(
        "def main\ncall inner\nend\ndef inner\nspin 300\nend\n",
        &["--runtime-frames"],
    )
    .assert_path("main;run;main;run;inner;spin");
}

#[test]
fn recursion_900_deep_is_exact() {
    needs_root!();
    let script =
        "def main\ncall down\nend\ndef down\nnest 901 last\nend\ndef last\nspin 300\nend\n";
    record_script(script, &[]).assert_path(&format!("main;main;{}last;spin", "down;".repeat(900)));
}

#[test]
fn a_stripped_library_works_and_a_later_version_is_refused() {
    needs_root!();
    let folder = scratch();
    let library = tiny(&["-shared", "-fPIC", "-s", "-Dmain=tiny_main"]);
    let (host, caller) = (folder.path().join("host"), folder.path().join("host.c"));
    fs::write(
        &caller,
        "int tiny_main(int, char **); int main(int n, char **v) { return tiny_main(n, v); }",
    )
    .unwrap();
    run(cmd!(tool("gcc"), "-o", host, caller, library));
    let stacks = recorder().command(cmd!(host, demo())).stacks;
    stacks.assert_often("the script", |stack| {
        stack.has("checkout") && stack.has("price") && stack.stop.is_none()
    });

    let mut bytes = fs::read(tiny(&[])).unwrap();
    let anchor = bytes
        .windows(13)
        .position(|window| window == b"pilotlight\0\0\x01")
        .unwrap();
    bytes[anchor + 12] = 3;
    let (later, script) = (folder.path().join("later"), folder.path().join("wait.tiny"));
    pilotlight_tests::workload::install(&later, &bytes);
    fs::write(&script, "def main\nsleep 600000\nend\n").unwrap();
    for (program, expected) in [
        (tiny(&[]), "publishes its frames (version 1)"),
        (later, "version 3 of the contract"),
    ] {
        let process = Process::start(cmd!(program, script));
        let report = run(cmd!(pilotlight(), "doctor", "--pid", process.pid()));
        assert!(report.contains(expected), "{report}");
    }
}

#[test]
fn a_library_that_is_loaded_late_keeps_its_frames_in_any_kind_of_thread_local() {
    needs_root!();
    let folder = scratch();
    let (host, script) = (
        folder.path().join("host"),
        folder.path().join("script.tiny"),
    );
    let source = host.with_extension("c");
    fs::write(
        &source,
        "#include <dlfcn.h>\nint main(int n, char **v) { int (*run)(int, char **) = \
         dlsym(dlopen(v[1], RTLD_NOW), \"tiny_main\"); run(n - 1, v + 1); }",
    )
    .unwrap();
    fs::write(
        &script,
        "def main\nspin 300\ncall work\nend\ndef work\nspin 300\nsleep 300\nend\n",
    )
    .unwrap();
    for (compiler, flags) in [
        ("gcc", "-mtls-dialect=gnu"),
        ("musl-gcc", "-mtls-dialect=gnu2"),
        // It names no C library, so only its process can tell which one keeps its thread-locals.
        ("gcc", "-nostdlib"),
    ] {
        run(cmd!(tool(compiler), "-o", host, source));
        let library = Build::of(TINY)
            .named("libtiny.so")
            .compiler(compiler)
            .flags(&[flags, "-shared", "-fPIC"]);
        let library = library
            .flags(&["-Dmain=tiny_main", "-DPILOTLIGHT_DYNAMIC_TLS"])
            .finish();
        let wall = recorder().options(&["--mode", "wall"]);
        let stacks = wall
            .command(cmd!(host, library, script))
            .stacks
            .with("work");
        for leaf in ["spin", "usleep"] {
            assert!(
                stacks.with(leaf).total() > 200_000,
                "{compiler} {flags}: {stacks}"
            );
        }
    }
}

#[test]
fn a_sleeping_script_shows_in_wall_time() {
    needs_root!();
    let stacks = record_script(
        "def main\ncall nap\nend\ndef nap\nsleep 500\nend\n",
        &["--mode", "wall"],
    );
    assert!(
        stacks.with("nap").with("usleep").total() > 450_000,
        "{stacks}"
    );
}
