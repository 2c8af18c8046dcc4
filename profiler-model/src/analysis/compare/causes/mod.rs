//! Finds the functions that explain one service's growth, each once.
//!
//! A function's excess is its total beyond what was expected, and its purity is the part of its total
//! that is excess. A cause's callers have the same excess and less purity, and its scattered leaves have
//! a part of the excess each. So the search takes the function that has most of both, moves to the
//! deepest one that explains as much, takes its stacks out of both sides, and starts again.

mod calibration;

use rustc_hash::FxHashMap;

use self::calibration::exposure;
use super::noise::{BETWEEN_RUNS, Estimate, Test};
use super::units::{Path, Stratum};
use super::{Criteria, Verdict};
use crate::analysis::functions::{Index, Rank, UNNAMED};

/// The least growth that counts, as a part of the function itself.
const MIN_GROWTH: f64 = 0.1;
/// The part of an excess with which another function explains it.
const MOST: f64 = 0.8;
/// The part with which a caller or a callee is worth naming.
const MAJORITY: f64 = 2.0 / 3.0;
/// With too little data, a new function of this share would not show.
const NOTICEABLE: f64 = 0.05;

pub(super) struct Found {
    pub function: usize,
    /// On the side that has it; negative for a saving, whose side is the base.
    pub excess: f64,
    /// The size of that on the new side's scale.
    pub size: f64,
    pub verdict: Verdict,
    pub is_even: bool,
    /// Whether it had next to nothing on the other side.
    pub is_new: bool,
    /// The function that calls it.
    pub parent: Option<usize>,
    /// A place.
    pub caller: Option<usize>,
    pub callee: Option<usize>,
}

impl Found {
    pub fn is_near(&self, function: usize) -> bool {
        self.parent == Some(function) || self.function == function
    }
}

/// A function's amounts in the units of the side that growth is from, and of the other.
type Amounts = [Vec<f64>; 2];

pub(super) struct Search<'a> {
    index: &'a Index<'a>,
    criteria: &'a Criteria,
    /// The side that growth is looked for in.
    to: usize,
    test: Test<'a>,
    /// The least and the greatest factor that the sides' lengths and instances account for.
    exposure: [f64; 2],
    false_alarms: f64,
    /// The stacks that no cause holds yet, and their sums for each function that is large enough.
    paths: Vec<&'a Path>,
    amounts: FxHashMap<usize, Amounts>,
    /// How many functions are tested.
    tests: f64,
}

impl<'a> Search<'a> {
    pub fn new(
        index: &'a Index<'a>,
        stratum: &'a Stratum<'_>,
        to: usize,
        criteria: &'a Criteria,
        false_alarms: f64,
    ) -> Self {
        let groups = [&stratum.groups[1 - to], &stratum.groups[to]];
        let mut exposure = exposure(groups, criteria.per);
        if criteria.may_be_runs {
            exposure[1] = exposure[1].max(1.0);
        }
        let mut search = Self {
            index,
            criteria,
            to,
            test: Test {
                groups,
                factor: exposure[0],
                spread: BETWEEN_RUNS,
                sustained: criteria.sustained,
            },
            exposure,
            false_alarms,
            paths: stratum.paths.iter().collect(),
            amounts: FxHashMap::default(),
            tests: 1.0,
        };
        let mut totals = FxHashMap::<_, f64>::default();
        for path in stratum.paths.iter().filter(|path| path.side == to) {
            for function in search.functions(path) {
                *totals.entry(function).or_default() += path.amount as f64;
            }
        }
        totals.retain(|_, total| *total >= criteria.min_change * groups[1].total);
        let empty = || groups.map(|group| vec![0.0; group.units.len()]);
        search.amounts = totals.into_keys().map(|it| (it, empty())).collect();
        search.tests = search.amounts.len().max(1) as f64;
        (stratum.paths.iter()).for_each(|path| search.count(path, 1.0));
        search.calibrate();
        search
    }

    /// Each once.
    fn functions(&self, path: &Path) -> Vec<usize> {
        let mut functions =
            Vec::from_iter(path.places.iter().map(|&it| self.index.function_of(it)));
        functions.sort_unstable();
        functions.dedup();
        functions
    }

    fn count(&mut self, path: &Path, sign: f64) {
        for function in self.functions(path) {
            if let Some(amounts) = self.amounts.get_mut(&function) {
                let units = &mut amounts[usize::from(path.side == self.to)];
                (path.cells.iter()).for_each(|&(unit, amount)| units[unit] += sign * amount);
            }
        }
    }

