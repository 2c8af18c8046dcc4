//! Which failed exports OTLP says to send again.

use std::error::Error;
use std::time::Duration;

use prost::Message;
use tonic::{Code, Status};

/// `google.rpc.Status`, which gRPC carries in a status's details.
#[derive(Message)]
struct Details {
    #[prost(message, repeated, tag = "3")]
    entries: Vec<Any>,
}

#[derive(Message)]
struct Any {
    #[prost(string, tag = "1")]
    type_url: String,
    #[prost(bytes = "vec", tag = "2")]
    value: Vec<u8>,
}

#[derive(Message)]
struct RetryInfo {
    #[prost(message, optional, tag = "1")]
    delay: Option<Delay>,
}

#[derive(Message)]
struct Delay {
    #[prost(int64, tag = "1")]
    seconds: i64,
    #[prost(int32, tag = "2")]
    nanos: i32,
}

/// The least time to wait before sending again, or `None` if the request must not be sent again.
pub fn retry_delay(status: &Status) -> Option<Duration> {
    let asked = asked_delay(status);
    match status.code() {
        Code::Cancelled
        | Code::DeadlineExceeded
        | Code::Aborted
        | Code::OutOfRange
        | Code::Unavailable
        | Code::DataLoss => Some(asked.unwrap_or_default()),
        Code::ResourceExhausted => asked,
        // A status with a source was made on this side, from a broken connection.
        _ => status.source().map(|_| Duration::ZERO),
    }
}

fn asked_delay(status: &Status) -> Option<Duration> {
    let details = Details::decode(status.details()).ok()?;
    let entry = details
        .entries
        .iter()
        .find(|any| any.type_url.ends_with("/google.rpc.RetryInfo"))?;
    let delay = RetryInfo::decode(entry.value.as_slice())
        .ok()?
        .delay
        .unwrap_or_default();
    Some(Duration::new(
        delay.seconds.max(0) as u64,
        delay.nanos.max(0) as u32,
    ))
}

/// The body of a refusal over HTTP: a `google.rpc.Status`.
#[derive(Message)]
pub struct Refusal {
    #[prost(int32, tag = "1")]
    pub code: i32,
    #[prost(string, tag = "2")]
    pub message: String,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exhaustion_is_retried_only_when_the_server_says_when() {
        assert_eq!(retry_delay(&Status::resource_exhausted("too big")), None);

        let info = RetryInfo {
            delay: Some(Delay {
                seconds: 2,
                nanos: 500_000_000,
            }),
        };
        let any = Any {
            type_url: "type.googleapis.com/google.rpc.RetryInfo".into(),
            value: info.encode_to_vec(),
        };
        let details = Details { entries: vec![any] }.encode_to_vec();
        let status = Status::with_details(Code::ResourceExhausted, "busy", details.into());
        assert_eq!(retry_delay(&status), Some(Duration::from_millis(2500)));
    }

    #[test]
    fn only_the_listed_codes_are_retried() {
        let retried = |&code: &i32| retry_delay(&Status::new(code.into(), "")).is_some();
        assert_eq!(
            Vec::from_iter((1..=16).filter(retried)),
            [1, 4, 10, 11, 14, 15]
        );
    }
}
