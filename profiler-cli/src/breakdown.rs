//! `--by`: a profile's totals by label.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::fmt::Write;
use std::hash::Hash;

use profiler_model::{Language, Location, Measure, Profile, Sample, label};

const ROWS: usize = 25;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum By {
    Thread,
    Cpu,
    State,
}

impl By {
    fn value(self, profile: &Profile, sample: &Sample) -> String {
        let of = |name| profile.label(sample, name).unwrap_or("?");
        match self {
            Self::Thread => format!("thread {} {}", of(label::THREAD_NAME), of(label::THREAD_ID)),
            Self::Cpu => format!("cpu {}", of(label::CPU)),
            Self::State => of(label::STATE).to_owned(),
        }
    }
}

/// Puts a frame such as `[cpu 3]` at the root of every stack, for each of `by` in turn.
pub fn add_frames(profile: &mut Profile, by: &[By]) {
    let mut made = HashMap::new();
    for index in 0..profile.samples.len() {
        let sample = profile.samples[index];
        profile.samples[index].stack =
            *made
                .entry((sample.stack, sample.labels))
                .or_insert_with(|| {
                    let mut stack = profile.tables[sample.stack].clone();
                    for by in by.iter().rev() {
                        let name = format!("[{}]", by.value(profile, &sample));
                        let function = profile.tables.add_function(&name, "", 0);
                        stack
                            .locations
                            .push(profile.tables.add_location(Location::named(
                                function,
                                0,
                                Language::Other,
                            )));
                    }
                    profile.tables.add_stack(stack.locations, stack.ending)
                });
    }
}

/// The sums by `key`, largest first. `key` is asked once for each stack and set of labels.
fn sums<K: Eq + Hash + Ord>(profile: &Profile, key: impl Fn(&Sample) -> K) -> Vec<(K, u64)> {
    let mut alike = HashMap::new();
    for sample in &profile.samples {
        alike
            .entry((sample.stack, sample.process, sample.labels))
            .or_insert((sample, 0))
            .1 += sample.value;
    }
    let mut sums = HashMap::new();
    for (sample, value) in alike.into_values() {
        *sums.entry(key(sample)).or_default() += value;
    }
    let mut sums = Vec::from_iter(sums);
    sums.sort_by(|a, b| (Reverse(a.1), &a.0).cmp(&(Reverse(b.1), &b.0)));
    sums
}

fn row(out: &mut String, profile: &Profile, value: u64, text: &str) {
    let weight = profile.measure.amount(value);
    let amount = match profile.measure.amount_unit() {
        Measure::NANOSECONDS => format!("{:.2}s", weight as f64 / 1e9),
        unit => Measure::show(weight, unit),
    };
    let share = 100.0 * value as f64 / profile.total().max(1) as f64;
    let _ = writeln!(
        out,
        "{share:>6.1}% {amount:>9}  {}",
        text.replace(char::is_control, "\u{fffd}")
    );
}

pub fn table(profile: &Profile, by: &[By]) -> String {
    let sums = sums(profile, |sample| {
        Vec::from_iter(by.iter().map(|by| by.value(profile, sample)))
    });
    let mut out = String::new();
    for (values, sum) in sums.iter().take(ROWS) {
        row(&mut out, profile, *sum, &values.join(", "));
    }
    if sums.len() > ROWS {
        let _ = writeln!(out, "... and {} more", sums.len() - ROWS);
    }
    out
}
