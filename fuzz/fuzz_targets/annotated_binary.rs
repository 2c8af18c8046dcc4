//! Any bytes, as a binary whose instructions are asked for.

#![no_main]

use profiler_collector::{Local, Sources, api};
use profiler_model::{Ending, LabelsId, Language, Location, Measure, Profile};

thread_local! {
    static FOLDER: tempfile::TempDir = tempfile::tempdir().unwrap();
}

/// The offset of a program's entry point is its address, if it is position-independent.
fn entry(file: &[u8]) -> Option<u64> {
    Some(u64::from_le_bytes(*file.get(24..)?.first_chunk()?))
}

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    let mut profile = Profile::new(Measure::cpu_clock(1));
    let function = profile.tables.add_function("work", "", 0);
    let location = Location {
        module: Some(profile.tables.add_module("app", "abcdef12")),
        address: entry(file).unwrap_or(0),
        ..Location::named(function, 0, Language::Native)
    };
    let location = profile.tables.add_location(location);
    let stack = profile.tables.add_stack(vec![location], Ending::Complete);
    profile.add_sample(stack, LabelsId::EMPTY, LabelsId::EMPTY, None, 1);

    let mut sources = Sources::default();
    FOLDER.with(|folder| {
        std::fs::write(folder.path().join("app"), file).unwrap();
        sources.add_folder(None, folder.path()).unwrap();
    });
    let query = api::Query {
        function: "work".into(),
        instructions: true,
        ..Default::default()
    };
    let local = Local::new(vec![profile]).with_sources(sources);
    local.ask("source", &query).unwrap();
});
