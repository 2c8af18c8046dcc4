//! Frames that arrive as addresses, and are named on the collector by their build id.

use std::fs;
use std::path::{Path, PathBuf};

use pilotlight_tests::machine::{scratch, tool};
use pilotlight_tests::sandbox::Sandbox;
use pilotlight_tests::servers::{Collector, agent};
use pilotlight_tests::workload::{Build, copy};
use pilotlight_tests::{Process, Stacks, cmd, needs_root, pilotlight, run, wait_until};

/// A stripped `basic.c`, and its debug file, in `folder`.
pub fn split(folder: &Path, name: &str, flags: &[&str]) -> [PathBuf; 2] {
    let built = Build::of("basic.c")
        .flags(&["-g", "-Wl,--build-id"])
        .flags(flags)
        .finish();
    let [program, debug] = [name.into(), format!("{name}.sym")].map(|it| folder.join(it));
    copy(&built, &program);
    run(cmd!(tool("objcopy"), "--only-keep-debug", program, debug));
    run(cmd!(tool("strip"), program));
    [program, debug]
}

#[test]
fn a_debug_file_names_what_is_stored_already_however_it_was_linked() {
    needs_root!();
    let (folder, symbols) = (scratch(), scratch());
    let collector = cmd!(pilotlight(), "collector", "--symbols-dir", symbols.path());
    let collector = Collector::with(collector, &folder.path().join("data"));
    let nested = symbols.path().join("release/1");
    fs::create_dir_all(&nested).unwrap();
    for (name, flags) in [
        ("usual", &[][..]),
        ("fixed", &["-no-pie", "-Wl,-z,max-page-size=0x200000"]),
        ("gold", &["-fuse-ld=gold"]),
        ("lld", &["-fuse-ld=lld"]),
    ] {
        let [program, debug] = split(folder.path(), name, flags);
        let mut workload = Process::gated(cmd!(program, "150"));
        let agent = agent(&collector.grpc, &["--pid", &workload.pid()]);
        workload.release();
        workload.finish().succeeded();
        agent.stop();
        let ask = || collector.query(&format!(r#"{{service_name="{name}"}}"#));
        let before = ask();
        assert!(
            before.total() > 20 && before.with("inner").total() == 0,
            "{before}"
        );

        fs::rename(debug, nested.join(name)).unwrap();
        let after = wait_until(|| Some(ask()).filter(|it| it.with("inner").total() > 0));
        let after = after.unwrap_or_else(|| panic!("{name}: {}", ask()));
        after.assert_path("main;outer;inner");
        assert_eq!(after.total(), before.total());
    }
    let lines = run(cmd!(
        pilotlight(),
        "query",
        "--url",
        collector.ui,
        "--lines",
        "-o",
        "-"
    ));
    assert!(lines.contains("basic.c:17);inner ("), "{lines}");
}

#[test]
fn debuginfod_names_the_frames_of_a_saved_file() {
    needs_root!();
    // It listens on every address, so it gets a network that has only loopback.
    let (sandbox, folder, served) = (Sandbox::with_network(), scratch(), scratch());
    let [program, debug] = split(folder.path(), "app", &[]);
    let saved = folder.path().join("saved.pb.gz");
    run(cmd!(
        pilotlight(),
        "record",
        "-F",
        "999",
        "-o",
        saved,
        "--",
        program,
        "150"
    ));
    fs::rename(debug, served.path().join("app.debug")).unwrap();
    let index = folder.path().join("index");
    let mut server = cmd!(
        tool("debuginfod"),
        "-F",
        "-p",
        "8002",
        "-d",
        index,
        served.path()
    );
    server.env("DEBUGINFOD_URLS", "");
    let _server = Process::start(sandbox.command(server));
    let ask = || {
        let mut query = cmd!(
            pilotlight(),
            "query",
            saved,
            "-o",
            "-",
            "--symbols-cache",
            folder.path()
        );
        query.args(["--symbols-debuginfod", "http://127.0.0.1:8002"]);
        Stacks::parse(&run(sandbox.command(query)))
    };
    let named = wait_until(|| Some(ask()).filter(|it| it.with("inner").total() > 0));
    named.unwrap_or_else(ask).assert_path("main;outer;inner");
}
