//! From OTLP to the model. Every index and value is checked; one fault refuses the whole request.

mod builder;
mod dictionary;
mod json;
mod measure;
mod parse;

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use profiler_model::{Kind, NoRoom, Profile, Room, Window};
use prost::Message;

use self::builder::{Builder, REMARK_BYTES};
use self::dictionary::Dictionary;
pub use self::json::{JSON_GROWTH, from_json};
pub use self::parse::{parse, parse_trusted_within, parse_within};
use crate::{ExportRequest, wire};

/// How many bytes a request may expand to.
const BUDGET: usize = 256 << 20;
/// What an empty profile and its builder take.
const PROFILE_COST: usize = 4096;
/// What it takes to remember a snapshot, besides its text.
const SNAPSHOT_COST: usize = 384;

/// The first node of a map of losses.
const MAP_BYTES: usize = 384;

/// A request makes no sense, or is past a limit.
#[derive(Debug, thiserror::Error)]
#[error("invalid OTLP profiles request: {reason}")]
pub struct DecodeError {
    reason: String,
    is_too_large: bool,
}

impl DecodeError {
    /// Whether the request as a whole is too large, so that its parts might be taken one by one.
    pub fn is_too_large(&self) -> bool {
        self.is_too_large
    }

    fn too_large(reason: impl Into<String>) -> Self {
        Self {
            reason: reason.into(),
            is_too_large: true,
        }
    }
}

impl From<NoRoom> for DecodeError {
    fn from(error: NoRoom) -> Self {
        Self::too_large(error)
    }
}

type Result<T> = std::result::Result<T, DecodeError>;

fn invalid<T>(reason: impl Into<String>) -> Result<T> {
    Err(DecodeError {
        reason: reason.into(),
        is_too_large: false,
    })
}

/// The profiles of a request. Those with the same measure and window come back as one, but for two
/// snapshots of one process. Units are [converted](profiler_model::Measure::canonical).
pub fn decode(request: &ExportRequest) -> Result<Vec<Profile>> {
    decode_within(request, &Room::unlimited())
}

/// Like [`decode`]. All that it allocates is charged to `room`.
pub fn decode_within(request: &ExportRequest, room: &Room) -> Result<Vec<Profile>> {
    decode_filled(request, BUDGET, room)
}

/// [`decode`] with no limit on expanded size, for a request that was asked for, such as a query's answer.
pub fn decode_trusted(request: &ExportRequest) -> Result<Vec<Profile>> {
    decode_trusted_within(request, &Room::unlimited())
}

/// Like [`decode_trusted`]. All that it allocates is charged to `room`.
pub fn decode_trusted_within(request: &ExportRequest, room: &Room) -> Result<Vec<Profile>> {
    decode_filled(request, usize::MAX, room)
}

/// What one profile of a request became.
#[derive(Debug)]
#[non_exhaustive]
pub struct Origin {
    /// Its `profile_id`, if it has one.
    pub id: Option<u128>,
    /// The position of the decoded profile that it is a part of.
    pub profile: usize,
    /// Its samples there.
    pub samples: Range<usize>,
    pub lost: BTreeMap<String, u64>,
}

/// Like [`decode`], but says where each sample came from. The losses are in the origins, not in
/// the profiles, and a profile may be empty.
pub fn decode_with_origins(request: &ExportRequest) -> Result<(Vec<Profile>, Vec<Origin>)> {
    decode_traced(request, &Room::unlimited())
}

/// Like [`decode_within`], and says where each sample came from. No origin is empty, and each has
/// its part of its profile's losses.
pub fn decode_with_origins_within(
    request: &ExportRequest,
    room: &Room,
) -> Result<(Vec<Profile>, Vec<Origin>)> {
    let (mut profiles, mut origins) = decode_traced(request, room)?;
    for origin in &origins {
        for (reason, &count) in &origin.lost {
            profiles[origin.profile].add_lost(reason, count);
        }
    }
    let filled = profiles.iter().scan(0, |count, profile| {
        Some(std::mem::replace(
            count,
            *count + usize::from(!profile.samples.is_empty()),
        ))
    });
    let positions = Vec::from_iter(filled);
    origins.retain(|origin| !origin.samples.is_empty());
    (origins.iter_mut()).for_each(|origin| origin.profile = positions[origin.profile]);
    profiles.retain(|profile| !profile.samples.is_empty());
    Ok((profiles, origins))
}

