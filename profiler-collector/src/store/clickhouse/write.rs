//! Turns a batch into rows. A profile always gives the same rows, with the same keys, so sending
//! it again, to any collector and after any failure, adds only copies, which queries leave out.

use std::collections::HashSet;
use std::io;
use std::sync::{Mutex, PoisonError};
use std::time::Instant;

use profiler_model::{Ending, LabelsId, Link, LocationId, Profile, StackId, Tables, label};
use profiler_proto::Origin;
use rustc_hash::{FxHashMap, FxHashSet};
use xxhash_rust::xxh3::xxh3_64;

use super::client::Client;
use super::wire::{Put, is_in};
use super::{day, hour, now};
use crate::store::{Batch, MILLISECOND, StoreError};

/// The most that the rows of one request may take. Each sample's row repeats its labels.
const MAX_ROW_BYTES: usize = 512 << 20;
/// ClickHouse refuses an insert into more partitions.
const MAX_DAYS: usize = 100;
const MAX_REMEMBERED: usize = 1 << 20;
/// A key in the set of those that are sent, and in the map of ids.
const KEY_BYTES: usize = 80;
const IDS_PER_QUERY: usize = 10_000;

/// A day, and the id of a stack or location. Each day has its own, so that it can go as a whole.
type Key = (u32, u64);

#[derive(Default)]
pub(super) struct Writer {
    /// Today's stacks and locations that are stored, and need not be sent again.
    written: Mutex<FxHashSet<Key>>,
}

impl Writer {
    pub fn append(&self, client: &Client, batch: Batch) -> Result<(), StoreError> {
        let stored = stored(client, &batch.ids().collect::<Vec<_>>(), batch.deadline)?;
        drop(batch.profiles);
        let decoded = profiler_proto::decode_with_origins(&batch.request);
        let (profiles, mut origins) = decoded.map_err(io::Error::other)?;
        origins
            .retain(|it| !it.samples.is_empty() && !it.id.is_some_and(|id| stored.contains(&id)));
        let mut rows = Rows {
            writer: self,
            room: batch.room,
            sent: FxHashSet::default(),
            days: FxHashSet::default(),
            tables: Default::default(),
            received: (now() / MILLISECOND / 1000) as u32,
        };
        let mut ids: Vec<_> = profiles.iter().map(|_| Ids::default()).collect();
        for origin in &origins {
            rows.profile(&profiles[origin.profile], origin, &mut ids[origin.profile])?;
        }
        // A sample never comes before its measure and stack, nor a profile's row, which ends its retries,
        // before its samples.
        let Bytes {
            measures,
            locations,
            stacks,
            samples,
            profiles: ends,
        } = &rows.tables;
        client.insert("measures", measures, batch.deadline)?;
        client.insert("locations", locations, batch.deadline)?;
        client.insert("stacks", stacks, batch.deadline)?;
        client.insert("samples", samples, batch.deadline)?;
        client.insert("profiles", ends, batch.deadline)?;
        (batch.on_stored)(&profiles, Some(&origins));

        let mut written = self.written.lock().unwrap_or_else(PoisonError::into_inner);
        if written.len() + rows.sent.len() > MAX_REMEMBERED {
            written.clear();
        }
        // Retention may remove an earlier day at any time.
        let today = day(now());
        let fresh = rows.sent.into_iter().filter(|key| key.0 == today);
        written.extend(fresh.take(MAX_REMEMBERED));
        Ok(())
    }

    /// Sends every stack once more, which heals a shard that has lost some.
    pub fn forget(&self) {
        self.written
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .clear();
    }
}

/// Those of `ids` whose profiles are stored whole.
fn stored(client: &Client, ids: &[u128], deadline: Instant) -> io::Result<HashSet<u128>> {
    let mut found = HashSet::new();
    for ids in ids.chunks(IDS_PER_QUERY) {
        let sql = format!(
            "SELECT profile_high, profile_low FROM {} WHERE {} AND {}",
            client.table("profiles"),
            is_in(
                "profile_high",
                ids.iter().map(|&id| halves(id).0.to_string())
            ),
            is_in(
                "profile_low",
                ids.iter().map(|&id| halves(id).1.to_string())
            ),
        );
        let rows = client.ask_by::<(u64, u64)>(client.any_server(), &sql, deadline)?;
        found.extend(
            rows.iter()
                .map(|&(high, low)| u128::from(high) << 64 | u128::from(low)),
        );
    }
    Ok(found)
}

fn halves(id: u128) -> (u64, u64) {
    ((id >> 64) as u64, id as u64)
}

/// The rows of each table, as `RowBinary`.
#[derive(Default)]
struct Bytes {
    measures: Vec<u8>,
    locations: Vec<u8>,
    stacks: Vec<u8>,
    samples: Vec<u8>,
    profiles: Vec<u8>,
}

/// The ids that one profile's stacks and locations have in the tables.
#[derive(Default)]
struct Ids {
    stacks: FxHashMap<(u32, StackId), u64>,
    locations: FxHashMap<(u32, LocationId), u64>,
}

struct Rows<'a> {
    writer: &'a Writer,
    /// The memory for the rows and their ids.
    room: usize,
    sent: FxHashSet<Key>,
    days: FxHashSet<u32>,
    tables: Bytes,
    /// In Unix seconds.
    received: u32,
}

