//! The body of a POST: its type, and its content within a limit.

use std::io::Read;

use axum::body::Bytes;
use axum::http::{HeaderMap, StatusCode, header};
use flate2::bufread::MultiGzDecoder;
use tonic::Code;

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

/// Undoes the `Content-Encoding`. The error is a message for the sender.
pub(crate) fn unpack(headers: &HeaderMap, body: Bytes, limit: usize) -> Result<Bytes, String> {
    let unreadable = |error| format!("the body cannot be decompressed: {error}");
    let reader: Box<dyn Read> = match headers
        .get(header::CONTENT_ENCODING)
        .map(|it| it.as_bytes())
    {
        None | Some(b"identity") => return Ok(body),
        Some(b"gzip") => Box::new(MultiGzDecoder::new(&*body)),
        Some(b"zstd") => Box::new(zstd::Decoder::with_buffer(&*body).map_err(unreadable)?),
        Some(_) => return Err("the Content-Encoding is gzip, zstd or none".into()),
    };
    let mut plain = Vec::new();
    reader
        .take(limit as u64 + 1)
        .read_to_end(&mut plain)
        .map_err(unreadable)?;
    if plain.len() > limit {
        return Err(format!(
            "the body is over the limit of {limit} bytes once it is decompressed"
        ));
    }
    Ok(plain.into())
}

pub(crate) fn http_status(code: Code) -> StatusCode {
    match code {
        Code::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        Code::ResourceExhausted => StatusCode::TOO_MANY_REQUESTS,
        Code::Internal => StatusCode::INTERNAL_SERVER_ERROR,
        _ => StatusCode::BAD_REQUEST,
    }
}
