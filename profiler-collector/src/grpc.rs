//! The gRPC port: unary calls as routes, and reflection.
//!
//! A generated server would buffer, decompress and parse each request as it arrives, on the async
//! threads and with no account of memory. Here a call takes the same path as a POST.

use std::borrow::Cow;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::Request;
use axum::http::{HeaderMap, HeaderValue, header};
use axum::response::{IntoResponse, Response};
use http_body_util::{BodyExt, Full};
use profiler_model::Room;
use profiler_proto::GRPC_METHOD;
use prost::Message;
use tonic::Status;
use tonic_reflection::server::Builder;

use crate::budget::Transit;
use crate::http::body::{Upload, unpack};
use crate::store::StoreError;

const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/query.descriptors"));
/// Whether the message is compressed, and its length.
const PREFIX_BYTES: usize = 5;
const MAX_REFLECTION_BYTES: usize = 4 << 10;

/// Adds reflection to `methods`, and an answer for every other path.
pub(crate) fn router(methods: Router) -> Router {
    const VALID: &str = "the build script wrote the descriptors";
    let reflection = || Builder::configure().register_encoded_file_descriptor_set(DESCRIPTORS);
    let path =
        |version| format!("/grpc.reflection.{version}.ServerReflection/ServerReflectionInfo");
    let v1 = reflection().build_v1().expect(VALID);
    let v1alpha = reflection().build_v1alpha().expect(VALID);
    let unknown = async || {
        reply(Err(Status::unimplemented(format!(
            "this port serves only {GRPC_METHOD}, and the services that its reflection lists"
        ))))
    };
    methods
        .route_service(
            &path("v1"),
            v1.max_decoding_message_size(MAX_REFLECTION_BYTES),
        )
        .route_service(
            &path("v1alpha"),
            v1alpha.max_decoding_message_size(MAX_REFLECTION_BYTES),
        )
        .fallback(unknown)
}

/// Receives a call whose message has at most `limit` bytes.
pub(crate) async fn receive(
    request: Request,
    transit: &Transit,
    limit: usize,
) -> Result<Upload, Status> {
    let encoding = request.headers().get("grpc-encoding");
    if encoding.is_some_and(|it| it != "gzip" && it != "identity") {
        return Err(Status::unimplemented(
            "a message is compressed with gzip, or not at all",
        ));
    }
    Upload::receive(request, transit, limit + PREFIX_BYTES).await
}

/// The call's one message, decompressed.
pub(crate) fn message<'a>(
    upload: &'a Upload,
    limit: usize,
    room: &Room,
) -> Result<Cow<'a, [u8]>, StoreError> {
    let framed = upload.body.split_first_chunk::<PREFIX_BYTES>();
    let whole = framed
        .filter(|&(&[_, length @ ..], rest)| u32::from_be_bytes(length) as usize == rest.len());
    match whole {
        Some(([0, ..], message)) => unpack(b"identity", message, limit, room),
        Some(([1, ..], message)) => unpack(b"gzip", message, limit, room),
        _ => Err(StoreError::Refused(
            "the call is not one whole gRPC message".into(),
        )),
    }
}

/// `message` as the body of an answer.
pub(crate) fn frame(message: &impl Message) -> Result<Vec<u8>, std::num::TryFromIntError> {
    let length = u32::try_from(message.encoded_len())?;
    let mut bytes = Vec::with_capacity(PREFIX_BYTES + length as usize);
    bytes.push(0);
    bytes.extend(length.to_be_bytes());
    message.encode_raw(&mut bytes);
    Ok(bytes)
}

/// The [`frame`] of a message without fields.
pub(crate) const EMPTY: &[u8] = &[0; PREFIX_BYTES];

/// The response for a [`frame`], or for a failure.
pub(crate) fn reply(outcome: Result<Bytes, Status>) -> Response {
    let mut response = match outcome {
        Ok(frame) => {
            let mut trailers = HeaderMap::new();
            trailers.insert(Status::GRPC_STATUS, HeaderValue::from_static("0"));
            let body = Full::new(frame).with_trailers(async { Some(Ok(trailers)) });
            (
                [(header::CONTENT_TYPE, "application/grpc")],
                Body::new(body),
            )
                .into_response()
        }
        Err(status) => status.into_http(),
    };
    let encodings = HeaderValue::from_static("gzip,identity");
    response
        .headers_mut()
        .insert("grpc-accept-encoding", encodings);
    response
}
