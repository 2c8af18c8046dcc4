//! The chance that noise alone makes a function grow as much as it did.
//!
//! Samples are not independent trials: hosts differ, and so do two runs on one host. So a change has
//! to pass two tests. An exact one on the counts holds where samples are few, and Welch's t-test over
//! the units holds where they are many.

use statrs::function::beta::checked_beta_reg;

use super::units::{ENOUGH_INSTANCES, Group};

/// How much a function's share is taken to differ between runs at the least, where too few were seen to tell.
pub(super) const BETWEEN_RUNS: f64 = 0.05;
/// The same for the amount of all work, which the load and the machine move too.
const BETWEEN_TOTALS: f64 = 0.1;
/// How many units' worth of belief the spread of all functions has in that of one.
const PRIOR_UNITS: f64 = 4.0;
/// The degrees of freedom of a spread that was assumed.
const ASSUMED_FREEDOM: f64 = 40.0;
/// Beyond this many samples the exact test adds nothing, and its series converges slowly.
const MAX_EXACT: f64 = 10_000.0;

/// A function's share of one side.
#[derive(Clone, Copy)]
pub(super) struct Estimate {
    pub share: f64,
    /// Of the share, from sampling alone.
    pub sampling: f64,
    /// Of the share, as the units show it.
    pub observed: f64,
    /// The same without the unit that differs most.
    pub trimmed: f64,
    /// The units that have samples, less one.
    pub freedom: f64,
}

impl Estimate {
    /// From the function's amount in each unit.
    pub fn new(group: &Group, amounts: &[f64]) -> Self {
        let total = group.total.max(f64::MIN_POSITIVE);
        let share = (amounts.iter().sum::<f64>() / total).max(0.0);
        let units = group.units.iter().filter(|&&unit| unit > 0.0).count() as f64;
        let pairs = amounts.iter().zip(&group.units);
        let squares = pairs
            .clone()
            .map(|(amount, unit)| ((amount - share * unit) / total).powi(2));
        let shares = pairs
            .filter(|it| *it.1 > 0.0)
            .map(|(amount, unit)| (amount / unit, *unit));
        let mut shares = Vec::from_iter(shares);
        shares.sort_by(|a, b| (a.0 - share).abs().total_cmp(&(b.0 - share).abs()));
        shares.pop();
        let rest: f64 = shares.iter().map(|it| it.1).sum();
        let usual = shares.iter().map(|it| it.0 * it.1 / rest).sum::<f64>();
        let trimmed = shares
            .iter()
            .map(|it| ((it.0 - usual) * it.1 / rest).powi(2));
        Self {
            share,
            trimmed: trimmed.sum::<f64>() * (units - 1.0) / (units - 2.0).max(1.0),
            sampling: share / group.samples.max(1.0),
            observed: squares.sum::<f64>() * units / (units - 1.0).max(1.0),
            freedom: (units - 1.0).max(0.0),
        }
    }

    /// Its variance and that one's degrees of freedom, if shares differ by `spread` between instances.
    fn variance(self, group: &Group, spread: f64) -> (f64, f64) {
        let between = (spread * self.share).powi(2) / group.instances.max(1) as f64;
        if group.instances >= ENOUGH_INSTANCES {
            let freedom = PRIOR_UNITS + self.freedom;
            let sum = PRIOR_UNITS * (self.sampling + between) + self.freedom * self.observed;
            return ((sum / freedom).max(self.sampling), freedom);
        }
        // Windows show what comes and goes within a run, and not how runs differ.
        let (assumed, bursts) = (
            self.sampling + between,
            // Among so few windows, sampling alone often gives twice its variance.
            (self.observed - 2.0 * self.sampling).max(0.0),
        );
        welch([(assumed, ASSUMED_FREEDOM), (bursts, self.freedom.max(1.0))])
    }
}

/// The sum of two variances, and its degrees of freedom.
fn welch(parts: [(f64, f64); 2]) -> (f64, f64) {
    let sum = parts[0].0 + parts[1].0;
    let weights = parts.map(|(variance, freedom)| (variance / sum).powi(2) / freedom);
    match sum > 0.0 {
        true => (sum, 1.0 / (weights[0] + weights[1])),
        false => (0.0, ASSUMED_FREEDOM),
    }
}

fn beta(a: f64, b: f64, x: f64) -> f64 {
    checked_beta_reg(a, b, x).unwrap_or(1.0)
}

/// One-sided.
fn student(difference: f64, (variance, freedom): (f64, f64)) -> f64 {
    match difference > 0.0 {
        true => {
            beta(
                freedom / 2.0,
                0.5,
                freedom / (freedom + difference.powi(2) / variance),
            ) / 2.0
        }
        false => 1.0,
    }
}

/// The chance of `after` samples or more, if they are expected to be `ratio` times `before`.
fn binomial(before: f64, after: f64, ratio: f64) -> f64 {
    let scale = (MAX_EXACT / (before + after)).min(1.0);
    beta(after * scale, before * scale + 1.0, ratio / (1.0 + ratio))
}

/// The test of growth from one group to the other.
pub(super) struct Test<'a> {
    pub groups: [&'a Group; 2],
    /// What an unchanged function's amount is multiplied by.
    pub factor: f64,
    /// How much a function's share differs between instances, as a part of it.
    pub spread: f64,
    pub sustained: bool,
}

impl Test<'_> {
    /// Samples on the second side for each on the first, if amounts are multiplied by `factor`.
    fn ratio(&self, factor: f64) -> f64 {
        let [from, to] = self.groups;
        let density = |group: &Group| group.samples / group.total;
        match from.total > 0.0 {
            true => factor * density(to) / density(from),
            false => factor,
        }
    }

    pub fn chance(&self, mut before: Estimate, mut after: Estimate) -> f64 {
        let [from, to] = self.groups;
        // The change may have begun within the base, or within the other side.
        if !self.sustained && from.instances < ENOUGH_INSTANCES {
            before.observed = before.observed.min(before.trimmed);
        }
        if !self.sustained && to.instances < ENOUGH_INSTANCES {
            after.observed = after.observed.min(before.observed);
        }
        let scale = self.factor * from.total / to.total;
        let (variance, freedom) = before.variance(from, self.spread);
        let variances = [
            (variance * scale * scale, freedom),
            after.variance(to, self.spread),
        ];
        let counts = [before.share * from.samples, after.share * to.samples];
        let by_units = student(after.share - scale * before.share, welch(variances));
        by_units.max(binomial(counts[0], counts[1], self.ratio(self.factor)))
    }

    /// For all of the work, which is `amount` where `factor` times the first side's was expected.
    pub fn chance_of_total(&self, amount: f64, factor: f64) -> f64 {
        let [from, to] = self.groups;
        let samples = amount / to.total * to.samples;
        let exact = binomial(from.samples, samples, self.ratio(factor));
        if from.total == 0.0 {
            return exact;
        }
        let variance = 2.0 * BETWEEN_TOTALS.powi(2) + 1.0 / from.samples + 1.0 / samples;
        let growth = (amount / (factor * from.total)).ln();
        exact.max(student(growth, (variance, ASSUMED_FREEDOM)))
    }
}
