//! The content of one log file, held in memory until it is a segment.

use std::cell::LazyCell;
use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use profiler_model::{Copier, Kind, Profile, Tables, label};
use rustc_hash::{FxHashMap, FxHashSet};

use super::ids::Run;
use super::part::{
    Extent, Index, Links, Part, Report, Row, Summary, Symbols, Visit, Wanted, instant,
};
use super::series::{Admission, Census};
use crate::store::detail::FOLDED;
use crate::store::{Batch, MILLISECOND, StoreError};

/// A request, besides its lists.
const REQUEST_BYTES: usize = 192;
/// An entry of [`Head::positions`], with the spare slots.
const POSITION_BYTES: usize = 64;

/// A clone shares the data, and a later change copies what it touches: no query holds up ingest.
#[derive(Clone)]
pub(super) struct Head {
    extent: Extent,
    index: Arc<Index>,
    symbols: Arc<Symbols>,
    /// The position of each stack, by its hash with this seed.
    positions: Arc<FxHashMap<u128, u32>>,
    seed: u64,
    links: Arc<Links>,
    census: Arc<Census>,
    requests: Vec<Arc<Request>>,
    request_bytes: usize,
}

#[derive(Default)]
struct Request {
    rows: Vec<Row>,
    reports: Vec<Report>,
    ids: Vec<Run>,
}

