//! Turns a request into rows. A profile always gives the same keys, so sending it again, to any
//! collector and after any failure, adds only copies, which queries leave out.

use std::sync::Mutex;

use indexmap::{IndexMap, IndexSet};
use profiler_model::label::{self, Class};
use profiler_model::{Ending, Kind, LabelsId, Link, LocationId, Profile, StackId, StrId, Tables};
use profiler_proto::Origin;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use xxhash_rust::xxh3::xxh3_64;

use super::known::{Key, Known, Pairs, series_row};
use super::tables::{LOCATIONS, MEASURES, SERIES, STACKS};
use super::wire::Put;
use super::{HOUR, day, hour};
use crate::connections::lock;
use crate::store::detail::{FOLDED, plain_number};
use crate::store::{MILLISECOND, StoreError};

/// The most that the rows of one request may take.
const MAX_ROW_BYTES: usize = 512 << 20;
/// ClickHouse refuses an insert into more partitions.
pub(super) const MAX_DAYS: usize = 100;
/// A server holds thousands of rows at a time.
const SAMPLES_A_ROW: usize = 256;
/// A key in the set of those that are sent, and in the map of ids.
const KEY_BYTES: usize = 80;
/// Folds a `profile_id` into 64 bits, in a way that SQL can repeat.
pub(super) const KEY_FACTOR: u64 = 0x9e37_79b9_7f4a_7c15;

/// In the order in which they are written.
pub(super) const DICTIONARIES: [&str; 4] = [MEASURES, LOCATIONS, STACKS, SERIES];
const MEASURE: usize = 0;
const LOCATION: usize = 1;
const STACK: usize = 2;
const LABELS: usize = 3;

/// The rows of one profile, as `RowBinary`.
pub(super) struct Written {
    /// The key of its own row: its end, and its id.
    pub key: (u64, u64),
    pub samples: Vec<u8>,
    pub own: Vec<u8>,
}

/// The rows of a request.
#[derive(Default)]
pub(super) struct Rows {
    pub dictionaries: [Vec<u8>; 4],
    /// The keys of those.
    pub defined: FxHashSet<Key>,
    pub profiles: Vec<Written>,
    pub days: FxHashSet<u32>,
    pub bytes: usize,
}

/// The ids that one decoded profile's stacks and locations have in the tables.
#[derive(Default)]
pub(super) struct Ids {
    stacks: FxHashMap<(u32, StackId), u64>,
    locations: FxHashMap<(u32, LocationId), u64>,
}

/// A sample in a row.
struct Item {
    /// Milliseconds since the hour began.
    time: i32,
    cpu: i32,
    stack: u64,
    value: u64,
    count: u64,
    link: Link,
}

/// A sample's own labels, but for its CPU and its link.
type Thread = Vec<(StrId, StrId)>;

pub(super) struct Builder<'a> {
    pub known: &'a Mutex<Known>,
    /// The memory for the rows and their ids.
    pub room: usize,
    pub arrival: u32,
    pub rows: Rows,
}

fn texts<'a>(tables: &'a Tables, pairs: &[(StrId, StrId)]) -> Pairs<'a> {
    pairs
        .iter()
        .map(|it| (&tables[it.0], &tables[it.1]))
        .collect()
}

fn split(tables: &Tables, labels: LabelsId) -> (Thread, i32, Link) {
    let cpu = tables.label(labels, label::CPU).and_then(plain_number);
    let (link, mut thread) = (tables.link(labels), tables[labels].to_vec());
    thread.retain(|it| !link.has(&tables[it.0]) && (cpu.is_none() || &tables[it.0] != label::CPU));
    (thread, cpu.map_or(-1, i32::from), link)
}

