//! Merging, selecting and hiding.

mod common;

use common::{folded, profile};
use profiler_model::{Ending, LabelsId, Language, Location, Measure, Selector, label};
use proptest::prelude::*;

#[test]
fn merging_adds_equal_stacks_and_losses() {
    let (mut a, mut b) = (
        profile(&[(&["main", "x"], 1)]),
        profile(&[(&["y"], 2), (&["main", "x"], 4)]),
    );
    a.add_lost("full", 1);
    b.add_lost("full", 2);
    a.merge(&b).unwrap();
    a.aggregate();
    assert_eq!(folded(&a), "app;main;x 5\napp;y 2\n");
    assert_eq!((a.samples.len(), a.lost["full"], a.notes.len()), (2, 3, 0));
}

#[test]
fn equal_time_at_two_rates_gets_equal_shares() {
    let (mut slow, fast) = (
        profile(&[(&["slow"][..], 1); 19]),
        profile(&[(&["fast"], 100)]),
    );
    slow.measure.period = 1_000_000_000 / 19;
    slow.merge(&fast).unwrap();
    assert_eq!(folded(&slow), "app;fast 100\napp;slow 100\n");
    assert_eq!(
        (
            slow.measure.period,
            slow.quality().samples,
            slow.notes.len()
        ),
        (10_000_000, 119, 1)
    );
}

#[test]
fn different_events_do_not_merge() {
    let mut faults = profile(&[(&["main"], 1)]);
    faults.measure = Measure::counter("page-faults", 1);
    assert!(
        profile(&[])
            .merge(&faults)
            .unwrap_err()
            .to_string()
            .contains("page-faults")
    );
}

#[test]
fn runtime_frames_are_hidden_unless_nothing_else_would_show() {
    let mut profile = profile(&[]);
    let [script, dispatch] =
        [("script", false), ("execute_ex", true)].map(|(name, runtime_internal)| {
            let function = profile.tables.add_function(name, "", 0);
            profile.tables.add_location(Location {
                runtime_internal,
                ..Location::named(function, 0, Language::Php)
            })
        });
    for locations in [vec![dispatch, script, dispatch], vec![dispatch]] {
        let stack = profile.tables.add_stack(locations, Ending::Complete);
        profile.add_sample(stack, LabelsId::EMPTY, LabelsId::EMPTY, None, 1);
    }
    profile.hide_runtime_frames();
    assert_eq!(folded(&profile), "execute_ex 1\nscript 1\n");
}

#[test]
fn selectors_see_the_labels_of_the_process_and_of_the_sample() {
    let mut all = profile(&[]);
    let stack = all.tables.add_stack(Vec::new(), Ending::Complete);
    for (host, thread, value) in [("web1", "main", 1), ("web2", "", 2), ("oldweb1", "main", 4)] {
        let process = all.tables.add_labels([("host.name", host)]);
        let labels = all.tables.add_labels([(label::THREAD_NAME, thread)]);
        all.add_sample(stack, process, labels, None, value);
    }
    for (selector, total) in [
        ("", 7),
        ("{}", 7),
        (r#"{host="web1"}"#, 1),
        (r#"{host!="web1"}"#, 6),
        (r#"{host=~"web.*"}"#, 3),
        (r#"{host=~"web1|web\d"}"#, 3),
        (r#"{host!~`web.*`}"#, 4),
        (r#"{thread_name=""}"#, 2),
        (r#" { host.name =~ '.*1' , thread_name = "main" , } "#, 5),
        (r#"host="web2""#, 2),
    ] {
        let mut profile = all.clone();
        profile.filter(&selector.parse().unwrap());
        assert_eq!(profile.total(), total, "{selector}");
    }
}

#[test]
fn a_bad_selector_names_its_fault() {
    for (selector, fault) in [
        ("{host=web}", "a value in quotes at \"web}\""),
        ("{host=\"web", "no closing \""),
        ("{host=\"a\" pid=\"1\"}", "`,` or `}`"),
        ("api", "`=`"),
        ("{host=~\"a)|(b\"}", "pattern for host"),
        ("{host=~\"a{1000}{1000}\"}", "size limit"),
        (&"a=\"b\",".repeat(65), "over 64 conditions"),
    ] {
        let error = selector.parse::<Selector>().unwrap_err().to_string();
        assert!(error.contains(fault), "{error}");
    }
}

proptest! {
    #![proptest_config(common::seeded())]

    #[test]
    fn a_quoted_value_matches_itself_alone(value in "[\\\\\"'`{},=né\\n ]{0,10}") {
        let quoted = value.replace('\\', r"\\").replace('"', "\\\"");
        let selector: Selector = format!("{{a=\"{quoted}\"}}").parse().unwrap();
        prop_assert!(selector.matches(|_| Some(&value)));
        prop_assert!(!selector.matches(|_| Some("other")));
    }

    #[test]
    fn a_selector_cut_short_is_an_error(at: prop::sample::Index) {
        let whole = r#"{a="é\"}", b!~'x.*'}"#;
        let cut = &whole[..whole.floor_char_boundary(1 + at.index(whole.len() - 1))];
        prop_assert!(cut.parse::<Selector>().is_err());
    }
}
