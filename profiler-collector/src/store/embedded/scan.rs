//! Finds a query's rows in one part. Labels are judged once for each series, not for each row, and
//! a stored summary stands in for the rows wherever it gives the same answer.

use std::borrow::Cow;
use std::cell::Cell;
use std::collections::hash_map::Entry;
use std::hash::Hash;

use profiler_model::{Link, label};
use rustc_hash::FxHashMap;

use super::part::{Index, NO_CPU, Part, Row, Series, Set, Stored, Summary, Wanted};
use crate::store::{Query, StoreError};

/// Which of the labels that rows have apart from their series a verdict has depended on.
#[derive(Clone, Copy, Default)]
struct Used {
    cpu: bool,
    link: bool,
}

/// The labels of the rows of one series with one CPU and link.
pub(super) struct Labels<'a> {
    pub index: &'a Index,
    pub series: Series,
    cpu: i32,
    link: Link,
    used: Cell<Used>,
}

impl Labels<'_> {
    pub fn stored(&self) -> &Stored {
        &self.index.measures[self.series.measure]
    }

    pub fn cpu(&self) -> Option<i32> {
        self.used.update(|used| Used { cpu: true, ..used });
        Some(self.cpu).filter(|&cpu| cpu != NO_CPU)
    }

    pub fn link(&self) -> Link {
        self.used.update(|used| Used { link: true, ..used });
        self.link
    }

    pub fn get(&self, name: &str) -> Option<Cow<'_, str>> {
        let own = match name {
            label::CPU => self.cpu().map(|cpu| cpu.to_string()),
            label::TRACE_ID | label::SPAN_ID => self.link().label(name),
            _ => None,
        };
        let of_series = || self.index.label(self.series, name).map(Cow::from);
        own.map(Cow::from).or_else(of_series)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Verdict {
    Skip,
    /// A position in [`Scan::keys`].
    Key(u32),
    DependsOnRow,
}

/// What a reader looks at, besides each row's value.
#[derive(Clone, Copy, Default)]
pub(super) struct Needs {
    pub stacks: bool,
    /// The time, but only to tell which step of this length it is in.
    pub step: Option<u64>,
    /// Whether the row has a CPU or a link.
    pub own_labels: bool,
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

    /// The verdict for one CPU and link, and whether others might get another.
    fn judge(
        &mut self,
        series: usize,
        cpu: i32,
        link: Link,
    ) -> Result<(Verdict, Used), StoreError> {
        let labels = Labels {
            index: self.index,
            series: self.index.series[series],
            cpu,
            link,
            used: Cell::default(),
        };
        for matcher in self.query.selector.matchers() {
            if !self
                .query
                .accepts(matcher, &labels.get(matcher.name()).unwrap_or_default())?
            {
                return Ok((Verdict::Skip, labels.used.get()));
            }
        }
        let key = (self.key)(&labels);
        let verdict = key.map_or(Verdict::Skip, |key| {
            Verdict::Key(self.keys.insert_full(key).0 as u32)
        });
        Ok((verdict, labels.used.get()))
    }

    /// Calls `visit` with each row, its key, and the position of that. It returns the bytes that the answer takes.
    pub fn run(
        &mut self,
        part: &dyn Part,
        needs: Needs,
        mut visit: impl FnMut(u32, &K, &Row) -> Result<usize, StoreError>,
    ) -> Result<(), StoreError> {
        self.in_runs(part, needs, |position, key, rows| {
            rows.iter().try_fold(0, |_, row| visit(position, key, row))
        })
    }

    /// Like [`Self::run`], with neighbours that have one key together.
    pub fn in_runs(
        &mut self,
        part: &dyn Part,
        needs: Needs,
        mut visit: impl FnMut(u32, &K, &[Row]) -> Result<usize, StoreError>,
    ) -> Result<(), StoreError> {
        let mut verdicts = Vec::new();
        for series in 0..self.index.series.len() {
            if series % 64 == 0 {
                self.query.check(0)?;
            }
            let (verdict, used) = self.judge(series, NO_CPU, Link::default())?;
            verdicts.push(if used.cpu || used.link {
                Verdict::DependsOnRow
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
        let (mut by_cpu, mut links) = (FxHashMap::default(), None);
        let mut visit_all = |rows: &[Row]| {
            let mut bytes = 0;
            let mut rest = rows;
            while let Some(row) = rest.first() {
                let (series, is_inside) = (row.series as usize, range.contains(row.time));
                let is_alike =
                    |it: &&Row| it.series == row.series && range.contains(it.time) == is_inside;
                let length = match verdicts[series] {
                    Verdict::DependsOnRow => 1,
                    _ => rest.iter().take_while(is_alike).count(),
                };
                let run;
                (run, rest) = rest.split_at(length);
                let verdict = match verdicts[series] {
                    _ if !is_inside => Verdict::Skip,
                    Verdict::DependsOnRow => {
                        let (verdict, used) = match by_cpu.entry((row.series, row.cpu)) {
                            Entry::Occupied(known) => *known.get(),
                            Entry::Vacant(entry) => {
                                *entry.insert(self.judge(series, row.cpu, Link::default())?)
                            }
                        };
                        // Few rows share a link, so such a verdict is not worth keeping.
                        if used.link && row.link != 0 {
                            let links = match &links {
                                Some(links) => links,
                                None => &*links.insert(part.links()?),
                            };
                            self.judge(series, row.cpu, links.0[row.link as usize])?.0
                        } else {
                            verdict
                        }
                    }
                    verdict => verdict,
                };
                if let Verdict::Key(key) = verdict {
                    self.found[series] = true;
                    bytes = visit(key, &self.keys[key as usize], run)?;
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
            own_labels: needs.own_labels || verdicts.contains(&Verdict::DependsOnRow),
        };
        part.rows(&wanted, &mut visit_all)
    }

    /// The summary that tells apart all that the query does.
    fn summary(&self, part: &dyn Part, needs: Needs, verdicts: &[Verdict]) -> Option<Summary> {
        let (range, times) = (self.query.range, part.extent().samples);
        let step_of = |time: u64| needs.step.map(|step| (time - range.start) / step);
        if range.union(times) != range
            || step_of(times.start) != step_of(times.end - 1)
            || verdicts.contains(&Verdict::DependsOnRow)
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