fn decode_traced(request: &ExportRequest, room: &Room) -> Result<(Vec<Profile>, Vec<Origin>)> {
    let mut origins = Vec::new();
    let profiles = decode_all(request, BUDGET, room, |mut origin, profile| {
        origin.lost = std::mem::take(&mut profile.lost);
        let reasons = origin.lost.keys().map(|it| REMARK_BYTES + it.len());
        room.take(
            2 * size_of::<Origin>() + reasons.sum::<usize>() + origin.lost.len().min(1) * MAP_BYTES,
        )?;
        origins.push(origin);
        Ok(())
    })?;
    Ok((profiles, origins))
}

fn decode_filled(request: &ExportRequest, budget: usize, room: &Room) -> Result<Vec<Profile>> {
    let mut profiles = decode_all(request, budget, room, |_, _| Ok(()))?;
    profiles.retain(|profile| !profile.samples.is_empty());
    Ok(profiles)
}

/// Calls `added` after each profile of the request.
fn decode_all(
    request: &ExportRequest,
    budget: usize,
    room: &Room,
    mut added: impl FnMut(Origin, &mut Profile) -> Result<()>,
) -> Result<Vec<Profile>> {
    if request.resource_profiles.is_empty() {
        return Ok(Vec::new());
    }
    let Some(tables) = &request.dictionary else {
        return invalid("it has no dictionary; the sender may use an OTLP layout older than 1.10");
    };
    let dictionary = Dictionary::new(tables, budget, room)?;
    let mut builders = Vec::new();
    let (mut positions, mut snapshots) = (HashMap::new(), HashMap::new());
    for resource in &request.resource_profiles {
        let attributes = resource
            .resource
            .as_ref()
            .map_or(&[][..], |resource| &resource.attributes);
        let attributes = dictionary.inline_attributes(attributes)?;
        for profile in resource
            .scope_profiles
            .iter()
            .flat_map(|scope| &scope.profiles)
        {
            if ![0, 16].contains(&profile.profile_id.len()) {
                return invalid(format!(
                    "a profile_id has {} bytes, not 16",
                    profile.profile_id.len()
                ));
            }
            let (measure, kind, values) = measure::read(&dictionary, profile)?;
            let window = window(profile)?;
            let key = (measure.clone(), kind, window);
            let mut earlier = 0;
            if kind != Kind::Sum {
                let process = resource.resource.as_ref().map(Message::encode_to_vec);
                let names = measure.event.len() + measure.unit.len();
                let bytes = SNAPSHOT_COST + names + process.as_ref().map_or(0, Vec::len);
                dictionary.charge(bytes)?;
                room.take(bytes)?;
                let count = snapshots.entry((key.clone(), process)).or_insert(0_usize);
                earlier = std::mem::replace(count, *count + 1);
            }
            let position = *positions.entry((key, earlier)).or_insert(builders.len());
            if position == builders.len() {
                dictionary.charge(PROFILE_COST)?;
                room.take(PROFILE_COST + 2 * (measure.event.len() + measure.unit.len()))?;
                let mut empty = Profile::new(measure);
                empty.window = window;
                empty.set_kind(kind);
                builders.push(Builder::new(&dictionary, empty));
                // Most requests are one profile, which uses the whole dictionary.
                if position == 0 {
                    builders[0].reserve()?;
                }
            }
            let builder = &mut builders[position];
            let first = builder.profile.samples.len();
            builder.add(&attributes, profile, values)?;
            let origin = Origin {
                id: crate::profile_id(profile),
                profile: position,
                samples: first..builder.profile.samples.len(),
                lost: BTreeMap::new(),
            };
            added(origin, &mut builder.profile)?;
        }
    }
    Ok(builders
        .into_iter()
        .map(|builder| builder.profile)
        .collect())
}

/// The stated window, widened to hold every timestamp.
fn window(profile: &wire::Profile) -> Result<Window> {
    let start = profile.time_unix_nano;
    let Some(end) = start.checked_add(profile.duration_nano) else {
        return invalid("a profile's time plus its duration overflows");
    };
    let stated = if start == 0 {
        Window::default()
    } else {
        Window { start, end }
    };
    let times = profile
        .samples
        .iter()
        .flat_map(|sample| &sample.timestamps_unix_nano);
    Ok(times
        .map(|&start| Window {
            start,
            end: start.saturating_add(1),
        })
        .fold(stated, Window::union))
}
