//! CPU time by service and by function, as Prometheus counters.
//!
//! They count what the store says it has taken for the first time. So a retry adds nothing, and
//! retention takes nothing away.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use indexmap::IndexSet;
use lru::LruCache;
use profiler_model::{Profile, Sample, StackId, label};
use profiler_proto::Origin;
use rustc_hash::FxHashMap;

use crate::server::Error;
use crate::status::Metrics;
use crate::store::Metric;

/// A stack's functions are the bits of a word.
const MAX_FUNCTIONS: usize = u64::BITS as usize;
/// A service with a longer name counts as one past the limit.
const MAX_NAME_BYTES: usize = 256;
/// A series that has not grown for this long gives up its place.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(24 * 3600);
const REMEMBERED_IDS: NonZeroUsize = NonZeroUsize::new(8192).unwrap();

/// Which counters of CPU time `/metrics` has.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CounterSettings {
    /// The whole names of the functions that have counters beside those of their services.
    pub functions: Vec<String>,
    /// The most series. Time past them goes to those with the label `overflow`.
    pub max_series: usize,
}

impl Default for CounterSettings {
    fn default() -> Self {
        Self {
            functions: Vec::new(),
            max_series: 2000,
        }
    }
}

/// A function's position in the settings, or `None` for the whole service.
type Part = Option<usize>;

struct Series {
    nanos: u128,
    grown: Instant,
}

struct Table {
    services: BTreeMap<String, BTreeMap<Part, Series>>,
    series: usize,
    overflow: BTreeMap<Part, u128>,
    /// ClickHouse may take two copies of a profile at once, and drop one only later.
    ids: LruCache<u128, ()>,
}

pub(crate) struct Counters {
    functions: IndexSet<String>,
    max_series: usize,
    table: Mutex<Table>,
}

impl Counters {
    pub fn new(settings: &CounterSettings) -> Result<Self, Error> {
        let functions = IndexSet::<String>::from_iter(settings.functions.iter().cloned());
        if functions.len() > MAX_FUNCTIONS {
            return Err(Error(format!(
                "--count-function names {} functions, and the limit is {MAX_FUNCTIONS}",
                functions.len()
            )));
        } else if functions.contains("") {
            return Err(Error("--count-function needs a function's name".into()));
        }
        let table = Table {
            services: BTreeMap::new(),
            series: 0,
            // Prometheus sees no growth in a series' first value.
            overflow: BTreeMap::from([(None, 0)]),
            ids: LruCache::new(REMEMBERED_IDS),
        };
        Ok(Self {
            functions,
            max_series: settings.max_series,
            table: table.into(),
        })
    }

    fn lock(&self) -> MutexGuard<'_, Table> {
        self.table.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Counts the samples of `origins` in `profiles`, or else all of them.
    pub fn add(&self, profiles: &[Profile], origins: Option<&[Origin]>) {
        let parts: Vec<(usize, &[Sample])> = match origins {
            None => Vec::from_iter(profiles.iter().map(|it| &it.samples[..]).enumerate()),
            Some(origins) => {
                let ids = &mut self.lock().ids;
                let is_new = |it: &&Origin| it.id.is_none_or(|id| ids.put(id, ()).is_none());
                let samples = |it: &Origin| &profiles[it.profile].samples[it.samples.clone()];
                let new = origins.iter().filter(is_new);
                new.map(|it| (it.profile, samples(it))).collect()
            }
        };
        let (cpu_time, mut stacks) = (Metric::cpu_time(), FxHashMap::default());
        let mut sums = BTreeMap::<(&str, u64), u128>::new();
        for (position, samples) in parts {
            let profile = &profiles[position];
            if !cpu_time.includes(&profile.measure, profile.kind()) {
                continue;
            }
            for sample in samples {
                let functions = *stacks
                    .entry((position, sample.stack))
                    .or_insert_with(|| self.functions_in(profile, sample.stack));
                let service = profile.label(sample, label::SERVICE_NAME).unwrap_or("");
                *sums.entry((service, functions)).or_default() +=
                    u128::from(profile.measure.amount(sample.value));
            }
        }
        let mut table = self.lock();
        for ((service, functions), nanos) in sums {
            let held = (0..self.functions.len()).filter(|bit| functions >> bit & 1 == 1);
            for part in std::iter::once(None).chain(held.map(Some)) {
                table.add(service, part, nanos, self.max_series);
            }
        }
    }

    /// A bit for each counted function that the stack holds, inlined or not.
    fn functions_in(&self, profile: &Profile, stack: StackId) -> u64 {
        if self.functions.is_empty() {
            return 0;
        }
        let tables = &profile.tables;
        let locations = tables[stack].locations.iter();
        let frames = locations.flat_map(|&id| tables.frames(id));
        let found = frames.filter_map(|frame| self.functions.get_index_of(&*frame.name));
        found.fold(0, |bits, bit| bits | 1 << bit)
    }

