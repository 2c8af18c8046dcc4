//! Where a collector finds source, what it says of it, and where a profile cannot lead it.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::symlink;

use pilotlight_tests::machine::{scratch, tool};
use pilotlight_tests::servers::Collector;
use pilotlight_tests::{Process, cmd, pilotlight, run};
use profiler_collector::api::{SourceAnswer, SourceFile};
use profiler_model::{Ending, LabelsId, Language, Location, Profile};

use crate::store_client::{MILLISECOND, START_MS, THAT_DAY, empty, json, send, start};

/// Three samples at line 2 of a Python function `work`, for each set of labels.
pub fn profile(file: &str, processes: &[&[(&str, &str)]]) -> Profile {
    let mut profile = empty();
    let function = profile.tables.add_function("work", file, 1);
    let location = profile
        .tables
        .add_location(Location::named(function, 2, Language::Python));
    let stack = profile.tables.add_stack(vec![location], Ending::Complete);
    for labels in processes {
        let process = profile.tables.add_labels(labels.iter().copied());
        profile.add_sample(
            stack,
            process,
            LabelsId::EMPTY,
            Some(START_MS * MILLISECOND),
            3,
        );
    }
    profile
}

pub fn script(body: &str) -> String {
    format!("def work():\n    {body}\n")
}

/// A sample of a C function `work` at each of these offsets of a binary called `app`.
pub fn native(file: &str, build_id: &str, offsets: impl IntoIterator<Item = u64>) -> Profile {
    let mut profile = empty();
    let module = Some(profile.tables.add_module("app", build_id));
    let function = profile.tables.add_function("work", file, 1);
    for address in offsets {
        let location = profile.tables.add_location(Location {
            module,
            address,
            ..Location::named(function, 2, Language::Native)
        });
        let stack = profile.tables.add_stack(vec![location], Ending::Complete);
        profile.add_sample(
            stack,
            LabelsId::EMPTY,
            LabelsId::EMPTY,
            Some(START_MS * MILLISECOND),
            1,
        );
    }
    profile
}

/// Sends the profile under a label of its own, and asks for its source.
#[track_caller]
fn ask(collector: &Collector, mut profile: Profile) -> SourceFile {
    let case = fastrand::u64(..);
    profile.set_labels(&[("case".into(), case.to_string())]);
    send(
        collector,
        &profiler_proto::encode(&profile, u128::from(case) << 64),
    );
    let selector = format!("{{case=\"{case}\"}}");
    let params = [
        THAT_DAY[0],
        THAT_DAY[1],
        ("selector", &selector),
        ("function", "work"),
    ];
    let mut answer: SourceAnswer =
        serde_json::from_value(json(collector, "source", &params)).unwrap();
    answer.files.remove(0)
}

/// The text of the sampled line, whose cost is there with or without it.
#[track_caller]
fn sampled(file: &SourceFile) -> &str {
    let line = file.lines.iter().find(|line| line.total > 0).unwrap();
    assert_eq!((line.line, line.self_), (2, line.total));
    line.text.trim()
}

#[test]
fn git_gives_the_revision_that_ran_or_says_that_it_may_not() {
    let (work, state) = (scratch(), scratch());
    let git = |words: &[&str]| {
        let mut git = cmd!(
            tool("git"),
            "-C",
            work.path(),
            "-c",
            "user.name=a",
            "-c",
            "user.email=a@b"
        );
        git.args(words).env("GIT_CONFIG_GLOBAL", "/dev/null");
        run(git).trim().to_owned()
    };
    git(&["init", "-b", "main"]);
    let commits = ["first", "second", "third"].map(|body| {
        for (folder, body) in [("cart", body), ("services/pay/cart", "pay")] {
            fs::create_dir_all(work.path().join(folder)).unwrap();
            fs::write(work.path().join(folder).join("a view.py"), script(body)).unwrap();
        }
        git(&["add", "."]);
        git(&["commit", "-m", body]);
        git(&["rev-parse", "HEAD"])
    });
    git(&["tag", "-a", "-m", "release", "v1.0", &commits[0]]);
    let mirror = state.path().join("shop.git");
    git(&["clone", "--mirror", ".", mirror.to_str().unwrap()]);
    let config = state.path().join("collector.toml");
    fs::write(
        &config,
        format!("[source_git]\n'https://example.com/shop.git' = {mirror:?}"),
    )
    .unwrap();
    let collector = start(
        &state.path().join("data"),
        &["--config", config.to_str().unwrap()],
    );

    let (shop, file) = (
        ("service_repository", "https://example.com/shop"),
        "/app/cart/a view.py",
    );
    let (git_ref, version) = ("service_git_ref", "service_version");
    let described = format!("0.9-4-g{}", &commits[1][..8]);
    let written = state.path().join("written");
    let option = format!("--output={}", written.display());
    for (label, body, warning) in [
        ((git_ref, &*commits[0]), "first", ""),
        ((git_ref, "v1.0"), "first", ""),
        ((version, "1.0"), "first", ""),
        ((version, &*described), "second", ""),
        ((git_ref, "main"), "third", "main may have moved"),
        ((version, "2.0"), "third", "has no revision 2.0"),
        (
            ("service_root_path", "services/pay"),
            "pay",
            "No revision is known",
        ),
        (
            (git_ref, "HEAD~2"),
            "third",
            "may not be the revision HEAD~2",
        ),
        ((git_ref, ":/first"), "third", "may not be"),
        ((git_ref, "v1.0\nmain"), "third", "may not be"),
        ((git_ref, &*option), "third", "may not be"),
    ] {
        let found = ask(&collector, profile(file, &[&[shop, label]]));
        assert_eq!(sampled(&found), body, "{label:?}: {found:#?}");
        assert_eq!(
            found.warning.is_empty(),
            warning.is_empty(),
            "{label:?}: {found:#?}"
        );
        assert!(found.warning.contains(warning), "{label:?}: {found:#?}");
    }
    assert!(!written.exists());
    let (old, new) = (
        [shop, (version, "1.0"), ("host", "a")],
        [shop, (version, &*described)],
    );
    let mixed = ask(&collector, profile(file, &[&old, &old[..2], &new]));
    assert_eq!(sampled(&mixed), "first");
    assert!(mixed.warning.contains("2 revisions"), "{mixed:#?}");
    // Another project has a v1.0 too, and a library a file of that name.
    let others = [
        ("service_repository", "https://example.com/other"),
        (version, "1.0"),
    ];
    assert_eq!(sampled(&ask(&collector, profile(file, &[&others]))), "");
    let library = profile("/usr/lib/python3.11/cart/a view.py", &[&old]);
    assert_eq!(sampled(&ask(&collector, library)), "");
}

