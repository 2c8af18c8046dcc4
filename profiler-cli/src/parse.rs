//! Parsers for the kinds of value that several commands take.

use std::time::{Duration, SystemTime};

/// TIME: `500ms`, `10s` or `5m`, and more than nothing.
pub fn duration(text: &str) -> Result<Duration, String> {
    match humantime::parse_duration(text) {
        Ok(Duration::ZERO) => Err("the time must be more than zero".into()),
        Ok(duration) => Ok(duration),
        Err(_) => Err("a time is a number with a unit, such as 500ms, 10s or 5m".into()),
    }
}

/// T: RFC 3339, `now` or `now-15m`.
pub fn time(text: &str) -> Result<SystemTime, String> {
    profiler_collector::parse_time(text, SystemTime::now())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_needs_a_unit_and_a_length() {
        assert_eq!(duration("500ms"), Ok(Duration::from_millis(500)));
        assert_eq!(duration("5m"), Ok(Duration::from_secs(300)));
        assert!(duration("10").unwrap_err().contains("unit"));
        assert!(duration("0s").unwrap_err().contains("more than zero"));
    }
}
