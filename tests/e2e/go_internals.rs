//! What is found of Go's runtime in a stripped program equals the symbols and DWARF of its build.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::Path;

use pilotlight_tests::machine::{scratch, tool};
use pilotlight_tests::workload::{Build, program};
use pilotlight_tests::{cmd, run};

fn found_in(program: &Path) -> BTreeMap<String, String> {
    let found = profiler_user::golang::internals_of(&File::open(program).unwrap()).unwrap();
    (found.into_iter().filter(|(name, _)| !name.ends_with("._"))).collect()
}

/// Returns where the thread-local `g` was found, of which the symbols say nothing.
#[track_caller]
fn check(built: &Path, minor: &str) -> (String, String) {
    let folder = scratch();
    let stripped = folder.path().join("stripped");
    run(cmd!("strip", "-o", stripped, built));
    let mut found = found_in(&stripped);
    assert_eq!(found, found_in(built));
    assert_eq!(found.remove("minor").unwrap(), minor);
    let mut places = ["g offset", "g slot"].into_iter();
    let thread_local = places.find_map(|name| found.remove_entry(name)).unwrap();

    let reasons = found.get_mut("reasons").unwrap();
    assert!(reasons.starts_with(";GC assist marking;IO wait;"));
    assert!(reasons.contains(";sync.Mutex.Lock;"), "{reasons}");
    *reasons = reasons.split(';').count().to_string();

    let facts = run(cmd!(program("debug_facts.go"), built));
    let facts = facts.lines().map(|line| line.split_once('\t').unwrap());
    let facts = BTreeMap::from_iter(facts.map(|(name, value)| (name.into(), value.into())));
    assert!(facts.len() > 100);
    assert_eq!(found, facts);
    thread_local
}

#[test]
fn plain_and_position_independent_programs() {
    for mode in ["-buildmode=exe", "-buildmode=pie"] {
        let built = Build::of("inlined.go").flags(&[mode]).finish();
        assert_eq!(check(&built, "26"), ("g offset".into(), "-8".into()));
    }
}

#[test]
fn the_newest_release() {
    let folder = scratch();
    let built = crate::go::newest(folder.path(), "inlined.go", &[]);
    assert_eq!(check(&built, "27"), ("g offset".into(), "-8".into()));
}

#[test]
fn an_external_linker_that_leaves_pointers_to_the_loader() {
    let flags = ["-buildmode=pie", "-ldflags=-extldflags=-fuse-ld=lld"];
    let built = Build::of("switches.go").flags(&flags).finish();
    let (name, offset) = check(&built, "26");
    assert_eq!(name, "g offset");
    assert!((-256..0).contains(&offset.parse::<i64>().unwrap()));
}

/// Debian 12 builds it with Go 1.19, and strips it.
#[test]
fn a_packaged_program() {
    let found = found_in(&tool("prometheus"));
    let fields = ["runtime.g.m", "runtime.m.curg", "runtime.g.labels"].map(|name| &found[name]);
    assert_eq!(fields, ["48 8", "192 8", "360 8"]);
    assert!(found["reasons"].contains(";chan receive;"));
    assert!(found.contains_key("runtime.allglen") && found.contains_key("runtime.mbuckets"));
}
