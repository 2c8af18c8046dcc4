//! A store that is only a log: each request is one checksummed record, and a query reads the
//! files that its range touches, one at a time.

mod record;
#[cfg(test)]
mod tests;
mod writer;

use std::collections::BTreeSet;
use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use profiler_model::{Measure, Profile, Sample, Window, label};

use self::record::{Entry, Record};
use self::writer::{Segment, Writer};
use super::{Batch, Grouping, Query, Store, StoreError, Totals, amount};

/// A file takes no more records once it has this many bytes.
const SEGMENT_BYTES: u64 = 16 << 20;
const MAX_ANSWER_BYTES: usize = 256 << 20;
const MAX_NOTES: usize = 100;

pub(crate) struct LogStore {
    folder: PathBuf,
    writer: Mutex<Writer>,
    _lock: File,
}

impl LogStore {
    pub fn open(data_dir: &Path) -> io::Result<Self> {
        Self::with_segment_bytes(data_dir, SEGMENT_BYTES)
    }

    fn with_segment_bytes(data_dir: &Path, segment_bytes: u64) -> io::Result<Self> {
        let folder = std::path::absolute(data_dir)?.join("log");
        let missing = folder.ancestors().take_while(|path| !path.exists()).count();
        fs::create_dir_all(&folder)?;
        for parent in folder.ancestors().skip(1).take(missing) {
            File::open(parent)?.sync_all()?;
        }
        let lock = File::create(data_dir.join("lock"))?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => io::Error::other("another collector is using it"),
            TryLockError::Error(error) => error,
        })?;
        let writer = Mutex::new(Writer::open(&folder, segment_bytes)?);
        Ok(Self {
            folder,
            writer,
            _lock: lock,
        })
    }

    fn writer(&self) -> MutexGuard<'_, Writer> {
        self.writer.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Calls `visit` with each stored profile that has matching samples, and only those samples.
    /// Returns the files in which damage may have hidden some.
    fn scan(
        &self,
        query: &Query,
        mut visit: impl FnMut(Profile) -> Result<(), StoreError>,
    ) -> Result<Vec<Segment>, StoreError> {
        // The default window is that of a file in which no record's time is known.
        let wanted = |window: Window| {
            window == Window::default()
                || (window.start < query.range.end && window.end >= query.range.start)
        };
        let segments: Vec<_> = self
            .writer()
            .segments
            .iter()
            .copied()
            .filter(|segment| wanted(segment.window))
            .collect();
        let mut damaged = Vec::new();
        for segment in segments {
            let blame = |error| segment.blame(&self.folder, error);
            let bytes = segment.read(&self.folder).map_err(blame)?;
            let mut intact = true;
            for entry in record::entries(&bytes).map_err(blame)? {
                if Instant::now() >= query.deadline {
                    return Err(StoreError::Limit("ran out of time".into()));
                }
                match entry {
                    Entry::Record(record) if wanted(record.window) => {
                        match matching(&record, query) {
                            Some(profiles) => profiles.into_iter().try_for_each(&mut visit)?,
                            None => intact = false,
                        }
                    }
                    Entry::Record(_) => {}
                    Entry::Damaged(_, window) => intact &= !window.is_none_or(wanted),
                    Entry::Torn(_) => intact = false,
                }
            }
            damaged.extend((!intact).then_some(segment));
        }
        Ok(damaged)
    }
}

/// `None` if the record cannot be decoded.
fn matching(record: &Record<'_>, query: &Query) -> Option<Vec<Profile>> {
    let mut profiles = profiler_proto::decode_trusted(&record.request().ok()?).ok()?;
    profiles.retain_mut(|profile| {
        if (profile.measure.mode, &profile.measure.event)
            != (query.measure.mode, &query.measure.event)
        {
            return false;
        }
        profile.filter_time(query.range);
        profile.filter(&query.selector);
        !profile.samples.is_empty()
    });
    Some(profiles)
}

