//! `--request-labels`: what programs publish through Go's pprof, OpenTelemetry and our header.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;

use pilotlight_tests::machine::{IS_ARM64, conda, full_matrix, scratch, tool};
use pilotlight_tests::servers::{Collector, agent};
use pilotlight_tests::workload::{Build, install, program, source};
use pilotlight_tests::{
    Process, Recorder, Stack, Stacks, cmd, needs_root, pilotlight, recorder, run, wait_until,
};
use serde_json::Value;

/// Stands wherever a cookie, a password or a query string does.
pub const SECRET: &str = "Zq8hunter2Zq8";

/// Each of these labels becomes a frame, such as `[endpoint /search]` or `[no endpoint]`.
pub fn by(labels: &str) -> Recorder {
    recorder().options(&["--request-labels", "--by", labels])
}

/// Asserts that samples in `function` have these frames of labels, and never other values. Only
/// those from before the agent has examined the process may have none.
#[track_caller]
pub fn assert_labelled(stacks: &Stacks, function: &str, frames: &[&str]) {
    let labels = |stack: &Stack| Vec::from_iter(stack.user[..frames.len()].iter().cloned());
    let inside = stacks.with(function);
    inside.assert_often(&frames.concat(), |stack| labels(stack) == frames);
    inside.assert_never("another request's labels", |stack| {
        let mut pairs = labels(stack).into_iter().zip(frames);
        pairs.any(|(found, expected)| found != *expected && !found.starts_with("[no "))
    });
    let labelled = inside.filter(|stack| labels(stack) == frames).total();
    assert!(2 * labelled > inside.total(), "{inside}");
}

/// Searches all that a running agent has written, and all that the kernel has ever sent to it: the
/// ring buffer keeps what has been read. `sent` proves that the search reaches that far.
#[track_caller]
pub fn assert_secret_stayed(agent: &Process, sent: &str) {
    let holds = |bytes: &[u8], text: &str| {
        let (all, part) = (bytes.as_ptr().cast(), text.as_ptr().cast());
        // SAFETY: both lengths are those of the slices.
        !unsafe { libc::memmem(all, bytes.len(), part, text.len()) }.is_null()
    };
    let memory = File::open(format!("/proc/{}/mem", agent.pid())).unwrap();
    let maps = fs::read_to_string(format!("/proc/{}/maps", agent.pid())).unwrap();
    let mut was_sent = false;
    for line in maps.lines() {
        let is_map = line.ends_with("bpf-map");
        let mut numbers = line.split(['-', ' ']).map(|it| u64::from_str_radix(it, 16));
        let [start, end] = [(); 2].map(|()| numbers.next().unwrap().unwrap());
        if is_map || line.contains(" rw-p ") {
            let mut bytes = vec![0; (end - start) as usize];
            // Memory may have been unmapped meanwhile.
            let _ = memory.read_at(&mut bytes, start);
            assert!(!holds(&bytes, SECRET), "the secret is in {line}");
            was_sent |= is_map && holds(&bytes, sent);
        }
    }
    assert!(was_sent, "{sent} is in none of the maps of:\n{maps}");
}

fn assert_published(stacks: &Stacks) {
    let own = ["[tenant acme]", "[span_id b7ad6b7169203331]"];
    assert_labelled(stacks, "search", &["[endpoint /search]", own[0], own[1]]);
    assert_labelled(
        stacks,
        "checkout",
        &["[endpoint /checkout]", own[0], own[1]],
    );
    let none = ["[no endpoint]", "[no tenant]", "[no span_id]"];
    assert_labelled(stacks, "between", &none);
}

/// The guests' kernels run this too. The thread has been asleep since before the recording.
#[test]
fn the_headers_labels_are_on_running_and_sleeping_threads() {
    needs_root!();
    let stacks = by("endpoint,tenant,span_id")
        .options(&["--mode", "wall"])
        .follow(Process::gated(cmd!(program("labelled.c"), "100")))
        .stacks;
    assert_published(&stacks);
    let stuck = ["[endpoint /stuck]", "[no tenant]", "[no span_id]"];
    assert_labelled(&stacks, "stuck", &stuck);
}

#[test]
fn a_stripped_library_that_is_loaded_late_publishes_labels_too() {
    needs_root!();
    let folder = scratch();
    let (host, text) = (folder.path().join("host"), folder.path().join("host.c"));
    // The library comes just after the process has first been examined.
    let code = "#include <dlfcn.h>\n#include <time.h>\nint main(int n, char **v) { \
        while (clock() < CLOCKS_PER_SEC / 50); \
        int (*run)(int, char **) = dlsym(dlopen(v[1], RTLD_NOW), \"run\"); run(n, v); }";
    fs::write(&text, code).unwrap();
    run(cmd!(tool("musl-gcc"), "-o", host, text));
    let flags = [
        "-shared",
        "-fPIC",
        "-s",
        "-Dmain=run",
        "-DPILOTLIGHT_DYNAMIC_TLS",
    ];
    let library = Build::of("labelled.c").compiler("musl-gcc").flags(&flags);
    let command = cmd!(host, library.named("liblabelled.so").finish(), "100");
    assert_published(&by("endpoint,tenant,span_id").command(command).stacks);
}

