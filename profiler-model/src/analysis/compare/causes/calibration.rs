//! What to expect of a function that has not changed.

use rustc_hash::FxHashMap;

use super::Search;
use crate::analysis::Per;
use crate::analysis::compare::noise::{BETWEEN_RUNS, Estimate};
use crate::analysis::compare::units::{ENOUGH_INSTANCES, Group};

/// Functions with this many samples have an equal say in how the rest changed.
const FULL_VOTE: f64 = 100.0;
/// A side that should have had this many samples of a function, and has none, lacks it.
const MISSED: f64 = 8.0;

/// Of values with their weights.
fn median(mut values: Vec<(f64, f64)>) -> Option<f64> {
    values.sort_by(|a, b| a.0.total_cmp(&b.0));
    let mut left = 0.5 * values.iter().map(|it| it.1).sum::<f64>();
    let found = values.iter().find(|it| {
        left -= it.1;
        left < 0.0
    });
    found.map(|it| it.0)
}

/// The least and the greatest factor that the sides' lengths and instances account for.
pub(super) fn exposure([from, to]: [&Group; 2], per: Per) -> [f64; 2] {
    let time = to.duration / from.duration;
    let instances = to.instances.max(1) as f64 / from.instances.max(1) as f64;
    match per {
        Per::Second if time.is_normal() => {
            [instances.min(1.0), instances.max(1.0)].map(|it| it * time)
        }
        Per::Run => [instances.min(1.0), instances.max(1.0)],
        _ if from.total > 0.0 => [to.total / from.total; 2],
        _ => [1.0; 2],
    }
}

impl Search<'_> {
    /// Learns from the typical function how the rest has changed, and how much functions vary.
    pub(super) fn calibrate(&mut self) {
        let groups = self.test.groups;
        let mut leaves = FxHashMap::<_, [f64; 2]>::default();
        // What a new function calls says nothing of the rest, though the rest calls it too.
        let mut sides = FxHashMap::<_, [f64; 2]>::default();
        for path in &self.paths {
            let at = usize::from(path.side == self.to);
            let samples = path.amount as f64 / groups[at].total * groups[at].samples;
            (self.functions(path).into_iter())
                .for_each(|it| sides.entry(it).or_default()[at] += samples);
        }
        let is_one_sided = |function: &usize| {
            let [before, after] = sides[function];
            let expected =
                |at: usize, count: f64| count / groups[at].samples * groups[1 - at].samples;
            before == 0.0 && expected(1, after) >= MISSED
                || after == 0.0 && expected(0, before) >= MISSED
        };
        let common = self.paths.iter();
        for path in common.filter(|path| !self.functions(path).iter().any(is_one_sided)) {
            let own = leaves.entry(self.index.function_of(path.places[0]));
            own.or_default()[usize::from(path.side == self.to)] += path.amount as f64;
        }
        let samples =
            |own: &[f64; 2]| [0, 1].map(|at| own[at] / groups[at].total * groups[at].samples);
        let fewest = |own: &[f64; 2]| samples(own)[0].min(samples(own)[1]);
        let leaves = Vec::from_iter(leaves.into_values().filter(|it| it[0] > 0.0 && it[1] > 0.0));
        let votes = leaves
            .iter()
            .map(|own| (own[1] / own[0], fewest(own).min(FULL_VOTE)));
        let Some(middle) = median(votes.collect()) else {
            return;
        };
        // The median of small counts moves in steps, so the functions that agree with it are summed.
        let deviation = |own: &[f64; 2], factor: f64| (own[1] / own[0] / factor).ln();
        let chance = |own: &[f64; 2]| 1.0 / samples(own)[0] + 1.0 / samples(own)[1];
        let agreeing = leaves.iter().filter(|own| {
            deviation(own, middle).powi(2) <= 4.0 * (chance(own) + BETWEEN_RUNS.powi(2))
        });
        let sums = agreeing.fold([0.0; 2], |sum, own| [sum[0] + own[0], sum[1] + own[1]]);
        self.test.factor = sums[1] / sums[0];

        let variances = if groups[1].instances >= ENOUGH_INSTANCES {
            let estimates = self
                .amounts
                .values()
                .map(|it| Estimate::new(groups[1], &it[1]));
            let large = estimates.filter(|it| it.share * groups[1].samples >= FULL_VOTE);
            let instances = groups[1].instances as f64;
            Vec::from_iter(
                large.map(|it| (it.observed - it.sampling) * instances / it.share.powi(2)),
            )
        } else {
            /// The median of the square of a normal variable.
            const MEDIAN_SQUARE: f64 = 0.455;
            let large = leaves.iter().filter(|own| fewest(own) >= FULL_VOTE);
            let squares = |own| deviation(own, self.test.factor).powi(2) / MEDIAN_SQUARE;
            Vec::from_iter(large.map(|own| (squares(own) - chance(own)) / 2.0))
        };
        // Of a few functions, the typical one may be one that changed.
        if variances.len() >= 8 {
            let typical = median(variances.into_iter().map(|it| (it, 1.0)).collect());
            self.test.spread = typical
                .unwrap_or(0.0)
                .max(0.0)
                .sqrt()
                .clamp(BETWEEN_RUNS, 0.25);
        }
    }
}
