//! Merging a profile down to a price, and the cost of selectors.

use std::collections::BTreeMap;

use profiler_model::format::{Format, Options, read};
use profiler_model::{Price, Profile, Selector};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn stacks(profile: &Profile) -> Vec<(Vec<String>, u64)> {
    let mut text = Vec::new();
    Format::Folded
        .write(profile, Options::default(), &mut text)
        .unwrap();
    let text = String::from_utf8(text).unwrap();
    let lines = text.lines().map(|line| line.split_once(' ').unwrap());
    let stacks = lines.map(|(path, value)| {
        (
            path.split(';').map(String::from).collect(),
            value.parse().unwrap(),
        )
    });
    stacks.collect()
}

/// The time of each call, and of each root and leaf as a call from or to nothing.
fn calls(profile: &Profile) -> BTreeMap<[String; 2], u64> {
    let mut calls = BTreeMap::new();
    for (path, value) in stacks(profile) {
        let path = [vec![String::new()], path, vec![String::new()]].concat();
        for call in path
            .array_windows()
            .filter(|call| !call.contains(&"[merged]".into()))
        {
            *calls.entry(call.clone()).or_default() += value;
        }
    }
    calls
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn merging_keeps_the_total_and_the_price_and_invents_nothing(
        paths in prop::collection::vec((prop::collection::vec(0..40u8, 1..9), 1..50u64), 1..300),
        bytes in 0..120_000usize,
    ) {
        let line = |(path, value): &(Vec<u8>, u64)| format!("{} {value}\n", Vec::from_iter(path.iter().map(|n| format!("f{n}"))).join(";"));
        let whole = read(String::from_iter(paths.iter().map(line)).as_bytes(), "").unwrap().remove(0);
        let mut merged = whole.clone();
        merged.merge_smallest(Price::TEXT, bytes);
        prop_assert_eq!(merged.total(), whole.total());
        prop_assert!(Price::TEXT.of(&merged) <= bytes + 2048);
        let truth = calls(&whole);
        for (call, time) in calls(&merged) {
            prop_assert!(truth.get(&call) >= Some(&time), "{call:?}");
        }
    }
}

#[test]
fn light_functions_are_merged_between_heavy_ones() {
    let light = String::from_iter((0..500).map(|n| format!("main;run;f{n};write 1\n")));
    let mut profile = read((light + "main;parse 400\n").as_bytes(), "")
        .unwrap()
        .remove(0);
    profile.merge_smallest(Price::TEXT, 9000);
    let shown = Vec::from_iter(
        stacks(&profile)
            .into_iter()
            .map(|(path, value)| format!("{} {value}", path.join(";"))),
    );
    assert_eq!(shown, ["main;parse 400", "main;run;[merged];write 500"]);
}

fn pattern(text: &str) -> Result<Selector, String> {
    format!("a=~`{text}`")
        .parse()
        .map_err(|error| format!("{error}"))
}

#[test]
fn costly_patterns_are_refused_in_one_line() {
    for text in [
        format!("(?i){}", r"[\s\S]".repeat(17)),
        format!("(?i:{})", "[\u{1}-\u{10ffff}]".repeat(17)),
        format!("(?i){}", r"\p{Any}".repeat(17)),
        format!("(?i){}", "[[^a]b]".repeat(17)),
        format!("(?i){}", "[[:^alpha:]]".repeat(17)),
        r"\w".repeat(1000),
        "((a{100}){100}){100}".into(),
    ] {
        let error = pattern(&text).unwrap_err();
        assert!(error.contains("too costly") && error.len() < 250, "{error}");
    }
    let error = pattern("ab\n(").unwrap_err();
    assert!(
        error.contains("unclosed group, at character 4") && !error.contains('\n'),
        "{error}"
    );
}

#[test]
fn ordinary_patterns_are_taken() {
    let hosts = Vec::from_iter((0..500).map(|n| format!("web-{n}"))).join("|");
    for (text, value) in [
        (&*hosts, "web-499"),
        (r"(?i)[\w-]+\.\d{1,3}", "É-x.12"),
        (&format!("(?i){}", "[a-f0-9]".repeat(64)), &"A".repeat(64)),
        (r"\w{1,16}\b.*", "é\n"),
    ] {
        assert!(pattern(text).unwrap().matches(|_| Some(value)), "{text}");
    }
}