#[test]
fn the_default_output_ranks_endpoints_or_says_why_not() {
    needs_root!();
    let record = |options: &[&str], program: &Path| {
        let mut command = cmd!(pilotlight(), "record", "-F", "999");
        command.args(options).arg("--").arg(program).arg("60");
        Process::start(command).finish().succeeded().stderr
    };
    let (labelled, folder) = (program("labelled.c"), scratch());
    let text = record(&["--request-labels"], &labelled);
    assert!(text.contains("s  endpoint /search\n"), "{text}");
    let text = record(&["--by", "endpoint"], &labelled);
    assert!(
        text.contains("no sample has the label endpoint, which takes --request-labels"),
        "{text}"
    );

    let mut bytes = fs::read(labelled).unwrap();
    let anchor = bytes.windows(13).position(|it| it == b"pilotlight\0\0\x01");
    bytes[anchor.unwrap() + 12] = 3;
    install(&folder.path().join("later"), &bytes);
    let text = record(&["--request-labels"], &folder.path().join("later"));
    for expected in [
        "No sample has a request's",
        "labels by version 3 of the contract",
    ] {
        assert!(text.contains(expected), "{text}");
    }
}

fn assert_go_labels(program: &Path) {
    let stacks = by("tenant,span_id,key8,sql,program_state")
        .follow(Process::gated(cmd!(program, "300")))
        .stacks;
    let none = ["tenant", "span_id", "key8", "sql", "program_state"].map(|it| format!("[no {it}]"));
    let none = none.each_ref().map(String::as_str);
    assert_labelled(&stacks, "main.unlabelled", &none);
    let small = ["[tenant acme]", "[span_id b7ad6b7169203331]"];
    assert_labelled(&stacks, "main.small", &[&small, &none[2..]].concat());
    let large = [
        "[tenant zürich]",
        none[1],
        "[key8 8]",
        "[sql {long}]",
        "[program_state mine]",
    ];
    assert_labelled(&stacks, "main.large", &large);
}

#[test]
fn each_goroutine_of_a_stripped_program_has_its_own_pprof_labels() {
    needs_root!();
    let flags = ["-buildmode=pie", "-ldflags=-s -w"];
    assert_go_labels(&Build::of("pprof_labels.go").flags(&flags).finish());
    // An arm64 guest has no compiler for Go.
    if IS_ARM64 {
        return;
    }
    let folder = scratch();
    assert_go_labels(&crate::go::newest(folder.path(), "pprof_labels.go", &flags));
    if full_matrix() {
        // The last release whose labels are a map.
        let old = folder.path().join("old");
        let mut build = cmd!(
            conda("go", "go"),
            "build",
            "-o",
            old,
            source("pprof_labels.go")
        );
        build.envs([("GOTOOLCHAIN", "go1.23.12"), ("CGO_ENABLED", "0")]);
        build.env_remove("GOROOT");
        run(build);
        assert_go_labels(&old);
    }
}

#[test]
fn a_thread_contexts_attributes_are_labels_and_its_secrets_stay() {
    needs_root!();
    let data = scratch();
    let collector = Collector::start(data.path());
    let mut workload = Process::gated(cmd!(program("thread_context.c")));
    let options = [
        "--request-labels",
        "--interval",
        "1s",
        "--pid",
        &workload.pid(),
    ];
    let agent = agent(&collector.grpc, &options);
    workload.send(&format!("\n{SECRET}"));
    let selector = r#"{tenant="acme", endpoint="/carts/:cart", cloud_region="north",
        trace_id="00000000000000000000000000000001", span_id="0000000000000002"}"#;
    wait_until(|| (collector.query(selector).with("traced").total() > 100).then_some(()))
        .unwrap_or_else(|| panic!("{}", collector.query("{}")));
    drop(workload);
    assert_secret_stayed(&agent, "/carts/:cart");
    agent.stop();
    let labelled = collector.query(r#"{endpoint!=""}"#);
    labelled.assert_never("a context that is not valid", |it| it.has("half_written"));
    assert_eq!(collector.query(r#"{endpoint="/early"}"#).total(), 0);
}

#[test]
fn ddtraces_spans_arrive_as_links_with_its_resource() {
    needs_root!();
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/peers/otlp_receiver.py");
    let mut receiver = Process::start(cmd!(tool("python3"), script));
    let mut workload = Process::gated(cmd!(tool("python3"), "-B", source("requests/traced.py")));
    let options = [
        "--request-labels",
        "--service-from-env",
        "--pid",
        &workload.pid(),
    ];
    let agent = agent(&receiver.wait_for_line("grpc: "), &options);
    workload.release();
    workload.wait_for_line("done");
    agent.stop();

    let printed = receiver.stdout();
    let samples = printed.lines().skip(1).map(serde_json::from_str);
    let samples: Vec<Value> = samples.map(Result::unwrap).collect();
    for function in ["first", "second", "untraced"] {
        let expected = match function {
            "untraced" => String::new(),
            _ => workload.wait_for_line(&format!("{function} ")),
        };
        let mut right = 0;
        for sample in &samples {
            if sample["leaf_first"]
                .as_array()
                .unwrap()
                .contains(&function.into())
            {
                let link = sample["link"].as_str().unwrap();
                assert!(link == expected || link.is_empty(), "{expected}: {sample}");
                assert!(
                    sample["trace_id"].is_null() && sample["span_id"].is_null(),
                    "{sample}"
                );
                let keys = [
                    "service.name",
                    "service.version",
                    "deployment.environment.name",
                ];
                if link == expected && keys.map(|key| &sample[key]) == ["till", "4.2", "staging"] {
                    right += sample["count"].as_u64().unwrap();
                }
            }
        }
        assert!(right > 50, "{right} in {function}: {printed}");
    }
}
