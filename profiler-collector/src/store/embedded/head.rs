//! The content of one log file, held in memory until it is a segment.

use std::io;
use std::sync::Arc;

use profiler_model::{Copier, Profile, label};
use rustc_hash::FxHashMap;

use super::ids::Run;
use super::part::{Extent, Index, Part, Report, Row, Summary, Symbols, Visit, Wanted, instant};
use super::series::{Admission, Census};
use crate::store::{Batch, MILLISECOND, StoreError};

const FOLDED: &str =
    "A service had too many label sets: some of its samples are under [other], without their ids.";

/// A clone shares the data, and a later change copies what it touches: no query holds up ingest.
#[derive(Clone)]
pub(super) struct Head {
    extent: Extent,
    index: Arc<Index>,
    symbols: Arc<Symbols>,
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
        self.index.bytes() + self.symbols.tables.heap_bytes() + self.request_bytes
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
            let folded = self.add_rows(profile, &mut request.rows);
            let host = profile
                .samples
                .first()
                .and_then(|first| profile.label(first, label::HOST));
            // The start is cut as the samples' times are.
            let window = profile
                .window
                .union(instant(profile.window.start / MILLISECOND * MILLISECOND));
            let notes = profile
                .notes
                .iter()
                .map(String::as_str)
                .chain(folded.then_some(FOLDED));
            let losses = profile
                .lost
                .iter()
                .map(|(reason, &count)| (reason.as_str(), count));
            for (text, lost) in losses.chain(notes.map(|note| (note, 0))) {
                self.extent.reports = self.extent.reports.union(window);
                request.reports.push(Report {
                    mode: profile.measure.mode,
                    event: profile.measure.event.clone(),
                    host: host.unwrap_or_default().into(),
                    window,
                    text: text.into(),
                    lost,
                });
            }
        }
        self.extent.received = self.extent.received.union(instant(now));
        self.request_bytes += size_of_val(&*request.rows)
            + size_of_val(&*request.ids)
            + request.reports.iter().map(Report::bytes).sum::<usize>();
        self.requests.push(Arc::new(request));
    }

    /// Returns whether any labels were dropped.
    fn add_rows(&mut self, profile: &Profile, rows: &mut Vec<Row>) -> bool {
        let mut admission = Admission::new(
            profile,
            Arc::make_mut(&mut self.index),
            Arc::make_mut(&mut self.census),
        );
        let Symbols { tables, stacks } = Arc::make_mut(&mut self.symbols);
        let mut copier = Copier::new(&profile.tables, tables);
        let mut known = FxHashMap::default();
        for sample in &profile.samples {
            let (series, cpu) = *known
                .entry((sample.process, sample.labels))
                .or_insert_with(|| admission.series(sample));
            let time = sample.timestamp.unwrap_or(profile.window.start) / MILLISECOND * MILLISECOND;
            self.extent.samples = self.extent.samples.union(instant(time));
            rows.push(Row {
                series,
                stack: Symbols::position(stacks, copier.stack(sample.stack)),
                time,
                cpu,
                value: sample.value,
                count: sample.count,
            });
        }
        admission.folded
    }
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

    fn reports(&self) -> io::Result<Vec<Report>> {
        Ok(self
            .requests
            .iter()
            .flat_map(|request| request.reports.iter().cloned())
            .collect())
    }

    fn ids(&self) -> io::Result<Vec<Run>> {
        Ok(self
            .requests
            .iter()
            .flat_map(|request| request.ids.iter().copied())
            .collect())
    }

    fn rows(&self, _: &Wanted<'_>, visit: Visit<'_>) -> Result<(), StoreError> {
        self.requests
            .iter()
            .try_for_each(|request| visit(&request.rows))
    }

    fn summary(&self, _: Summary) -> io::Result<Option<Vec<Row>>> {
        Ok(None)
    }
}
