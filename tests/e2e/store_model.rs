//! Seeded random samples, kept as a plain list: what any store's answers are checked against.

use std::collections::BTreeMap;

use fastrand::Rng;
use profiler_model::{Ending, Kind, Language, Line, Location, Measure, Mode, Profile, Window};
use profiler_proto::ExportRequest;

use crate::store_client::{MILLISECOND, START_MS};

pub const REQUESTS: u64 = 32;
/// Each request covers one such interval, some of them the same.
pub const INTERVAL_MS: u64 = 30_000;
pub const LENGTH_MS: u64 = 10 * INTERVAL_MS;
pub const FUNCTIONS: [&str; 6] = ["main", "parse", "parse_json", "<b>'x'\\%", "träge", "write"];
const SERVICES: [&str; 3] = ["api", "db", "it's \\ \"odd\""];
const TRACES: [&str; 2] = [
    "4bf92f3577b34da6a3ce929d0e0e4736",
    "00000000000000000000000000000001",
];

/// An event, and the unit that the collector is to have it in.
pub type Metric = (&'static str, &'static str);

pub const METRICS: [Metric; 6] = [
    ("cpu-clock", "nanoseconds"),
    ("wall-clock", "nanoseconds"),
    ("page-faults", "count"),
    ("page-faults", "pages"),
    ("inuse_space", "bytes"),
    ("alloc_space", "bytes"),
];

pub fn kind_of(metric: Metric) -> Kind {
    match metric.0 {
        "inuse_space" => Kind::Level,
        "alloc_space" => Kind::Cumulative,
        _ => Kind::Sum,
    }
}

/// What request `number` is sent as, what that is, and how much a value of 1 amounts to.
fn measure(number: u64) -> (Measure, Metric, u64) {
    let other = |event, unit: &str, period| Measure {
        unit: unit.into(),
        ..Measure::counter(event, period)
    };
    let [cpu, wall, faults, pages, heap, allocated] = METRICS;
    match number % 16 {
        0 | 8 => (Measure::wall_clock(MILLISECOND), wall, 1),
        1 | 9 => (Measure::counter("page-faults", 3), faults, 3),
        2 => (Measure::cpu_clock(2 * MILLISECOND), cpu, 2 * MILLISECOND),
        3 | 11 => (other("inuse_space", "kB", 1), heap, 1024),
        4 | 12 => (other("alloc_space", "bytes", 1), allocated, 1),
        5 => (other("cpu", "microseconds", 1000), cpu, MILLISECOND),
        6 => (other("itimer", "ms", 4), cpu, 4 * MILLISECOND),
        7 => (other("wall", "us", 7), wall, 7000),
        10 => (other("page-faults", "pages", 1), pages, 1),
        _ => (Measure::cpu_clock(MILLISECOND), cpu, MILLISECOND),
    }
}

#[derive(Clone)]
pub struct Sample {
    pub metric: Metric,
    /// The number of its request.
    pub request: u64,
    pub time_ms: u64,
    pub labels: BTreeMap<&'static str, String>,
    /// Functions and lines, root first.
    pub frames: Vec<(&'static str, u32)>,
    pub complete: bool,
    /// In the metric's unit.
    pub amount: u64,
    pub count: u64,
}

impl Sample {
    pub fn label(&self, name: &str) -> &str {
        self.labels.get(name).map_or("", String::as_str)
    }

    pub fn process(&self) -> [&str; 3] {
        ["host", "service_name", "zone"].map(|name| self.label(name))
    }
}

pub struct Loss {
    pub event: String,
    pub host: String,
    pub start_ms: u64,
    pub count: u64,
}

#[derive(Default)]
pub struct Model {
    pub requests: Vec<ExportRequest>,
    pub samples: Vec<Sample>,
    pub losses: Vec<Loss>,
}

impl Model {
    pub fn new(seed: u64) -> Self {
        let (mut rng, mut model) = (Rng::with_seed(seed), Self::default());
        let mut path = || {
            Vec::from_iter(
                (0..rng.usize(1..7)).map(|_| (rng.choice(FUNCTIONS).unwrap(), rng.u32(1..4))),
            )
        };
        let paths = Vec::from_iter((0..12).map(|_| path()));
        for number in 0..REQUESTS {
            let profile = model.profile(&mut rng, number, &paths);
            model
                .requests
                .push(profiler_proto::encode(&profile, rng.u128(..)));
        }
        model
    }

