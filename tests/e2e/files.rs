//! `import` and `view`, with files that perf and Go really wrote.

use std::fs;
use std::path::Path;
use std::process::Command;

use pilotlight_tests::machine::{scratch, tool};
use pilotlight_tests::servers::Collector;
use pilotlight_tests::{Process, Stacks, browser, cmd, needs_root, pilotlight, run, workload};

fn import(url: &str, file: &Path, service: &str) -> Command {
    cmd!(
        pilotlight(),
        "import",
        "--url",
        url,
        "--label",
        format!("service_name={service}"),
        file
    )
}

fn query(url: &str, selector: &str, options: &[&str]) -> String {
    let mut command = cmd!(pilotlight(), "query", "--url", url, selector, "-o", "-");
    command.args(options);
    run(command)
}

fn total(folded: &str, path: &str) -> u64 {
    let lines = folded.lines().filter_map(|line| line.rsplit_once(' '));
    lines
        .filter(|line| line.0.contains(path))
        .map(|line| line.1.parse::<u64>().unwrap())
        .sum()
}

#[test]
fn perf_script_output_gives_the_same_stacks_whatever_its_fields() {
    needs_root!();
    let folder = scratch();
    let collector = Collector::start(&folder.path().join("data"));
    let program = workload::Build::of("basic.c").named("my app 7");
    let program = program
        .flags(&["-O0", "-g", "-fno-omit-frame-pointer"])
        .finish();
    let (data, text) = (
        folder.path().join("perf.data"),
        folder.path().join("out.txt"),
    );
    let perf = |command: &str| {
        let mut perf = cmd!(tool("perf"), command);
        perf.env("DEBUGINFOD_URLS", "");
        perf
    };
    let mut service = 0;
    for (recording, path) in [(&["-g"][..], "main;outer;inner"), (&[], "inner")] {
        let mut record = perf("record");
        record.args([
            "-e",
            "cpu-clock",
            "-F",
            "299",
            "-N",
            "--no-bpf-event",
            "--sample-cpu",
        ]);
        record
            .args(recording)
            .arg("-o")
            .arg(&data)
            .arg(&program)
            .arg("200");
        run(record);
        let script = |options: &[&str]| {
            let mut script = perf("script");
            script.arg("--no-inline").arg("-i").arg(&data).args(options);
            run(script)
        };
        let samples = script(&["-F", "tid"]).lines().count() as u64;
        let in_inner = script(&["-F", "ip,sym"]).matches(" inner\n").count() as u64;
        assert!(in_inner > 10, "{in_inner} of {samples}");
        for options in [
            &[][..],
            &["--header", "--ns"],
            &["--show-task-events", "--show-mmap-events"],
            &["-F", "+pid,+misc"],
            &["-F", "comm,pid,tid,ip,sym"],
            &["-F", "comm,tid,period,event,ip,sym,dso"],
            &["-F", "comm,cpu,ip,sym,symoff"],
            &["-F", "comm,ip,sym"],
            &["-F", "tid,time,ip,sym"],
            &["-F", "ip,sym"],
        ] {
            service += 1;
            fs::write(&text, script(options)).unwrap();
            run(import(&collector.ui, &text, &service.to_string()));
            let folded = query(&collector.ui, &format!("service_name='{service}'"), &[]);
            let context = format!("{recording:?} {options:?}\n{folded}");
            assert_eq!(
                (total(&folded, ""), total(&folded, path)),
                (samples, in_inner),
                "{context}"
            );
            let has_comm = !options.last().is_some_and(|it| it.starts_with(['t', 'i']));
            let mut ours = folded.lines().filter(|line| line.contains(path));
            assert!(
                ours.all(|line| line.starts_with("my app_7;") == has_comm),
                "{context}"
            );
        }
    }
}

