//! A store of a few profiles that never change, for viewing a file.

use std::collections::BTreeSet;

use indexmap::IndexSet;
use profiler_model::{Kind, LabelsId, Profile, Sample, Window};
use rustc_hash::FxHashMap;

use super::search::{Search, Verdicts};
use super::snapshots::{Snapshots, Tally, source};
use super::sum::Sum;
use super::{Batch, Grouping, Metric, Query, Store, StoreError, Totals};

pub(crate) struct MemoryStore(pub Vec<Profile>);

fn time(profile: &Profile, sample: &Sample) -> u64 {
    sample.timestamp.unwrap_or(profile.window.start)
}

fn sources(profile: &Profile) -> FxHashMap<LabelsId, u64> {
    let processes = BTreeSet::from_iter(profile.samples.iter().map(|sample| sample.process));
    let processes = processes.into_iter();
    FxHashMap::from_iter(processes.map(|id| (id, source(&profile.tables, id))))
}

impl MemoryStore {
    fn of_metric(&self, query: &Query) -> impl Iterator<Item = &Profile> {
        let profiles = self.0.iter();
        profiles.filter(|it| query.metric.includes(&it.measure, it.kind()))
    }

    /// Each profile that has matching samples, with only those.
    fn matching(&self, query: &Query) -> impl Iterator<Item = Profile> {
        let profiles = self.of_metric(query).cloned().map(|mut profile| {
            profile.filter_time(query.range);
            profile.filter(&query.selector);
            profile
        });
        let found = profiles.filter(|profile| !profile.samples.is_empty());
        found.inspect(|profile| profile.notes.iter().for_each(|note| query.relay(note)))
    }

    fn snapshots(&self, query: &Query, step: Option<u64>) -> Result<Snapshots, StoreError> {
        let mut snapshots = Snapshots::new(query, step);
        for profile in self.of_metric(query) {
            if profile.kind() != Kind::Sum && query.range.contains(profile.window.start) {
                for source in sources(profile).into_values() {
                    snapshots.add(source, profile.window.start, 1, query)?;
                }
            }
        }
        Ok(snapshots.finish(query))
    }
}

impl Store for MemoryStore {
    fn append(&self, _: Batch) -> Result<(), StoreError> {
        Err(StoreError::Refused(
            "this is the view of a file, not a collector".into(),
        ))
    }

    fn probe(&self) -> std::io::Result<()> {
        Ok(())
    }

    fn span(&self, _: &Query) -> Result<Window, StoreError> {
        Ok((self.0.iter()).fold(Window::default(), |all, it| all.union(it.window)))
    }

    fn metrics(&self, query: &Query) -> Result<Vec<Metric>, StoreError> {
        let in_range = self.0.iter().filter(|profile| {
            profile
                .samples
                .iter()
                .any(|sample| query.range.contains(time(profile, sample)))
        });
        let metrics: IndexSet<_> = in_range.map(Metric::of).collect();
        Ok(Vec::from_iter(metrics))
    }

    fn candidates(&self, query: &Query) -> Result<Vec<Metric>, StoreError> {
        let mut metrics: IndexSet<_> = self.0.iter().map(Metric::of).collect();
        metrics.retain(|metric| metric.answers_to(&query.metric));
        Ok(Vec::from_iter(metrics))
    }

    fn label_names(&self, query: &Query) -> Result<BTreeSet<String>, StoreError> {
        let mut names = BTreeSet::new();
        for profile in self.matching(query) {
            let sets = profile
                .samples
                .iter()
                .flat_map(|it| [it.process, it.labels]);
            let sets = BTreeSet::from_iter(sets).into_iter();
            let labels = sets.flat_map(|id| profile.tables.labels(id));
            names.extend(labels.map(|(name, _)| name.to_owned()));
        }
        Ok(names)
    }

    fn profile(&self, query: &Query, all_labels: bool) -> Result<Profile, StoreError> {
        let (snapshots, mut sum) = (self.snapshots(query, None)?, Sum::default());
        let (mut window, mut lost) = (Window::default(), Vec::new());
        for mut profile in self.matching(query) {
            let mut by_process = FxHashMap::default();
            for (process, source) in sources(&profile) {
                if let Some(divisor) = snapshots.divisor(source, profile.window.start) {
                    by_process.insert(process, sum.measure(&profile.measure, divisor, query)?);
                }
            }
            let positions = profile.samples.iter().map(|it| by_process.get(&it.process));
            let positions = Vec::from_iter(positions);
            if !all_labels {
                profile.keep_labels(&query.kept_labels());
            }
            let samples = positions.into_iter().zip(&profile.samples);
            let samples = samples.filter_map(|(position, sample)| Some((*position?, sample)));
            sum.add(&profile.tables, samples, query, |copier, sample| {
                copier.sample(sample)
            })?;
            window = window.union(Window {
                start: profile.window.start.max(query.range.start),
                end: profile.window.end.min(query.range.end),
            });
            lost.extend(profile.lost);
        }
        let mut profile = sum.finish(query);
        (profile.window, profile.notes) = (window, query.meter.notes());
        for (reason, count) in lost {
            profile.add_lost(&reason, count);
        }
        Ok(profile)
    }

    fn totals(&self, query: &Query, grouping: Grouping<'_>) -> Result<Totals, StoreError> {
        let snapshots = self.snapshots(query, grouping.step)?;
        let mut tally = Tally::new(&snapshots);
        let search = grouping
            .function
            .map(|text| Search::new(text, grouping.is_regex, query));
        let search = search.transpose()?;
        for profile in self.matching(query) {
            let (sources, mut verdicts) = (sources(&profile), Verdicts::default());
            for sample in &profile.samples {
                let counts = match &search {
                    Some(it) => it.is_in((&profile.tables, sample.stack), &mut verdicts, query)?,
                    None => true,
                };
                let (source, time) = (sources[&sample.process], time(&profile, sample));
                if counts && snapshots.divisor(source, time).is_some() {
                    let value = grouping.group(|name| profile.label(sample, name));
                    let amount = profile.measure.amount(sample.value);
                    tally.add(&value, source, snapshots.step_of(time), amount);
                }
            }
        }
        tally.finish(query, grouping)
    }
}
