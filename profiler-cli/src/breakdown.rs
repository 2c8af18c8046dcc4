//! `--by`: a profile's totals by label.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::fmt::Write;
use std::hash::Hash;
use std::str::FromStr;

use profiler_model::{Language, Location, Measure, Profile, Sample, label};

const ROWS: usize = 25;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum By {
    Thread,
    Cpu,
    State,
    /// Any other, of a sample or of its process.
    Label(String),
}

impl FromStr for By {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Ok(match text.trim() {
            "" => return Err("give thread, cpu, state or the name of a label"),
            "thread" => Self::Thread,
            "cpu" => Self::Cpu,
            "state" => Self::State,
            name => Self::Label(label::normalize(name).into()),
        })
    }
}

impl By {
    fn value(&self, profile: &Profile, sample: &Sample) -> String {
        let of = |name| profile.label(sample, name).unwrap_or("?");
        match self {
            Self::Thread => format!("thread {} {}", of(label::THREAD_NAME), of(label::THREAD_ID)),
            Self::Cpu => format!("cpu {}", of(label::CPU)),
            Self::State => of(label::STATE).to_owned(),
            Self::Label(name) => match profile.label(sample, name) {
                Some(value) => format!("{name} {value}"),
                None => format!("no {name}"),
            },
        }
    }
}

fn names(profile: &Profile) -> BTreeSet<&str> {
    let sets = profile
        .samples
        .iter()
        .flat_map(|it| [it.process, it.labels]);
    let labels =
        (HashSet::<_>::from_iter(sets).into_iter()).flat_map(|id| profile.tables.labels(id));
    labels.map(|(name, _)| name).collect()
}

/// Says which of `by` no sample has, and which labels there are.
pub fn warn_of_missing(profile: &Profile, by: &[By]) {
    for by in by.iter().filter(|_| !profile.samples.is_empty()) {
        if let By::Label(name) = by
            && let names = names(profile)
            && !names.contains(&**name)
        {
            let advice = match [label::ENDPOINT, label::TRACE_ID, label::SPAN_ID].contains(&&**name)
            {
                true => ", which takes --request-labels and a program that it can read",
                false => "",
            };
            let names = Vec::from_iter(names).join(", ");
            eprintln!("note: no sample has the label {name}{advice}. There are: {names}");
        }
    }
}

/// What `--request-labels` has found, for a recording with no `--by`: the totals by endpoint, or
/// else the labels to ask for.
pub fn of_requests(profile: &Profile) -> String {
    let sets = HashSet::<_>::from_iter(profile.samples.iter().map(|it| it.labels));
    let labels = sets.into_iter().flat_map(|id| profile.tables.labels(id));
    let mut names = BTreeSet::from_iter(labels.map(|(name, _)| name));
    let of_thread = [
        label::THREAD_ID,
        label::THREAD_NAME,
        label::CPU,
        label::STATE,
    ];
    names.retain(|name| {
        !of_thread.contains(name)
            && !["wait_", "memory_", "oom_"]
                .iter()
                .any(|it| name.starts_with(it))
    });
    if names.contains(label::ENDPOINT) {
        table(profile, &[By::Label(label::ENDPOINT.into())])
    } else if names.is_empty() {
        "No sample has a request's labels. They are read from PHP servers, WSGI and ASGI \
         applications, Go's pprof labels, OpenTelemetry's thread context and pilotlight_frames.h.\n"
            .into()
    } else {
        let names = Vec::from_iter(names).join(", ");
        format!("No sample has an endpoint. --by takes these labels of requests: {names}\n")
    }
}

/// Puts a frame such as `[cpu 3]` at the root of every stack, for each of `by` in turn.
pub fn add_frames(profile: &mut Profile, by: &[By]) {
    let mut made = HashMap::new();
    for index in 0..profile.samples.len() {
        let sample = profile.samples[index];
        profile.samples[index].stack = *made
            .entry((sample.stack, sample.process, sample.labels))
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