#[test]
fn gos_own_profiles_keep_their_stacks_labels_and_sample_types() {
    let folder = scratch();
    let collector = Collector::start(&folder.path().join("data"));
    let (cpu, heap) = (folder.path().join("cpu"), folder.path().join("heap"));
    run(cmd!(workload::program("self_profile.go"), cpu, heap));
    run(import(&collector.ui, &cpu, "go"));
    run(import(&collector.ui, &heap, "go"));

    let folded = query(&collector.ui, "tenant='blue'", &[]);
    let path = "main.main;runtime/pprof.Do;main.work;main.inlined;main.spin";
    assert!(
        total(&folded, path) * 2 > total(&folded, "").max(5),
        "{folded}"
    );
    for (event, expected) in [("inuse_objects", 3), ("alloc_space", 3 << 20)] {
        let folded = query(&collector.ui, "bytes='1048576'", &["--event", event]);
        assert_eq!(total(&folded, "main.main;main.hoard"), expected, "{folded}");
    }
}

#[test]
fn a_bad_file_stores_nothing_and_does_not_stop_the_others() {
    let folder = scratch();
    let collector = Collector::start(&folder.path().join("data"));
    let (bad, good) = (
        folder.path().join("bad.txt"),
        folder.path().join("good.txt"),
    );
    fs::write(&bad, "main;kept_out 1\n\nmain;cut\n").unwrap();
    fs::write(&good, "main;<b>& 2\n").unwrap();
    let command = cmd!(
        pilotlight(),
        "import",
        "--url",
        collector.ui,
        bad,
        folder.path().join("absent"),
        good
    );
    let finished = Process::start(command).finish();
    finished.assert_refused(&[
        "bad.txt:3: the line \"main;cut\"",
        "absent: No such file",
        "imported 2 samples",
    ]);
    assert_eq!(query(&collector.ui, "{}", &[]), "main;<b>& 2\n");
    assert_eq!(
        query(&collector.ui, "service_name='good'", &[]),
        "main;<b>& 2\n"
    );
    Process::start(import(&collector.grpc, &good, "x"))
        .finish()
        .assert_refused(&["prints after `ui:`"]);
}

#[test]
fn an_import_can_be_dated_and_its_export_imports_again() {
    let folder = scratch();
    let collector = Collector::start(&folder.path().join("data"));
    let (text, pprof) = (
        folder.path().join("a.folded"),
        folder.path().join("a.pb.gz"),
    );
    let stacks = "main;sleep 1500\n";
    fs::write(&text, stacks).unwrap();
    let mut dated = import(&collector.ui, &text, "first");
    dated.args(["--mode", "wall", "--time", "now-3h"]);
    run(dated);
    assert_eq!(query(&collector.ui, "{}", &["--mode", "wall"]), "");
    let earlier = ["--mode", "wall", "--from", "now-4h", "--to", "now-2h"];
    let export = [&earlier[..], &["-o", pprof.to_str().unwrap()]].concat();
    assert_eq!(query(&collector.ui, "{}", &export), stacks);
    run(import(&collector.ui, &pprof, "second"));
    assert_eq!(
        query(&collector.ui, "service_name='second'", &earlier),
        stacks
    );
}

#[test]
fn view_shows_a_file_without_privileges_and_writes_nothing() {
    let folder = scratch();
    let (file, binary) = (
        folder.path().join("a.txt"),
        folder.path().join("pilotlight"),
    );
    fs::write(&file, "main;<b>& 30\nmain;parse 70\n").unwrap();
    let mut command = cmd!(pilotlight());
    if rustix::process::geteuid().is_root() {
        workload::copy(&pilotlight(), &binary);
        command = cmd!(
            tool("setpriv"),
            "--reuid=65534",
            "--regid=65534",
            "--clear-groups",
            binary
        );
    }
    command.arg("view").arg(&file).current_dir(folder.path());
    let entries = || fs::read_dir(folder.path()).unwrap().count();
    let before = entries();
    let mut view = Process::start(command);
    let [ui, link] = ["ui: ", "open: "].map(|prefix| view.wait_for_line(prefix));
    assert!(ui.starts_with("http://127.0.0.1:"), "{ui}");
    assert_eq!(Stacks::parse(&query(&ui, "{}", &[])).total(), 100);
    let page = browser::render(&link);
    assert!(
        page.contains("parse") && page.contains("&lt;b&gt;&amp;"),
        "{page}"
    );
    view.stop();
    assert_eq!(entries(), before);
}
