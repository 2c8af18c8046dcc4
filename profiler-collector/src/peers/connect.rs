//! Unary calls of the Connect protocol: a POST of one message, as protobuf or as JSON.

use axum::Json;
use axum::body::Bytes;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use prost::Message;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use tonic::{Code, Status};

use crate::http::body::{http_status, media_type, unpack};

const PROTO: &str = "application/proto";
const JSON: &str = "application/json";

/// A request that has not been parsed yet.
pub(super) struct Call {
    headers: HeaderMap,
    body: Bytes,
}

/// How to answer.
#[derive(Clone, Copy)]
pub(super) struct Encoding {
    is_json: bool,
}

impl Call {
    /// A page of another site can send neither type without asking first, and is never allowed.
    pub fn new(
        headers: HeaderMap,
        body: Bytes,
    ) -> Result<(Self, Encoding), (StatusCode, &'static str)> {
        let is_json = match media_type(&headers) {
            JSON => true,
            PROTO => false,
            _ => {
                let advice = "send application/proto or application/json";
                return Err((StatusCode::UNSUPPORTED_MEDIA_TYPE, advice));
            }
        };
        Ok((Self { headers, body }, Encoding { is_json }))
    }

    pub fn parse<T: Message + Default + DeserializeOwned>(self, limit: usize) -> Result<T, String> {
        let body = unpack(&self.headers, self.body, limit)?;
        let parsed = match media_type(&self.headers) {
            JSON => serde_json::from_slice(&body).map_err(|error| error.to_string()),
            _ => T::decode(body).map_err(|error| error.to_string()),
        };
        parsed.map_err(|cause| format!("the request makes no sense: {cause}"))
    }
}

impl Encoding {
    pub fn answer<T: Message + Serialize>(self, result: Result<T, Status>) -> Response {
        match result {
            Ok(answer) if self.is_json => Json(answer).into_response(),
            Ok(answer) => ([(header::CONTENT_TYPE, PROTO)], answer.encode_to_vec()).into_response(),
            Err(status) => {
                let code = match status.code() {
                    Code::InvalidArgument => "invalid_argument",
                    Code::ResourceExhausted => "resource_exhausted",
                    Code::Unavailable => "unavailable",
                    _ => "internal",
                };
                let error = json!({ "code": code, "message": status.message() });
                (http_status(status.code()), Json(error)).into_response()
            }
        }
    }
}
