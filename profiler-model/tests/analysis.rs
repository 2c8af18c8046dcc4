//! Functions' identities, the user's own code, hidden frames and waits.

use std::collections::BTreeMap;

use profiler_model::analysis::{Functions, Ownership, View, Waits, Wanted};
use profiler_model::format::{self, Format, Options, labels};
use profiler_model::{
    Ending, Language, Line, Location, LocationId, Measure, Profile, Tables, label,
};
use proptest::prelude::*;

/// `name|file|module|start`, with any of the last three left out. `a+b` is `a` inlined into `b`.
fn location(tables: &mut Tables, text: &str) -> LocationId {
    let mut location = Location::default();
    for frame in text.split('+') {
        let mut parts = frame.split('|');
        let [name, file, module, start] = [(); 4].map(|()| parts.next().unwrap_or_default());
        let start = start.parse().unwrap_or(1);
        location.lines.push(Line {
            function: tables.add_function(name, file, start),
            line: if file.is_empty() { 0 } else { start + 1 },
        });
        location.module = (!module.is_empty()).then(|| tables.add_module(module, ""));
        location.language = match file.rsplit('.').next().unwrap() {
            _ if module == "vmlinux" => Language::Kernel,
            _ if name == "preg_match" => Language::Php,
            "php" => Language::Php,
            "go" => Language::Go,
            "js" => Language::JavaScript,
            _ if module.is_empty() => Language::Python,
            _ => Language::Native,
        };
    }
    tables.add_location(location)
}

/// Each stack is root first, and may start with its state and a space.
fn profile(stacks: &[(&str, u64)]) -> Profile {
    let mut profile = Profile::new(Measure::wall_clock(1));
    for &(stack, value) in stacks {
        let (state, stack) = stack.split_once(' ').unwrap_or(("running", stack));
        let tables = &mut profile.tables;
        let frames = stack.rsplit(';').map(|it| location(tables, it)).collect();
        let stack = tables.add_stack(frames, Ending::Complete);
        let [process, own] =
            [(label::PROCESS_NAME, "app"), (label::STATE, state)].map(|it| tables.add_labels([it]));
        profile.add_sample(stack, process, own, None, value);
    }
    profile
}

fn rows(profile: &Profile, lines: bool) -> Vec<String> {
    let rows = Functions::new(profile, &Ownership::default(), lines).rows();
    let rows = rows.iter().zip(labels(&rows));
    rows.map(|(row, label)| format!("{label} {} {}", row.own, row.total))
        .collect()
}

#[test]
fn a_function_is_its_name_and_its_file_or_module() {
    let profile = profile(&[
        ("process|orders.py;validate|orders.py;process|images.py", 9),
        ("(anonymous)|a.js||3", 5),
        ("(anonymous)|a.js||8", 4),
        ("init|a.c|/bin/app", 3),
        ("init|b.c|/bin/app", 2),
        ("named|a.js||3;named|a.js||8", 1),
    ]);
    let expected = [
        "process (images.py) 9 9",
        "(anonymous) (a.js:3) 5 5",
        "(anonymous) (a.js:8) 4 4",
        "init (a.c) 3 3",
        "init (b.c) 2 2",
        "named (a.js) 1 1",
        "process (orders.py) 0 9",
        "validate (orders.py) 0 9",
    ];
    assert_eq!(rows(&profile, false), expected);

    let functions = Functions::new(&profile, &Ownership::default(), true);
    let calls = |origin| {
        functions.calls(Wanted {
            name: "process",
            origin,
            start_line: 0,
        })
    };
    assert_eq!(
        [calls("").functions.len(), calls("ages.py").functions.len()],
        [2, 0]
    );
    assert_eq!((calls("orders.py").own, calls("images.py").own), (0, 9));
    for typed in ["VALID", "valdiate"] {
        assert_eq!(labels(&functions.like(typed)), ["validate (orders.py)"]);
    }
    assert!(functions.like("nothing").is_empty());
}

#[test]
fn a_saved_file_keeps_its_frames_types() {
    let mut saved = profile(&[(
        "{main}|index.php;preg_match;pcre2_match||/usr/lib/libpcre2.so",
        5,
    )]);
    saved.set_whole_run(true);
    let mut file = Vec::new();
    Format::Pprof
        .write(&saved, Options::default(), &mut file)
        .unwrap();
    let mut read = format::read(&file, "a.pb.gz").unwrap().remove(0);
    assert!(read.is_whole_run());
    read.show_scripts(false);
    assert_eq!(
        rows(&read, false),
        ["preg_match 5 5", "{main} (index.php) 0 5"]
    );
    read.show_scripts(true);
    assert_eq!(rows(&read, true), ["{main} (index.php:2) 5 5"]);
}

