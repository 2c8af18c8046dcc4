//! From OTLP to the model. Every index and value is checked; one fault refuses the whole request.

mod builder;
mod dictionary;
mod measure;
mod parse;

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use profiler_model::{Profile, Window};

use self::builder::Builder;
use self::dictionary::Dictionary;
pub use self::parse::parse;
use crate::{ExportRequest, wire};

/// How many bytes a request may expand to.
const BUDGET: usize = 256 << 20;
/// What an empty profile and its builder take.
const PROFILE_COST: usize = 4096;

/// A request makes no sense, or is past a limit.
#[derive(Debug, thiserror::Error)]
#[error("invalid OTLP profiles request: {0}")]
pub struct DecodeError(String);

type Result<T> = std::result::Result<T, DecodeError>;

fn invalid<T>(reason: impl Into<String>) -> Result<T> {
    Err(DecodeError(reason.into()))
}

/// The profiles of a request. Those with the same measure and window come back as one.
pub fn decode(request: &ExportRequest) -> Result<Vec<Profile>> {
    decode_within(request, BUDGET)
}

/// [`decode`] with no limit on expanded size, for a request that was asked for, such as a query's answer.
pub fn decode_trusted(request: &ExportRequest) -> Result<Vec<Profile>> {
    decode_within(request, usize::MAX)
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
    let mut origins = Vec::new();
    let profiles = decode_all(request, BUDGET, |mut origin, profile| {
        origin.lost = std::mem::take(&mut profile.lost);
        origins.push(origin);
    })?;
    Ok((profiles, origins))
}

fn decode_within(request: &ExportRequest, budget: usize) -> Result<Vec<Profile>> {
    let mut profiles = decode_all(request, budget, |_, _| {})?;
    profiles.retain(|profile| !profile.samples.is_empty());
    Ok(profiles)
}

/// Calls `added` after each profile of the request.
fn decode_all(
    request: &ExportRequest,
    budget: usize,
    mut added: impl FnMut(Origin, &mut Profile),
) -> Result<Vec<Profile>> {
    if request.resource_profiles.is_empty() {
        return Ok(Vec::new());
    }
    let Some(tables) = &request.dictionary else {
        return invalid("it has no dictionary; the sender may use an OTLP layout older than 1.10");
    };
    let dictionary = Dictionary::new(tables, budget)?;
    let mut builders = Vec::new();
    let mut positions = HashMap::new();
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
            let (measure, values) = measure::read(&dictionary, profile)?;
            let window = window(profile)?;
            let position = *positions
                .entry((measure.clone(), window))
                .or_insert(builders.len());
            if position == builders.len() {
                dictionary.charge(PROFILE_COST)?;
                builders.push(Builder::new(
                    &dictionary,
                    Profile {
                        window,
                        ..Profile::new(measure)
                    },
                ));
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
            added(origin, &mut builder.profile);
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
