//! Gives each sample a series, and keeps their number bounded.
//!
//! A service on one host gets a quota of series. Past it, new ones lose their most volatile labels,
//! and past each further quota some more. No sample is dropped. A snapshot keeps the labels of its
//! process, which tell what to average it with.

use std::collections::BTreeMap;

use profiler_model::{Kind, LabelsId, Link, Profile, Sample, StrId, label};
use rustc_hash::FxHashMap;
use xxhash_rust::xxh3::xxh3_64;

use super::part::{ANY_LABEL, Index, NO_CPU, Series, Stored};
use crate::store::detail::{Detail, plain_number};

/// For one profile. Past either limit, the dropped labels are not told by name.
const MAX_DROPPED_LISTS: usize = 8;
const MAX_DROPPED_BYTES: usize = 512;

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
    /// By the process and the sample's labels without its CPU and link.
    known: FxHashMap<(LabelsId, Pairs), u32>,
    processes: FxHashMap<(LabelsId, Detail), LabelsId>,
    /// The series of the samples that lost labels, by the names of those.
    pub folded: BTreeMap<String, Vec<u32>>,
}

impl<'a> Admission<'a> {
    pub fn new(profile: &'a Profile, index: &'a mut Index, census: &'a mut Census) -> Self {
        Self {
            measure: index.measures.insert_full(stored(profile, false)).0,
            profile,
            index,
            census,
            known: FxHashMap::default(),
            processes: FxHashMap::default(),
            folded: BTreeMap::new(),
        }
    }

    /// The series that counts the snapshots of a process.
    pub fn snapshots(&mut self, process: LabelsId) -> u32 {
        let series = Series {
            measure: self
                .index
                .measures
                .insert_full(stored(self.profile, true))
                .0,
            ..self.reduced(process, &Pairs::new(), Detail::All)
        };
        self.index.series.insert_full(series).0 as u32
    }

    fn of_process(&self, detail: Detail) -> Detail {
        match self.profile.kind() {
            Kind::Sum => detail,
            _ => Detail::All,
        }
    }

    /// The sample's series, CPU and link.
    pub fn series(&mut self, sample: &Sample) -> (u32, i32, Link) {
        let tables = &self.profile.tables;
        let cpu = tables
            .label(sample.labels, label::CPU)
            .and_then(plain_number);
        let mut thread = tables[sample.labels].to_vec();
        thread.retain(|&(name, _)| cpu.is_none() || &tables[name] != label::CPU);
        let link = tables.link(sample.labels);
        thread.retain(|&(name, _)| !link.has(&tables[name]));
        let key = (sample.process, thread);
        let series = self.known.get(&key).copied().unwrap_or_else(|| {
            let (series, detail) = self.admit(sample, &key.1);
            if detail != Detail::All {
                self.note_folded(series, detail, sample.process, &key.1);
            }
            self.known.insert(key, series);
            series
        });
        (series, cpu.map_or(NO_CPU, i32::from), link)
    }

    fn note_folded(&mut self, series: u32, detail: Detail, process: LabelsId, thread: &Pairs) {
        let tables = &self.profile.tables;
        let mut names = String::new();
        let process = (&tables[process], true, self.of_process(detail));
        for (pairs, of_process, detail) in [process, (thread, false, detail)] {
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
        let (from, kept) = (&self.profile.tables, self.of_process(detail));
        let mut add = |pairs: &[(StrId, StrId)], of_process, detail: Detail| {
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
                .entry((process, kept))
                .or_insert_with(|| add(&from[process], true, kept)),
            thread: add(thread, false, detail),
        }
    }
}

fn stored(profile: &Profile, counts_snapshots: bool) -> Stored {
    Stored {
        measure: profile.measure.clone(),
        kind: profile.kind(),
        counts_snapshots,
    }
}
