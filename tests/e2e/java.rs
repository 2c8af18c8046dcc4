//! HotSpot, with no flags: each kind of frame, against the workloads' source.

use std::fs;
use std::path::Path;
use std::process::Command;

use pilotlight_tests::java::{self, NEWEST, OLDEST, home, java};
use pilotlight_tests::machine::{IS_ARM64, cache, conda, full_matrix, scratch};
use pilotlight_tests::servers::{Collector, agent};
use pilotlight_tests::workload::{Build, source};
use pilotlight_tests::{Process, Stack, Stacks, cmd, needs_root, recorder, run};

use crate::jit::doctor;
use crate::jit_writers::{assert_calls, record_between_gates};
use crate::node::parts;
use crate::reclaim::MappedFile;

/// Each frame with a line in Java source: its function, its file and that line.
pub fn java_frames(stack: &Stack) -> Vec<(&str, &str, u32)> {
    let frames = stack.user.iter().filter_map(|frame| parts(frame));
    frames.filter(|frame| frame.1.ends_with(".java")).collect()
}

fn functions(stack: &Stack) -> Vec<&str> {
    Vec::from_iter(
        stack
            .user
            .iter()
            .map(|frame| frame.split(" (").next().unwrap()),
    )
}

/// Asserts that the last of `path` often runs, and always under the others. Each is a function, and
/// then some text on the line of its call.
#[track_caller]
fn assert_lines(stacks: &Stacks, path: &[&str]) -> Stacks {
    let path = Vec::from_iter(path.iter().map(|it| it.split_once(": ").unwrap()));
    let under = |stack: &Stack| {
        path.iter()
            .skip(1)
            .all(|it| functions(stack).contains(&it.0))
    };
    let seen = stacks.assert_often(path[path.len() - 1].0, |it| it.stop.is_none() && under(it));
    let class = path[0].0.split('.').next().unwrap();
    let code = fs::read_to_string(source(&format!("java/{class}.java"))).unwrap();
    let code = Vec::from_iter(code.lines());
    seen.assert_never(&format!("another path than {path:?}"), |stack| {
        let own = java_frames(stack)
            .into_iter()
            .filter(|it| it.1 == format!("{class}.java"));
        let own = Vec::from_iter(own.take(path.len()));
        let is_right =
            |((function, _, line), (expected, text)): (&(&str, &str, u32), &(&str, &str))| {
                function == expected && (text.is_empty() || code[*line as usize - 1].contains(text))
            };
        own.len() < path.len() - 1 || !own.iter().zip(&path).all(is_right)
    });
    seen
}

fn shapes(version: u32, options: &[&str]) -> Command {
    let oldest = home(java::versions()[0]);
    let headers = ["include", "include/linux"].map(|it| format!("-I{}", oldest.join(it).display()));
    let library = Build::of("java/shapes.c").named("libshapes.so");
    let mut command = java(version, options);
    command
        .args(["Shapes", if IS_ARM64 { "600" } else { "150" }])
        .arg(library.flags(&[&headers[0], &headers[1]]).finish());
    command
}

fn record_lines(command: Command) -> Stacks {
    let recorder = recorder().options(&["--lines", "--by", "thread"]);
    recorder.follow(Process::gated(command)).stacks
}

#[track_caller]
fn assert_shapes(stacks: &Stacks) {
    stacks.assert_complete(0.99);
    let hot = assert_lines(
        stacks,
        &[
            "Shapes.main: outer()",
            "Shapes.outer: middle(",
            "Shapes.middle: ",
            "Shapes.inner: ",
        ],
    );
    let outer = stacks.filter(|stack| functions(stack).contains(&"Shapes.outer"));
    assert!(
        hot.total() * 10 > outer.total() * 8,
        "an inlined loop's time is its own:\n{outer}"
    );

    let path = [
        "Shapes.main: lambda()",
        "Shapes.lambda: applied",
        "Shapes.lambda$lambda$0: n ->",
        "Shapes.inLambda: ",
    ];
    assert_lines(stacks, &path).assert_never("an unstable name", |it| {
        !it.has("Shapes$$Lambda.applyAsLong")
    });

    let follows =
        |stack: &Stack, path: &[&str]| functions(stack).windows(path.len()).any(|it| it == path);
    let in_c = stacks.assert_often("C", |it| {
        it.stop.is_none() && functions(it).contains(&"spin_in_c")
    });
    in_c.assert_never("other callers", |it| {
        !follows(
            it,
            &["Shapes.main", "Shapes.inC", "Java_Shapes_inC", "spin_in_c"],
        )
    });
    let back = assert_lines(stacks, &["Shapes.main: inC(", "Shapes.calledBack: "]);
    back.assert_never("no native caller", |it| {
        !follows(it, &["Shapes.inC", "Java_Shapes_inC"])
    });

    let path = [
        "Shapes.main: optimistic(",
        "Shapes.optimistic: invalidate()",
        "Shapes.invalidate: afterwards()",
        "Shapes.afterwards: ",
    ];
    assert_lines(stacks, &path);

    let deep = stacks.assert_often("recursion", |it| {
        it.stop.is_none() && functions(it).contains(&"Shapes.deepest")
    });
    deep.assert_never("another depth", |it| {
        functions(it)
            .iter()
            .filter(|it| **it == "Shapes.recurse")
            .count()
            != 301
    });
    deep.assert_often("the thread's whole name", |it| {
        it.user[0].starts_with("[thread a worker with a long name, n° 七 ")
    });
}

