//! Comparisons of made-up profiles, whose causes are known.

use profiler_model::analysis::{Criteria, Per, Side, Verdict, align, change_point, compare};
use profiler_model::{Ending, LabelsId, Language, Location, Measure, Profile, label};

const SECOND: u64 = 1_000_000_000;

/// Each stack is root first. A frame is `name`, `name@file` or `name@file@start`.
fn add(profile: &mut Profile, service: &str, time: Option<u64>, stacks: &[(&str, u64)]) {
    let process = profile.tables.add_labels([(label::SERVICE_NAME, service)]);
    for &(stack, count) in stacks {
        let frames = stack.rsplit(';').map(|frame| {
            let mut parts = frame.split('@');
            let (name, file) = (parts.next().unwrap(), parts.next().unwrap_or("/app/a.py"));
            let start = parts.next().map_or(1, |it| it.parse().unwrap());
            let function = profile.tables.add_function(name, file, start);
            let language = match file {
                "kernel" => Language::Kernel,
                _ => Language::Python,
            };
            (profile.tables).add_location(Location::named(function, start + 1, language))
        });
        let frames = frames.collect();
        let stack = profile.tables.add_stack(frames, Ending::Complete);
        profile.add_sample(stack, process, LabelsId::EMPTY, time, count);
    }
}

fn services(all: &[(&str, &[(&str, u64)])]) -> Profile {
    let mut profile = Profile::new(Measure::cpu_clock(10_000_000));
    all.iter()
        .for_each(|(service, stacks)| add(&mut profile, service, None, stacks));
    profile
}

/// The verdict, and each real cause as `+name` or `-name`.
fn judge(mut base: Profile, new: Profile, per: Per) -> (Verdict, Vec<String>) {
    align(&mut base, &new);
    let [base, new] = [&base, &new].map(|profile| Side {
        profile,
        duration: 60 * SECOND,
    });
    let found = compare(base, new, &Criteria::new(per));
    let real = found.causes.iter().filter(|it| it.verdict == Verdict::Real);
    let sign = |excess: f64| if excess > 0.0 { '+' } else { '-' };
    let names = real.map(|it| format!("{}{}", sign(it.excess), it.function.function.name));
    (found.verdict, names.collect())
}

const REST: &[(&str, u64)] = &[
    ("main;serve;view;render", 900),
    ("main;serve;view;query", 700),
    ("main;serve;view;dumps@/lib/python3.11/json.py", 300),
    ("main;serve;route", 400),
    ("main;serve;log", 300),
    ("main;serve;parse", 400),
];

/// With [`REST`] on both sides, scaled on the second by `tenths`.
fn beside_rest(base: &[(&str, u64)], new: &[(&str, u64)], tenths: u64) -> (Verdict, Vec<String>) {
    let scaled = Vec::from_iter(
        REST.iter()
            .map(|&(stack, count)| (stack, count * tenths / 10)),
    );
    let (base, new) = ([REST, base].concat(), [&scaled, new].concat());
    judge(
        services(&[("shop", &base)]),
        services(&[("shop", &new)]),
        Per::Second,
    )
}

#[track_caller]
fn assert_causes(found: (Verdict, Vec<String>), verdict: Verdict, causes: &[&str]) {
    assert_eq!(
        found,
        (verdict, causes.iter().map(|&it| it.into()).collect())
    );
}

#[test]
fn a_new_function_with_no_time_of_its_own_is_the_cause() {
    for new in [
        &[("main;serve;view;audit;dumps@/lib/python3.11/json.py", 350)][..],
        &[("main;serve;view;audit;render", 350)],
        &[(
            "main;serve;view;audit;copy@/lib/python3.11/copy.py;a@/lib/python3.11/copy.py",
            350,
        )],
        &[
            ("main;serve;view;audit;one", 120),
            ("main;serve;view;audit;two", 120),
            ("main;serve;view;audit;query", 120),
        ],
    ] {
        // At full load the rest shrinks, and with more load it grows.
        for tenths in [9, 10, 12] {
            assert_causes(beside_rest(&[], new, tenths), Verdict::Real, &["+audit"]);
        }
    }
}

#[test]
fn an_interrupt_is_no_cause_in_a_program_and_a_system_call_is() {
    let with = |entry: &str| {
        let stack =
            |(own, count): &(&str, u64)| (format!("{own};{entry}@kernel;work@kernel"), count / 15);
        let more = Vec::from_iter(REST.iter().map(stack));
        beside_rest(
            &[],
            &Vec::from_iter(more.iter().map(|it| (&*it.0, it.1))),
            10,
        )
    };
    for entry in [
        "asm_common_interrupt",
        "asm_sysvec_call_function",
        "el0t_64_irq",
    ] {
        assert_causes(with(entry), Verdict::Noise, &[]);
    }
    assert_eq!(with("entry_SYSCALL_64").0, Verdict::Real);

    let idle = [(
        "do_idle@kernel;asm_common_interrupt@kernel;work@kernel",
        300,
    )];
    assert_eq!(beside_rest(&[], &idle, 10).0, Verdict::Real);
}

