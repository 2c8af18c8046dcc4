//! `push.v1.PusherService`: pprof files with labels, as Pyroscope's SDKs send them.

use axum::Router;
use axum::extract::{Request, State};
use axum::response::{Response, Result};
use axum::routing::post;
use profiler_model::Room;
use profiler_model::format::Sent;
use profiler_proto::MAX_RECEIVE_BYTES;
use prost::Message;
use prost::encoding::{WireType, decode_key, decode_varint, skip_field};
use xxhash_rust::xxh3::xxh3_128;

use super::arrivals::{Arrivals, Sender, check_count};
use super::connect::{Encoding, refusal};
use super::messages::Push;
use crate::http::body::Upload;
use crate::ingest::Ingest;
use crate::store::{Batch, StoreError};

/// A series, a label or a file once it is parsed, besides its bytes.
pub(super) const MESSAGE_BYTES: usize = 256;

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
pub(super) fn messages(mut bytes: &[u8], depth: usize) -> usize {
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
    let files = push.series.iter().map(|series| series.samples.len());
    check_count(files.sum())?;
    let mut arrivals = Arrivals::new(xxh3_128(&push.encode_to_vec()), room);
    for series in &push.series {
        let labels = series.labels.iter().map(|it| (&*it.name, &*it.value));
        let sender = Sender::new(labels);
        for file in &series.samples {
            for profile in arrivals.read(&file.raw_profile, Sent::Pprof)? {
                arrivals.add(profile, &sender.family, &sender)?;
            }
        }
    }
    arrivals.finish()
}