#[test]
fn own_code_is_what_no_package_manager_or_runtime_brought() {
    let is_mine = |frame: &str, ownership: &Ownership| {
        let tables = &mut Tables::default();
        let id = location(tables, frame);
        ownership.of(tables, id).all(|it| it)
    };
    for frame in [
        "view|/srv/shop/views.py",
        "render|/usr/share/mediawiki/includes/Parser.php",
        "main.serve|/src/shop/main.go|/bin/shop",
        "shop/internal/db.Query|shop/internal/db/db.go|/bin/shop",
        "go.example.com/shop.Run|/src/shop/run.go|/bin/shop",
        "shop::run|/src/shop/src/library.rs|/src/shop/target/release/shop",
        "work||/opt/shop/libshop.so",
        "ngx_http_handler||/usr/sbin/nginx",
    ] {
        assert!(is_mine(frame, &Ownership::default()), "{frame}");
    }
    for frame in [
        "get|/srv/venv/lib/python3.12/site-packages/django/db.py",
        "loads|/usr/lib/python3.11/json/__init__.py",
        "<module>|/srv/venv/bin/gunicorn",
        "run|vendor/slim/App.php",
        "next|/srv/node_modules/router/index.js",
        "emit|node:events",
        "readSync|ext:deno_io/12_io.js",
        "preg_match",
        "net/http.(*conn).serve|/usr/local/go/src/net/http/server.go|/bin/shop",
        "github.com/a/b.F|github.com/a/b@v1.2.3/f.go|/bin/shop",
        "serde::de|/home/a/.cargo/registry/src/x/serde-1/de.rs|/bin/shop",
        "core::fmt::write||/bin/shop",
        "malloc||/usr/lib/x86_64-linux-gnu/libc.so.6",
        "PyList_New||/usr/bin/python3.11",
        "schedule||vmlinux",
    ] {
        assert!(!is_mine(frame, &Ownership::default()), "{frame}");
    }
    let adjusted = Ownership {
        mine: vec!["site-packages/shop/".into()],
        not_mine: vec!["site-packages/shop/generated/".into()],
    };
    assert!(is_mine("a|/lib/site-packages/shop/a.py", &adjusted));
    assert!(!is_mine(
        "a|/lib/site-packages/shop/generated/a.py",
        &adjusted
    ));
}

#[test]
fn idle_threads_are_set_aside_and_a_wait_for_a_connection_is_not() {
    let thread =
        "sleeping _bootstrap|/lib/python3.11/threading.py;run|/lib/python3.11/threading.py";
    let get = "Queue.get|/lib/python3.11/queue.py;Condition.wait|/lib/python3.11/threading.py";
    let library = |name: &str| format!("{name}|/site-packages/{name}.py");
    let [idle, starved] = [
        format!("{thread};{};{get}", library("pool")),
        format!(
            "{thread};{};view|/app/views.py;{};{get}",
            library("pool"),
            library("connect")
        ),
    ];
    let profile = profile(&[
        (&idle, 900),
        (
            "sleeping start_thread||/lib/libc.so.6;uv_cond_wait||/usr/bin/node",
            800,
        ),
        (&starved, 30),
        ("view|/app/views.py;PyList_New||/usr/bin/python3", 20),
    ]);
    let waits = Waits::new(&profile, &Ownership::default());
    let busy = waits.busy.iter().map(|it| {
        (
            &*it.place.function.name,
            it.state,
            &*it.call,
            it.place.total,
        )
    });
    let expected = [
        ("view", "sleeping", "connect", 30),
        ("view", "running", "", 20),
    ];
    assert_eq!(Vec::from_iter(busy), expected);
    assert_eq!(
        Vec::from_iter(waits.idle.iter().map(|it| it.place.total)),
        [900, 800]
    );
}

const FRAMES: &[&str] = &[
    "own|/app/a.py",
    "lib|/site-packages/b.py",
    "work|/src/c.c|/bin/app",
    "size|/usr/include/v.h|/bin/app+work|/src/c.c|/bin/app",
    "schedule||vmlinux",
];

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(17), ..Default::default() })]

    #[test]
    fn a_hidden_frames_time_goes_to_its_caller(
        stacks in prop::collection::vec((prop::collection::vec(0..FRAMES.len(), 1..7), 1..100_u64), 1..8),
        [no_native, no_kernel, only_mine, focus] in any::<[bool; 4]>(),
    ) {
        let texts = Vec::from_iter(stacks.iter().map(|it| Vec::from_iter(it.0.iter().map(|&at| FRAMES[at])).join(";")));
        let mut profile = profile(&Vec::from_iter(texts.iter().zip(&stacks).map(|(text, it)| (&**text, it.1))));
        let focus = focus.then(|| "lib".to_owned());
        profile.show(&View { no_native, no_kernel, only_mine, focus: focus.clone(), ..View::default() });

        let mut expected = BTreeMap::new();
        for (text, (_, value)) in texts.iter().zip(&stacks) {
            let names = text.split(';').flat_map(|it| it.rsplit('+')).map(|it| it.split('|').next().unwrap());
            let mut names = Vec::from_iter(names.skip_while(|it| focus.as_ref().is_some_and(|name| name != it)));
            let (is_kept, has_script) = (!names.is_empty(), names.contains(&"own") || names.contains(&"lib"));
            names.retain(|&name| match name {
                "schedule" => !no_kernel && !only_mine,
                "work" | "size" if no_native && has_script => false,
                _ => !only_mine || name == "own" || name == "work",
            });
            if is_kept {
                *expected.entry(names.last().unwrap_or(&"[hidden]").to_string()).or_insert(0) += value;
            }
        }
        let rows = Functions::new(&profile, &Ownership::default(), false).rows();
        let own = rows.iter().filter(|row| row.own > 0).map(|row| (row.function.name.to_string(), row.own));
        prop_assert_eq!(BTreeMap::from_iter(own), expected);
    }
}