#[test]
fn every_kind_of_frame_in_each_tier() {
    needs_root!();
    for version in java::versions() {
        for options in [&[][..], &["-Xint"], &["-XX:TieredStopAtLevel=1"]] {
            println!("Java {version} {options:?}");
            let stacks = record_lines(shapes(version, options));
            assert_shapes(&stacks);
            if options != ["-Xint"] {
                let path = ["Shapes.main: copies()", "Shapes.copies: "];
                assert_lines(&stacks, &path).assert_often("an intrinsic", |it| {
                    ["arraycopy", "copy_longs", "copy_byte_f"]
                        .iter()
                        .any(|part| it.leaf().contains(part))
                        && it.leaf().ends_with(" [stub]")
                });
            }
        }
    }
}

#[test]
fn other_collectors_and_layouts_of_objects() {
    needs_root!();
    let mut options = vec!["-XX:+UseCompactObjectHeaders", "-XX:-UseCompressedOops"];
    if full_matrix() {
        options.extend([
            "-XX:+UseSerialGC",
            "-XX:+UseParallelGC",
            "-XX:+PreserveFramePointer",
            "-Xshare:off",
        ]);
    }
    for option in options {
        println!("{option}");
        assert_shapes(&record_lines(shapes(NEWEST, &[option])));
    }
}

const STRIP: &str = r#"strip -o "$1/libjvm.so" "$0/libjvm.so""#;

/// Hosts that save memory drop the pages of files that have not been touched for a while. The shared
/// archive has the names of the JDK's own methods, and `main`.
#[test]
fn a_shared_archive_whose_pages_have_been_dropped() {
    needs_root!();
    // Only the pages of a file on a disk can be dropped, and only if no other process maps them.
    let folder = tempfile::tempdir_in(cache().unwrap()).unwrap();
    let archive = folder.path().join("classes.jsa");
    fs::copy(home(NEWEST).join("lib/server/classes.jsa"), &archive).unwrap();
    fs::File::open(&archive).unwrap().sync_all().unwrap();
    let option = format!("-XX:SharedArchiveFile={}", archive.display());
    let mut vm = Process::gated(shapes(NEWEST, &["-Xshare:on", &option]));
    let recorder = recorder().options(&["--lines", "--by", "thread"]);
    let live = recorder.attach(&["--pid", &vm.pid()]);
    let pages = MappedFile::in_process(&vm.pid(), &archive);
    assert!(pages.drop_now() > 0);
    vm.release();
    while pages.drop_now() > 0 {}
    vm.finish().succeeded();
    assert_shapes(&live.finish().stacks);
}

/// The option that runs the newest VM from a copy in `folder`, which this script has changed.
fn other_vm(folder: &Path, script: &str) -> String {
    let server = home(NEWEST).join("lib/server");
    let copy = folder.join("lib/server");
    let links = r#"mkdir -p "$1"; for file in "$0"/../*; do [ -d "$file" ] || ln -s "$file" "$1/.."; done; ln -s "$0/../../conf" "$1/../.."; "#;
    run(cmd!("sh", "-ec", links.to_owned() + script, server, &copy));
    format!("-XXaltjvm={}", copy.display())
}