impl Rows<'_> {
    fn profile(
        &mut self,
        profile: &Profile,
        origin: &Origin,
        ids: &mut Ids,
    ) -> Result<(), StoreError> {
        let (measure, tables, window) = (&profile.measure, &profile.tables, profile.window);
        let id = halves(origin.id.unwrap_or_else(|| fastrand::u128(1..)));
        let (mode, kind) = (measure.mode.to_string(), profile.kind().name());
        let has_period = u8::from(measure.period > 0);
        let form = (&mode, &measure.event, &measure.unit, kind, has_period);
        let (mut last_day, mut series) = (None, FxHashMap::default());
        for (ordinal, sample) in (0_u32..).zip(&profile.samples[origin.samples.clone()]) {
            let time = sample.timestamp.unwrap_or(window.start);
            let stack = self.stack(tables, day(time), sample.stack, ids)?;
            if last_day.replace(day(time)) != Some(day(time)) {
                self.define(day(time), form, |rows| &mut rows.measures);
            }
            let link = tables.link(sample.labels);
            let own = || tables.labels(sample.labels).filter(|it| !link.has(it.0));
            let process = labels(tables, sample.process);
            let series = *series
                .entry((sample.process, sample.labels))
                .or_insert_with(|| {
                    let (shared, mut bytes) = (own().filter(|it| it.0 != label::CPU), Vec::new());
                    (form, measure.period, &process, Vec::from_iter(shared)).put(&mut bytes);
                    xxh3_64(&bytes)
                });
            let service = profile
                .label(sample, label::SERVICE_NAME)
                .unwrap_or_default();
            let out = &mut self.tables.samples;
            (day(time), hour(time), time / MILLISECOND, id, ordinal).put(out);
            (
                &mode,
                &measure.event,
                &measure.unit,
                measure.period,
                service,
            )
                .put(out);
            (process, own().unzip::<_, _, Vec<_>, Vec<_>>()).put(out);
            (
                stack,
                sample.value,
                sample.count,
                measure.amount(sample.value),
            )
                .put(out);
            (kind, series, self.received, link_ids(link)).put(out);
            self.check(day(time))?;
        }
        let host = profile
            .label(&profile.samples[0], label::HOST)
            .unwrap_or_default();
        let lost: (Vec<&String>, Vec<u64>) = origin.lost.iter().unzip();
        let out = &mut self.tables.profiles;
        (day(window.end), id, &mode, &measure.event, host).put(out);
        (window.start, window.end, lost, &profile.notes).put(out);
        self.check(day(window.end))
    }

    fn check(&mut self, day: u32) -> Result<(), StoreError> {
        let Bytes {
            measures,
            locations,
            stacks,
            samples,
            profiles,
        } = &self.tables;
        self.days.insert(day);
        let bytes =
            measures.len() + locations.len() + stacks.len() + samples.len() + profiles.len();
        if bytes + self.sent.len() * KEY_BYTES > self.room {
            Err(StoreError::NoRoom)
        } else if bytes > MAX_ROW_BYTES {
            let limit = MAX_ROW_BYTES >> 20;
            Err(StoreError::TooLarge(format!(
                "the request's rows take over {limit} MiB"
            )))
        } else if self.days.len() > MAX_DAYS {
            Err(StoreError::Refused(format!(
                "the request has samples of over {MAX_DAYS} days"
            )))
        } else {
            Ok(())
        }
    }

    fn stack(
        &mut self,
        tables: &Tables,
        day: u32,
        stack: StackId,
        ids: &mut Ids,
    ) -> Result<u64, StoreError> {
        if let Some(&id) = ids.stacks.get(&(day, stack)) {
            return Ok(id);
        }
        let mut frames = Vec::new();
        for &location in &tables[stack].locations {
            let id = ids.locations.entry((day, location));
            frames.push(*id.or_insert_with(|| self.location(tables, day, location)));
            self.check(day)?;
        }
        let ending = match tables[stack].ending {
            Ending::Complete => (0_u8, ""),
            Ending::Truncated => (1, ""),
            Ending::Incomplete(reason) => (2, &tables[reason]),
        };
        let id = self.define(day, (ending, frames), |rows| &mut rows.stacks);
        ids.stacks.insert((day, stack), id);
        Ok(id)
    }

    fn location(&mut self, tables: &Tables, day: u32, id: LocationId) -> u64 {
        let location = &tables[id];
        let module = location.module.map_or((0_u8, "", ""), |id| {
            (1, &tables[tables[id].path], &tables[tables[id].build_id])
        });
        let mut lines = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        lines.extend(location.lines.iter().map(|line| {
            let function = tables[line.function];
            (
                &tables[function.name],
                &tables[function.file],
                function.start_line,
                line.line,
            )
        }));
        let (language, internal) = (tables.frame_type(id), u8::from(location.runtime_internal));
        let content = (module, location.address, language, internal, lines);
        self.define(day, content, |rows| &mut rows.locations)
    }

    /// The id of `content` is its hash. Its row is added, unless it has been.
    fn define(
        &mut self,
        day: u32,
        content: impl Put,
        table: fn(&mut Bytes) -> &mut Vec<u8>,
    ) -> u64 {
        let mut bytes = Vec::new();
        content.put(&mut bytes);
        let key = (day, xxh3_64(&bytes));
        let written = self.writer.written.lock();
        let known = written
            .unwrap_or_else(PoisonError::into_inner)
            .contains(&key);
        if !known && self.sent.insert(key) {
            let out = table(&mut self.tables);
            key.put(out);
            out.extend(bytes);
        }
        key.1
    }
}

/// Each as a string of bytes, which is empty if the id is unknown.
fn link_ids(link: Link) -> (Vec<u8>, Vec<u8>) {
    let known = |name, id: &[u8]| {
        if link.has(name) {
            id.into()
        } else {
            Vec::new()
        }
    };
    (
        known(label::TRACE_ID, &link.trace_id),
        known(label::SPAN_ID, &link.span_id),
    )
}

fn labels(tables: &Tables, id: LabelsId) -> (Vec<&str>, Vec<&str>) {
    tables.labels(id).unzip()
}
