//! Every capture goes through the kernel's steps and the agent's naming, and gives the stack that
//! its runtime printed. `cargo xtask capture` makes the files anew.

use std::fs;
use std::path::Path;

use profiler_user::capture::{Capture, Stack};

fn captures() -> Vec<(String, Capture)> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/captures");
    let files = fs::read_dir(folder.join(std::env::consts::ARCH)).unwrap();
    let mut all = Vec::from_iter(files.map(|file| {
        let path = file.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap().to_owned();
        (
            name,
            Capture::parse(&fs::read_to_string(path).unwrap()).unwrap(),
        )
    }));
    all.sort_by(|a, b| a.0.cmp(&b.0));
    let runtimes = [
        "bun-", "deno-", "dotnet-", "java-", "jsc-", "lua-", "luajit-", "node-", "otp-", "perl-",
        "php-", "python-", "ruby-",
    ];
    for runtime in runtimes {
        assert!(
            all.iter().any(|(name, _)| name.starts_with(runtime)),
            "{runtime}"
        );
    }
    all
}

fn frames(stack: &Stack) -> Vec<String> {
    let functions = stack.functions.iter();
    functions
        .map(|it| it.as_ref().map_or("?".into(), ToString::to_string))
        .collect()
}

#[test]
fn each_capture_gives_its_runtimes_own_backtrace() {
    for (name, capture) in captures() {
        let (stack, mut expected) = (capture.replay().unwrap(), capture.backtrace);
        // These have lines only for calls: see docs/node.md, docs/ruby.md and docs/arm64.md.
        let is_vague = name.starts_with("deno-") && name.ends_with("-default")
            || name.ends_with("-yjit")
            || cfg!(target_arch = "aarch64") && name.ends_with("-jit");
        let found = frames(&stack);
        if is_vague && found.last().unwrap().ends_with(":0)") {
            let leaf = expected.last_mut().unwrap();
            leaf.replace_range(leaf.rfind(':').unwrap().., ":0)");
        }
        assert_eq!((found, stack.flaw), (expected, None), "{name}");
        assert!(!stack.needs_hints, "{name}");
    }
}

#[test]
fn damaged_memory_ends_a_walk_within_its_limits() {
    let mut random = fastrand::Rng::with_seed(1);
    for (name, capture) in captures() {
        let (whole, mut changed) = (frames(&capture.replay().unwrap()), 0);
        for _ in 0..60 {
            let mut damaged = capture.clone();
            let mut spans = Vec::from_iter(damaged.memory());
            for _ in 0..random.usize(1..8) {
                let count = spans.len();
                let span = &mut spans[random.usize(..count)];
                span[random.usize(..span.len())] ^= 1 << random.u8(..8);
            }
            let stack = damaged.replay().unwrap();
            assert!(
                stack.functions.len() <= profiler_unwind::walk::MAX_WORDS,
                "{name}"
            );
            changed += usize::from(frames(&stack) != whole);
        }
        assert!(changed > 0, "{name} does not depend on its memory");
    }
}

#[test]
fn no_capture_has_a_path_of_the_machine_that_made_it() {
    for (name, mut capture) in captures() {
        let backtrace = capture.backtrace.join(";");
        assert!(
            backtrace
                .split(" (")
                .skip(1)
                .all(|place| place.starts_with("/tmp/workload-")
                    || place.contains(".java:") && !place.starts_with('/')),
            "{name}"
        );
        for span in capture.memory() {
            let text = String::from_utf8_lossy(span);
            for part in ["/home/", "/root/", "/.cache/", "/tests/workloads/"] {
                assert!(!text.contains(part), "{name}: {text}");
            }
        }
    }
}

#[test]
fn another_file_is_refused_with_the_reason() {
    let refusal = |text: &str| Capture::parse(text).err().unwrap().to_string();
    assert_eq!(refusal("{}"), "this is no capture");
    let text = serde_json::to_string(&captures()[0].1).unwrap();
    assert!(refusal(&text.replace(r#""format":1"#, r#""format":2"#)).contains("of format 2"));
}
