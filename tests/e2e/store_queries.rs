//! Every query against a naive model. [`run_suite`] knows only the API, so it runs on any store.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use pilotlight_tests::clickhouse::{Cluster, Engine};
use pilotlight_tests::machine::scratch;
use pilotlight_tests::servers::Collector;
use profiler_model::Kind;
use serde_json::{Value, json};

use crate::store_client::{START_MS, json, send, start, wait_for_segments};
use crate::store_model::{
    FUNCTIONS, INTERVAL_MS, LENGTH_MS, METRICS, Metric, Model, SELECTORS, Sample, Selector, kind_of,
};

const MINUTE_MS: u64 = 60_000;
const LABELS: [&str; 6] = [
    "service_name",
    "host",
    "zone",
    "thread_name",
    "cpu_logical_number",
    "trace_id",
];

type Sums = BTreeMap<String, u64>;

/// Sends seeded data to an empty collector, some of it twice, and checks its answers.
fn run_suite(collector: &Collector, seed: u64) {
    check(collector, &fill(collector, seed), false);
    crate::threads::check(collector);
}

pub fn fill(collector: &Collector, seed: u64) -> Model {
    let model = Model::new(seed);
    for request in model
        .requests
        .iter()
        .chain(model.requests.iter().step_by(3))
    {
        send(collector, request);
    }
    model
}

/// Rolled-up data is asked only about whole minutes, and not about CPUs or traces.
fn check(collector: &Collector, model: &Model, rolled_up: bool) {
    let mut rng = Rng::with_seed(1);
    let (grain, unknown) = if rolled_up { (MINUTE_MS, 2) } else { (1, 0) };
    let selectors = &SELECTORS[..SELECTORS.len() - unknown];
    for (number, &selector) in selectors.iter().chain(selectors).enumerate() {
        let from = START_MS + rng.u64(..LENGTH_MS / 2) / grain * grain;
        let case = Case {
            collector,
            model,
            rolled_up,
            selector,
            metric: METRICS[[0, 4, 1, 5, 0, 2, 4, 0, 3, 4][number % 10]],
            range: match number < selectors.len() {
                true => [START_MS, START_MS + LENGTH_MS],
                false => [
                    from,
                    from + rng.u64(MINUTE_MS..LENGTH_MS / 2) / grain * grain,
                ],
            },
        };
        let (label, function) = (
            LABELS[rng.usize(..LABELS.len() - unknown)],
            rng.choice(FUNCTIONS).unwrap(),
        );
        case.labels(label);
        case.series(
            label,
            rng.choice([70, 1001, LENGTH_MS])
                .unwrap()
                .next_multiple_of(grain),
        );
        case.search(label, function);
        case.top_and_quality();
        case.calls(function);
        case.flame_graph();
        case.diff(rng.choice(selectors).copied().unwrap());
    }
}

#[derive(Clone, Copy)]
struct Case<'a> {
    collector: &'a Collector,
    model: &'a Model,
    rolled_up: bool,
    selector: Selector,
    metric: Metric,
    range: [u64; 2],
}

/// The numbers under `field` in a list of objects, by the text under `key`. Zeros are left out.
fn column(list: &Value, key: &str, field: &str) -> Sums {
    let rows = list.as_array().unwrap().iter();
    let pairs = rows.map(|row| {
        (
            row[key].as_str().unwrap().to_owned(),
            row[field].as_u64().unwrap(),
        )
    });
    pairs.filter(|pair| pair.1 > 0).collect()
}

fn names(sample: &Sample) -> Vec<String> {
    sample
        .frames
        .iter()
        .map(|frame| frame.0.to_owned())
        .collect()
}

