//! Counts the snapshots of the processes that a query selects.
//!
//! Each snapshot has one row in a series of its own, with a count of 1. So compaction, roll-up and
//! the stored sums keep the number of snapshots just as they keep any other.

use profiler_model::{Kind, LabelsId, Selector};
use rustc_hash::{FxHashMap, FxHashSet};

use super::part::overlap;
use super::read::Parts;
use super::scan::{Labels, Needs, Scan};
use crate::store::snapshots::{Snapshots, source};
use crate::store::{MILLISECOND, Query, StoreError};

const SOURCE_BYTES: usize = 32;

/// The sources of one part's series.
pub(super) struct Sources {
    is_sum: bool,
    known: FxHashMap<LabelsId, u64>,
}

impl Sources {
    pub fn new(query: &Query) -> Self {
        Self {
            is_sum: query.metric.kind == Kind::Sum,
            known: FxHashMap::default(),
        }
    }

    /// A sum tells no sources apart.
    pub fn of(&mut self, labels: &Labels<'_>) -> u64 {
        if self.is_sum {
            return 0;
        }
        let (tables, process) = (&labels.index.tables, labels.series.process);
        let known = self.known.entry(process);
        *known.or_insert_with(|| source(tables, process))
    }
}

pub(super) fn count(
    parts: &Parts,
    query: &Query,
    step: Option<u64>,
) -> Result<Snapshots, StoreError> {
    let mut snapshots = Snapshots::new(query, step);
    if query.metric.kind == Kind::Sum {
        return Ok(snapshots);
    }
    let in_range = || {
        let parts = parts.iter();
        parts.filter(|part| overlap(part.extent().samples, query.range))
    };
    let mut selected = FxHashSet::default();
    for part in in_range() {
        let (index, mut sources) = (part.index()?, Sources::new(query));
        let mut scan = Scan::new(&index, query, |labels| {
            labels.stored().is_asked(query).then(|| sources.of(labels))
        });
        scan.run(&**part, Needs::default(), |_, &source, _| {
            selected.insert(source);
            Ok(selected.len() * SOURCE_BYTES)
        })?;
    }
    // A snapshot counts even if none of its samples is selected.
    let whole = Query {
        selector: Selector::default(),
        ..query.less(selected.len() * SOURCE_BYTES)?
    };
    let needs = Needs {
        stacks: true,
        // Roughly when each source was last seen matters in any case.
        step: snapshots.grain().or(Some(60_000 * MILLISECOND)),
        ..Needs::default()
    };
    for part in in_range() {
        let (index, mut sources) = (part.index()?, Sources::new(query));
        let mut scan = Scan::new(&index, &whole, |labels| {
            let stored = labels.stored();
            let counts = stored.counts_snapshots && stored.is_of(&query.metric);
            counts
                .then(|| sources.of(labels))
                .filter(|source| selected.contains(source))
        });
        scan.run(&**part, needs, |_, &source, row| {
            snapshots
                .add(source, row.time, row.count, &whole)
                .map(|()| 0)
        })?;
    }
    Ok(snapshots.finish(query))
}
