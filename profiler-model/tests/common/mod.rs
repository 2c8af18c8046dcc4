//! Profiles written as text, and read back as text.

use profiler_model::format::{Format, Options};
use profiler_model::{Ending, LabelsId, Language, Location, Measure, Profile, label};

/// A CPU profile at 100 Hz, of a process named `app`. Paths are root first.
pub fn profile(paths: &[(&[&str], u64)]) -> Profile {
    let mut profile = Profile::new(Measure::cpu_clock(10_000_000));
    let process = profile.tables.add_labels([(label::PROCESS_NAME, "app")]);
    for (path, value) in paths {
        let locations = path.iter().rev().map(|name| {
            let function = profile.tables.add_function(name, "", 0);
            profile
                .tables
                .add_location(Location::named(function, 0, Language::Native))
        });
        let locations = locations.collect();
        let stack = profile.tables.add_stack(locations, Ending::Complete);
        profile.add_sample(stack, process, LabelsId::EMPTY, None, *value);
    }
    profile
}

pub fn text(profile: &Profile, format: Format, lines: bool) -> String {
    let mut bytes = Vec::new();
    format
        .write(profile, Options { lines }, &mut bytes)
        .unwrap();
    String::from_utf8(bytes).unwrap()
}

pub fn folded(profile: &Profile) -> String {
    text(profile, Format::Folded, false)
}

pub fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config {
        cases: 128,
        rng_seed,
        failure_persistence: None,
        ..Default::default()
    }
}
