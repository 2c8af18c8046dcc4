//! What the tests of the log and of segments share.

mod formats;
mod log;
mod measures;
mod memory;
mod segments;

use std::fs;
use std::path::PathBuf;
use std::time::Instant;

use profiler_model::format::{Format, Options};
use profiler_model::{Ending, LabelsId, Language, Location, Measure, Window, label};

use super::folder::names;
use super::*;
use crate::store::MILLISECOND;

/// A store without its background jobs, which the tests run by hand.
fn open_with(folder: &Path, settings: Settings) -> io::Result<EmbeddedStore> {
    let shared = Arc::new(recover::open(folder, settings, Shares::of(2 << 30))?);
    Ok(EmbeddedStore {
        shared,
        jobs: Vec::new(),
    })
}

fn open(folder: &Path) -> EmbeddedStore {
    open_with(folder, Settings::default()).unwrap()
}

/// Each request becomes a segment.
fn eager() -> Settings {
    Settings {
        flush_size: 1,
        ..Settings::default()
    }
}

fn flush(store: &EmbeddedStore) {
    while store.shared.flush().unwrap() {}
}

fn tidy(store: &EmbeddedStore) {
    while store.shared.tidy().unwrap() {}
}

/// Batch `n` has `n` samples of the function `fN` at `100 n` milliseconds, in each of `services`.
fn batch_of(n: u64, services: &[&str]) -> Batch {
    let mut profile = Profile::new(Measure::cpu_clock(1000));
    let function = profile.tables.add_function(&format!("f{n}"), "", 0);
    let location = profile
        .tables
        .add_location(Location::named(function, 0, Language::Native));
    let stack = profile.tables.add_stack(vec![location], Ending::Complete);
    for service in services {
        let process = profile.tables.add_labels([(label::SERVICE_NAME, service)]);
        profile.add_sample(
            stack,
            process,
            LabelsId::EMPTY,
            Some(100 * n * MILLISECOND),
            n,
        );
    }
    Batch::new(profiler_proto::encode(&profile, u128::from(n) << 64)).unwrap()
}

fn batch(n: u64) -> Batch {
    batch_of(n, &["api"])
}

fn query(start: u64, end: u64) -> Query {
    let range = Window {
        start: start * MILLISECOND,
        end: end * MILLISECOND,
    };
    Query::new(range, Instant::now() + Duration::from_secs(600))
}

fn folded(profile: &Profile) -> String {
    let mut text = Vec::new();
    Format::Folded
        .write(profile, Options::default(), &mut text)
        .unwrap();
    String::from_utf8(text).unwrap()
}

fn everything(store: &EmbeddedStore) -> Profile {
    store.profile(&query(0, 1 << 40), false).unwrap()
}

fn expected(batches: impl IntoIterator<Item = u64>) -> String {
    batches.into_iter().map(|n| format!("f{n} {n}\n")).collect()
}

fn edit(file: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(file).unwrap();
    change(&mut bytes);
    fs::write(file, bytes).unwrap();
}

/// Copies what `to` lacks.
fn restore(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for name in names(from).unwrap() {
        let (from, to) = (from.join(&name), to.join(&name));
        if from.is_dir() {
            restore(&from, &to);
        } else if !to.exists() {
            fs::copy(from, to).unwrap();
        }
    }
}
