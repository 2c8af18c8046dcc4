//! How often `/regressions` raises a false alarm, and how often it finds a true one, in simulated deploys.
//!
//! A service has 300 functions whose costs fall off as in real programs. Ten hosts run each version for an
//! hour on one core at 19 Hz. Each host's load, and each function's cost on each host, has 10% of noise.

use fastrand::Rng;
use profiler_collector::{Local, api};
use profiler_model::{Ending, LabelsId, Language, Location, Measure, Profile, Window, label};

const FUNCTIONS: usize = 300;
const HOSTS: usize = 10;
const HOUR: u64 = 3_600_000_000_000;
const SAMPLES: f64 = 19.0 * 3600.0;
const NOISE: f64 = 0.1;
/// The function that has 2% of the service.
const TWO_PERCENT: usize = 7;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Change {
    None,
    NewFunction,
    HalfMore,
}

fn normal(rng: &mut Rng) -> f64 {
    (-2.0 * (1.0 - rng.f64()).ln()).sqrt() * (std::f64::consts::TAU * rng.f64()).cos()
}

/// Counts the arrivals within `mean`. The normal law is as good for a large one.
fn poisson(rng: &mut Rng, mean: f64) -> u64 {
    if mean > 50.0 {
        return (mean + mean.sqrt() * normal(rng)).round() as u64;
    }
    let mut left = mean;
    let arrivals = (0..).take_while(|_| {
        left += (1.0 - rng.f64()).ln();
        left > 0.0
    });
    arrivals.count() as u64
}

/// An hour of each version, one after the other.
fn deploy(seed: u64, change: Change) -> Profile {
    let mut rng = Rng::with_seed(seed);
    let mut profile = Profile::new(Measure::cpu_clock(1_000_000_000 / 19));
    profile.window = Window {
        start: HOUR,
        end: 3 * HOUR,
    };
    // Each function is called by an earlier one. The last is the new one.
    let mut paths: Vec<Vec<_>> = Vec::new();
    for number in 0..=FUNCTIONS {
        let function = profile
            .tables
            .add_function(&format!("f{number}"), "/app/a.py", 1);
        let location = profile
            .tables
            .add_location(Location::named(function, 2, Language::Python));
        let caller = Some(rng.usize(..number.max(1)))
            .filter(|&it| it != TWO_PERCENT)
            .unwrap_or(0);
        paths.push([&[location][..], paths.get(caller).map_or(&[][..], |it| it)].concat());
    }
    let stacks = Vec::from_iter(
        paths
            .into_iter()
            .map(|it| profile.tables.add_stack(it, Ending::Complete)),
    );
    let sum: f64 = (1..=FUNCTIONS).map(|rank| 1.0 / rank as f64).sum();
    let mut shares = Vec::from_iter((1..=FUNCTIONS).map(|rank| 1.0 / rank as f64 / sum));
    shares.push(0.0);
    for version in [1, 2] {
        for host in 0..HOSTS {
            let process = profile.tables.add_labels([
                (label::SERVICE_NAME, "shop".into()),
                (label::SERVICE_VERSION, version.to_string()),
                (label::HOST, format!("web{host}")),
            ]);
            let load = SAMPLES * (1.0 + NOISE * normal(&mut rng));
            for (&stack, share) in stacks.iter().zip(&shares) {
                let mean = load * share * (1.0 + NOISE * normal(&mut rng));
                let time = version * HOUR + rng.u64(..HOUR);
                // Spread over the hour, so that leaving out the warm-up takes a part of each function.
                let parts = [
                    (version * HOUR, mean / 30.0),
                    (time.max(version * HOUR + HOUR / 20), mean * 29.0 / 30.0),
                ];
                for (time, mean) in parts {
                    let count = poisson(&mut rng, mean);
                    profile.add_sample(stack, process, LabelsId::EMPTY, Some(time), count);
                }
            }
        }
        match change {
            Change::None => {}
            Change::NewFunction => shares[FUNCTIONS] = 0.001,
            Change::HalfMore => shares[TWO_PERCENT] *= 1.5,
        }
    }
    profile
}

/// In how many of the deploys there is an alarm whose first cause is `cause`, or any.
fn alarms(change: Change, cause: Option<usize>) -> (u64, u64) {
    let deploys = std::env::var("DEPLOYS").map_or(20, |it| it.parse().unwrap());
    let alarms = (0..deploys).filter(|&seed| {
        let local = Local::new(vec![deploy(seed, change)]);
        let answer = local.ask("regressions", &api::Query::default()).unwrap();
        let mut answer: api::RegressionsAnswer = serde_json::from_value(answer).unwrap();
        let service = answer.services.remove(0);
        assert_eq!((&*service.base_version, &*service.version), ("1", "2"));
        let comparison = service.comparison.unwrap();
        let first = comparison
            .causes
            .first()
            .and_then(|it| it.function.as_ref());
        comparison.verdict == "real"
            && cause.is_none_or(|number| first.is_some_and(|it| it.name == format!("f{number}")))
    });
    let alarms = alarms.count() as u64;
    println!("{change:?}: {alarms} of {deploys}");
    (alarms, deploys)
}

#[test]
fn at_most_one_unchanged_deploy_in_twenty_raises_an_alarm() {
    let (alarms, deploys) = alarms(Change::None, None);
    assert!(20 * alarms <= deploys, "{alarms} of {deploys}");
}

#[test]
fn a_new_function_with_a_thousandth_of_the_service_is_found_nine_times_in_ten() {
    let (alarms, deploys) = alarms(Change::NewFunction, Some(FUNCTIONS));
    assert!(10 * alarms >= 9 * deploys, "{alarms} of {deploys}");
}

#[test]
fn a_two_percent_function_that_rose_by_half_is_found_nine_times_in_ten() {
    let (alarms, deploys) = alarms(Change::HalfMore, Some(TWO_PERCENT));
    assert!(10 * alarms >= 9 * deploys, "{alarms} of {deploys}");
}
