//! A merged profile in the making, which keeps to a query's memory. Each sampling period is summed
//! apart until the end.

use indexmap::{IndexMap, IndexSet};
use profiler_model::{
    Copier, LabelsId, Measure, Price, Profile, Sample, StackId, Tables, merge_smallest,
};
use rustc_hash::FxBuildHasher;

use super::{Query, StoreError, amount};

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
    measures: IndexSet<Measure, FxBuildHasher>,
    is_merged: bool,
}

impl Sum {
    /// The position of a measure, for [`Self::add`].
    pub fn measure(&mut self, measure: &Measure, query: &Query) -> Result<usize, StoreError> {
        if let Some(known) = self.measures.get_index_of(measure) {
            return Ok(known);
        }
        query.hold(256 + measure.event.len() + measure.unit.len())?;
        Ok(self.measures.insert_full(measure.clone()).0)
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
        let weights =
            Vec::from_iter(pairs.map(|(&at, sample)| amount(&self.measures[at], sample.value)));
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
        let mut lists = vec![Vec::new(); self.measures.len()];
        for (measure, sample) in self.cells.into_samples() {
            lists[measure].push(sample);
        }
        let mut lists = Vec::from_iter(self.measures.into_iter().zip(lists));
        lists.retain(|(_, samples)| !samples.is_empty());
        // The shortest period first, so that a value is scaled once.
        lists.sort_by_key(|(measure, _)| (measure.unit != query.measure.unit, measure.period));
        let first = lists.first().map_or(&query.measure, |(measure, _)| measure);
        let mut profile = Profile {
            tables: self.tables,
            ..Profile::new(first.clone())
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
        if self.is_merged {
            query.note(Profile::MERGED_NOTE);
        }
        profile
    }
}
