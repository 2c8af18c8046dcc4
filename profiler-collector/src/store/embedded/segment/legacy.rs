//! Reads a segment of version 1 as one of today's. Its files never change, so there is no
//! migration for a crash to cut short. Compaction and roll-up read it this way too, and write
//! today's version.

use profiler_model::{Kind, LabelsId, Measure, Mode};
use rustc_hash::{FxHashMap, FxHashSet};

use super::super::part::{Index, Report, Row, Series, Stored, Visit, Wanted};
use crate::store::StoreError;
use crate::store::metric::Upgrade;

/// What becomes of the rows of one stored series.
struct Conversion {
    series: u32,
    scale: u64,
    /// The series that counts its snapshots, if it is a level.
    snapshots: Option<u32>,
    /// Its values are amounts, which version 1 also took for the number of samples.
    is_miscounted: bool,
}

/// For a segment that holds more than sums in today's units.
pub(super) struct Legacy {
    series: Vec<Conversion>,
    events: FxHashMap<(Mode, String), (Mode, String)>,
}

fn is_miscounted(measure: &Measure) -> bool {
    measure.mode == Mode::Cpu && measure.period == 1 && measure.unit != Measure::COUNT
}

impl Legacy {
    /// Converts `index`, if anything has to be.
    pub fn adapt(index: &mut Index, is_rolled_up: bool) -> Option<Self> {
        let measures = Vec::from_iter(index.measures.iter().map(|it| it.measure.clone()));
        let upgrades = Vec::from_iter(measures.iter().map(|it| Upgrade::of(it, is_rolled_up)));
        let pairs = || measures.iter().zip(&upgrades);
        if pairs()
            .all(|(old, new)| *old == new.measure && new.kind == Kind::Sum && !is_miscounted(old))
        {
            return None;
        }
        index.measures.clear();
        let series = std::mem::take(&mut index.series).into_iter().map(|old| {
            let upgrade = &upgrades[old.measure];
            let mut add = |counts_snapshots, thread| {
                let stored = Stored {
                    measure: upgrade.measure.clone(),
                    kind: upgrade.kind,
                    counts_snapshots,
                };
                let series = Series {
                    measure: index.measures.insert_full(stored).0,
                    process: old.process,
                    thread,
                };
                index.series.insert_full(series).0 as u32
            };
            Conversion {
                series: add(false, old.thread),
                scale: upgrade.scale,
                snapshots: (upgrade.kind != Kind::Sum).then(|| add(true, LabelsId::EMPTY)),
                is_miscounted: is_miscounted(&measures[old.measure]),
            }
        });
        let series = series.collect();
        index.leaders = Vec::from_iter(0..index.series.len() as u32);
        let name = |measure: &Measure| (measure.mode, measure.event.clone());
        let events = pairs().map(|(old, new)| (name(old), name(&new.measure)));
        Some(Self {
            series,
            events: events.collect(),
        })
    }

    pub fn report(&self, stored: &Report) -> Report {
        let mut report = stored.clone();
        if let Some(name) = self.events.get(&(report.mode, report.event.clone())) {
            (report.mode, report.event) = name.clone();
        }
        for id in &mut report.series {
            *id = self.series[*id as usize].series;
        }
        report
    }

    /// Converts what `read` finds. Each time at which a process has a level was a snapshot of it.
    pub fn rows(
        &self,
        wanted: &Wanted<'_>,
        visit: Visit<'_>,
        read: impl FnOnce(&Wanted<'_>, Visit<'_>) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        let is_wanted = |id: u32| {
            let conversion = &self.series[id as usize];
            (wanted.series)(conversion.series) || conversion.snapshots.is_some_and(wanted.series)
        };
        let stored = Wanted {
            series: &is_wanted,
            stacks: true,
            times: true,
            ..*wanted
        };
        let (mut seen, mut converted) = (FxHashSet::default(), Vec::new());
        read(&stored, &mut |rows| {
            converted.clear();
            for row in rows {
                let conversion = &self.series[row.series as usize];
                let is_miscounted = conversion.is_miscounted && row.count == row.value;
                converted.push(Row {
                    series: conversion.series,
                    value: row.value.saturating_mul(conversion.scale),
                    count: if is_miscounted { 1 } else { row.count },
                    ..*row
                });
                if let Some(series) = conversion.snapshots.filter(|&it| (wanted.series)(it))
                    && seen.insert((series, row.time))
                {
                    converted.push(row.snapshot(series));
                }
            }
            visit(&converted)
        })
    }
}