/// Its files have paths that lead nowhere on the host, and it is process 1.
#[test]
fn a_vm_in_a_container() {
    needs_root!();
    let (place, plain) = (scratch(), shapes(NEWEST, &[]));
    let environment = conda(&format!("openjdk-{NEWEST}"), "java");
    let environment = environment
        .ancestors()
        .nth(2)
        .unwrap()
        .canonicalize()
        .unwrap();
    let inside = Path::new(plain.get_program()).strip_prefix(&environment);
    let mut container = cmd!(
        "unshare",
        "--mount-proc",
        "--pid",
        "--kill-child",
        "sh",
        "-ec"
    );
    container.arg(r#"mount --bind "$0" "$1"; shift; exec "$@""#);
    container.args([&environment, place.path()]);
    container.arg(place.path().join(inside.unwrap()));
    container.args(plain.get_args());
    container.env_remove("JAVA_TOOL_OPTIONS");
    assert_shapes(&record_lines(container));
}

#[test]
fn a_stripped_vm() {
    needs_root!();
    let folder = scratch();
    let stacks = record_lines(shapes(NEWEST, &[&other_vm(folder.path(), STRIP)]));
    stacks.assert_never("a symbol of the VM", |it| it.has("Thread::call_run"));
    assert_shapes(&stacks);
}

#[test]
fn the_compiler_and_the_collector_have_roots_of_their_own() {
    needs_root!();
    let folder = scratch();
    let stripped = other_vm(folder.path(), STRIP);
    for (version, vm) in [(OLDEST, "-server"), (NEWEST, &stripped)] {
        let mut command = java(
            version,
            &[
                vm,
                "-XX:+UseParallelGC",
                "-XX:ParallelGCThreads=2",
                "-Xmn1m",
            ],
        );
        command.args(["Compile", "500"]);
        let stacks = recorder().follow(Process::gated(command)).stacks;
        for job in ["JIT compiler [JVM]", "garbage collector [JVM]"] {
            let own =
                stacks.assert_often(job, |it| it.user.first().is_some_and(|root| root == job));
            own.assert_never("the program", |it| it.has("Compile.main"));
        }
    }
}

#[test]
fn an_unknown_release_says_so_and_can_be_named_by_a_perf_map() {
    needs_root!();
    let folder = scratch();
    let disguise =
        r#"LC_ALL=C sed 's/Server VM (25\./Server VM (99./' "$0/libjvm.so" > "$1/libjvm.so""#;
    let vm = other_vm(folder.path(), disguise);
    let mut command = java(
        NEWEST,
        &[
            &vm,
            "-XX:+PreserveFramePointer",
            "-XX:-Inline",
            "-Xbatch",
            "-XX:TieredStopAtLevel=1",
        ],
    );
    command.args(["Hot", "1000"]);
    let recording = record_between_gates(command, |jvm| {
        assert!(doctor(jvm).contains("jcmd PID Compiler.perfmap"));
        run(cmd!(
            home(NEWEST).join("bin/jcmd"),
            jvm.pid(),
            "Compiler.perfmap"
        ));
    });
    let said = &recording.output.stderr;
    assert!(
        said.contains("Java frames are not read in libjvm.so: HotSpot 99."),
        "{said}"
    );
    assert_calls(&recording.stacks, "Hot.outer(long)", "Hot.inner(long)");
}

#[test]
fn a_method_that_is_all_prologue_and_epilogue() {
    needs_root!();
    for version in java::versions() {
        for tier in [
            "-XX:TieredStopAtLevel=1",
            "-XX:-TieredCompilation",
            "-XX:CompileCommand=exclude,Hot.inner",
        ] {
            let mut command = java(version, &["-XX:-Inline", tier]);
            command.args(["Hot", "400"]);
            let stacks = record_between_gates(command, |_| {}).stacks;
            stacks
                .assert_complete(0.98)
                .assert_path("Hot.main;Hot.burn;Hot.outer;Hot.inner");
        }
    }
}

#[test]
fn words_that_an_intrinsic_has_pushed_never_change_its_callers() {
    needs_root!();
    for version in java::versions() {
        let mut command = java(version, &["-Xbatch", "-XX:TieredStopAtLevel=1"]);
        command.args(["-XX:CompileCommand=dontinline,Copies.*", "Copies", "700"]);
        let stacks = record_lines(command);
        let path = [
            "Copies.main: burn(",
            "Copies.burn: round()",
            "Copies.round: copy(",
            "Copies.copy: ",
        ];
        let whole = stacks.filter(|it| it.stop.is_none());
        whole.assert_never("other callers", |it| {
            functions(it).contains(&"Copies.copy") && !functions(it).contains(&"Copies.round")
        });
        assert_lines(&stacks, &path);
        let in_stub = |it: &Stack| it.user.iter().any(|it| it.contains("slow_subtype_check"));
        if version == OLDEST {
            stacks.filter(in_stub).assert_complete(0.95);
        }
    }
}

#[test]
fn unloaded_classes_and_reused_code_never_lend_their_names() {
    needs_root!();
    for version in java::versions() {
        let mut command = java(
            version,
            &[
                "-XX:ReservedCodeCacheSize=3m",
                "-XX:+UseSerialGC",
                "-Xmx16m",
            ],
        );
        command.arg("Reload");
        let mut workload = Process::gated(command);
        let live = recorder().attach(&["--pid", &workload.pid()]);
        workload.release();
        let unloaded: u32 = workload
            .wait_for_line("unloaded ")
            .trim_start_matches("unloaded ")
            .parse()
            .unwrap();
        assert!(unloaded >= 40, "{unloaded}");
        workload.finish().succeeded();
        let stacks = live.finish().stacks;
        for letter in ["A", "B", "C"] {
            stacks.assert_path(&format!(
                "Reload.main;Reload.call{letter};Reload.run;*;Reload$Plugin.name{letter}"
            ));
        }
    }
}

#[test]
fn a_virtual_thread_has_its_frames_from_the_heap_and_its_carrier() {
    needs_root!();
    for version in java::versions().into_iter().filter(|&it| it >= 21) {
        for (option, rounds) in [
            ("-Xmixed", "500"),
            ("-Xint", "40"),
            ("-XX:-UseCompressedOops", "300"),
        ] {
            let mut command = java(version, &[option]);
            command.args(["Virtual", rounds]);
            let stacks = recorder().follow(Process::gated(command)).stacks;
            let busy = stacks.with("Virtual.inner");
            busy.assert_complete(0.95);
            for (function, depth) in [("Virtual.bottom", 201), ("Virtual.halfway", 101)] {
                let seen =
                    stacks.assert_often(function, |it| it.stop.is_none() && it.has(function));
                seen.assert_never("other callers", |stack| {
                    let place = |name| stack.user.iter().position(|it| it == name);
                    let path = [
                        "java.util.concurrent.ForkJoinWorkerThread.run",
                        "jdk.internal.vm.Continuation.run",
                        "java.lang.VirtualThread.run",
                        "Virtual.request",
                    ]
                    .map(place);
                    stack.depth_of("Virtual.descend") != depth
                        || path[0].is_none()
                        || !path.is_sorted()
                });
            }
        }
    }
}

#[test]
fn threads_that_wait_have_their_frames_and_names() {
    needs_root!();
    for version in java::versions() {
        let mut command = java(version, &[]);
        command.arg("Waits");
        let workload = Process::gated(command);
        let wall = ["--mode", "wall", "--by", "thread", "--duration", "1s"];
        let stacks = recorder()
            .rate(99)
            .options(&wall)
            .attach(&["--pid", &workload.pid()])
            .finish()
            .stacks;
        for verb in ["sleeps", "parks", "blocks", "accepts"] {
            let thread = stacks.filter(|it| {
                it.user
                    .iter()
                    .any(|it| it.starts_with(&format!("[thread the thread that {verb} ")))
            });
            let right = thread.filter(|it| {
                it.stop.is_none()
                    && it.has("java.lang.Thread.run")
                    && it.has(&format!("Waits.{verb}"))
            });
            assert!(
                right.total() > 500_000 && right.total() * 10 > thread.total() * 7,
                "{verb} in Java {version}:\n{stacks}"
            );
        }
    }
}

#[test]
fn a_service_is_named_after_its_main_class() {
    needs_root!();
    let mut command = java(NEWEST, &["-Dpassword=secret"]);
    command.args(["Hot", "1000"]);
    let (mut workload, data) = (Process::gated(command), scratch());
    let collector = Collector::start(data.path());
    let _agent = agent(&collector.grpc, &["--pid", &workload.pid()]);
    workload.release();
    collector.wait_for("Hot.outer", 20);
    collector
        .query(r#"{service_name="Hot"}"#)
        .assert_often("its loop", |it| it.has("Hot.burn"));
}
