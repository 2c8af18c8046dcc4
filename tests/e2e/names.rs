//! Frames get the names, files and lines of the source, in each compiled language.

use std::fs;
use std::io::Read;
use std::net::TcpListener;
use std::os::unix::ffi::OsStrExt;

use pilotlight_tests::machine::scratch;
use pilotlight_tests::workload::{Build, copy, program, source};
use pilotlight_tests::{Stacks, cmd, needs_root, record, recorder, run};

/// Asserts that `function` is often seen at the line of `file` that holds `mark`.
#[track_caller]
fn assert_line(stacks: &Stacks, function: &str, file: &str, mark: &str) {
    let text = fs::read_to_string(source(file)).unwrap();
    let line = text.lines().position(|line| line.contains(mark)).unwrap() + 1;
    let (start, end) = (format!("{function} ("), format!("{file}:{line})"));
    stacks.assert_often(&format!("{start}{end}"), |stack| {
        (stack.user.iter()).any(|frame| frame.starts_with(&start) && frame.ends_with(&end))
    });
}

#[test]
fn rust_with_legacy_mangling() {
    needs_root!();
    let legacy = ["-Zunstable-options", "-Csymbol-mangling-version=legacy"];
    record(cmd!(Build::of("orders.rs").flags(&legacy).finish()))
        .stacks
        .assert_complete(0.99)
        .assert_path(
            "orders::main;orders::book::Book::close;\
         <orders::book::Book as orders::book::Settle>::settle;orders::count",
        );
}

#[test]
fn rust_with_v0_mangling() {
    needs_root!();
    let orders = Build::of("orders.rs")
        .flags(&["-Csymbol-mangling-version=v0"])
        .finish();
    record(cmd!(orders))
        .stacks
        .assert_complete(0.99)
        .assert_path(
            "orders::main;<orders::book::Book>::close;\
         <orders::book::Book as orders::book::Settle>::settle;orders::count",
        );
}

#[test]
fn cpp_is_demangled() {
    needs_root!();
    record(cmd!(program("shapes.cpp")))
        .stacks
        .assert_complete(0.99)
        .assert_path("main;geometry::render;geometry::Circle::draw;geometry::Grid<long>::fill");
}

#[test]
fn the_stripped_python_of_the_system() {
    needs_root!();
    let stacks = record(cmd!("/usr/bin/python3", source("interpreter.py"))).stacks;
    let running = stacks.assert_complete(0.99).with("Py_RunMain");
    assert!(running.total() * 10 > stacks.total() * 9, "{stacks}");
    running.assert_never("a false root", |stack| {
        stack.stop.is_none() && stack.user[0] != "_start"
    });
}

#[test]
fn dwarf_gives_inlined_frames_and_lines() {
    needs_root!();
    record(cmd!(program("inlined.c")))
        .stacks
        .assert_path("main;caller;folded_in");
    let stacks = recorder()
        .options(&["--lines"])
        .command(cmd!(program("inlined.c")))
        .stacks;
    assert_line(&stacks, "main", "inlined.c", "The real call");
    assert_line(&stacks, "caller", "inlined.c", "The inlined call");
    assert_line(&stacks, "folded_in", "inlined.c", "The hot line");
}

#[test]
fn stripped_go_has_names_and_lines() {
    needs_root!();
    let ledger = Build::of("ledger.go").flags(&["-ldflags=-s -w"]).finish();
    let stacks = record(cmd!(ledger)).stacks;
    stacks
        .assert_complete(0.99)
        .assert_path("runtime.main;main.main;main.outer;main.inner");
    let stacks = recorder()
        .options(&["--lines"])
        .command(cmd!(ledger))
        .stacks;
    assert_line(&stacks, "main.inner", "ledger.go", "The hot line");
}

#[test]
fn c_called_from_go_has_its_go_callers() {
    needs_root!();
    let stacks = record(cmd!(program("bridge.go"))).stacks;
    stacks
        .assert_complete(0.99)
        .assert_path("runtime.main;main.main;main.outer");
    let in_c = stacks.assert_often("the C function", |stack| stack.has("in_c"));
    in_c.assert_never("C with no Go caller", |stack| {
        stack.stop.is_none() && !stack.has("main.outer")
    });
}

