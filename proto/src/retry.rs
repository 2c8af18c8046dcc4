//! Which failed exports OTLP says to send again.

use std::error::Error;
use std::time::Duration;

use prost::Message;
use tonic::{Code, Status};
/// `google.rpc.Status`, the body of a refusal over HTTP.
pub use tonic_types::Status as RpcStatus;
use tonic_types::StatusExt;

/// The least time to wait before sending again, or `None` if the request must not be sent again.
pub fn retry_delay(status: &Status) -> Option<Duration> {
    let asked = status.get_details_retry_info();
    let asked = asked.map(|info| info.retry_delay.unwrap_or_default());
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

/// The first two fields of [`RpcStatus`].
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

        // Field 3 of `google.rpc.Status` holds an `Any`, which holds a delay of 2 s and 500,000,000 ns.
        let details: &[u8] = b"\x1a\x36\x0a\x28type.googleapis.com/google.rpc.RetryInfo\
            \x12\x0a\x0a\x08\x08\x02\x10\x80\xca\xb5\xee\x01";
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