    fn profile(
        &mut self,
        rng: &mut Rng,
        request: u64,
        paths: &[Vec<(&'static str, u32)>],
    ) -> Profile {
        let (measure, metric, worth) = measure(request);
        // Snapshots are sparse, so that they differ in their labels, and come from few processes.
        let (hosts, samples) = if kind_of(metric) == Kind::Sum {
            (3, 400)
        } else {
            (2, 20)
        };
        let host = format!("web{}", rng.u8(1..=hosts));
        let start_ms = START_MS + rng.u64(..LENGTH_MS / INTERVAL_MS) * INTERVAL_MS;
        let mut profile = Profile::new(measure.clone());
        profile.set_kind(kind_of(metric));
        profile.window = Window {
            start: start_ms * MILLISECOND,
            end: (start_ms + INTERVAL_MS) * MILLISECOND,
        };
        let count = rng.u64(..3);
        profile.add_lost("ring full", count);
        self.losses.push(Loss {
            event: metric.0.into(),
            host: host.clone(),
            start_ms,
            count,
        });
        for _ in 0..samples {
            let service = rng.choice(SERVICES).unwrap();
            let mut process = vec![
                ("host", host.clone()),
                ("service_name", service.into()),
                ("process_name", service.into()),
            ];
            process.extend((service == "db").then(|| ("zone", format!("z{}", rng.u8(..2)))));
            let mut thread = vec![("thread_name", format!("t{}", rng.u8(..3)))];
            thread.extend(
                rng.bool()
                    .then(|| ("cpu_logical_number", rng.u8(..3).to_string())),
            );
            if rng.u8(..4) == 0 {
                thread.push(("trace_id", rng.choice(TRACES).unwrap().into()));
                thread.push(("span_id", format!("{:016x}", rng.u64(1..))));
            }
            let (frames, complete) = (rng.choice(paths).unwrap().clone(), rng.u8(..10) > 0);
            let timestamp = (rng.u8(..10) > 0 && kind_of(metric) == Kind::Sum)
                .then(|| rng.u64(profile.window.start..profile.window.end));
            let value = rng.u64(1..4)
                * match (measure.mode, kind_of(metric)) {
                    (Mode::Wall, _) => 1000,
                    (_, Kind::Sum) => 1,
                    // An average over up to four snapshots is whole.
                    _ => 12,
                };

            // Frames pair up into locations, so that half of them are inlined.
            let tables = &mut profile.tables;
            let locations = Vec::from_iter(frames.rchunks(2).map(|pair| {
                let lines = pair.iter().rev().map(|&(name, line)| Line {
                    function: tables.add_function(name, "a.php", 1),
                    line,
                });
                let lines = lines.collect();
                tables.add_location(Location {
                    lines,
                    language: Language::Php,
                    ..Location::default()
                })
            }));
            let stack = tables.add_stack(
                locations,
                if complete {
                    Ending::Complete
                } else {
                    Ending::Truncated
                },
            );
            let sets = [&process, &thread].map(|labels| tables.add_labels(labels.clone()));
            profile.add_sample(stack, sets[0], sets[1], timestamp, value);
            self.samples.push(Sample {
                metric,
                request,
                time_ms: timestamp.map_or(start_ms, |time| time / MILLISECOND),
                labels: process.into_iter().chain(thread).collect(),
                frames,
                complete,
                amount: value * worth,
                count: if measure.mode == Mode::Wall { 1 } else { value },
            });
        }
        profile
    }
}

/// A selector, and the same condition as code.
pub type Selector = (&'static str, fn(&Sample) -> bool);

pub const SELECTORS: &[Selector] = &[
    ("", |_| true),
    (r#"{service_name="api"}"#, |sample| {
        sample.label("service_name") == "api"
    }),
    (r#"{service_name=`it's \ "odd"`}"#, |sample| {
        sample.label("service_name") == SERVICES[2]
    }),
    (r#"{host=~"web[12]",thread_name!="t0"}"#, |sample| {
        sample.label("host") != "web3" && sample.label("thread_name") != "t0"
    }),
    (r#"{zone=""}"#, |sample| sample.label("zone").is_empty()),
    (r#"{zone!~"z1|"}"#, |sample| sample.label("zone") == "z0"),
    (r#"{host=~"web"}"#, |_| false),
    (r#"{cpu_logical_number="1"}"#, |sample| {
        sample.label("cpu_logical_number") == "1"
    }),
    (
        r#"{trace_id="4bf92f3577b34da6a3ce929d0e0e4736"}"#,
        |sample| sample.label("trace_id") == TRACES[0],
    ),
];
