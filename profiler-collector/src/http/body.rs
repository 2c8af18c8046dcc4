//! The body of a request, on any protocol: received within a share of memory and of time, and
//! decompressed within a worker's room.

use std::borrow::Cow;
use std::io::Read;
use std::sync::{Arc, Mutex};

use axum::body::{Body, HttpBody};
use axum::extract::Request;
use axum::http::{HeaderMap, StatusCode, header};
use flate2::bufread::MultiGzDecoder;
use http_body_util::BodyExt;
use profiler_model::Room;
use tonic::{Code, Status};

use crate::budget::{Lease, Transit};
use crate::connections::{Activity, Pace, lock};
use crate::store::StoreError;

/// A request's task and its head, besides the text of its headers.
const REQUEST_BYTES: usize = 8 << 10;
/// A refused body is read on for this many bytes, because closing on it could lose the refusal.
const MAX_DISCARDED_BYTES: usize = 128 << 20;

/// Without parameters such as `charset`.
pub(crate) fn media_type(headers: &HeaderMap) -> &str {
    let value = headers
        .get(header::CONTENT_TYPE)
        .and_then(|it| it.to_str().ok());
    value
        .and_then(|it| it.split(';').next())
        .unwrap_or_default()
        .trim()
}

/// A whole request, as it came.
pub(crate) struct Upload {
    pub headers: HeaderMap,
    pub body: Vec<u8>,
    _lease: Lease,
}

fn too_large(limit: usize) -> String {
    format!("size limit exceeded: the request is over the limit of {limit} bytes")
}

fn too_slow() -> Status {
    Status::unavailable("the request's body came too slowly")
}

impl Upload {
    /// Each piece is charged as it arrives, so a client holds no more than it has sent.
    pub async fn receive(
        request: Request,
        transit: &Transit,
        limit: usize,
    ) -> Result<Self, Status> {
        let (head, mut body) = request.into_parts();
        let activity = head.extensions.get::<Arc<Activity>>();
        let pace = activity.map_or_else(|| Mutex::new(Pace::new()).into(), |it| it.upload());
        let text = head.headers.values().map(|value| value.len());
        let overhead = REQUEST_BYTES + text.sum::<usize>();
        let largest = transit.largest().saturating_sub(overhead);
        let check = |length: usize| match length {
            _ if length > limit => Err(Status::resource_exhausted(too_large(limit))),
            _ if length > largest => Err(Status::resource_exhausted(
                too_large(largest) + ", which follows from the collector's --max-memory",
            )),
            _ => Ok(()),
        };
        let busy = || Status::unavailable("the collector is busy with other requests");
        let announced = check(usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX));
        if head.headers.contains_key(header::EXPECT) {
            // The client has not started, and need not.
            announced.clone()?;
        }
        let read = async {
            announced?;
            let (mut lease, mut bytes) = (transit.lease(0).ok_or_else(busy)?, Vec::new());
            let mut due = overhead;
            loop {
                // Long enough for those that lag to make way.
                if !lease.grow_within(due, Pace::LAG * 3 / 2).await {
                    return Err(busy());
                }
                let lagging_from = lock(&pace).lagging_from();
                let pushed_out = async {
                    tokio::time::sleep_until(lagging_from.into()).await;
                    transit.shortage().await;
                };
                let piece = tokio::select! {
                    biased;
                    piece = next(&mut body, &pace) => piece?,
                    () = pushed_out => return Err(too_slow()),
                };
                let Some(piece) = piece else { break };
                check(bytes.len() + piece.len())?;
                due = piece.len();
                bytes.extend_from_slice(&piece);
            }
            Ok::<_, Status>((bytes, lease))
        };
        match read.await {
            Ok((body, lease)) => Ok(Self {
                headers: head.headers,
                body,
                _lease: lease,
            }),
            Err(status) => {
                let mut discarded = 0;
                while discarded < MAX_DISCARDED_BYTES
                    && let Ok(Some(piece)) = next(&mut body, &pace).await
                {
                    discarded += piece.len();
                }
                Err(status)
            }
        }
    }

    /// The body, with its `Content-Encoding` undone.
    pub fn content(&self, limit: usize, room: &Room) -> Result<Cow<'_, [u8]>, StoreError> {
        let encoding = self.headers.get(header::CONTENT_ENCODING);
        let encoding = encoding.map_or(&b"identity"[..], |it| it.as_bytes());
        unpack(encoding, &self.body, limit, room)
    }
}

async fn next(body: &mut Body, pace: &Mutex<Pace>) -> Result<Option<axum::body::Bytes>, Status> {
    let deadline = lock(pace).deadline();
    let frame = tokio::time::timeout_at(deadline.into(), body.frame()).await;
    let frame = frame.map_err(|_| too_slow())?;
    let broken = |error| Status::unavailable(format!("the request's body broke off: {error}"));
    let frame = frame.transpose().map_err(broken)?;
    let piece = frame.map(|frame| frame.into_data().unwrap_or_default());
    Ok(piece.inspect(|piece| lock(pace).advance(piece.len())))
}

pub(crate) fn unpack<'a>(
    encoding: &[u8],
    packed: &'a [u8],
    limit: usize,
    room: &Room,
) -> Result<Cow<'a, [u8]>, StoreError> {
    let unreadable =
        |error| StoreError::Refused(format!("the body cannot be decompressed: {error}"));
    // zstd's window fills as the output does.
    let (reader, most): (Box<dyn Read>, _) = match encoding {
        b"identity" if packed.len() > limit => return Err(StoreError::TooLarge(too_large(limit))),
        b"identity" => return Ok(packed.into()),
        b"gzip" => (Box::new(MultiGzDecoder::new(packed)), room.left()),
        b"zstd" => {
            let decoder = zstd::Decoder::with_buffer(packed).map_err(unreadable)?;
            (Box::new(decoder), room.left() / 2)
        }
        _ => {
            let advice = "the Content-Encoding is gzip, zstd or none";
            return Err(StoreError::Refused(advice.into()));
        }
    };
    let mut plain = Vec::new();
    reader
        .take(limit.min(most) as u64 + 1)
        .read_to_end(&mut plain)
        .map_err(unreadable)?;
    if plain.len() > limit {
        let cause = too_large(limit) + " once it is decompressed";
        return Err(StoreError::TooLarge(cause));
    } else if plain.len() > most {
        return Err(StoreError::NoRoom);
    }
    room.take(plain.len())?;
    Ok(plain.into())
}

/// For a request that was not taken. Only one that is too large exhausts a resource.
pub(crate) fn http_status(code: Code) -> StatusCode {
    match code {
        Code::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        Code::ResourceExhausted => StatusCode::PAYLOAD_TOO_LARGE,
        Code::Unimplemented => StatusCode::NOT_IMPLEMENTED,
        Code::Internal => StatusCode::INTERNAL_SERVER_ERROR,
        _ => StatusCode::BAD_REQUEST,
    }
}
