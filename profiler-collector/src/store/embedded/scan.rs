//! Finds a query's rows in one part. Labels are judged once for each series, not for each row, and
//! a stored summary stands in for the rows wherever it gives the same answer.

use std::cell::Cell;
use std::collections::hash_map::Entry;
use std::hash::Hash;

use profiler_model::label;
use rustc_hash::FxHashMap;

use super::part::{Index, NO_CPU, Part, Row, Series, Set, Summary, Wanted};
use crate::store::{Query, StoreError};

/// The labels of the rows of one series on one CPU.
pub(super) struct Labels<'a> {
    pub index: &'a Index,
    pub series: Series,
    cpu: Option<String>,
    /// Whether anything has depended on `cpu`.
    used_cpu: Cell<bool>,
}

impl Labels<'_> {
    pub fn cpu(&self) -> Option<&str> {
        self.used_cpu.set(true);
        self.cpu.as_deref()
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        let cpu = (name == label::CPU).then(|| self.cpu()).flatten();
        cpu.or_else(|| self.index.label(self.series, name))
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Verdict {
    Skip,
    /// A position in [`Scan::keys`].
    Key(u32),
    DependsOnCpu,
}

/// What a reader looks at, besides each row's value.
#[derive(Clone, Copy, Default)]
pub(super) struct Needs {
    pub stacks: bool,
    /// The time, but only to tell which step of this length it is in.
    pub step: Option<u64>,
    /// Whether the row has a CPU.
    pub any_cpu: bool,
}

/// The rows of a part that a query selects, each with the key that its labels are given.
pub(super) struct Scan<'a, K, F> {
    index: &'a Index,
    query: &'a Query,
    /// `None` leaves the rows out.
    key: F,
    pub keys: Set<K>,
    /// For each series, whether any of its rows was selected.
    pub found: Vec<bool>,
}

impl<'a, K: Hash + Eq, F: FnMut(&Labels<'_>) -> Option<K>> Scan<'a, K, F> {
    pub fn new(index: &'a Index, query: &'a Query, key: F) -> Self {
        Self {
            index,
            query,
            key,
            keys: Set::default(),
            found: vec![false; index.series.len()],
        }
    }

    /// The verdict for one CPU, and whether another CPU might get another.
    fn judge(&mut self, series: usize, cpu: i32) -> Result<(Verdict, bool), StoreError> {
        let labels = Labels {
            index: self.index,
            series: self.index.series[series],
            cpu: (cpu != NO_CPU).then(|| cpu.to_string()),
            used_cpu: Cell::new(false),
        };
        for matcher in self.query.selector.matchers() {
            if !self
                .query
                .accepts(matcher, labels.get(matcher.name()).unwrap_or(""))?
            {
                return Ok((Verdict::Skip, labels.used_cpu.get()));
            }
        }
        let key = (self.key)(&labels);
        let verdict = key.map_or(Verdict::Skip, |key| {
            Verdict::Key(self.keys.insert_full(key).0 as u32)
        });
        Ok((verdict, labels.used_cpu.get()))
    }

    /// Calls `visit` with each row, its key, and the position of that. It returns the bytes that the answer takes.
    pub fn run(
        &mut self,
        part: &dyn Part,
        needs: Needs,
        mut visit: impl FnMut(u32, &K, &Row) -> Result<usize, StoreError>,
    ) -> Result<(), StoreError> {
        let mut verdicts = Vec::new();
        for series in 0..self.index.series.len() {
            if series % 64 == 0 {
                self.query.check(0)?;
            }
            let (verdict, used_cpu) = self.judge(series, NO_CPU)?;
            verdicts.push(if used_cpu {
                Verdict::DependsOnCpu
            } else {
                verdict
            });
        }
        if verdicts.iter().all(|&verdict| verdict == Verdict::Skip) {
            return Ok(());
        }
        let summary = self.summary(part, needs, &verdicts);
        let summary = summary.filter(|&summary| part.has_summary(summary));
        if summary.is_some() {
            self.found = verdicts
                .iter()
                .map(|&verdict| verdict != Verdict::Skip)
                .collect();
        }

        let range = self.query.range;
        let mut by_cpu = FxHashMap::default();
        let mut visit_all = |rows: &[Row]| {
            let mut bytes = 0;
            for row in rows.iter().filter(|row| range.contains(row.time)) {
                let series = row.series as usize;
                let verdict = match verdicts[series] {
                    Verdict::DependsOnCpu => match by_cpu.entry((row.series, row.cpu)) {
                        Entry::Occupied(known) => *known.get(),
                        Entry::Vacant(entry) => *entry.insert(self.judge(series, row.cpu)?.0),
                    },
                    verdict => verdict,
                };
                if let Verdict::Key(key) = verdict {
                    self.found[series] = true;
                    bytes = visit(key, &self.keys[key as usize], row)?;
                }
            }
            self.query.check(bytes + by_cpu.len() * 32)
        };
        if let Some(summary) = summary {
            return part.summary(summary, &mut visit_all);
        }
        let wanted = Wanted {
            range,
            series: &|series| verdicts[series as usize] != Verdict::Skip,
            stacks: needs.stacks,
            times: needs.step.is_some(),
            cpus: needs.any_cpu || verdicts.contains(&Verdict::DependsOnCpu),
        };
        part.rows(&wanted, &mut visit_all)
    }

    /// The summary that tells apart all that the query does.
    fn summary(&self, part: &dyn Part, needs: Needs, verdicts: &[Verdict]) -> Option<Summary> {
        let (range, times) = (self.query.range, part.extent().samples);
        let step_of = |time: u64| needs.step.map(|step| (time - range.start) / step);
        if range.union(times) != range
            || step_of(times.start) != step_of(times.end - 1)
            || verdicts.contains(&Verdict::DependsOnCpu)
        {
            return None;
        }
        let mut pairs = self.index.leaders.iter().zip(verdicts);
        match needs.stacks {
            false => Some(Summary::BySeries),
            true => pairs
                .all(|(&leader, &verdict)| verdicts[leader as usize] == verdict)
                .then_some(Summary::ByStack),
        }
    }
}
