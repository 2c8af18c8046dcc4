//! `--by`, and the answer to "why is this slow?": a profile's totals by label and by call path.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::fmt::Write;
use std::hash::Hash;

use profiler_model::{Language, Location, Measure, Profile, Sample, label};

const ROWS: usize = 25;
const PATHS: usize = 5;
/// How many frames of a path are shown, from the leaf.
const PATH_FRAMES: usize = 5;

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

/// The split of a wall-time profile by state, and the call paths that hold most of it.
pub fn explain(profile: &Profile) -> String {
    let mut out = format!(
        "Time by state, summed over threads:\n{}",
        table(profile, &[By::State])
    );
    out += "Where most of it went:\n";
    let paths = sums(profile, |sample| {
        (By::State.value(profile, sample), path(profile, sample))
    });
    let worth_a_line = |(_, sum): &&(_, u64)| sum * 100 >= profile.total();
    for ((state, path), sum) in paths.iter().take(PATHS).take_while(worth_a_line) {
        row(&mut out, profile, *sum, &format!("{state:<9} {path}"));
    }
    out
}

/// The innermost frames of the program's own: interpreted ones if it has any, since what lies
/// beneath them is the interpreter's business.
fn path(profile: &Profile, sample: &Sample) -> String {
    let tables = &profile.tables;
    let locations = tables[sample.stack]
        .locations
        .iter()
        .filter(|&&id| tables.is_named(id));
    let frames: Vec<_> = locations.flat_map(|&id| tables.frames(id)).collect();
    let rank = |language| match language {
        Language::Kernel => 0,
        Language::Native => 1,
        _ => 2,
    };
    let best = frames.iter().map(|frame| rank(frame.language)).max();
    let own = frames
        .iter()
        .filter(|frame| Some(rank(frame.language)) == best);
    let mut names: Vec<_> = own.take(PATH_FRAMES).map(|frame| &*frame.name).collect();
    names.reverse();
    format!(
        "{}: {}",
        profile.label(sample, label::PROCESS_NAME).unwrap_or("?"),
        names.join(" > ")
    )
}