impl Case<'_> {
    fn in_range(&self) -> impl Iterator<Item = &Sample> {
        self.model
            .samples
            .iter()
            .filter(|sample| (self.range[0]..self.range[1]).contains(&sample.time_ms))
    }

    /// Those that match, as they were sent.
    fn matching(&self) -> impl Iterator<Item = &Sample> {
        self.in_range()
            .filter(|sample| sample.metric == self.metric && self.selector.1(sample))
    }

    /// The time and the request of each snapshot of the sample's process.
    fn snapshots(&self, of: &Sample) -> BTreeSet<(u64, u64)> {
        let all = self
            .in_range()
            .filter(|it| it.metric == self.metric && it.process() == of.process());
        all.map(|sample| (sample.time_ms, sample.request)).collect()
    }

    /// What the sample adds to a total over the times that are `within`, if it counts there.
    fn share(&self, sample: &Sample, within: impl Fn(u64) -> bool) -> Option<u64> {
        if kind_of(self.metric) == Kind::Sum {
            return Some(sample.amount);
        }
        let mut times = Vec::from_iter(self.snapshots(sample).into_iter().map(|it| it.0));
        times.retain(|&time| within(time));
        if kind_of(self.metric) == Kind::Cumulative {
            let last = *times.last()?;
            times.retain(|&time| time == last);
        }
        times
            .contains(&sample.time_ms)
            .then(|| sample.amount / times.len() as u64)
    }

    /// Those that count over the whole range, each with what it adds.
    fn samples(&self) -> impl Iterator<Item = Sample> {
        self.matching().filter_map(|sample| {
            Some(Sample {
                amount: self.share(sample, |_| true)?,
                ..sample.clone()
            })
        })
    }

    fn total(&self) -> u64 {
        self.samples().map(|sample| sample.amount).sum()
    }

    /// Each sample counts once for each distinct key that it gives.
    fn sum<K: IntoIterator<Item = String>>(&self, keys: impl Fn(&Sample) -> K) -> Sums {
        let mut sums = Sums::new();
        for sample in self.samples() {
            for key in BTreeSet::from_iter(keys(&sample)) {
                *sums.entry(key).or_default() += sample.amount;
            }
        }
        sums
    }

    fn ask(&self, route: &str, params: &[(&str, &str)]) -> Value {
        let [from, to] = self.range.map(|time| time.to_string());
        let mode = if self.metric.0 == "wall-clock" {
            "wall"
        } else {
            "cpu"
        };
        let all = [
            ("selector", self.selector.0),
            ("from", &from),
            ("to", &to),
            ("mode", mode),
            ("event", self.metric.0),
            ("unit", self.metric.1),
        ];
        // The harness shows this only for a failure, whose query is then the last line.
        println!("{route} {all:?} {params:?}");
        json(self.collector, route, &[&all[..], params].concat())
    }

    fn labels(&self, label: &str) {
        let events = BTreeSet::from_iter(self.in_range().map(|sample| sample.metric));
        let measures = self.ask("measures", &[]);
        let found = measures["measures"]
            .as_array()
            .unwrap()
            .iter()
            .map(|kind| [&kind["event"], &kind["unit"]]);
        assert_eq!(json!(Vec::from_iter(found)), json!(events));

        let mut names =
            BTreeSet::from_iter(self.matching().flat_map(|sample| sample.labels.keys()));
        names.retain(|&&name| {
            !(self.rolled_up && ["cpu_logical_number", "trace_id", "span_id"].contains(&name))
        });
        assert_eq!(self.ask("labels", &[])["names"], json!(names));

        let answer = self.ask(&format!("labels/{label}/values"), &[]);
        assert_eq!(
            column(&answer["values"], "value", "total"),
            self.sum(|sample| sample.labels.get(label).cloned())
        );
        assert_eq!(answer["total"], self.total());
    }

    fn series(&self, label: &str, step: u64) {
        let answer = self.ask("series", &[("by", label), ("step", &format!("{step}ms"))]);
        let mut found = Sums::new();
        for series in answer["series"].as_array().unwrap() {
            let values = series["values"].as_array().unwrap();
            assert_eq!(
                values.len() as u64,
                (self.range[1] - self.range[0]).div_ceil(step)
            );
            let steps = values
                .iter()
                .map(|value| value.as_u64().unwrap())
                .enumerate();
            let name = series["value"].as_str().unwrap();
            found.extend(
                steps
                    .filter(|step| step.1 > 0)
                    .map(|(number, value)| (format!("{name} {number}"), value)),
            );
        }
        let (step_of, mut expected) = (|time| (time - self.range[0]) / step, Sums::new());
        for sample in self.matching() {
            let own = step_of(sample.time_ms);
            let Some(amount) = self.share(sample, |time| step_of(time) == own) else {
                continue;
            };
            // A snapshot holds until the next.
            let later = (kind_of(self.metric) != Kind::Sum).then(|| self.snapshots(sample));
            let next = later
                .iter()
                .flatten()
                .map(|it| step_of(it.0))
                .find(|&it| it > own);
            for number in own..next.unwrap_or(own + 1) {
                let key = format!("{} {number}", sample.label(label));
                *expected.entry(key).or_default() += amount;
            }
        }
        assert_eq!(found, expected);
        assert_eq!(answer["total"], self.total());
    }

    fn search(&self, label: &str, text: &str) {
        let answer = self.ask("search", &[("by", label), ("function", text)]);
        let holds = |sample: &Sample| sample.frames.iter().any(|frame| frame.0.contains(text));
        let expected = self.sum(|sample| holds(sample).then(|| sample.label(label).into()));
        let mut all = self.sum(|sample| [sample.label(label).into()]);
        all.retain(|value, _| expected.contains_key(value));
        assert_eq!(column(&answer["matches"], "value", "total"), expected);
        assert_eq!(column(&answer["matches"], "value", "of"), all);
    }

    fn top_and_quality(&self) {
        let answer = self.ask("top", &[]);
        assert_eq!(
            column(&answer["rows"], "name", "self"),
            self.sum(|sample| names(sample).pop())
        );
        assert_eq!(column(&answer["rows"], "name", "total"), self.sum(names));
        assert!(
            answer["rows"]
                .as_array()
                .unwrap()
                .is_sorted_by(|a, b| a["self"].as_u64() >= b["self"].as_u64())
        );

        let count = |all| {
            self.samples()
                .filter(|sample| all || sample.complete)
                .map(|sample| sample.count)
                .sum::<u64>()
        };
        let losses = self.model.losses.iter().filter(|loss| {
            let overlaps =
                loss.start_ms < self.range[1] && self.range[0] < loss.start_ms + INTERVAL_MS;
            overlaps
                && loss.event == self.metric.0
                && self
                    .matching()
                    .any(|sample| sample.label("host") == loss.host)
        });
        let expected = [
            count(true),
            count(false),
            losses.map(|loss| loss.count).sum(),
        ];
        assert_eq!(
            ["samples", "complete", "lost"].map(|key| answer["quality"][key].as_u64().unwrap()),
            expected
        );

        let mut lines = self.ask("top", &[("lines", "true")])["rows"].take();
        for row in lines.as_array_mut().unwrap() {
            row["place"] = json!(format!("{}:{}", row["name"].as_str().unwrap(), row["line"]));
        }
        let places = |sample: &Sample| {
            Vec::from_iter(
                sample
                    .frames
                    .iter()
                    .map(|(name, line)| format!("{name}:{line}")),
            )
        };
        assert_eq!(column(&lines, "place", "total"), self.sum(places));
    }

    fn calls(&self, function: &str) {
        let answer = self.ask("calls", &[("function", function)]);
        for (list, own) in [("callers", 1), ("callees", 0)] {
            let neighbours = |sample: &Sample| {
                let calls = sample
                    .frames
                    .windows(2)
                    .filter(|call| call[own].0 == function);
                Vec::from_iter(calls.map(|call| call[1 - own].0.to_owned()))
            };
            assert_eq!(
                column(&answer[list], "name", "total"),
                self.sum(neighbours),
                "{list}"
            );
        }
        assert_eq!(
            answer["total"],
            self.sum(names).get(function).copied().unwrap_or(0)
        );
    }

    /// Every call path, with the amount that passes through it.
    fn flame_graph(&self) {
        let graph = self.ask("profile", &[]);
        let (mut path, mut found) = (Vec::new(), Sums::new());
        for node in graph["nodes"].as_array().unwrap() {
            let [depth, frame, value] = [0, 1, 2].map(|at| node[at].as_u64().unwrap());
            path.truncate(depth as usize);
            path.push(graph["frames"][frame as usize]["name"].as_str().unwrap());
            *found.entry(path.join(";")).or_default() += value * graph["scale"].as_u64().unwrap();
        }
        let prefixes = |sample: &Sample| {
            let mut path = vec![sample.label("process_name").to_owned()];
            path.extend((!sample.complete).then(|| "[truncated]".into()));
            path.extend(names(sample));
            Vec::from_iter((1..=path.len()).map(|length| path[..length].join(";")))
        };
        assert_eq!(found, self.sum(prefixes));
    }

    fn diff(&self, selector: Selector) {
        let base = Self {
            selector,
            range: [START_MS + MINUTE_MS, self.range[1] + MINUTE_MS],
            ..*self
        };
        let [from, to] = base.range.map(|time| time.to_string());
        let answer = self.ask(
            "diff",
            &[
                ("base_selector", selector.0),
                ("base_from", &from),
                ("base_to", &to),
            ],
        );
        assert_eq!(
            column(&answer["rows"], "name", "base_total"),
            base.sum(names)
        );
        assert_eq!(column(&answer["rows"], "name", "total"), self.sum(names));
        let [before, after] =
            [&base, self].map(|side| (side.sum(|sample| names(sample).pop()), side.total().max(1)));
        for row in answer["rows"].as_array().unwrap() {
            let share = |(own, total): &(Sums, u64)| {
                own.get(row["name"].as_str().unwrap())
                    .map_or(0.0, |&own| own as f64 / *total as f64)
            };
            assert!(
                (row["self_change"].as_f64().unwrap() - (share(&after) - share(&before))).abs()
                    < 1e-9,
                "{row}"
            );
        }
    }
}

#[test]
fn the_embedded_store_agrees_with_the_model_from_memory() {
    let data = scratch();
    run_suite(&start(data.path(), &[]), 1);
}

#[test]
fn the_embedded_store_agrees_with_the_model_from_segments_and_after_roll_up() {
    let data = scratch();
    let collector = start(data.path(), &["--flush-size", "1"]);
    let model = fill(&collector, 2);
    wait_for_segments(data.path(), |names| {
        names == ["0000000001-0000000016", "0000000017-0000000032"]
    });
    check(&collector, &model, false);
    collector.process.stop();

    let collector = start(data.path(), &["--roll-up-after", "1ms"]);
    wait_for_segments(data.path(), |names| {
        names.iter().all(|name| name.ends_with("-rolled"))
    });
    check(&collector, &model, true);
}

#[test]
fn a_clickhouse_cluster_agrees_with_the_model() {
    let (cluster, data) = (Cluster::start(), scratch());
    run_suite(&start(data.path(), &["--store", &cluster.url("suite")]), 1);
}

#[test]
fn the_current_clickhouse_engine_agrees_with_the_model() {
    let (engine, data) = (Engine::start(), scratch());
    run_suite(&start(data.path(), &["--store", &engine.url("suite")]), 1);
}
