//! Picks the stored losses and notes that are about a query's samples.

use std::collections::HashSet;

use indexmap::IndexMap;
use profiler_model::{Profile, label};

use super::part::{ANY_LABEL, Index, Part, Report, Set, overlap};
use crate::store::{Query, StoreError};

/// An entry of a map, besides its text.
const ENTRY_BYTES: usize = 128;

#[derive(Default)]
pub(super) struct Remarks {
    /// Of the samples that were found.
    hosts: HashSet<String>,
    /// Counts of lost samples by their reason, and notes with a count of 0. Those that have a host
    /// apply only if that turns out to have samples.
    reports: IndexMap<(Option<String>, String, bool), u64>,
}

impl Remarks {
    /// `found` tells, for each series, whether the query has found a sample of it.
    pub fn add(
        &mut self,
        part: &dyn Part,
        index: &Index,
        found: &[bool],
        query: &Query,
    ) -> Result<(), StoreError> {
        let series = index.series.iter().zip(found).filter(|pair| *pair.1);
        let hosts = series.map(|(&series, _)| index.label(series, label::HOST).unwrap_or_default());
        for host in Set::from_iter(hosts) {
            if self.hosts.insert(host.into()) {
                query.hold(ENTRY_BYTES + host.len())?;
            }
        }
        if !overlap(part.extent().reports, query.range) {
            return Ok(());
        }
        let mut judged = HashSet::new();
        part.reports(&mut |report| {
            query.check(judged.len() * 32)?;
            let is_asked_for =
                (report.mode, &report.event) == (query.metric.mode, &query.metric.event);
            if !is_asked_for || !overlap(report.window, query.range) {
                return Ok(());
            }
            if !report.dropped.is_empty() {
                let key = xxhash_rust::xxh3::xxh3_64(report.dropped.as_bytes());
                for &series in &report.series {
                    if judged.insert((key, series)) && might_select(query, index, series, report)? {
                        query.note(&report.text);
                    }
                }
            } else if report.series.is_empty() {
                self.keep(Some(&report.host), report, query)?;
            } else if report
                .series
                .iter()
                .any(|&id| found.get(id as usize) == Some(&true))
            {
                self.keep(None, report, query)?;
            }
            Ok(())
        })
    }

    fn keep(
        &mut self,
        host: Option<&str>,
        report: &Report,
        query: &Query,
    ) -> Result<(), StoreError> {
        let (key, known) = (
            (
                host.map(String::from),
                report.text.clone(),
                report.lost == 0,
            ),
            self.reports.len(),
        );
        let count = self.reports.entry(key).or_default();
        *count = count.saturating_add(report.lost);
        let bytes = ENTRY_BYTES + report.host.len() + 2 * report.text.len();
        query.hold((self.reports.len() - known) * bytes)
    }

    /// Gives the notes to `query`, and the losses to `profile`.
    pub fn finish(self, query: &Query, mut profile: Option<&mut Profile>) {
        for ((host, text, is_note), count) in self.reports {
            if host.is_some_and(|host| !self.hosts.contains(&host)) {
                continue;
            } else if is_note {
                query.relay(&text);
            } else if let Some(profile) = &mut profile {
                profile.add_lost(&text, count);
            }
        }
    }
}

/// Whether the query could have selected samples of `series`, had they kept their labels. One that
/// asks for a dropped label misses them, and needs the note most.
fn might_select(
    query: &Query,
    index: &Index,
    series: u32,
    report: &Report,
) -> Result<bool, StoreError> {
    let is_unknown = |name: &str| match name {
        label::SERVICE_NAME | label::HOST => false,
        label::CPU | label::TRACE_ID | label::SPAN_ID => true,
        _ => report.dropped == ANY_LABEL || report.dropped.split(',').any(|it| it == name),
    };
    for matcher in query.selector.matchers() {
        let value = index.label(index.series[series as usize], matcher.name());
        if !is_unknown(matcher.name()) && !query.accepts(matcher, value.unwrap_or(""))? {
            return Ok(false);
        }
    }
    Ok(true)
}
