//! An answer as bytes, written within the query's memory and time.

use std::io::{self, Write};

use axum::body::Bytes;
use axum::http::{HeaderName, HeaderValue, header};
use axum::response::{IntoResponse, Response};
use prost::Message;
use serde::Serialize;

use super::Failure;
use crate::store::{Query, StoreError};

const MAX_NOTE_HEADERS: usize = 14;
const MAX_NOTE_HEADER_BYTES: usize = 200;
const NOTE: HeaderName = HeaderName::from_static("pilotlight-note");
/// The clock is read once in this many bytes.
const CHECK_BYTES: usize = 64 << 10;

/// An encoded answer.
pub(crate) struct Answer<D = Vec<u8>> {
    pub data: D,
    pub content_type: String,
    /// Empty unless it is a file to save.
    pub file_name: String,
    pub notes: Vec<String>,
}

/// Fails unless an output may have this many bytes. Most of the memory is for what it is made from.
fn check(query: &Query, bytes: usize) -> Result<(), StoreError> {
    let fits = bytes <= query.max_bytes.min(query.room) / 3;
    query.check(if fits { 0 } else { usize::MAX })
}

struct Output<'a> {
    query: &'a Query,
    data: Vec<u8>,
    next_check: usize,
    failure: Option<StoreError>,
}

impl Write for Output<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let length = self.data.len() + bytes.len();
        if length >= self.next_check {
            if let Err(failure) = check(self.query, length) {
                self.failure = Some(failure);
                return Err(io::ErrorKind::OutOfMemory.into());
            }
            self.next_check = length + CHECK_BYTES;
        }
        self.data.extend_from_slice(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// What `write` writes. It is stopped at the query's limits.
pub(super) fn written(
    query: &Query,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<Vec<u8>, Failure> {
    let mut output = Output {
        query,
        data: Vec::new(),
        next_check: 0,
        failure: None,
    };
    let outcome = write(&mut output);
    match output.failure {
        Some(failure) => Err(failure.into()),
        None => outcome.map(|()| output.data).map_err(Failure::unavailable),
    }
}

pub(super) fn encoded(query: &Query, message: &impl Message) -> Result<Vec<u8>, Failure> {
    check(query, message.encoded_len())?;
    Ok(message.encode_to_vec())
}

impl Answer {
    fn new(query: &Query, content_type: &str, data: Vec<u8>) -> Self {
        Self {
            data,
            content_type: content_type.into(),
            file_name: String::new(),
            notes: query.meter.notes(),
        }
    }

    pub fn json(query: &Query, value: &impl Serialize) -> Result<Self, Failure> {
        let data = written(query, |out| Ok(serde_json::to_writer(out, value)?))?;
        Ok(Self::new(query, "application/json", data))
    }

    pub fn text(query: &Query, text: String) -> Result<Self, Failure> {
        check(query, text.len())?;
        Ok(Self::new(query, "text/plain; charset=utf-8", text.into()))
    }

    pub fn proto(query: &Query, message: &impl Message) -> Result<Self, Failure> {
        Ok(Self::new(
            query,
            "application/proto",
            encoded(query, message)?,
        ))
    }

    pub fn grpc(query: &Query, message: &impl Message) -> Result<Self, Failure> {
        check(query, message.encoded_len().saturating_sub(CHECK_BYTES))?;
        let frame = crate::grpc::frame(message)
            .map_err(|_| Failure::Limit("the answer is too large for gRPC".into()))?;
        Ok(Self::new(query, "application/grpc", frame))
    }

    pub(super) fn map(self, convert: impl FnOnce(Vec<u8>) -> Bytes) -> Answer<Bytes> {
        Answer {
            data: convert(self.data),
            content_type: self.content_type,
            file_name: self.file_name,
            notes: self.notes,
        }
    }
}

impl IntoResponse for Answer<Bytes> {
    fn into_response(self) -> Response {
        let mut response = ([(header::CONTENT_TYPE, self.content_type)], self.data).into_response();
        let file = (!self.file_name.is_empty()).then(|| {
            let disposition = format!("attachment; filename=\"{}\"", self.file_name);
            (header::CONTENT_DISPOSITION, disposition)
        });
        // Not every format has a place for notes.
        let notes = self.notes.iter().take(MAX_NOTE_HEADERS).map(|note| {
            let ascii = note.chars().filter(|c| matches!(c, ' '..='~'));
            (NOTE, ascii.take(MAX_NOTE_HEADER_BYTES).collect())
        });
        for (name, text) in file.into_iter().chain(notes) {
            if let Ok(value) = HeaderValue::try_from(text) {
                response.headers_mut().append(name, value);
            }
        }
        response
    }
}