#[test]
fn a_symbol_without_a_size_names_nothing() {
    needs_root!();
    let stacks = record(cmd!(program("sizeless.c"))).stacks;
    stacks
        .assert_complete(0.99)
        .assert_never("a guess", |stack| stack.has("marker"));
    stacks.assert_often("an offset", |stack| {
        stack.has("main") && stack.leaf().starts_with("sizeless+0x")
    });
}

#[test]
fn a_function_with_no_symbol_is_one_frame_named_by_its_start() {
    needs_root!();
    let flags = ["-no-pie", "-Wl,-Ttext-segment=0x400000"];
    let symbols = run(cmd!("nm", Build::of("basic.c").flags(&flags).finish()));
    let start = |function: &str| {
        let line = symbols
            .lines()
            .find(|line| line.ends_with(&format!(" {function}")));
        let address = u64::from_str_radix(&line.unwrap()[..16], 16).unwrap();
        format!("basic+{:#x}", address - 0x40_0000)
    };
    let stripped = Build::of("basic.c").flags(&flags).flags(&["-s"]).finish();
    let path = ["main", "outer", "inner"].map(start);
    let folder = scratch();
    let file = folder.path().join("out.pb.gz");
    let recording = recorder().output(&file).command(cmd!(&stripped, "300"));
    recording.stacks.assert_path(&path.join(";"));

    let profile = profiler_model::format::read(&fs::read(file).unwrap(), "out")
        .unwrap()
        .remove(0);
    let (tables, sample) = (&profile.tables, profile.samples.iter());
    let leaves = sample.map(|sample| tables[sample.stack].locations[0]);
    let hot: Vec<_> = leaves
        .filter(|&leaf| tables.frames(leaf).all(|frame| frame.name == path[2]))
        .collect();
    assert!(!hot.is_empty());
    for leaf in hot {
        let exact = format!("basic+{:#x}", tables[leaf].address);
        assert!(
            !tables.is_named(leaf) && tables.places(leaf, true).all(|frame| frame.name == exact)
        );
    }
    let by_line = recorder()
        .options(&["--lines"])
        .command(cmd!(stripped, "300"))
        .stacks;
    by_line.assert_never("a caller at its start", |stack| stack.has(&path[1]));
}

#[test]
fn invalid_utf8_becomes_replacement_marks() {
    needs_root!();
    let folder = scratch();
    let path = folder
        .path()
        .join(std::ffi::OsStr::from_bytes(b"bad\xfefile"));
    copy(&program("bad_names.c"), &path);
    let recording = record(cmd!(path));
    assert_eq!(recording.stat("lost"), 0.0);
    let stacks = recording.stacks;
    stacks
        .assert_complete(0.99)
        .assert_path("main;odd\u{fffd}name")
        .assert_path("main;plain");
    stacks
        .with("main")
        .assert_never("another process name", |stack| {
            !["bad\u{fffd}file", "fourteen_bytes\u{fffd}"].contains(&stack.process.as_str())
        });
}

#[test]
fn a_debuginfod_that_hangs_delays_nothing_and_is_asked_once() {
    needs_root!();
    // The kernel completes each connection, and nobody ever answers.
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    server.set_nonblocking(true).unwrap();
    let folder = scratch();
    let build_id = "0123456789abcdef0123456789abcdef01234567";
    let flags = ["-s", &format!("-Wl,--build-id=0x{build_id}")];
    let stripped = Build::of("basic.c").flags(&flags).finish();

    let mut twice = cmd!(stripped, "400", stripped, "400");
    twice.env(
        "DEBUGINFOD_URLS",
        format!("http://{}", server.local_addr().unwrap()),
    );
    twice
        .env("XDG_CACHE_HOME", folder.path())
        .env("DEBUGINFOD_CACHE_PATH", folder.path());
    twice
        .env("DEBUGINFOD_TIMEOUT", "3600")
        .env("NO_PROXY", "127.0.0.1");
    let stacks = record(twice).stacks;
    stacks
        .assert_complete(0.99)
        .assert_often("an offset", |stack| stack.leaf().starts_with("basic+0x"));

    let requests = server
        .incoming()
        .map_while(Result::ok)
        .map(|mut connection| {
            let mut request = Vec::new();
            // A reset after the request is as good as its end.
            let _ = connection.read_to_end(&mut request);
            String::from_utf8_lossy(&request).into_owned()
        });
    let requests: Vec<_> = requests.collect();
    let ours = requests.iter().filter(|request| request.contains(build_id));
    assert!(!requests.is_empty() && ours.count() <= 1, "{requests:#?}");
}