#[test]
fn no_name_leads_out_of_a_folder_or_to_what_is_not_source() {
    let (outer, data) = (scratch(), scratch());
    let (root, secret) = (outer.path().join("root"), outer.path().join("secret.py"));
    fs::create_dir_all(root.join(".git")).unwrap();
    for file in [&secret, &root.join(".env"), &root.join(".git/config")] {
        fs::write(file, script("secret")).unwrap();
    }
    fs::write(root.join("good.py"), script("good")).unwrap();
    fs::write(root.join("binary.py"), script("\0")).unwrap();
    fs::File::create(root.join("huge.py"))
        .unwrap()
        .set_len(1 << 30)
        .unwrap();
    for (target, link) in [
        (&*secret, "absolute.py"),
        ("..".as_ref(), "up"),
        ("good.py".as_ref(), "inner.py"),
    ] {
        symlink(target, root.join(link)).unwrap();
    }
    run(cmd!("mkfifo", root.join("pipe.py")));
    let collector = start(
        data.path(),
        &["--source-dir", &format!("/app={}", root.display())],
    );
    for (file, body, warning) in [
        ("/app/good.py", "good", "changed after sampling began"),
        (
            "/app/lib/../inner.py",
            "good",
            "changed after sampling began",
        ),
        ("/application/good.py", "", "not found"),
        (secret.to_str().unwrap(), "", "not found"),
        ("/app/../secret.py", "", "not found"),
        ("../secret.py", "", "not found"),
        ("/app/absolute.py", "", "leads out"),
        ("/app/up/secret.py", "", "leads out"),
        ("/app/.env", "", "hidden"),
        ("/app/.git/config", "", "hidden"),
        ("/app/pipe.py", "", "not a regular file"),
        ("/app/binary.py", "", "not text"),
        ("/app/huge.py", "", "larger than"),
        ("/app/good.py\n", "", "not a path"),
    ] {
        let found = ask(&collector, profile(file, &[&[]]));
        assert_eq!(sampled(&found), body, "{file}: {found:#?}");
        assert!(found.warning.contains(warning), "{file}: {found:#?}");
    }
}

#[test]
fn a_file_is_charged_to_the_query_and_a_silent_server_costs_only_the_text() {
    let (root, data) = (scratch(), scratch());
    fs::write(root.path().join("long.py"), script("pass").repeat(200_000)).unwrap();
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://ada:password@{}", silent.local_addr().unwrap());
    let limits = ["--query-memory", "8MiB", "--query-timeout", "6s"];
    let places = [
        "--source-dir",
        root.path().to_str().unwrap(),
        "--source-debuginfod",
        &url,
    ];
    let collector = start(data.path(), &[limits, places].concat());
    let found = ask(&collector, native("/src/work.c", "abcdef", [1]));
    assert!(
        found.warning.contains("debuginfod at 127.0.0.1: timeout"),
        "{found:#?}"
    );
    assert_eq!(sampled(&found), "");

    send(
        &collector,
        &profiler_proto::encode(&profile("long.py", &[&[]]), 1),
    );
    let params = [
        THAT_DAY[0],
        THAT_DAY[1],
        ("function", "work"),
        ("origin", "long.py"),
    ];
    let (status, body) = crate::store_client::get(&collector, "source", &params);
    assert!(
        status == 422 && body.contains("needs over"),
        "{status} {body}"
    );
}

#[test]
fn a_bad_place_stops_the_collector_at_its_start() {
    let folder = scratch();
    for (option, value, cause) in [
        ("--source-dir", "/app=/no/such/folder", "/no/such/folder"),
        (
            "--source-git",
            folder.path().to_str().unwrap(),
            "not a git repository",
        ),
        ("--source-debuginfod", "localhost:8002", "http://"),
    ] {
        let collector = cmd!(
            pilotlight(),
            "collector",
            "--data-dir",
            folder.path(),
            option,
            value
        );
        Process::start(collector)
            .finish()
            .assert_refused(&[option, cause]);
    }
}
