//! Gives each sample a series, and keeps their number bounded.
//!
//! A service on one host gets a quota of series. Past it, new ones lose their most volatile labels,
//! and past each further quota some more. No sample is dropped.

use std::collections::BTreeMap;

use profiler_model::{LabelsId, Profile, Sample, StrId, label};
use rustc_hash::FxHashMap;
use xxhash_rust::xxh3::xxh3_64;

use super::part::{ANY_LABEL, Index, NO_CPU, Series};

/// Stands in for the names that were dropped.
const OTHER: &str = "[other]";
/// For one profile. Past either limit, the dropped labels are not told by name.
const MAX_DROPPED_LISTS: usize = 8;
const MAX_DROPPED_BYTES: usize = 512;

/// What is left of a sample's labels.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd)]
enum Detail {
    All,
    NoThread,
    NoProcess,
    ServiceAndHost,
}

impl Detail {
    const LEVELS: [Self; 4] = [
        Self::All,
        Self::NoThread,
        Self::NoProcess,
        Self::ServiceAndHost,
    ];

    /// What becomes of one label's value. Empty means that it goes.
    fn value<'a>(self, name: &str, value: &'a str, of_process: bool) -> &'a str {
        match name {
            _ if self == Self::All => value,
            label::SERVICE_NAME | label::HOST => value,
            label::THREAD_NAME => OTHER,
            label::PROCESS_NAME | label::PROCESS_EXECUTABLE_NAME if self >= Self::NoProcess => {
                OTHER
            }
            label::PROCESS_PID => "",
            _ if self < Self::ServiceAndHost && (of_process || name == label::STATE) => value,
            _ => "",
        }
    }
}

/// How many series each service has on each host.
#[derive(Clone)]
pub(super) struct Census {
    quota: usize,
    /// By the hashes of the two names.
    counts: FxHashMap<[u64; 2], usize>,
}

impl Census {
    pub fn new(quota: usize) -> Self {
        Self {
            quota,
            counts: FxHashMap::default(),
        }
    }
}

/// Labels in the ids of the profile that they came with.
type Pairs = Vec<(StrId, StrId)>;

/// Finds the series for the samples of one profile.
pub(super) struct Admission<'a> {
    profile: &'a Profile,
    index: &'a mut Index,
    census: &'a mut Census,
    measure: usize,
    /// By the process and the sample's labels without its CPU.
    known: FxHashMap<(LabelsId, Pairs), u32>,
    processes: FxHashMap<(LabelsId, Detail), LabelsId>,
    /// The series of the samples that lost labels, by the names of those.
    pub folded: BTreeMap<String, Vec<u32>>,
}

impl<'a> Admission<'a> {
    pub fn new(profile: &'a Profile, index: &'a mut Index, census: &'a mut Census) -> Self {
        Self {
            measure: index.measures.insert_full(profile.measure.clone()).0,
            profile,
            index,
            census,
            known: FxHashMap::default(),
            processes: FxHashMap::default(),
            folded: BTreeMap::new(),
        }
    }

    /// The sample's series and CPU.
    pub fn series(&mut self, sample: &Sample) -> (u32, i32) {
        let tables = &self.profile.tables;
        let cpu = tables
            .label(sample.labels, label::CPU)
            .and_then(plain_number);
        let mut thread = tables[sample.labels].to_vec();
        thread.retain(|&(name, _)| cpu.is_none() || &tables[name] != label::CPU);
        let key = (sample.process, thread);
        let series = self.known.get(&key).copied().unwrap_or_else(|| {
            let (series, detail) = self.admit(sample, &key.1);
            if detail != Detail::All {
                self.note_folded(series, detail, sample.process, &key.1);
            }
            self.known.insert(key, series);
            series
        });
        (series, cpu.map_or(NO_CPU, i32::from))
    }

    fn note_folded(&mut self, series: u32, detail: Detail, process: LabelsId, thread: &Pairs) {
        let tables = &self.profile.tables;
        let mut names = String::new();
        for (pairs, of_process) in [(&tables[process], true), (thread, false)] {
            for (name, value) in pairs.iter().map(|pair| (&tables[pair.0], &tables[pair.1])) {
                if names.len() <= MAX_DROPPED_BYTES
                    && detail.value(name, value, of_process) != value
                {
                    names.extend([name, ","]);
                }
            }
        }
        let is_listed = self.folded.len() < MAX_DROPPED_LISTS || self.folded.contains_key(&names);
        if names.len() > MAX_DROPPED_BYTES || !is_listed {
            names = ANY_LABEL.into();
        }
        if !names.is_empty() {
            self.folded.entry(names).or_default().push(series);
        }
    }

    fn admit(&mut self, sample: &Sample, thread: &Pairs) -> (u32, Detail) {
        let owner = [label::SERVICE_NAME, label::HOST].map(|name| self.profile.label(sample, name));
        for (quotas, detail) in (1..).zip(Detail::LEVELS) {
            let series = self.reduced(sample.process, thread, detail);
            if let Some(known) = self.index.series.get_index_of(&series) {
                return (known as u32, detail);
            }
            let owner = owner.map(|value| xxh3_64(value.unwrap_or_default().as_bytes()));
            let count = self.census.counts.entry(owner).or_default();
            if *count < self.census.quota.saturating_mul(quotas) || detail == Detail::ServiceAndHost
            {
                *count += 1;
                return (self.index.series.insert_full(series).0 as u32, detail);
            }
        }
        unreachable!("the last level admits every sample")
    }

    fn reduced(&mut self, process: LabelsId, thread: &Pairs, detail: Detail) -> Series {
        let from = &self.profile.tables;
        let mut add = |pairs: &[(StrId, StrId)], of_process| {
            let labels = pairs.iter().map(|&(name, value)| {
                (
                    &from[name],
                    detail.value(&from[name], &from[value], of_process),
                )
            });
            self.index.tables.add_labels(labels)
        };
        Series {
            measure: self.measure,
            process: *self
                .processes
                .entry((process, detail))
                .or_insert_with(|| add(&from[process], true)),
            thread: add(thread, false),
        }
    }
}

/// A number that prints as `text` again.
fn plain_number(text: &str) -> Option<u16> {
    let padded = text.len() > 1 && text.starts_with(['0', '+']);
    text.parse().ok().filter(|_| !padded)
}