    pub fn measure(&self, metrics: &mut Metrics) {
        let mut table = self.lock();
        table.forget(FORGOTTEN_AFTER);
        let named = table.services.iter().flat_map(|(service, parts)| {
            let name = (label::SERVICE_NAME, service.as_str());
            parts.iter().map(move |(&part, it)| (name, part, it.nanos))
        });
        let rest = table.overflow.iter();
        let rest = rest.map(|(&part, &nanos)| (("overflow", "true"), part, nanos));
        let (mut services, mut functions) = (Vec::new(), Vec::new());
        for (name, part, nanos) in named.chain(rest) {
            let seconds = nanos as f64 / 1e9;
            match part.map(|it| ("function", self.functions[it].as_str())) {
                None => services.push((vec![name], seconds)),
                Some(function) => functions.push((vec![name, function], seconds)),
            }
        }
        metrics.counters("service_cpu_seconds", "Sampled CPU time", services);
        let help = "Sampled CPU time of the stacks that hold a function";
        metrics.counters("function_cpu_seconds", help, functions);
        let help = "Series that count the CPU time of services and functions";
        metrics.gauge("collector_cpu_series", help, table.series as f64);
        let help = "The value of --max-cpu-series";
        metrics.gauge("collector_max_cpu_series", help, self.max_series as f64);
    }
}

impl Table {
    fn add(&mut self, service: &str, part: Part, nanos: u128, max_series: usize) {
        let grown = Instant::now();
        let known = self.services.get_mut(service);
        if let Some(series) = known.and_then(|parts| parts.get_mut(&part)) {
            (series.nanos, series.grown) = (series.nanos + nanos, grown);
        } else if self.series < max_series && service.len() <= MAX_NAME_BYTES {
            let parts = self.services.entry(service.to_owned()).or_default();
            parts.insert(part, Series { nanos, grown });
            self.series += 1;
        } else {
            if max_series > 0 && self.overflow.values().all(|&nanos| nanos == 0) && nanos > 0 {
                tracing::warn!(
                    "/metrics counts some CPU time as overflow: --max-cpu-series is {max_series}, \
                     and a service's name may have {MAX_NAME_BYTES} bytes"
                );
            }
            *self.overflow.entry(part).or_default() += nanos;
        }
    }

    fn forget(&mut self, idle: Duration) {
        self.services.retain(|_, parts| {
            parts.retain(|_, series| series.grown.elapsed() < idle);
            !parts.is_empty()
        });
        self.series = self.services.values().map(BTreeMap::len).sum();
    }
}

#[cfg(test)]
mod tests {
    use profiler_model::{Ending, Language, Location, Measure};

    use super::*;

    fn counters(functions: &[&str], max_series: usize) -> Counters {
        let functions = functions.iter().map(|&it| it.into()).collect();
        Counters::new(&CounterSettings {
            functions,
            max_series,
        })
        .unwrap()
    }

    fn profile(samples: &[(&str, Vec<&str>, u64)]) -> Profile {
        let mut profile = Profile::new(Measure::cpu_clock(1));
        for (service, names, value) in samples {
            let tables = &mut profile.tables;
            let locations = Vec::from_iter(names.iter().map(|name| {
                let function = tables.add_function(name, "a.c", 1);
                tables.add_location(Location::named(function, 7, Language::Native))
            }));
            let stack = tables.add_stack(locations, Ending::Complete);
            let process = tables.add_labels([(label::SERVICE_NAME, *service)]);
            let labels = tables.add_labels([(label::THREAD_NAME, "main")]);
            profile.add_sample(stack, process, labels, Some(1), *value);
        }
        profile
    }

    fn sum(counters: &Counters, part: Part) -> u128 {
        let table = counters.lock();
        let named = table.services.values().filter_map(|parts| parts.get(&part));
        named.map(|it| it.nanos).sum::<u128>() + table.overflow.get(&part).unwrap_or(&0)
    }

    #[test]
    fn no_time_is_lost_or_doubled_at_any_limit() {
        let (names, mut random) = (["f", "g", "h", "ff"], fastrand::Rng::with_seed(1));
        for max_series in 0..14 {
            let samples = Vec::from_iter((0..50).map(|_| {
                let stack = Vec::from_iter((0..3).map(|_| names[random.usize(..4)]));
                (names[random.usize(..4)], stack, random.u64(1..100))
            }));
            let counters = counters(&names[..2], max_series);
            for batch in samples.chunks(7) {
                counters.add(&[profile(batch)], None);
            }
            for part in [None, Some(0), Some(1)] {
                let counted = samples.iter();
                let counted = counted.filter(|it| part.is_none_or(|n| it.1.contains(&names[n])));
                let expected: u64 = counted.map(|it| it.2).sum();
                assert_eq!(sum(&counters, part), expected.into());
            }
            assert!(counters.lock().series <= max_series);
        }
    }

    #[test]
    fn two_copies_that_were_both_stored_count_once() {
        let counters = counters(&[], 10);
        let request = profiler_proto::encode(&profile(&[("api", vec!["f"], 5)]), 1);
        let (profiles, origins) = profiler_proto::decode_with_origins(&request).unwrap();
        (0..2).for_each(|_| counters.add(&profiles, Some(&origins)));
        assert_eq!(sum(&counters, None), 5);
    }

    #[test]
    fn an_idle_series_gives_up_its_place() {
        let counters = counters(&[], 1);
        counters.add(&[profile(&[("old", vec!["f"], 5)])], None);
        counters.lock().forget(Duration::ZERO);
        counters.add(&[profile(&[("new", vec!["f"], 5)])], None);
        assert_eq!(Vec::from_iter(counters.lock().services.keys()), ["new"]);
    }
}
