//! A store of a few profiles that never change, for viewing a file.

use std::collections::BTreeSet;

use profiler_model::{Measure, Profile, Sample, StackId, Tables, Window, label};
use rustc_hash::FxHashMap;

use super::{Batch, Grouping, Query, Store, StoreError, Totals, amount};

/// It has at most one profile of each mode and event.
pub(crate) struct MemoryStore(pub Vec<Profile>);

fn time(profile: &Profile, sample: &Sample) -> u64 {
    sample.timestamp.unwrap_or(profile.window.start)
}

fn has_function(tables: &Tables, stack: StackId, text: &str) -> bool {
    let mut lines = tables[stack]
        .locations
        .iter()
        .flat_map(|&id| &tables[id].lines);
    lines.any(|line| tables[tables[line.function].name].contains(text))
}

impl MemoryStore {
    fn matching(&self, query: &Query) -> Profile {
        let found = self.0.iter().find(|profile| query.wants(&profile.measure));
        let mut profile = found
            .cloned()
            .unwrap_or(Profile::new(query.measure.clone()));
        profile.filter_time(query.range);
        profile.filter(&query.selector);
        if !profile.samples.is_empty() {
            profile.notes.iter().for_each(|note| query.relay(note));
        }
        profile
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

    fn measures(&self, query: &Query) -> Result<Vec<Measure>, StoreError> {
        let in_range = self.0.iter().filter(|profile| {
            profile
                .samples
                .iter()
                .any(|sample| query.range.contains(time(profile, sample)))
        });
        Ok(in_range
            .map(|profile| Measure {
                period: 0,
                ..profile.measure.clone()
            })
            .collect())
    }

    fn label_names(&self, query: &Query) -> Result<BTreeSet<String>, StoreError> {
        let profile = self.matching(query);
        let sets = BTreeSet::from_iter(
            profile
                .samples
                .iter()
                .flat_map(|it| [it.process, it.labels]),
        );
        let labels = sets.into_iter().flat_map(|id| profile.tables.labels(id));
        Ok(labels.map(|(name, _)| name.to_owned()).collect())
    }

    fn profile(&self, query: &Query, all_labels: bool) -> Result<Profile, StoreError> {
        let mut profile = self.matching(query);
        if profile.samples.is_empty() {
            return Ok(Profile::new(query.measure.clone()));
        }
        if !all_labels {
            profile.keep_labels(&[label::PROCESS_NAME, label::PROCESS_EXECUTABLE_NAME]);
        }
        profile.aggregate();
        profile.window = Window {
            start: profile.window.start.max(query.range.start),
            end: profile.window.end.min(query.range.end),
        };
        Ok(profile)
    }

    fn totals(&self, query: &Query, grouping: Grouping<'_>) -> Result<Totals, StoreError> {
        let profile = self.matching(query);
        let (mut totals, mut verdicts) = (Totals::default(), FxHashMap::default());
        for sample in &profile.samples {
            let counts = *verdicts.entry(sample.stack).or_insert_with(|| {
                grouping
                    .function
                    .is_none_or(|text| has_function(&profile.tables, sample.stack, text))
            });
            if counts {
                let value = grouping.label.and_then(|name| profile.label(sample, name));
                let since = time(&profile, sample) - query.range.start;
                let step = grouping.step.map_or(0, |step| since / step);
                totals.add(
                    value.unwrap_or(""),
                    step,
                    amount(&profile.measure, sample.value),
                );
            }
        }
        Ok(totals)
    }
}
