//! Unary calls of the Connect protocol: a POST of one message, as protobuf or as JSON.

use axum::Json;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use prost::Message;
use prost::encoding::{decode_key, skip_field};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use tonic::{Code, Status};

use crate::http::body::{http_status, media_type};
use crate::query::{Answer, Failure};
use crate::store::{Query, StoreError};

const PROTO: &str = "application/proto";
const JSON: &str = "application/json";

/// How a request is written, and its answer too.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Encoding {
    Json,
    Proto,
}

impl Encoding {
    /// A page of another site can send neither type without asking first, and is never allowed.
    pub fn of(headers: &HeaderMap) -> Result<Self, (StatusCode, &'static str)> {
        match media_type(headers) {
            JSON => Ok(Self::Json),
            PROTO => Ok(Self::Proto),
            _ => {
                let advice = "send application/proto or application/json";
                Err((StatusCode::UNSUPPORTED_MEDIA_TYPE, advice))
            }
        }
    }

    pub fn parse<T: Message + Default + DeserializeOwned>(
        self,
        body: &[u8],
    ) -> Result<T, StoreError> {
        let parsed = match self {
            Self::Json => serde_json::from_slice(body).map_err(|error| error.to_string()),
            Self::Proto => T::decode(body).map_err(|error| error.to_string()),
        };
        parsed.map_err(|cause| {
            // It may quote the request.
            let cause = String::from_iter(cause.chars().take(300));
            StoreError::Refused(format!("the request makes no sense: {cause}"))
        })
    }

    /// A field that came after `last` may be a filter, so an answer without it could be wrong.
    pub fn check_tags(self, mut body: &[u8], last: u32) -> Result<(), Failure> {
        while self == Self::Proto
            && let Ok((tag, wire_type)) = decode_key(&mut body)
        {
            if tag > last {
                return Err(Failure::Invalid(format!(
                    "the request's field {tag} is not known"
                )));
            }
            skip_field(wire_type, tag, &mut body, Default::default()).map_err(Failure::invalid)?;
        }
        Ok(())
    }

    pub fn answer<T: Message + Serialize>(
        self,
        query: &Query,
        answer: &T,
    ) -> Result<Answer, Failure> {
        match self {
            Self::Json => Answer::json(query, answer),
            Self::Proto => Answer::proto(query, answer),
        }
    }

    /// A message without fields.
    pub fn empty(self) -> Response {
        let (content_type, body) = match self {
            Self::Json => (JSON, "{}"),
            Self::Proto => (PROTO, ""),
        };
        ([(header::CONTENT_TYPE, content_type)], body).into_response()
    }
}

/// For a request that was not taken.
pub(super) fn refusal(status: &Status) -> Response {
    let code = match status.code() {
        Code::InvalidArgument => "invalid_argument",
        Code::ResourceExhausted => "resource_exhausted",
        Code::Unavailable => "unavailable",
        Code::Unimplemented => "unimplemented",
        _ => "internal",
    };
    let error = json!({ "code": code, "message": status.message() });
    (http_status(status.code()), Json(error)).into_response()
}

/// For a query that was taken, and has no answer.
pub(super) fn failure(failure: Failure) -> Response {
    let status = Status::from(failure);
    let mut response = refusal(&status);
    if status.code() == Code::ResourceExhausted {
        *response.status_mut() = StatusCode::TOO_MANY_REQUESTS;
    }
    response
}