    /// What was expected of it, and what it has.
    fn totals(&self, function: usize) -> [f64; 2] {
        let [before, after] = self.amounts[&function]
            .each_ref()
            .map(|it| it.iter().sum::<f64>());
        [self.test.factor * before, after]
    }

    fn excess(&self, function: usize) -> f64 {
        let [expected, total] = self.totals(function);
        total - expected
    }

    fn purity(&self, function: usize) -> f64 {
        self.excess(function) / self.totals(function)[1]
    }

    fn estimates(&self, function: usize) -> [Estimate; 2] {
        [0, 1].map(|at| Estimate::new(self.test.groups[at], &self.amounts[&function][at]))
    }

    /// Whether it grew by enough to matter, both beside the rest and in itself.
    fn is_large(&self, function: usize) -> bool {
        let [expected, total] = self.totals(function);
        let unchanged = expected.max(expected / self.test.factor * self.exposure[0]);
        // Half a unit is more than any error of rounding.
        total - expected >= (self.criteria.min_change * self.test.groups[1].total).max(0.5)
            && total >= (1.0 + MIN_GROWTH) * unchanged
    }

    fn is_beyond_chance(&self, [before, after]: [Estimate; 2]) -> bool {
        self.test.chance(before, after) * self.tests <= self.false_alarms
    }

    /// The causes whose growth is no noise.
    pub fn real(&mut self, limit: usize) -> Vec<Found> {
        let is_real = |it: &Self, function| {
            it.is_large(function) && it.is_beyond_chance(it.estimates(function))
        };
        Vec::from_iter((0..limit).map_while(|_| self.next(is_real)))
    }

    /// The largest of the remaining changes.
    pub fn doubtful(&mut self, limit: usize) -> Vec<Found> {
        let verdict = self.sensitivity();
        let found = (0..limit).map_while(|_| self.next(Self::is_large));
        found.map(|found| Found { verdict, ..found }).collect()
    }

    /// What it means that nothing was found.
    pub fn sensitivity(&self) -> Verdict {
        let [from, to] = self.test.groups;
        let new = Vec::from_iter(to.units.iter().map(|unit| NOTICEABLE * unit));
        match self.is_beyond_chance([Estimate::new(from, &[]), Estimate::new(to, &new)]) {
            true => Verdict::Noise,
            false => Verdict::TooLittleData,
        }
    }

    /// Whether the whole has grown, and `causes` explain under half of that.
    pub fn is_even(&self, causes: &[Found]) -> bool {
        let [from, to] = self.test.groups;
        let real = causes.iter().filter(|it| it.verdict == Verdict::Real);
        let explained: f64 = real.map(|it| it.excess.abs()).sum();
        let growth = to.total - self.exposure[1] * from.total;
        let chance = self
            .test
            .chance_of_total(to.total - explained, self.exposure[1]);
        2.0 * explained < growth && chance <= self.false_alarms
    }

    /// The deepest function that holds most of an [even](Self::is_even) growth.
    pub fn bulk(&mut self) -> Option<Found> {
        self.test.factor = self.exposure[1];
        let growth: f64 = self.paths.iter().map(|path| self.excess_of(path)).sum();
        let found = self.next(|it, function| it.excess(function) >= 0.5 * growth)?;
        Some(Found {
            is_even: true,
            ..found
        })
    }

    fn excess_of(&self, path: &Path) -> f64 {
        match path.side == self.to {
            true => path.amount as f64,
            false => -self.test.factor * path.amount as f64,
        }
    }