impl Store for LogStore {
    fn append(&self, batch: Batch) -> Result<(), StoreError> {
        let Batch {
            mut request,
            profiles,
        } = batch;
        let Some(window) = profiles
            .into_iter()
            .map(|profile| profile.window)
            .reduce(Window::union)
        else {
            return Ok(());
        };
        // Compressed before taking the lock, in the expectation that this is no retry.
        let mut record = record::encode(&request, window)?;
        let mut writer = self.writer();
        if profiler_proto::profile_ids(&request).any(|id| writer.recent.contains(id)) {
            profiler_proto::retain_profiles(&mut request, |id| !writer.recent.contains(id));
            if request.resource_profiles.is_empty() {
                return Ok(());
            }
            record = record::encode(&request, window)?;
        }
        writer.append(&record, window)?;
        writer.recent.extend(profiler_proto::profile_ids(&request));
        Ok(())
    }

    fn profile(&self, query: &Query, all_labels: bool) -> Result<Profile, StoreError> {
        let mut sum = Profile::new(query.measure.clone());
        let mut summed = 0;
        let damaged = self.scan(query, |mut profile| {
            if !all_labels {
                profile.keep_labels(&[label::PROCESS_NAME, label::PROCESS_EXECUTABLE_NAME]);
            }
            profile.aggregate();
            if sum.samples.is_empty() {
                sum.measure = profile.measure.clone();
            }
            if let Err(error) = sum.merge(&profile) {
                sum.add_note(&format!("Some samples are left out: {error}."));
            }
            sum.notes.truncate(MAX_NOTES);
            // Only when the list has doubled, which keeps the work linear.
            if sum.samples.len() > 2 * summed {
                sum.aggregate();
                summed = sum.samples.len();
            }
            if sum.tables.heap_bytes() + summed * size_of::<Sample>() > MAX_ANSWER_BYTES {
                return Err(StoreError::Limit(format!(
                    "needs over {} MiB",
                    MAX_ANSWER_BYTES >> 20
                )));
            }
            Ok(())
        })?;
        sum.aggregate();
        sum.window = Window {
            start: sum.window.start.max(query.range.start),
            end: sum.window.end.min(query.range.end),
        };
        for segment in damaged.iter().take(MAX_NOTES) {
            let file = segment.path(Path::new("log"));
            sum.add_note(&format!(
                "Samples may be missing: part of the collector's {} is damaged.",
                file.display()
            ));
        }
        Ok(sum)
    }

    fn measures(&self, query: &Query) -> Result<Vec<Measure>, StoreError> {
        let mut measures = Vec::new();
        let segments = self.writer().segments.clone();
        for segment in segments {
            for entry in record::entries(&segment.read(&self.folder)?)? {
                let Entry::Record(record) = entry else {
                    continue;
                };
                for mut profile in
                    profiler_proto::decode_trusted(&record.request()?).unwrap_or_default()
                {
                    profile.filter_time(query.range);
                    profile.measure.period = 0;
                    if !profile.samples.is_empty() && !measures.contains(&profile.measure) {
                        measures.push(profile.measure);
                    }
                }
            }
        }
        Ok(measures)
    }

    fn label_names(&self, query: &Query) -> Result<BTreeSet<String>, StoreError> {
        let profile = self.profile(query, true)?;
        let sets = profile
            .samples
            .iter()
            .flat_map(|sample| [sample.process, sample.labels]);
        let labels = sets.flat_map(|id| profile.tables.labels(id));
        Ok(labels.map(|(name, _)| name.to_owned()).collect())
    }

    fn totals(&self, query: &Query, grouping: Grouping<'_>) -> Result<Totals, StoreError> {
        let mut totals = Totals::default();
        self.scan(query, |profile| {
            let tables = &profile.tables;
            for sample in &profile.samples {
                let mut lines = tables[sample.stack]
                    .locations
                    .iter()
                    .flat_map(|&id| &tables[id].lines);
                if grouping.function.is_some_and(|text| {
                    !lines.any(|line| tables[tables[line.function].name].contains(text))
                }) {
                    continue;
                }
                let value = grouping.label.and_then(|name| profile.label(sample, name));
                let since = sample.timestamp.unwrap_or(profile.window.start) - query.range.start;
                let step = grouping.step.map_or(0, |step| since / step);
                totals.add(
                    value.unwrap_or(""),
                    step,
                    amount(&profile.measure, sample.value),
                );
            }
            query.check(totals.groups.len() * 256)
        })?;
        Ok(totals)
    }
}
