//! Changes to whole profiles: merging, summing, filtering and hiding frames.

use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;

use crate::copy::Copier;
use crate::{LocationId, Measure, Mode, Profile, Sample, Selector, StackId, Tables, Window, label};

const MIXED_RATES: &str = "Merged from several sampling rates: values are scaled to the highest.";

/// Two profiles measure different things.
#[derive(Debug, thiserror::Error)]
#[error("cannot merge a profile of {ours} with one of {theirs}")]
pub struct MergeError {
    ours: String,
    theirs: String,
}

impl Profile {
    /// Adds the samples, losses and notes of `other`.
    ///
    /// CPU samples taken at different rates weigh differently, so their values are scaled to the
    /// shorter period. Their `count`s stay as they were.
    pub fn merge(&mut self, other: &Profile) -> Result<(), MergeError> {
        self.check_kind(&other.measure)?;
        if self.samples.is_empty() {
            self.set_kind(other.kind());
        } else if self.kind() != other.kind() {
            let describe = |it: &Profile| format!("{} ({})", it.measure.event, it.kind());
            return Err(MergeError {
                ours: describe(self),
                theirs: describe(other),
            });
        }
        let old = self.samples.len();
        let mut copier = Copier::new(&other.tables, &mut self.tables);
        self.samples
            .extend(other.samples.iter().map(|sample| copier.sample(sample)));
        self.reconcile(old, other.measure.period);
        self.window = self.window.union(other.window);
        other.notes.iter().for_each(|note| self.add_note(note));
        other
            .lost
            .iter()
            .for_each(|(reason, &count)| self.add_lost(reason, count));
        Ok(())
    }

    /// Like [`Self::merge`], for samples whose ids are already those of this profile's tables.
    pub fn append(&mut self, measure: &Measure, samples: Vec<Sample>) -> Result<(), MergeError> {
        self.check_kind(measure)?;
        let old = self.samples.len();
        self.samples.extend(samples);
        self.reconcile(old, measure.period);
        Ok(())
    }

    fn check_kind(&self, other: &Measure) -> Result<(), MergeError> {
        if self.measure.same_kind(other) {
            return Ok(());
        }
        let describe = |measure: &Measure| format!("{} ({})", measure.event, measure.unit);
        Err(MergeError {
            ours: describe(&self.measure),
            theirs: describe(other),
        })
    }

    /// Brings the first `old` samples and the rest, whose period is `theirs`, to one period.
    fn reconcile(&mut self, old: usize, theirs: u64) {
        let ours = self.measure.period;
        if self.samples.len() == old || ours == theirs {
            return;
        }
        if old == 0 || ours == 0 {
            self.measure.period = theirs;
        } else if theirs != 0 && self.measure.mode == Mode::Cpu {
            self.measure.period = ours.min(theirs);
            rescale(&mut self.samples[..old], ours, self.measure.period);
            rescale(&mut self.samples[old..], theirs, self.measure.period);
            self.add_note(MIXED_RATES);
        }
    }

    /// Sums the samples that differ only in time, and drops the times.
    pub fn aggregate(&mut self) {
        self.samples = self.summed_samples();
    }

    pub(crate) fn summed_samples(&self) -> Vec<Sample> {
        let mut positions = FxHashMap::default();
        let mut sums: Vec<Sample> = Vec::new();
        for sample in &self.samples {
            match positions.entry((sample.stack, sample.process, sample.labels)) {
                Entry::Vacant(entry) => {
                    entry.insert(sums.len());
                    sums.push(Sample {
                        timestamp: None,
                        ..*sample
                    });
                }
                Entry::Occupied(entry) => {
                    let sum = &mut sums[*entry.get()];
                    sum.value = sum.value.saturating_add(sample.value);
                    sum.count = sum.count.saturating_add(sample.count);
                }
            }
        }
        sums
    }

    /// Keeps the samples whose labels match. Losses stay, because a lost sample has no labels.
    pub fn filter(&mut self, selector: &Selector) {
        let mut verdicts = FxHashMap::default();
        let mut samples = std::mem::take(&mut self.samples);
        samples.retain(|sample| {
            *verdicts
                .entry((sample.process, sample.labels))
                .or_insert_with(|| selector.matches(|name| self.label(sample, name)))
        });
        self.samples = samples;
    }

    /// Keeps the samples taken in `range`. One without a time counts at the profile's start.
    pub fn filter_time(&mut self, range: Window) {
        let start = self.window.start;
        self.samples
            .retain(|sample| range.contains(sample.timestamp.unwrap_or(start)));
    }

    /// Drops every label but those named, so that [`Self::aggregate`] can sum more.
    pub fn keep_labels(&mut self, names: &[&str]) {
        let mut kept = FxHashMap::default();
        for sample in &mut self.samples {
            for id in [&mut sample.process, &mut sample.labels] {
                *id = *kept.entry(*id).or_insert_with(|| {
                    let labels: Vec<_> = names
                        .iter()
                        .filter_map(|name| Some((name, self.tables.label(*id, name)?.to_owned())))
                        .collect();
                    self.tables.add_labels(labels)
                });
            }
        }
    }

    /// Gives every sample's process these labels, in place of any of the same names.
    pub fn set_labels(&mut self, labels: &[(String, String)]) {
        let is_set = |name: &str| labels.iter().any(|(set, _)| label::normalize(set) == name);
        let (tables, mut known) = (&mut self.tables, FxHashMap::default());
        for sample in &mut self.samples {
            let old = [sample.process, sample.labels];
            [sample.process, sample.labels] = *known.entry(old).or_insert_with(|| {
                let [process, own] = old.map(|id| {
                    let kept = tables.labels(id).filter(|(name, _)| !is_set(name));
                    Vec::from_iter(kept.map(|(name, value)| (name.to_owned(), value.to_owned())))
                });
                [[process, labels.to_vec()].concat(), own].map(|set| tables.add_labels(set))
            });
        }
    }

    /// Removes interpreters' own dispatch frames, so that their time goes to the code they run.
    pub fn hide_runtime_frames(&mut self) {
        let mut hidden = FxHashMap::default();
        for sample in &mut self.samples {
            sample.stack = *hidden
                .entry(sample.stack)
                .or_insert_with(|| without_runtime_frames(&mut self.tables, sample.stack));
        }
    }
}

fn without_runtime_frames(tables: &mut Tables, id: StackId) -> StackId {
    let stack = &tables[id];
    if !tables.has_own_frames(stack) {
        return id;
    }
    let shown = |id: &LocationId| !tables[*id].runtime_internal;
    let kept: Vec<_> = stack.locations.iter().copied().filter(shown).collect();
    tables.add_stack(kept, stack.ending)
}

/// Carries each remainder to the next sample, so that the total is off by under one period.
fn rescale(samples: &mut [Sample], from: u64, to: u64) {
    let (from, to) = (u128::from(from), u128::from(to));
    if from == to {
        return;
    }
    let mut carry = to / 2;
    for sample in samples {
        let weight = u128::from(sample.value) * from + carry;
        sample.value = u64::try_from(weight / to).unwrap_or(u64::MAX);
        carry = weight % to;
    }
}
