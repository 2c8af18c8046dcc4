//! The files of other profilers, as those really write them.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use pilotlight_tests::machine::{scratch, tool};
use pilotlight_tests::workload::{Build, source};
use pilotlight_tests::{Process, Stacks, cmd, java, needs_root, pilotlight, run};
use profiler_model::format::read;
use serde_json::Value;

fn stacks(file: &Path, options: &[&str]) -> Stacks {
    let mut query = cmd!(pilotlight(), "query", file, "-o", "-");
    query.args(options);
    Stacks::parse(&run(query))
}

#[test]
fn a_flight_recording_has_what_the_jdks_own_tool_prints() {
    let folder = scratch();
    let (bin, file) = (
        java::home(java::NEWEST).join("bin"),
        folder.path().join("a.jfr"),
    );
    let option = format!(
        "-J-XX:StartFlightRecording=settings=profile,filename={}",
        file.display()
    );
    let mut javac = cmd!(bin.join("javac"), option, "-d", folder.path());
    let sources = fs::read_dir(source("java"))
        .unwrap()
        .map(|it| it.unwrap().path());
    javac.args(sources.filter(|it| it.extension().is_some_and(|end| end == "java")));
    run(javac);
    // Recordings that are joined are one with several chunks.
    let profiles = read(&fs::read(&file).unwrap().repeat(2), "a.jfr").unwrap();

    for (class, event, field) in [
        ("jdk.ExecutionSample", "cpu-clock", None),
        (
            "jdk.ObjectAllocationSample",
            "alloc_sample_bytes",
            Some("weight"),
        ),
    ] {
        let print = cmd!(
            bin.join("jfr"),
            "print",
            "--json",
            "--stack-depth",
            "64",
            "--events",
            class,
            file
        );
        let printed: Value = serde_json::from_str(&run(print)).unwrap();
        let mut expected = BTreeMap::<_, u64>::new();
        for event in printed["recording"]["events"].as_array().unwrap() {
            let (values, none) = (&event["values"], Vec::new());
            let frames = values["stackTrace"]["frames"]
                .as_array()
                .unwrap_or(&none)
                .iter();
            let frames = Vec::from_iter(frames.map(|it| {
                let names = [&it["method"]["type"]["name"], &it["method"]["name"]]
                    .map(|it| it.as_str().unwrap());
                let name = profiler_model::java::function(names[0], names[1], "");
                (name, it["lineNumber"].as_u64().unwrap_or(0) as u32)
            }));
            let amount = field.map_or(1, |it| values[it].as_u64().unwrap());
            *expected
                .entry((frames, values["stackTrace"]["truncated"] == true))
                .or_default() += 2 * amount;
        }
        expected.retain(|_, amount| *amount > 0);
        let profile = profiles
            .iter()
            .find(|it| it.measure.event == event)
            .unwrap();
        let (tables, mut found) = (&profile.tables, BTreeMap::<_, u64>::new());
        for sample in &profile.samples {
            let stack = &tables[sample.stack];
            let frames = stack.locations.iter().flat_map(|&id| tables.frames(id));
            let frames = Vec::from_iter(frames.map(|it| (it.name.into_owned(), it.line)));
            *found
                .entry((frames, stack.ending == profiler_model::Ending::Truncated))
                .or_default() += sample.value;
        }
        assert!(expected.len() > 3, "{class}");
        assert_eq!(found, expected, "{class}");
    }
}

#[test]
fn a_cpuprofile_of_node_has_its_samples_as_wall_time() {
    let folder = scratch();
    let script = "function inner() { for (let i = 0, x = 0; i < 3e8; i++) x += i }\n\
                  function outer() { inner() }\nsetTimeout(outer, 300)";
    let mut node = cmd!(
        tool("node"),
        "--cpu-prof",
        "--cpu-prof-name=a.cpuprofile",
        "-e",
        script
    );
    node.current_dir(folder.path());
    run(node);
    let file = folder.path().join("a.cpuprofile");
    let (bytes, found) = (fs::read(&file).unwrap(), stacks(&file, &[]));
    found.assert_path("outer;inner");
    assert_eq!(found.with("(idle)").total(), 0);

    let (raw, profiles): (Value, _) = (
        serde_json::from_slice(&bytes).unwrap(),
        read(&bytes, "").unwrap(),
    );
    let nodes = raw["nodes"].as_array().unwrap().iter();
    let inner = Vec::from_iter(
        nodes
            .filter(|it| it["callFrame"]["functionName"] == "inner")
            .map(|it| &it["id"]),
    );
    let samples = raw["samples"]
        .as_array()
        .unwrap()
        .iter()
        .zip(&raw["timeDeltas"].as_array().unwrap()[1..]);
    let micros: i64 = samples
        .filter(|it| inner.contains(&it.0))
        .map(|it| it.1.as_i64().unwrap())
        .sum();
    let own = found.filter(|it| it.leaf() == "inner").total();
    assert!(own.abs_diff(micros as u64) < own / 20, "{own} and {micros}");
    assert!(profiles[0].notes[0].contains("idle"));
}

#[test]
fn py_spys_speedscope_has_its_seconds() {
    needs_root!();
    let folder = scratch();
    let file = folder.path().join("a.json");
    let script = "def inner():\n while True: pass\ndef outer(): inner()\nprint('ready', flush=True)\nouter()";
    let mut python = Process::start(cmd!("/usr/bin/python3", "-c", script));
    python.wait_for_line("ready");
    run(cmd!(
        tool("py-spy"),
        "record",
        "-f",
        "speedscope",
        "-d",
        "1",
        "-o",
        file,
        "-p",
        python.pid()
    ));
    let raw: Value = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
    let count = raw["profiles"][0]["samples"].as_array().unwrap().len() as u64;
    let found = stacks(&file, &["--mode", "wall"]);
    assert_eq!(
        found,
        Stacks::parse(&format!("<module>;outer;inner {count}0000"))
    );
}

#[test]
fn perf_data_is_unwound_and_named_by_perf() {
    needs_root!();
    let folder = scratch();
    let (file, program) = (
        folder.path().join("perf.data"),
        Build::of("basic.c").flags(&["-g"]).finish(),
    );
    let mut perf = cmd!(
        tool("perf"),
        "record",
        "-q",
        "-N",
        "-e",
        "cpu-clock",
        "-F",
        "499"
    );
    perf.args(["--call-graph", "dwarf,2048", "-o"])
        .arg(&file)
        .arg(program)
        .arg("200");
    run(perf);
    stacks(&file, &[])
        .of("basic")
        .assert_path("main;outer;inner");
    let mut without = cmd!(pilotlight(), "query", file);
    without.env("PATH", folder.path());
    Process::start(without)
        .finish()
        .assert_refused(&["perf.data", "`perf` cannot be run"]);
}
