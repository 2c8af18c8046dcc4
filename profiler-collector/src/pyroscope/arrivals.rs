//! What a push and `/ingest` share: files with labels become one batch.

use std::time::SystemTime;

use profiler_model::format::{self, Sent};
use profiler_model::{Kind, Price, Profile, Room, Window, label};
use profiler_proto::MAX_RECEIVE_BYTES;
use rustc_hash::{FxHashMap, FxHashSet};

use super::types;
use crate::store::{Batch, MILLISECOND, StoreError};
use crate::time::unix_nanos;

/// The most files in a request, and the most profiles that they may hold.
const MAX_PROFILES: usize = 256;

pub(super) fn check_count(count: usize) -> Result<(), StoreError> {
    if count > MAX_PROFILES {
        let cause = format!("a push holds over {MAX_PROFILES} profiles");
        return Err(StoreError::Refused(cause));
    }
    Ok(())
}

/// What a series' labels say.
#[derive(Default)]
pub(super) struct Sender {
    labels: Vec<(String, String)>,
    pub family: String,
    session: String,
    /// SDKs send differences. A sender that leaves taking them to the server says so.
    is_cumulative: bool,
}

impl Sender {
    pub fn new<'a>(labels: impl Iterator<Item = (&'a str, &'a str)>) -> Self {
        let mut sender = Self::default();
        for (name, value) in labels {
            match name {
                "__name__" => sender.family = value.into(),
                "__session_id__" => sender.session = value.into(),
                "__delta__" => sender.is_cumulative = value == "true",
                _ if name.starts_with("__") => {}
                _ => sender.labels.push((name.into(), value.into())),
            }
        }
        profiler_proto::add_aliased(&mut sender.labels, profiler_proto::PYROSCOPE_ALIASES);
        sender
    }
}

pub(super) struct Arrivals<'a> {
    profiles: Vec<Profile>,
    first_id: u128,
    /// What the files may still take once they are decompressed.
    file_bytes: usize,
    room: &'a Room,
}

impl<'a> Arrivals<'a> {
    /// The ids come from a `hash` of the request, so that a retry is stored once.
    pub fn new(hash: u128, room: &'a Room) -> Self {
        Self {
            profiles: Vec::new(),
            first_id: hash,
            file_bytes: MAX_RECEIVE_BYTES,
            room,
        }
    }

    pub fn read(&mut self, file: &[u8], sent: Sent<'_>) -> Result<Vec<Profile>, StoreError> {
        let name = "a pushed profile";
        let read = format::read_sent(file, name, sent, &mut self.file_bytes, self.room);
        read.map_err(|error| match error.is_too_large() {
            true => StoreError::TooLarge(error.to_string()),
            false => StoreError::Refused(error.to_string()),
        })
    }

    /// One without a date ends now.
    pub fn add(
        &mut self,
        mut profile: Profile,
        family: &str,
        sender: &Sender,
    ) -> Result<(), StoreError> {
        let room = self.room;
        if profile.window.start == 0 {
            let end = unix_nanos(SystemTime::now());
            let start = end.saturating_sub(profile.window.duration().max(MILLISECOND));
            (profile.window, self.first_id) = (Window { start, end }, fastrand::u128(..));
        }
        if profile.kind() == Kind::Cumulative && !sender.is_cumulative {
            profile.set_kind(Kind::Sum);
        }
        room.take(4 * family.len())?;
        profile.measure.event = types::event(&profile.measure, family);
        // Without it, the snapshots of two processes would pass for one's, and be averaged.
        let session = Some(&sender.session)
            .filter(|id| !id.is_empty() && profile.kind() != Kind::Sum)
            .map(|id| (label::SESSION_ID.to_owned(), id.clone()));
        let labels = Vec::from_iter(sender.labels.iter().cloned().chain(session));
        room.take(relabelling_bytes(&profile, &labels))?;
        profile.set_labels(&labels);
        name_spans(&mut profile, room)?;
        room.take(Price::PROTOBUF.of(&profile))?;
        self.profiles.push(profile);
        check_count(self.profiles.len())
    }

    pub fn finish(self) -> Result<Batch, StoreError> {
        let request = profiler_proto::encode_all(&self.profiles, self.first_id >> 1 | 1);
        drop(self.profiles);
        Batch::within(request, self.room)
    }
}

/// Older SDKs call a span's id `profile_id`.
fn name_spans(profile: &mut Profile, room: &Room) -> Result<(), StoreError> {
    let (tables, mut named) = (&mut profile.tables, FxHashMap::default());
    for id in FxHashSet::from_iter(profile.samples.iter().map(|it| it.labels)) {
        if let Some(span) = tables.label(id, "profile_id")
            && tables.label(id, label::SPAN_ID).is_none()
        {
            room.take(128 + 2 * size_of_val(&tables[id]))?;
            let all = tables.labels(id).chain([(label::SPAN_ID, span)]);
            let all = Vec::from_iter(all.map(|(name, value)| (name.to_owned(), value.to_owned())));
            named.insert(id, tables.add_labels(all));
        }
    }
    for sample in &mut profile.samples {
        sample.labels = *named.get(&sample.labels).unwrap_or(&sample.labels);
    }
    Ok(())
}

/// Each distinct pair of label sets is copied, with the new labels.
fn relabelling_bytes(profile: &Profile, labels: &[(String, String)]) -> usize {
    let pairs = FxHashSet::from_iter(profile.samples.iter().map(|it| [it.process, it.labels]));
    let text: usize = labels
        .iter()
        .map(|(name, value)| name.len() + value.len())
        .sum();
    let old = pairs
        .iter()
        .flatten()
        .map(|&id| 64 + size_of_val(&profile.tables[id]));
    // A share of the text counts for each pair, which bounds the time.
    4 * text + pairs.len() * (16 * labels.len() + text / 16) + old.sum::<usize>()
}
