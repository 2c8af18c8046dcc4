//! `push.v1.PusherService`: pprof files with labels, as Pyroscope's SDKs send them.

use std::time::SystemTime;

use axum::Router;
use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::HeaderMap;
use axum::response::{Response, Result};
use axum::routing::post;
use profiler_model::{Profile, Window, format};
use profiler_proto::MAX_RECEIVE_BYTES;
use prost::Message;

use super::connect::Call;
use super::messages::{Push, Pushed};
use crate::ingest::Ingest;
use crate::store::{Batch, MILLISECOND};
use crate::time::unix_nanos;

/// The most files in a push, and the most profiles that they may hold.
const MAX_PROFILES: usize = 256;

pub(crate) fn router(ingest: Ingest) -> Router {
    Router::new()
        .route("/push.v1.PusherService/Push", post(push))
        .layer(DefaultBodyLimit::max(MAX_RECEIVE_BYTES))
        .with_state(ingest)
}

async fn push(State(ingest): State<Ingest>, headers: HeaderMap, body: Bytes) -> Result<Response> {
    let (call, encoding) = Call::new(headers, body)?;
    let taken = ingest
        .take(|| convert(&call.parse(MAX_RECEIVE_BYTES)?))
        .await;
    Ok(encoding.answer(taken.map(|()| Pushed {})))
}

fn convert(push: &Push) -> Result<Batch, String> {
    let too_many = || format!("a push holds over {MAX_PROFILES} profiles");
    if push
        .series
        .iter()
        .map(|series| series.samples.len())
        .sum::<usize>()
        > MAX_PROFILES
    {
        return Err(too_many());
    }
    let (mut profiles, mut room) = (Vec::<Profile>::new(), MAX_RECEIVE_BYTES);
    // The id comes from the content, so that a retry is stored once.
    let mut first_id = xxhash_rust::xxh3::xxh3_128(&push.encode_to_vec());
    for series in &push.series {
        // Those such as `__name__` describe the profile's type, which the file does too.
        let labels = series.labels.iter().filter(|it| !it.name.starts_with("__"));
        let labels = Vec::from_iter(labels.map(|it| (it.name.clone(), it.value.clone())));
        for file in &series.samples {
            let read = format::read_pprof(&file.raw_profile, "a pushed profile", &mut room);
            for mut profile in read.map_err(|error| error.to_string())? {
                if profile.window.start == 0 {
                    let end = unix_nanos(SystemTime::now());
                    let start = end.saturating_sub(profile.window.duration().max(MILLISECOND));
                    (profile.window, first_id) = (Window { start, end }, fastrand::u128(..));
                }
                profile.set_labels(&labels);
                profiles.push(profile);
            }
        }
    }
    if profiles.len() > MAX_PROFILES {
        return Err(too_many());
    }
    Batch::new(profiler_proto::encode_all(&profiles, first_id >> 1 | 1))
}