impl Builder<'_> {
    pub fn add(
        &mut self,
        profile: &Profile,
        origin: &Origin,
        ids: &mut Ids,
    ) -> Result<(), StoreError> {
        let (measure, tables, window) = (&profile.measure, &profile.tables, profile.window);
        let id = origin.id.unwrap_or_else(|| fastrand::u128(1..));
        let id = ((id >> 64) as u64)
            .wrapping_mul(KEY_FACTOR)
            .wrapping_add(id as u64);
        let samples = &profile.samples[origin.samples.clone()];
        let mut threads = IndexSet::<Thread, FxBuildHasher>::default();
        let mut groups = IndexMap::<(u32, usize), Vec<Item>, FxBuildHasher>::default();
        let mut last = None;
        for sample in samples {
            if last.is_none_or(|(labels, _)| labels != sample.labels) {
                let (thread, cpu, link) = split(tables, sample.labels);
                let thread = threads.insert_full(thread).0;
                last = Some((sample.labels, (thread, cpu, link)));
            }
            let (thread, cpu, link) = last.map(|it| it.1).unwrap_or_default();
            let time = sample.timestamp.unwrap_or(window.start);
            groups.entry((hour(time), thread)).or_default().push(Item {
                time: (time % HOUR / MILLISECOND) as i32,
                cpu,
                stack: self.stack(tables, day(time), sample.stack, ids)?,
                value: sample.value,
                count: sample.count,
                link,
            });
        }

        // The samples of one origin are of one process.
        let process = texts(tables, &tables[samples[0].process]);
        let source = xxh3_64(&series_row(&[process.clone(), Pairs::new()]));
        let (mode, kind) = (measure.mode.to_string(), profile.kind().name());
        let form = (&mode, &measure.event, &measure.unit, kind);
        let (mut out, mut ordinal, mut notes) = (
            Vec::new(),
            0_u32,
            Vec::from_iter(profile.notes.iter().map(String::as_str)),
        );
        for ((hour, thread), mut items) in groups {
            let labels = [process.clone(), texts(tables, &threads[thread])];
            let service = labels
                .iter()
                .flatten()
                .rfind(|it| it.0 == label::SERVICE_NAME);
            let mut kept = lock(self.known).admit(&labels, profile.kind() != Kind::Sum);
            if kept != labels && !notes.contains(&FOLDED) {
                notes.push(FOLDED);
            }
            let day = hour / 24;
            self.define(day, (form, u8::from(measure.period > 0)), MEASURE);
            let series = self.define_bytes(day, series_row(&kept), LABELS);
            for pairs in kept.iter_mut().filter(|_| profile.kind() == Kind::Sum) {
                pairs.retain(|it| Class::known(it.0).is_none_or(Class::survives_roll_up));
            }
            let rolled_series = self.define_bytes(day, series_row(&kept), LABELS);
            items.sort_by_key(|it| it.time);
            for items in items.chunks(SAMPLES_A_ROW) {
                let start = out.len();
                (day, self.arrival, hour, form, measure.period).put(&mut out);
                (service.map_or("", |it| it.1), source, id, ordinal).put(&mut out);
                (series, rolled_series, 0_u8).put(&mut out);
                put_items(items, &mut out);
                ordinal += 1;
                self.rows.bytes += out.len() - start;
                self.check(day)?;
            }
        }

        let host = profile
            .label(&profile.samples[0], label::HOST)
            .unwrap_or_default();
        let (lost, mut own): ((Vec<&String>, Vec<u64>), _) =
            (origin.lost.iter().unzip(), Vec::new());
        (day(window.end), window.end, id, self.arrival, source).put(&mut own);
        ((&mode, &measure.event), host, window.start, lost, notes).put(&mut own);
        self.rows.bytes += own.len();
        self.rows.profiles.push(Written {
            key: (window.end, id),
            samples: out,
            own,
        });
        self.check(day(window.end))
    }

    fn check(&mut self, day: u32) -> Result<(), StoreError> {
        let rows = &mut self.rows;
        rows.days.insert(day);
        if rows.bytes + rows.defined.len() * KEY_BYTES > self.room {
            Err(StoreError::NoRoom)
        } else if rows.bytes > MAX_ROW_BYTES {
            let limit = MAX_ROW_BYTES >> 20;
            Err(StoreError::TooLarge(format!(
                "the request's rows take over {limit} MiB"
            )))
        } else if rows.days.len() > MAX_DAYS {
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
        let id = self.define(day, (ending, frames), STACK);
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
        self.define(day, content, LOCATION)
    }

    fn define(&mut self, day: u32, content: impl Put, table: usize) -> u64 {
        let mut bytes = Vec::new();
        content.put(&mut bytes);
        self.define_bytes(day, bytes, table)
    }

    /// The id of `content` is its hash. Its row is added, unless it has been.
    fn define_bytes(&mut self, day: u32, content: Vec<u8>, table: usize) -> u64 {
        let key = (day, xxh3_64(&content));
        if !lock(self.known).is_written(key) && self.rows.defined.insert(key) {
            let out = &mut self.rows.dictionaries[table];
            key.put(out);
            out.extend(&content);
            self.rows.bytes += size_of::<Key>() + content.len();
        }
        key.1
    }
}

/// An array for each field. A time is written as the gap since the one before, which compresses.
fn put_items(items: &[Item], out: &mut Vec<u8>) {
    fn array<T: Put>(items: &[Item], out: &mut Vec<u8>, mut field: impl FnMut(&Item) -> T) {
        prost::encoding::encode_varint(items.len() as u64, out);
        items.iter().for_each(|item| field(item).put(out));
    }
    let mut last = 0;
    array(items, out, |it| {
        it.time - std::mem::replace(&mut last, it.time)
    });
    array(items, out, |it| it.cpu);
    array(items, out, |it| it.stack);
    array(items, out, |it| it.value);
    array(items, out, |it| it.count);
    array(items, out, |it| id_bytes(&it.link.trace_id));
    array(items, out, |it| id_bytes(&it.link.span_id));
}

/// Empty if the id is unknown.
fn id_bytes<const N: usize>(id: &[u8; N]) -> Vec<u8> {
    if *id == [0; N] { Vec::new() } else { id.into() }
}
