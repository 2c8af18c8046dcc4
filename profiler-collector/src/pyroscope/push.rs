//! `push.v1.PusherService`: pprof files with labels, as Pyroscope's SDKs send them.

use std::time::SystemTime;

use axum::Router;
use axum::extract::{Request, State};
use axum::response::{Response, Result};
use axum::routing::post;
use profiler_model::{Kind, Price, Profile, Room, Window, format, label};
use profiler_proto::MAX_RECEIVE_BYTES;
use prost::Message;
use prost::encoding::{WireType, decode_key, decode_varint, skip_field};
use rustc_hash::{FxHashMap, FxHashSet};

use super::connect::{Encoding, refusal};
use super::messages::Push;
use super::types;
use crate::http::body::Upload;
use crate::ingest::Ingest;
use crate::store::{Batch, MILLISECOND, StoreError};
use crate::time::unix_nanos;

/// The most files in a push, and the most profiles that they may hold.
const MAX_PROFILES: usize = 256;
/// A series, a label or a file once it is parsed, besides its bytes.
const MESSAGE_BYTES: usize = 256;

pub(crate) fn router(ingest: Ingest) -> Router {
    Router::new()
        .route("/push.v1.PusherService/Push", post(push))
        .with_state(ingest)
}

async fn push(State(ingest): State<Ingest>, request: Request) -> Result<Response> {
    let encoding = Encoding::of(request.headers());
    let upload = Upload::receive(request, &ingest.uploads, MAX_RECEIVE_BYTES).await;
    let encoding = encoding?;
    let taken = ingest.take(
        upload.map(|upload| (upload, encoding)),
        |(upload, encoding), room| {
            let body = upload.content(MAX_RECEIVE_BYTES, room)?;
            let (messages, copies) = match encoding {
                Encoding::Proto => (messages(&body, 1), 2),
                Encoding::Json => (body.iter().filter(|byte| b"{[".contains(byte)).count(), 4),
            };
            room.take(messages * MESSAGE_BYTES + copies * body.len())?;
            convert(&encoding.parse(&body)?, room)
        },
    );
    Ok(taken
        .await
        .map_or_else(|status| refusal(&status), |()| encoding.empty()))
}

/// Counts the length-delimited fields, down to `depth` levels below. The parser reports any fault.
fn messages(mut bytes: &[u8], depth: usize) -> usize {
    let mut count = 0;
    while let Ok((tag, wire_type)) = decode_key(&mut bytes) {
        if wire_type == WireType::LengthDelimited {
            let length = decode_varint(&mut bytes).map_or(usize::MAX, |it| it as usize);
            let Some(contents) = bytes.split_off(..length) else {
                break;
            };
            count += 1 + depth
                .checked_sub(1)
                .map_or(0, |depth| messages(contents, depth));
        } else if skip_field(wire_type, tag, &mut bytes, Default::default()).is_err() {
            break;
        }
    }
    count
}

fn convert(push: &Push, room: &Room) -> Result<Batch, StoreError> {
    let too_many = || StoreError::Refused(format!("a push holds over {MAX_PROFILES} profiles"));
    let files = push.series.iter().map(|series| series.samples.len());
    if files.sum::<usize>() > MAX_PROFILES {
        return Err(too_many());
    }
    let (mut profiles, mut file_bytes) = (Vec::<Profile>::new(), MAX_RECEIVE_BYTES);
    // The id comes from the content, so that a retry is stored once.
    let mut first_id = xxhash_rust::xxh3::xxh3_128(&push.encode_to_vec());
    for series in &push.series {
        let special = |name: &str| {
            let found = series.labels.iter().find(|it| it.name == name);
            found.map_or("", |it| it.value.as_str())
        };
        let labels = series.labels.iter().filter(|it| !it.name.starts_with("__"));
        let mut labels = Vec::from_iter(labels.map(|it| (it.name.clone(), it.value.clone())));
        profiler_proto::add_aliased(&mut labels, profiler_proto::PYROSCOPE_ALIASES);
        for file in &series.samples {
            let read = format::read_pprof_within(
                &file.raw_profile,
                "a pushed profile",
                &mut file_bytes,
                room,
            );
            let read = read.map_err(|error| match error.is_too_large() {
                true => StoreError::TooLarge(error.to_string()),
                false => StoreError::Refused(error.to_string()),
            });
            for mut profile in read? {
                if profile.window.start == 0 {
                    let end = unix_nanos(SystemTime::now());
                    let start = end.saturating_sub(profile.window.duration().max(MILLISECOND));
                    (profile.window, first_id) = (Window { start, end }, fastrand::u128(..));
                }
                // SDKs push differences. A sender that leaves taking them to the server says so.
                if profile.kind() == Kind::Cumulative && special("__delta__") != "true" {
                    profile.set_kind(Kind::Sum);
                }
                room.take(4 * special("__name__").len())?;
                profile.measure.event = types::event(&profile.measure, special("__name__"));
                // Without it, the snapshots of two processes would pass for one's, and be averaged.
                let session = Some(special("__session_id__"))
                    .filter(|id| !id.is_empty() && profile.kind() != Kind::Sum)
                    .map(|id| (label::SESSION_ID.to_owned(), id.to_owned()));
                let labels = Vec::from_iter(labels.iter().cloned().chain(session));
                room.take(relabelling_bytes(&profile, &labels))?;
                profile.set_labels(&labels);
                name_spans(&mut profile, room)?;
                room.take(Price::PROTOBUF.of(&profile))?;
                profiles.push(profile);
            }
        }
    }
    if profiles.len() > MAX_PROFILES {
        return Err(too_many());
    }
    let request = profiler_proto::encode_all(&profiles, first_id >> 1 | 1);
    drop(profiles);
    Batch::within(request, room)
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