impl Head {
    pub fn new(log: u64, max_series: usize) -> Self {
        Self {
            extent: Extent {
                logs: [log, log],
                ..Extent::default()
            },
            index: Arc::default(),
            symbols: Arc::default(),
            positions: Arc::default(),
            seed: fastrand::u64(..),
            links: Arc::default(),
            census: Arc::new(Census::new(max_series)),
            requests: Vec::new(),
            request_bytes: 0,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.requests.is_empty()
    }

    /// An estimate of the memory that it takes.
    pub fn bytes(&self) -> usize {
        Tables::footprint_of(self.index.bytes() + self.links.bytes())
            + self.symbols.tables.footprint()
            + self.positions.len() * POSITION_BYTES
            + self.request_bytes
    }

    /// The most that `batch` can add to [`Self::bytes`].
    pub fn cost(batch: &Batch) -> usize {
        let profiles = batch.profiles.iter().map(|profile| {
            let (tables, first) = (&profile.tables, profile.samples.first());
            let series =
                FxHashSet::from_iter(profile.samples.iter().map(|it| [it.process, it.labels]));
            let sets = FxHashSet::from_iter(series.iter().flatten());
            let texts = FxHashSet::from_iter(
                sets.iter()
                    .flat_map(|&&id| &tables[id])
                    .flat_map(|it| [it.0, it.1]),
            );
            let labels = sets
                .iter()
                .map(|&&id| 40 + size_of_val(&tables[id]))
                .sum::<usize>()
                + texts.iter().map(|&id| 40 + tables[id].len()).sum::<usize>();
            let measure = 128 + profile.measure.event.len() + profile.measure.unit.len();
            let host = first.and_then(|first| profile.label(first, label::HOST));
            let report =
                size_of::<Report>() + measure + host.map_or(0, str::len) + 4 * series.len();
            let reports = profile.notes.iter().chain(profile.lost.keys());
            // Each process's snapshot takes one more series and row.
            let snapshots = match profile.kind() {
                Kind::Sum => 0,
                _ => FxHashSet::from_iter(series.iter().map(|it| it[0])).len(),
            };
            let index = 96 * (series.len() + snapshots) + measure * (1 + snapshots.min(1));
            // The labels are among the tables too, and count double in an index.
            Tables::footprint_of(tables.heap_bytes() + labels + 2 * index)
                + tables.stack_count() * POSITION_BYTES
                + (profile.samples.len() + snapshots) * size_of::<Row>()
                + 2 * reports.map(|text| report + text.len()).sum::<usize>()
        });
        REQUEST_BYTES + batch.ids().count() * size_of::<Run>() + profiles.sum::<usize>()
    }

    /// `now` is in Unix nanoseconds.
    pub fn add(&mut self, batch: &Batch, now: u64) {
        let mut request = Request {
            ids: Run::of(batch.ids()),
            ..Request::default()
        };
        request.rows.reserve_exact(
            batch
                .profiles
                .iter()
                .map(|profile| profile.samples.len())
                .sum(),
        );
        for profile in &batch.profiles {
            let first_row = request.rows.len();
            let folded = self.add_rows(profile, &mut request.rows);
            let host = profile
                .samples
                .first()
                .and_then(|first| profile.label(first, label::HOST))
                .unwrap_or_default();
            // The start is cut as the samples' times are.
            let window = profile
                .window
                .union(instant(profile.window.start / MILLISECOND * MILLISECOND));
            let mut report = |text: &str, lost, series, dropped| {
                self.extent.reports = self.extent.reports.union(window);
                request.reports.push(Report {
                    mode: profile.measure.mode,
                    event: profile.measure.event.clone(),
                    host: host.into(),
                    window,
                    text: text.into(),
                    lost,
                    series,
                    dropped,
                });
            };
            let all =
                LazyCell::new(|| distinct(request.rows[first_row..].iter().map(|row| row.series)));
            for (reason, &count) in &profile.lost {
                // A host's lost samples could have been any of its processes'.
                let series = if host.is_empty() {
                    all.clone()
                } else {
                    Vec::new()
                };
                report(reason, count, series, String::new());
            }
            for note in &profile.notes {
                report(note, 0, all.clone(), String::new());
            }
            for (dropped, series) in folded {
                report(FOLDED, 0, distinct(series), dropped);
            }
        }
        request.rows.shrink_to_fit();
        self.extent.received = self.extent.received.union(instant(now));
        self.request_bytes += REQUEST_BYTES
            + size_of_val(&*request.rows)
            + size_of_val(&*request.ids)
            + request.reports.iter().map(Report::bytes).sum::<usize>();
        self.requests.push(Arc::new(request));
    }

    /// Returns the series of the samples that lost labels, by the names of those.
    fn add_rows(&mut self, profile: &Profile, rows: &mut Vec<Row>) -> BTreeMap<String, Vec<u32>> {
        let mut admission = Admission::new(
            profile,
            Arc::make_mut(&mut self.index),
            Arc::make_mut(&mut self.census),
        );
        let Symbols { tables, stacks } = Arc::make_mut(&mut self.symbols);
        let mut copier = Copier::new(&profile.tables, tables);
        // Most stacks are known, and their frames then need no looking up.
        let hashes = profile.tables.stack_hashes(self.seed);
        let positions = Arc::make_mut(&mut self.positions);
        let (mut known, mut counted) = (FxHashMap::default(), FxHashSet::default());
        let is_snapshot = profile.kind() != Kind::Sum;
        for sample in &profile.samples {
            let labels = known.entry((sample.process, sample.labels));
            let (series, cpu, link) = *labels.or_insert_with(|| {
                let (series, cpu, link) = admission.series(sample);
                let known = self.links.0.get_index_of(&link).map(|it| it as u32);
                let link = known.unwrap_or_else(|| Arc::make_mut(&mut self.links).position(link));
                (series, cpu, link)
            });
            let time = sample.timestamp.unwrap_or(profile.window.start) / MILLISECOND * MILLISECOND;
            self.extent.samples = self.extent.samples.union(instant(time));
            let row = Row {
                series,
                stack: *(positions.entry(hashes[sample.stack.index()]))
                    .or_insert_with(|| Symbols::position(stacks, copier.stack(sample.stack))),
                time,
                cpu,
                link,
                value: sample.value,
                count: sample.count,
            };
            rows.push(row);
            if is_snapshot && counted.insert(sample.process) {
                rows.push(row.snapshot(admission.snapshots(sample.process)));
            }
        }
        admission.folded
    }
}

fn distinct(series: impl IntoIterator<Item = u32>) -> Vec<u32> {
    Vec::from_iter(FxHashSet::from_iter(series))
}

impl Part for Head {
    fn extent(&self) -> Extent {
        self.extent
    }

    fn index(&self) -> io::Result<Arc<Index>> {
        Ok(self.index.clone())
    }

    fn symbols(&self) -> io::Result<Arc<Symbols>> {
        Ok(self.symbols.clone())
    }

    fn links(&self) -> io::Result<Arc<Links>> {
        Ok(self.links.clone())
    }

    fn reports(
        &self,
        visit: &mut dyn FnMut(&Report) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        let mut reports = self.requests.iter().flat_map(|request| &request.reports);
        reports.try_for_each(visit)
    }

    fn ids(&self) -> io::Result<Vec<Run>> {
        Ok(self
            .requests
            .iter()
            .flat_map(|request| request.ids.iter().copied())
            .collect())
    }

    fn rows(&self, _: &Wanted<'_>, visit: Visit<'_>) -> Result<(), StoreError> {
        let mut batches = self.requests.iter().flat_map(|it| it.rows.chunks(8 << 10));
        batches.try_for_each(visit)
    }

    fn has_summary(&self, _: Summary) -> bool {
        false
    }

    fn summary(&self, _: Summary, _: Visit<'_>) -> Result<(), StoreError> {
        Err(io::Error::other("a log has no summaries").into())
    }
}
