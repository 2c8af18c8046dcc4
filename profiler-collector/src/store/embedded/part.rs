//! What the data in memory and a segment on disk have in common. Queries, flushes and compaction
//! all read through [`Part`].

use std::io;
use std::sync::Arc;

use indexmap::IndexSet;
use profiler_model::{Kind, LabelsId, Link, Measure, Mode, StackId, Tables, Window};
use rustc_hash::FxBuildHasher;

use super::ids::Run;
use crate::store::{Metric, Query, StoreError};

pub(super) type Set<T> = IndexSet<T, FxBuildHasher>;

/// The value of [`Row::cpu`] for a sample without that label.
pub(super) const NO_CPU: i32 = -1;

/// A sample, or the sum of several. Rows sort by their fields, in this order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Row {
    /// A position in [`Index::series`].
    pub series: u32,
    /// A position in [`Symbols::stacks`].
    pub stack: u32,
    /// Unix nanoseconds, in whole milliseconds.
    pub time: u64,
    /// Apart from the other labels, whose sets it would multiply by the number of CPUs.
    pub cpu: i32,
    /// A position in [`Links`]. Ids that each request has anew would make a series of each row.
    pub link: u32,
    pub value: u64,
    pub count: u64,
}

impl Row {
    pub fn absorb(&mut self, other: &Self) {
        self.value = self.value.saturating_add(other.value);
        self.count = self.count.saturating_add(other.count);
    }

    /// The row of `series` that counts the snapshot which this row is a part of.
    pub fn snapshot(&self, series: u32) -> Self {
        Self {
            series,
            cpu: NO_CPU,
            link: 0,
            value: 0,
            count: 1,
            ..*self
        }
    }
}

/// What the rows of a series hold.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Stored {
    pub measure: Measure,
    pub kind: Kind,
    /// They are no samples, but count a process's snapshots.
    pub counts_snapshots: bool,
}

impl Stored {
    pub fn is_of(&self, metric: &Metric) -> bool {
        metric.includes(&self.measure, self.kind)
    }

    /// Whether they are samples of the query's metric.
    pub fn is_asked(&self, query: &Query) -> bool {
        !self.counts_snapshots && self.is_of(&query.metric)
    }

    pub fn metric(&self) -> Metric {
        Metric::new(&self.measure, self.kind)
    }
}

/// A part's links. The first is no link.
#[derive(Clone)]
pub(super) struct Links(pub Set<Link>);

impl Default for Links {
    fn default() -> Self {
        Self(Set::from_iter([Link::default()]))
    }
}

impl Links {
    pub fn position(&mut self, link: Link) -> u32 {
        self.0.insert_full(link).0 as u32
    }

    /// In the terms of [`Tables::heap_bytes`].
    pub fn bytes(&self) -> usize {
        64 * (self.0.len() - 1)
    }
}

/// A measure and a full set of labels.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct Series {
    /// A position in [`Index::measures`].
    pub measure: usize,
    pub process: LabelsId,
    pub thread: LabelsId,
}

/// A part's series.
#[derive(Clone, Default)]
pub(super) struct Index {
    /// Holds only labels.
    pub tables: Tables,
    pub measures: Set<Stored>,
    pub series: Set<Series>,
    /// In a segment, for each series, the first one with its measure, service and program.
    pub leaders: Vec<u32>,
}

impl Index {
    pub fn label(&self, series: Series, name: &str) -> Option<&str> {
        let own = self.tables.label(series.thread, name);
        own.or_else(|| self.tables.label(series.process, name))
    }

    /// In the terms of [`Tables::heap_bytes`]. It counts double, since whoever reads or rewrites an
    /// index keeps as much again for each series.
    pub fn bytes(&self) -> usize {
        let names = self
            .measures
            .iter()
            .map(|it| 128 + it.measure.event.len() + it.measure.unit.len());
        2 * (self.tables.heap_bytes() + self.series.len() * 96 + names.sum::<usize>())
    }
}

/// A part's stacks, and the names in them.
#[derive(Clone, Default)]
pub(super) struct Symbols {
    pub tables: Tables,
    pub stacks: Vec<StackId>,
}

impl Symbols {
    /// The position of a stack that was just looked up in `tables`, which number stacks the same way.
    pub fn position(stacks: &mut Vec<StackId>, id: StackId) -> u32 {
        if id.index() == stacks.len() {
            stacks.push(id);
        }
        id.index() as u32
    }
}

/// In [`Report::dropped`]: all but the service and the host.
pub(super) const ANY_LABEL: &str = "*";

/// Samples that a host lost, or a note of its agent.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Report {
    pub mode: Mode,
    pub event: String,
    pub host: String,
    pub window: Window,
    /// The reason for the loss, or the note.
    pub text: String,
    /// 0 for a note.
    pub lost: u64,
    /// The series that it is about. With none, it is about all of its host's.
    pub series: Vec<u32>,
    /// The labels that these series were stored without, each followed by a comma, or [`ANY_LABEL`].
    pub dropped: String,
}

impl Report {
    pub fn bytes(&self) -> usize {
        let text = self.event.len() + self.host.len() + self.text.len() + self.dropped.len();
        // Merging reports takes a copy of each.
        2 * (size_of::<Self>() + text + size_of_val(&*self.series))
    }
}

/// Where a part's data came from.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Extent {
    /// The first and last number of the log files that it holds.
    pub logs: [u64; 2],
    /// Covers the time of each row.
    pub samples: Window,
    /// Covers the time of each report.
    pub reports: Window,
    /// When the collector took the data. Its age counts from here, whatever the senders' clocks say.
    pub received: Window,
}

/// The rows and columns that a reader needs. It may be given more rows.
pub(super) struct Wanted<'a> {
    pub range: Window,
    pub series: &'a dyn Fn(u32) -> bool,
    /// Both `stack` and `count`.
    pub stacks: bool,
    pub times: bool,
    /// Both `cpu` and `link`.
    pub own_labels: bool,
}

/// Sums over a whole part.
#[derive(Clone, Copy)]
pub(super) enum Summary {
    /// A row for each series, with its highest `cpu` and `link`.
    BySeries,
    /// A row for each stack of each of [`Index::leaders`].
    ByStack,
}

pub(super) type Visit<'a> = &'a mut dyn FnMut(&[Row]) -> Result<(), StoreError>;

pub(super) trait Part {
    fn extent(&self) -> Extent;
    fn is_rolled_up(&self) -> bool {
        false
    }
    fn index(&self) -> io::Result<Arc<Index>>;
    fn symbols(&self) -> io::Result<Arc<Symbols>>;
    fn links(&self) -> io::Result<Arc<Links>>;
    fn reports(
        &self,
        visit: &mut dyn FnMut(&Report) -> Result<(), StoreError>,
    ) -> Result<(), StoreError>;
    /// Oldest first.
    fn ids(&self) -> io::Result<Vec<Run>>;
    fn rows(&self, wanted: &Wanted<'_>, visit: Visit<'_>) -> Result<(), StoreError>;
    fn has_summary(&self, summary: Summary) -> bool;
    fn summary(&self, summary: Summary, visit: Visit<'_>) -> Result<(), StoreError>;
}

pub(super) fn overlap(a: Window, b: Window) -> bool {
    a.start < b.end && b.start < a.end
}

/// The window that holds only `time`.
pub(super) fn instant(time: u64) -> Window {
    Window {
        start: time,
        end: time.saturating_add(1),
    }
}