    /// Sums the excess of the function's stacks by what `keys` finds in each. It gets the places
    /// below the function's outermost call and those above, both nearest first.
    fn around(
        &self,
        function: usize,
        keys: impl Fn(
            &mut dyn Iterator<Item = usize>,
            &mut dyn Iterator<Item = usize>,
            usize,
        ) -> Vec<usize>,
    ) -> Vec<(usize, f64)> {
        let mut sums = FxHashMap::<_, f64>::default();
        for path in &self.paths {
            let is_it = |&place: &usize| self.index.function_of(place) == function;
            if let Some(height) = path.places.iter().rposition(is_it) {
                let mut below = path.places[..height].iter().rev().copied();
                let mut above = path.places[height + 1..].iter().copied();
                let mut keys = keys(&mut below, &mut above, path.side);
                keys.sort_unstable();
                keys.dedup();
                (keys.into_iter())
                    .for_each(|key| *sums.entry(key).or_default() += self.excess_of(path));
            }
        }
        let mut sums = Vec::from_iter(sums);
        sums.sort_by(|a, b| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0)));
        sums
    }

    fn next(&mut self, is_candidate: impl Fn(&Self, usize) -> bool) -> Option<Found> {
        let index = self.index;
        let rank = |place| index.ranks[index.function_of(place)];
        let is_candidate = |it| self.amounts.contains_key(&it) && is_candidate(self, it);
        let score = |function| self.excess(function) * self.purity(function).powi(2);
        let candidates = self.amounts.keys().copied().filter(|&it| is_candidate(it));
        let mut function =
            candidates.max_by(|&a, &b| score(a).total_cmp(&score(b)).then(b.cmp(&a)))?;

        // Up from a library to the code that has come to call it, unless that is on most stacks anyway.
        loop {
            let (own, excess) = (index.ranks[function], self.excess(function));
            let callers = self.around(function, |_, above, _| {
                let mut higher = above.filter(|&place| rank(place) > own);
                Vec::from_iter(higher.next().map(|place| index.function_of(place)))
            });
            let Some(&(caller, _)) = callers.first().filter(|&&(caller, part)| {
                let is_large = self.amounts.contains_key(&caller) && self.is_large(caller);
                part >= MOST * excess
                    && is_large
                    && (self.purity(caller) >= MOST * self.purity(function)
                        || is_candidate(caller) && self.estimates(caller)[0].share < 0.5)
            }) else {
                break;
            };
            function = caller;
        }
        // Down to the deepest that explains as much, and is no less the user's own.
        let (excess, purity, mut seen) =
            (self.excess(function), self.purity(function), vec![function]);
        loop {
            let callees = self.around(function, |below, _, _| {
                below.map(|it| index.function_of(it)).collect()
            });
            let deeper = callees.into_iter().filter(|&(callee, part)| {
                part >= MOST * excess
                    && !seen.contains(&callee)
                    && index.ranks[callee] >= index.ranks[function]
                    && is_candidate(callee)
                    && self.purity(callee) >= 0.9 * purity
            });
            let Some((callee, _)) = deeper.min_by(|a, b| a.1.total_cmp(&b.1)) else {
                break;
            };
            seen.push(callee);
            function = callee;
        }

        let found = self.describe(function);
        self.take_out(function);
        Some(found)
    }

    /// Leaves the stacks that hold the function out of all that follows.
    pub fn take_out(&mut self, function: usize) {
        let is_it = |&place: &usize| self.index.function_of(place) == function;
        let taken = self
            .paths
            .extract_if(.., |path| path.places.iter().any(is_it));
        (Vec::from_iter(taken).into_iter()).for_each(|path| self.count(path, -1.0));
        self.amounts.remove(&function);
    }

    fn describe(&self, function: usize) -> Found {
        let (index, excess) = (self.index, self.excess(function));
        let function_of = |place| index.function_of(place);
        let rank = |place| index.ranks[function_of(place)];
        let most =
            |sums: Vec<(usize, f64)>| Some(sums.first().filter(|it| it.1 >= MAJORITY * excess)?.0);
        let other = |places: &mut dyn Iterator<Item = usize>| {
            Vec::from_iter(places.map(function_of).find(|&it| it != function))
        };
        let own_caller = |above: &mut dyn Iterator<Item = usize>| {
            Vec::from_iter(above)
                .into_iter()
                .find(|&place| rank(place) == Rank::Mine)
        };
        // Lines may have shifted, so the function is chosen by both sides and its line by one.
        let caller = most(self.around(function, |_, above, _| {
            Vec::from_iter(own_caller(above).map(function_of))
        }));
        let lines = self.around(function, |_, above, side| {
            let line =
                own_caller(above).filter(|&it| side == self.to && Some(function_of(it)) == caller);
            Vec::from_iter(line)
        });
        let callee = most(self.around(function, |below, _, _| other(below)));
        Found {
            function,
            excess: if self.to == 1 { excess } else { -excess },
            size: if self.to == 1 {
                excess
            } else {
                excess / self.test.factor
            },
            verdict: Verdict::Real,
            is_even: false,
            is_new: self.purity(function) >= MOST,
            parent: most(self.around(function, |_, above, _| other(above))),
            caller: lines.first().map(|it| it.0),
            callee: callee.filter(|&it| {
                let [own, callee] = [function, it].map(|it| &index.functions[it]);
                callee.name != UNNAMED && callee.is_script() >= own.is_script()
            }),
        }
    }
}
