//! Which two sides `/regressions` compares.

use profiler_collector::{Local, api, text};
use profiler_model::{Ending, LabelsId, Language, Location, Measure, Profile, Window, label};

const MINUTE: u64 = 60_000_000_000;

/// A label's name and value, or a function's name and its samples in a minute.
type Pairs<T> = Vec<(&'static str, T)>;

/// 160 minutes of what `minute` gives, beside four functions that never change.
fn service(minute: impl Fn(u64) -> (Pairs<&'static str>, Pairs<u64>)) -> Profile {
    let mut profile = Profile::new(Measure::cpu_clock(MINUTE / 1000));
    profile.window = Window {
        start: MINUTE,
        end: 161 * MINUTE,
    };
    for at in 1..161 {
        let (labels, functions) = minute(at);
        let process = profile.tables.add_labels(labels);
        for (name, count) in ["a", "b", "c", "d"]
            .map(|it| (it, 200))
            .into_iter()
            .chain(functions)
        {
            let function = profile.tables.add_function(name, "/app/a.py", 1);
            let location =
                profile
                    .tables
                    .add_location(Location::named(function, 2, Language::Python));
            let stack = profile.tables.add_stack(vec![location], Ending::Complete);
            profile.add_sample(stack, process, LabelsId::EMPTY, Some(at * MINUTE), count);
        }
    }
    profile
}

fn named(name: &'static str) -> Pairs<&'static str> {
    vec![(label::SERVICE_NAME, name)]
}

fn slow(is_slow: bool, count: u64) -> Pairs<u64> {
    Vec::from_iter(is_slow.then_some(("slow", count)))
}

#[test]
fn each_service_and_stage_is_judged_by_its_versions_or_its_change_point() {
    let versioned = |name, stage, version| {
        [
            named(name),
            vec![(label::STAGE, stage), (label::SERVICE_VERSION, version)],
        ]
        .concat()
    };
    let contained = |name, version| {
        [
            versioned("pod", "", version),
            vec![(label::K8S_CONTAINER, name)],
        ]
        .concat()
    };
    let local = Local::new(vec![
        service(|_| (contained("app", "1"), Vec::new())),
        service(|_| (contained("proxy", "2"), slow(true, 500))),
        service(|at| (named("stepped"), slow(at > 104, 50))),
        service(|at| (named("bursting"), slow((100..105).contains(&at), 900))),
        service(|at| {
            (
                named("busier"),
                ["a", "b", "c", "d"].map(|it| (it, at * 2)).into(),
            )
        }),
        service(|at| {
            (
                versioned("sh\"op", "test", if at > 80 { "2" } else { "1" }),
                slow(at > 80, 200),
            )
        }),
        service(|_| (versioned("sh\"op", "live", "1"), Vec::new())),
        service(|at| {
            let is_bad = (60..100).contains(&at);
            (
                versioned("rolled back", "", if is_bad { "2" } else { "1" }),
                slow(is_bad, 200),
            )
        }),
    ]);
    let answer = local.ask("regressions", &api::Query::default()).unwrap();
    let answer: api::RegressionsAnswer = serde_json::from_value(answer).unwrap();
    let shown = text::regressions(&answer);
    let real = answer
        .services
        .iter()
        .filter(|it| it.comparison.as_ref().unwrap().verdict == "real");
    let [deploy, step] = Vec::from_iter(real)[..] else {
        panic!("{shown}");
    };
    assert!(shown.starts_with("sh\"op (test): +0.20"), "{shown}");
    assert!(
        shown.contains("\nNo regression: ") && !shown.contains("Too little"),
        "{shown}"
    );
    assert_eq!((&*deploy.base_version, &*deploy.version), ("1", "2"));
    assert!((0.045..0.055).contains(&step.excess_rate), "{shown}");
    assert!(
        (step.base_to_ms..=step.from_ms).contains(&(105 * MINUTE / 1_000_000)),
        "{step:?}"
    );

    for found in [deploy, step] {
        let same = api::Query {
            selector: found.selector.clone(),
            base_selector: Some(found.base_selector.clone()),
            from: found.from_ms.to_string(),
            to: found.to_ms.to_string(),
            base_from: found.base_from_ms.to_string(),
            base_to: found.base_to_ms.to_string(),
            ..Default::default()
        };
        let diff = local.ask("diff", &same).unwrap();
        assert_eq!(diff["comparison"]["causes"][0]["function"]["name"], "slow");
    }
}

#[test]
fn a_version_of_one_moment_is_not_all_taken_for_warm_up() {
    for later in 2..10 {
        let local = Local::new(vec![service(|at| {
            let versions = [(1, "1"), (later, "2")].into_iter().filter(|it| it.0 == at);
            let mut labels = named("job");
            labels.extend(versions.map(|it| (label::SERVICE_VERSION, it.1)));
            (labels, slow(at == later, 500))
        })]);
        let answer = local.ask("regressions", &api::Query::default()).unwrap();
        let cause = &answer["services"][0]["comparison"]["causes"][0];
        assert_eq!(cause["function"]["name"], "slow", "{later}: {answer}");
    }
}
