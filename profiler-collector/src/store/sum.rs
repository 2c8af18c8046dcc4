//! A merged profile in the making, which keeps to a query's memory. Each sampling period, and
//! each number of snapshots, is summed apart until the end.

use indexmap::{IndexMap, IndexSet};
use profiler_model::{
    Copier, Kind, LabelsId, Measure, Price, Profile, Sample, StackId, Tables, merge_smallest,
};
use rustc_hash::FxBuildHasher;

use super::snapshots::{Rounding, average};
use super::{Query, StoreError};

/// A sum in the map, and later in the profile.
const SAMPLE_BYTES: usize = 112;

/// The position of the measure, the labels of the process and of the sample, and the stack.
type Key = (usize, LabelsId, LabelsId, StackId);

/// Values and counts.
#[derive(Default)]
struct Cells(IndexMap<Key, [u64; 2], FxBuildHasher>);

impl Cells {
    pub fn add(&mut self, measure: usize, sample: &Sample) {
        let key = (measure, sample.process, sample.labels, sample.stack);
        let [value, count] = self.0.entry(key).or_default();
        *value = value.saturating_add(sample.value);
        *count = count.saturating_add(sample.count);
    }

    pub fn bytes(&self) -> usize {
        self.0.len() * SAMPLE_BYTES
    }

    fn into_samples(self) -> impl Iterator<Item = (usize, Sample)> {
        let cells = self.0.into_iter();
        cells.map(|((measure, process, labels, stack), [value, count])| {
            (
                measure,
                Sample {
                    stack,
                    process,
                    labels,
                    timestamp: None,
                    value,
                    count,
                },
            )
        })
    }
}

#[derive(Default)]
pub(crate) struct Sum {
    tables: Tables,
    cells: Cells,
    /// Each with the number of snapshots that its values are to be divided by.
    measures: IndexSet<(Measure, u64), FxBuildHasher>,
    is_merged: bool,
}

impl Sum {
    /// The position of a measure, for [`Self::add`].
    pub fn measure(
        &mut self,
        measure: &Measure,
        divisor: u64,
        query: &Query,
    ) -> Result<usize, StoreError> {
        let (position, is_new) = self.measures.insert_full((measure.clone(), divisor));
        if is_new {
            query.hold(256 + measure.event.len() + measure.unit.len())?;
        }
        Ok(position)
    }

    pub fn bytes(&self) -> usize {
        self.tables.footprint() + self.cells.bytes()
    }

    /// The size past which [`Self::make_room`] is due. The rest is for the cells that a reader
    /// gathers, and for merging.
    fn threshold(query: &Query) -> usize {
        query.left() / 8 * if query.can_merge() { 4 } else { 7 }
    }

    /// Adds samples, each with the position of its measure. `copy` gives one in the sum's own ids,
    /// which it must not remember, since merging changes them.
    pub fn add<T>(
        &mut self,
        from: &Tables,
        samples: impl Iterator<Item = (usize, T)>,
        query: &Query,
        copy: impl Fn(&mut Copier<'_>, T) -> Sample,
    ) -> Result<(), StoreError> {
        let (mut samples, threshold) = (samples.peekable(), Self::threshold(query));
        while samples.peek().is_some() {
            let mut copier = Copier::new(from, &mut self.tables);
            while copier.target().footprint() + self.cells.bytes() <= threshold
                && let Some((measure, sample)) = samples.next()
            {
                query.check(0)?;
                self.cells.add(measure, &copy(&mut copier, sample));
            }
            drop(copier);
            if self.bytes() > threshold {
                self.make_room(query)?;
            }
        }
        Ok(())
    }

    /// Merges the smallest parts, which changes every id, or fails.
    fn make_room(&mut self, query: &Query) -> Result<(), StoreError> {
        query.check(if query.can_merge() { 0 } else { usize::MAX })?;
        let (measures, mut samples): (Vec<_>, Vec<_>) =
            std::mem::take(&mut self.cells).into_samples().unzip();
        let pairs = measures.iter().zip(&samples);
        let weights = Vec::from_iter(pairs.map(|(&at, sample)| {
            let (measure, divisor) = &self.measures[at];
            measure.amount(sample.value).div_ceil(*divisor.max(&1))
        }));
        let target = Self::threshold(query) / 3;
        self.tables = merge_smallest(&self.tables, &mut samples, &weights, Price::STORED, target);
        for (measure, sample) in measures.into_iter().zip(&samples) {
            self.cells.add(measure, sample);
        }
        self.is_merged = true;
        // Samples of different periods stay apart, so very many periods can undo the gain.
        query.check(if self.bytes() < 2 * target {
            0
        } else {
            usize::MAX
        })
    }

    /// Its window is left to the caller.
    pub fn finish(self, query: &Query) -> Profile {
        if self.is_merged {
            query.note(Profile::MERGED_NOTE);
        }
        let mut profile = match query.metric.kind {
            Kind::Sum => self.summed(query),
            _ => self.averaged(query),
        };
        profile.set_kind(query.metric.kind);
        profile
    }

    fn summed(self, query: &Query) -> Profile {
        let mut lists = vec![Vec::new(); self.measures.len()];
        for (measure, sample) in self.cells.into_samples() {
            lists[measure].push(sample);
        }
        let mut lists = Vec::from_iter(self.measures.into_iter().map(|it| it.0).zip(lists));
        lists.retain(|(_, samples)| !samples.is_empty());
        // The shortest period first, so that a value is scaled once.
        lists.sort_by_key(|(measure, _)| measure.period);
        let first = lists.first().map(|(measure, _)| measure.clone());
        let mut profile = Profile {
            tables: self.tables,
            ..Profile::new(first.unwrap_or(query.metric.measure()))
        };
        let is_mixed = lists.len() > 1;
        for (measure, samples) in lists {
            if let Err(error) = profile.append(&measure, samples) {
                query.relay(&format!("Some samples are left out: {error}."));
            }
        }
        if is_mixed {
            profile.aggregate();
        }
        profile.notes.drain(..).for_each(|note| query.note(&note));
        profile
    }

    fn averaged(self, query: &Query) -> Profile {
        let key = |(_, sample): &(usize, Sample)| (sample.process, sample.labels, sample.stack);
        let mut cells = Vec::from_iter(self.cells.into_samples());
        cells.sort_unstable_by_key(key);
        let mut rounding = Rounding::new();
        let samples = cells.chunk_by(|a, b| key(a) == key(b)).map(|alike| {
            let (mut sum, mut count) = (0_u128, 0_u64);
            for (position, sample) in alike {
                let (measure, divisor) = &self.measures[*position];
                sum = sum.saturating_add(average(measure.amount(sample.value), *divisor));
                count = count.saturating_add(sample.count);
            }
            Sample {
                value: rounding.next(sum),
                count,
                ..alike[0].1
            }
        });
        Profile {
            // The others only said that a process held nothing.
            samples: samples.filter(|it| it.value > 0 || it.count > 0).collect(),
            tables: self.tables,
            ..query.metric.empty_profile()
        }
    }
}