#[test]
fn the_cause_is_the_deepest_function_that_explains_the_change() {
    let stack = "main;serve;view;outer;inner;work";
    assert_causes(
        beside_rest(&[(stack, 300)], &[(stack, 800)], 10),
        Verdict::Real,
        &["+work"],
    );
    let leaves = |count| ["a", "b", "c"].map(|it| (format!("main;serve;price;{it}"), count));
    let [base, new] = [leaves(150), leaves(400)];
    let [base, new] = [&base, &new].map(|it| Vec::from_iter(it.iter().map(|it| (&*it.0, it.1))));
    assert_causes(beside_rest(&base, &new, 10), Verdict::Real, &["+price"]);
}

#[test]
fn two_causes_under_one_caller_are_both_named() {
    let new = [
        ("main;serve;view;audit", 500),
        ("main;serve;view;sign", 300),
    ];
    assert_causes(
        beside_rest(&[], &new, 10),
        Verdict::Real,
        &["+audit", "+sign"],
    );
}

#[test]
fn a_new_call_of_a_library_is_laid_to_its_caller() {
    let new = [("main;serve;route;deepcopy@/lib/python3.11/copy.py", 400)];
    assert_causes(beside_rest(&[], &new, 10), Verdict::Real, &["+route"]);
}

#[test]
fn a_new_function_is_told_from_the_rest_though_both_end_in_one_helper() {
    let old = ("main;price;burn", 2000);
    let [base, new] =
        [&[old][..], &[old, ("main;coupons;burn", 2000)]].map(|it| services(&[("shop", it)]));
    assert_causes(judge(base, new, Per::Share), Verdict::Real, &["+coupons"]);
}

#[test]
fn a_saving_makes_nothing_else_a_regression() {
    let slow = [("main;serve;view;slow", 6000)];
    for tenths in [10, 30] {
        assert_causes(beside_rest(&slow, &[], tenths), Verdict::Noise, &["-slow"]);
    }
}

#[test]
fn a_renamed_function_a_moved_folder_and_shifted_closures_cost_nothing() {
    let [old, new] = [
        [("main;serve;view;old", 600)],
        [("main;serve;view;new", 600)],
    ];
    assert_causes(beside_rest(&old, &new, 10), Verdict::Noise, &[]);
    let [whole, split] = [[("main;serve;sum", 900)], [("main;serve;sum;part", 900)]];
    assert_causes(beside_rest(&whole, &split, 10), Verdict::Noise, &[]);
    let build = |folder: &str, shift: u32| {
        let stacks = [(10, 900), (40, 300), (70, 500)].map(|(line, count)| {
            let file = format!("{folder}/routes.js");
            (
                format!("up{line}@{file};(anonymous)@{file}@{}", line + shift),
                count,
            )
        });
        services(&[(
            "shop",
            &Vec::from_iter(stacks.iter().map(|it| (&*it.0, it.1))),
        )])
    };
    let (mut base, new) = (build("/ci/base", 0), build("/ci/head", 30));
    align(&mut base, &new);
    let rows = |profile: &Profile| {
        let functions =
            profiler_model::analysis::Functions::new(profile, &Default::default(), false);
        format!("{:?}", functions.rows())
    };
    assert_eq!(rows(&base), rows(&new));
}

#[test]
fn a_job_that_takes_longer_all_over_has_regressed() {
    let job = |percent: u64| {
        let stacks = Vec::from_iter(
            REST.iter()
                .map(|&(stack, count)| (stack, count * percent / 100)),
        );
        services(&[("job", &stacks)])
    };
    assert_causes(
        judge(job(100), job(184), Per::Run),
        Verdict::Real,
        &["+serve"],
    );
    assert_causes(judge(job(100), job(112), Per::Run), Verdict::Noise, &[]);
    assert_causes(judge(job(100), job(184), Per::Share), Verdict::Noise, &[]);
    assert_causes(judge(job(1), job(1), Per::Run), Verdict::TooLittleData, &[]);
}

#[test]
fn each_service_is_compared_by_itself() {
    let with = |extra| [REST, &[(extra, 1500)]].concat();
    let base = services(&[("a", REST), ("b", REST), ("idle", &[("main;spin", 9000)])]);
    let new = services(&[
        ("a", &with("main;serve;slow_a")),
        ("b", &with("main;serve;slow_b")),
    ]);
    let found = judge(base.clone(), new, Per::Second);
    assert_causes(found, Verdict::Real, &["+slow_a", "+slow_b", "-spin"]);
    let steady = services(&[("a", REST), ("b", REST)]);
    assert_causes(judge(base, steady, Per::Second), Verdict::Noise, &["-spin"]);
}

#[test]
fn a_change_that_began_within_the_base_is_real() {
    let [base, new] = [5, 0].map(|start| {
        let mut profile = services(&[]);
        for window in 0..6 {
            add(&mut profile, "shop", Some(window), REST);
            let count = if window >= start { 1500 } else { 0 };
            add(
                &mut profile,
                "shop",
                Some(window),
                &[("main;serve;audit", count)],
            );
        }
        profile
    });
    assert_causes(judge(base, new, Per::Second), Verdict::Real, &["+audit"]);
}

#[test]
fn a_change_point_is_the_window_of_the_step() {
    let mut profile = services(&[]);
    for window in 0..16 {
        add(&mut profile, "shop", Some(window), REST);
        let count = [0, 30, 90][usize::from(window >= 10) + usize::from(window > 10)];
        add(
            &mut profile,
            "shop",
            Some(window),
            &[("main;serve;audit", count)],
        );
    }
    assert_eq!(change_point(&profile), Some(10));
}
